//! The [`Plan`] type: the ordered changes, the held removals and the skipped items.

use std::collections::{BTreeSet, HashMap, HashSet};

use ha_core::daemon::Held;

use super::change::{Action, Change, PutReason};
use super::desired::DesiredState;
use super::matching::EntryMatches;
use super::options::{OwnedCounts, PlanOptions};
use super::role_changes::{plan_role_changes, resolve_roles};
use crate::item::{ItemKind, Membership, SkippedItem};
use crate::snapshot::{Freshness, Row, Snapshot};

/// The limits of a small plan; see [`Plan::list_created_users_if_small`].
const SMALL_PLAN_MAX_CHANGES: usize = 500;
const SMALL_PLAN_MAX_CREATED_USERS: usize = 20;

/// The reason for each change that Admin rejected, keyed by [`Change::kind`] and
/// [`Change::subject`].
pub type Rejections = HashMap<(ItemKind, String), String>;

/// A mass removal that is not applied without `--allow-removals`.
pub struct RemovalHold<'a> {
    pub summary: Held,
    /// The counts that the removals were compared with.
    pub owned_counts: OwnedCounts,
    pub removals: Vec<Change<'a>>,
}

/// The difference between a [`DesiredState`] and a [`Snapshot`].
pub struct Plan<'a> {
    /// The changes in the order of application: groups, users, added and removed memberships,
    /// hides, roles.
    pub changes: Vec<Change<'a>>,
    pub hold: Option<RemovalHold<'a>>,
    pub skipped: Vec<SkippedItem>,
    /// Whether the source has no user to sync. The plan then removes nothing.
    pub is_source_empty: bool,
    /// The number of unmatched rows that are ignored because they have another `ldap.url`.
    orphaned_row_count: usize,
}

impl<'a> Plan<'a> {
    /// Computes the changes that turn `snapshot` into `desired_state`.
    pub fn new(
        desired_state: &'a DesiredState,
        snapshot: &'a Snapshot,
        options: &PlanOptions,
    ) -> Self {
        let mut group_matches = EntryMatches::new(&desired_state.groups, &snapshot.groups, options);
        let mut user_matches = EntryMatches::new(&desired_state.users, &snapshot.users, options);
        let mut plan = Self {
            changes: std::mem::take(&mut group_matches.puts),
            hold: None,
            skipped: desired_state.skipped.clone(),
            is_source_empty: !user_matches.has_matches(),
            orphaned_row_count: user_matches.count_orphaned_rows()
                + group_matches.count_orphaned_rows(),
        };
        plan.changes.append(&mut user_matches.puts);
        plan.skipped.append(&mut group_matches.skipped);
        plan.skipped.append(&mut user_matches.skipped);
        if plan.is_source_empty {
            return plan;
        }

        let MembershipDiff { added_memberships, mut removed_memberships } =
            diff_memberships(desired_state, snapshot, &group_matches, &user_matches);
        let build_change = |membership: &Membership, is_addition| Change::Membership {
            group: group_matches.get_row_name(membership.group),
            user: user_matches.get_row_name(membership.user),
            is_addition,
        };
        plan.changes
            .extend(added_memberships.iter().map(|membership| build_change(membership, true)));

        let mut hide_changes = Vec::new();
        if options.hides_rows {
            hide_changes.extend(group_matches.plan_hides().chain(user_matches.plan_hides()));
        }
        let owned_counts = count_owned_items(snapshot, &group_matches, &user_matches, options);
        let hold_summary =
            (options.removals.hold(removed_memberships.len(), owned_counts.memberships))
                .or_else(|| options.removals.hold(hide_changes.len(), owned_counts.rows));
        let removals = removed_memberships
            .iter()
            .map(|membership| build_change(membership, false))
            .chain(hide_changes);
        if let Some(summary) = hold_summary {
            plan.hold = Some(RemovalHold { summary, owned_counts, removals: removals.collect() });
            removed_memberships.clear();
        } else {
            plan.changes.extend(removals);
        }

        if let Some(rules) = options.role_rules {
            let retained_memberships = (snapshot.memberships.iter())
                .filter(|membership| removed_memberships.binary_search(membership).is_err());
            let roles = resolve_roles(
                rules,
                &group_matches,
                &user_matches,
                retained_memberships.chain(&added_memberships),
            );
            let role_changes = plan_role_changes(&user_matches, &roles, &plan.changes, options);
            plan.changes.extend(role_changes);
        }
        plan
    }

