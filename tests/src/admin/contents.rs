//! Reads an Admin's contents, in the format of the recorded `expected.json` files.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Admin;
use super::api::{SERVICES_PATH, USERSYNC_LOGIN, build_service};
use crate::fake_admin::BUILT_IN_USERS;
use crate::json::{as_items, as_text};

const AUDITS_PATH: &str = "/service/assets/ugsyncAudits";

impl Admin {
    /// Creates the service `name` with a `service_type` such as `hive`.
    #[track_caller]
    pub fn create_service(&self, name: &str, service_type: &str) {
        self.post_json(SERVICES_PATH, &build_service(name, service_type));
    }

    /// Returns `{"users": {NAME: ...}, "groups": {NAME: ...}}`, without the built-in users and
    /// groups.
    #[track_caller]
    pub fn dump_users_and_groups(&self) -> Value {
        let members_by_group = self.get_json("/service/xusers/ugsync/groupusers");
        let mut users = BTreeMap::new();
        for user in self.fetch_all_pages("/service/xusers/users?", "vXUsers") {
            let user_dump = dump_row(&user, "roles", user["userRoleList"].clone());
            users.insert(as_text(&user["name"]).to_owned(), user_dump);
        }
        let mut groups = BTreeMap::new();
        for group in self.fetch_all_pages("/service/xusers/groups?", "vXGroups") {
            let group_name = as_text(&group["name"]);
            let mut member_names: Vec<&str> =
                as_items(&members_by_group[group_name]).iter().map(as_text).collect();
            member_names.sort_unstable();
            groups.insert(group_name.to_owned(), dump_row(&group, "members", member_names.into()));
        }
        users.retain(|name, _| !BUILT_IN_USERS.contains(&name.as_str()));
        groups.remove("public");
        json!({"users": users, "groups": groups})
    }

    /// Returns `{SERVICE: [RESOURCE, ...]}` for all services except tag services. Resources are
    /// sorted by guid, and their tags by type and then by attributes.
    #[track_caller]
    pub fn dump_tags(&self) -> Value {
        let services = self.get_json(SERVICES_PATH);
        let resource_services =
            as_items(&services).iter().filter(|service| service["type"] != "tag");
        let service_names = resource_services.map(|service| as_text(&service["name"]));
        service_names
            .map(|service_name| (service_name, self.list_resources(service_name)))
            .collect()
    }

    /// Returns UserSync's audit records, oldest first.
    #[track_caller]
    pub fn list_audits(&self) -> Vec<Value> {
        let page = self.get_json(&format!(
            "{AUDITS_PATH}?startIndex={}&pageSize=100000",
            self.initial_audit_count
        ));
        as_items(&page["vxUgsyncAuditInfoList"]).to_vec()
    }

    pub(super) fn count_audits(&self) -> u64 {
        self.get_json(&format!("{AUDITS_PATH}?pageSize=1"))["totalCount"].as_u64().unwrap_or(0)
    }

    /// Returns the entry of `service_name` in [`dump_tags`](Self::dump_tags).
    #[track_caller]
    pub fn list_resources(&self, service_name: &str) -> Vec<Value> {
        let service_name = utf8_percent_encode(service_name, NON_ALPHANUMERIC);
        let path_prefix =
            format!("/service/tags/resources/paginated?tagServiceName={service_name}&");
        let mut resources = self.fetch_all_pages(&path_prefix, "resourceList");
        resources.sort_by(|left, right| as_text(&left["guid"]).cmp(as_text(&right["guid"])));
        let dump_resource = |resource: &Value| {
            let mut tags: Vec<Value> =
                as_items(&resource["associatedTags"]).iter().map(dump_tag).collect();
            tags.sort_by_cached_key(|tag| {
                (as_text(&tag["type"]).to_owned(), tag["attributes"].to_string())
            });
            let elements = &resource["resourceElements"];
            json!({"guid": resource["guid"], "resourceElements": elements, "tags": tags})
        };
        resources.iter().map(dump_resource).collect()
    }

    /// Returns the rows under `rows_field` from every page. `path_prefix` ends in `?` or `&`. The
    /// requests use UserSync's login, because no other login can list all users.
    #[track_caller]
    pub(super) fn fetch_all_pages(&self, path_prefix: &str, rows_field: &str) -> Vec<Value> {
        let mut rows = Vec::new();
        loop {
            let path = format!("{path_prefix}pageSize=200&startIndex={}", rows.len());
            let page = self.send_expecting_success(USERSYNC_LOGIN, "GET", &path, None);
            rows.extend_from_slice(as_items(&page[rows_field]));
            if as_items(&page[rows_field]).is_empty() || page["totalCount"] == rows.len() {
                return rows;
            }
        }
    }
}

/// Returns the common fields of the user or group `row`, and `extra_value` under `extra_field`.
fn dump_row(row: &Value, extra_field: &str, extra_value: Value) -> Value {
    let mut row_dump = json!({extra_field: extra_value, "visible": row["isVisible"]});
    row_dump["syncSource"] = row["syncSource"].clone();
    row_dump["otherAttributes"] = match row["otherAttributes"].as_str() {
        Some(attributes_json) => {
            serde_json::from_str(attributes_json).unwrap_or_else(|_| attributes_json.into())
        }
        None => Value::Null,
    };
    row_dump
}

fn dump_tag(tag: &Value) -> Value {
    let mut attributes = tag["attributes"].as_object().cloned().unwrap_or_default();
    attributes.sort_keys();
    let periods = as_items(&tag["validityPeriods"]);
    json!({"type": tag["type"], "attributes": attributes, "validityPeriods": periods})
}
