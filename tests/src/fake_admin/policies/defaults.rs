//! The default policies of a new service, which are also created in each of its zones. The fake has
//! defaults only for Hive, HDFS and tag services.

use serde_json::{Value, json};

use super::PolicyApi;
use crate::fake_admin::response::ApiResponse;

/// One line per service type: its name, followed by its access types.
const ACCESS_TYPES: &str = include_str!("../../../recorded/access-types.txt");

const HIVE_RESOURCE_HIERARCHIES: [&str; 7] = [
    "global",
    "database, table, column",
    "database, table",
    "database",
    "hiveservice",
    "database, udf",
    "url",
];

/// Returns the access types of `service_type`. A tag service has the access types of all other
/// service types, each prefixed with its service type.
pub(super) fn list_access_types(service_type: &str) -> Vec<String> {
    let mut access_types = Vec::new();
    for (line_service_type, access_type_names) in
        ACCESS_TYPES.lines().filter_map(|line| line.split_once(' '))
    {
        if service_type == "tag" {
            access_types.extend(
                access_type_names.split(' ').map(|name| format!("{line_service_type}:{name}")),
            );
        } else if line_service_type == service_type {
            access_types.extend(access_type_names.split(' ').map(str::to_owned));
        }
    }
    access_types
}

impl PolicyApi<'_> {
    pub(super) fn add_default_policies(
        &mut self,
        service_name: &str,
        zone_name: &str,
    ) -> Result<(), ApiResponse> {
        let service = self.services.find_by_name(service_name)?;
        let accesses: Value = list_access_types(&service.service_type)
            .iter()
            .map(|access_type| json!({"type": access_type}))
            .collect();
        let owner = service.configs.get("username").cloned();
        let build_wildcard_policy = |levels: &&str| {
            let build_resource = |level| {
                (level, json!({"values": ["*"], "isRecursive": matches!(level, "url" | "path")}))
            };
            json!({
                "name": format!("all - {levels}"),
                "description": format!("Policy for all - {levels}"),
                "resources": levels.split(", ").map(build_resource).collect::<Value>(),
                "policyItems": [{"accesses": accesses, "users": Vec::from_iter(&owner), "delegateAdmin": true}],
            })
        };
        let default_policies = match service.service_type.as_str() {
            "hive" => HIVE_RESOURCE_HIERARCHIES.iter().map(build_wildcard_policy).collect(),
            "hdfs" => vec![build_wildcard_policy(&"path")],
            "tag" => vec![json!({
                "name": "EXPIRES_ON",
                "description": "Policy for data with EXPIRES_ON tag",
                "resources": {"tag": {"values": ["EXPIRES_ON"]}},
                "denyPolicyItems": [{
                    "accesses": accesses, "groups": ["public"],
                    "conditions": [{"type": "accessed-after-expiry", "values": ["yes"]}],
                }],
            })],
            _ => Vec::new(),
        };
        for mut policy in default_policies {
            policy["service"] = service_name.into();
            policy["zoneName"] = zone_name.into();
            self.save_policy(None, policy)?;
        }
        Ok(())
    }
}
