//! Policies, roles and security zones, which reference each other, services and users.

mod apply;
mod defaults;
mod normalize;
mod roles;
mod storage;
mod zones;

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::directory::Directory;
use super::request::ApiRequest;
use super::response::{ApiResponse, ApiResult};
use super::services::Services;
use super::table::Table;
use crate::json::as_text;

/// The value of a policy field that must be unique within a service and zone.
#[derive(PartialEq, Eq, Hash)]
struct UniqueKey {
    service_name: String,
    zone_name: String,
    field: &'static str,
    value: String,
}

impl UniqueKey {
    fn from_policy(policy: &Value, field: &'static str) -> Self {
        let get_field = |name: &str| as_text(&policy[name]).to_owned();
        Self {
            service_name: get_field("service"),
            zone_name: get_field("zoneName"),
            field,
            value: get_field(field),
        }
    }
}

#[derive(Default)]
pub(super) struct Policies {
    /// Each policy by id, in the form that a GET by id returns.
    policies: BTreeMap<u64, Value>,
    last_id: u64,
    /// The id of the policy with each name, guid and resource signature.
    unique_index: HashMap<UniqueKey, u64>,
    roles: Table<Value>,
    zones: Table<Value>,
}

/// Handles one request to the policy, role, zone and service endpoints.
pub(super) struct PolicyApi<'a> {
    pub(super) store: &'a mut Policies,
    pub(super) services: &'a mut Services,
    pub(super) directory: &'a mut Directory,
    pub(super) request: &'a ApiRequest<'a>,
}

impl PolicyApi<'_> {
    /// Dispatches on `path`, the segments after `/service/public/v2/api`.
    pub(super) fn route_request(&mut self, path: &[&str]) -> ApiResult {
        match (self.request.method, path) {
            ("GET", ["service"]) => self.services.list_services(),
            ("GET", ["service", "name", name]) => self.services.get_service(name),
            ("POST", ["service"]) => self.create_service(),
            ("GET", ["service", service_name, "policy"]) => {
                self.list_unzoned_policies(service_name)
            }
            ("GET", ["service", service_name, "policy", policy_name]) => {
                self.get_policy_by_field(service_name, "name", policy_name)
            }
            ("GET", ["policy"]) => self.list_policies(),
            ("GET", ["policy", "guid", guid]) => self.get_policy_by_field(
                self.request.get_parameter("serviceName").unwrap_or_default(),
                "guid",
                guid,
            ),
            ("GET", ["policy", id]) => ApiResponse::from_value(self.find_policy(id)?.1),
            ("POST", ["policy"]) => {
                self.save_policy(None, self.request.parse_body()?).and_then(ApiResponse::from_value)
            }
            ("POST", ["policy", "apply"]) => self.apply_policy(),
            ("PUT", ["policy", id]) => self.update_policy(id),
            ("DELETE", ["policy", id]) => self.delete_policy(id),
            ("GET", ["roles"]) => self.list_roles(),
            ("GET", ["roles", "name", name]) => self.get_role(name),
            ("POST", ["roles"]) => self.save_role(None),
            ("PUT", ["roles", id]) => self.save_role(Some(id)),
            ("DELETE", ["roles", "name", name]) => self.delete_role(name),
            ("GET", ["zones"]) => self.list_zones(),
            ("GET", ["zones", "name", name]) => ApiResponse::from_value(self.find_zone(name)?),
            ("POST", ["zones"]) => self.save_zone(None),
            ("PUT", ["zones", id]) => self.save_zone(Some(id)),
            ("DELETE", ["zones", "name", name]) => self.delete_zone(name),
            _ => Err(ApiResponse::from_status(404)),
        }
    }

    fn create_service(&mut self) -> ApiResult {
        let (service_json, service_names) =
            self.services.create_service(self.request, self.directory)?;
        for service_name in &service_names {
            self.add_default_policies(service_name, "")?;
        }
        self.services.link_tag_service(&service_names[0]);
        ApiResponse::from_value(service_json)
    }

    fn is_flag_set(&self, parameter_name: &str) -> bool {
        self.request.get_parameter(parameter_name) == Some("true")
    }
}

fn build_validation_error(code: u16, reason: &str) -> ApiResponse {
    ApiResponse::bad_request(&format!("Validation failure: error code[{code}], reason[{reason}]"))
}
