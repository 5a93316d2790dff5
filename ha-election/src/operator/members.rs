//! The result of `hactl status`: an election's members and their roles.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::Operator;
use super::error::Result;
use crate::store::{Member, Node, SessionId, State, View};

/// An election's service name and members.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ElectionOverview<R> {
    /// The service name of the members, which may differ from that in the operator's settings.
    pub name: String,
    /// The members of the election and their roles.
    #[serde(flatten)]
    pub member_list: MemberList<R>,
}

/// The members of an election. `R` is the type of the report that their work publishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MemberList<R = ()> {
    /// The leader's server id.
    pub active: Option<String>,
    /// Whether an operator has paused the election.
    pub paused: bool,
    /// The operator who paused the election.
    pub paused_by: Option<String>,
    /// The leader, then the standbys in queue order, then the members that are not queued.
    pub members: Vec<MemberStatus<R>>,
    /// The configured server ids that have not joined the election.
    #[serde(rename = "absent")]
    pub absent_ids: Vec<String>,
}

/// One member of an election.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MemberStatus<R = ()> {
    /// The member's server id.
    pub id: String,
    /// The member's role.
    pub state: State,
    /// When the member entered `state`.
    pub since: Timestamp,
    /// Whether the member is one of Ranger's Java daemons, or another Curator client. These publish
    /// only their id, and ignore pause, priority and switchover.
    #[serde(rename = "java")]
    pub is_java: bool,
    /// The member's priority. When there is no leader, the member with the highest priority is
    /// elected. A member with a negative priority is never elected.
    pub priority: i32,
    /// Whether the member is eligible to lead.
    pub ready: bool,
    /// Why `ready` is false.
    #[serde(rename = "unready")]
    pub unready_reason: Option<String>,
    /// The URL of the member's status port. A Java peer publishes it only while it is the leader.
    pub url: Option<String>,
    /// The version of ha-core that the member runs. `None` for a Java peer.
    pub release: Option<String>,
    /// The member's ZooKeeper session id.
    pub session: SessionId,
    /// The report that the member's work publishes, or the default if it is absent or is not an
    /// `R`.
    #[serde(flatten)]
    pub work_report: R,
}

impl Operator {
    /// Reads the current members.
    pub async fn read_overview<R: DeserializeOwned + Default>(
        &self,
    ) -> Result<ElectionOverview<R>> {
        let view = self.read_view().await?;
        let service_name =
            view.find_other_service(&self.service_name).unwrap_or(&self.service_name).to_owned();
        Ok(ElectionOverview {
            name: service_name,
            member_list: MemberList::from_view(&view).with_configured_ids(&self.configured_ids),
        })
    }
}

impl<R: DeserializeOwned + Default> MemberList<R> {
    /// Lists the members in `view`.
    pub fn from_view(view: &View) -> Self {
        let native_members =
            view.members.iter().map(|node| MemberStatus::from_member_node(view, node));
        let first_latches =
            view.queue.iter().filter(|latch| view.find_latch(latch.owner) == Some(latch));
        let java_latches = first_latches.filter(|latch| view.find_member(latch.owner).is_none());
        let mut members: Vec<_> = native_members
            .chain(java_latches.map(|latch| MemberStatus::from_java_latch(view, latch)))
            .collect();

        let leader_session_id = view.leader().map(|latch| latch.owner);
        members.sort_by_key(|member| {
            let queue_index = view.queue.iter().position(|latch| latch.owner == member.session);
            (
                Some(member.session) != leader_session_id,
                queue_index.unwrap_or(usize::MAX),
                member.id.clone(),
            )
        });
        let is_leader = |member: &&MemberStatus<R>| {
            Some(member.session) == leader_session_id && member.state != State::Passive
        };
        Self {
            active: members.first().filter(is_leader).map(|member| member.id.clone()),
            paused: view.pause.is_some(),
            paused_by: view.pause.as_ref().map(|pause| pause.value.paused_by.clone()),
            members,
            absent_ids: Vec::new(),
        }
    }

    /// Records which of the configured `ids` have not joined the election.
    pub fn with_configured_ids(mut self, ids: &[String]) -> Self {
        self.absent_ids = ids.iter().filter(|id| self.find_member(id).is_none()).cloned().collect();
        self
    }

    /// The leader, in any state but [`State::Passive`].
    pub fn leader(&self) -> Option<&MemberStatus<R>> {
        self.active.as_ref().and(self.members.first())
    }

    /// The first member with the server id `id`.
    pub fn find_member(&self, id: &str) -> Option<&MemberStatus<R>> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The leader, if its work is running.
    pub(super) fn active_leader(&self) -> Option<&MemberStatus<R>> {
        self.leader().filter(|member| member.state == State::Active)
    }

    /// Explains why there is no leader, for an error message.
    pub(super) fn describe_missing_leader(&self) -> &'static str {
        if self.paused {
            "the election is paused (run hactl resume to resume it)"
        } else if self.members.is_empty() {
            "no instance is running"
        } else {
            "there is no leader (hactl status shows why)"
        }
    }
}

impl<R: DeserializeOwned + Default> MemberStatus<R> {
    fn from_member_node(view: &View, node: &Node<Member>) -> Self {
        let member = node.value.clone();
        let work_report = member.decode_work_report();
        // A new leader starts its work before it updates its member node, so an open term that is
        // newer than the published state overrides that state.
        let unpublished_term = view.open_term().filter(|term| {
            term.session == node.owner
                && member.state == State::Passive
                && member.since <= term.started
        });
        let (state, since) = unpublished_term
            .map_or((member.state, member.since), |term| (State::BecomingActive, term.started));
        Self {
            id: member.id,
            state,
            since,
            is_java: false,
            priority: member.priority,
            ready: member.unready_reason.is_none(),
            unready_reason: member.unready_reason,
            url: Some(member.url),
            release: Some(member.release),
            session: node.owner,
            work_report,
        }
    }

    fn from_java_latch(view: &View, latch: &Node<String>) -> Self {
        let info = view.info.as_ref().filter(|info| info.owner == latch.owner);
        Self {
            id: latch.value.clone(),
            state: if info.is_some() { State::Active } else { State::Passive },
            since: info.map_or(latch.created, |info| info.created),
            is_java: true,
            priority: 0,
            ready: true,
            unready_reason: None,
            url: info.map(|info| info.value.clone()),
            release: None,
            session: latch.owner,
            work_report: R::default(),
        }
    }
}
