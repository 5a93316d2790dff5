//! The Kafka source: decoding, ordering and batching notifications, against a real broker.

use std::time::Duration;

use ha_tests::{Admin, Atlas, Fault, JournalEntry, Kafka, wait_until};
use serde_json::{Value, json};

use crate::fixture::*;

#[test]
fn recorded_notifications_produce_the_same_tags_as_java() {
    let cases = [
        "kafka-attribute-values",
        "kafka-envelopes",
        "kafka-hdfs-hbase-topics",
        "kafka-hive-lifecycle",
        "kafka-other-mappers",
    ];
    for case in cases.map(RecordedCase) {
        let (topic, records) =
            (Kafka::get_shared().create_topic(1), case.read_text("records.jsonl"));
        topic.send_records(records.lines());
        let (admin, deployment) = case.create_admin_and_deployment();
        run_once(&deployment.with_settings(topic.settings()));
        case.assert_expected_tags(&admin);
        assert_eq!(topic.get_committed_offset(0), Some(records.lines().count() as i64));
    }
}

#[test]
fn a_backlog_is_batched_and_each_entity_ends_in_its_last_state() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let mut entity_with_attribute = Atlas::build_entity("valued@c+X");
    entity_with_attribute["classifications"][0]["attributes"] = json!({"level": 3});
    topic.send_records([
        build_delete_record("a@c"),
        build_tag_record("a@c+X"),
        build_delete_record("a@c"),
        build_tag_record("a@c+Y"),
    ]);
    topic.send_records([
        Atlas::build_notification("ENTITY_UPDATE", entity_with_attribute),
        build_tag_record("gone@c+X"),
        build_delete_record("gone@c+X"),
    ]);
    topic.send_records(build_tag_records(&[
        "b@c+X", "b@c", "b@c+Y", "1=e@c+X", "1=e@c", "2=e@c+Y", "2=f@c+Y",
    ]));
    topic.send_records((0..200).map(|index| build_tag_record(&format!("z{index}@c+X"))));
    let deployment = deployment.with_setting("ranger.tagsync.dest.ranger.max.batch.size", 1);
    assert_eq!(run_once(&deployment)["changes"]["notifications_delivered"], 214);
    let resources = list_resources(&admin);
    assert_eq!(resources[..4], ["c_hive/a+Y", "c_hive/b+Y", "c_hive/f+Y", "c_hive/valued+X"]);
    assert_eq!(resources.len(), 204);
    assert!(admin.journal().list_writes().len() < 50);
}

#[test]
fn a_backlog_is_sent_concurrently_except_for_renames_and_new_tag_types() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    admin.inject_fault(
        Fault::delay_request(Duration::from_millis(20)).for_requests_matching(IMPORT_REQUEST),
    );
    let send_entities = |format_entity: fn(usize) -> String| {
        topic.send_records((0..400).map(|index| build_tag_record(&format_entity(index))))
    };
    send_entities(|index| format!("{index}=old{index}@c+X"));
    send_entities(|index| format!("{index}=old{index}@c+Y"));
    // Each rename is immediately followed by a new entity that reuses the old name.
    send_entities(|index| {
        if index % 2 == 0 {
            format!("{index}=new{index}@c+Y")
        } else {
            format!("old{}@c+X", index - 1)
        }
    });
    assert_eq!(run_once(&deployment)["changes"]["notifications_delivered"], 1200);

    let mut expected_resources = Vec::from_iter((0..400).step_by(2).flat_map(|index| {
        [
            format!("c_hive/old{index}+X"),
            format!("c_hive/new{index}+Y"),
            format!("c_hive/old{}+Y", index + 1),
        ]
    }));
    expected_resources.sort();
    assert_eq!(list_resources(&admin), expected_resources);

    let mut imports = admin.journal().list_writes();
    imports.retain(|request| request.path == IMPORT_PATH);
    let is_sequential = |request: &JournalEntry| {
        let is_overlapping = |other_request: &&JournalEntry| {
            Some(other_request.started_at) < request.finished_at
                && Some(request.started_at) < other_request.finished_at
        };
        imports.iter().filter(is_overlapping).count() == 1
    };
    let find_imports = |fragment| {
        imports.iter().filter(move |request| request.parse_json().to_string().contains(fragment))
    };
    assert!(!imports.iter().all(is_sequential));
    assert!(find_imports("\"new").chain(find_imports("\"Y\"").take(1)).all(is_sequential));
    assert!(imports.iter().all(|request| request.status == Some(204)));
}

#[test]
fn partitions_are_merged_by_timestamp_and_added_partitions_are_read() {
    let (admin, topic, deployment) = set_up_kafka_source(2);
    let start_ms = jiff::Timestamp::now().as_millisecond() - 60_000;
    let records = [(1, "a@c+OLD"), (0, "b@c+OLD"), (0, "a@c+NEW"), (1, "b@c+NEW"), (0, "e@c+X")];
    topic.send_to_partitions((start_ms..).zip(records).map(
        |(timestamp_ms, (partition, entity))| {
            (partition, Some(timestamp_ms), build_tag_record(entity))
        },
    ));
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_until("both partitions are committed", || {
        [0, 1].map(|partition| topic.get_committed_offset(partition)) == [Some(3), Some(2)]
    });
    assert_eq!(list_resources(&admin), ["c_hive/a+NEW", "c_hive/b+NEW", "c_hive/e+X"]);

    topic.set_partition_count(3);
    topic.send_to_partitions([(2, None, build_delete_record("e@c"))]);
    wait_until("the added partition is committed", || topic.get_committed_offset(2) == Some(1));
    assert_eq!(list_resources(&admin), ["c_hive/a+NEW", "c_hive/b+NEW"]);
}

#[test]
fn a_move_between_services_is_sent_as_a_removal_and_an_addition() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    admin.create_service("d_hive", "hive");
    topic.send_records(build_tag_records(&["a@c+X", "b@c+X"]));
    run_once(&deployment);
    let get_tag_versions = || {
        Admin::get_real_url().map(|_| {
            ["c_hive", "d_hive"].map(|name| {
                admin.get_json(&format!("/service/public/v2/api/service/name/{name}"))["tagVersion"]
                    .as_u64()
            })
        })
    };
    let initial_versions = get_tag_versions();
    let write_count = admin.journal().list_writes().len();
    topic.send_records(build_tag_records(&["a@d+X", "b@absent+X"]));
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/b+X", "d_hive/a+X"]);
    let operations: Value = admin.journal().list_writes()[write_count..]
        .iter()
        .map(|request| request.parse_json()["op"].clone())
        .collect();
    assert_eq!(operations, json!(["delete", "add_or_update"]));
    // The fake Admin keeps no tag versions.
    if let Some((old_versions, new_versions)) = initial_versions.zip(get_tag_versions()) {
        assert!(
            new_versions[0] > old_versions[0] && new_versions[1] > old_versions[1],
            "{old_versions:?} {new_versions:?}"
        );
    }
}
