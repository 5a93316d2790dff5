//! Evaluating the role rules, and planning the role changes that follow from them.

use std::collections::{HashMap, HashSet};

use super::change::Change;
use super::matching::EntryMatches;
use super::options::PlanOptions;
use crate::item::{ItemKind, Membership};
use crate::roles::{Principal, Role, RoleRules};

/// The role that a rule assigns. Of the rules for one user, the highest `precedence` applies.
#[derive(Clone, Copy)]
struct RoleAssignment {
    precedence: usize,
    role: Role,
}

/// The role that `rules` assign to each row index of `user_matches`, or [`Role::User`] if no rule
/// matches. `memberships` are all the memberships that Admin has once the plan is applied.
pub fn resolve_roles<'m>(
    rules: &RoleRules,
    group_matches: &EntryMatches,
    user_matches: &EntryMatches,
    memberships: impl Iterator<Item = &'m Membership>,
) -> Vec<Role> {
    let default_assignment = RoleAssignment { precedence: 0, role: Role::User };
    let mut user_assignments = vec![default_assignment; user_matches.row_count()];
    let mut group_assignments = HashMap::new();
    for (precedence, (principal, role)) in (1..).zip(rules.iter_by_precedence()) {
        let assignment = RoleAssignment { precedence, role };
        match principal {
            Principal::Group(group_name) => {
                if let Some(group_index) = group_matches.find_row_by_name(group_name) {
                    group_assignments.insert(group_index, assignment);
                }
            }
            Principal::User(user_name) => {
                if let Some(user_index) = user_matches.find_row_by_name(user_name) {
                    user_assignments[user_index as usize] = assignment;
                }
            }
        }
    }
    for Membership { group, user } in memberships {
        let user_assignment = &mut user_assignments[*user as usize];
        if let Some(group_assignment) = group_assignments.get(group)
            && group_assignment.precedence > user_assignment.precedence
        {
            *user_assignment = *group_assignment;
        }
    }
    user_assignments.into_iter().map(|assignment| assignment.role).collect()
}

/// A [`Change::Role`] for each owned user that lacks its role in `roles` after `preceding_changes`.
/// Users of other sources keep their roles.
pub fn plan_role_changes<'a>(
    user_matches: &EntryMatches<'a>,
    roles: &[Role],
    preceding_changes: &[Change],
    options: &PlanOptions,
) -> Vec<Change<'a>> {
    let written_users: HashSet<_> = (preceding_changes.iter())
        .filter(|change| matches!(change, Change::Put { kind: ItemKind::User, .. }))
        .map(Change::name)
        .collect();
    let mut changes = Vec::new();
    for (row_index, &new_role) in
        (0..).zip(roles).filter(|(index, _)| user_matches.is_row_owned(*index))
    {
        let user = user_matches.get_row_name(row_index);
        let old_roles = match user_matches.get_existing_row(row_index) {
            // Admin ignores a role change for an internal user. A `Put` makes the user external.
            Some(row) if row.is_internal && !written_users.contains(user) => continue,
            Some(row) => row.roles,
            None => options.get_initial_role(ItemKind::User, user).into(),
        };
        if !old_roles.has_role(new_role) {
            changes.push(Change::Role { user, old_roles, new_role });
        }
    }
    changes
}
