//! Models ZooKeeper's nodes and the transactions on them.

use std::sync::Arc;

use super::time::{Clock, MS, Micros};
use crate::store::{
    History, Node, NodePath, SessionId, StoreError, TransactionOp, View, sort_latches,
};

#[derive(Clone, Default)]
pub struct DataTree {
    pub view: Arc<View>,
    /// The id of the last transaction that changed a node.
    pub zxid: i64,
    /// The stored counter for the sequence numbers of latch nodes.
    pub next_sequence: i32,
    /// The sequence number of the last latch node created.
    last_sequence: i32,
    last_latch_created_at: Micros,
    has_parent_nodes: bool,
}

impl DataTree {
    /// Applies `ops` atomically, on behalf of `session_id`.
    pub fn commit_transaction(
        &mut self,
        session_id: SessionId,
        ops: &[TransactionOp],
        now: Micros,
    ) -> Result<(), StoreError> {
        if !ops.iter().all(|op| self.is_op_valid(session_id, op)) {
            return Err(StoreError::Conflict);
        }
        if !ops.iter().all(|op| matches!(op, TransactionOp::CheckExists(_))) {
            self.zxid += 1;
            for op in ops {
                self.apply_op(session_id, op.clone(), now);
            }
        }
        Ok(())
    }

    pub fn create_persistent_nodes(&mut self, now: Micros) {
        if !self.view.has_persistent_nodes {
            self.zxid += 1;
            self.has_parent_nodes = true;
            let history_node = self.build_node(SessionId(0), History::default(), now);
            let view = self.view_mut();
            view.history.get_or_insert(history_node);
            view.has_persistent_nodes = true;
        }
    }

    pub fn delete_ephemeral_nodes(&mut self, owner: SessionId) {
        if self.view.get_owned_nodes(owner).has_any() {
            self.zxid += 1;
            let view = self.view_mut();
            view.queue.retain(|node| node.owner != owner);
            view.members.retain(|node| node.owner != owner);
            view.info.take_if(|node| node.owner == owner);
        }
    }

    pub fn delete_root(&mut self) {
        *self = Self { zxid: self.zxid + 1, ..Self::default() };
    }

    fn is_op_valid(&self, session_id: SessionId, op: &TransactionOp) -> bool {
        match op {
            TransactionOp::CheckExists(path) | TransactionOp::Delete(path) => self.has_node(path),
            TransactionOp::CreateMember(_) => {
                self.has_parent_nodes && !self.has_node(&NodePath::Member(session_id))
            }
            TransactionOp::UpdateMember(_) => self.has_node(&NodePath::Member(session_id)),
            TransactionOp::CreateLatch { .. } => true,
            TransactionOp::CreateInfo { .. } => !self.has_node(&NodePath::Info),
            TransactionOp::WriteHistory { version, .. } => {
                self.view.history.as_ref().is_some_and(|node| node.version == *version)
            }
            TransactionOp::Pause(_) => !self.has_node(&NodePath::Pause),
            TransactionOp::Switchover(_) => !self.has_node(&NodePath::Switchover),
            _ => unreachable!("the state machine does not use {op:?}"),
        }
    }

    fn has_node(&self, path: &NodePath) -> bool {
        let view = &self.view;
        match path {
            NodePath::Latch(name) => view.queue.iter().any(|node| node.name == *name),
            NodePath::Member(session_id) => view.find_member(*session_id).is_some(),
            NodePath::Info => view.info.is_some(),
            NodePath::History => view.history.is_some(),
            NodePath::Pause => view.pause.is_some(),
            NodePath::Switchover => view.switchover.is_some(),
            NodePath::Sync(_) | NodePath::Memo => {
                unreachable!("the state machine does not use {path:?}")
            }
        }
    }

    fn apply_op(&mut self, session_id: SessionId, op: TransactionOp, now: Micros) {
        match op {
            TransactionOp::Delete(path) => self.delete_node(path),
            TransactionOp::CreateMember(member) => {
                let member_node = self.build_node(session_id, *member, now);
                self.view_mut().members.push(member_node);
            }
            TransactionOp::UpdateMember(member) => {
                let member_node = self
                    .view_mut()
                    .members
                    .iter_mut()
                    .find(|member_node| member_node.owner == session_id);
                member_node.expect("is_op_valid found the member node").value = *member;
            }
            TransactionOp::CreateLatch { id } => {
                let sequence = self.allocate_sequence(now);
                let name = format!("_c_{}-latch-{sequence:010}", self.zxid);
                let node = Node { name, ..self.build_node(session_id, id, now) };
                let queue = &mut self.view_mut().queue;
                queue.push(node);
                *queue = sort_latches(std::mem::take(queue));
            }
            TransactionOp::CreateInfo { url } => {
                self.view_mut().info = Some(self.build_node(session_id, url, now));
            }
            TransactionOp::WriteHistory { history, .. } => {
                let history_node = self.view_mut().history.as_mut();
                let history_node = history_node.expect("is_op_valid found the history node");
                history_node.value = history;
                history_node.version += 1;
            }
            TransactionOp::Pause(pause) => {
                self.view_mut().pause = Some(self.build_node(session_id, pause, now));
            }
            TransactionOp::Switchover(request) => {
                self.view_mut().switchover = Some(self.build_node(session_id, request, now));
            }
            _ => {}
        }
    }

    fn delete_node(&mut self, path: NodePath) {
        let view = self.view_mut();
        match path {
            NodePath::Latch(name) => view.queue.retain(|node| node.name != name),
            NodePath::Member(session_id) => view.members.retain(|node| node.owner != session_id),
            NodePath::Info => view.info = None,
            NodePath::History => {
                view.history = None;
                view.has_persistent_nodes = false;
            }
            NodePath::Pause => view.pause = None,
            NodePath::Switchover => view.switchover = None,
            NodePath::Sync(_) | NodePath::Memo => {}
        }
    }

    /// Returns the sequence number for a latch node created at `now`. ZooKeeper's stored counter
    /// never decreases, so it saturates at `i32::MAX`. Only a create that is pipelined behind
    /// another create, here within 1 ms, overflows to a negative sequence number.
    fn allocate_sequence(&mut self, now: Micros) -> i32 {
        let is_pipelined = now < self.last_latch_created_at + MS;
        self.last_sequence = if self.next_sequence == i32::MAX && is_pipelined {
            self.last_sequence.wrapping_add(1)
        } else {
            self.next_sequence
        };
        self.last_latch_created_at = now;
        self.next_sequence = self.next_sequence.saturating_add(1);
        self.last_sequence
    }

    fn view_mut(&mut self) -> &mut View {
        Arc::make_mut(&mut self.view)
    }

    fn build_node<T>(&self, owner: SessionId, value: T, now: Micros) -> Node<T> {
        let created = Clock::default().read_at(now).wall;
        Node { name: String::new(), owner, version: 0, zxid: self.zxid, created, value }
    }
}
