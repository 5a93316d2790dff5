//! Incremental sync of changes in OpenLDAP, between the hourly full reads.

use std::time::Duration;

use ha_tests::directory::{
    BASE_LDIF, Slapd, build_delete_ldif, build_group_dn, build_group_ldif, build_modify_ldif,
    build_person_dn, build_person_ldif, build_rename_ldif,
};
use ha_tests::{Instance, assert_holds_for, wait_until};

use crate::fixture::{
    DELETES_ENABLED, SMALL_DIRECTORY_USERS, USERS_ONLY, UserSyncFixture, assert_contains,
    build_large_directory_ldif, build_small_directory_ldif, wait_for_error, wait_for_recovery,
};

fn build_add_member_ldif(group: &str, uid: &str) -> String {
    build_modify_ldif(&build_group_dn(group), "add", "member", &build_person_dn(uid))
}

fn build_remove_member_ldif(group: &str, uid: &str) -> String {
    build_modify_ldif(&build_group_dn(group), "delete", "member", &build_person_dn(uid))
}

/// Returns the total number of entries that `slapd` has logged for completed searches.
fn count_returned_entries(slapd: &Slapd) -> usize {
    let log = slapd.read_log();
    let counts = log.split("nentries=").skip(1).filter_map(|suffix| suffix.split(' ').next());
    counts.map(|count| count.parse::<usize>().unwrap()).sum()
}

fn count_cycles(daemon: &Instance) -> usize {
    daemon.read_log().matches(" cycle ").count()
}

#[test]
fn only_changed_entries_are_read_and_an_unsynced_attribute_triggers_no_cycle() {
    let slapd =
        Slapd::builder().with_overlay("syncprov").start_server(&build_large_directory_ldif(60));
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let daemon = fixture.start_leader("id1");
    // slapd logs a search after sending its response. The user search is the last search of the
    // full read.
    wait_until("slapd logs the user search", || slapd.read_log().contains("nentries=60 "));
    let initial_entry_count = count_returned_entries(&slapd);
    slapd.apply_ldif(&build_modify_ldif(&build_person_dn("team1"), "add", "title", "Engineer"));
    wait_until("the entry is read", || count_returned_entries(&slapd) > initial_entry_count);
    let request_count = fixture.admin.journal().list_requests().len();
    assert_holds_for(
        Duration::from_millis(300),
        "no cycle runs and Admin receives no request",
        || {
            count_cycles(&daemon) == 1
                && fixture.admin.journal().list_requests().len() == request_count
        },
    );

    slapd.apply_ldif(&(build_person_ldif("ann") + &build_add_member_ldif("team1", "ann")));
    wait_until("team1 has 61 members", || fixture.count_members("team1") == 61);
    assert!(count_returned_entries(&slapd) - initial_entry_count <= 5, "{}", slapd.read_log());
}

#[test]
fn a_burst_of_changes_is_coalesced_into_few_cycles() {
    let slapd =
        Slapd::builder().with_overlay("syncprov").start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let daemon = fixture.start_leader("id1");
    let uids = (0..60).map(|index| format!("u{index}"));
    slapd.apply_ldif(
        &uids
            .map(|uid| build_person_ldif(&uid) + &build_add_member_ldif("dev", &uid))
            .collect::<String>(),
    );
    wait_until("dev has 61 members", || fixture.count_members("dev") == 61);
    assert!(count_cycles(&daemon) < 30, "{}", daemon.read_log());
}

#[test]
fn renames_moves_and_deletions_are_synced_with_the_groups_that_refint_rewrites() {
    let builder = Slapd::builder()
        .with_overlay("syncprov")
        .with_overlay("refint")
        .with_config_line("refint_attributes member");
    let slapd = builder.start_server(&build_small_directory_ldif());
    let fixture =
        UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[DELETES_ENABLED]);
    let _daemon = fixture.start_leader("id1");
    slapd.apply_ldif(&build_rename_ldif(&build_person_dn("bo"), &build_person_dn("bob")));
    fixture.wait_for_users("ann:ops -bo: bob:dev,ops");
    slapd.apply_ldif(&build_rename_ldif(&build_person_dn("bob"), "uid=bob,dc=example,dc=com"));
    fixture.wait_for_users("ann:ops -bo: -bob:");
    slapd.apply_ldif(&build_rename_ldif("uid=bob,dc=example,dc=com", &build_person_dn("bo")));
    fixture.wait_for_users("ann:ops bo:dev,ops -bob:");
    slapd.apply_ldif(&build_delete_ldif(&build_group_dn("dev")));
    fixture.wait_for_users("ann:ops bo:ops -bob:");
}

