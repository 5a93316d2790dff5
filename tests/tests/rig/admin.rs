//! Tests the journal and the fault injection of the `Admin` handle.

use std::thread;

use ha_tests::{Admin, Fault, block_on, wait_until};
use serde_json::json;

/// Creates `group` as the UserSync instance `id` would. Returns the response status, or `None` if
/// there is no response.
fn create_group(admin: &Admin, group: &str, id: &str, token: u64) -> Option<u16> {
    let request = ha_tests::build_http_client()
        .user_agent(format!("ranger-ha/1 (usersync; {id})"))
        .build()
        .unwrap()
        .post(format!("{}/service/xusers/ugsync/groups", admin.url()))
        .basic_auth("rangerusersync", Some(admin.get_password("rangerusersync")))
        .header("X-HA-Server-Id", id)
        .header("X-HA-Fencing-Token", token)
        .json(&json!({"vXGroups": [{"name": group, "description": group}]}));
    block_on(async { request.send().await }).ok().map(|response| response.status().as_u16())
}

fn list_group_names(admin: &Admin) -> Vec<String> {
    admin.dump_users_and_groups()["groups"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn fault_applies_only_to_matching_requests() {
    let admin = Admin::new_empty();
    admin.inject_fault(Fault::respond_with_status(500).for_requests_matching("PUT "));
    admin.inject_fault(
        Fault::respond_with_status(503)
            .for_requests_matching("ugsync/groups")
            .skip_requests(1)
            .limit_requests(1),
    );
    let statuses = ["a", "b", "c"].map(|group| create_group(&admin, group, "id1", 1));
    assert_eq!(statuses, [Some(200), Some(503), Some(200)]);

    admin.refuse_connections();
    assert_eq!(create_group(&admin, "d", "id1", 1), None);
    admin.clear_faults();
    assert_eq!(create_group(&admin, "e", "id1", 1), Some(200));
    assert_eq!(list_group_names(&admin), ["a", "c", "e"]);
    assert_eq!(admin.journal().list_writes().len(), 4);
    admin.journal().assert_one_writer();
}

#[test]
fn journal_reports_successor_write_that_overlaps_held_write() {
    let admin = Admin::new_empty();
    admin.inject_fault(Fault::hold_response().limit_requests(1));
    thread::scope(|scope| {
        let held_write = scope.spawn(|| create_group(&admin, "a", "id1", 1));
        wait_until("Admin has executed the held write", || list_group_names(&admin) == ["a"]);
        assert_eq!(create_group(&admin, "b", "id2", 2), Some(200));
        admin.clear_faults();
        assert_eq!(held_write.join().unwrap(), Some(200));
    });
    let writers: Vec<_> =
        admin.journal().list_writes().into_iter().map(|write| write.instance_id).collect();
    assert_eq!(writers, [Some("id1".into()), Some("id2".into())]);
    assert_eq!(admin.journal().find_violations().len(), 1);
}
