//! Full reads of OpenLDAP, which either complete or fail before any write.

use ha_tests::directory::{
    BASE_LDIF, Slapd, build_delete_ldif, build_group_dn, build_group_ldif, build_modify_ldif,
    build_person_dn, build_person_ldif, build_rename_ldif,
};
use ha_tests::{Proxy, allocate_port, get_recording_path, wait_until};

use crate::fixture::{
    DELETES_ENABLED, ROLE_RULES_KEY, SMALL_DIRECTORY_USERS, USERS_ONLY, UserSyncFixture,
    assert_contains, build_large_directory_ldif, build_small_directory_ldif,
};

#[test]
fn an_incomplete_read_writes_nothing() {
    let slapd = Slapd::builder().start_server(&build_large_directory_ldif(520));
    let fixture =
        UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[DELETES_ENABLED]);
    let plan = fixture.run_plan();
    assert_eq!(
        [&plan["counts"]["users_created"], &plan["counts"]["memberships_added"]],
        [520, 2600]
    );

    let fixture = fixture.with_settings(&[("pagedresultsenabled", "false")]);
    assert_contains(fixture.run_failing_cycle(), "the search exceeded the server's size limit");
    let fixture = fixture.with_settings(&[(
        "group.searchbase",
        "ou=groups,dc=example,dc=com;ou=lost,dc=example,dc=com",
    )]);
    assert_contains(fixture.run_failing_cycle(), "has no entry ou=lost,dc=example,dc=com");
}

#[test]
fn an_unreachable_server_is_skipped_but_a_wrong_password_is_sent_only_once() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let unresponsive_server = Proxy::forward_to(slapd.address());
    unresponsive_server.block_traffic();
    let unreachable_urls =
        format!("ldap://127.0.0.1:{} ldap://{}", allocate_port(), unresponsive_server.address());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let fixture = fixture
        .with_settings(&[("ldap.url", &unreachable_urls), ("ldap.connect.timeout.ms", "300")]);
    let output = fixture.run_failing_cycle();
    assert_contains(&output, "Connection refused");
    assert_contains(&output, "timed out");

    let urls = format!("ldap://127.0.0.1:{} {} {}", allocate_port(), slapd.url(), slapd.url());
    let fixture = fixture.with_settings(&[("ldap.url", &urls), ("ldap.connect.timeout.ms", "")]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
    let fixture = fixture.with_settings(&[("ldap.ldapbindpassword", "wrong")]);
    assert_contains(fixture.run_failing_cycle(), "the name or the password is wrong");
    // slapd logs a bind result only after sending the response.
    wait_until("slapd logs the rejected bind", || slapd.read_log().contains("err=49"));
    assert_eq!(slapd.read_log().matches("err=49").count(), 1);
}

#[test]
fn the_bind_password_is_read_from_the_credential_store() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[("ldap.ldapbindpassword", "_")]);
    assert_contains(
        fixture.run_usersync(&["once"]).expect_exit_code(78).stderr,
        "ranger.usersync.ldap.bindalias",
    );
    slapd.apply_ldif(&build_modify_ldif(
        Slapd::BIND_DN,
        "replace",
        "userPassword",
        "test-only-bïnd pass",
    ));
    let store_path = get_recording_path("../../ha-config/src/tests/credentials.jceks");
    let fixture = fixture.with_settings(&[("credstore.filename", store_path.to_str().unwrap())]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
}

#[test]
fn a_full_read_requests_neither_timestamps_nor_usns() {
    let access_rule = "access to attrs=modifyTimestamp by * none";
    let slapd =
        Slapd::builder().with_config_line(access_rule).start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
    let log = slapd.read_log().to_lowercase();
    assert!(!log.contains("modifytimestamp") && !log.contains("usnchanged"), "{log}");
}

