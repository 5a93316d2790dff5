//! Tests of the Java-compatible metrics file, which contains `isRoleActive`.

use std::fs;

use ha_tests::{Admin, Deployment, Signal, ZooKeeper, wait_until};
use serde_json::Value;

use crate::fixture::configure_usersync;

/// Enables the file `ID.json` with a period of one hour, so that only a role change causes a write.
fn enable_metrics_file(deployment: &Deployment, id: &str) -> Deployment {
    deployment
        .clone()
        .with_setting("ranger.usersync.metrics.enabled", true)
        .with_setting("ranger.usersync.metrics.frequencytimeinmillis", 3_600_000)
        .with_setting("ranger.usersync.metrics.filepath", deployment.dir().display())
        .with_setting("ranger.usersync.metrics.filename", format!("{id}.json"))
}

/// Returns `data.jvm` of `file_name`, or null if the file is missing. Panics on a partially written
/// file.
fn read_jvm_section(deployment: &Deployment, file_name: &str) -> Value {
    let Ok(text) = fs::read_to_string(deployment.dir().join(file_name)) else { return Value::Null };
    serde_json::from_str::<Value>(&text).unwrap()["data"]["jvm"].take()
}

#[test]
fn file_tracks_the_role_and_reports_inactive_after_a_crash_or_shutdown() {
    let admin = Admin::new_fake();
    let deployment = configure_usersync(
        Deployment::with_election("ranger-ugsync", ZooKeeper::get_shared(), 2),
        &admin,
    );
    let wait_for_roles = |expected_roles: [u8; 2]| {
        wait_until(&format!("isRoleActive in the files is {expected_roles:?}"), || {
            ["id1.json", "id2.json"]
                .map(|name| read_jvm_section(&deployment, name)["isRoleActive"].take())
                == expected_roles
        });
    };
    let leader = enable_metrics_file(&deployment, "id1").start_daemon("usersync", "id1");
    leader.wait_for_state("ACTIVE");
    let standby = enable_metrics_file(&deployment, "id2").start_daemon("usersync", "id2");
    wait_for_roles([1, 0]);
    leader.signal_worker(Signal::SIGKILL);
    wait_for_roles([0, 1]);
    assert!(standby.terminate_and_wait().success());
    assert_eq!(read_jvm_section(&deployment, "id2.json")["isRoleActive"], 0);
}

#[test]
fn missing_directory_is_logged_and_the_file_is_written_after_its_creation() {
    let admin = Admin::new_fake();
    let deployment = configure_usersync(Deployment::without_ha("ranger-ugsync"), &admin);
    let instance = enable_metrics_file(&deployment, "id1")
        .with_setting("ranger.usersync.metrics.frequencytimeinmillis", 50)
        .with_setting("ranger.usersync.metrics.filepath", deployment.dir().join("later").display())
        .start_daemon("usersync", "id1");
    instance.wait_for_log("ranger.usersync.metrics.filepath sets another directory");
    instance.wait_for_state("ACTIVE");
    fs::create_dir(deployment.dir().join("later")).unwrap();
    wait_until("the file is written", || {
        !read_jvm_section(&deployment, "later/id1.json").is_null()
    });
    let jvm_section = read_jvm_section(&deployment, "later/id1.json");
    assert_eq!(jvm_section["isRoleActive"], 0, "Java also reports 0 with HA off");
    assert!(
        jvm_section["Up time of JVM"].is_u64() && jvm_section["memory"]["heapUsed"].is_string(),
        "{jvm_section}"
    );
}
