//! Cycles against an Admin that is unreachable, returns errors or rejects changes.

use ha_tests::{Admin, Deployment, Fault};
use serde_json::json;

use crate::fixture::{
    DELETES_ENABLED, SERVICE_NAME, UserSyncFixture, assert_contains, build_user_file,
    wait_for_error, wait_for_recovery,
};

#[test]
fn an_admin_outage_is_reported_and_the_sync_completes_after_recovery() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    fixture.admin.refuse_connections();
    let daemon = fixture.start_leader("id1");
    wait_for_error(&daemon, "Ranger Admin is unavailable");
    assert_eq!(fixture.format_users(), "");
    fixture.admin.clear_faults();
    fixture.wait_for_users("ann:ops");
    wait_for_recovery(&daemon);
}

#[test]
fn an_error_on_any_read_is_not_treated_as_an_empty_admin() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    fixture.run_cycle();
    for (fault, expected_error) in [
        (Fault::respond_with_status(400).for_requests_matching("xusers/groups"), "status 400"),
        (Fault::respond_with_status(400).for_requests_matching("xusers/users"), "status 400"),
        (Fault::respond_with_status(403).for_requests_matching("groupusers"), "status 403"),
        (Fault::respond_with_status(500), "status 500"),
        (Fault::respond_with_status(401), "rejected the login of rangerusersync"),
        (Fault::respond_with_body(200, "<html>Sign in</html>"), "an HTML body instead of JSON"),
        (
            Fault::respond_with_body(200, r#"{"statusCode":1}"#)
                .for_requests_matching("xusers/groups"),
            "invalid response to",
        ),
        (
            Fault::respond_with_body(200, r#"{"totalCount":9}"#)
                .for_requests_matching("xusers/groups"),
            "returned 0 of 9 rows",
        ),
    ] {
        fixture.admin.inject_fault(fault);
        assert_contains(fixture.run_failing_cycle(), expected_error);
        fixture.admin.clear_faults();
    }
}

#[test]
fn a_failed_write_is_retried_without_a_new_source_change() {
    let fixture = UserSyncFixture::without_ha()
        .with_user_file("ann,ops\nbo,ops\n")
        .with_settings(&[DELETES_ENABLED]);
    let daemon = fixture.start_leader("id1");
    fixture.admin.inject_fault(Fault::respond_with_status(503).for_requests_matching("visibility"));
    fixture.write_user_file("ann,ops\n");
    wait_for_error(&daemon, "status 503");
    fixture.admin.clear_faults();
    fixture.wait_for_users("ann:ops -bo:");
    wait_for_recovery(&daemon);
}

#[test]
fn url_failover_and_session_expiry_fail_no_cycle() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    let second_node = fixture.admin.add_node();
    let urls = format!("{},{}", fixture.admin.url(), second_node.url());
    let fixture = fixture.with_settings(&[("policymanager.baseURL", &urls)]);
    second_node.refuse_connections();
    let daemon = fixture.start_leader("id1");
    fixture.admin.expire_sessions();
    fixture.write_user_file("ann,dev\n");
    fixture.wait_for_users("ann:dev");

    second_node.clear_faults();
    fixture.admin.inject_fault(Fault::respond_with_status(503));
    fixture.write_user_file("ann,qa\n");
    fixture.wait_for_users("ann:qa");
    assert!(!daemon.read_log().contains("failed"), "{}", daemon.read_log());
}

#[test]
fn a_read_that_hangs_times_out() {
    let fixture = UserSyncFixture::without_ha()
        .with_user_file("ann\n")
        .with_settings(&[("policymgr.read.timeout.ms", "200")]);
    fixture.admin.inject_fault(Fault::hold_response());
    assert_contains(fixture.run_failing_cycle(), "timed out");
}

#[test]
fn a_rejected_row_is_reported_and_the_other_rows_are_synced() {
    let fixture = UserSyncFixture::without_ha().with_user_file(&build_user_file("u", 9, "all"));
    // Admin rejects the batch, then the first half of the batch, and so on, until the rejected
    // request contains only the first row.
    fixture.admin.inject_fault(
        Fault::respond_with_status(400)
            .for_requests_matching("POST /service/xusers/ugsync/users")
            .limit_requests(5),
    );
    assert_contains(&fixture.run_cycle()["warnings"], "skipped user u0: Admin rejected it (400");
    assert_eq!(fixture.count_members("all"), 8);
    fixture.run_cycle();
    assert_eq!(fixture.count_members("all"), 9);
}

#[test]
fn a_membership_request_that_loses_a_race_is_sent_again() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    fixture.admin.inject_fault(
        Fault::respond_with_body(404, "")
            .for_requests_matching("POST /service/xusers/ugsync/groupusers")
            .limit_requests(1),
    );
    assert_eq!(fixture.run_cycle()["warnings"], json!([]));
    assert_eq!(fixture.format_users(), "ann:ops");
}

#[test]
fn a_write_that_admin_accepts_but_does_not_apply_is_reported() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    fixture.admin.inject_fault(
        Fault::respond_with_body(200, "0")
            .for_requests_matching("POST /service/xusers/ugsync/groupusers"),
    );
    assert_contains(
        &fixture.run_cycle()["warnings"],
        "ann in ops: Admin accepted the change but did not apply it",
    );
}

#[test]
fn a_failed_audit_record_fails_no_cycle() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    fixture.admin.inject_fault(Fault::respond_with_status(400).for_requests_matching("auditinfo"));
    assert_contains(&fixture.run_cycle()["warnings"], "cannot write the audit record");
    assert_eq!(fixture.format_users(), "ann:ops");
}

#[test]
fn a_large_admin_is_read_by_its_name_list_and_user_store_or_else_in_pages() {
    let fixture = UserSyncFixture::new(Admin::new_fake(), Deployment::without_ha(SERVICE_NAME))
        .with_user_file(&build_user_file("u", 300, "all"));
    fixture.run_cycle();
    let count_page_requests = || {
        let initial_request_count = fixture.admin.journal().list_requests().len();
        fixture.assert_converged();
        let requests = fixture.admin.journal().list_requests().split_off(initial_request_count);
        requests.iter().filter(|request| request.path.contains("xusers/users/?")).count()
    };
    assert_eq!(count_page_requests(), 7);
    fixture.admin.create_service("any", "hive");
    assert_eq!(count_page_requests(), 0);
    fixture.admin.inject_fault(Fault::respond_with_body(404, "").for_requests_matching("lookup"));
    assert_eq!(count_page_requests(), 7);
}
