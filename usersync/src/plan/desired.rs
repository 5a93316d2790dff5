//! The source's entries, each with the name that it maps to in Admin.

use crate::item::{ItemKind, Membership, SkippedItem};
use crate::names::NameMapper;
use crate::snapshot::Row;
use crate::source::{EntriesByFullName, SourceEntry, SourceListing};

/// A [`SourceListing`] after name mapping: the state that Admin should have.
#[derive(Debug)]
pub struct DesiredState {
    pub(super) users: MappedEntries,
    pub(super) groups: MappedEntries,
    /// The source's memberships, with indexes into `groups` and `users`.
    pub(super) memberships: Vec<Membership>,
    /// The items that the source skipped.
    pub(super) skipped: Vec<SkippedItem>,
}

impl DesiredState {
    /// Maps the name of each user and group in `listing`.
    pub fn new(
        listing: SourceListing,
        user_mapper: &NameMapper,
        group_mapper: &NameMapper,
    ) -> Self {
        Self {
            users: MappedEntries::new(listing.users, user_mapper),
            groups: MappedEntries::new(listing.groups, group_mapper),
            memberships: listing.memberships,
            skipped: listing.skipped,
        }
    }
}

/// The source's users or its groups, with their mapped names.
#[derive(Debug)]
pub struct MappedEntries {
    pub kind: ItemKind,
    entries: EntriesByFullName,
    /// The result of [`NameMapper::map_name`] for each entry, in the order of `entries`.
    mapped_names: Vec<Result<Box<str>, Box<SkippedItem>>>,
}

impl MappedEntries {
    fn new(entries: EntriesByFullName, mapper: &NameMapper) -> Self {
        let map_name = |entry: &SourceEntry| {
            let mapping_result = mapper.map_name(&entry.name);
            let get_full_name = || entry.full_name.to_string();
            mapping_result.map_err(|item| Box::new(SkippedItem { name: get_full_name(), ..*item }))
        };
        let mapped_names = entries.values().map(|entry| map_name(entry)).collect();
        Self { kind: mapper.kind(), entries, mapped_names }
    }

    /// The number of entries, including those without a valid name.
    pub fn entry_count(&self) -> usize {
        self.mapped_names.len()
    }

    /// The entry at `index`.
    pub fn get_entry(&self, index: usize) -> &SourceEntry {
        &self.entries[index]
    }

    /// The mapped name of the entry at `index`, or `None` if it has no valid name.
    pub fn get_mapped_name(&self, index: usize) -> Option<&str> {
        self.mapped_names[index].as_deref().ok()
    }

    /// The index and the mapped name of each entry that has a valid name.
    pub fn iter_mapped_names(&self) -> impl Iterator<Item = (usize, &str)> {
        (0..self.entry_count()).filter_map(|index| Some((index, self.get_mapped_name(index)?)))
    }

    /// The entries that have no valid name.
    pub fn iter_skipped(&self) -> impl Iterator<Item = &SkippedItem> {
        self.mapped_names
            .iter()
            .filter_map(|mapping_result| mapping_result.as_ref().err())
            .map(Box::as_ref)
    }

    /// Whether the entry that `row` was synced from is no longer in the source, or maps to a valid
    /// name other than `row_name`.
    pub fn is_row_obsolete(&self, row_name: &str, row: &Row) -> bool {
        let Some(full_name) = row.full_name.as_deref() else { return false };
        match self.entries.get_index_of(full_name) {
            Some(index) => {
                self.get_mapped_name(index).is_some_and(|mapped_name| mapped_name != row_name)
            }
            None => true,
        }
    }
}
