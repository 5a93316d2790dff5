//! Planning the changes of a range of offsets, for a replay and for the `plan` command.
//!
//! Only the last notification of each entity is used, and only if Admin's row differs from it. So a
//! replay never restores an outdated state, not even temporarily.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;

use super::client_types::OffsetQuery;
use super::reader::{DecodedRecord, TopicReader};
use super::replay_start::ReplayStart;
use super::watermarks::format_expiry_warning;
use crate::atlas::{RecordPosition, build_notification_definitions};
use crate::change::{Action, Change, ResourceKey, compute_hash};
use crate::memo::Offsets;
use crate::plan::Plan;
use crate::snapshot;
use crate::source::interface::PlanContext;

const MAX_WARNINGS: usize = 100;

/// Returns the start offset for each partition in `end_offsets`. A start offset is at most the
/// partition's end offset, which is also the default for a partition that `replay_start` does not
/// select.
pub async fn resolve_start_offsets(
    replay_start: &ReplayStart,
    reader: &TopicReader,
    end_offsets: &Offsets,
) -> Result<Offsets> {
    let requested_offsets = match replay_start {
        ReplayStart::Time(time) => {
            reader.fetch_offsets(OffsetQuery::Timestamp(time.as_millisecond())).await?
        }
        ReplayStart::Offsets(offsets) => offsets.clone(),
    };
    let resolve_offset = |(&partition, &end_offset): (&i32, &i64)| {
        (
            partition,
            requested_offsets.get(&partition).map_or(end_offset, |&offset| offset.min(end_offset)),
        )
    };
    Ok(end_offsets.iter().map(resolve_offset).collect())
}

/// Plans the records in `offset_range`, for the services that `includes_service` accepts.
pub async fn plan_replay(
    mut reader: TopicReader,
    offset_range: Range<&Offsets>,
    includes_service: impl Fn(&str) -> bool,
    context: PlanContext<'_>,
) -> Result<Plan> {
    let mut warnings = Vec::new();
    reader.start_reading(offset_range.start, Some(offset_range.end.clone()))?;
    let expired_count = reader.watermarks.count_expired_records(offset_range.start);
    if expired_count > 0 {
        warnings.push(format_expiry_warning(expired_count));
    }

    let mut latest_changes = LatestChanges::default();
    while let Some(record) = reader.read_next_before(offset_range.end).await? {
        tokio::task::coop::consume_budget().await;
        let DecodedRecord { position: RecordPosition { partition, offset, .. }, change, .. } =
            record;
        match change {
            Ok(Some(change)) => {
                latest_changes.remove_superseded_by(&change);
                if includes_service(&change.resource.service) {
                    latest_changes.push_change(change);
                }
            }
            Err(error) if warnings.len() < MAX_WARNINGS => {
                warnings
                    .push(format!("Partition {partition} offset {offset} is skipped: {error:#}"));
            }
            Ok(None) | Err(_) => {}
        }
    }

    let mut changes: Vec<_> = latest_changes.changes_by_sequence.into_values().collect();
    changes.iter_mut().for_each(|change| context.file_tags.merge_into(change));
    snapshot::load_current_rows(context.admin, &mut changes).await?;
    changes.retain(|change| match change.current_row.as_deref() {
        Some(row) => !change.is_satisfied_by(row),
        None => change.action != Action::Remove,
    });
    let definitions = build_notification_definitions(&changes);
    Ok(Plan { changes, definitions, warnings, held: None })
}

/// The last change for each guid and for each resource key, in the order of their records.
#[derive(Default)]
struct LatestChanges {
    changes_by_sequence: BTreeMap<u64, Change>,
    sequence_by_guid_hash: HashMap<u64, u64>,
    sequence_by_key: HashMap<ResourceKey, u64>,
    next_sequence: u64,
}

impl LatestChanges {
    fn remove_superseded_by(&mut self, change: &Change) {
        let guid_sequence = self.sequence_by_guid_hash.remove(&compute_hash(&change.resource.guid));
        let key_sequence = self.sequence_by_key.remove(&change.key());
        for sequence in [guid_sequence, key_sequence].into_iter().flatten() {
            self.changes_by_sequence.remove(&sequence);
        }
    }

    fn push_change(&mut self, change: Change) {
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        self.sequence_by_guid_hash.insert(compute_hash(&change.resource.guid), sequence);
        // Another entity with the same key does not supersede a removal, since that entity needs a
        // new row.
        if change.action != Action::Remove {
            self.sequence_by_key.insert(change.key(), sequence);
        }
        self.changes_by_sequence.insert(sequence, change);
    }
}
