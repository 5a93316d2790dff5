//! Requests that read and write policies, roles and zones.

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Policy, Role, Service, Zone};
use crate::request::ApiRequest;
use crate::{Admin, Error, Writer};

/// A page size at which any list fits in one page. Admin builds the entire list for each page, and
/// page offsets shift when the list changes.
const UNLIMITED_PAGE_SIZE: u32 = 1_000_000_000;

const POLICY_PATH: &str = "public/v2/api/policy";
const ROLES_PATH: &str = "public/v2/api/roles";
const ZONES_PATH: &str = "public/v2/api/zones";

impl Admin {
    /// Fetches the services visible to the user. An administrator sees all services except KMS.
    pub async fn fetch_services(&self) -> Result<Vec<Service>, Error> {
        self.fetch_list("public/v2/api/service").await
    }

    /// Fetches all roles.
    pub async fn fetch_roles(&self) -> Result<Vec<Role>, Error> {
        self.fetch_list(ROLES_PATH).await
    }

    /// Fetches all security zones.
    pub async fn fetch_zones(&self) -> Result<Vec<Zone>, Error> {
        self.fetch_list(ZONES_PATH).await
    }

    /// Fetches the policies of the service `service_name`, including disabled policies and policies
    /// in zones. Admin also returns an empty list if the service is unknown or fails to load.
    pub async fn fetch_policies(&self, service_name: &str) -> Result<Vec<Policy>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            total_count: usize,
            #[serde(default)]
            policies: Vec<Policy>,
        }
        let request = ApiRequest::new_get("plugins/policies")
            .with_query("serviceName", service_name)
            .with_query("fetchZoneAndUnzonePolicies", true)
            .with_query("pageSize", UNLIMITED_PAGE_SIZE);
        let response = self.send_read(request).await?;
        let Page { total_count, policies } = response.parse_json()?;
        if policies.len() != total_count {
            return Err(Error::ListChanged {
                request: response.request_line,
                received_count: policies.len(),
                total_count,
            });
        }
        if policies.iter().any(|policy| policy.service != service_name) {
            let reason = format!("it contains a policy of a service other than {service_name}");
            return Err(response.build_error(reason));
        }
        Ok(policies)
    }

    /// Fetches the policy `id` from Admin's database, bypassing the cache that serves lists.
    pub async fn fetch_policy(&self, id: u64) -> Result<Policy, Error> {
        self.send_read(ApiRequest::new_get(POLICY_PATH).with_segment(id)).await?.parse_json()
    }

    async fn fetch_list<T: DeserializeOwned>(&self, path: &'static str) -> Result<Vec<T>, Error> {
        let request = ApiRequest::new_get(path).with_query("pageSize", UNLIMITED_PAGE_SIZE);
        self.send_read(request).await?.parse_json()
    }
}

impl Writer<'_> {
    /// Creates `policy`. Admin also creates its missing users, groups and roles; such roles have no
    /// members.
    pub async fn create_policy(&self, policy: &Policy) -> Result<(), Error> {
        let request = ApiRequest::new_post(POLICY_PATH, policy);
        self.send_write(request.with_query("createPrincipalsIfAbsent", true)).await.map(drop)
    }

    /// Replaces the policy with the id `policy.id`, regardless of its version. Admin also creates
    /// its missing principals.
    pub async fn update_policy(&self, policy: &Policy) -> Result<(), Error> {
        let request =
            ApiRequest::new(Method::PUT, POLICY_PATH).with_segment(policy.id).with_json(policy);
        self.send_write(request.with_query("createPrincipalsIfAbsent", true)).await.map(drop)
    }

    /// Deletes the policy `id`.
    pub async fn delete_policy(&self, id: u64) -> Result<(), Error> {
        let request = ApiRequest::new(Method::DELETE, POLICY_PATH).with_segment(id);
        self.send_write(request).await.map(drop)
    }

    /// Replaces the role with the id `role.id`, or creates the role if `role.id` is `None`. Admin
    /// also creates the role's missing members.
    pub async fn save_role(&self, role: &Role) -> Result<(), Error> {
        let request = build_save_request(ROLES_PATH, role.id).with_json(role);
        self.send_write(request.with_query("createNonExistUserGroup", true)).await.map(drop)
    }

    /// Replaces the zone with the id `zone.id`, or creates the zone if `zone.id` is `None`. The
    /// zone's services and principals must exist.
    pub async fn save_zone(&self, zone: &Zone) -> Result<(), Error> {
        self.send_write(build_save_request(ZONES_PATH, zone.id).with_json(zone)).await.map(drop)
    }

    /// Creates an external user without groups, unless the user `name` exists.
    pub async fn ensure_user(&self, name: &str) -> Result<(), Error> {
        let request = ApiRequest::new_post("xusers/users/external", &json!({"name": name}));
        self.send_write(request).await.map(drop)
    }

    /// Creates an empty external group. If the group `name` exists, it loses its attributes.
    pub async fn create_group(&self, name: &str) -> Result<(), Error> {
        let group = json!({"name": name, "description": name, "groupSource": 1});
        self.send_write(ApiRequest::new_post("xusers/groups", &group)).await.map(drop)
    }
}

/// Returns a PUT request for an existing `id`, and otherwise a POST request.
fn build_save_request(path: &'static str, id: Option<u64>) -> ApiRequest {
    match id {
        Some(id) => ApiRequest::new(Method::PUT, path).with_segment(id),
        None => ApiRequest::new(Method::POST, path),
    }
}
