//! The endpoints that store and list policies.

use serde_json::{Value, json};
use uuid::Uuid;

use super::normalize::{compute_signature, iter_principals, normalize_policy, to_sorted_set};
use super::{PolicyApi, UniqueKey, build_validation_error, defaults};
use crate::fake_admin::page::build_page;
use crate::fake_admin::response::{ApiResponse, ApiResult, ErrorCode, remove_empty_fields};
use crate::fake_admin::table::RowMetadata;
use crate::json::as_text;

/// The fields that are unique within a service and zone, each with Admin's error code for a
/// duplicate.
const UNIQUE_FIELDS: [(&str, Option<u16>); 3] =
    [("name", Some(3006)), ("resourceSignature", Some(3010)), ("guid", None)];

/// Returns `policy` as a list entry. Admin serves lists from the cache that plugins download, which
/// omits the signature, the authors and the timestamps.
fn build_list_entry(policy: &&Value) -> Value {
    let mut policy = (*policy).clone();
    for field in ["resourceSignature", "createdBy", "updatedBy", "createTime", "updateTime"] {
        policy[field] = Value::Null;
    }
    remove_empty_fields(policy)
}

impl PolicyApi<'_> {
    pub(in crate::fake_admin) fn list_policy_page(&self) -> ApiResult {
        ApiResponse::from_value(self.build_policy_page(
            self.request.get_parameter("serviceName"),
            self.is_flag_set("fetchZoneAndUnzonePolicies"),
        )?)
    }

    pub(super) fn list_policies(&self) -> ApiResult {
        let service_name = self.request.get_parameter("serviceName");
        let includes_zones = self.is_flag_set("fetchZoneAndUnzonePolicies");
        ApiResponse::from_value(&self.build_policy_page(service_name, includes_zones)?["policies"])
    }

    pub(super) fn list_unzoned_policies(&self, service_name: &str) -> ApiResult {
        self.services
            .find_by_name(service_name)
            .map_err(|_| ApiResponse::bad_request("service does not exist"))?;
        ApiResponse::from_value(&self.build_policy_page(Some(service_name), false)?["policies"])
    }

    fn build_policy_page(
        &self,
        service_name: Option<&str>,
        includes_zones: bool,
    ) -> Result<Value, ApiResponse> {
        let is_listed = |policy: &&Value| {
            service_name.is_none_or(|name| policy["service"] == name)
                && (includes_zones || policy["zoneName"].is_null())
        };
        build_page(
            self.request,
            "policies",
            None,
            &Vec::from_iter(self.store.policies.values().filter(is_listed)),
            build_list_entry,
        )
    }

    pub(super) fn get_policy_by_field(
        &self,
        service_name: &str,
        field: &'static str,
        value: &str,
    ) -> ApiResult {
        let unique_key = UniqueKey {
            service_name: service_name.into(),
            zone_name: String::new(),
            field,
            value: value.into(),
        };
        let id = self.store.unique_index.get(&unique_key);
        let id = id.ok_or_else(|| ApiResponse::from_error_message(404, "Not found"))?;
        ApiResponse::from_value(&self.store.policies[id])
    }

    pub(super) fn find_policy(&self, id: &str) -> Result<(u64, &Value), ApiResponse> {
        let id = id.parse().map_err(|_| ApiResponse::from_status(404))?;
        let build_not_found_error = || {
            ApiResponse::from_object_error(ErrorCode::NotFound, "Data Not Found for given Id", id)
        };
        Ok((id, self.store.policies.get(&id).ok_or_else(build_not_found_error)?))
    }

    pub(super) fn update_policy(&mut self, id: &str) -> ApiResult {
        let policy: Value = self.request.parse_body()?;
        let (id, _) = self.find_policy(id)?;
        if !policy["id"].is_null() && policy["id"] != id {
            return Err(ApiResponse::from_error_message(400, "policyID mismatch"));
        }
        self.save_policy(Some(id), policy).and_then(ApiResponse::from_value)
    }

    pub(super) fn delete_policy(&mut self, id: &str) -> ApiResult {
        self.remove_policy(self.find_policy(id)?.0);
        Ok(ApiResponse::from_status(204))
    }

    pub(super) fn remove_policy(&mut self, id: u64) {
        let policy = self.store.policies.remove(&id).expect("the policy exists");
        for (field, _) in UNIQUE_FIELDS {
            self.store.unique_index.remove(&UniqueKey::from_policy(&policy, field));
        }
        self.services.increment_policy_version(as_text(&policy["service"]));
    }

    /// Returns `policy` as it would be stored, without its id and metadata.
    pub(super) fn prepare_for_storage(&self, policy: Value) -> Result<Value, ApiResponse> {
        let service = self.services.find_by_name(as_text(&policy["service"]));
        let service_type =
            &service.map_err(|_| build_validation_error(3007, "no such service"))?.service_type;
        let policy = normalize_policy(policy, &defaults::list_access_types(service_type));
        let mut policy = policy.map_err(|access_type| {
            build_validation_error(3022, &format!("Invalid access type {access_type}"))
        })?;
        policy["serviceType"] = service_type.as_str().into();
        policy["resourceSignature"] = compute_signature(&policy).into();
        Ok(policy)
    }

    pub(super) fn save_policy(
        &mut self,
        id: Option<u64>,
        mut policy: Value,
    ) -> Result<Value, ApiResponse> {
        let old_policy = id.map_or(Value::Null, |id| self.store.policies[&id].clone());
        if as_text(&policy["guid"]).is_empty() {
            policy["guid"] =
                old_policy["guid"].as_str().map_or(Uuid::new_v4().to_string(), String::from).into();
        }
        let policy = self.prepare_for_storage(policy)?;
        for (field, error_code) in [("service", 3027), ("policyType", 3028), ("zoneName", 3032)] {
            if id.is_some() && old_policy[field] != policy[field] {
                return Err(build_validation_error(error_code, &format!("{field} cannot change")));
            }
        }
        self.validate_policy(id, &policy)?;
        self.resolve_principals(&policy)?;

        let id = match id {
            Some(id) => {
                self.remove_policy(id);
                id
            }
            None => {
                self.services.increment_policy_version(as_text(&policy["service"]));
                self.store.last_id += 1;
                self.store.last_id
            }
        };
        let is_enabled = policy["isEnabled"].clone();
        let mut response_policy =
            RowMetadata::new(self.request.caller.screen_name()).add_to_model(policy);
        response_policy["id"] = id.into();
        response_policy["isEnabled"] = is_enabled;
        response_policy["version"] = (old_policy["version"].as_u64().unwrap_or(0) + 1).into();
        let mut stored_policy = response_policy.clone();
        stored_policy["policyLabels"] = json!(to_sorted_set(&response_policy["policyLabels"]));
        self.store.unique_index.extend(
            UNIQUE_FIELDS.map(|(field, _)| (UniqueKey::from_policy(&stored_policy, field), id)),
        );
        self.store.policies.insert(id, remove_empty_fields(stored_policy));
        Ok(response_policy)
    }

    fn validate_policy(&self, id: Option<u64>, policy: &Value) -> Result<(), ApiResponse> {
        if let Some(zone_name) = policy["zoneName"].as_str() {
            let zone = self
                .find_zone(zone_name)
                .map_err(|_| build_validation_error(3033, "no such zone"))?;
            if !super::zones::list_zone_services(zone).contains(as_text(&policy["service"])) {
                return Err(build_validation_error(3048, "the service is not in the zone"));
            }
        }
        let has_denies =
            ["denyPolicyItems", "denyExceptions"].iter().any(|field| !policy[field].is_null());
        if has_denies && policy["isDenyAllElse"] == true {
            return Err(build_validation_error(
                3049,
                "deny items are not supported with isDenyAllElse",
            ));
        }
        for (field, error_code) in UNIQUE_FIELDS {
            let existing_id =
                self.store.unique_index.get(&UniqueKey::from_policy(policy, field)).copied();
            if existing_id.is_some() && existing_id != id {
                return Err(match error_code {
                    Some(error_code) => build_validation_error(
                        error_code,
                        &format!("Another policy has this {field}"),
                    ),
                    None => ApiResponse::bad_request("duplicate key in the database"),
                });
            }
        }
        Ok(())
    }

    /// Creates the missing principals of `policy` if the request sets `createPrincipalsIfAbsent`,
    /// and otherwise rejects the request if one is missing.
    fn resolve_principals(&mut self, policy: &Value) -> Result<(), ApiResponse> {
        for kind in ["users", "groups", "roles"] {
            if self.is_flag_set("createPrincipalsIfAbsent") {
                self.create_missing_principals(kind, iter_principals(policy, kind));
            }
            if let Some(principal_name) =
                self.find_missing_principal(kind, iter_principals(policy, kind))
            {
                return Err(ApiResponse::from_error_message(
                    400,
                    &format!("{principal_name} does not exist in ranger admin"),
                ));
            }
        }
        Ok(())
    }
}
