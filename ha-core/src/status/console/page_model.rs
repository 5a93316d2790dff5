//! The data for one rendering of the console.

use std::time::Duration;

use ha_election::Status;
use ha_election::clock::read_wall_clock;
use ha_election::store::{Member, Node, State, View};
use jiff::Timestamp;

use crate::job_status::JobStatus;
use crate::operator::{MemberList, MemberStatus, TermHistory};
use crate::status::recent_errors::RecentError;
use crate::status::state::StatusServerState;

/// A snapshot of the instance and its election at the time `now`.
pub(super) struct PageModel {
    pub now: Timestamp,
    pub status: Status,
    pub is_ha_enabled: bool,
    /// The election's members, or only this instance if `status.view` is `None`.
    pub member_list: MemberList,
    pub history: TermHistory,
    pub lease_remaining: Option<Duration>,
    pub recent_errors: Vec<RecentError>,
    pub accepts_commands: bool,
}

impl PageModel {
    pub fn from_server(server: &StatusServerState) -> Self {
        let StatusServerState { election, settings, recent_errors, .. } = server;
        let is_ha_enabled = settings.zookeeper.is_some();
        Self {
            recent_errors: recent_errors.to_vec(),
            accepts_commands: is_ha_enabled && settings.http_token.is_some(),
            ..Self::new(election.status(), is_ha_enabled, &settings.ids, read_wall_clock())
        }
    }

    pub fn new(
        status: Status,
        is_ha_enabled: bool,
        configured_ids: &[String],
        now: Timestamp,
    ) -> Self {
        let member_list = match &status.view {
            Some(view) => MemberList::from_view(view).with_configured_ids(configured_ids),
            None => build_local_member_list(&status),
        };
        Self {
            now,
            is_ha_enabled,
            member_list,
            history: status.view.as_deref().map(TermHistory::from_view).unwrap_or_default(),
            lease_remaining: status.lease_remaining(),
            recent_errors: Vec::new(),
            accepts_commands: false,
            status,
        }
    }

    /// Whether HA is enabled but this instance cannot read the election from ZooKeeper.
    pub fn is_disconnected(&self) -> bool {
        self.is_ha_enabled && self.status.view.is_none()
    }

    /// Whether `member` is this instance. Sessions are compared, because ids can be duplicated.
    pub fn is_local(&self, member: &MemberStatus) -> bool {
        member.session == self.status.session.unwrap_or_default()
    }

    /// All members except the leader, which is first in the list.
    pub fn standbys(&self) -> &[MemberStatus] {
        &self.member_list.members[usize::from(self.member_list.leader().is_some())..]
    }
}

/// Builds a member list that contains only this instance.
fn build_local_member_list(status: &Status) -> MemberList {
    let member = Member {
        id: status.id.clone(),
        state: status.state,
        since: status.since,
        work_report: JobStatus::from_status(status)
            .map(|job_status| serde_json::json!(job_status.cycles)),
        unready_reason: (!status.ready)
            .then(|| "it cannot read the election from ZooKeeper".into()),
        ..Member::default()
    };
    let node = Node { owner: status.session.unwrap_or_default(), value: member, ..Node::default() };
    let mut member_list = MemberList::from_view(&View { members: vec![node], ..View::default() });
    member_list.active = (status.state != State::Passive).then(|| status.id.clone());
    member_list
}
