//! Accumulating the pages of an Atlas search, and detecting whether entities may be missing.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use ranger_client::tags::Tag;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::atlas::{ClassificationTypes, Entity, Mappers};
use crate::change::{Action, Change, TagDefinitions, compute_hash};

/// The guid that Atlas returns for an entity that the user is not authorized to read.
const REDACTED_GUID: &str = "-1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SearchPage<'a> {
    query_type: Option<IgnoredAny>,
    approximate_count: Option<i64>,
    #[serde(borrow)]
    entities: Option<Vec<Entity<'a>>>,
}

/// The content of the search pages that were received so far.
#[derive(Default)]
pub struct EntityDownload {
    /// One change for each entity that has a mapper and at least one tag.
    pub changes: Vec<Change>,
    /// The definitions of the tag types in `changes`.
    pub definitions: TagDefinitions,
    /// One warning for each entity that cannot be mapped.
    pub warnings: Vec<String>,
    /// The reason why `changes` may lack entities.
    pub incomplete_reason: Option<String>,
    /// The number of entities in all pages, which is the offset of the next page.
    pub received_count: usize,
    /// The total entity count that the first page reported.
    reported_count: Option<i64>,
    guid_hashes: HashSet<u64>,
}

impl EntityDownload {
    /// Adds the page in `body`, and returns whether more pages may follow. Only an empty page is
    /// the last, because Atlas may limit the page size further.
    pub fn add_page(
        &mut self,
        body: &[u8],
        classification_types: &ClassificationTypes,
        mappers: &Mappers,
    ) -> Result<bool> {
        let SearchPage { query_type, approximate_count, entities } = serde_json::from_slice(body)?;
        ensure!(
            query_type.is_some() || approximate_count.is_some() || entities.is_some(),
            "the response is not a search result"
        );
        if let Some(entity_count @ 0..) = approximate_count
            && *self.reported_count.get_or_insert(entity_count) != entity_count
        {
            self.mark_incomplete("the entity count changed between two pages");
        }
        let entities = entities.unwrap_or_default();
        let mut duplicate_count = 0;
        for entity in &entities {
            if entity.guid == REDACTED_GUID {
                self.mark_incomplete("the Atlas user is not authorized to read some entities");
            } else if !self.guid_hashes.insert(compute_hash(&entity.guid)) {
                duplicate_count += 1;
                self.mark_incomplete("the pages overlap, so they may also omit entities");
            } else if entity.is_active() && mappers.has_mapper(&entity.type_name) {
                self.add_entity(entity, classification_types, mappers);
            }
        }
        self.received_count += entities.len();
        ensure!(
            duplicate_count < entities.len() || self.received_count <= 2 * self.guid_hashes.len(),
            "the page contains only entities of earlier pages"
        );
        Ok(!entities.is_empty())
    }

    fn mark_incomplete(&mut self, reason: impl Into<String>) {
        self.incomplete_reason = Some(reason.into());
    }

    fn add_entity(
        &mut self,
        entity: &Entity,
        classification_types: &ClassificationTypes,
        mappers: &Mappers,
    ) {
        let mut resource = match mappers.map_entity(entity) {
            Ok(resource) => resource,
            Err(error) => {
                self.warnings.push(format!("Skipped an entity: {error:#}"));
                return;
            }
        };
        match self.build_tags(entity, classification_types) {
            Ok(tags) if tags.is_empty() => {}
            Ok(tags) => {
                resource.tags = tags;
                self.changes.push(Change::new(Action::SetTags, resource));
            }
            Err(error) => {
                self.mark_incomplete(format!("cannot parse the tags of {resource}: {error:#}"));
            }
        }
    }

    fn build_tags(
        &mut self,
        entity: &Entity,
        classification_types: &ClassificationTypes,
    ) -> Result<Vec<Tag>> {
        let is_untagged = entity.classification_names.as_ref().is_some_and(Vec::is_empty);
        let classifications = (entity.classifications.as_deref())
            .or(is_untagged.then_some(&[]))
            .context("the response omits its classifications")?;
        let mut tags = Vec::new();
        for classification in classifications {
            tags.extend(classification_types.build_tags(classification, &mut self.definitions)?);
        }
        Ok(tags)
    }
}
