//! The Kafka source's offsets: where it resumes, what it commits, and what it replays.

use serde_json::json;

use crate::fixture::*;

const REPLAY_KEY: &str = "ranger.tagsync.source.atlas.replay.from";

#[test]
fn a_java_conf_directory_resumes_at_the_offset_that_java_committed() {
    let (admin, topic, _) = set_up_kafka_source(1);
    let orphaned_last_part = RecordedCase("kafka-envelopes")
        .read_text("records.jsonl")
        .lines()
        .nth(7)
        .unwrap()
        .to_owned();
    topic.send_records([
        build_tag_record("old@c+X"),
        orphaned_last_part,
        build_tag_record("new@c+X"),
    ]);
    topic.commit_offset(1);
    let deployment =
        create_standalone_deployment(&admin).with_setting("ranger.tagsync.source.atlas", true);
    let [_, (_, servers), (_, group), (_, topic_name)] = topic.settings();
    let properties = format!(
        "brokers=PLAINTEXT://{servers}\r\natlas.kafka.bootstrap.servers = ${{brokers}}\r\n\
         atlas.kafka.entities.group.id={group}\r\natlas.kafka.offsets.topic.replication.factor=1\r\n\
         atlas.notification.entities.consumer.topic.names={topic_name}, other\r\n"
    );
    let conf_directory = deployment.dir().join("conf");
    std::fs::create_dir(&conf_directory).unwrap();
    std::fs::write(conf_directory.join("atlas-application.properties"), properties).unwrap();
    std::fs::write(conf_directory.join("ranger-tagsync-site.xml"), "<configuration/>").unwrap();
    run_once(&deployment.with_config_file(conf_directory));
    assert_eq!(
        (list_resources(&admin), topic.get_committed_offset(0)),
        (vec!["c_hive/new+X".into()], Some(3))
    );
}

#[test]
fn the_committed_offset_stays_before_a_split_message_until_it_completes_or_expires() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    admin.create_service("box_hive", "hive");
    let records = RecordedCase("kafka-envelopes").read_text("records.jsonl");
    let parts = Vec::from_iter(records.lines().skip(5).take(3));
    topic.send_records([
        &build_tag_record("a@c+X"),
        parts[0],
        parts[1],
        &build_tag_record("b@c+X"),
    ]);
    run_once(&deployment);
    assert_eq!((list_resources(&admin).len(), topic.get_committed_offset(0)), (2, Some(1)));
    topic.send_records([parts[2]]);
    run_once(&deployment);
    assert_eq!((list_resources(&admin).len(), topic.get_committed_offset(0)), (3, Some(5)));

    topic.send_records([parts[0]]);
    let deployment =
        deployment.with_setting("atlas.notification.split.message.segments.wait.time.seconds", 0);
    let daemon = deployment.start_daemon("tagsync", "id1");
    daemon.wait_for_log("offset 5: timed out waiting for the other parts of a split message");
    wait_for_commit(&topic, 6);
}

#[test]
fn an_active_group_member_delays_only_the_commit() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let group_member = topic.join_group();
    topic.send_records(build_tag_records(&["a@c+X"]));
    let daemon = deployment.start_daemon("tagsync", "id1");
    daemon.wait_for_log("the group has a member");
    topic.send_records(build_tag_records(&["b@c+X"]));
    wait_for_resources(&admin, &["c_hive/a+X", "c_hive/b+X"]);
    assert_eq!(topic.get_committed_offset(0), None);
    drop(group_member);
    wait_for_commit(&topic, 2);
}

#[test]
fn notifications_for_a_missing_service_are_replayed_after_a_restart() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    topic.send_records(build_tag_records(&[
        "a@late+X",
        "b@c+X",
        "a@late+Y",
        "moved@late+X",
        "moved@c+X",
    ]));
    assert!(has_item_containing(&run_once(&deployment)["warnings"], "no service \"late_hive\""));
    assert_eq!(topic.get_committed_offset(0), Some(5));
    let daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_metric(&daemon, "kafka_missing_services", 1.0);
    admin.create_service("late_hive", "hive");
    wait_for_metric(&daemon, "kafka_missing_services", 0.0);
    assert_eq!(list_resources(&admin), ["c_hive/b+X", "c_hive/moved+X", "late_hive/a+Y"]);
}

#[test]
fn a_replay_from_an_offset_or_a_time_sends_only_the_difference() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let to_timestamp_ms = |day: i64| Some(day * 86_400_000);
    let records = build_tag_records(&["a@c+X", "b@c+OLD", "e@c+X", "b@c+NEW"]);
    topic.send_to_partitions(
        (1..).zip(records).map(|(day, record)| (0, to_timestamp_ms(day), record)),
    );
    topic.commit_offset(4);
    run_once(&deployment.clone().with_setting(REPLAY_KEY, "0:3"));
    assert_eq!(list_resources(&admin), ["c_hive/b+NEW"]);
    let report = run_once(&deployment.clone().with_setting(REPLAY_KEY, "1970-01-03T00:00Z"));
    assert_eq!(report["changes"], json!({"resources_added": 1}));
    assert_eq!(list_resources(&admin), ["c_hive/b+NEW", "c_hive/e+X"]);

    let deployment = deployment.with_setting(REPLAY_KEY, "earliest");
    for is_first_start in [true, false] {
        let daemon = deployment.start_daemon("tagsync", "id1");
        daemon.wait_for_log("activation cycle took");
        assert_eq!(
            daemon.read_log().contains("The replay from earliest is complete"),
            is_first_start
        );
        daemon.terminate_and_wait();
    }
    assert_eq!((list_resources(&admin).len(), admin.journal().list_writes().len()), (3, 3));
    assert_eq!(topic.get_committed_offset(0), Some(4));
}

#[test]
fn plan_and_check_report_pending_records_and_commit_no_offset() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    topic.send_records(build_tag_records(&["a@c+X", "b@c+X"]));
    run_once(&deployment);
    topic.send_records([
        build_tag_record("a@c+Y"),
        build_delete_record("b@c"),
        build_delete_record("never-tagged@c"),
    ]);
    let backlog_note =
        format!("3 records of {0} are pending for the group {0}-readers", topic.name());
    assert_eq!(
        deployment.run_program("tagsync", &["plan"], "id1").expect_exit_code(0).stdout,
        format!(
            "kafka update c_hive: database=a  +Y  -X\nkafka remove c_hive: database=b  -X\n\
             Note: {backlog_note}.\nA cycle would end with 1 resources removed, 1 resources updated.\n"
        )
    );
    let deployment_with_service_key =
        deployment.clone().with_setting("ranger.tagsync.atlas.hive.instance.x.ranger.service", "y");
    let check_output =
        run_tagsync(&deployment_with_service_key, &["check"]).expect_exit_code(0).stdout;
    assert!(
        check_output.contains(&backlog_note) && !check_output.contains("instance.x"),
        "{check_output}"
    );
    assert_eq!((list_resources(&admin).len(), topic.get_committed_offset(0)), (2, Some(2)));

    let deployment_without_topic =
        deployment.with_setting("atlas.notification.entities.topic.name", "absent");
    assert!(
        run_tagsync(&deployment_without_topic, &["check"])
            .expect_exit_code(1)
            .stdout
            .contains("there is no topic absent")
    );
}