#[test]
fn members_are_matched_by_an_equivalent_dn_or_by_name() {
    let user_ldif = "dn: cn=Test\\, User,ou=people,dc=example,dc=com\nobjectClass: inetOrgPerson\n\
                cn: Test, User\nsn: User\nuid: u1\n\n";
    let build_role_ldif = |cn: &str, member: &str| {
        let dn = build_group_dn(&cn.replace(',', "\\,"));
        format!("dn: {dn}\nobjectClass: organizationalRole\ncn: {cn}\ndescription: {member}\n\n")
    };
    let group_with_dn_member =
        build_role_ldif("Sales, East", r"CN=test\, user, OU=People, DC=Example, DC=com");
    let slapd = Slapd::builder().start_server(
        &[BASE_LDIF, user_ldif, &group_with_dn_member, &build_role_ldif("short", "u1")].concat(),
    );
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[
        ("group.objectclass", "organizationalRole"),
        ("group.memberattributename", "description"),
    ]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "u1:Sales, East,short");
}

#[test]
fn a_moved_entry_keeps_its_row_and_a_renamed_entry_gets_a_new_row() {
    let nested_ou_ldif =
        "dn: ou=far,ou=people,dc=example,dc=com\nobjectClass: organizationalUnit\nou: far\n\n";
    let slapd = Slapd::builder().start_server(&(build_small_directory_ldif() + nested_ou_ldif));
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[DELETES_ENABLED, ("ldap.user.nameattribute", "cn")]);
    fixture.run_cycle();
    let moved_dn = "uid=ann,ou=far,ou=people,dc=example,dc=com";
    slapd.apply_ldif(
        &(build_rename_ldif(&build_person_dn("ann"), moved_dn)
            + &build_modify_ldif(&build_group_dn("ops"), "add", "member", moved_dn)),
    );
    slapd.apply_ldif(&build_modify_ldif(&build_person_dn("bo"), "replace", "cn", "bob"));
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "ann:ops -bo: bob:dev,ops");
    assert_contains(&fixture.get_user("ann")["otherAttributes"], moved_dn);

    slapd.apply_ldif(&build_person_ldif("ann"));
    assert_contains(
        &fixture.run_cycle()["warnings"],
        &format!("{moved_dn} also maps to the name ann"),
    );
    slapd.apply_ldif(&build_modify_ldif(&build_person_dn("bo"), "replace", "cn", "bo"));
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "ann:ops bo:dev,ops -bob:");
}

#[test]
fn a_group_that_is_in_no_member_of_value_is_emptied_and_its_role_is_revoked() {
    let slapd = Slapd::builder()
        .with_overlay("memberof")
        .start_server(&[BASE_LDIF, &build_person_ldif("ann")].concat());
    slapd.apply_ldif(&build_group_ldif("ops", ["ann"]));
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[USERS_ONLY, (ROLE_RULES_KEY, "ROLE_SYS_ADMIN:g:ops")]);
    fixture.run_cycle();
    assert_eq!(fixture.get_user("ann")["userRoleList"][0], "ROLE_SYS_ADMIN");
    slapd.apply_ldif(&build_delete_ldif(&build_group_dn("ops")));
    fixture.run_cycle();
    assert_eq!(
        (fixture.format_users(), &fixture.get_user("ann")["userRoleList"][0]),
        ("ann:".into(), &"ROLE_USER".into())
    );
}

#[test]
fn groupnames_restricts_the_users_and_fails_the_cycle_if_no_group_matches() {
    let slapd = Slapd::builder()
        .with_overlay("memberof")
        .start_server(&[BASE_LDIF, &build_person_ldif("ann"), &build_person_ldif("bo")].concat());
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[("ldap.groupnames", "cn=data-*;cn=lost")]);
    assert_contains(fixture.run_failing_cycle(), "no group under the group bases has a name in");
    slapd.apply_ldif(
        &(build_group_ldif("data-eng", ["ann"]) + &build_group_ldif("sales", ["ann", "bo"])),
    );
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "ann:data-eng,sales");
}

