//! A snapshot of an instance's state, and the leader that is derived from the snapshot.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::clock::BootInstant;
use crate::store::{SessionId, State, View};

/// Data that the work shares with the rest of the process. The election does not interpret it.
pub type WorkData = Arc<dyn Any + Send + Sync>;

/// A snapshot of one instance.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The service name: the `<name>` prefix of its settings keys.
    pub name: String,
    /// The instance's server id.
    pub id: String,
    /// The instance's role.
    pub state: State,
    /// When the instance entered `state`.
    pub since: Timestamp,
    /// A human-readable explanation of `state`.
    pub reason: String,
    /// Whether the instance is the leader or is eligible to become it.
    pub ready: bool,
    /// Whether the work has stopped making progress.
    pub stalled: bool,
    /// The id of the instance's ZooKeeper session.
    pub session: Option<SessionId>,
    /// The fencing token of the instance's current term.
    pub token: Option<u64>,
    /// The election's nodes, while the instance is connected to ZooKeeper.
    pub view: Option<Arc<View>>,
    /// The value last passed to [`crate::Handle::publish_work_status`].
    pub work_status: Option<WorkData>,
    /// The instance's own URL. `None` with HA off.
    pub(crate) url: Option<String>,
    pub(crate) lease_expires_at: Option<BootInstant>,
}

/// The leader of an election.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// The leader's server id.
    pub id: String,
    /// The URL that the leader publishes in `active_server_info`. `None` with HA off.
    pub url: Option<String>,
    /// The fencing token of the leader's term. `None` for a Java peer, which has no token.
    pub token: Option<u64>,
}

impl Status {
    /// The leader as last observed, which is this instance while it holds an unexpired lease.
    /// `None` while there is no leader, and on a standby that is disconnected from ZooKeeper.
    ///
    /// Use it for redirects and reports. Only a [`Lease`](crate::Lease) permits a write.
    pub fn leader(&self) -> Option<Leader> {
        // `token` stays set until the work has stopped, which can be after the lease has expired.
        if self.token.is_some() && self.lease_remaining() != Some(Duration::ZERO) {
            return Some(Leader { id: self.id.clone(), url: self.url.clone(), token: self.token });
        }
        let view = self.view.as_deref()?;
        let latch = view.leader().filter(|latch| Some(latch.owner) != self.session)?;
        let term = view.open_term().filter(|term| term.session == latch.owner);
        Some(Leader {
            id: latch.value.clone(),
            url: view.info.as_ref().map(|info| info.value.clone()),
            token: term.map(|term| term.token),
        })
    }

    /// The time until the lease expires unless it is renewed. `None` on a standby and with HA off.
    pub fn lease_remaining(&self) -> Option<Duration> {
        self.lease_expires_at.map(BootInstant::remaining)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{History, Node, Term};

    const LOCAL_SESSION: SessionId = SessionId(1);
    const PEER_SESSION: SessionId = SessionId(2);

    /// A view in which `session_id`, with `server_id`, owns the first latch and the info node.
    fn build_view(session_id: SessionId, server_id: &str) -> View {
        let build_node = |value| Node { owner: session_id, value, ..Node::default() };
        let (latch, info) =
            (build_node(server_id.to_owned()), build_node(format!("http://{server_id}")));
        View { queue: vec![latch], info: Some(info), ..View::default() }
    }

    fn add_open_term(view: View, session: SessionId, token: u64) -> View {
        let started = Timestamp::UNIX_EPOCH;
        let term = Term { token, id: String::new(), session, lease_ms: 1, started, ended: None };
        let history = History { terms: vec![term] };
        View { history: Some(Node { value: history, ..Node::default() }), ..view }
    }

    fn build_standby_status(view: Option<View>) -> Status {
        Status {
            id: "local".into(),
            url: Some("http://local".into()),
            session: Some(LOCAL_SESSION),
            view: view.map(Arc::new),
            ..Status::default()
        }
    }

    fn build_leader(id: &str, token: Option<u64>) -> Leader {
        Leader { id: id.into(), url: Some(format!("http://{id}")), token }
    }

    #[test]
    fn a_standby_reports_the_leader_in_its_view() {
        let view = add_open_term(build_view(PEER_SESSION, "peer"), PEER_SESSION, 7);
        assert_eq!(build_standby_status(Some(view)).leader(), Some(build_leader("peer", Some(7))));
    }

    #[test]
    fn a_java_leader_is_not_given_the_token_of_an_expired_session() {
        let view = add_open_term(build_view(PEER_SESSION, "java"), SessionId(3), 7);
        assert_eq!(build_standby_status(Some(view)).leader(), Some(build_leader("java", None)));
    }

    #[test]
    fn there_is_no_leader_without_a_view_or_an_info_node() {
        assert_eq!(build_standby_status(None).leader(), None);
        let view = View { info: None, ..build_view(PEER_SESSION, "peer") };
        assert_eq!(build_standby_status(Some(view)).leader(), None);
    }

    #[test]
    fn an_instance_that_owns_the_nodes_but_has_no_lease_is_not_the_leader() {
        assert_eq!(build_standby_status(Some(build_view(LOCAL_SESSION, "local"))).leader(), None);
    }

    #[test]
    fn a_disconnected_leader_reports_itself_while_its_lease_is_valid() {
        let lease_expires_at = Some(BootInstant::NEVER);
        let status = Status { token: Some(7), lease_expires_at, ..build_standby_status(None) };
        assert_eq!(status.leader(), Some(build_leader("local", Some(7))));
    }

    #[test]
    fn an_instance_whose_work_outlives_its_lease_is_not_the_leader() {
        let get_leader = |view| {
            let lease_expires_at = Some(BootInstant::now());
            Status { token: Some(7), lease_expires_at, ..build_standby_status(view) }.leader()
        };
        assert_eq!(get_leader(None), None);
        assert_eq!(get_leader(Some(build_view(LOCAL_SESSION, "local"))), None);
        let successor_view = add_open_term(build_view(PEER_SESSION, "peer"), PEER_SESSION, 8);
        assert_eq!(get_leader(Some(successor_view)), Some(build_leader("peer", Some(8))));
    }
}
