//! Checks the safety invariants after every step.
//!
//! The checks use the model's global state, never a state machine's local state.

use std::collections::BTreeSet;

use super::config::InstanceKind;
use super::event_loop::Simulation;
use super::time::{MS, Micros, NEVER};
use crate::store::{SessionId, TransactionOp, View};

/// The maximum number of transactions between two fault transitions. A higher count indicates a
/// livelock.
const MAX_COMMITS_BETWEEN_FAULTS: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    /// Two instances may write at the same time.
    OverlappingWriters,
    /// A term started before the previous term's unanswered write had drained.
    StartedBeforeDrain,
    /// A term started without `is_unclean_takeover`, although a previous write may still be
    /// applied.
    UncleanTakeoverUnreported,
    /// A term's token does not exceed the previous term's.
    TokenNotIncreasing,
    /// An ineligible instance claimed leadership.
    IneligibleClaim,
    /// An instance commits in an infinite loop, or schedules a wake-up that is already due.
    Livelock,
    /// A process is running after its `exit_deadline`.
    ExitTimeout,
    /// The election did not converge within the liveness bound, for this reason.
    NotConverged(&'static str),
}

/// The global record of a simulation, which the checks evaluate.
#[derive(Default)]
pub struct Trace {
    /// The first violation.
    pub violation: Option<Violation>,
    /// The terms whose work has started.
    pub terms: Vec<TermRecord>,
    /// The terms that were claimed and whose work has not started.
    claimed_terms: Vec<TermRecord>,
    /// Whether two instances could write at the same time within a documented limit of the
    /// guarantee.
    pub has_exempt_overlap: bool,
    pub step_count: u64,
    /// When a node last changed.
    pub last_change_at: Micros,
    /// When an instance last became active.
    pub last_activation_at: Micros,
    /// When the last fault ends, including delayed messages and the backoff after a work failure.
    pub faults_end_at: Micros,
    /// The number of transactions since a fault last started or ended, excluding those of Java
    /// peers.
    commit_count_since_fault: u32,
}

#[derive(Default)]
pub struct TermRecord {
    pub host_index: usize,
    claimed_at: Micros,
    token: u64,
    session_id: SessionId,
    /// What the leader had observed when its claim was applied.
    observations: Observations,
    /// When the term's last write has drained. A successor must not start earlier.
    drained_at: Micros,
    /// Whether the work was killed, or one of its writes got no response.
    has_unclean_end: bool,
    /// Whether an operator or a data loss removed any of the nodes that protect the term.
    has_lost_nodes: bool,
    is_member_deleted: bool,
    history_lost_at: Option<Micros>,
    is_rolled_back: bool,
}

/// A summary of the views that one process has read.
#[derive(Clone, Default)]
pub struct Observations {
    /// When the process first read a view with a history node.
    first_history_at: Option<Micros>,
    tokens: BTreeSet<u64>,
    /// The token of the last term whose leader owned only some of its nodes.
    partially_deleted_token: u64,
}

impl Observations {
    pub fn record_view(&mut self, view: &View, now: Micros) {
        if view.history.is_some() {
            self.first_history_at.get_or_insert(now);
        }
        if let Some(term) = view.terms().first() {
            self.tokens.insert(term.token);
            if view.get_owned_nodes(term.session).is_partial() {
                self.partially_deleted_token = term.token;
            }
        }
    }

    /// Whether the nodes that show `term` to be running were removed without this process observing
    /// the removal. These cases are the documented limits of the guarantee.
    fn is_term_undetectable(&self, term: &TermRecord) -> bool {
        let is_history_loss_unobserved = term
            .history_lost_at
            .is_some_and(|lost_at| self.first_history_at.is_none_or(|read_at| read_at > lost_at));
        is_history_loss_unobserved
            || (term.is_rolled_back && !self.tokens.contains(&term.token))
            || (term.is_member_deleted && self.partially_deleted_token != term.token)
    }
}

