//! Checks that the election converges within a bounded time after the last fault.

use super::config::InstanceKind;
use super::event_loop::Simulation;
use super::fault::Fault;
use super::host::{Host, Process};
use super::safety::{Trace, Violation};
use super::time::{Micros, NEVER};

impl Simulation {
    /// The maximum time from the end of the last fault to convergence.
    pub fn liveness_bound(&self) -> Micros {
        let config = &self.config;
        2 * config.session_timeout
            + config.stop_timeout
            + config.drain_period
            + 2 * config.retry_delay
    }

    /// Runs until all convergence conditions hold and no node has changed for one session timeout.
    pub fn run_until_converged(&mut self) {
        while self.trace.violation.is_none() {
            let Trace { faults_end_at, last_change_at, .. } = self.trace;
            let deadline = faults_end_at + self.liveness_bound();
            let quiescent_at = faults_end_at.max(last_change_at) + self.config.session_timeout;
            if last_change_at > deadline {
                self.report_violation(Violation::NotConverged("nodes changed after the deadline"));
            } else if self.now < quiescent_at {
                self.run_for(quiescent_at - self.now);
            } else {
                let Some(failure_description) = self.find_convergence_failure() else { return };
                if self.now > deadline {
                    self.report_violation(Violation::NotConverged(failure_description));
                } else {
                    self.run_for(self.config.session_timeout / 10);
                }
            }
        }
    }

    /// Describes the first convergence condition that does not hold.
    fn find_convergence_failure(&self) -> Option<&'static str> {
        let view = &self.ensemble.tree.view;
        let is_running =
            |host: &&Host| matches!(host.process, Process::Worker(_) | Process::Java(_));
        let list_running_hosts = || self.hosts.iter().filter(is_running);
        let list_active_hosts = || list_running_hosts().filter(|host| host.is_active());
        let list_machines = || self.hosts.iter().filter_map(Host::machine);

        let is_java = |host: &Host| host.instance.kind == InstanceKind::Java;
        let is_ready = |host: &Host| host.instance.priority >= 0 && !host.has_fault(Fault::Unready);
        let is_eligible = |host: &Host| is_java(host) || (view.pause.is_none() && is_ready(host));
        // Of several hosts with the same id, any one may hold the id while the others are rejected
        // as duplicates.
        let list_hosts_with_id =
            |id| list_running_hosts().filter(move |host| host.instance.id == id);
        let is_id_eligible =
            |host: &Host| is_java(host) || list_hosts_with_id(host.instance.id).all(is_eligible);
        let count_latches = |host: &Host| {
            view.queue.iter().filter(|latch| Some(latch.owner) == host.session_id()).count()
        };
        let has_extra_latch =
            |host: &Host| count_latches(host) > usize::from(is_eligible(host) || host.is_active());
        let is_latch_missing = |host: &Host| {
            is_id_eligible(host)
                && list_hosts_with_id(host.instance.id)
                    .all(|same_id_host| count_latches(same_id_host) == 0)
        };

        let owner_session_ids = view.queue.iter().chain(&view.info).map(|node| node.owner);
        let mut owner_session_ids =
            owner_session_ids.chain(view.members.iter().map(|node| node.owner));
        let is_orphaned = |owner| list_running_hosts().all(|host| host.session_id() != Some(owner));
        let standbys = view.queue.iter().skip(1).filter_map(|node| view.find_member(node.owner));
        let is_queue_sorted = standbys.is_sorted_by_key(|member| -member.priority)
            || list_running_hosts().any(|host| host.has_fault(Fault::ProbePasses));

        let failure_conditions = [
            (
                list_running_hosts().any(|host| host.exit_deadline != NEVER),
                "a process has not exited",
            ),
            (
                list_running_hosts().any(|host| host.instance.kind == InstanceKind::SingleTerm),
                "a single-term instance has not exited",
            ),
            (list_active_hosts().count() > 1, "more than one instance is active"),
            (
                list_active_hosts().count() == 0 && list_running_hosts().any(is_id_eligible),
                "no eligible instance is active",
            ),
            (
                view.pause.is_some() && !list_active_hosts().all(is_java),
                "the leader ignores the pause",
            ),
            (
                view.queue.len() > 1 && !list_active_hosts().all(is_eligible),
                "an ineligible leader has not resigned",
            ),
            (owner_session_ids.any(is_orphaned), "a session without a process owns nodes"),
            (list_machines().count() != view.members.len(), "an instance has no member node"),
            (list_running_hosts().any(has_extra_latch), "an instance has an extra latch node"),
            (list_running_hosts().any(is_latch_missing), "an eligible instance has no latch node"),
            (!is_queue_sorted, "the queue is not sorted by priority"),
            (list_machines().any(|machine| machine.view() != Some(view)), "a view is stale"),
        ];
        failure_conditions
            .into_iter()
            .find_map(|(is_failed, description)| is_failed.then_some(description))
    }
}
