//! Tests of lost connections, lost responses and expired sessions.

use super::Fault::*;
use super::*;
use crate::machine::Event;
use crate::store::WatchEvent;

#[test]
fn partitioned_leader_stops_at_its_renewal_deadline() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.wait_for_renewal(A);
    simulation.start_fault(A, Partition);
    simulation.run_for(9_300 * MS);
    assert_eq!(simulation.list_active_hosts(), [A]);
    simulation.assert_within(SHORT_DELAY, |simulation| simulation.hosts[A].work.is_none());
    simulation.assert_leader_within(B, SESSION_TIMEOUT);
    simulation.end_fault(A, Partition);
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}

#[test]
fn work_that_ignores_cancellation_is_killed_before_session_expiry() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, SlowWork(100 * SESSION_TIMEOUT));
    simulation.start_fault(A, Partition);
    simulation.assert_within(LEASE_DURATION, |simulation| simulation.hosts[A].work.is_none());
    assert_eq!(simulation.list_queued_ids(), ["a", "b"]);
    simulation.assert_leader_within(B, SESSION_TIMEOUT);
}

#[test]
fn leader_keeps_its_term_by_reconnecting_when_its_server_is_partitioned() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, ServerPartition);
    simulation.assert_no_new_term_for(2 * SESSION_TIMEOUT);
    assert_eq!(simulation.list_active_hosts(), [A], "A must have reconnected to another server");
}

#[test]
fn leader_without_responses_stops_although_its_session_is_alive() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.inject_fault_for(A, LostResponses, LEASE_DURATION);
    assert_eq!(
        (simulation.list_active_hosts(), simulation.list_queued_ids()),
        (vec![], vec!["a", "b"])
    );
    simulation.assert_leader_within(B, SESSION_TIMEOUT / 4);
}

#[test]
fn renewal_response_buffered_during_a_freeze_does_not_extend_an_expired_lease() {
    let mut simulation = start_election(&[INSTANCE_A.with_kind(InstanceKind::Library), INSTANCE_B]);
    simulation.wait_for_renewal(A);
    simulation.run_for(simulation.hosts[A].timer_due_at - simulation.now);
    simulation.inject_fault_for(A, Freeze, SESSION_TIMEOUT + SHORT_DELAY);
    assert_eq!(simulation.list_active_hosts(), [B]);
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}

#[test]
fn resumed_standby_claims_only_after_its_session_is_confirmed() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, Stop);
    simulation.inject_fault_for(B, Freeze, SESSION_TIMEOUT * 3 / 4);
    simulation.assert_within(SHORT_DELAY, |simulation| {
        *simulation.get_reason(B) == Reason::SessionUnconfirmed
    });
    simulation.assert_leader_within(B, SESSION_TIMEOUT / 3);
}

#[test]
fn fast_clock_does_not_confirm_a_session_that_is_about_to_expire() {
    let instances = [INSTANCE_A, INSTANCE_B.with_drift(15), INSTANCE_C];
    for freeze_duration in (14_600 * MS..15_000 * MS).step_by(5 * MS as usize) {
        let mut simulation = start_simulation(SimulationConfig {
            seed: freeze_duration,
            ..build_config(&instances)
        });
        simulation.start_fault(A, Stop);
        simulation.start_fault(B, SlowWork(SECOND));
        simulation.inject_fault_for(B, Freeze, freeze_duration);
        assert_eq!(simulation.converge_and_list_leaders().len(), 2);
    }
}

#[test]
fn leader_with_a_new_session_releases_the_nodes_of_its_previous_session() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    let retired_session_id = simulation.get_session_id(A);
    simulation.start_fault(B, Stop);
    simulation.run_for(SHORT_DELAY);
    simulation.inject_fault_for(ALL_HOSTS, NoQuorum, 2 * SESSION_TIMEOUT);
    assert!(simulation.ensemble.tree.view.get_owned_nodes(retired_session_id).has_all());

    simulation.assert_leader_within(A, 2 * SECOND);
    simulation.end_fault(B, Stop);
    assert!(!simulation.ensemble.tree.view.get_owned_nodes(retired_session_id).has_any());
    assert!(simulation.ensemble.tree.view.get_owned_nodes(simulation.get_session_id(A)).has_all());
    assert_eq!(simulation.converge_and_list_leaders(), [A, A]);
}

