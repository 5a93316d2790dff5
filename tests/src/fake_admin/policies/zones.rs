//! The security zone endpoints. The fake treats two resources as overlapping only if they are
//! equal.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::roles::{remove_metadata, store_row};
use super::{PolicyApi, build_validation_error};
use crate::fake_admin::response::{ApiResponse, ApiResult, remove_empty_fields};
use crate::json::{as_items, as_text};

const PRINCIPAL_FIELDS: [(&str, [&str; 2]); 3] = [
    ("users", ["adminUsers", "auditUsers"]),
    ("groups", ["adminUserGroups", "auditUserGroups"]),
    ("roles", ["adminRoles", "auditRoles"]),
];

fn iter_service_entries(zone: &Value) -> impl Iterator<Item = (&String, &Value)> {
    zone["services"].as_object().into_iter().flatten()
}

/// Returns the names of the services of `zone`, including its tag services.
pub(super) fn list_zone_services(zone: &Value) -> BTreeSet<&str> {
    iter_service_entries(zone)
        .map(|(name, _)| name.as_str())
        .chain(as_items(&zone["tagServices"]).iter().map(as_text))
        .collect()
}

impl PolicyApi<'_> {
    pub(super) fn list_zones(&self) -> ApiResult {
        ApiResponse::from_value(Vec::from_iter(self.store.zones.iter().map(|(_, zone)| zone)))
    }

    pub(super) fn find_zone(&self, name: &str) -> Result<&Value, ApiResponse> {
        self.store.zones.get_by_name(name).ok_or_else(|| ApiResponse::bad_request("no such zone"))
    }

    pub(super) fn save_zone(&mut self, id: Option<&str>) -> ApiResult {
        let mut zone: Value = self.request.parse_body()?;
        let zone_name = as_text(&zone["name"]).to_owned();
        let old_zone = self.store.zones.get_by_name(&zone_name).cloned().unwrap_or_default();
        if old_zone.is_null() != id.is_none() {
            return Err(build_validation_error(3036, "another zone has this name"));
        }
        self.validate_zone(&zone)?;
        let author = &self.request.caller.name;
        let now = Timestamp::now().as_millisecond();
        for (_, service_entry) in zone["services"].as_object_mut().into_iter().flatten() {
            let build_base_info = |id| {
                json!({
                    "id": id, "createdBy": author, "updatedBy": author,
                    "createTime": now, "updateTime": now,
                })
            };
            service_entry["resourcesBaseInfo"] =
                (1..=as_items(&service_entry["resources"]).len()).map(build_base_info).collect();
            *service_entry = remove_empty_fields(service_entry.take());
        }
        let zone = store_row(&mut self.store.zones, zone, self.request.caller.screen_name());
        for service_name in list_zone_services(&zone).difference(&list_zone_services(&old_zone)) {
            // A tag service gets its default policy only when the zone is created.
            if id.is_none() || !zone["services"][service_name].is_null() {
                self.add_default_policies(service_name, &zone_name)?;
            }
        }
        self.apply_service_changes(&old_zone, &zone);
        ApiResponse::from_value(if id.is_some() { remove_metadata(zone) } else { zone })
    }

    fn validate_zone(&self, zone: &Value) -> Result<(), ApiResponse> {
        if list_zone_services(zone)
            .iter()
            .any(|service_name| self.services.find_by_name(service_name).is_err())
        {
            return Err(build_validation_error(3040, "no such service"));
        }
        for (_, other_zone) in
            self.store.zones.iter().filter(|(_, other_zone)| other_zone["name"] != zone["name"])
        {
            for (service_name, service_entry) in iter_service_entries(zone) {
                let other_resources = as_items(&other_zone["services"][service_name]["resources"]);
                if as_items(&service_entry["resources"])
                    .iter()
                    .any(|resource| other_resources.contains(resource))
                {
                    return Err(build_validation_error(3046, "Multiple zones match a resource"));
                }
            }
        }
        for (kind, fields) in PRINCIPAL_FIELDS {
            self.require_principals(
                kind,
                fields.iter().flat_map(|field| as_items(&zone[field])).map(as_text),
            )?;
        }
        Ok(())
    }

    pub(super) fn delete_zone(&mut self, name: &str) -> ApiResult {
        let old_zone = self.find_zone(name)?.clone();
        self.store.zones.remove_by_name(name);
        self.apply_service_changes(&old_zone, &Value::Null);
        Ok(ApiResponse::from_status(204))
    }

    /// Deletes the zone's policies in the services that `new_zone` no longer has, and increments
    /// the policy version of every service in `old_zone` or `new_zone`.
    fn apply_service_changes(&mut self, old_zone: &Value, new_zone: &Value) {
        let removed_services = &list_zone_services(old_zone) - &list_zone_services(new_zone);
        let is_orphaned = |policy: &Value| {
            policy["zoneName"] == old_zone["name"]
                && removed_services.contains(as_text(&policy["service"]))
        };
        let orphaned_policy_ids =
            self.store.policies.iter().filter(|(_, policy)| is_orphaned(policy)).map(|(id, _)| *id);
        for id in Vec::from_iter(orphaned_policy_ids) {
            self.remove_policy(id);
        }
        for service_name in &list_zone_services(old_zone) | &list_zone_services(new_zone) {
            self.services.increment_policy_version(service_name);
        }
    }
}
