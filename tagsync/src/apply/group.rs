//! Splitting a list of changes into groups whose resources have no ordering dependencies.

use std::collections::HashMap;

use crate::change::{Change, ResourceKey};

/// A prefix of a list of changes, whose resources can be sent to Admin in any order.
#[derive(Debug, PartialEq)]
pub struct ChangeGroup {
    /// The length of the prefix.
    pub change_count: usize,
    /// For each resource, the indexes of its changes in ascending order. Only the last change of a
    /// resource must be sent.
    pub indexes_by_resource: Vec<Vec<usize>>,
}

impl ChangeGroup {
    /// Takes the longest prefix of `changes` that has at most `max_resources` resources.
    ///
    /// The prefix ends before a guid that recurs with another key, or a key that recurs with
    /// another guid: Admin would apply such changes in the wrong order, or reject them.
    pub fn from_prefix(changes: &[Change], max_resources: usize) -> Self {
        let mut indexes_by_resource: Vec<Vec<usize>> = Vec::new();
        let mut slot_by_guid = HashMap::<&str, usize>::new();
        let mut slot_by_key = HashMap::<ResourceKey, usize>::new();
        for (index, change) in changes.iter().enumerate() {
            let (guid, resource_key) = (&*change.resource.guid, change.key());
            match (slot_by_guid.get(guid), slot_by_key.get(&resource_key)) {
                (Some(&guid_slot), Some(&key_slot)) if guid_slot == key_slot => {
                    indexes_by_resource[guid_slot].push(index);
                }
                (None, None) if indexes_by_resource.len() < max_resources => {
                    if !guid.is_empty() {
                        slot_by_guid.insert(guid, indexes_by_resource.len());
                    }
                    slot_by_key.insert(resource_key, indexes_by_resource.len());
                    indexes_by_resource.push(vec![index]);
                }
                _ => return Self { change_count: index, indexes_by_resource },
            }
        }
        Self { change_count: changes.len(), indexes_by_resource }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::parse_change;

    fn build_group(change_specs: &[&str], max_resources: usize) -> ChangeGroup {
        let changes: Vec<_> = change_specs.iter().copied().map(parse_change).collect();
        ChangeGroup::from_prefix(&changes, max_resources)
    }

    #[test]
    fn changes_of_one_resource_count_once_towards_the_limit() {
        let group = build_group(&["1@s/a+X", "2@s/b+X", "1@s/a", "1@s/a+Y", "3@s/c+X"], 2);
        assert_eq!(group.change_count, 4);
        assert_eq!(group.indexes_by_resource, [vec![0, 2, 3], vec![1]]);
    }

    #[test]
    fn a_rename_or_a_second_guid_for_one_key_ends_the_group() {
        assert_eq!(build_group(&["1@s/a+X", "1@s/b+X"], 9).change_count, 1);
        assert_eq!(build_group(&["1@s/a", "2@s/a+X"], 9).change_count, 1);
        assert_eq!(build_group(&["@s/a+X", "@s/b+X", "1@t/a+X"], 9).change_count, 3);
    }
}
