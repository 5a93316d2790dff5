//! Reading resources and their tags.

use serde::Deserialize;

use super::{Resource, TagDefinition};
use crate::request::ApiRequest;
use crate::{Admin, Error};

const RESOURCES_PATH: &str = "tags/resources/paginated";
/// Admin counts and skips all earlier rows for each page, so a large page size is faster.
const PAGE_SIZE: usize = 5000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    total_count: usize,
    #[serde(default)]
    resource_list: Vec<Resource>,
}

impl Admin {
    /// Calls `visit_resource` with each resource of the service `service_name`, or of all services
    /// if `service_name` is `None`. An unknown service has no resources.
    pub async fn for_each_resource(
        &self,
        service_name: Option<&str>,
        mut visit_resource: impl FnMut(Resource),
    ) -> Result<(), Error> {
        if service_name.is_some_and(|name| !is_valid_identifier(name)) {
            return Ok(());
        }
        let (mut received_count, mut first_total_count) = (0, None);
        loop {
            let mut request = ApiRequest::new_get(RESOURCES_PATH)
                .with_query("startIndex", received_count)
                .with_query("pageSize", PAGE_SIZE);
            if let Some(name) = service_name {
                request = request.with_query("tagServiceName", name);
            }
            let response = self.send_read(request).await?;
            let Page { total_count, resource_list } = response.parse_json()?;
            let expected_count = *first_total_count.get_or_insert(total_count);
            if total_count != expected_count
                || resource_list.is_empty() && received_count < expected_count
            {
                return Err(Error::ListChanged {
                    request: response.request_line,
                    received_count,
                    total_count: expected_count,
                });
            }
            received_count += resource_list.len();
            // Some databases compare names case-insensitively.
            let is_in_service =
                |resource: &Resource| service_name.is_none_or(|name| *resource.service == *name);
            resource_list.into_iter().filter(is_in_service).for_each(&mut visit_resource);
            if received_count >= expected_count {
                return Ok(());
            }
        }
    }

    /// Fetches the resource with `guid`, in any service.
    pub async fn fetch_resource(&self, guid: &str) -> Result<Option<Resource>, Error> {
        if !is_valid_identifier(guid) {
            return Ok(None);
        }
        let response = self
            .send_read(ApiRequest::new_get(RESOURCES_PATH).with_query("resourceGuid", guid))
            .await?;
        Ok(response
            .parse_json::<Page>()?
            .resource_list
            .into_iter()
            .find(|resource| *resource.guid == *guid))
    }

    /// Fetches the total number of resources in all services.
    pub async fn count_resources(&self) -> Result<usize, Error> {
        Ok(self
            .send_read(ApiRequest::new_get(RESOURCES_PATH).with_query("pageSize", 1))
            .await?
            .parse_json::<Page>()?
            .total_count)
    }

    /// Fetches all tag definitions.
    pub async fn fetch_tag_definitions(&self) -> Result<Vec<TagDefinition>, Error> {
        self.send_read(ApiRequest::new_get("tags/tagdefs/")).await?.parse_json()
    }

    /// Whether a service named `name` exists.
    pub async fn has_service(&self, name: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Service {
            name: String,
        }
        if !is_valid_identifier(name) {
            return Ok(false);
        }
        // The name is sent as a query parameter, because Admin rejects a name with a slash in the
        // URL path.
        let response = self
            .send_read(ApiRequest::new_get("public/v2/api/service").with_query("serviceName", name))
            .await?;
        Ok(response.parse_json::<Vec<Service>>()?.iter().any(|service| service.name == name))
    }
}

/// Whether Admin's database can store `identifier` as a name or guid. A query for any other value
/// fails with a response that is indistinguishable from an internal error.
fn is_valid_identifier(identifier: &str) -> bool {
    (1..=255).contains(&identifier.chars().count()) && !identifier.contains('\0')
}