#[test]
fn short_quorum_losses_change_no_nodes() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C]);
    let initial_view = simulation.ensemble.tree.view.clone();
    for iteration in 0..50 {
        simulation.inject_fault_for(ALL_HOSTS, NoQuorum, iteration * 100 * MS);
        simulation.run_for(SESSION_TIMEOUT / 4 + iteration * 70 * MS);
    }
    assert_eq!(simulation.converge_and_list_leaders(), [A]);
    assert_eq!(simulation.ensemble.tree.view, initial_view);
}

#[test]
fn latch_node_is_reused_after_a_lost_create_response() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.inject_fault_for(B, Unready, SECOND);
    let initial_sequence = simulation.ensemble.tree.next_sequence;
    simulation.inject_fault_for(B, LostCommitResponses, SECOND);
    assert_eq!(simulation.converge_and_list_leaders(), [A]);
    assert_eq!(
        (simulation.list_queued_ids(), simulation.ensemble.tree.next_sequence),
        (vec!["a", "b"], initial_sequence + 1)
    );
}

#[test]
fn latch_node_of_a_retired_session_is_not_reused() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    let retired_session_id = simulation.get_session_id(B);
    simulation.inject_fault_for(B, Unready, SECOND);
    simulation.inject_fault_for(B, LostResponses, SESSION_TIMEOUT * 3 / 2);
    assert!(simulation.ensemble.tree.view.find_latch(retired_session_id).is_some());

    simulation.start_fault(A, Stop);
    simulation.assert_leader_within(B, SESSION_TIMEOUT / 2);
    assert_ne!(simulation.get_session_id(B), retired_session_id);
    assert!(!simulation.ensemble.tree.view.get_owned_nodes(retired_session_id).has_any());
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}

#[test]
fn latch_creation_is_rejected_after_its_session_is_released() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(B, Unready);
    simulation.run_for(SECOND);
    simulation.start_fault(B, Latency(SECOND));
    simulation.end_fault(B, Unready);
    simulation.end_fault(B, Latency(SECOND));
    simulation.start_fault(B, KillWorker);
    simulation.run_for(2 * SECOND);
    assert_eq!(simulation.list_queued_ids(), ["a"]);
}

#[test]
fn unclean_takeover_propagates_across_an_unacknowledged_claim() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C]);
    simulation.start_fault(A, KillWorker);
    simulation.inject_fault_for(B, LostCommitResponses, SECOND);
    simulation.assert_leader_within(C, SESSION_TIMEOUT / 4);
    assert_eq!(simulation.list_term_end_causes(), [Cause::Crashed, Cause::LeaseLost]);
    assert_eq!(simulation.converge_and_list_leaders(), [A, C]);
}

#[test]
fn candidates_with_delayed_watch_events_do_not_requeue() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C]);
    simulation.start_fault(B, Latency(SECOND));
    simulation.start_fault(C, Latency(SECOND));
    simulation.start_fault(A, Stop);
    simulation.assert_leader_within(B, 6 * SECOND);
    simulation.run_for(5 * SESSION_TIMEOUT);
    assert_eq!(
        (simulation.list_active_hosts(), simulation.ensemble.tree.next_sequence),
        (vec![B], 3)
    );
}

#[test]
fn sequence_overflow_causes_no_preemption_or_livelock() {
    for seed in 0..20 {
        let instances = [
            INSTANCE_A,
            INSTANCE_B,
            INSTANCE_C.with_priority(1),
            InstanceConfig::new("d").with_priority(2),
            InstanceConfig::new("e").with_priority(3),
        ];
        let mut simulation = start_simulation(SimulationConfig {
            first_sequence: i32::MAX - 1,
            seed,
            ..build_config(&instances)
        });
        assert_eq!(simulation.converge_and_list_leaders(), [A]);
        assert_eq!(simulation.list_queued_ids(), ["a", "e", "d", "c", "b"]);
    }
}

