//! The `switchover` command, which transfers leadership to a standby.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::client::Operator;
use super::error::{OperatorError, Result, reject_command};
use super::history::TermHistory;
use super::members::{MemberList, MemberStatus};
use crate::store::{NodePath, State, Switchover, TransactionOp, View};

/// How long after its timeout a request is deleted. The leader starts the same timeout later, when
/// it first reads the request.
const REQUEST_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// The result of [`Operator::switch_leader`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SwitchoverResult {
    /// The server id of the previous leader.
    pub from: String,
    /// The server id of the current leader.
    pub active: String,
    /// The time between the two terms, if both leaders recorded their timestamps.
    pub gap_ms: Option<i64>,
}

impl fmt::Display for SwitchoverResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, active, gap_ms } = self;
        match gap_ms {
            _ if from == active => write!(f, "{active} already leads."),
            None => write!(f, "{active} has taken over from {from}."),
            Some(gap_ms) => {
                write!(f, "{active} has taken over from {from}, after a gap of {gap_ms} ms.")
            }
        }
    }
}

impl Operator {
    /// Transfers leadership to `requested_id`, or to the first ready standby, and waits until that
    /// instance is active.
    ///
    /// The leader steps down only when the target is next in the queue and has accepted the
    /// request. If that does not happen within `timeout`, the leader is unchanged.
    pub async fn switch_leader(
        &mut self,
        requested_id: Option<&str>,
        timeout: Duration,
    ) -> Result<SwitchoverResult> {
        let view = self.read_view().await?;
        self.check_service_name(&view)?;
        let member_list = MemberList::<()>::from_view(&view);
        let Some(leader) = member_list.leader() else {
            return reject_command(member_list.describe_missing_leader());
        };
        let leader_id = leader.id.clone();
        if requested_id == Some(&leader_id) {
            return Ok(SwitchoverResult {
                from: leader_id.clone(),
                active: leader_id,
                gap_ms: None,
            });
        }
        let Some(term) = view.open_term().filter(|term| term.session == leader.session) else {
            return reject_command(format!(
                "{leader_id} is a Java daemon, which would keep writing after a demotion: stop it"
            ));
        };
        let target_id = select_target(&member_list.members[1..], requested_id)?.id.clone();

        let timeout_ms = timeout.as_millis() as u64;
        let request =
            Switchover { term_token: term.token, target_id: target_id.clone(), timeout_ms };
        self.create_switchover_request(&request).await?;
        let request_timeout = timeout + REQUEST_GRACE_PERIOD;
        if !self.wait_until(request_timeout, |view| has_stepped_down(view, term.token)).await? {
            self.delete_switchover_request().await?;
            let view = self.read_view().await?;
            if !has_stepped_down(&view, term.token) {
                return reject_command(describe_timeout(&view, &leader_id, &target_id, timeout));
            }
        }

        let find_result = |view: &View| {
            let member_list = MemberList::<()>::from_view(view);
            let successor =
                member_list.active_leader().filter(|member| member.session != leader.session)?;
            // A Java successor records no term.
            let gap_ms = match TermHistory::from_view(view).terms.first() {
                Some(newest_term) if !successor.is_java => newest_term.gap_ms,
                _ => None,
            };
            Some(SwitchoverResult { from: leader_id.clone(), active: successor.id.clone(), gap_ms })
        };
        let switchover_result = self.wait_for_value(self.handover_timeout, find_result).await?;
        self.delete_switchover_request().await?;
        match switchover_result {
            Some(switchover_result) if switchover_result.active == target_id => {
                Ok(switchover_result)
            }
            Some(SwitchoverResult { active, .. }) => Err(OperatorError::Incomplete(format!(
                "{leader_id} has stepped down, but {active} took over, not {target_id}"
            ))),
            None => Err(OperatorError::Incomplete(format!(
                "{leader_id} is stepping down, but no instance is active after {:?}",
                self.handover_timeout
            ))),
        }
    }

    async fn create_switchover_request(&self, request: &Switchover) -> Result<()> {
        self.run_transaction(|view| match &view.switchover {
            Some(switchover_node) if switchover_node.owner == self.session.id() => Ok(vec![]),
            // The request is for an earlier term, so its operator has died without closing its
            // session.
            Some(switchover_node) if switchover_node.value.term_token != request.term_token => {
                Ok(vec![
                    TransactionOp::Delete(NodePath::Switchover),
                    TransactionOp::Switchover(request.clone()),
                ])
            }
            Some(switchover_node) => reject_command(format!(
                "a switchover to {} is in progress",
                switchover_node.value.target_id
            )),
            None => Ok(vec![TransactionOp::Switchover(request.clone())]),
        })
        .await
    }

    /// Deletes the switchover node if this session owns it.
    async fn delete_switchover_request(&self) -> Result<()> {
        self.run_transaction(|view| match &view.switchover {
            Some(switchover_node) if switchover_node.owner == self.session.id() => {
                Ok(vec![TransactionOp::Delete(NodePath::Switchover)])
            }
            _ => Ok(vec![]),
        })
        .await
    }
}

/// Returns the standby with `requested_id`, or the first ready standby if `requested_id` is `None`.
/// Fails if that standby cannot become the leader.
fn select_target<'a>(
    standbys: &'a [MemberStatus],
    requested_id: Option<&str>,
) -> Result<&'a MemberStatus> {
    let is_target = |standby: &MemberStatus| match requested_id {
        Some(id) => standby.id == id,
        None => standby.ready,
    };
    let Some(target_index) = standbys.iter().position(is_target) else {
        let standby_ids: Vec<_> = standbys.iter().map(|standby| standby.id.as_str()).collect();
        return reject_command(match requested_id {
            Some(id) if standbys.is_empty() => format!("{id} has not joined the election"),
            Some(id) => format!("{id} is not among the standbys, {}", standby_ids.join(", ")),
            None => "no standby is ready".into(),
        });
    };
    let target_member = &standbys[target_index];
    if let Some(reason) = &target_member.unready_reason {
        return reject_command(format!("{} is ineligible, because {reason}", target_member.id));
    }
    match standbys[..target_index].iter().find(|standby| standby.is_java) {
        Some(java_peer) => reject_command(format!(
            "{} is a Java daemon and ahead of {}, and will not requeue: stop it first",
            java_peer.id, target_member.id
        )),
        None => Ok(target_member),
    }
}

/// Whether the term with `token` has ended, or its leader is stopping its work.
fn has_stepped_down(view: &View, token: u64) -> bool {
    let term = view.open_term().filter(|term| term.token == token);
    let leader = term.and_then(|term| view.find_member(term.session));
    leader.is_none_or(|leader| leader.state == State::BecomingPassive)
}

/// Names the instance that did not act on a switchover request within `timeout`.
fn describe_timeout(view: &View, leader_id: &str, target_id: &str, timeout: Duration) -> String {
    match view.leader().and_then(|leader| view.find_successor(leader.owner)) {
        Some(latch) if latch.value != target_id => {
            format!("{} did not requeue behind {target_id} within {timeout:?}", latch.value)
        }
        _ => format!(
            "{target_id} did not accept the switchover, or {leader_id} did not step down, within \
             {timeout:?}"
        ),
    }
}
