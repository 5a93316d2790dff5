//! The result of `hactl history`: each term, why it ended, and the gap before it.

use jiff::Timestamp;
use serde::Serialize;

use super::client::Operator;
use super::error::Result;
use crate::store::{Cause, Term, TermEnd, View};

/// The most recent terms of an election. Java peers record none.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TermHistory {
    /// The terms, newest first.
    pub terms: Vec<TermSummary>,
}

/// One term of a [`TermHistory`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TermSummary {
    /// The leader's server id.
    pub id: String,
    /// The term's fencing token.
    pub token: u64,
    /// When the term began.
    pub started: Timestamp,
    /// When the work stopped. `None` for an open term, and if no process observed the stop.
    pub ended: Option<Timestamp>,
    /// Why the term ended. `None` for an open term.
    pub cause: Option<Cause>,
    /// Whether the handover waited for an unanswered write to drain.
    pub drained: bool,
    /// The time from the end of the previous term to the start of this one. It compares the wall
    /// clocks of two hosts, so it includes their skew and can be negative.
    pub gap_ms: Option<i64>,
}

impl Operator {
    /// Reads the recorded terms.
    pub async fn read_history(&self) -> Result<TermHistory> {
        Ok(TermHistory::from_view(&self.read_view().await?))
    }
}

impl TermHistory {
    /// Summarizes the terms in `view`.
    pub fn from_view(view: &View) -> Self {
        let terms = view.terms();
        let summarize_term = |(index, term)| TermSummary::new(view, term, terms.get(index + 1));
        Self { terms: terms.iter().enumerate().map(summarize_term).collect() }
    }
}

impl TermSummary {
    fn new(view: &View, term: &Term, previous_term: Option<&Term>) -> Self {
        // A session expiry is recorded only by the next leader, and never by a Java peer.
        let expiry = TermEnd { cause: Cause::Expired, at: None, drained: false };
        let has_no_nodes = !view.get_owned_nodes(term.session).has_any();
        let term_end = term.ended.or(has_no_nodes.then_some(expiry));
        let previous_ended_at = previous_term.and_then(|previous_term| previous_term.ended?.at);
        Self {
            id: term.id.clone(),
            token: term.token,
            started: term.started,
            ended: term_end.and_then(|term_end| term_end.at),
            cause: term_end.map(|term_end| term_end.cause),
            drained: term_end.is_some_and(|term_end| term_end.drained),
            gap_ms: previous_ended_at.map(|previous_ended_at| {
                term.started.duration_since(previous_ended_at).as_millis() as i64
            }),
        }
    }
}
