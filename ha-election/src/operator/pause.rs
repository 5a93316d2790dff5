//! The `pause` and `resume` commands, which suspend and resume the election.

use std::fmt;

use serde::Serialize;

use super::client::Operator;
use super::error::{OperatorError, Result};
use super::members::MemberList;
use crate::store::{NodePath, Pause, TransactionOp, View};

/// The result of [`Operator::pause_election`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PauseResult {
    /// The server ids of the Java peers, which ignore the pause.
    #[serde(rename = "java")]
    pub java_peer_ids: Vec<String>,
}

impl fmt::Display for PauseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.java_peer_ids[..] {
            [] => write!(f, "Paused: no instance is active until hactl resume."),
            ids => write!(f, "Paused, but Java daemons ignore that: stop {}.", ids.join(", ")),
        }
    }
}

/// The result of [`Operator::resume_election`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ResumeResult {
    /// The leader's server id. `None` if no instance is ready to lead.
    pub active: Option<String>,
}

impl fmt::Display for ResumeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.active {
            Some(id) => write!(f, "Resumed: {id} is active."),
            None => write!(f, "Resumed, but no instance is ready to lead."),
        }
    }
}

impl Operator {
    /// Pauses the election, records `operator_name` as the requester, and waits until the leader's
    /// work has stopped.
    pub async fn pause_election(&mut self, operator_name: &str) -> Result<PauseResult> {
        let view = self.read_view().await?;
        self.check_service_name(&view)?;
        if !view.has_persistent_nodes {
            self.session.create_persistent_nodes().await?;
        }
        self.run_transaction(|view| {
            if view.pause.is_some() {
                return Ok(vec![]);
            }
            let mut ops = vec![TransactionOp::Pause(Pause { paused_by: operator_name.into() })];
            // The new history version fails any claim built from a view without the pause.
            ops.extend(view.build_history_update(|_| ()));
            Ok(ops)
        })
        .await?;

        let timeout = self.handover_timeout;
        self.wait_for_value(timeout, find_pause_result).await?.ok_or_else(|| {
            OperatorError::Incomplete(format!("paused, but the leader is active after {timeout:?}"))
        })
    }

    /// Ends a pause, and waits until an instance is active or no member is ready.
    pub async fn resume_election(&mut self) -> Result<ResumeResult> {
        self.run_transaction(|view| match view.pause {
            Some(_) => Ok(vec![TransactionOp::Delete(NodePath::Pause)]),
            None => Ok(vec![]),
        })
        .await?;

        // An instance that has just stepped down has no member node until it opens a new session.
        let has_leader = |view: &View| MemberList::<()>::from_view(view).active_leader().is_some();
        self.wait_until(self.rejoin_timeout, has_leader).await?;
        let timeout = self.handover_timeout;
        self.wait_for_value(timeout, find_resume_result).await?.ok_or_else(|| {
            OperatorError::Incomplete(format!(
                "resumed, but no instance is active after {timeout:?}"
            ))
        })
    }
}

/// Returns the result of a pause, or `None` while the owner of the open term in `view` is still a
/// member.
fn find_pause_result(view: &View) -> Option<PauseResult> {
    if view.open_term().is_some_and(|term| view.find_member(term.session).is_some()) {
        return None;
    }
    let members = MemberList::<()>::from_view(view).members.into_iter();
    let java_peer_ids = members.filter(|member| member.is_java).map(|member| member.id).collect();
    Some(PauseResult { java_peer_ids })
}

/// Returns the result of a resume, or `None` while `view` has a ready member but no active member.
fn find_resume_result(view: &View) -> Option<ResumeResult> {
    let member_list = MemberList::<()>::from_view(view);
    let active = member_list.active_leader().map(|leader| leader.id.clone());
    let has_ready_member = member_list.members.iter().any(|member| member.ready);
    (active.is_some() || !has_ready_member).then_some(ResumeResult { active })
}
