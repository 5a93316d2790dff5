//! Tests of specific races. Each runs under all safety checks, and prints its timeline on failure.

mod connections;
mod limits;
mod node_deletion;
mod operations;

use super::config::{InstanceConfig, InstanceKind, SimulationConfig};
use super::event_loop::Simulation;
use super::fault::Fault;
use super::time::{Clock, MS, Micros, SECOND};
use crate::machine::StateMachine;
use crate::machine::reason::Reason;
use crate::store::{Cause, SessionId};

// Host indexes, named for their labels in the timeline.
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
/// The placeholder host index for a fault that affects all hosts.
const ALL_HOSTS: usize = 0;

/// The default session timeout.
const SESSION_TIMEOUT: Micros = 20 * SECOND;
const LEASE_DURATION: Micros = SESSION_TIMEOUT * 2 / 3;
/// The time for a few round trips.
const SHORT_DELAY: Micros = 50 * MS;

impl InstanceConfig {
    fn with_kind(self, kind: InstanceKind) -> Self {
        Self { kind, ..self }
    }

    fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    fn with_drift(self, drift_per_mille: i64) -> Self {
        Self { clock: Clock { drift_per_mille, ..self.clock }, ..self }
    }
}

const INSTANCE_A: InstanceConfig = InstanceConfig::new("a");
const INSTANCE_B: InstanceConfig = InstanceConfig::new("b");
const INSTANCE_C: InstanceConfig = InstanceConfig::new("c");

/// The default settings, with `instances` that start in order, `SHORT_DELAY` apart.
fn build_config(instances: &[InstanceConfig]) -> SimulationConfig {
    let instances = instances
        .iter()
        .zip(0..)
        .map(|(instance, index)| InstanceConfig { starts_at: index * SHORT_DELAY, ..*instance });
    SimulationConfig {
        instances: instances.collect(),
        session_timeout: SESSION_TIMEOUT,
        expiry_delay: 0,
        stop_timeout: 10 * SECOND,
        drain_period: 3 * SECOND,
        retry_delay: SECOND,
        first_sequence: 0,
        seed: 0,
        injected_bug: None,
    }
}

/// Creates a simulation and runs it for `SESSION_TIMEOUT`, so that it reaches its steady state.
fn start_simulation(config: SimulationConfig) -> Simulation {
    let mut simulation = Simulation::new(config);
    simulation.is_verbose = true;
    simulation.run_for(SESSION_TIMEOUT);
    simulation
}

fn start_election(instances: &[InstanceConfig]) -> Simulation {
    start_simulation(build_config(instances))
}

impl Simulation {
    fn inject_fault_for(&mut self, host_index: usize, fault: Fault, duration: Micros) {
        self.start_fault(host_index, fault);
        self.run_for(duration);
        self.end_fault(host_index, fault);
    }

    /// Runs until `condition` is true. Panics if `timeout` elapses or a check fails first.
    #[track_caller]
    fn assert_within(&mut self, timeout: Micros, condition: impl Fn(&Self) -> bool) {
        assert!(
            self.run_until(timeout, condition),
            "condition not met within {timeout} µs; violation: {:?}",
            self.trace.violation
        );
    }

    #[track_caller]
    fn assert_leader_within(&mut self, host_index: usize, timeout: Micros) {
        self.assert_within(timeout, |simulation| simulation.list_active_hosts() == [host_index]);
    }

    #[track_caller]
    fn assert_no_new_term_for(&mut self, duration: Micros) {
        let term_count = self.trace.terms.len();
        self.run_for(duration);
        assert_eq!((self.trace.violation, self.trace.terms.len()), (None, term_count));
    }

    /// Runs until the election converges, and returns the host index of each term's leader.
    #[track_caller]
    fn converge_and_list_leaders(&mut self) -> Vec<usize> {
        self.run_until_converged();
        assert_eq!((self.trace.violation, self.trace.has_exempt_overlap), (None, false));
        self.trace.terms.iter().map(|term| term.host_index).collect()
    }

    fn list_active_hosts(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|index| self.hosts[*index].is_active()).collect()
    }

    fn get_machine(&self, host_index: usize) -> &StateMachine {
        self.hosts[host_index].machine().expect("the host runs a state machine")
    }

    fn get_reason(&self, host_index: usize) -> &Reason {
        self.get_machine(host_index).reason()
    }

    fn get_session_id(&self, host_index: usize) -> SessionId {
        self.hosts[host_index].session_id().expect("the host has a session")
    }

    /// The server id in each latch node, head first.
    fn list_queued_ids(&self) -> Vec<&str> {
        self.ensemble.tree.view.queue.iter().map(|node| &*node.value).collect()
    }

    /// The cause of each term that has ended, oldest first.
    fn list_term_end_causes(&self) -> Vec<Cause> {
        let terms = self.ensemble.tree.view.terms().iter().rev();
        terms.filter_map(|term| Some(term.ended?.cause)).collect()
    }

    /// Runs until the leader with `host_index` has received the response to its next renewal.
    fn wait_for_renewal(&mut self, host_index: usize) {
        let get_cancel_at = |simulation: &Self| {
            simulation.hosts[host_index].work.as_ref().map(|work| work.cancel_at)
        };
        let previous_cancel_at = get_cancel_at(self);
        self.assert_within(SESSION_TIMEOUT, |simulation| {
            get_cancel_at(simulation) > previous_cancel_at
        });
    }
}
