//! Comparing a source's desired state with the rows that Admin stores.

use std::collections::HashMap;

use ranger_client::tags::Resource;

use crate::change::{Action, Change, ResourceKey, compute_hash};

/// An incremental comparison that receives Admin's rows one at a time and keeps only the rows that
/// differ, which bounds the memory that a large service needs.
pub struct Diff {
    desired_changes: Vec<Change>,
    /// The state of each entry of `desired_changes`.
    states: Vec<DesiredChangeState>,
    index_by_guid_hash: HashMap<u64, usize>,
    index_by_key: HashMap<ResourceKey, usize>,
    /// The rows whose guid is not in `desired_changes`.
    unmatched_rows: Vec<Resource>,
    row_count: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum DesiredChangeState {
    /// No row satisfies the entry yet.
    Pending,
    /// A row already satisfies the entry.
    Satisfied,
    /// A later entry has the same guid or resource key.
    Superseded,
}

/// How to handle a row that has the key of a desired resource, but a different guid.
#[derive(Clone, Copy, PartialEq)]
pub enum GuidMismatch {
    /// Update the row under its stored guid.
    KeepStoredGuid,
    /// Replace the row with a row that has the source's guid, if the source specifies a guid.
    ReplaceRow,
}

/// The changes that Admin's rows do not satisfy yet.
#[derive(Debug, Default)]
pub struct DiffResult {
    /// The changes, in the order in which they must be sent.
    pub changes: Vec<Change>,
    /// The removals of the rows that the source does not list.
    pub stale_removals: Vec<Change>,
    /// The number of rows that the source owns, to which the size of a removal is compared.
    pub row_count: usize,
}

impl Diff {
    /// Starts a comparison with `desired_changes`. Of the entries that share a guid or a key, only
    /// the last is used.
    pub fn new(desired_changes: Vec<Change>) -> Self {
        let mut states = vec![DesiredChangeState::Pending; desired_changes.len()];
        let mut index_by_guid_hash = HashMap::new();
        let mut index_by_key = HashMap::new();
        for (index, change) in desired_changes.iter().enumerate().rev() {
            let Resource { guid, elements, .. } = &change.resource;
            let guid_hash = (!guid.is_empty()).then(|| compute_hash(guid));
            let key = (!elements.is_empty()).then(|| change.key());
            if guid_hash.is_some_and(|hash| index_by_guid_hash.contains_key(&hash))
                || key.is_some_and(|key| index_by_key.contains_key(&key))
            {
                states[index] = DesiredChangeState::Superseded;
                continue;
            }
            if let Some(hash) = guid_hash {
                index_by_guid_hash.insert(hash, index);
            }
            if let Some(key) = key {
                index_by_key.insert(key, index);
            }
        }
        let unmatched_rows = Vec::new();
        Self {
            desired_changes,
            states,
            index_by_guid_hash,
            index_by_key,
            unmatched_rows,
            row_count: 0,
        }
    }

    /// Compares one of Admin's rows with the desired entry that has its guid.
    pub fn add_row(&mut self, row: Resource) {
        self.row_count += 1;
        match self.index_by_guid_hash.get(&compute_hash(&row.guid)) {
            Some(&index) => self.match_row(index, row),
            None => self.unmatched_rows.push(row),
        }
    }

    fn match_row(&mut self, index: usize, row: Resource) {
        let change = &mut self.desired_changes[index];
        if change.resource.elements.is_empty() {
            // The source identifies this resource only by its guid.
            change.resource.elements = row.elements.clone();
            change.resource.service = row.service.clone();
        }
        if change.action == Action::KeepTags {
            change.resource.tags = row.tags.clone();
        }
        if change.is_satisfied_by(&row) && change.resource.guid == row.guid {
            self.states[index] = DesiredChangeState::Satisfied;
        } else {
            change.current_row = Some(Box::new(row));
        }
    }

