//! Mass removals are held until an operator passes `--allow-removals`.

use ha_tests::{Instance, wait_until};
use serde_json::json;

use crate::fixture::{UserSyncFixture, assert_contains, build_user_file};

/// Waits until `instance` holds 110 removals, and returns the command that allows them.
fn wait_for_hold(instance: &Instance) -> String {
    let has_held_removals =
        |status: &serde_json::Value| status["last_cycle"]["held"]["removals"] == 110;
    let status = instance.wait_for_status("holds 110 removals", has_held_removals);
    status["last_cycle"]["held"]["command"].as_str().unwrap().to_owned()
}

#[test]
fn once_holds_a_mass_removal_until_allow_removals_is_passed() {
    let fixture = UserSyncFixture::without_ha().with_user_file(&build_user_file("u", 110, "old"));
    fixture.run_cycle();
    fixture.write_user_file(&build_user_file("u", 110, "new"));
    assert_contains(fixture.run_usersync(&["plan"]).stdout, "held: remove  membership  u7 in old");
    assert_contains(&fixture.run_cycle()["held"]["command"], "usersync once --allow-removals");
    assert_eq!(fixture.run_cycle()["held"]["removals"], json!(110));
    assert_eq!((fixture.count_members("old"), fixture.count_members("new")), (110, 110));

    fixture.run_usersync(&["once", "--allow-removals"]).expect_exit_code(0);
    assert_eq!((fixture.count_members("old"), fixture.count_members("new")), (0, 110));
}

#[test]
fn a_hold_survives_a_failover_and_hactl_sync_allows_the_removals() {
    let fixture =
        UserSyncFixture::with_two_instances().with_user_file(&build_user_file("u", 110, "old"));
    let leader = fixture.start_leader("id1");
    let standby = fixture.deployment.start_daemon("usersync", "id2");
    fixture.write_user_file(&build_user_file("u", 110, "new,newer"));
    assert_contains(wait_for_hold(&leader), "hactl sync --name ranger-ugsync --allow-removals");
    leader.wait_for_log("Holding 110 removals");
    leader.terminate_and_wait();
    wait_for_hold(&standby);
    assert_eq!((fixture.count_members("old"), fixture.count_members("new")), (110, 110));

    fixture
        .deployment
        .run_program("hactl", &["sync", "--allow-removals"], "id2")
        .expect_exit_code(0);
    assert_eq!((fixture.count_members("old"), fixture.count_members("new")), (0, 110));
}

#[test]
fn hactl_status_omits_a_hold_that_a_later_leader_has_applied() {
    let fixture =
        UserSyncFixture::with_two_instances().with_user_file(&build_user_file("u", 110, "old"));
    let run_hactl = |args: &[&str]| {
        fixture.deployment.run_program("hactl", args, "id1").expect_exit_code(0).stdout
    };
    let leader = fixture.start_leader("id1");
    let standby = fixture.deployment.start_daemon("usersync", "id2");
    standby.wait_for_state("PASSIVE");
    fixture.write_user_file(&build_user_file("u", 110, "new"));
    wait_for_hold(&leader);
    wait_until("hactl status prints the hold", || {
        run_hactl(&["status"]).contains("id1: Holding 110 removals")
    });

    run_hactl(&["switchover"]);
    run_hactl(&["sync", "--allow-removals"]);
    wait_until("hactl status prints no hold", || !run_hactl(&["status"]).contains("Holding"));
}
