//! Several sources in one daemon.

use std::sync::mpsc;
use std::time::Duration;

use ha_tests::{Atlas, Fault, allocate_port, assert_holds_for, wait_until};
use serde_json::json;

use crate::fixture::*;

#[test]
fn a_download_does_not_overwrite_a_concurrent_notification() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let atlas = Atlas::with_types(&["OLD"]);
    atlas.set_entities(["a@c+OLD"]);
    let (search_sender, search_receiver) = mpsc::channel();
    atlas.lock_state().on_search = Some(Box::new(move |_, _| {
        _ = search_sender.send(());
        None
    }));
    admin.inject_fault(Fault::hold_response().for_requests_matching("tagServiceName"));
    let deployment = deployment.with_settings(atlas.settings());
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_until("the download has started", || search_receiver.try_recv().is_ok());
    topic.send_records(build_tag_records(&["a@c+NEW"]));
    assert_holds_for(Duration::from_millis(500), "the notification is not delivered", || {
        list_resources(&admin).is_empty()
    });
    admin.clear_faults();
    wait_for_commit(&topic, 1);
    assert_eq!(list_resources(&admin), ["c_hive/a+NEW"]);
}

#[test]
fn notifications_and_downloads_each_use_their_java_value_format() {
    let (admin, topic, kafka_deployment) = set_up_kafka_source(1);
    let atlas = Atlas::with_types(&[]);
    let combined_deployment = kafka_deployment.clone().with_settings(atlas.settings());
    let attributes = json!([
        {"name": "until", "typeName": "date"}, {"name": "share", "typeName": "double"},
    ]);
    let subtype = json!({"name": "SUB", "superTypes": ["SUPER"], "attributeDefs": attributes});
    atlas.lock_state().type_definitions =
        json!({"classificationDefs": [subtype, {"name": "SUPER"}]}).to_string();
    let mut entity = Atlas::build_entity("a@c+SUB");
    entity["classifications"][0] = json!({
        "typeName": "SUB", "attributes": {"until": 1_924_992_000_123_u64, "share": 100.0},
        "validityPeriods": [{"endTime": "2090/01/01 00:00:00"}],
    });
    atlas.lock_state().entities = vec![entity.to_string()];
    // A notification lists the supertypes too.
    entity["classifications"].as_array_mut().unwrap().push(json!({"typeName": "SUPER"}));
    let get_stored_values = || {
        let tags = admin.dump_tags()["c_hive"][0]["tags"].take();
        assert_eq!([&tags[0]["type"], &tags[1]["type"]], ["SUB", "SUPER"]);
        let values = &tags[0]["attributes"];
        json!([values["until"], values["share"], tags[1]["validityPeriods"][0]["endTime"]])
    };

    for _ in 0..2 {
        topic.send_records([Atlas::build_notification("CLASSIFICATION_UPDATE", entity.clone())]);
        run_once(&kafka_deployment);
        assert_eq!(get_stored_values(), json!(["1924992000123", "1E+2", null]));
        assert_eq!(run_once(&combined_deployment)["changes"], json!({"resources_updated": 1}));
        assert_eq!(
            get_stored_values(),
            json!(["2031-01-01T00:00:00.123Z", "100.0", "2090/01/01 00:00:00"])
        );
        assert_eq!(run_once(&combined_deployment)["changes"], json!({}));
    }
}

#[test]
fn the_file_and_downloads_preserve_each_others_tags() {
    let (admin, atlas) = (create_admin(&["c_hive"]), Atlas::with_types(&["A", "B"]));
    let deployment =
        enable_file_source(create_standalone_deployment(&admin)).with_settings(atlas.settings());
    write_tag_file(&deployment, build_document("replace", &["both+F", "listed+F"]));
    atlas.set_entities(["both@c+A", "found@c+A"]);
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/both+A+F", "c_hive/found+A", "c_hive/listed+F"]);
    assert_eq!(run_once(&deployment)["changes"], json!({}));

    write_tag_file(&deployment, "broken");
    atlas.set_entities(["both@c+B"]);
    run_tagsync(&deployment, &["once"]).expect_exit_code(1);
    assert_eq!(list_resources(&admin), ["c_hive/both+A+B+F", "c_hive/found+A", "c_hive/listed+F"]);

    write_tag_file(&deployment, build_document("replace", &["found+G"]));
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/both+B", "c_hive/found+G"]);
}

#[test]
fn the_file_and_notifications_preserve_each_others_tags() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let deployment = enable_file_source(deployment);
    write_tag_file(&deployment, build_document("replace", &["a+F", "b+F", "e+F"]));
    topic.send_records(build_tag_records(&["a@c+K", "b@c+K", "e@c+K", "other@c+K"]));
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_resources(&admin, &["c_hive/a+F+K", "c_hive/b+F+K", "c_hive/e+F+K", "c_hive/other+K"]);
    topic.send_records([build_delete_record("a@c"), build_tag_record("e=renamed@c+K")]);
    wait_for_resources(
        &admin,
        &["c_hive/a+F", "c_hive/b+F+K", "c_hive/e+F", "c_hive/other+K", "c_hive/renamed+K"],
    );
    write_tag_file(&deployment, build_document("replace", &["a+G"]));
    wait_for_resources(&admin, &["c_hive/a+G", "c_hive/b+K", "c_hive/other+K", "c_hive/renamed+K"]);
}

#[test]
fn notifications_preserve_the_tags_of_a_file_that_a_new_leader_cannot_read() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let deployment = enable_file_source(deployment);
    write_tag_file(&deployment, build_document("replace", &["a+F", "b+F"]));
    topic.send_records(build_tag_records(&["a@c+K", "b@c+K", "other@c+K"]));
    run_once(&deployment);

    write_tag_file(&deployment, "broken");
    topic.send_records([
        build_delete_record("a@c"),
        build_tag_record("b@c+L"),
        build_delete_record("other@c"),
    ]);
    run_tagsync(&deployment, &["once"]).expect_exit_code(1);
    assert_eq!(list_resources(&admin), ["c_hive/a+F", "c_hive/b+F+L"]);
}

#[test]
fn an_unreachable_source_is_reported_and_does_not_block_other_sources() {
    let (admin, topic, deployment) = set_up_kafka_source(1);
    let unused_address = format!("127.0.0.1:{}", allocate_port());
    let deployment_without_atlas = (deployment
        .clone()
        .with_setting("ranger.tagsync.source.atlasrest", true))
    .with_setting("ranger.tagsync.source.atlasrest.endpoint", format!("http://{unused_address}"));
    let daemon = deployment_without_atlas.start_daemon("tagsync", "id1");
    daemon.wait_for_log("the request failed at every Atlas URL");
    topic.send_records(build_tag_records(&["a@c+K"]));
    wait_for_commit(&topic, 1);
    daemon.terminate_and_wait();

    let deployment_without_kafka = (enable_file_source(deployment)
        .with_setting("atlas.kafka.bootstrap.servers", unused_address))
    .with_setting("ranger.tagsync.source.atlas.timeout.ms", 500);
    write_tag_file(&deployment_without_kafka, build_document("", &["b+F"]));
    let daemon = deployment_without_kafka.start_daemon("tagsync", "id1");
    daemon.wait_for_log("check that the brokers are running");
    wait_for_resources(&admin, &["c_hive/a+K", "c_hive/b+F"]);
}
