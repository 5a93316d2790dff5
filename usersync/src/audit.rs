//! The record that a cycle writes to Admin's User Sync audit page.

use ranger_client::users::AuditRecord;

use crate::apply::ApplyResults;
use crate::item::ItemKind;
use crate::plan::Action;
use crate::snapshot::Snapshot;
use crate::source::{AuditDetails, SyncOrigin};

/// The number of rows that the cycles of one term have hidden.
#[derive(Default)]
pub struct HiddenCounts {
    user_count: u64,
    group_count: u64,
}

impl HiddenCounts {
    /// Adds the rows that one cycle has hidden.
    pub fn add_results(&mut self, results: &ApplyResults) {
        self.user_count += results.counts.count_changes(ItemKind::User, &[Action::Hide]);
        self.group_count += results.counts.count_changes(ItemKind::Group, &[Action::Hide]);
    }
}

/// Builds the record of a cycle. `snapshot` is Admin's state after the cycle's changes.
pub fn build_audit_record<'a>(
    origin: SyncOrigin<'a>,
    AuditDetails { field_name, mut values }: AuditDetails,
    results: &ApplyResults,
    snapshot: &Snapshot,
    hidden_counts: &HiddenCounts,
) -> AuditRecord<'a> {
    let totals = [
        ("totalUsersSynced", snapshot.user_count() as u64),
        ("totalGroupsSynced", snapshot.groups.len() as u64),
        ("totalUsersDeleted", hidden_counts.user_count),
        ("totalGroupsDeleted", hidden_counts.group_count),
    ];
    values.extend(totals.map(|(key, total)| (key.into(), total.into())));
    let modifying_actions = [Action::Adopt, Action::Update, Action::Unhide];
    AuditRecord {
        sync_source: origin.sync_source,
        new_user_count: results.counts.count_changes(ItemKind::User, &[Action::Create]),
        new_group_count: results.counts.count_changes(ItemKind::Group, &[Action::Create]),
        modified_user_count: results.counts.count_changes(ItemKind::User, &modifying_actions),
        modified_group_count: results.modified_groups.len() as u64,
        details_field: field_name,
        details: values,
    }
}
