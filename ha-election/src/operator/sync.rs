//! The `sync` command, which requests one full cycle from the leader.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::Operator;
use super::error::{OperatorError, Result, reject_command};
use super::members::MemberList;
use crate::store::{SyncRequest, TransactionOp, View};

/// The result of [`Operator::request_sync`]. The cycle itself may have failed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SyncResult<R> {
    /// The leader's server id.
    pub active: Option<String>,
    /// The response of the leader's work.
    #[serde(flatten)]
    pub response: R,
}

impl Operator {
    /// Requests one full cycle from the leader, and waits up to `timeout` for the response. If the
    /// leader changes first, its successor responds.
    pub async fn request_sync<R: DeserializeOwned>(
        &mut self,
        allow_removals: bool,
        timeout: Duration,
    ) -> Result<SyncResult<R>> {
        let node_name = uuid::Uuid::new_v4().to_string();
        self.run_transaction(|view| {
            if find_request(view, &node_name).is_some() {
                return Ok(vec![]);
            }
            check_leader_runs_cycles(view)?;
            let request = SyncRequest { allow_removals, response: None };
            Ok(vec![TransactionOp::CreateSyncRequest(node_name.clone(), request)])
        })
        .await?;

        match self.wait_for_value(timeout, |view| find_sync_result(view, &node_name)).await? {
            Some(sync_result) => sync_result.map_err(OperatorError::Incomplete),
            None => Err(OperatorError::Incomplete(format!(
                "no cycle has ended after {timeout:?}; one may still be running"
            ))),
        }
    }
}

fn find_request<'a>(view: &'a View, node_name: &str) -> Option<&'a SyncRequest> {
    view.sync_requests.iter().find(|node| node.name == node_name).map(|node| &node.value)
}

/// Returns `None` while the request in `node_name` is pending, and otherwise its response or an
/// error message.
fn find_sync_result<R: DeserializeOwned>(
    view: &View,
    node_name: &str,
) -> Option<Result<SyncResult<R>, String>> {
    let Some(request) = find_request(view, node_name) else {
        return Some(Err("the request was deleted before the leader responded".into()));
    };
    let MemberList::<()> { active, paused, .. } = MemberList::from_view(view);
    match &request.response {
        Some(response) => Some(
            R::deserialize(response)
                .map(|response| SyncResult { active, response })
                .map_err(|error| format!("cannot decode the leader's response: {error}")),
        ),
        None if paused && active.is_none() => {
            Some(Err("the election was paused before the cycle ended".into()))
        }
        None => None,
    }
}

fn check_leader_runs_cycles(view: &View) -> Result<()> {
    let Some(latch) = view.leader() else {
        return reject_command(MemberList::<()>::from_view(view).describe_missing_leader());
    };
    let leader_id = &latch.value;
    match view.find_member(latch.owner) {
        None => {
            reject_command(format!("{leader_id} is a Java daemon, which ignores sync requests"))
        }
        Some(member) if member.work_report.is_none() => {
            reject_command(format!("{leader_id} does not run cycles"))
        }
        Some(_) => Ok(()),
    }
}
