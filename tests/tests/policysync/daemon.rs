//! Tests of `policysync run`: idle cycles, drift, monitoring and failover.

use std::fs;

use ha_tests::{Deployment, Fault, Signal, ZooKeeper, wait_for_single_active, wait_until};
use serde_json::json;

use crate::fixture::*;

#[test]
fn an_idle_cycle_makes_six_requests_and_a_changed_policy_causes_one_write() {
    let fixture = PolicySyncFixture::new();
    let sales_policy =
        create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["ann"]));
    let deployment = fixture
        .configure_deployment(Deployment::without_ha(ELECTION_NAME), &[("interval", "100ms")]);
    let daemon = deployment.start_daemon("policysync", "id1");
    daemon.wait_for_log("with no changes");

    let list_request_paths = |admin: &ha_tests::Admin| {
        Vec::from_iter(admin.journal().list_requests().into_iter().map(|request| request.path))
    };
    for admin in [&fixture.source, &fixture.target] {
        let start_index = list_request_paths(admin).len();
        wait_until("three more cycles have sent their requests", || {
            list_request_paths(admin).len() >= start_index + 9
        });
        let request_paths = &list_request_paths(admin)[start_index..start_index + 9];
        assert_eq!(
            request_paths.iter().filter(|path| path.contains("/api/service?")).count(),
            3,
            "{request_paths:?}"
        );
        assert!(request_paths.iter().all(|path| !path.contains("polic")), "{request_paths:?}");
    }

    let initial_write_count = fixture.count_target_writes();
    update_policy(
        &fixture.source,
        &sales_policy,
        "policyItems",
        build_items("users", &["ann", "bob"]),
    );
    // `/status` could still report an idle cycle from before the update, so wait on the log first.
    wait_until("an idle cycle follows the update", || {
        let log = daemon.read_log();
        log.split_once("1 policies updated")
            .is_some_and(|(_, log_suffix)| log_suffix.contains("with no changes"))
    });
    daemon.wait_for_status("is idle again", |status| status["last_cycle"]["changes"] == json!({}));
    assert_eq!(fixture.count_target_writes(), initial_write_count + 1);
}

#[test]
fn a_target_edit_and_a_source_role_change_are_detected() {
    let fixture = PolicySyncFixture::new();
    let staff_role = create_role(&fixture.source, build_role("staff", &["ann"], &[]));
    create_policy(
        &fixture.source,
        "prod_hive",
        build_policy("sales", json!({"policyItems": build_items("roles", &["staff"])})),
    );
    let settings = [("interval", "100ms"), ("method", "override")];
    let deployment = fixture.configure_deployment(Deployment::without_ha(ELECTION_NAME), &settings);
    let daemon = deployment.start_daemon("policysync", "id1");
    daemon.wait_for_log("with no changes");

    let target_policy =
        fixture.target.get_json(&format!("{API_PATH}/service/dr_hive/policy/sales"));
    update_policy(
        &fixture.target,
        &target_policy,
        "policyItems",
        build_items("users", &["mallory"]),
    );
    wait_until("the target's edit is reverted", || {
        fetch_policies(&fixture.target, "dr_hive") == fetch_policies(&fixture.source, "prod_hive")
    });

    let path = format!("{API_PATH}/roles/{}?createNonExistUserGroup=true", staff_role["id"]);
    let mut updated_role = build_role("staff", &["bob"], &[]);
    updated_role["id"] = staff_role["id"].clone();
    fixture.source.put_json(&path, &updated_role);
    let fetch_members =
        || fixture.target.get_json(&format!("{API_PATH}/roles/name/staff"))["users"].clone();
    wait_until("the target's role is updated", || fetch_members() == updated_role["users"]);
}

