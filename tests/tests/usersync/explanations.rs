//! The output of `check` and `plan --user`, and the progress bar.

use std::process::Command;

use ha_tests::directory::{
    Slapd, build_group_dn, build_modify_ldif, build_person_dn, build_person_ldif,
};

use crate::fixture::{UserSyncFixture, assert_contains, build_small_directory_ldif};

#[test]
fn plan_explains_why_a_user_is_synced_or_skipped() {
    let out_of_scope_user = build_person_ldif("di").replace(",ou=people", "");
    let slapd = Slapd::builder().start_server(
        &[
            build_small_directory_ldif(),
            build_person_ldif("cy"),
            build_person_ldif("admin"),
            out_of_scope_user,
        ]
        .concat(),
    );
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[
        ("ldap.user.searchfilter", "!(uid=cy)"),
        ("mapping.username.regex", "s/^bo$/robert/"),
    ]);
    let explain_user =
        |name| fixture.run_usersync(&["plan", "--user", name]).expect_exit_code(0).stdout;
    assert_contains(explain_user("ann"), "Admin does not have ann yet.\ncreate  user        ann");
    fixture.run_cycle();
    slapd.apply_ldif(&build_modify_ldif(
        &build_group_dn("ops"),
        "delete",
        "member",
        &build_person_dn("bo"),
    ));
    assert_eq!(
        explain_user("BO"),
        "uid=bo,ou=people,dc=example,dc=com is synced as robert, in dev.\n\
         Admin has robert from this source, as ROLE_USER, in dev, ops.\n\
         remove  membership  robert in ops\n\
         A cycle would end with 1 memberships removed.\n"
    );
    assert_contains(
        explain_user("cy"),
        "does not match the user filter (&(objectclass=person)(!(uid=cy)))",
    );
    assert_contains(explain_user("di"), "uid=di,dc=example,dc=com is outside the user search");
    assert_contains(explain_user("admin"), "is not synced: Admin's administrator");
    assert_eq!(explain_user("*"), "The source returns no user *.\nNothing to change.\n");
}

#[test]
fn check_tests_each_server_and_base_and_reads_at_most_one_entry_per_search() {
    let slapd =
        Slapd::builder().with_overlay("syncprov").start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let output = fixture.run_usersync(&["check"]).expect_exit_code(0).stdout;
    assert_contains(&output, "as cn=sync,dc=example,dc=com, with a password in clear text");
    assert_contains(&output, "(&(objectclass=person)) at ou=people,dc=example,dc=com finds ann");
    assert_contains(&output, "the server sends change notifications");
    assert!(!output.contains(Slapd::PASSWORD) && !slapd.read_log().contains("nentries=2"));

    let fixture = fixture.with_settings(&[
        ("group.objectclass", "posixGroup"),
        ("ldap.user.searchbase", "ou=lost,dc=example,dc=com"),
    ]);
    let output = fixture.run_usersync(&["check"]).expect_exit_code(1).stdout;
    assert_contains(&output, "finds no entry that this login can read");
    assert_contains(&output, "has no entry ou=lost,dc=example,dc=com");
}

#[test]
fn once_shows_progress_on_a_terminal_only() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    let command_line =
        format!("{:?}", fixture.deployment.build_command("usersync", &["once"], "id1"));
    let mut script_command = Command::new("script");
    script_command
        .args(["--quiet", "--return", "--command", &command_line, "/dev/null"])
        .env("TERM", "xterm");
    assert_contains(
        ha_tests::run_to_completion(&mut script_command).expect_exit_code(0).stdout,
        "Writing users",
    );
    fixture.write_user_file("bo,ops\n");
    assert!(!fixture.run_usersync(&["once"]).stderr.contains("Writing"));
}
