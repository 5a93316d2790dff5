//! Tests the launcher of Ranger's Java daemons.

use std::fs;

use ha_tests::{Admin, Deployment, JavaDaemon, ZooKeeper};
use serde_json::json;

#[test]
#[ignore = "needs RANGER_USERSYNC_HOME"]
fn java_usersync_becomes_leader_and_syncs_group() {
    let admin = Admin::new_empty();
    let deployment = Deployment::with_election("ranger-ugsync", ZooKeeper::get_shared(), 2);
    let users_file = deployment.dir().join("users.csv");
    fs::write(&users_file, "ann,staff\n").unwrap();
    let deployment = deployment.with_settings(admin.usersync_settings()).with_settings([
        (
            "ranger.usersync.source.impl.class",
            "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder",
        ),
        ("ranger.usersync.filesource.file", users_file.to_str().unwrap()),
    ]);
    let java_daemon = deployment.start_java(JavaDaemon::UserSync, "id2");
    java_daemon.wait_for_log("End: initial load");
    java_daemon.wait_for_log("Enabling Protocol");
    assert_eq!(admin.get_json("/service/xusers/ugsync/groupusers")["staff"], json!(["ann"]));
}

#[test]
#[ignore = "needs RANGER_TAGSYNC_HOME"]
fn java_tagsync_syncs_tag_definition() {
    let admin = Admin::new_empty();
    admin.post_json("/service/public/v2/api/service", &json!({"name": "lake_tag", "type": "tag"}));
    let deployment = Deployment::without_ha("ranger-tagsync");
    let tags_file = deployment.dir().join("tags.json");
    let document = json!({"op": "add_or_update", "serviceName": "lake_tag", "tagDefinitions": {"1": {"name": "PII"}}});
    fs::write(&tags_file, document.to_string()).unwrap();
    let deployment = deployment.with_settings(admin.tagsync_settings()).with_settings([
        ("ranger.tagsync.source.file", "true"),
        ("ranger.tagsync.source.file.filename", tags_file.to_str().unwrap()),
    ]);
    let _java_daemon = deployment.start_java(JavaDaemon::TagSync, "id1");
    ha_tests::wait_until("Admin has the tag type PII", || {
        admin.get_json("/service/tags/types") == json!(["PII"])
    });
}
