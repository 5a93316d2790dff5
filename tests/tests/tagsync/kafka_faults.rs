//! The Kafka source with invalid records, a failing Admin and a failing broker.

use std::process::Command;
use std::time::Duration;

use ha_tests::{Admin, Atlas, Fault, Kafka, ResourceUsage, Signal, wait_until};
use serde_json::json;

use crate::fixture::*;

#[test]
fn an_invalid_record_is_logged_counted_and_skipped() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let mut rejected_entity = Atlas::build_entity("a@c+Y");
    rejected_entity["classifications"][0]["validityPeriods"] = json!([{"startTime": "soon"}]);
    let invalid_records = [
        String::new(),
        "not JSON".to_owned(),
        build_tag_record("b@c+X").replace("1.0.0", "2.0.0"),
        json!({"version": {"version": "1.0.0"}, "message": 7}).to_string(),
        build_tag_record("no-cluster+X"),
        Atlas::build_notification("CLASSIFICATION_ADD", rejected_entity),
    ];
    let relationship =
        json!({"type": "ENTITY_NOTIFICATION_V2", "operationType": "RELATIONSHIP_CREATE"});
    topic.send_records(
        build_tag_records(&["a@c+X"])
            .into_iter()
            .chain(invalid_records)
            .chain(build_tag_records(&["z@c+X"])),
    );
    let daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_commit(&topic, 8);
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/z+X"]);
    wait_for_metric(&daemon, "kafka_skipped_records", 6.0);
    for offset in 1..=6 {
        daemon.wait_for_log(&format!("Skipped {} partition 0 offset {offset}: ", topic.name()));
    }
    topic.send_records([relationship.to_string()]);
    wait_for_commit(&topic, 9);
}

#[test]
fn a_rejected_record_in_concurrent_batches_is_the_only_one_skipped() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    topic.send_records((0..600).map(|index| {
        let mut entity = Atlas::build_entity(&format!("db{index:03}@c+X"));
        if index == 400 {
            entity["classifications"][0]["validityPeriods"] = json!([{"startTime": "soon"}]);
        }
        Atlas::build_notification("CLASSIFICATION_ADD", entity)
    }));
    assert_eq!(run_once(&deployment)["changes"]["notifications_delivered"], 599);
    let expected_resources =
        (0..600).filter(|&index| index != 400).map(|index| format!("c_hive/db{index:03}+X"));
    assert_eq!(list_resources(&admin), Vec::from_iter(expected_resources));
}

#[test]
fn names_that_admin_cannot_store_do_not_block_delivery() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let long_name = "x".repeat(9000);
    let invalid_entities = [
        "a@b/../c;d+X",
        "b@nul\0+X",
        "nul\0=e@c+X",
        &format!("f@{long_name}+X"),
        &format!("{long_name}=g@c+X"),
    ];
    topic.send_records(
        build_tag_records(&invalid_entities)
            .into_iter()
            .chain([build_delete_record("nul\0=h@absent"), build_tag_record("z@c+X")]),
    );
    assert!(!has_item_containing(&run_once(&deployment)["warnings"], "no service"));
    assert!(list_resources(&admin).contains(&"c_hive/z+X".to_owned()));
    assert_eq!(topic.get_committed_offset(0), Some(7));
}

#[test]
fn a_decompression_bomb_is_skipped_within_a_memory_limit() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let pipeline = "head -c 300M /dev/zero | gzip | base64 -w0";
    let message = ha_tests::run_to_completion(Command::new("sh").args(["-c", pipeline])).stdout;
    let record =
        json!({"version": {"version": "1.0.0"}, "msgCompressionKind": "GZIP", "message": message});
    topic.send_records([record.to_string(), build_tag_record("a@c+X")]);
    let tagsync_command = deployment.build_command("tagsync", &["run"], "id1");
    let mut prlimit_command = Command::new("prlimit");
    prlimit_command
        .args(["--data=268435456", "--"])
        .arg(tagsync_command.get_program())
        .args(tagsync_command.get_args());
    let daemon = deployment.spawn_instance(&mut prlimit_command, "id1");
    daemon.wait_for_log("offset 0: the decompressed message exceeds the limit of 32 MiB");
    wait_for_resources(&admin, &["c_hive/a+X"]);
    assert!(ResourceUsage::from_pids(daemon.list_process_tree()).peak_resident_bytes < 128 << 20);
}

#[test]
fn a_backlog_is_delivered_when_admin_fails_every_fifth_request() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    for index in 1..500 {
        admin.inject_fault(
            Fault::respond_with_status(503)
                .for_requests_matching(IMPORT_REQUEST)
                .skip_requests(4 * index)
                .limit_requests(1),
        );
    }
    topic.send_records((0..700).map(|index| build_tag_record(&format!("db{index}@c+X"))));
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_commit(&topic, 700);
    assert_eq!(list_resources(&admin).len(), 700);
}