#[test]
fn rows_of_another_url_are_updated_if_they_match_an_entry_and_otherwise_unchanged() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let fixture =
        UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[DELETES_ENABLED]);
    fixture.run_cycle();
    slapd.apply_ldif(
        &(build_delete_ldif(&build_person_dn("bo")) + &build_delete_ldif(&build_group_dn("dev"))),
    );
    let url = format!("ldap://{}", slapd.address());
    let fixture = fixture.with_settings(&[("ldap.url", &url)]);
    assert_contains(
        &fixture.run_cycle()["warnings"],
        "2 rows that are not in the directory were synced from another",
    );
    assert_eq!(fixture.format_users(), "ann:ops bo:dev");
    assert_contains(&fixture.get_user("ann")["otherAttributes"], &url);
}

#[test]
fn rows_of_the_file_source_are_skipped_unless_source_validation_is_disabled() {
    let fixture = UserSyncFixture::without_ha().with_user_file("bo,dev\ncy,dev\n");
    fixture.run_cycle();
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let fixture = fixture.with_settings(&[("source.impl.class", "")]).with_directory(&slapd);
    assert_contains(
        &fixture.run_cycle()["warnings"],
        "skipped group dev: it belongs to the source File",
    );
    assert_eq!(fixture.format_users(), "ann:ops bo:dev cy:dev");
    let fixture = fixture.with_settings(&[("syncsource.validation.enabled", "false")]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "ann:ops bo:dev,ops cy:");
}

#[test]
fn a_referral_is_followed_only_to_a_configured_server() {
    let remote_slapd =
        Slapd::builder().start_server(&[BASE_LDIF, &build_person_ldif("cy")].concat());
    let referral_ldif = format!(
        "dn: ou=far,ou=people,dc=example,dc=com\nobjectClass: referral\n\
         objectClass: extensibleObject\nou: far\nref: {}/ou=people,dc=example,dc=com\n\n",
        remote_slapd.url()
    );
    let local_slapd =
        Slapd::builder().start_server(&(build_small_directory_ldif() + &referral_ldif));
    let fixture = UserSyncFixture::without_ha().with_directory(&local_slapd);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);

    let fixture = fixture.with_settings(&[("ldap.referral", "follow")]);
    assert_contains(
        fixture.run_failing_cycle(),
        "add that server to ranger.usersync.ldap.referral.urls",
    );
    let ca_path = ha_tests::CertificateAuthority::get_shared().pem_path();
    let fixture = fixture.with_settings(&[
        ("ldap.referral.urls", &remote_slapd.url()),
        ("truststore.file", ca_path.to_str().unwrap()),
    ]);
    assert_contains(fixture.run_failing_cycle(), "rejected StartTLS");
    assert!(!remote_slapd.read_log().contains("BIND"), "{}", remote_slapd.read_log());

    let fixture = fixture
        .with_settings(&[("ldap.url", &format!("{} {}", local_slapd.url(), remote_slapd.url()))]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), format!("{SMALL_DIRECTORY_USERS} cy:"));
    remote_slapd.stop_server();
    assert_contains(fixture.run_failing_cycle(), "cannot connect");
}

#[test]
fn binary_attributes_are_each_decoded_and_the_audit_record_has_the_filters() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let ann_dn = build_person_dn("ann");
    let build_binary_ldif =
        |name| format!("dn: {ann_dn}\nchangetype: modify\nadd: {name}\n{name}:: AQIDBA==\n\n");
    slapd.apply_ldif(&(build_binary_ldif("jpegPhoto") + &build_binary_ldif("audio")));
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[
        ("ldap.user.cloudid.attribute", "jpegPhoto"),
        ("ldap.user.otherattributes", "audio"),
        ("ldap.user.otherattributes.audiodatatype", "byte[]"),
        ("ldap.user.searchfilter", r#"!(sn="\5c)"#),
    ]);
    fixture.run_cycle();
    let attributes = &fixture.admin.dump_users_and_groups()["users"]["ann"]["otherAttributes"];
    assert_eq!(
        [&attributes["cloud_id"], &attributes["audio"]],
        ["08d6c05a-2151-3a79-a1df-eb9d2a8f262f"; 2]
    );
    let source_info = &fixture.admin.list_audits()[0]["syncSourceInfo"];
    assert_eq!(source_info["userSearchFilter"], r#"(&(objectclass=person)(!(sn="\5c)))"#);
}
