//! The NSS backend, with the host's name service and with a fake `getent` that returns partial
//! listings, as SSSD does.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ha_tests::{Output, run_to_completion};

use crate::fixture::{DELETES_ENABLED, UserSyncFixture, assert_contains};

const NSS_SETTINGS: [(&str, &str); 2] = [("sync.source", "unix"), ("unix.backend", "nss")];

const FAKE_GETENT_SCRIPT: &str = r#"shift
case "$*" in
passwd) echo ann:x:1000:10::/:/bin/sh ;;
group) echo all:x:10:; echo lab:x:11: ;;
group*) for key; do case $key in
    11) echo lab:x:11:ann,bo,ghost ;;
    'r&d; true') echo 'r&d; true:x:12:ann' ;;
    esac; done; exit 2 ;;
esac"#;

/// Runs `usersync once` with `getent_script` as `getent`, and a fake `id` that resolves only the
/// user `bo`.
fn run_with_getent(fixture: &UserSyncFixture, getent_script: &str) -> Output {
    for (program, script) in [("getent", getent_script), ("id", r#"[ "$3" = bo ] && echo 10 99"#)] {
        fixture.write_file(program, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(fixture.deployment.dir().join(program), Permissions::from_mode(0o755))
            .unwrap();
    }
    run_to_completion(
        fixture
            .deployment
            .build_command("usersync", &["once"], "id1")
            .env("PATH", fixture.deployment.dir()),
    )
}

#[test]
fn the_root_user_of_the_host_is_found() {
    let fixture = UserSyncFixture::without_ha()
        .with_settings(&NSS_SETTINGS)
        .with_settings(&[("unix.minUserId", "0")]);
    let output = fixture.run_usersync(&["plan", "--user", "root"]).expect_exit_code(0).stdout;
    assert_contains(output, "root is synced as root, in ");
}

#[test]
fn enumeration_finds_unlisted_groups_and_members_and_a_failed_listing_changes_nothing() {
    let fixture = UserSyncFixture::without_ha()
        .with_settings(&NSS_SETTINGS)
        .with_settings(&[DELETES_ENABLED, ("group.enumerategroup", "r&d; true, lost")]);
    assert_contains(
        run_with_getent(&fixture, FAKE_GETENT_SCRIPT).expect_exit_code(0).stderr,
        "group lost: getent did not find the group",
    );
    assert_eq!(fixture.format_users(), "ann:all,r&d; true");
    let fixture = fixture.with_settings(&[("group.enumerate", "true")]);
    run_with_getent(&fixture, FAKE_GETENT_SCRIPT).expect_exit_code(0);
    assert_eq!(fixture.format_users(), "ann:all,lab,r&d; true bo:all,lab");

    let output = run_with_getent(&fixture, "echo all:x:10:; exit 3").expect_exit_code(1);
    assert_contains(output.stdout, "getent group ended with exit status: 3");
    assert_eq!(fixture.format_users(), "ann:all,lab,r&d; true bo:all,lab");
}
