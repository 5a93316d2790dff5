//! Tests that `/metrics` reflects role changes and cycles.

use ha_tests::{Deployment, Signal};

use crate::fixture::{
    SERVICE_NAME, create_election_deployment, inject_job_failure, start_leader, start_standby,
};
use crate::scrape::{Scrape, wait_for_metric};

#[test]
fn roles_and_takeovers_are_counted_by_cause() {
    let deployment = create_election_deployment(3);
    let leader = start_leader(&deployment, "id1");
    let first_standby = start_standby(&deployment, "id2");
    let second_standby = start_standby(&deployment, "id3");
    wait_for_metric(&leader, "ha_standbys", &[], 2.0);
    wait_for_metric(&leader, "ha_lease_renewal_duration_seconds_count", &[], 1.0);
    wait_for_metric(&leader, "ha_transitions_total", &[("to", "active"), ("cause", "first")], 1.0);
    let leader_scrape = Scrape::from_instance(&leader);
    let standby_scrape = Scrape::from_instance(&first_standby);
    assert_eq!(
        leader_scrape.get_value("ha_active", &[("service", SERVICE_NAME), ("id", "id1")]),
        1.0
    );
    assert_eq!(
        standby_scrape.get_value("ha_active", &[("service", SERVICE_NAME), ("id", "id2")]),
        0.0
    );
    assert!(leader_scrape.get_value("ha_lease_left_seconds", &[]) > 0.0);
    assert_eq!(standby_scrape.get_value("ha_lease_left_seconds", &[]), 0.0);
    let crash_labels = [("to", "active"), ("cause", "crashed")];
    assert_eq!(standby_scrape.get_value("ha_transitions_total", &crash_labels), 0.0);

    leader.signal_worker(Signal::SIGKILL);
    wait_for_metric(&first_standby, "ha_transitions_total", &crash_labels, 1.0);
    first_standby.terminate_and_wait();
    wait_for_metric(
        &second_standby,
        "ha_transitions_total",
        &[("to", "active"), ("cause", "stopped")],
        1.0,
    );
    assert_eq!(
        Scrape::from_instance(&second_standby).get_value("ha_transitions_total", &crash_labels),
        0.0
    );
}

#[test]
fn cycles_are_counted_and_zookeeper_metrics_are_omitted_with_ha_off() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let instance = start_leader(&deployment, "id1");
    wait_for_metric(&instance, "ha_changes_total", &[("kind", "run")], 2.0);
    let scrape = Scrape::from_instance(&instance);
    assert!(scrape.get_value("ha_cycle_duration_seconds_count", &[]) >= 2.0);
    assert_eq!(scrape.get_value("ha_cycles_total", &[("result", "failure")]), 0.0);
    assert_eq!(scrape.get_value("ha_cycle_interval_seconds", &[]), 0.2);
    let term_start = scrape.get_value("ha_term_start_timestamp_seconds", &[]);
    assert!(scrape.get_value("ha_last_success_timestamp_seconds", &[]) >= term_start);
    assert_eq!(scrape.find_value("ha_zookeeper_connected", &[]), None);
    assert_eq!(scrape.find_value("ha_lease_left_seconds", &[]), None);

    inject_job_failure(&deployment);
    wait_for_metric(&instance, "ha_cycles_total", &[("result", "failure")], 1.0);
    wait_for_metric(&instance, "ha_last_cycle_failed", &[], 1.0);
}
