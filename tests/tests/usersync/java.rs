//! Tests that alternate with Ranger's Java UserSync on one Admin, as during a migration.

use ha_tests::JavaDaemon;
use ha_tests::directory::{
    Slapd, build_group_ldif, build_modify_ldif, build_person_dn, build_person_ldif,
};

use crate::fixture::{UserSyncFixture, build_small_directory_ldif};

/// Runs the Java daemon's first cycle, and returns that cycle's writes of rows and memberships.
fn run_java_cycle(fixture: &UserSyncFixture) -> Vec<String> {
    let initial_change_count = fixture.list_changes().len();
    fixture.deployment.start_java(JavaDaemon::UserSync, "id1").wait_for_log("End: initial load");
    // The Java daemon posts `roleassignments` after every first cycle, even without a change.
    fixture
        .list_changes()
        .split_off(initial_change_count)
        .into_iter()
        .filter(|change| !change.contains("roleassignments"))
        .collect()
}

/// Asserts that neither daemon rewrites the other's rows. `add_user` adds `zoë` to the source.
fn assert_compatible_rows(fixture: &UserSyncFixture, add_user: impl Fn()) {
    fixture.run_cycle();
    assert_eq!(run_java_cycle(fixture), [""; 0]);
    add_user();
    assert!(run_java_cycle(fixture).concat().contains("zoë"));
    fixture.assert_converged();
}

#[test]
#[ignore = "needs RANGER_USERSYNC_HOME"]
fn java_and_rust_write_identical_rows_from_a_directory() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let attribute_names = "mail,title,sn,cn,givenName,initials,l,st,street,roomNumber";
    let build_attributes_ldif = |uid: &str| {
        let names = attribute_names.split(',').filter(|name| !["sn", "cn"].contains(name));
        names
            .map(|name| build_modify_ldif(&build_person_dn(uid), "add", name, "R&D <a=\"b\">"))
            .collect::<String>()
    };
    slapd.apply_ldif(
        &(build_attributes_ldif("ann")
            + &build_modify_ldif(&build_person_dn("bo"), "add", "title", "Fähre")),
    );
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[("ldap.user.otherattributes", attribute_names)]);
    assert_compatible_rows(&fixture, || {
        slapd.apply_ldif(
            &[
                build_person_ldif("zoë"),
                build_attributes_ldif("zoë"),
                build_group_ldif("qa", ["ann", "zoë"]),
            ]
            .concat(),
        )
    });
}

#[test]
#[ignore = "needs RANGER_USERSYNC_HOME"]
fn java_and_rust_write_identical_rows_from_a_file() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\nRené,ops,r&d\n");
    let path = fixture.deployment.dir().join("users.csv");
    let fixture = fixture.with_settings(&[("filesource.file", path.to_str().unwrap())]);
    assert_compatible_rows(&fixture, || {
        fixture.write_user_file("ann,ops\nRené,ops,r&d\nzoë,qa,ops\n")
    });
}
