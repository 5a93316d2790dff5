//! The order of standbys. It depends only on the view, so that all instances compute the same
//! order.

use crate::store::{Node, SessionId, Switchover, View};

/// A standby's rank, whose fields are compared lexicographically. The instance with the greater
/// rank belongs earlier in the queue.
#[derive(PartialEq, PartialOrd)]
pub(super) struct Rank {
    is_switchover_target: bool,
    has_passed_probe: bool,
    priority: i32,
}

/// The rank of the instance with `session_id` and `server_id`. A Java peer has priority 0.
pub(super) fn compute_rank(view: &View, session_id: SessionId, server_id: &str) -> Rank {
    let member = view.find_member(session_id);
    let open_term_token = view.open_term().map(|term| term.token);
    Rank {
        is_switchover_target: find_switchover_request(view)
            .is_some_and(|request| request.value.target_id == server_id),
        has_passed_probe: open_term_token.is_some()
            && member.is_some_and(|member| member.probe_passed_for_token == open_term_token),
        priority: member.map_or(0, |member| member.priority),
    }
}

/// The switchover request, if it refers to the open term.
pub(super) fn find_switchover_request(view: &View) -> Option<&Node<Switchover>> {
    let request = view.switchover.as_ref()?;
    (view.open_term()?.token == request.value.term_token).then_some(request)
}
