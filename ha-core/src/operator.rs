//! Inspecting and controlling an election from outside, as `hactl` and the console do.

use std::fmt;
use std::time::Duration;

pub use ha_election::operator::{
    Operator, OperatorError, PauseResult, ResumeResult, SwitchoverResult, SyncResult, TermHistory,
    TermSummary,
};
use ha_election::store::State;
use serde::Serialize;

use crate::cycle_report::{CycleReport, CycleStatus};

/// An election's name and members, with the results of their cycles.
pub type ElectionOverview = ha_election::operator::ElectionOverview<CycleStatus>;
/// An election's members, with the results of their cycles.
pub type MemberList = ha_election::operator::MemberList<CycleStatus>;
/// One member, with the results of its cycles.
pub type MemberStatus = ha_election::operator::MemberStatus<CycleStatus>;

/// The result of a requested cycle, successful or failed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RequestedCycle {
    /// The id of the leader.
    pub active: Option<String>,
    /// The cycle's result.
    #[serde(flatten)]
    pub cycle: CycleReport,
}

/// Requests one full cycle from the leader, and waits up to `timeout` for its report. After a
/// failover, the new leader responds.
pub async fn request_cycle(
    operator: &mut Operator,
    allow_removals: bool,
    timeout: Duration,
) -> Result<RequestedCycle, OperatorError> {
    let sync_result = operator.request_sync(allow_removals, timeout).await?;
    Ok(RequestedCycle { active: sync_result.active, cycle: sync_result.response })
}

/// Returns the latest cycle of any member. A cycle of the current term takes precedence, because
/// the hosts' clocks may be skewed.
pub fn find_last_cycle(member_list: &MemberList) -> Option<(&MemberStatus, &CycleReport)> {
    let members = member_list.members.iter();
    let cycles =
        members.filter_map(|member| Some((member, member.work_report.last_cycle.as_ref()?)));
    cycles.max_by_key(|(member, cycle)| {
        let is_in_current_term = member.state == State::Active && cycle.started >= member.since;
        (is_in_current_term, cycle.started)
    })
}

/// Describes how `term` ended, for the console and for `hactl history`.
pub fn describe_term_end(term: &TermSummary) -> String {
    let cause = match term.cause {
        Some(cause) => cause.to_string().replace('_', " "),
        None => "(current term)".into(),
    };
    if term.drained { cause + ", with a write to drain" } else { cause }
}

impl fmt::Display for RequestedCycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(leader_id) = &self.active {
            write!(f, "{leader_id}: ")?;
        }
        writeln!(f, "{}", self.cycle)?;
        for warning in &self.cycle.warnings {
            writeln!(f, "{warning}")?;
        }
        if let Some(held) = &self.cycle.held {
            writeln!(f, "{held}")?;
        }
        Ok(())
    }
}