impl Trace {
    /// Records that a fault starts or ends at `now`.
    pub fn record_fault_transition(&mut self, now: Micros) {
        self.commit_count_since_fault = 0;
        self.extend_fault_period(now);
    }

    pub fn extend_fault_period(&mut self, ends_at: Micros) {
        self.faults_end_at = self.faults_end_at.max(ends_at);
    }

    pub fn record_term_end(
        &mut self,
        token: u64,
        host_index: usize,
        drained_at: Micros,
        is_unclean: bool,
    ) {
        let term = self
            .terms
            .iter_mut()
            .rfind(|term| term.token == token && term.host_index == host_index);
        let term = term.expect("running work has a TermRecord");
        term.drained_at = term.drained_at.min(drained_at);
        term.has_unclean_end = is_unclean;
    }

    /// Cancels the drain of the session's terms: an expired session cannot delay a successor.
    pub fn record_session_expiry(&mut self, session_id: SessionId) {
        for term in self.all_terms_mut().filter(|term| term.session_id == session_id) {
            term.drained_at = 0;
        }
    }

    pub fn record_node_deletion(&mut self, owner: SessionId, is_member_node: bool) {
        for term in self.all_terms_mut().filter(|term| term.session_id == owner) {
            term.has_lost_nodes = true;
            term.is_member_deleted |= is_member_node;
        }
    }

    pub fn record_history_loss(&mut self, now: Micros) {
        for term in self.all_terms_mut() {
            term.has_lost_nodes = true;
            term.history_lost_at.get_or_insert(now);
        }
    }

    pub fn record_rollback(&mut self) {
        for term in self.all_terms_mut() {
            term.has_lost_nodes = true;
            term.is_rolled_back = true;
        }
    }

    fn all_terms_mut(&mut self) -> impl Iterator<Item = &mut TermRecord> {
        self.terms.iter_mut().chain(&mut self.claimed_terms)
    }
}

impl Simulation {
    pub fn report_violation(&mut self, violation: Violation) {
        self.log_message(format_args!("VIOLATION: {violation:?}"));
        self.trace.violation.get_or_insert(violation);
    }

    /// The term under which the host may write at the current time.
    fn find_writing_term(&self, host_index: usize) -> Option<&TermRecord> {
        self.hosts[host_index].work.as_ref().filter(|work| self.now < work.writes_until)?;
        self.trace.terms.iter().rfind(|term| term.host_index == host_index)
    }

    /// Checks the host that has just run a step. No other host can have become a writer.
    pub fn check_step(&mut self, host_index: usize) {
        if self.now > self.hosts[host_index].exit_deadline {
            self.report_violation(Violation::ExitTimeout);
        }
        let host = &self.hosts[host_index];
        if let Some(machine) = host.machine()
            && host.instance.clock.to_simulated_time(machine.wake_at()) <= self.now
        {
            self.report_violation(Violation::Livelock);
        }
        for other_index in (0..self.hosts.len()).filter(|index| *index != host_index) {
            let Some(term) = self.find_writing_term(host_index) else { return };
            let Some(other_term) = self.find_writing_term(other_index) else { continue };
            let (earlier_term, later_term) = if term.claimed_at < other_term.claimed_at {
                (term, other_term)
            } else {
                (other_term, term)
            };
            if later_term.observations.is_term_undetectable(earlier_term) {
                self.trace.has_exempt_overlap = true;
            } else {
                self.report_violation(Violation::OverlappingWriters);
            }
        }
    }

