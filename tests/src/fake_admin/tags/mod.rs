//! Tag definitions, tags and tagged resources: their tables, constraints and read endpoints.

mod document;
mod import;
mod undo;

use serde_json::{Value, json};
use uuid::Uuid;

use self::document::{Resource, Signature, Tag, TagDefinition};
use self::undo::TransactionalMap;
use super::page::{SearchCache, build_page};
use super::request::ApiRequest;
use super::response::{ApiResponse, ApiResult};
use super::table::{RowMetadata, fits_column};

#[derive(Default)]
pub(super) struct Tags {
    definitions: TransactionalMap<u64, DefinitionRow>,
    tags: TransactionalMap<u64, TagRow>,
    tag_guids: TransactionalMap<String, u64>,
    resources: TransactionalMap<u64, ResourceRow>,
    resource_guids: TransactionalMap<String, u64>,
    signatures: TransactionalMap<Signature, u64>,
    last_id: u64,
}

#[derive(Clone)]
struct DefinitionRow {
    definition: TagDefinition,
    metadata: RowMetadata,
}

#[derive(Clone)]
struct TagRow {
    tag: Tag,
    /// The number of resources that have this tag.
    link_count: usize,
    metadata: RowMetadata,
}

#[derive(Clone)]
struct ResourceRow {
    resource: Resource,
    tag_ids: Vec<u64>,
    /// A copy of the resource's tags from its last import. List responses use this copy.
    cached_tags: Vec<Value>,
    metadata: RowMetadata,
}

impl Tags {
    pub(super) fn list_resources(
        &self,
        request: &ApiRequest,
        search_cache: &mut SearchCache,
    ) -> ApiResult {
        let service_name = request.get_parameter("tagServiceName");
        let is_listed =
            |row: &ResourceRow| service_name.is_none_or(|name| row.resource.service_name == name);
        let ids = match request.get_parameter("resourceGuid") {
            Some(guid) => self.resource_guids.get(guid).map_or(&[][..], std::slice::from_ref),
            None => search_cache.get_or_search(request, || self.find_resource_ids(is_listed)),
        };
        let to_json = |id: &u64| {
            let ResourceRow { resource, cached_tags, metadata, .. } = &self.resources[id];
            metadata.add_to_model(json!({
                "id": id, "guid": resource.guid, "serviceName": resource.service_name,
                "resourceElements": resource.resource_elements, "associatedTags": cached_tags,
            }))
        };
        let page = build_page(request, "resourceList", Some("resourceId"), ids, to_json)?;
        ApiResponse::from_value(page)
    }

    pub(super) fn list_definitions(&self) -> ApiResult {
        let definitions =
            self.definitions.iter().map(|(id, DefinitionRow { definition, metadata })| {
                metadata.add_to_model(json!({
                    "id": id, "guid": definition.guid, "name": definition.name,
                    "source": definition.source, "attributeDefs": definition.attribute_defs,
                }))
            });
        ApiResponse::from_value(definitions.collect::<Value>())
    }

    pub(super) fn list_types(&self) -> ApiResult {
        let type_names = self.definitions.values().map(|row| &row.definition.name);
        ApiResponse::from_value(type_names.collect::<Vec<_>>())
    }

    pub(super) fn list_tags(&self) -> ApiResult {
        ApiResponse::from_value(
            self.tags.keys().map(|&id| self.build_tag_json(id)).collect::<Value>(),
        )
    }

    fn build_tag_json(&self, id: u64) -> Value {
        let TagRow { tag, metadata, .. } = &self.tags[&id];
        metadata.add_to_model(json!({
            "id": id, "guid": tag.guid, "type": tag.type_name, "owner": tag.owner.0,
            "attributes": tag.attributes, "validityPeriods": tag.validity_periods,
        }))
    }

    fn find_resource_ids(&self, predicate: impl Fn(&ResourceRow) -> bool) -> Vec<u64> {
        self.resources.iter().filter(|(_, row)| predicate(row)).map(|(&id, _)| id).collect()
    }

