//! Failover between two instances, with one writer at a time.

use std::time::Duration;

use ha_tests::{Fault, Instance, Proxy, Signal, ZooKeeper, wait_until};

use crate::fixture::UserSyncFixture;

fn start_leader_and_standby(fixture: &UserSyncFixture) -> (Instance, Instance) {
    let leader = fixture.start_leader("id1");
    let standby = fixture.deployment.start_daemon("usersync", "id2");
    // PASSIVE is also the state of an instance that has not connected yet.
    standby.wait_for_status("is queued", |status| {
        status["state"] == "PASSIVE" && status["ready"] == true
    });
    (leader, standby)
}

fn list_writer_ids(fixture: &UserSyncFixture) -> Vec<String> {
    let mut ids: Vec<_> = fixture
        .admin
        .journal()
        .list_writes()
        .into_iter()
        .filter_map(|write| write.instance_id)
        .collect();
    ids.dedup();
    ids
}

fn assert_failover_after(stop_leader: impl Fn(&Instance)) {
    let fixture = UserSyncFixture::with_two_instances().with_user_file("ann,ops\n");
    let (leader, standby) = start_leader_and_standby(&fixture);
    assert_eq!(fixture.format_users(), "ann:ops");
    assert!(
        fixture
            .admin
            .journal()
            .list_requests()
            .iter()
            .all(|request| request.instance_id.as_deref() == Some("id1"))
    );

    stop_leader(&leader);
    standby.wait_for_state("ACTIVE");
    fixture.write_user_file("ann,dev\nbo,ops\n");
    fixture.wait_for_users("ann:dev bo:ops");
    fixture.admin.journal().assert_one_writer();
    assert_eq!(list_writer_ids(&fixture), ["id1", "id2"]);
}

#[test]
fn the_standby_syncs_after_a_stop() {
    assert_failover_after(|leader| assert!(leader.terminate_and_wait().success()));
}

#[test]
fn the_standby_syncs_after_the_worker_is_killed() {
    assert_failover_after(|leader| leader.signal_worker(Signal::SIGKILL));
}

#[test]
fn the_standby_syncs_after_the_guard_is_killed() {
    assert_failover_after(|leader| leader.send_signal(Signal::SIGKILL));
}

#[test]
fn a_write_of_a_killed_leader_ends_before_its_successor_writes() {
    let fixture = UserSyncFixture::with_two_instances().with_user_file("ann,ops\n");
    let (leader, _standby) = start_leader_and_standby(&fixture);
    fixture.admin.inject_fault(
        Fault::delay_request(Duration::from_millis(700))
            .for_requests_matching("ugsync/users")
            .limit_requests(1),
    );
    fixture.write_user_file("ann,ops\nbo,ops\n");
    wait_until("Admin receives the request that creates bo", || {
        fixture.list_changes().iter().any(|change| change.contains("\"bo\""))
    });
    leader.signal_worker(Signal::SIGKILL);

    fixture.wait_for_users("ann:ops bo:ops");
    fixture.admin.journal().assert_one_writer();
}

#[test]
fn a_partitioned_leader_stops_before_its_successor_starts() {
    let mut fixture =
        UserSyncFixture::with_two_instances().with_user_file("ann,ops\n").with_settings(&[
            ("policymanager.testrun", "true"),
            ("sleeptimeinmillisbetweensynccycle", "100"),
        ]);
    fixture.deployment = fixture.deployment.with_session_timeout(Duration::from_secs(4));
    let zookeeper_proxy = Proxy::forward_to(ZooKeeper::get_shared().get_address(0));
    let leader = fixture
        .deployment
        .clone()
        .with_ha_setting("zookeeper.connect", zookeeper_proxy.address())
        .start_daemon("usersync", "id1");
    fixture.wait_for_users("ann:ops");
    let standby = fixture.deployment.start_daemon("usersync", "id2");
    standby.wait_for_state("PASSIVE");

    zookeeper_proxy.block_traffic();
    standby.wait_for_state("ACTIVE");
    assert!(!leader.has_state("ACTIVE"));
    fixture.write_user_file("ann,dev\n");
    fixture.wait_for_users("ann:dev");
    fixture.admin.journal().assert_one_writer();
}

#[test]
fn a_reelected_leader_performs_a_full_read() {
    let fixture = UserSyncFixture::with_two_instances().with_user_file("ann,ops\n");
    let (first_instance, second_instance) = start_leader_and_standby(&fixture);
    assert_eq!(fixture.run_usersync(&["once"]).exit_code, Some(75));
    first_instance.terminate_and_wait();
    fixture.write_user_file("ann,dev\n");
    fixture.wait_for_users("ann:dev");
    let first_instance = fixture.deployment.start_daemon("usersync", "id1");
    first_instance.wait_for_state("PASSIVE");
    second_instance.kill_all();
    fixture.write_user_file("ann,ops\n");
    fixture.deployment.run_program("hactl", &["release"], "id2").expect_exit_code(0);
    fixture.wait_for_users("ann:ops");
}
