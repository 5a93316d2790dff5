//! A consistent snapshot of an election's nodes, and queries on it.

use jiff::Timestamp;

use super::{
    History, Member, NodePath, Pause, SessionId, Switchover, SyncRequest, Term, TermEnd,
    TransactionOp,
};

/// A node's decoded data and its ZooKeeper metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node<T> {
    /// The last segment of the node's path.
    pub name: String,
    /// The session that owns an ephemeral node. Zero for a persistent node.
    pub owner: SessionId,
    /// The data version, which each update increments.
    pub version: i32,
    /// The id of the transaction that created the node.
    pub zxid: i64,
    /// When the node was created, by the server's wall clock.
    pub created: Timestamp,
    /// The decoded data.
    pub value: T,
}

/// An atomic snapshot of an election's nodes, except the memo.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// The latch nodes in election order. The data of each is a server id.
    pub queue: Vec<Node<String>>,
    /// The info node, `active_server_info`, whose data is the leader's URL.
    pub info: Option<Node<String>>,
    /// The member nodes, oldest first. Java peers have a latch node but no member node.
    pub members: Vec<Node<Member>>,
    /// The recorded terms. Java peers record none.
    pub history: Option<Node<History>>,
    /// The pause node, which exists while the election is paused.
    pub pause: Option<Node<Pause>>,
    /// A pending request to transfer leadership.
    pub switchover: Option<Node<Switchover>>,
    /// The requests for a cycle, with or without a response.
    pub sync_requests: Vec<Node<SyncRequest>>,
    /// Whether every persistent node that an instance needs exists.
    pub has_persistent_nodes: bool,
}

/// Which of a leader's three ephemeral nodes a session owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OwnedNodes {
    pub member: bool,
    pub latch: bool,
    pub info: bool,
}

impl OwnedNodes {
    pub fn has_all(self) -> bool {
        self.member && self.latch && self.info
    }

    pub fn has_any(self) -> bool {
        self.member || self.latch || self.info
    }

    /// Whether some nodes exist and others do not, which a session expiry cannot cause.
    pub fn is_partial(self) -> bool {
        self.has_any() && !self.has_all()
    }
}

impl View {
    /// The data of the member node that `session_id` owns.
    pub fn find_member(&self, session_id: SessionId) -> Option<&Member> {
        self.members.iter().find(|node| node.owner == session_id).map(|node| &node.value)
    }

    /// The first latch node that `session_id` owns.
    pub fn find_latch(&self, session_id: SessionId) -> Option<&Node<String>> {
        self.queue.iter().find(|node| node.owner == session_id)
    }

    /// The latch node of the session that owns the info node, which may be a Java peer's.
    pub fn leader(&self) -> Option<&Node<String>> {
        self.find_latch(self.info.as_ref()?.owner)
    }

    /// The first latch node that `session_id` does not own.
    pub fn find_successor(&self, session_id: SessionId) -> Option<&Node<String>> {
        self.queue.iter().find(|node| node.owner != session_id)
    }

    /// The terms, newest first.
    pub fn terms(&self) -> &[Term] {
        self.history.as_ref().map_or(&[], |node| &node.value.terms)
    }

    /// The newest term, unless its end is recorded.
    pub fn open_term(&self) -> Option<&Term> {
        self.terms().first().filter(|term| term.ended.is_none())
    }

    /// The service name of the oldest member, if it differs from `service_name`.
    pub fn find_other_service(&self, service_name: &str) -> Option<&str> {
        let mut member_names = self.members.iter().map(|node| node.value.name.as_str());
        member_names
            .find(|member_name| !member_name.is_empty())
            .filter(|oldest_name| *oldest_name != service_name)
    }

    /// The ephemeral nodes that `session_id` owns.
    pub(crate) fn get_owned_nodes(&self, session_id: SessionId) -> OwnedNodes {
        OwnedNodes {
            member: self.find_member(session_id).is_some(),
            latch: self.find_latch(session_id).is_some(),
            info: self.info.as_ref().is_some_and(|info| info.owner == session_id),
        }
    }

