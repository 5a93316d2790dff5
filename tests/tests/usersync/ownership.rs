//! Rows and fields in Admin that operators or other sources have written.

use ha_tests::Fault;
use serde_json::json;

use crate::fixture::{
    DELETES_ENABLED, ROLE_RULES_KEY, UserSyncFixture, assert_contains, build_user_file,
    is_audit_record,
};

#[test]
fn an_update_preserves_fields_that_were_edited_after_the_last_read() {
    let lower_case_setting = ("ldap.username.caseconversion", "lower");
    let fixture = UserSyncFixture::without_ha()
        .with_user_file("ann,ops\n")
        .with_settings(&[lower_case_setting]);
    let _daemon = fixture.start_leader("id1");
    let edited_fields = json!({
        "lastName": "Holt",
        "emailAddress": "ann@example.com",
        "status": 0,
        "userRoleList": ["ROLE_ADMIN_AUDITOR"],
    });
    fixture.edit_user("ann", edited_fields.clone());
    fixture.write_user_file("Ann,dev\n");
    fixture.wait_for_users("ann:dev");
    let row = fixture.get_user("ann");
    assert_contains(&row["otherAttributes"], "Ann");
    for (field, value) in edited_fields.as_object().unwrap() {
        assert_eq!(&row[field], value);
    }
}

#[test]
fn a_user_created_manually_after_the_last_read_is_adopted_with_its_role() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    let _daemon = fixture.start_leader("id1");
    let manual_user = json!({"name": "bo", "firstName": "Bo", "userRoleList": ["ROLE_SYS_ADMIN"]});
    fixture.admin.post_json("/service/xusers/ugsync/users", &json!({"vXUsers": [manual_user]}));
    fixture.write_user_file("ann,ops\nbo,ops\n");
    fixture.wait_for_users("ann:ops bo:ops");
    let row = fixture.get_user("bo");
    assert_eq!(
        json!([row["syncSource"], row["userRoleList"]]),
        json!(["File", ["ROLE_SYS_ADMIN"]])
    );
}

#[test]
fn role_rules_apply_only_to_owned_users_and_never_send_is_reset() {
    let fixture = UserSyncFixture::without_ha().with_user_file(&build_user_file("u", 25, "all"));
    let fixture = fixture.with_settings(&[("policymanager.maxrecordsperapicall", "10")]);
    let unowned_user = json!({"name": "bo", "firstName": "Bo", "userRoleList": ["ROLE_SYS_ADMIN"]});
    fixture.admin.post_json("/service/xusers/ugsync/users", &json!({"vXUsers": [unowned_user]}));
    fixture.run_cycle();
    fixture.edit_user("u7", json!({"userRoleList": ["ROLE_SYS_ADMIN"]}));
    fixture.assert_converged();

    let fixture =
        fixture.with_settings(&[(ROLE_RULES_KEY, "ROLE_ADMIN_AUDITOR:g:all&ROLE_SYS_ADMIN:u:u0")]);
    assert_contains(
        fixture.run_usersync(&["plan"]).stdout,
        "u7 (from ROLE_SYS_ADMIN to ROLE_ADMIN_AUDITOR)",
    );
    fixture.admin.inject_fault(
        Fault::respond_with_status(503)
            .for_requests_matching("roleassignments")
            .skip_requests(1)
            .limit_requests(1),
    );
    fixture.run_usersync(&["once"]).expect_exit_code(1);
    fixture.run_cycle();
    let users = &fixture.admin.dump_users_and_groups()["users"];
    for (name, user) in users.as_object().unwrap() {
        let expected_role =
            if ["u0", "bo"].contains(&&**name) { "SYS_ADMIN" } else { "ADMIN_AUDITOR" };
        assert_eq!(user["roles"], json!([format!("ROLE_{expected_role}")]), "{name}");
    }
    fixture.assert_converged();
    assert!(!fixture.list_changes().concat().contains("isReset"));
}

#[test]
fn a_full_cycle_reverts_manual_changes() {
    let fixture =
        UserSyncFixture::without_ha().with_user_file("ann,ops\nbo,dev\n").with_settings(&[
            DELETES_ENABLED,
            ("policymanager.testrun", "true"),
            ("sleeptimeinmillisbetweensynccycle", "200"),
        ]);
    let _daemon = fixture.start_leader("id1");
    let member_changes = json!([{"groupName": "ops", "addUsers": ["bo"], "delUsers": ["ann"]}]);
    fixture.admin.post_json("/service/xusers/ugsync/groupusers", &member_changes);
    fixture.admin.post_json("/service/xusers/ugsync/users/visibility", &json!(["bo"]));
    fixture.wait_for_users("ann:ops bo:dev");
}

#[test]
fn the_delete_frequency_counts_full_cycles() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\nbo,ops\n");
    fixture.run_cycle();
    fixture.write_user_file("ann,ops\n");
    let fixture = fixture.with_settings(&[
        DELETES_ENABLED,
        ("deletes.frequency", "3"),
        ("policymanager.testrun", "true"),
        ("sleeptimeinmillisbetweensynccycle", "50"),
    ]);
    let _daemon = fixture.start_leader("id1");
    fixture.wait_for_users("ann:ops -bo:");
    let writes = fixture.admin.journal().list_writes();
    let writes_before_hide = writes.iter().take_while(|write| !write.path.contains("visibility"));
    assert_eq!(writes_before_hide.filter(|write| is_audit_record(write)).count(), 1 + 2);
}
