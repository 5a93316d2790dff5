//! The tag import endpoint, which adds, deletes or replaces tagged resources in one transaction.

use std::collections::{HashMap, HashSet};

use super::document::{ImportDocument, Resource, Tag, TagDefinition};
use super::{DefinitionRow, ResourceRow, Tags, build_generic_rejection, build_rejection};
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult};
use crate::fake_admin::services::Services;
use crate::fake_admin::table::RowMetadata;

impl Tags {
    pub(in crate::fake_admin) fn import_service_tags(
        &mut self,
        request: &ApiRequest,
        services: &Services,
    ) -> ApiResult {
        let mut document: ImportDocument = if request.body.is_empty() {
            ImportDocument::default()
        } else {
            request.parse_body()?
        };
        for resource in &mut document.service_resources {
            if resource.service_name.trim().is_empty() {
                resource.service_name.clone_from(&document.service_name);
            }
        }
        let author = request.caller.screen_name();
        let import_result = match document.op.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("add_or_update") => self.add_or_update(&document, services, author),
            Some("delete") => self.delete_listed(&document),
            Some("replace") => self
                .delete_unlisted(&document)
                .and_then(|()| self.add_or_update(&document, services, author)),
            Some(_) => Ok(()),
        };
        self.end_transaction(import_result.is_ok());
        import_result.map(|()| ApiResponse::from_status(204))
    }

    fn add_or_update(
        &mut self,
        document: &ImportDocument,
        services: &Services,
        author: &str,
    ) -> Result<(), ApiResponse> {
        for definition in document.tag_definitions.values() {
            self.add_definition(definition.clone(), author)?;
        }
        let mut stored_ids_by_local_id = HashMap::new();
        for resource in &document.service_resources {
            let resource_id = self.store_resource(resource.clone(), services, author)?;
            if let Some(local_id) = resource.id {
                stored_ids_by_local_id.insert(local_id.0, resource_id);
            }
        }
        for (local_id, tag_ids) in &document.resource_to_tag_ids {
            let Some(&resource_id) = stored_ids_by_local_id.get(local_id) else { continue };
            if !self.resources.contains_key(&resource_id) {
                return Err(build_rejection(&format!(
                    "Foreign key violation: an earlier serviceResources entry deleted \
                     resource {resource_id}"
                )));
            }
            if tag_ids.is_empty() {
                self.delete_resource(resource_id)?;
            } else {
                self.set_tags(
                    resource_id,
                    tag_ids.iter().filter_map(|id| document.tags.get(&id.0)),
                    author,
                )?;
            }
        }
        Ok(())
    }

    /// Adds `definition` unless its guid or name exists. Admin never updates a definition.
    fn add_definition(
        &mut self,
        mut definition: TagDefinition,
        author: &str,
    ) -> Result<(), ApiResponse> {
        let is_duplicate = |stored_definition: &TagDefinition| {
            stored_definition.guid == definition.guid || stored_definition.name == definition.name
        };
        if self.find_definition_id(is_duplicate).is_none() {
            let id = self.allocate_row_id(&mut definition.guid)?;
            self.definitions
                .insert_row(id, DefinitionRow { definition, metadata: RowMetadata::new(author) });
        }
        Ok(())
    }

    /// Looks up `resource` by guid in any service, and then by signature.
    fn find_resource(&self, resource: &Resource) -> Option<u64> {
        let find_by_signature = || self.signatures.get(&resource.signature());
        self.resource_guids.get(&resource.guid).or_else(find_by_signature).copied()
    }

    fn store_resource(
        &mut self,
        mut resource: Resource,
        services: &Services,
        author: &str,
    ) -> Result<u64, ApiResponse> {
        let existing_id = self.find_resource(&resource);
        if let Some(id) = existing_id.filter(|_| resource.resource_elements.is_empty()) {
            return Ok(id);
        }
        services.find_by_name(&resource.service_name).map_err(|_| build_generic_rejection())?;
        let Some(id) = existing_id else {
            let id = self.allocate_row_id(&mut resource.guid)?;
            self.resource_guids.insert_row(resource.guid.clone(), id);
            self.signatures.insert_row(resource.signature(), id);
            let metadata = RowMetadata::new(author);
            self.resources.insert_row(
                id,
                ResourceRow { resource, tag_ids: Vec::new(), cached_tags: Vec::new(), metadata },
            );
            return Ok(id);
        };
        let row = self.resources.get_for_update(&id);
        self.signatures.remove_row(&row.resource.signature());
        // Admin updates the elements before the service, so both the intermediate and the final
        // signature must be unused.
        let signatures =
            [resource.signature_in_service(&row.resource.service_name), resource.signature()];
        if signatures.iter().any(|signature| self.signatures.contains_key(signature)) {
            return Err(build_rejection("Duplicate key: the signature of a resource"));
        }
        self.signatures.insert_row(resource.signature(), id);
        row.resource = Resource { guid: row.resource.guid.clone(), ..resource };
        row.metadata = row.metadata.with_update_by(author);
        Ok(id)
    }

    /// Replaces the tags of the resource `resource_id` with `desired_tags`.
    fn set_tags<'a>(
        &mut self,
        resource_id: u64,
        desired_tags: impl Iterator<Item = &'a Tag>,
        author: &str,
    ) -> Result<(), ApiResponse> {
        let mut retained_ids = HashSet::new();
        for tag in desired_tags {
            let linked_ids = &self.resources[&resource_id].tag_ids;
            let is_equal_private_tag =
                |tag_id: &&u64| tag.is_private() && self.tags[tag_id].tag.has_same_content(tag);
            let existing_id = self
                .tag_guids
                .get(&tag.guid)
                .or_else(|| linked_ids.iter().find(is_equal_private_tag));
            let has_same_privacy =
                |tag_id: &u64| self.tags[tag_id].tag.is_private() == tag.is_private();
            let (tag_id, needs_link) = match existing_id.copied().filter(has_same_privacy) {
                Some(tag_id) => {
                    // A private tag that belongs to another resource is updated, but not linked to
                    // `resource_id`.
                    let needs_link = !tag.is_private() && !linked_ids.contains(&tag_id);
                    self.update_tag(tag_id, tag, author)?;
                    (tag_id, needs_link)
                }
                None => (self.create_tag(tag.clone(), author)?, true),
            };
            if needs_link {
                self.link_tag(resource_id, tag_id);
            }
            retained_ids.insert(tag_id);
        }
        for tag_id in self.resources[&resource_id].tag_ids.clone() {
            if !retained_ids.contains(&tag_id) {
                self.unlink_tag(resource_id, tag_id)?;
            }
        }
        let mut sorted_tag_ids = self.resources[&resource_id].tag_ids.clone();
        sorted_tag_ids.sort_unstable();
        self.resources.get_for_update(&resource_id).cached_tags =
            sorted_tag_ids.iter().map(|&id| self.build_tag_json(id)).collect();
        Ok(())
    }

    fn delete_listed(&mut self, document: &ImportDocument) -> Result<(), ApiResponse> {
        for resource in &document.service_resources {
            if let Some(id) = self.find_resource(resource) {
                self.delete_resource(id)?;
            }
        }
        for tag in document.tags.values() {
            if let Some(&id) = self.tag_guids.get(&tag.guid) {
                self.delete_tag(id)?;
            }
        }
        for listed_definition in document.tag_definitions.values() {
            let Some(id) = self.find_definition_id(|stored_definition| {
                stored_definition.guid == listed_definition.guid
            }) else {
                continue;
            };
            let DefinitionRow { definition, .. } =
                self.definitions.remove_row(&id).expect("the definition exists");
            if self.tags.values().any(|row| row.tag.type_name == definition.name) {
                return Err(build_rejection("Cannot delete a definition while tags use it"));
            }
        }
        Ok(())
    }

    fn delete_unlisted(&mut self, document: &ImportDocument) -> Result<(), ApiResponse> {
        let listed_guids: HashSet<&String> =
            document.service_resources.iter().map(|resource| &resource.guid).collect();
        let unlisted_ids = self.find_resource_ids(|row| {
            row.resource.service_name == document.service_name
                && !listed_guids.contains(&row.resource.guid)
        });
        unlisted_ids.into_iter().try_for_each(|id| self.delete_resource(id))
    }
}