    /// Builds the transaction that deletes the nodes of `session_id`, whose work must be dead, and
    /// records `term_end` for its open term. Empty if there are no such nodes and no such term.
    ///
    /// ZooKeeper's delete has no owner check. The names of latch and member nodes are unique to a
    /// session, so deleting one in the same transaction proves that `session_id` has not expired,
    /// and therefore still owns the info node.
    pub(crate) fn build_release_ops(
        &self,
        session_id: SessionId,
        term_end: TermEnd,
    ) -> Vec<TransactionOp> {
        let OwnedNodes { member, latch, info } = self.get_owned_nodes(session_id);
        let latches = self.queue.iter().filter(|node| node.owner == session_id);
        let mut ops: Vec<_> = latches
            .map(|node| NodePath::Latch(node.name.clone()))
            .chain(member.then_some(NodePath::Member(session_id)))
            .chain((info && (member || latch)).then_some(NodePath::Info))
            .map(TransactionOp::Delete)
            .collect();
        if self.open_term().is_some_and(|term| term.session == session_id) {
            ops.extend(self.build_history_update(|terms| terms[0].ended = Some(term_end)));
        }
        ops
    }

    /// Builds an operation that applies `update` to the terms, and fails if the history has changed
    /// since this view. `None` if there is no history node.
    pub(crate) fn build_history_update(
        &self,
        update: impl FnOnce(&mut Vec<Term>),
    ) -> Option<TransactionOp> {
        let history_node = self.history.as_ref()?;
        let mut history = history_node.value.clone();
        update(&mut history.terms);
        history.terms.truncate(History::MAX_TERM_COUNT);
        Some(TransactionOp::WriteHistory { history, version: history_node.version })
    }
}

/// Sorts latch nodes into election order, and drops nodes whose names are not latch names.
///
/// Creation order equals Curator's sequence number order until ZooKeeper's counter overflows. After
/// that the numbers repeat or are negative, and would sort a new node before the leader's.
pub(crate) fn sort_latches(mut latches: Vec<Node<String>>) -> Vec<Node<String>> {
    latches.retain(|node| {
        node.name.rsplit_once("latch-").is_some_and(|(_, sequence)| sequence.parse::<i32>().is_ok())
    });
    latches.sort_by_key(|node| node.zxid);
    latches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Cause;

    fn build_node<T>(name: &str, owner: i64, value: T) -> Node<T> {
        let created = Timestamp::UNIX_EPOCH;
        Node { name: name.into(), owner: SessionId(owner), version: 0, zxid: 0, created, value }
    }

    /// Creates nodes in the order of `names`, passes them to `sort_latches` in reverse, and returns
    /// the sorted names.
    fn sort_names(names: &[&str]) -> Vec<String> {
        let build_latch =
            |(zxid, name): (i64, &&str)| Node { zxid, ..build_node(name, 1, String::new()) };
        let mut latches: Vec<_> = (0..).zip(names).map(build_latch).collect();
        latches.reverse();
        sort_latches(latches).into_iter().map(|node| node.name).collect()
    }

    #[test]
    fn latches_are_sorted_by_creation_order_not_by_uuid() {
        let (older_name, newer_name) = ("_c_ffff-latch-0000000009", "_c_0000-latch-0000000010");
        assert_eq!(sort_names(&[older_name, "not-a-latch", newer_name]), [older_name, newer_name]);
    }

    #[test]
    fn a_new_latch_sorts_last_after_the_sequence_number_overflows() {
        let names = [
            "_c_a-latch-2147483647",
            "_c_b-latch--2147483648",
            "_c_c-latch--2147483647",
            "_c_d-latch-2147483647",
        ];
        assert_eq!(sort_names(&names), names);
    }

    #[test]
    fn a_release_deletes_the_info_node_only_with_a_node_that_proves_ownership() {
        let term_end = TermEnd { cause: Cause::Crashed, at: None, drained: false };
        let mut view = View { info: Some(build_node("info", 7, String::new())), ..View::default() };
        assert_eq!(view.build_release_ops(SessionId(7), term_end), []);

        view.queue =
            vec![build_node("latch-1", 7, "a".into()), build_node("latch-2", 8, "a".into())];
        let expected_ops =
            [NodePath::Latch("latch-1".into()), NodePath::Info].map(TransactionOp::Delete);
        assert_eq!(view.build_release_ops(SessionId(7), term_end), expected_ops);
        let expected_standby_ops = [TransactionOp::Delete(NodePath::Latch("latch-2".into()))];
        assert_eq!(view.build_release_ops(SessionId(8), term_end), expected_standby_ops);
    }
}
