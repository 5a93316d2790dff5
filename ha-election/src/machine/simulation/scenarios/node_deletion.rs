//! Tests of node deletion and data loss, including while the leader is frozen and cannot detect
//! either.

use super::Fault::*;
use super::*;

/// Starts the worst case for a takeover: the leader A freezes just after a renewal, its clock is
/// slow, and the clock of B is fast.
fn start_with_frozen_leader() -> Simulation {
    let mut simulation = start_election(&[INSTANCE_A.with_drift(-15), INSTANCE_B.with_drift(15)]);
    simulation.wait_for_renewal(A);
    simulation.start_fault(A, Freeze);
    simulation
}

#[test]
fn leader_steps_down_when_any_of_its_nodes_is_deleted() {
    for fault in [DeleteLatch, DeleteInfo, DeleteMember, DeleteHistory, DeleteRoot] {
        let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
        simulation.start_fault(A, fault);
        simulation.assert_within(SHORT_DELAY, |simulation| simulation.hosts[A].work.is_none());
        assert_eq!(simulation.converge_and_list_leaders().len(), 2);
    }
}

#[test]
fn successor_waits_while_the_previous_leader_has_a_member_node() {
    let mut simulation = start_with_frozen_leader();
    simulation.start_fault(A, DeleteLatch);
    simulation.start_fault(A, DeleteInfo);
    simulation.assert_within(SHORT_DELAY, |simulation| {
        matches!(simulation.get_reason(B), Reason::PredecessorAlive(_))
    });
    simulation.assert_leader_within(B, SESSION_TIMEOUT);
}

#[test]
fn successor_waits_for_lease_expiry_after_observing_partial_deletion() {
    let mut simulation = start_with_frozen_leader();
    for fault in [DeleteMember, DeleteInfo, DeleteLatch] {
        simulation.inject_fault_for(A, fault, 5 * MS);
    }
    simulation.assert_within(SHORT_DELAY, |simulation| {
        matches!(simulation.get_reason(B), Reason::NodesDeleted(_))
    });
    simulation.assert_leader_within(B, SESSION_TIMEOUT);
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}

#[test]
fn successor_waits_for_lease_expiry_after_root_deletion() {
    let mut simulation = start_with_frozen_leader();
    simulation.start_fault(ALL_HOSTS, DeleteRoot);
    simulation
        .assert_within(SHORT_DELAY, |simulation| *simulation.get_reason(B) == Reason::DataLost);
    simulation.assert_leader_within(B, SESSION_TIMEOUT);
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}

#[test]
fn second_root_deletion_is_detected_without_an_intermediate_view() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(ALL_HOSTS, DeleteRoot);
    simulation.assert_within(SHORT_DELAY, |simulation| {
        simulation.get_machine(B).view().unwrap().info.is_none()
    });
    simulation.start_fault(B, Partition);
    simulation.run_for(2 * SESSION_TIMEOUT);
    simulation.start_fault(A, Freeze);
    simulation.start_fault(ALL_HOSTS, DeleteRoot);
    simulation.end_fault(B, Partition);
    assert_eq!(simulation.converge_and_list_leaders(), [A, A, B]);
}

#[test]
fn unacknowledged_claim_with_a_deleted_info_node_does_not_delay_the_election() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, Stop);
    simulation.inject_fault_for(B, LostCommitResponses, SECOND);
    simulation.start_fault(B, DeleteInfo);
    simulation.assert_leader_within(B, SESSION_TIMEOUT / 4);
}

#[test]
fn tokens_increase_across_data_loss_despite_clock_skew() {
    let clock = Clock { drift_per_mille: 0, skew_ms: 3_600_000 };
    let mut simulation = start_election(&[InstanceConfig { clock, ..INSTANCE_A }, INSTANCE_B]);
    simulation.start_fault(A, PowerOff);
    simulation.start_fault(ALL_HOSTS, DataLoss);
    assert_eq!(simulation.converge_and_list_leaders(), [A, B]);
}
