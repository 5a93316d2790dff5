//! Planning for the tag file when other sources are enabled too, so that it removes only its tags.
//!
//! Admin does not record which source set a tag. The file's current tags are known from the file,
//! and its earlier tags from fingerprints in the memo.

use std::collections::{BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ranger_client::tags::{Resource, Tag};
use serde_json::json;
use sha1::{Digest, Sha1};

use super::diff::{Diff, DiffResult, GuidMismatch};
use crate::change::{Action, Change, ResourceKey};

/// The maximum number of tracked fingerprints, which keeps the memo within its size limit.
const MAX_FINGERPRINTS: usize = 15_000;

/// Returns a hash that identifies `tag` on `resource`. Other releases read the hash from the memo,
/// so the algorithm must never change.
pub fn compute_fingerprint(resource: &Resource, tag: &Tag) -> String {
    let elements = resource.elements.iter().map(|(name, element)| {
        let values = BTreeSet::from_iter(&element.values);
        json!([name, values, element.is_excludes, element.is_recursive])
    });
    let identity = json!([resource.service, Vec::from_iter(elements), tag.kind, tag.attributes]);
    BASE64_STANDARD_NO_PAD.encode(&Sha1::digest(identity.to_string())[..8])
}

/// Returns the fingerprints of all tags in `changes`.
pub fn collect_fingerprints(changes: &[Change]) -> BTreeSet<String> {
    let mut fingerprints = BTreeSet::new();
    for Change { resource, .. } in changes {
        fingerprints.extend(resource.tags.iter().map(|tag| compute_fingerprint(resource, tag)));
    }
    fingerprints
}

/// Adds `fingerprints` to `tracked_fingerprints`, up to a total of `MAX_FINGERPRINTS` entries.
pub fn track_fingerprints(
    tracked_fingerprints: &mut BTreeSet<String>,
    fingerprints: &BTreeSet<String>,
) {
    for fingerprint in fingerprints {
        if tracked_fingerprints.len() >= MAX_FINGERPRINTS {
            break;
        }
        tracked_fingerprints.insert(fingerprint.clone());
    }
}

/// Returns a warning if the file's `tag_count` exceeds `MAX_FINGERPRINTS`.
pub fn format_overflow_warning(tag_count: usize) -> Option<String> {
    (tag_count > MAX_FINGERPRINTS).then(|| {
        format!(
            "The tag file has {tag_count} tags, but ownership is tracked for at most \
             {MAX_FINGERPRINTS}; an untracked tag that is deleted from the file stays in Admin \
             until the next atlasrest download"
        )
    })
}

/// Compares the file's `desired_changes` with `rows`, and removes only tags whose fingerprints are
/// in `tracked_fingerprints`.
pub fn diff_owned_tags(
    mut desired_changes: Vec<Change>,
    rows: Vec<Resource>,
    tracked_fingerprints: &BTreeSet<String>,
) -> DiffResult {
    let rows_by_key: HashMap<_, _> =
        rows.iter().map(|row| (ResourceKey::from_resource(row), row)).collect();
    for change in desired_changes.iter_mut().filter(|change| change.action == Action::SetTags) {
        let Some(row) = rows_by_key.get(&change.key()) else { continue };
        let desired_tags = &mut change.resource.tags;
        let mut foreign_tags = find_foreign_tags(row, tracked_fingerprints);
        foreign_tags.retain(|foreign_tag| {
            let is_duplicate = |tag: &Tag| {
                tag.kind == foreign_tag.kind && tag.attributes == foreign_tag.attributes
            };
            !desired_tags.iter().any(is_duplicate)
        });
        desired_tags.extend(foreign_tags);
    }

    let mut diff = Diff::new(desired_changes);
    rows.into_iter().for_each(|row| diff.add_row(row));
    let diff_result = diff.into_result(GuidMismatch::KeepStoredGuid);
    let restrict_removal = |change: Change| match (change.action, &change.current_row) {
        (Action::Remove, Some(row)) => plan_owned_tag_removal(row, tracked_fingerprints),
        _ => Some(change),
    };
    let changes = diff_result.changes.into_iter().filter_map(restrict_removal).collect();
    let stale_removals: Vec<_> =
        diff_result.stale_removals.into_iter().filter_map(restrict_removal).collect();
    DiffResult {
        changes,
        row_count: tracked_fingerprints.len().max(stale_removals.len()),
        stale_removals,
    }
}

/// Returns the tags of `row` that the file did not set.
fn find_foreign_tags(row: &Resource, tracked_fingerprints: &BTreeSet<String>) -> Vec<Tag> {
    let is_foreign = |tag: &&Tag| !tracked_fingerprints.contains(&compute_fingerprint(row, tag));
    row.tags.iter().filter(is_foreign).cloned().collect()
}

/// Returns the change that removes the file's tags from `row`, or `None` if `row` has no such tag.
fn plan_owned_tag_removal(
    row: &Resource,
    tracked_fingerprints: &BTreeSet<String>,
) -> Option<Change> {
    let tags = find_foreign_tags(row, tracked_fingerprints);
    if tags.len() == row.tags.len() {
        None
    } else if tags.is_empty() {
        Some(Change::new_removal(row.clone()))
    } else {
        let update = Change::new(Action::SetTags, Resource { tags, ..row.clone() });
        Some(Change { current_row: Some(Box::new(row.clone())), ..update })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::parse_change;

    #[test]
    fn fingerprints_are_stable_across_releases() {
        let resource = parse_change("1@s/a+X").resource;
        assert_eq!(compute_fingerprint(&resource, &resource.tags[0]), "VrzFhYzUKSU");
    }

    #[test]
    fn the_file_removes_only_tags_that_it_set() {
        let previous_file = ["@s/a+OLD", "@s/b+OLD", "@s/c+OLD"].map(parse_change);
        let rows = ["1@s/a+OLD+ATLAS", "2@s/b+OLD+ATLAS", "3@s/c+OLD", "4@s/d+ATLAS"];
        let rows = rows.map(|row_spec| parse_change(row_spec).resource).into();
        let tracked_fingerprints = collect_fingerprints(&previous_file);
        let diff_result =
            diff_owned_tags(vec![parse_change("@s/a+NEW")], rows, &tracked_fingerprints);
        let changes = diff_result.changes.into_iter().chain(diff_result.stale_removals);
        let actual: Vec<_> = changes.map(|change| Change { current_row: None, ..change }).collect();
        assert_eq!(actual, ["1@s/a+NEW+ATLAS", "2@s/b+ATLAS", "3@s/c"].map(parse_change));
    }
}
