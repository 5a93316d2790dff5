//! Tests of stops, crashes, priorities, health checks and operator commands.

use super::Fault::*;
use super::*;
use crate::machine::reason::IneligibleReason;

#[test]
fn stop_or_crash_of_either_process_causes_an_immediate_handover() {
    for fault in [Stop, KillWorker, KillGuard] {
        let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
        simulation.start_fault(A, fault);
        simulation.assert_leader_within(B, SHORT_DELAY);
    }
}

#[test]
fn handover_waits_for_an_unanswered_write_to_drain() {
    for fault in [Stop, KillWorker] {
        let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
        simulation.start_fault(A, UnansweredWrite);
        simulation.start_fault(A, fault);
        simulation.assert_no_new_term_for(3 * SECOND);
        simulation.assert_leader_within(B, SHORT_DELAY);
    }
}

#[test]
fn demoted_leader_is_ready_only_in_its_next_session() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    let retired_session_id = simulation.get_session_id(A);
    simulation.start_fault(B, Switchover(SECOND));
    simulation.assert_within(SHORT_DELAY, |simulation| !simulation.hosts[A].is_active());
    simulation.assert_within(SHORT_DELAY, |simulation| {
        simulation.hosts[A].machine().is_some_and(|machine| !machine.is_ready())
    });
    assert_eq!(
        (simulation.get_session_id(A), simulation.list_queued_ids()),
        (retired_session_id, vec!["a", "b"])
    );
    simulation.assert_within(SECOND, |simulation| {
        simulation.hosts[A].machine().is_some_and(StateMachine::is_ready)
    });
    assert_ne!(simulation.get_session_id(A), retired_session_id);
}

#[test]
fn leader_renews_its_lease_during_a_slow_stop() {
    let config =
        SimulationConfig { session_timeout: 4 * SECOND, ..build_config(&[INSTANCE_A, INSTANCE_B]) };
    let mut simulation = start_simulation(config);
    simulation.start_fault(A, SlowWork(9 * SECOND));
    simulation.start_fault(A, Stop);
    simulation.assert_no_new_term_for(9 * SECOND);
    simulation.assert_leader_within(B, SHORT_DELAY);
    assert_eq!(simulation.list_term_end_causes(), [Cause::Stopped]);
}

#[test]
fn restart_releases_a_previous_session_only_if_the_runtime_file_lists_it() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.inject_fault_for(A, KillBoth, 0);
    simulation.assert_leader_within(B, SECOND + SHORT_DELAY);

    simulation.inject_fault_for(B, PowerOff, 0);
    simulation.assert_no_new_term_for(SESSION_TIMEOUT / 2);
    assert!(matches!(
        simulation.get_reason(B),
        Reason::Ineligible(IneligibleReason::DuplicateId { .. })
    ));
    simulation.assert_leader_within(A, SESSION_TIMEOUT / 2 + SHORT_DELAY);
}

#[test]
fn later_instance_with_a_duplicate_id_is_ineligible() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_A]);
    assert!(matches!(
        simulation.get_reason(B),
        Reason::Ineligible(IneligibleReason::DuplicateId { .. })
    ));
    simulation.start_fault(A, Stop);
    simulation.assert_leader_within(B, SHORT_DELAY);
}

#[test]
fn priority_orders_standbys_without_preempting_the_leader() {
    let mut simulation = start_election(&[
        INSTANCE_A,
        INSTANCE_B,
        INSTANCE_C.with_priority(5),
        InstanceConfig::new("d").with_priority(-1),
    ]);
    assert_eq!(
        (simulation.list_active_hosts(), simulation.list_queued_ids()),
        (vec![A], vec!["a", "c", "b"])
    );
    simulation.start_fault(A, Stop);
    simulation.assert_leader_within(C, SHORT_DELAY);
}

#[test]
fn highest_priority_is_elected_after_a_pause() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C.with_priority(5)]);
    simulation.inject_fault_for(ALL_HOSTS, Pause, SESSION_TIMEOUT);
    assert_eq!((simulation.list_active_hosts(), simulation.list_queued_ids()), (vec![], vec![]));
    simulation.assert_leader_within(C, SHORT_DELAY);
}

