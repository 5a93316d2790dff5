//! Active Directory, as Samba implements it. Provisioning takes seconds, so one test runs all
//! steps.

use ha_tests::directory::{Samba, build_delete_ldif, build_modify_ldif, build_rename_ldif};

use crate::fixture::{DELETES_ENABLED, GROUPS_ONLY, USERS_ONLY, UserSyncFixture, assert_contains};

const DOMAIN_DN: &str = "DC=example,DC=com";
const BASE_DN: &str = "OU=corp,DC=example,DC=com";

fn build_dn(name: &str) -> String {
    format!("CN={name},{BASE_DN}")
}

fn build_user_ldif(name: &str, account_name: &str) -> String {
    format!("dn: {}\nobjectClass: user\nsAMAccountName: {account_name}\n\n", build_dn(name))
}

fn build_group_ldif(name: &str, members: &[&str]) -> String {
    let members: String =
        members.iter().map(|member| format!("member: {}\n", build_dn(member))).collect();
    format!("dn: {}\nobjectClass: group\n{members}\n", build_dn(name))
}

fn build_member_ldif(operation: &str, group: &str, name: &str) -> String {
    build_modify_ldif(&build_dn(group), operation, "member", &build_dn(name))
}

#[test]
fn a_domain_is_read_and_its_changes_are_tracked() {
    let Some(samba) = Samba::start_server() else { return };
    let ann_cn = r"Holt\, Ann";
    samba.apply_ldif(&format!("dn: {BASE_DN}\nobjectClass: organizationalUnit\n\n"));
    samba.apply_ldif(
        &[build_user_ldif(ann_cn, "ann"), build_user_ldif("Bo", "bo"), build_user_ldif("Cy", "cy")]
            .concat(),
    );
    samba.apply_ldif(
        &(build_group_ldif("ops", &[ann_cn, "Bo", "Cy"]) + &build_group_ldif("staff", &["ops"])),
    );
    let create_fixture = |login, base_dn| {
        UserSyncFixture::without_ha()
            .with_qualified_settings(samba.build_settings(login, base_dn))
            .with_settings(&[DELETES_ENABLED])
    };

    check_domain_root_search(create_fixture(Samba::READER, DOMAIN_DN));
    assert_contains(
        create_fixture((Samba::READER.0, "wrong"), BASE_DN).run_failing_cycle(),
        "the name or the password is wrong",
    );
    check_range_retrieval(create_fixture(Samba::READER, BASE_DN));
    check_incremental_sync(&samba, create_fixture(Samba::ADMINISTRATOR, BASE_DN));
    check_nested_group_filter(&samba, create_fixture(Samba::READER, BASE_DN));
    check_groups_only_mode(&samba, create_fixture(Samba::READER, BASE_DN));
}

/// Checks a search from the domain root, which has referrals to the DNS and configuration
/// partitions on hosts that are not configured.
fn check_domain_root_search(fixture: UserSyncFixture) {
    let fixture = fixture.with_settings(&[("ldap.user.cloudid.attribute", "objectGUID")]);
    fixture.run_cycle();
    assert_contains(fixture.format_users(), " ann:ops bo:ops cy:ops ");
    assert_contains(&fixture.get_user("ann")["otherAttributes"], "cloud_id");
    fixture.assert_converged();
    assert_contains(
        fixture.run_usersync(&["check"]).expect_exit_code(0).stdout,
        "list and read CN=Deleted Objects",
    );
}

/// Checks range retrieval. Samba returns a range only on request, so the member attribute has a
/// `;range=` option.
fn check_range_retrieval(fixture: UserSyncFixture) {
    let fixture =
        fixture.with_settings(&[GROUPS_ONLY, ("group.memberattributename", "member;range=0-0")]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "Bo:ops Cy:ops Holt, Ann:ops");
}

fn check_incremental_sync(samba: &Samba, fixture: UserSyncFixture) {
    let fixture = fixture.with_settings(&[("ldap.grouphierarchylevels", "2")]);
    let daemon = fixture.start_leader("id1");
    assert_eq!(fixture.format_users(), "ann:ops,staff bo:ops,staff cy:ops,staff");
    samba.apply_ldif(
        &(build_user_ldif("Di", "di")
            + &build_member_ldif("add", "staff", "Di")
            + &build_member_ldif("delete", "ops", "Cy")),
    );
    fixture.wait_for_users("ann:ops,staff bo:ops,staff cy: di:staff");
    samba.apply_ldif(
        &(build_rename_ldif(&build_dn("Bo"), &build_dn("Bo Berg"))
            + &build_delete_ldif(&build_dn("Cy"))),
    );
    fixture.wait_for_users("ann:ops,staff bo:ops,staff -cy: di:staff");
    assert_contains(&fixture.get_user("bo")["otherAttributes"], "CN=Bo Berg");
    let out_of_scope_dn = format!("CN=Di,CN=Users,{DOMAIN_DN}");
    samba.apply_ldif(&build_rename_ldif(&build_dn("Di"), &out_of_scope_dn));
    fixture.wait_for_users("ann:ops,staff bo:ops,staff -cy: -di:");
    samba.apply_ldif(&build_rename_ldif(&out_of_scope_dn, &build_dn("Di")));
    fixture.wait_for_users("ann:ops,staff bo:ops,staff -cy: di:staff");
    assert!(!daemon.read_log().contains("WARN"), "{}", daemon.read_log());
    let audits = fixture.admin.list_audits();
    assert!(audits[1..].iter().all(|audit| audit["syncSourceInfo"]["isIncrementalSync"] == "true"));
}

/// Checks a user filter on nested groups. For these changes the server reports no user entry as
/// changed, and the login cannot read deleted objects.
fn check_nested_group_filter(samba: &Samba, fixture: UserSyncFixture) {
    let filter = format!("memberOf:1.2.840.113556.1.4.1941:={}", build_dn("staff"));
    let fixture = fixture.with_settings(&[USERS_ONLY, ("ldap.user.searchfilter", &filter)]);
    let _daemon = fixture.start_leader("id1");
    assert_eq!(fixture.format_users(), "ann:ops bo:ops di:staff");
    samba.apply_ldif(
        &(build_member_ldif("delete", "ops", "Bo Berg") + &build_member_ldif("add", "ops", "Di")),
    );
    fixture.wait_for_users("ann:ops -bo: di:ops,staff");
    samba.apply_ldif(&build_delete_ldif(&build_dn("Di")));
    fixture.wait_for_users("ann:ops -bo: -di:");
}

/// Checks a sync with the user search disabled. For a renamed or deleted member, the server reports
/// no group entry as changed.
fn check_groups_only_mode(samba: &Samba, fixture: UserSyncFixture) {
    samba.apply_ldif(&build_member_ldif("add", "ops", "Bo Berg"));
    let fixture = fixture.with_settings(&[GROUPS_ONLY]);
    let _daemon = fixture.start_leader("id1");
    samba.apply_ldif(&build_rename_ldif(&build_dn("Bo Berg"), &build_dn("Bo")));
    fixture.wait_for_users("Bo:ops -Bo Berg: Holt, Ann:ops");
    samba.apply_ldif(&build_delete_ldif(&build_dn("Bo")));
    fixture.wait_for_users("-Bo: -Bo Berg: Holt, Ann:ops");
}