    /// The warnings about the entire plan, excluding the warnings for skipped items.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.is_source_empty {
            warnings.push("the source has no user to sync, so nothing is removed".to_owned());
        }
        if self.orphaned_row_count > 0 {
            warnings.push(format!(
                "{} rows that are not in the directory were synced from another ldap.url, so they \
                 are not changed; if that URL was this directory, hide them manually",
                self.orphaned_row_count
            ));
        }
        warnings
    }

    /// The names of the users that the plan creates, or `None` if the plan is not small.
    ///
    /// A small plan is safe to apply from a cached snapshot. It has few changes and no hold, and it
    /// changes no group row. The user rows that it changes are read again in any case.
    pub fn list_created_users_if_small(&self) -> Option<Vec<&'a str>> {
        if self.changes.len() > SMALL_PLAN_MAX_CHANGES
            || self.hold.is_some()
            || self.changes.iter().any(|change| change.kind() == ItemKind::Group)
        {
            return None;
        }
        let creations = self.changes.iter().filter(|change| change.action() == Action::Create);
        let created_user_names: Vec<_> = creations.map(Change::name).collect();
        (created_user_names.len() <= SMALL_PLAN_MAX_CREATED_USERS).then_some(created_user_names)
    }

    /// The indexes in `snapshot.users` of the cached rows whose fields or role the plan changes.
    pub fn find_cached_changed_users(&self, snapshot: &Snapshot) -> Vec<usize> {
        let mut user_indexes: Vec<_> = (self.changes.iter())
            .filter(|change| matches!(change.kind(), ItemKind::User | ItemKind::Role))
            .filter_map(|change| snapshot.users.get_index_of(change.name()))
            .filter(|&index| snapshot.users[index].freshness == Freshness::Cached)
            .collect();
        user_indexes.sort_unstable();
        user_indexes.dedup();
        user_indexes
    }

    /// Retains only the changes and held removals of `user_names`, and clears the skipped items.
    pub fn retain_users(&mut self, user_names: &BTreeSet<String>) {
        let is_relevant = |change: &Change| {
            change.kind() != ItemKind::Group && user_names.contains(change.name())
        };
        self.changes.retain(is_relevant);
        if let Some(hold) = &mut self.hold {
            hold.removals.retain(is_relevant);
        }
        self.skipped.clear();
    }

    /// Moves the changes in `rejections` to `skipped`, and drops the membership and role changes
    /// that depend on a row whose creation was rejected.
    pub fn skip_rejected_changes(&mut self, rejections: &Rejections) {
        if rejections.is_empty() {
            return;
        }
        let mut missing_rows = HashSet::new();
        self.changes.retain(|change| {
            if let Some(reason) = rejections.get(&(change.kind(), change.subject())) {
                self.skipped.push(SkippedItem::new(change.kind(), change.subject(), reason));
                if let Change::Put { kind, name, reason: PutReason::Create(_), .. } = *change {
                    missing_rows.insert((kind, name));
                }
                return false;
            }
            let is_missing = |kind, name| missing_rows.contains(&(kind, name));
            match *change {
                Change::Membership { group, user, .. } => {
                    !is_missing(ItemKind::Group, group) && !is_missing(ItemKind::User, user)
                }
                Change::Role { user, .. } => !is_missing(ItemKind::User, user),
                _ => true,
            }
        });
    }
}

/// The memberships to add and to remove. Both lists are sorted, and use row indexes.
struct MembershipDiff {
    added_memberships: Vec<Membership>,
    removed_memberships: Vec<Membership>,
}

/// Compares the memberships in `desired_state` with those in `snapshot`. A membership is removed
/// only if its group is owned and its user is readable.
fn diff_memberships(
    desired_state: &DesiredState,
    snapshot: &Snapshot,
    group_matches: &EntryMatches,
    user_matches: &EntryMatches,
) -> MembershipDiff {
    let map_to_rows = |&Membership { group, user }| {
        let group = group_matches.find_row_by_entry(group)?;
        Some(Membership { group, user: user_matches.find_row_by_entry(user)? })
    };
    let mut expected_memberships: Vec<_> =
        desired_state.memberships.iter().filter_map(map_to_rows).collect();
    expected_memberships.sort_unstable();
    expected_memberships.dedup();
    let removed_memberships = (snapshot.memberships.iter().copied())
        .filter(|membership| {
            group_matches.is_row_owned(membership.group)
                && expected_memberships.binary_search(membership).is_err()
                && user_matches.get_existing_row(membership.user).is_some_and(Row::is_readable)
        })
        .collect();
    let mut added_memberships = expected_memberships;
    added_memberships.retain(|membership| snapshot.memberships.binary_search(membership).is_err());
    MembershipDiff { added_memberships, removed_memberships }
}

/// Counts the owned items in `snapshot`, capped by [`PlanOptions::owned_when_held`].
fn count_owned_items(
    snapshot: &Snapshot,
    group_matches: &EntryMatches,
    user_matches: &EntryMatches,
    options: &PlanOptions,
) -> OwnedCounts {
    let is_owned = |membership: &&Membership| group_matches.is_row_owned(membership.group);
    let mut membership_count = snapshot.memberships.iter().filter(is_owned).count();
    let mut row_count =
        group_matches.count_visible_owned_rows() + user_matches.count_visible_owned_rows();
    if let Some(owned_when_held) = options.owned_when_held {
        membership_count = membership_count.min(owned_when_held.memberships);
        row_count = row_count.min(owned_when_held.rows);
    }
    OwnedCounts { memberships: membership_count, rows: row_count }
}
