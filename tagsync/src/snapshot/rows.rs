//! Reading the rows that a plan is computed against.

use std::collections::{BTreeSet, HashMap};

use ranger_client::tags::{Resource, Tag};
use ranger_client::{Admin, Error};

use crate::change::{Change, ResourceKey, compute_hash};
use crate::memo::Memo;
use crate::plan::ownership::compute_fingerprint;
use crate::plan::{Diff, FileOwnedTags};

/// The number of rows that Admin lists in about the time of one lookup by guid.
pub const ROWS_PER_LOOKUP: usize = 100;

/// Passes each row of `services` to `diff`, one page at a time.
pub async fn stream_rows_into_diff(
    admin: &Admin,
    services: impl IntoIterator<Item = &str>,
    diff: &mut Diff,
) -> Result<(), Error> {
    for service in services {
        admin.for_each_resource(Some(service), |row| diff.add_row(row)).await?;
    }
    Ok(())
}

/// Returns the rows of `services`, and the row of each of `changes` that identifies its resource
/// only by guid. Such a row may be in any service.
pub async fn read_rows(
    admin: &Admin,
    services: impl IntoIterator<Item = &str>,
    changes: &[Change],
) -> Result<Vec<Resource>, Error> {
    let mut rows = Vec::new();
    for service in services {
        admin.for_each_resource(Some(service), |row| rows.push(row)).await?;
    }
    let listed_guids: BTreeSet<_> = rows.iter().map(|row| row.guid.clone()).collect();
    for Change { resource, .. } in changes {
        if resource.elements.is_empty() && !listed_guids.contains(&resource.guid) {
            rows.extend(admin.fetch_resource(&resource.guid).await?);
        }
    }
    Ok(rows)
}

/// Sets the `current_row` of each of `changes` to the row with the same guid, by looking up each
/// guid or by listing all rows, whichever is faster.
pub async fn load_current_rows(admin: &Admin, changes: &mut [Change]) -> Result<(), Error> {
    if changes.len() > 1 && changes.len() * ROWS_PER_LOOKUP > admin.count_resources().await? {
        let mut changes_by_guid_hash: HashMap<_, _> = changes
            .iter_mut()
            .map(|change| (compute_hash(&change.resource.guid), change))
            .collect();
        let attach_row = |row: Resource| {
            if let Some(change) = changes_by_guid_hash.remove(&compute_hash(&row.guid)) {
                change.current_row = Some(Box::new(row));
            }
        };
        return admin.for_each_resource(None, attach_row).await;
    }
    for change in changes {
        change.current_row = admin.fetch_resource(&change.resource.guid).await?.map(Box::new);
    }
    Ok(())
}

/// Reconstructs the tags of an unreadable tag file from the tags in Admin whose fingerprints are in
/// `memo`.
pub async fn recover_file_tags(admin: &Admin, memo: &Memo) -> Result<FileOwnedTags, Error> {
    let fingerprints = &memo.file_tag_fingerprints;
    let mut tags_by_key = HashMap::new();
    let collect_owned_tags = |row: Resource| {
        let is_owned = |tag: &&Tag| fingerprints.contains(&compute_fingerprint(&row, tag));
        let owned_tags: Vec<_> = row.tags.iter().filter(is_owned).cloned().collect();
        if !owned_tags.is_empty() {
            tags_by_key.insert(ResourceKey::from_resource(&row), owned_tags);
        }
    };
    if !fingerprints.is_empty() {
        admin.for_each_resource(None, collect_owned_tags).await?;
    }
    Ok(FileOwnedTags::from_recovered_tags(tags_by_key))
}