    fn find_definition_id(&self, predicate: impl Fn(&TagDefinition) -> bool) -> Option<u64> {
        self.definitions.iter().find(|(_, row)| predicate(&row.definition)).map(|(&id, _)| id)
    }

    /// Allocates the id of a new row, and generates `guid` if it is empty.
    fn allocate_row_id(&mut self, guid: &mut String) -> Result<u64, ApiResponse> {
        if guid.is_empty() {
            *guid = Uuid::new_v4().to_string();
        }
        self.last_id += 1;
        if fits_column(guid, 64) {
            Ok(self.last_id)
        } else {
            Err(build_rejection("The guid is too long"))
        }
    }

    fn check_tag(&self, tag: &Tag) -> Result<(), ApiResponse> {
        if !tag.has_valid_periods() {
            return Err(build_rejection("Incorrect time-specification"));
        }
        match self.find_definition_id(|definition| definition.name == tag.type_name) {
            Some(_) => Ok(()),
            None => Err(build_generic_rejection()),
        }
    }

    fn create_tag(&mut self, mut tag: Tag, author: &str) -> Result<u64, ApiResponse> {
        self.check_tag(&tag)?;
        let id = self.allocate_row_id(&mut tag.guid)?;
        if self.tag_guids.contains_key(&tag.guid) {
            return Err(build_rejection("Duplicate key: the guid of a tag"));
        }
        self.tag_guids.insert_row(tag.guid.clone(), id);
        self.tags.insert_row(id, TagRow { tag, link_count: 0, metadata: RowMetadata::new(author) });
        Ok(id)
    }

    fn update_tag(&mut self, id: u64, tag: &Tag, author: &str) -> Result<(), ApiResponse> {
        self.check_tag(tag)?;
        let row = self.tags.get_for_update(&id);
        row.tag = Tag { guid: row.tag.guid.clone(), ..tag.clone() };
        row.metadata = row.metadata.with_update_by(author);
        Ok(())
    }

    fn delete_tag(&mut self, id: u64) -> Result<(), ApiResponse> {
        let row = self.tags.remove_row(&id).expect("the tag exists");
        self.tag_guids.remove_row(&row.tag.guid);
        if row.link_count == 0 {
            Ok(())
        } else {
            Err(build_rejection(&format!(
                "Foreign key violation: tag {id} is linked to a resource"
            )))
        }
    }

    fn link_tag(&mut self, resource_id: u64, tag_id: u64) {
        self.resources.get_for_update(&resource_id).tag_ids.push(tag_id);
        self.tags.get_for_update(&tag_id).link_count += 1;
    }

    fn unlink_tag(&mut self, resource_id: u64, tag_id: u64) -> Result<(), ApiResponse> {
        self.resources
            .get_for_update(&resource_id)
            .tag_ids
            .retain(|&linked_id| linked_id != tag_id);
        let row = self.tags.get_for_update(&tag_id);
        row.link_count -= 1;
        if row.tag.is_private() { self.delete_tag(tag_id) } else { Ok(()) }
    }

    fn delete_resource(&mut self, id: u64) -> Result<(), ApiResponse> {
        for tag_id in self.resources[&id].tag_ids.clone() {
            self.unlink_tag(id, tag_id)?;
        }
        let row = self.resources.remove_row(&id).expect("the resource exists");
        self.resource_guids.remove_row(&row.resource.guid);
        self.signatures.remove_row(&row.resource.signature());
        Ok(())
    }

    fn end_transaction(&mut self, should_commit: bool) {
        self.definitions.end_transaction(should_commit);
        self.tags.end_transaction(should_commit);
        self.tag_guids.end_transaction(should_commit);
        self.resources.end_transaction(should_commit);
        self.resource_guids.end_transaction(should_commit);
        self.signatures.end_transaction(should_commit);
    }
}

fn build_rejection(message: &str) -> ApiResponse {
    ApiResponse::from_error_message(400, message)
}

/// The generic status 400 response that Admin returns for an unknown service or an undefined tag
/// type.
fn build_generic_rejection() -> ApiResponse {
    ApiResponse::from_json(400, json!({"statusCode": 400}))
}