#[test]
fn standby_sends_no_writes_while_another_session_owns_the_info_node() {
    let mut simulation = start_election(&[INSTANCE_A.with_kind(InstanceKind::Java), INSTANCE_B]);
    let java_session_id = simulation.get_session_id(A);
    simulation.start_fault(A, Freeze);
    simulation.start_fault(A, DeleteLatch);
    simulation.assert_within(SHORT_DELAY, |simulation| {
        *simulation.get_reason(B) == Reason::InfoNodeHeld(java_session_id)
    });
    simulation.start_fault(A, PowerOff);
    let initial_zxid = simulation.ensemble.tree.zxid;
    simulation.assert_no_new_term_for(SESSION_TIMEOUT / 2);
    assert_eq!(simulation.ensemble.tree.zxid, initial_zxid);

    simulation.assert_leader_within(B, SESSION_TIMEOUT);
    assert!(simulation.ensemble.tree.view.get_owned_nodes(simulation.get_session_id(B)).has_all());
}

#[test]
fn java_peer_that_owns_the_info_node_becomes_the_queue_head_again() {
    let mut simulation =
        start_election(&[INSTANCE_A.with_kind(InstanceKind::Java), INSTANCE_B, INSTANCE_C]);
    simulation.start_fault(A, Disconnect);
    simulation.assert_leader_within(A, SHORT_DELAY);
    assert!(simulation.converge_and_list_leaders().is_empty());
    assert_eq!(simulation.ensemble.tree.next_sequence, 6, "expected two latch nodes per instance");
}

#[test]
fn instance_started_before_zookeeper_joins_when_it_is_available() {
    let mut simulation = Simulation::new(build_config(&[INSTANCE_A]));
    simulation.inject_fault_for(ALL_HOSTS, NoQuorum, 60 * SECOND);
    assert!(matches!(simulation.get_reason(A), Reason::ZooKeeperUnavailable(_)));
    simulation.assert_leader_within(A, SECOND + SHORT_DELAY);
}

#[test]
fn standby_exits_immediately_while_zookeeper_is_unavailable() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(ALL_HOSTS, NoQuorum);
    simulation.run_for(3 * SECOND);
    simulation.start_fault(B, Stop);
    assert!(simulation.hosts[B].machine().is_none());
}

/// zookeeper-client reports a reconnection on the server's first response. If the connection closes
/// before the rest of the handshake, the client reports no disconnection.
#[test]
fn standby_is_not_ready_after_an_interrupted_handshake() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(B, Partition);
    simulation.assert_within(SESSION_TIMEOUT / 2, |simulation| {
        *simulation.get_reason(B) == Reason::Suspended
    });
    simulation.deliver_event(B, Event::WatchEvent(WatchEvent::Resumed));
    assert!(
        !simulation
            .run_until(SESSION_TIMEOUT / 4, |simulation| simulation.get_machine(B).is_ready())
    );

    simulation.end_fault(B, Partition);
    simulation
        .assert_within(SESSION_TIMEOUT / 4, |simulation| simulation.get_machine(B).is_ready());
    assert_eq!(simulation.converge_and_list_leaders(), [A]);
}

/// The driver delivers watch events first, so a response can follow the loss of its connection.
#[test]
fn view_from_a_closed_connection_does_not_make_a_standby_ready() {
    for response_index in [1, 2] {
        let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
        simulation.start_fault(B, Partition);
        simulation.deliver_event(B, Event::WatchEvent(WatchEvent::Changed));
        let response = simulation.take_view_response(B);
        let mut events =
            Vec::from([WatchEvent::Suspended, WatchEvent::Resumed].map(Event::WatchEvent));
        events.insert(response_index, response);
        for event in events {
            simulation.deliver_event(B, event);
            assert!(
                !simulation.get_machine(B).is_ready(),
                "ready with response_index {response_index}"
            );
        }
    }
}
