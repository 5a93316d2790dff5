//! Process-level behaviour: shutdown, secrets in output, and the metrics file.

use std::fs::{self, File};
use std::io::read_to_string;

use ha_tests::{Atlas, Fault, wait_until};
use serde_json::Value;

use crate::fixture::*;

#[test]
fn shutdown_commits_exactly_the_delivered_offsets() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    // While the group has a member, Kafka rejects the commit of the delivered offsets.
    let group_member = topic.join_group();
    topic.send_records(build_tag_records(&["a@c+X", "b@c+X"]));
    let daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_resources(&admin, &["c_hive/a+X", "c_hive/b+X"]);
    daemon.wait_for_log("the group has a member");
    admin.inject_fault(Fault::respond_with_status(503).for_requests_matching(IMPORT_REQUEST));
    topic.send_records(build_tag_records(&["e@c+X"]));
    wait_for_any_error(&daemon);
    assert_eq!(topic.get_committed_offset(0), None);

    drop(group_member);
    assert!(daemon.terminate_and_wait().success());
    assert_eq!(topic.get_committed_offset(0), Some(2));
    admin.clear_faults();
    assert_eq!(run_once(&deployment)["changes"]["notifications_delivered"], 1);
}

#[test]
fn no_password_appears_in_logs_status_or_reports() {
    let (admin, _topic, deployment) = set_up_kafka_source(1);
    let atlas = Atlas::with_types(&["X"]);
    atlas.lock_state().allows_anonymous = true;
    atlas.set_entities(["a@c+X"]);
    let deployment = (deployment.with_settings(atlas.settings()))
        .with_setting("ranger.tagsync.source.atlasrest.password", "canary-1")
        .with_setting("atlas.kafka.ssl.keystore.password", "canary-2")
        .with_setting("atlas.jaas.KafkaClient.option.password", "canary-3");
    let build_command = |subcommand| {
        deployment.build_command("tagsync", &[subcommand, "--log-level", "trace"], "id1")
    };
    let daemon = deployment.spawn_instance(&mut build_command("run"), "id1");
    wait_for_resources(&admin, &["c_hive/a+X"]);
    let status =
        daemon.wait_for_status("reports a cycle", |status| !status["last_cycle"].is_null());
    daemon.terminate_and_wait();
    let reports = ["check", "plan"].map(|subcommand| {
        ha_tests::run_to_completion(&mut build_command(subcommand)).expect_exit_code(0)
    });
    for text in
        reports.iter().map(ToString::to_string).chain([status.to_string(), daemon.read_log()])
    {
        assert!(!text.contains("canary"), "{text}");
    }
}

#[test]
fn the_metrics_file_is_replaced_atomically_and_its_uptime_increases() {
    let admin = create_admin(&[]);
    let deployment = create_standalone_deployment(&admin);
    let path = deployment.dir().join("ranger_tagsync_metric.json");
    let deployment = (deployment.clone().with_setting("ranger.tagsync.metrics.enabled", true))
        .with_setting("ranger.tagsync.metrics.frequencytimeinmillis", 50)
        .with_setting("ranger.tagsync.metrics.filepath", deployment.dir().display());
    let parse_uptime = |text: String| {
        let document: Value = serde_json::from_str(&text).unwrap();
        document["data"]["jvm"]["Up time of JVM"].as_u64().unwrap()
    };
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_until("the file is written", || path.exists());
    let open_file = File::open(&path).unwrap();
    let read_uptime = || parse_uptime(fs::read_to_string(&path).unwrap());
    let first_uptime = read_uptime();
    wait_until("the uptime increases", || read_uptime() > first_uptime);
    assert!(
        parse_uptime(read_to_string(open_file).unwrap()) <= first_uptime,
        "the open file was overwritten"
    );
}
