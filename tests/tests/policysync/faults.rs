//! Tests of missing services, Admin failures and interrupted cycles.

use ha_tests::{Deployment, Fault, Process, wait_until};
use serde_json::json;

use crate::copying::{assert_target_equals_source, populate_source};
use crate::fixture::*;

const LIST_POLICIES_REQUEST: &str = "GET /service/plugins/policies";

#[test]
fn missing_and_mismatched_services_are_reported_and_valid_services_are_copied() {
    let fixture = PolicySyncFixture::new();
    fixture.source.create_service("prod_hdfs", "hdfs");
    create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["ann"]));
    let service_settings =
        [("services", "prod_hdfs:dr_hdfs, nowhere, prod_hdfs:dr_tag, prod_hive:dr_hive")];
    let report = fixture.run_once(&service_settings, 1);
    fixture.run_policysync(&["plan"], &service_settings).expect_exit_code(1);
    let check_output =
        fixture.run_policysync(&["check"], &service_settings).expect_exit_code(1).stdout;
    for expected_message in [
        "target has no service dr_hdfs",
        "source has no service nowhere",
        "dr_tag has the type tag",
    ] {
        assert!(
            report["warnings"].to_string().contains(expected_message)
                && check_output.contains(expected_message),
            "{report} {check_output}"
        );
    }
    assert_eq!(report["changes"], json!({"policies_created": 1}));
}

#[test]
fn an_empty_truncated_or_failed_policy_list_deletes_nothing() {
    let fixture = PolicySyncFixture::new();
    create_policy(&fixture.target, "dr_hive", build_allow_policy("local", &["ann"]));
    for (fault, exit_code) in [
        (Fault::respond_with_body(200, r#"{"totalCount": 0}"#), 0),
        (
            Fault::respond_with_body(
                200,
                r#"{"totalCount": 9, "policies": [{"service": "prod_hive"}]}"#,
            ),
            1,
        ),
        (Fault::respond_with_body(200, "{}"), 1),
        (Fault::respond_with_body(200, "<html>"), 1),
        (Fault::respond_with_status(500), 1),
    ] {
        fixture.source.inject_fault(fault.for_requests_matching(LIST_POLICIES_REQUEST));
        fixture.run_once(MIRROR_SETTINGS, exit_code);
        fixture.source.clear_faults();
    }
    assert_eq!(fixture.count_target_writes(), 0);
}

#[test]
fn a_rejected_policy_does_not_block_the_other_policies() {
    let fixture = PolicySyncFixture::new();
    create_policy(
        &fixture.source,
        "prod_hive",
        build_policy("bad", json!({"denyPolicyItems": build_items("users", &["ann"])})),
    );
    create_policy(&fixture.source, "prod_hive", build_allow_policy("good", &["ann"]));
    fixture.target.inject_fault(
        Fault::respond_with_status(400)
            .for_requests_matching("POST /service/public/v2/api/policy")
            .limit_requests(1),
    );
    let report = fixture.run_once(&[], 1);
    assert!(
        report["error"].as_str().unwrap().starts_with(r#"Cannot create policy "bad""#),
        "{report}"
    );
    assert!(fetch_policies(&fixture.target, "dr_hive").contains_key("good"));
    assert_eq!(fixture.run_once(&[], 0)["changes"], json!({"policies_created": 1}));
}

#[test]
fn a_policy_is_not_written_without_the_role_that_it_denies() {
    let fixture = PolicySyncFixture::new();
    create_role(&fixture.source, build_role("banned", &["mallory"], &[]));
    let item_lists = json!({
        "policyItems": build_items("groups", &["public"]),
        "denyPolicyItems": build_items("roles", &["banned"]),
    });
    create_policy(&fixture.source, "prod_hive", build_policy("open", item_lists));
    fixture.target.inject_fault(
        Fault::respond_with_status(400).for_requests_matching("POST /service/public/v2/api/roles"),
    );
    let warnings = fixture.run_once(&[], 1)["warnings"].to_string();
    assert!(warnings.contains(r#"it depends on role \"banned\""#), "{warnings}");
    assert!(!fetch_policies(&fixture.target, "dr_hive").contains_key("open"));
}

#[test]
fn a_deny_that_is_added_during_a_merge_is_not_overwritten() {
    let fixture = PolicySyncFixture::new();
    create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["ann"]));
    let target_policy =
        create_policy(&fixture.target, "dr_hive", build_allow_policy("sales", &["bob"]));
    fixture.target.inject_fault(Fault::hold_response().for_requests_matching("serviceName=dr_tag"));
    let deployment = fixture.configure_deployment(Deployment::without_ha(ELECTION_NAME), &[]);
    let process =
        Process::spawn_command(&mut deployment.build_command("policysync", &["once"], "id1"));
    let journal = fixture.target.journal();
    wait_until("dr_hive has been read", || {
        journal.list_requests().iter().any(|request| request.path.contains("dr_tag"))
    });
    update_policy(
        &fixture.target,
        &target_policy,
        "denyPolicyItems",
        build_items("users", &["mallory"]),
    );
    fixture.target.clear_faults();
    assert!(
        process.wait_for_output().expect_exit_code(1).stdout.contains("was modified concurrently")
    );

    fixture.run_once(&[], 0);
    let merged_policy = &fetch_policies(&fixture.target, "dr_hive")["sales"];
    assert_eq!(merged_policy["policyItems"][0]["users"], json!(["ann", "bob"]));
    assert_eq!(merged_policy["denyPolicyItems"][0]["users"], json!(["mallory"]));
}

#[test]
fn repeatedly_interrupted_cycles_converge_to_a_complete_copy() {
    let fixture = PolicySyncFixture::new();
    populate_source(&fixture.source);
    let deployment =
        fixture.configure_deployment(Deployment::without_ha(ELECTION_NAME), OVERRIDE_SETTINGS);
    let mut cycle_count = 0;
    loop {
        for method in ["POST", "PUT", "DELETE"] {
            fixture.target.inject_fault(
                Fault::respond_with_status(503)
                    .for_requests_matching(&format!("{method} /service/public"))
                    .skip_requests(2),
            );
        }
        let is_complete =
            deployment.run_program("policysync", &["once"], "id1").exit_code == Some(0);
        fixture.target.clear_faults();
        cycle_count += 1;
        assert!(cycle_count < 30, "the copy is incomplete after {cycle_count} cycles");
        if is_complete {
            break;
        }
    }
    assert!(cycle_count > 5, "only {cycle_count} cycles were needed");
    assert_target_equals_source(&fixture);
}