#[test]
fn while_admin_fails_no_record_is_skipped_or_committed_and_the_lag_is_reported() {
    let faults: [fn(&Admin); 4] = [
        Admin::refuse_connections,
        |admin| {
            admin
                .inject_fault(Fault::respond_with_status(400).for_requests_matching(IMPORT_REQUEST))
        },
        |admin| admin.inject_fault(Fault::respond_with_status(400)),
        |admin| {
            admin
                .inject_fault(Fault::respond_with_status(405).for_requests_matching(IMPORT_REQUEST))
        },
    ];
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let daemon = deployment.start_daemon("tagsync", "id1");
    for (iteration, inject_fault) in (0..).zip(faults) {
        inject_fault(&admin);
        let irrelevant_record =
            Atlas::build_notification("ENTITY_UPDATE", Atlas::build_entity("plain@c"));
        topic.send_records([
            build_tag_record(&format!("a@c+T{iteration}")),
            irrelevant_record,
            build_tag_record(&format!("b@c+T{iteration}")),
        ]);
        daemon.wait_for_status("reports the error and the lag", |status| {
            let get_metric = |name: &str| status["measures"][name].as_f64().unwrap_or(0.0);
            let has_lag = get_metric("kafka_lag_records") >= 2.0
                && get_metric("kafka_oldest_pending_seconds") > 0.0;
            has_lag && !status["last_error"].is_null()
        });
        assert_eq!(topic.get_committed_offset(0).unwrap_or(0), iteration * 3);
        admin.clear_faults();
        wait_for_commit(&topic, iteration * 3 + 3);
        assert_eq!(
            list_resources(&admin),
            [format!("c_hive/a+T{iteration}"), format!("c_hive/b+T{iteration}")]
        );
        wait_for_metric(&daemon, "kafka_lag_records", 0.0);
    }
    wait_for_metric(&daemon, "kafka_skipped_records", 0.0);
    assert!(daemon.http_get("/metrics").unwrap().body.contains("ha_kafka_lag_records{"));
}

#[test]
fn delivery_continues_after_an_expired_admin_session_and_a_read_timeout() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let deployment = deployment.with_setting("ranger.tagsync.dest.ranger.read.timeout.ms", 1000);
    let _daemon = deployment.start_daemon("tagsync", "id1");
    topic.send_records(build_tag_records(&["a@c+X"]));
    wait_for_commit(&topic, 1);
    admin.expire_sessions();
    admin.inject_fault(
        Fault::hold_response().for_requests_matching(IMPORT_REQUEST).limit_requests(1),
    );
    topic.send_records(build_tag_records(&["a@c+Y"]));
    wait_for_commit(&topic, 2);
    assert_eq!(list_resources(&admin), ["c_hive/a+Y"]);
}

#[test]
fn a_late_write_that_overwrites_newer_writes_is_repaired() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    admin.inject_fault(
        Fault::delay_request(Duration::from_secs(4))
            .for_requests_matching(IMPORT_REQUEST)
            .limit_requests(1),
    );
    topic.send_records(build_tag_records(&["a@c+OLD"]));
    let deployment = deployment.with_setting("ranger.tagsync.dest.ranger.read.timeout.ms", 1000);
    let daemon = deployment.start_daemon("tagsync", "id1");
    daemon.wait_for_log("at Ranger Admin is unknown");
    topic.send_records(build_tag_records(&["a@c+NEW"]));
    wait_for_commit(&topic, 2);
    wait_until("the late write has completed", || {
        admin.journal().list_writes().iter().all(|request| request.finished_at.is_some())
    });
    wait_for_resources(&admin, &["c_hive/a+NEW"]);
}

#[test]
fn a_frozen_broker_is_reported_and_neither_loses_records_nor_delays_shutdown() {
    let kafka = Kafka::start_broker();
    let (topic, admin) = (kafka.create_topic(1), create_admin(&["c_hive"]));
    let deployment = create_standalone_deployment(&admin).with_settings(topic.settings());
    let deployment = deployment.with_setting("ranger.tagsync.source.atlas.timeout.ms", 2000);
    let daemon = deployment.start_daemon("tagsync", "id1");
    for offset in 1..=2 {
        kafka.send_signal(Signal::SIGCONT);
        topic.send_records(build_tag_records(&[&format!("a@c+T{offset}")]));
        wait_for_commit(&topic, offset);
        wait_for_no_error(&daemon);
        kafka.send_signal(Signal::SIGSTOP);
        wait_for_error_containing(&daemon, "Kafka at");
    }
    assert!(daemon.terminate_and_wait().success());
    kafka.send_signal(Signal::SIGCONT);
    assert_eq!(list_resources(&admin), ["c_hive/a+T2"]);
}
