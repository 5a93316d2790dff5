//! Tests of the documented limits of the single-writer guarantee. Each scenario results in two
//! concurrent writers.

use super::Fault::*;
use super::*;
use crate::machine::simulation::safety::Violation;

#[test]
fn instance_started_after_data_loss_cannot_detect_the_running_term() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.inject_fault_for(B, Stop, SESSION_TIMEOUT);
    simulation.start_fault(ALL_HOSTS, DataLoss);
    simulation.assert_within(SHORT_DELAY, |simulation| simulation.trace.has_exempt_overlap);
}

#[test]
fn simultaneous_deletion_of_all_leader_nodes_is_indistinguishable_from_session_expiry() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    for fault in [Freeze, DeleteLatch, DeleteInfo, DeleteMember] {
        simulation.start_fault(A, fault);
    }
    simulation.assert_within(SHORT_DELAY, |simulation| simulation.trace.has_exempt_overlap);
}

#[test]
fn instance_started_after_a_rollback_cannot_detect_the_running_term() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, Stop);
    simulation.start_fault(B, Stop);
    simulation.run_for(SHORT_DELAY);
    simulation.start_fault(ALL_HOSTS, Rollback);
    simulation.end_fault(A, Stop);
    simulation.assert_leader_within(A, SECOND + SHORT_DELAY);
    simulation.start_fault(A, Freeze);
    simulation.end_fault(ALL_HOSTS, Rollback);
    simulation.end_fault(B, Stop);
    simulation.assert_within(SHORT_DELAY, |simulation| simulation.trace.has_exempt_overlap);
}

#[test]
fn lease_on_a_half_speed_clock_expires_after_the_session() {
    let mut simulation = start_election(&[INSTANCE_A.with_drift(-500), INSTANCE_B]);
    simulation.inject_fault_for(A, Freeze, 2 * SESSION_TIMEOUT);
    assert_eq!(simulation.trace.violation, Some(Violation::OverlappingWriters));
}
