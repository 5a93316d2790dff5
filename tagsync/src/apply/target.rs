//! Sending a batch of changes to Admin as one import request.

use std::collections::BTreeSet;

use jiff::Timestamp;
use ranger_client::tags::TagImport;
use ranger_client::{Admin, Error, Writer};

use crate::change::{Action, Change, TagDefinitions, fill_missing_start_times};

/// A change, with the index under which its rejection is reported.
#[derive(Clone, Copy)]
pub(super) struct IndexedChange<'a> {
    pub index: usize,
    pub change: &'a Change,
}

impl<'a> IndexedChange<'a> {
    /// The name of the resource's service.
    pub fn service(&self) -> &'a str {
        &self.change.resource.service
    }
}

/// The Admin that receives the changes.
#[derive(Clone, Copy)]
pub struct AdminTarget<'a> {
    /// The client for reads.
    pub admin: &'a Admin,
    /// The client for writes, which requires the lease.
    pub writer: Writer<'a>,
}

impl AdminTarget<'_> {
    /// Sends one request. `batch` must contain either only removals or only upserts.
    pub(super) async fn import_batch(
        self,
        batch: &[IndexedChange<'_>],
        definitions: &TagDefinitions,
    ) -> Result<(), Error> {
        let is_removal = batch
            .first()
            .is_some_and(|indexed_change| indexed_change.change.action == Action::Remove);
        let mut import =
            if is_removal { TagImport::for_delete() } else { TagImport::for_add_or_update() };
        let now = Timestamp::now();
        let mut tag_types = BTreeSet::new();
        for Change { action, resource, .. } in
            batch.iter().map(|indexed_change| indexed_change.change)
        {
            if is_removal || *action == Action::KeepTags && resource.tags.is_empty() {
                import.add_resource(resource);
            } else {
                let tags = resource.tags.iter().map(|tag| fill_missing_start_times(tag, now));
                import.add_tagged_resource(resource, tags);
                tag_types.extend(resource.tags.iter().map(|tag| &tag.kind));
            }
        }
        for definition in tag_types.into_iter().filter_map(|tag_type| definitions.get(tag_type)) {
            import.add_definition(definition);
        }
        self.writer.import_tags(&import).await
    }
}
