//! The resources and tags of the tag file, which the other sources must preserve.

use std::collections::{HashMap, HashSet};

use ranger_client::tags::{Resource, Tag};

use crate::change::{Action, Change, ResourceKey, compute_hash};

/// The resources that the tag file lists, with the tags that it assigns. The default is empty.
#[derive(Default)]
pub struct FileOwnedTags {
    origin: FileTagsOrigin,
    tags_by_key: HashMap<ResourceKey, Vec<Tag>>,
    /// The guids of the resources that the file identifies only by guid.
    listed_guids: HashSet<Box<str>>,
    /// Hashes of the guids under which Admin stores, or may store, the keys of `tags_by_key`.
    stored_guid_hashes: HashSet<u64>,
    /// Whether another source has renamed a row in `stored_guid_hashes`, which the file source must
    /// then recreate.
    has_renamed_row: bool,
}

/// Where the content of a [`FileOwnedTags`] comes from.
#[derive(Clone, Copy, Default, PartialEq)]
enum FileTagsOrigin {
    /// No read was attempted, as when the file source is disabled.
    #[default]
    NoFile,
    /// The last successful read in this term.
    File,
    /// Every read in this term has failed, so the tags are unknown.
    Unknown,
    /// Every read in this term has failed, and the tags were recovered from the memo and Admin.
    Recovered,
}

impl FileOwnedTags {
    /// Collects the resources that the file's `changes` create or update.
    pub fn from_changes(changes: &[Change]) -> Self {
        let mut file_tags = Self { origin: FileTagsOrigin::File, ..Self::default() };
        for change in changes.iter().filter(|change| change.action != Action::Remove) {
            if change.resource.elements.is_empty() {
                file_tags.listed_guids.insert(change.resource.guid.clone());
            } else {
                file_tags.tags_by_key.insert(change.key(), change.resource.tags.clone());
            }
        }
        file_tags
    }

    /// Wraps the tags that an earlier term set from a file that this term cannot read.
    pub fn from_recovered_tags(tags_by_key: HashMap<ResourceKey, Vec<Tag>>) -> Self {
        Self { origin: FileTagsOrigin::Recovered, tags_by_key, ..Self::default() }
    }

    /// Records a failed read of the file. The tags of an earlier read remain in effect.
    pub fn record_read_failure(&mut self) {
        if self.origin == FileTagsOrigin::NoFile {
            self.origin = FileTagsOrigin::Unknown;
        }
    }

    /// Whether every read of the file in this term has failed.
    pub fn is_file_unreadable(&self) -> bool {
        matches!(self.origin, FileTagsOrigin::Unknown | FileTagsOrigin::Recovered)
    }

    /// Whether the file is unreadable, and its tags have not been recovered yet.
    pub fn needs_recovery(&self) -> bool {
        self.origin == FileTagsOrigin::Unknown
    }

    /// Records the guid of Admin's `row` if the file lists its key, to detect a later rename.
    pub fn track_row(&mut self, row: &Resource) {
        if self.tags_by_key.contains_key(&ResourceKey::from_resource(row)) {
            self.stored_guid_hashes.insert(compute_hash(&row.guid));
        }
    }

    /// Returns whether another source has renamed a listed row since the last call.
    pub fn take_rename_flag(&mut self) -> bool {
        self.origin == FileTagsOrigin::File && std::mem::take(&mut self.has_renamed_row)
    }

    /// Adds the file's tags to another source's `change`. The removal of a listed resource becomes
    /// an update that leaves only the file's tags.
    pub fn merge_into(&mut self, change: &mut Change) {
        if self.tags_by_key.is_empty() {
            return;
        }
        let guid_hash = compute_hash(&change.resource.guid);
        let Some(file_owned_tags) = self.tags_by_key.get(&change.key()) else {
            self.has_renamed_row |= self.stored_guid_hashes.remove(&guid_hash);
            return;
        };
        self.stored_guid_hashes.insert(guid_hash);
        let mut resource = std::mem::take(&mut change.resource);
        resource.tags.extend_from_slice(file_owned_tags);
        let current_row = change.current_row.take();
        *change = Change { current_row, ..Change::new(Action::SetTags, resource) };
    }

    /// Restricts another source's `removal` of a stale row to the tags that the file does not own.
    /// Returns `None` if nothing remains to change.
    pub fn restrict_removal(&mut self, mut removal: Change) -> Option<Change> {
        self.merge_into(&mut removal);
        let current_row = removal.current_row.as_deref();
        let is_satisfied = current_row.is_some_and(|row| removal.is_satisfied_by(row));
        (!is_satisfied && !self.listed_guids.contains(&removal.resource.guid)).then_some(removal)
    }
}