    /// Checks a term whose work starts against the term that was claimed before it.
    pub fn check_term_start(&mut self, host_index: usize, token: u64, is_takeover_unclean: bool) {
        let claimed_terms = &mut self.trace.claimed_terms;
        let claim_index = claimed_terms
            .iter()
            .rposition(|term| term.host_index == host_index && term.token == token);
        let term = claimed_terms.remove(claim_index.expect("work starts only after a claim"));
        let earlier_terms = self
            .trace
            .terms
            .iter()
            .filter(|earlier_term| earlier_term.claimed_at < term.claimed_at);
        let violation = match earlier_terms.max_by_key(|earlier_term| earlier_term.claimed_at) {
            Some(previous_term)
                if token <= previous_term.token && !self.is_token_exempt(previous_term, &term) =>
            {
                Some(Violation::TokenNotIncreasing)
            }
            Some(previous_term) if previous_term.has_lost_nodes || term.has_lost_nodes => None,
            Some(previous_term) if self.now < previous_term.drained_at => {
                Some(Violation::StartedBeforeDrain)
            }
            Some(previous_term) if previous_term.has_unclean_end && !is_takeover_unclean => {
                Some(Violation::UncleanTakeoverUnreported)
            }
            _ => None,
        };
        self.trace.terms.push(term);
        if let Some(violation) = violation {
            self.report_violation(violation);
        }
    }

    /// Whether the token of `next_term` need not exceed the token of `previous_term`. If a data
    /// loss removes a token that `next_term` never observed, only the wall clocks order the two
    /// tokens, subject to their skew.
    fn is_token_exempt(&self, previous_term: &TermRecord, next_term: &TermRecord) -> bool {
        let next_skew_ms = self.hosts[next_term.host_index].instance.clock.skew_ms;
        let offsets_ms = self.hosts.iter().map(|host| host.instance.clock.skew_ms - next_skew_ms);
        let max_clock_lag = (offsets_ms.max().unwrap_or(0) as Micros + 10) * MS;
        let is_token_lost = previous_term.history_lost_at.is_some() || previous_term.is_rolled_back;
        is_token_lost
            && next_term.observations.tokens.last() < Some(&next_term.token)
            && next_term.claimed_at <= previous_term.claimed_at + max_clock_lag
    }

    /// Checks the host's transaction `ops`, which has been applied.
    pub fn check_commit(&mut self, host_index: usize, ops: &[TransactionOp]) {
        let is_claim = ops.iter().any(|op| matches!(op, TransactionOp::CreateInfo { .. }));
        if self.hosts[host_index].instance.kind == InstanceKind::Java {
            if is_claim {
                self.check_java_claim();
            }
            return;
        }
        self.trace.commit_count_since_fault += 1;
        if self.trace.commit_count_since_fault > MAX_COMMITS_BETWEEN_FAULTS {
            self.report_violation(Violation::Livelock);
        }
        if is_claim {
            self.check_claim(host_index);
        }
    }

    /// Checks a Java peer's claim. A Java peer reads only the latch and info nodes, so it may
    /// overlap a term that lost its nodes.
    fn check_java_claim(&mut self) {
        let mut writing_terms =
            (0..self.hosts.len()).filter_map(|index| self.find_writing_term(index));
        if writing_terms.any(|term| !term.has_lost_nodes) {
            self.report_violation(Violation::OverlappingWriters);
        }
        self.trace.last_activation_at = self.now;
    }

    fn check_claim(&mut self, host_index: usize) {
        let view = &self.ensemble.tree.view;
        let history_node = view.history.as_ref().expect("a claim writes the history node");
        let term = &history_node.value.terms[0];
        self.trace.claimed_terms.push(TermRecord {
            host_index,
            claimed_at: self.now,
            token: term.token,
            session_id: term.session,
            observations: self.hosts[host_index].observations.clone(),
            drained_at: NEVER,
            ..TermRecord::default()
        });

        // A pause fences claims with the history node's version, which resets if the node is
        // recreated.
        let is_paused = view.pause.as_ref().is_some_and(|pause| pause.zxid > history_node.zxid);
        if is_paused || view.find_member(term.session).is_none_or(|member| member.priority < 0) {
            self.report_violation(Violation::IneligibleClaim);
        }
    }
}
