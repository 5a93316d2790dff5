//! The `importservicetags` request, which makes every change to tags.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Serialize;

use super::{CompactMap, Element, Resource, Tag, TagDefinition};
use crate::request::ApiRequest;
use crate::{Error, Writer};

/// The body of one import, which Admin runs as one transaction. Admin processes the resources in
/// order, and looks up each by its guid in any service, or else by its service and elements.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TagImport<'a> {
    op: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_name: Option<&'a str>,
    tag_definitions: BTreeMap<usize, &'a TagDefinition>,
    tags: BTreeMap<usize, Tag>,
    service_resources: Vec<ImportedResource<'a>>,
    resource_to_tag_ids: BTreeMap<usize, Vec<i64>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ImportedResource<'a> {
    id: usize,
    #[serde(skip_serializing_if = "str::is_empty")]
    guid: &'a str,
    service_name: &'a str,
    resource_elements: &'a CompactMap<Element>,
}

impl<'a> TagImport<'a> {
    /// An import that creates or updates its entries.
    pub fn for_add_or_update() -> Self {
        Self { op: "add_or_update", ..Self::default() }
    }

    /// An import that deletes its entries, if they exist. Admin looks up tags and definitions only
    /// by guid.
    pub fn for_delete() -> Self {
        Self { op: "delete", ..Self::default() }
    }

    /// Adds a tag definition.
    pub fn add_definition(&mut self, definition: &'a TagDefinition) {
        self.tag_definitions.insert(self.tag_definitions.len(), definition);
    }

    /// Adds a tag without attaching it to a resource, and returns its id within this import.
    pub fn add_tag(&mut self, tag: Tag) -> i64 {
        let tag_id = self.tags.len();
        self.tags.insert(tag_id, tag);
        tag_id as i64
    }

    /// Adds a resource without a tag list, and returns its id within this import.
    pub fn add_resource(&mut self, resource: &'a Resource) -> usize {
        let id = self.service_resources.len();
        let Resource { guid, service, elements, .. } = resource;
        self.service_name.get_or_insert(service);
        let imported_resource =
            ImportedResource { id, guid, service_name: service, resource_elements: elements };
        self.service_resources.push(imported_resource);
        id
    }

    /// Adds a resource, and replaces its tags with `tags`. If `tags` is empty, Admin keeps the
    /// resource without tags.
    pub fn add_tagged_resource(
        &mut self,
        resource: &'a Resource,
        tags: impl IntoIterator<Item = Tag>,
    ) {
        let mut tag_ids: Vec<_> = tags.into_iter().map(|tag| self.add_tag(tag)).collect();
        if tag_ids.is_empty() {
            // An empty list would delete the resource, while an unknown id is skipped.
            tag_ids.push(-1);
        }
        let resource_id = self.add_resource(resource);
        self.resource_to_tag_ids.insert(resource_id, tag_ids);
    }
}

impl Writer<'_> {
    /// Sends `import`. Admin responds with status 400 both to invalid content and to an internal
    /// error.
    pub async fn import_tags(&self, import: &TagImport<'_>) -> Result<(), Error> {
        self.send_write(ApiRequest::new(Method::PUT, "tags/importservicetags/").with_json(import))
            .await
            .map(drop)
    }

    /// Verifies that Admin can store a resource of the service `service_name`, by creating one and
    /// deleting it in the same transaction. A rejection is returned as [`Error::StorageFailure`].
    pub async fn probe_import(&self, service_name: &str) -> Result<(), Error> {
        let element = Element { values: ["probe".into()].into(), ..Element::default() };
        let elements = CompactMap::from_iter([("ranger-ha", element)]);
        let probe_resource =
            Resource { service: service_name.into(), elements, ..Resource::default() };
        let mut import = TagImport::for_add_or_update();
        let resource_id = import.add_resource(&probe_resource);
        import.resource_to_tag_ids.insert(resource_id, Vec::new());
        self.import_tags(&import).await.map_err(|error| match error {
            Error::Rejected { request, status, reason } => {
                Error::StorageFailure { request, status, reason }
            }
            other_error => other_error,
        })
    }
}