    /// Matches the remaining rows by key, and returns the changes with the removals first.
    pub fn into_result(mut self, on_guid_mismatch: GuidMismatch) -> DiffResult {
        let mut removals = Vec::new();
        let mut stale_removals = Vec::new();
        for row in std::mem::take(&mut self.unmatched_rows) {
            match self.index_by_key.get(&ResourceKey::from_resource(&row)) {
                Some(&index) if self.desired_changes[index].current_row.is_none() => {
                    let guid = &mut self.desired_changes[index].resource.guid;
                    if on_guid_mismatch == GuidMismatch::KeepStoredGuid || guid.is_empty() {
                        guid.clone_from(&row.guid);
                    }
                    self.match_row(index, row);
                }
                // Another row is renamed to this key.
                Some(_) => removals.push(Change::new_removal(row)),
                None => stale_removals.push(Change::new_removal(row)),
            }
        }
        let mut changes = Vec::new();
        for (index, (mut change, state)) in
            self.desired_changes.into_iter().zip(self.states).enumerate()
        {
            if state != DesiredChangeState::Pending {
                continue;
            }
            if change.action == Action::Remove {
                removals.extend(change.current_row.map(|row| Change::new_removal(*row)));
                continue;
            }
            // A row whose key another entry needs is removed first, such as when two resources swap
            // their names.
            let has_reassigned_key = |row: &mut Box<Resource>| {
                let current_key = ResourceKey::from_resource(row);
                self.index_by_key.get(&current_key).is_some_and(|&other_index| other_index != index)
            };
            if let Some(row) = change.current_row.take_if(has_reassigned_key) {
                removals.push(Change::new_removal(*row));
            }
            changes.push(change);
        }
        changes.splice(..0, removals);
        DiffResult { changes, stale_removals, row_count: self.row_count }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::GuidMismatch::{KeepStoredGuid, ReplaceRow};
    use super::*;
    use crate::change::parse_change;

    fn compute_diff(
        desired_specs: &[impl AsRef<str>],
        rows: Vec<Resource>,
        on_guid_mismatch: GuidMismatch,
    ) -> DiffResult {
        let mut diff =
            Diff::new(desired_specs.iter().map(|spec| parse_change(spec.as_ref())).collect());
        rows.into_iter().for_each(|row| diff.add_row(row));
        diff.into_result(on_guid_mismatch)
    }

    fn parse_rows(row_specs: &[impl AsRef<str>]) -> Vec<Resource> {
        row_specs.iter().map(|spec| parse_change(spec.as_ref()).resource).collect()
    }

    #[test]
    fn satisfied_changes_are_dropped() {
        let rows = parse_rows(&["1@s/a+X+Y", "2@s/b+X", "3@s/c+X"]);
        let desired_specs = ["1@s/a+Y+X", "@s/b+X", "9@s/c+X", "8@s/absent"];
        let diff_result = compute_diff(&desired_specs, rows, KeepStoredGuid);
        assert_eq!(
            (diff_result.changes, diff_result.stale_removals, diff_result.row_count),
            (vec![], vec![], 3)
        );
    }

    #[test]
    fn a_moved_resource_is_not_stale() {
        let rows = parse_rows(&["1@s/a+X", "2@s/b+X"]);
        let diff_result = compute_diff(&["1@t/a+X"], rows.clone(), ReplaceRow);
        assert_eq!(diff_result.changes[0].current_row.as_deref(), Some(&rows[0]));
        assert_eq!(diff_result.stale_removals, [Change::new_removal(rows[1].clone())]);
    }

    /// Generates rows with distinct guids and keys.
    fn generate_rows() -> impl Strategy<Value = Vec<String>> {
        let names = Just(vec!["s/a", "s/b", "s/c", "t/a", "t/b", "t/c"]).prop_shuffle();
        (names, prop::collection::btree_map(0..6usize, "[XY]", 0..6)).prop_map(|(names, tags)| {
            tags.iter().map(|(&guid, tag)| format!("{guid}@{}+{tag}", names[guid])).collect()
        })
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(500))]

        #[test]
        fn applying_a_diff_yields_the_desired_rows_without_key_conflicts(
            desired_specs in generate_rows(),
            stored_specs in generate_rows(),
        ) {
            let DiffResult { changes, stale_removals, .. } =
                compute_diff(&desired_specs, parse_rows(&stored_specs), ReplaceRow);
            let mut rows: BTreeMap<_, _> =
                parse_rows(&stored_specs).into_iter().map(|row| (row.guid.clone(), row)).collect();
            for change in changes.into_iter().chain(stale_removals) {
                if let Some(row) = &change.current_row {
                    rows.remove(&row.guid);
                }
                if change.action != Action::Remove {
                    let key = change.key();
                    prop_assert!(rows.values().all(|row| ResourceKey::from_resource(row) != key));
                    rows.insert(change.resource.guid.clone(), change.resource);
                }
            }
            prop_assert_eq!(rows.into_values().collect::<Vec<_>>(), parse_rows(&desired_specs));
        }
    }
}
