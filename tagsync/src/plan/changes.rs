//! The plan of one source: the changes to apply and the removals to hold.

use ha_core::daemon::{Held, Removals};
use serde::Serialize;

use super::diff::DiffResult;
use crate::change::{Action, Change, TagDefinitions};
use crate::memo::Memo;

/// The changes that a sync of one source would write.
#[derive(Default)]
pub struct Plan {
    /// The changes, in the order in which they must be sent.
    pub changes: Vec<Change>,
    /// The definitions of the tag types in `changes`.
    pub definitions: TagDefinitions,
    /// A mass removal that requires `--allow-removals`.
    pub held: Option<HeldRemovals>,
    /// Problems in the source's data that do not prevent the sync.
    pub warnings: Vec<String>,
}

/// Removals that are not applied until an operator allows them.
pub struct HeldRemovals {
    /// The counts that caused the hold.
    pub summary: Held,
    /// The changes that would remove the resources.
    pub removals: Vec<Change>,
}

impl Plan {
    /// Plans the changes of `diff`, followed by its stale removals unless `removal_policy` holds
    /// these removals.
    pub fn from_diff(
        diff: DiffResult,
        source_name: &str,
        memo: &Memo,
        removal_policy: Removals,
    ) -> Self {
        let DiffResult { mut changes, stale_removals, row_count } = diff;
        let count_at_hold = memo.row_counts_at_hold.get(source_name);
        let row_count = count_at_hold.map_or(row_count, |&count| count.min(row_count));
        let held = match removal_policy.hold(stale_removals.len(), row_count) {
            Some(summary) => Some(HeldRemovals { summary, removals: stale_removals }),
            None => {
                changes.extend(stale_removals);
                None
            }
        };
        Self { changes, held, ..Self::default() }
    }
}

/// The effect of a change on Admin's current rows.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Creates a row.
    Add,
    /// Modifies an existing row.
    Update,
    /// Removes a row.
    Remove,
}

impl ChangeKind {
    /// Classifies `change` by its action and its `current_row`.
    pub fn from_change(change: &Change) -> Self {
        match (change.action, &change.current_row) {
            (Action::Remove, _) => Self::Remove,
            (_, Some(_)) => Self::Update,
            (_, None) => Self::Add,
        }
    }

    /// The name in the output of `plan`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Update => "update",
            Self::Remove => "remove",
        }
    }

    /// The key under which a cycle's outcome counts this kind.
    pub fn counter_name(self) -> &'static str {
        match self {
            Self::Add => "resources_added",
            Self::Update => "resources_updated",
            Self::Remove => "resources_removed",
        }
    }
}