#[test]
fn pause_fails_a_claim_in_flight() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(B, Latency(SECOND));
    simulation.start_fault(A, Stop);
    simulation.assert_within(SESSION_TIMEOUT, |simulation| {
        simulation.get_machine(B).view().unwrap().info.is_none()
    });
    simulation.start_fault(ALL_HOSTS, Pause);
    simulation.assert_no_new_term_for(SESSION_TIMEOUT);
}

#[test]
fn switchover_target_outranks_a_higher_priority() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B.with_priority(5), INSTANCE_C]);
    simulation.start_fault(C, Switchover(5 * SECOND));
    simulation.assert_leader_within(C, SHORT_DELAY);
    assert_eq!(simulation.list_term_end_causes(), [Cause::Switchover]);
}

#[test]
fn switchover_to_a_frozen_instance_has_no_effect() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(B, Freeze);
    simulation.start_fault(B, Switchover(2 * SECOND));
    simulation.run_for(3 * SECOND);
    simulation.end_fault(B, Freeze);
    assert_eq!(simulation.converge_and_list_leaders(), [A]);
}

#[test]
fn switchover_in_progress_completes_after_its_timeout() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B.with_priority(5), INSTANCE_C]);
    simulation.start_fault(A, SlowWork(8 * SECOND));
    simulation.start_fault(C, Switchover(SECOND));
    simulation.assert_leader_within(C, 8 * SECOND + SHORT_DELAY);
}

#[test]
fn standbys_that_observe_a_switchover_at_different_times_do_not_livelock() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B.with_priority(5), INSTANCE_C]);
    simulation.start_fault(B, Freeze);
    simulation.start_fault(C, Switchover(4 * SECOND));
    simulation.run_for(7 * SECOND);
    simulation.start_fault(A, Freeze);
    simulation.end_fault(B, Freeze);
    simulation.run_for(5 * SECOND);
    assert_eq!(simulation.trace.violation, None);
    assert!(simulation.ensemble.tree.next_sequence <= 5);
}

#[test]
fn unready_leader_resigns_only_to_a_ready_peer() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(B, Unready);
    simulation.run_for(SECOND);
    simulation.start_fault(A, Unready);
    simulation.assert_no_new_term_for(SESSION_TIMEOUT);
    assert!(matches!(simulation.get_reason(A), Reason::LeadingWithFault(_)));
    simulation.end_fault(B, Unready);
    simulation.assert_leader_within(B, SHORT_DELAY);
}

#[test]
fn passed_probe_of_an_ineligible_peer_does_not_block_resignation() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C.with_priority(-1)]);
    simulation.start_fault(C, ProbePasses);
    simulation.run_for(SECOND);
    simulation.start_fault(A, Unready);
    simulation.assert_leader_within(B, SHORT_DELAY);
}

#[test]
fn stalled_leader_resigns_only_to_a_peer_whose_probe_passed() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B, INSTANCE_C]);
    simulation.start_fault(C, Unready);
    simulation.start_fault(C, ProbePasses);
    simulation.run_for(SECOND);
    simulation.start_fault(A, Stall);
    simulation.assert_no_new_term_for(SESSION_TIMEOUT);
    simulation.end_fault(C, Unready);
    simulation.assert_leader_within(C, SHORT_DELAY);
}

#[test]
fn work_that_fails_on_all_hosts_is_retried_with_exponential_backoff() {
    let mut simulation = start_election(&[INSTANCE_A, INSTANCE_B]);
    simulation.start_fault(A, FailingWork);
    simulation.start_fault(B, FailingWork);
    simulation.run_for(60 * SECOND);
    assert_eq!(
        simulation.trace.terms.len(),
        2 * 6,
        "expected a term per host after 0, 1, 3, 7, 15 and 31 s"
    );
}

#[test]
fn single_term_instance_claims_only_vacant_leadership() {
    let single_term_instance = INSTANCE_B.with_kind(InstanceKind::SingleTerm);
    assert_eq!(
        start_election(&[INSTANCE_A, single_term_instance]).converge_and_list_leaders(),
        [A]
    );
    assert_eq!(
        start_election(&[INSTANCE_A.with_priority(-1), single_term_instance])
            .converge_and_list_leaders(),
        [B]
    );
}
