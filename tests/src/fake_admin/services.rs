//! Services, with only the fields that policies, tags and the user store require.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::directory::Directory;
use super::page::build_page;
use super::request::ApiRequest;
use super::response::{ApiResponse, ApiResult};
use super::table::{RowMetadata, Table};

/// The service types of a new installation.
const SERVICE_TYPES: &str = "atlas elasticsearch hbase hdfs hive kafka kms knox kudu kylin \
    nestedstructure nifi nifi-registry ozone presto schema-registry solr sqoop storm tag trino yarn";

const TAG_SERVICE_TYPE: &str = "tag";

#[derive(Default)]
pub(super) struct Services(Table<Service>);

#[derive(Deserialize)]
pub(super) struct Service {
    name: String,
    #[serde(rename = "type")]
    pub(super) service_type: String,
    #[serde(default)]
    pub(super) configs: Map<String, Value>,
    #[serde(skip, default = "Uuid::new_v4")]
    guid: Uuid,
    #[serde(rename = "tagService")]
    tag_service: Option<String>,
    #[serde(skip)]
    update_count: u64,
    #[serde(skip)]
    policy_change_count: u64,
    #[serde(skip)]
    metadata: RowMetadata,
}

impl Service {
    /// The name of the tag service that Admin links this service to: `dr_tag` for `dr_hive`, and
    /// `tag` for `hive`. `None` if this service is a tag service, or already has a `tag_service`.
    fn default_tag_service(&self) -> Option<String> {
        let name_prefix =
            self.name.rfind('_').map_or("", |separator_index| &self.name[..=separator_index]);
        (self.service_type != TAG_SERVICE_TYPE && self.tag_service.is_none())
            .then(|| format!("{name_prefix}{TAG_SERVICE_TYPE}"))
    }
}

impl Services {
    pub(super) fn find_by_name(&self, name: &str) -> Result<&Service, ApiResponse> {
        self.0.get_by_name(name).ok_or_else(|| ApiResponse::from_error_message(404, "Not found"))
    }

    /// Creates a service, and its default tag service if the tag service is missing. Returns the
    /// response body and the names of the created services, with the requested service first.
    pub(super) fn create_service(
        &mut self,
        request: &ApiRequest,
        directory: &mut Directory,
    ) -> Result<(Value, Vec<String>), ApiResponse> {
        let metadata = RowMetadata::new(request.caller.screen_name());
        let service = Service { metadata: metadata.clone(), ..request.parse_body()? };
        if self.0.get_by_name(&service.name).is_some() {
            return Err(ApiResponse::bad_request("Validation failure: duplicate service name"));
        }
        if !SERVICE_TYPES.split(' ').any(|known_type| known_type == service.service_type) {
            return Err(ApiResponse::bad_request("Validation failure: service def not found"));
        }
        if let Some(user_name) = service.configs.get("username").and_then(Value::as_str) {
            directory.ensure_user(user_name, request);
        }
        let mut service_names = vec![service.name.clone()];
        let tag_service_name = service.default_tag_service();
        let id = self.0.upsert_row(&service_names[0], service);
        if let Some(name) = tag_service_name.filter(|name| self.0.get_by_name(name).is_none()) {
            let tag_service = Service::deserialize(json!({"name": name, "type": TAG_SERVICE_TYPE}))
                .expect("a valid service");
            self.0.upsert_row(&name, Service { metadata, ..tag_service });
            service_names.push(name);
        }
        Ok((self.build_service_json(id), service_names))
    }

    /// Links the new service `name` to its default tag service, unless the request specified a tag
    /// service.
    pub(super) fn link_tag_service(&mut self, name: &str) {
        let service = self.0.get_by_name_mut(name).expect("the service was just created");
        if let Some(tag_service) = service.default_tag_service() {
            service.tag_service = Some(tag_service);
            service.update_count = 1;
            service.policy_change_count += 1;
        }
    }

    /// Increments the policy version of the service `name`, and of the services that use it as
    /// their tag service.
    pub(super) fn increment_policy_version(&mut self, name: &str) {
        for service in self.0.rows_mut() {
            if service.name == name || service.tag_service.as_deref() == Some(name) {
                service.policy_change_count += 1;
            }
        }
    }

    pub(super) fn get_service(&self, name: &str) -> ApiResult {
        self.find_by_name(name)?;
        ApiResponse::from_value(self.0.find_id(name).map(|id| self.build_service_json(id)))
    }

    pub(super) fn list_services(&self) -> ApiResult {
        ApiResponse::from_value(
            self.0.iter().map(|(id, _)| self.build_service_json(id)).collect::<Value>(),
        )
    }

    pub(super) fn list_service_page(&self, request: &ApiRequest) -> ApiResult {
        let ids: Vec<u64> = self.0.iter().map(|(id, _)| id).collect();
        let page = build_page(request, "services", Some("serviceId"), &ids, |&id| {
            self.build_service_json(id)
        })?;
        ApiResponse::from_value(page)
    }

    fn build_service_json(&self, id: u64) -> Value {
        let service = self.0.get_by_id(id);
        let mut configs = service.configs.clone();
        configs.entry("password").and_modify(|password| *password = "*****".into());
        service.metadata.add_to_model(json!({
            "id": id, "guid": service.guid.to_string(), "type": service.service_type, "name": service.name,
            "displayName": service.name, "tagService": service.tag_service, "configs": configs,
            "version": service.update_count + 1, "policyVersion": service.policy_change_count + 1,
        }))
    }
}