#[test]
fn a_group_change_updates_users_that_are_searched_by_member_of() {
    let slapd = Slapd::builder().with_overlay("syncprov").with_overlay("memberof");
    let slapd = slapd.start_server(
        &[BASE_LDIF, &build_person_ldif("ann"), &build_person_ldif("bo"), &build_person_ldif("cy")]
            .concat(),
    );
    slapd.apply_ldif(
        &(build_group_ldif("gate", ["ann", "bo"]) + &build_group_ldif("ops", ["ann", "cy"])),
    );
    let filter = format!("memberOf={}", build_group_dn("gate"));
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[USERS_ONLY, ("ldap.user.searchfilter", &filter)]);
    let _daemon = fixture.start_leader("id1");
    slapd.apply_ldif(&build_add_member_ldif("ops", "bo"));
    fixture.wait_for_users("ann:gate,ops bo:gate,ops");
    slapd.apply_ldif(
        &(build_add_member_ldif("gate", "cy") + &build_remove_member_ldif("gate", "ann")),
    );
    fixture.wait_for_users("ann: bo:gate,ops cy:gate,ops");
}

#[test]
fn a_directory_outage_removes_nothing_and_change_tracking_resumes() {
    let slapd =
        Slapd::builder().with_overlay("syncprov").start_server(&build_small_directory_ldif());
    let fixture =
        UserSyncFixture::without_ha().with_directory(&slapd).with_settings(&[DELETES_ENABLED]);
    let daemon = fixture.start_leader("id1");
    slapd.stop_server();
    wait_for_error(&daemon, "cannot connect");
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
    slapd.restart_server();
    wait_for_recovery(&daemon);
    slapd.apply_ldif(&build_remove_member_ldif("ops", "bo"));
    fixture.wait_for_users("ann:ops bo:dev");
}

#[test]
fn delta_sync_by_timestamps_misses_no_change_within_a_second_in_any_time_zone() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let fixture =
        fixture.with_settings(&[("ldap.deltasync", "true"), ("ldap.changes.poll.ms", "1000")]);
    let mut command = fixture.deployment.build_command("usersync", &["run"], "id1");
    let _daemon = fixture.deployment.spawn_instance(command.env("TZ", "AHEAD-13"), "id1");
    fixture.wait_for_users(SMALL_DIRECTORY_USERS);
    slapd.apply_ldif(&build_add_member_ldif("dev", "ann"));
    fixture.wait_for_users("ann:dev,ops bo:dev,ops");
    slapd.apply_ldif(&build_remove_member_ldif("ops", "bo"));
    fixture.wait_for_users("ann:dev,ops bo:dev");
    slapd.apply_ldif(&build_delete_ldif(&build_group_dn("ops")));
    fixture.wait_for_users("ann:dev bo:dev");
    let audits = fixture.admin.list_audits().into_iter();
    assert_eq!(
        audits.filter(|audit| audit["syncSourceInfo"]["isIncrementalSync"] == "false").count(),
        1
    );
}

#[test]
fn an_interval_below_one_hour_applies_only_if_forced() {
    let slapd = Slapd::builder().start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha()
        .with_directory(&slapd)
        .with_settings(&[("sleeptimeinmillisbetweensynccycle", "100")]);
    let force_key = "ldap.force.sleeptimeinmillisbetweensynccycle.enabled";
    assert_contains(
        fixture.run_usersync(&["check"]).stderr,
        &format!("3600s; ranger.usersync.{force_key}"),
    );
    let fixture = fixture.with_settings(&[(force_key, "true")]);
    let _daemon = fixture.start_leader("id1");
    slapd.apply_ldif(&build_remove_member_ldif("ops", "bo"));
    fixture.wait_for_users("ann:ops bo:dev");
}