#[test]
fn failures_and_conflicts_are_reported_in_the_status_the_metrics_and_the_hook() {
    let fixture = PolicySyncFixture::new();
    create_policy(&fixture.source, "prod_hive", build_allow_policy("rejected", &["ann"]));
    create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["ann"]));
    create_policy(
        &fixture.target,
        "dr_hive",
        build_policy("sales", json!({"denyPolicyItems": build_items("users", &["ann"])})),
    );
    fixture.target.inject_fault(
        Fault::respond_with_status(400).for_requests_matching("POST /service/public/v2/api/policy"),
    );
    let deployment = Deployment::without_ha(ELECTION_NAME)
        .with_ha_setting("notify.command", r#"echo "$HA_EVENT: $HA_MESSAGE" >>events"#);
    let deployment = fixture.configure_deployment(deployment, &[("interval", "200ms")]);
    let daemon = deployment.start_daemon("policysync", "id1");

    let status = daemon.wait_for_status("has failed", |status| !status["last_error"].is_null());
    assert!(status["last_error"]["message"].as_str().unwrap().contains(r#"policy "rejected""#));
    assert!(status["last_cycle"]["warnings"].to_string().contains("Conflict in policy"));
    let metrics = daemon.http_get("/metrics").unwrap().body;
    for name in ["ha_policy_conflicts{", "ha_policy_failures{"] {
        assert!(
            metrics.lines().any(|line| line.starts_with(name) && line.ends_with(" 1")),
            "{metrics}"
        );
    }
    let count_events = |event: &str| {
        fs::read_to_string(deployment.dir().join("events"))
            .unwrap_or_default()
            .matches(event)
            .count()
    };
    let conflict_alert = r#"alert: Conflict in policy "sales""#;
    wait_until("the hook has recorded three failed cycles and the alert", || {
        count_events("failed: Cannot create") >= 3 && count_events(conflict_alert) >= 1
    });
    assert_eq!(count_events(conflict_alert), 1);

    fixture.target.clear_faults();
    daemon.wait_for_status("has recovered", |status| status["last_error"].is_null());
    assert!(fetch_policies(&fixture.target, "dr_hive").contains_key("rejected"));
}

#[test]
fn a_successor_completes_an_interrupted_cycle_and_does_not_repeat_a_completed_cycle() {
    let fixture = PolicySyncFixture::new();
    for number in 0..12 {
        create_policy(
            &fixture.source,
            "prod_hive",
            build_allow_policy(&format!("p{number}"), &["admin"]),
        );
    }
    fixture.target.inject_fault(
        Fault::respond_with_status(503).for_requests_matching("POST").skip_requests(3),
    );
    let deployment = Deployment::with_election(ELECTION_NAME, ZooKeeper::get_shared(), 3)
        .with_ha_setting("drain.ms", 100);
    let mut instances = fixture
        .configure_deployment(deployment.clone(), &[("interval", "1h")])
        .start_all("policysync");
    let first_leader = instances.remove(wait_for_single_active(&instances));
    first_leader.wait_for_log("cycle failed");
    first_leader.signal_worker(Signal::SIGKILL);
    first_leader.wait_for_exit();
    fixture.target.clear_faults();

    let second_leader = instances.remove(wait_for_single_active(&instances));
    second_leader
        .wait_for_status("has completed the cycle", |status| !status["last_success"].is_null());
    assert!(
        fetch_policies(&fixture.target, "dr_hive").keys().eq(fetch_policies(
            &fixture.source,
            "prod_hive"
        )
        .keys())
    );
    // `hactl sync` returns only after the completed scheduled cycle is stored in ZooKeeper.
    deployment.run_program("hactl", &["sync"], "id1").expect_exit_code(0);
    second_leader.terminate_and_wait();

    instances[0].wait_for_log("The next scheduled run is due");
    let sync_output = deployment.run_program("hactl", &["sync"], "id1").expect_exit_code(0);
    assert!(
        sync_output.stdout.contains("no changes")
            && !instances[0].read_log().contains("interval cycle")
    );
    fixture.target.journal().assert_one_writer();
}
