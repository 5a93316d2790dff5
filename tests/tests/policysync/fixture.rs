//! A source and a target Admin, and helpers that create and read their policies, roles and zones.

use std::collections::BTreeMap;

use ha_tests::{Admin, Deployment, Output};
use serde_json::{Value, json};

pub const API_PATH: &str = "/service/public/v2/api";
pub const ELECTION_NAME: &str = "ranger-policysync";

pub const OVERRIDE_SETTINGS: &[(&str, &str)] = &[("method", "override")];
pub const MIRROR_SETTINGS: &[(&str, &str)] = &[("method", "override"), ("delete.extra", "true")];

/// Two Admins. `source` has the service `prod_hive`, and `target` has the service `dr_hive`. Each
/// service has a linked tag service.
pub struct PolicySyncFixture {
    pub source: Admin,
    pub target: Admin,
}

impl PolicySyncFixture {
    pub fn new() -> Self {
        let source = Admin::new_empty();
        let target = Admin::new_empty_target();
        source.create_service("prod_hive", "hive");
        target.create_service("dr_hive", "hive");
        Self { source, target }
    }

    /// Adds both Admins and `settings` to `deployment`. The keys omit the prefix
    /// `ranger.policysync.`.
    pub fn configure_deployment(
        &self,
        deployment: Deployment,
        settings: &[(&str, &str)],
    ) -> Deployment {
        let settings =
            [("services", "prod_hive:dr_hive")].into_iter().chain(settings.iter().copied());
        deployment
            .with_settings(self.source.build_policysync_settings("source"))
            .with_settings(self.target.build_policysync_settings("dest"))
            .with_settings(settings.map(|(key, value)| (format!("ranger.policysync.{key}"), value)))
    }

    /// Runs `policysync` with `args` and HA disabled, and waits for it to exit.
    pub fn run_policysync(&self, args: &[&str], settings: &[(&str, &str)]) -> Output {
        let deployment = self.configure_deployment(Deployment::without_ha(ELECTION_NAME), settings);
        deployment.run_program("policysync", args, "id1")
    }

    /// Runs `policysync once`, asserts that it exits with `exit_code`, and returns its JSON report.
    #[track_caller]
    pub fn run_once(&self, settings: &[(&str, &str)], exit_code: i32) -> Value {
        self.run_policysync(&["once", "--format", "json"], settings)
            .expect_exit_code(exit_code)
            .parse_json()
    }

    pub fn count_target_writes(&self) -> usize {
        self.target.journal().list_writes().len()
    }
}

/// Builds a list of one `select` item. `principal_field` is `users`, `groups` or `roles`.
pub fn build_items(principal_field: &str, names: &[&str]) -> Value {
    json!([{principal_field: names, "accesses": [{"type": "select", "isAllowed": true}]}])
}

/// Builds a Hive policy on the database `name`, with the additional fields `extra_fields`.
pub fn build_policy(name: &str, extra_fields: Value) -> Value {
    let mut policy = json!({"name": name, "resources": {"database": {"values": [name]}}});
    for (field, value) in extra_fields.as_object().unwrap() {
        policy[field] = value.clone();
    }
    policy
}

pub fn build_allow_policy(name: &str, users: &[&str]) -> Value {
    build_policy(name, json!({"policyItems": build_items("users", users)}))
}

/// Creates `policy` in `service`, and returns the stored policy.
#[track_caller]
pub fn create_policy(admin: &Admin, service: &str, mut policy: Value) -> Value {
    policy["service"] = service.into();
    admin.post_json(&format!("{API_PATH}/policy?createPrincipalsIfAbsent=true"), &policy)
}

/// Sets `field` to `value` in the stored policy that has the id of `policy`.
#[track_caller]
pub fn update_policy(admin: &Admin, policy: &Value, field: &str, value: Value) {
    let path = format!("{API_PATH}/policy/{}", policy["id"]);
    let mut policy = admin.get_json(&path);
    policy[field] = value;
    admin.put_json(&format!("{path}?createPrincipalsIfAbsent=true"), &policy);
}

pub fn build_role(name: &str, users: &[&str], nested_roles: &[&str]) -> Value {
    let build_members = |names: &[&str]| {
        Value::from_iter(names.iter().map(|name| json!({"name": name, "isAdmin": false})))
    };
    json!({"name": name, "users": build_members(users), "roles": build_members(nested_roles)})
}

/// Creates `role`, and returns the stored role.
#[track_caller]
pub fn create_role(admin: &Admin, role: Value) -> Value {
    admin.post_json(&format!("{API_PATH}/roles?createNonExistUserGroup=true"), &role)
}

/// Creates the zone `name`, which contains the database `name` of `service`.
#[track_caller]
pub fn create_zone(admin: &Admin, service: &str, name: &str) {
    admin.post_json("/service/xusers/users/external", &json!({"name": "zone_admin"}));
    admin.post_json("/service/xusers/groups", &json!({"name": "auditors"}));
    let zone = json!({
        "name": name,
        "services": {service: {"resources": [{"database": [name]}]}},
        "adminUsers": ["zone_admin"],
        "auditUserGroups": ["auditors"],
    });
    admin.post_json(&format!("{API_PATH}/zones"), &zone);
}

/// Fetches the normalized policies of `service`, keyed by `name` or `zone/name`.
#[track_caller]
pub fn fetch_policies(admin: &Admin, service: &str) -> BTreeMap<String, Value> {
    let policies = admin.get_json(&format!(
        "{API_PATH}/policy?serviceName={service}&fetchZoneAndUnzonePolicies=true&pageSize=9999"
    ));
    let build_entry = |policy: &Value| {
        let prefix = policy["zoneName"].as_str().map_or(String::new(), |zone| format!("{zone}/"));
        (prefix + policy["name"].as_str().unwrap(), normalize_json(policy))
    };
    policies.as_array().unwrap().iter().map(build_entry).collect()
}

/// Removes the fields that differ between two Admins, and sorts every list that is a field's value,
/// except the `*PolicyItems` lists, in which order can be significant.
pub fn normalize_json(value: &Value) -> Value {
    const ADMIN_SPECIFIC_FIELDS: &[&str] = &[
        "id",
        "version",
        "service",
        "createdBy",
        "updatedBy",
        "createTime",
        "updateTime",
        "resourcesBaseInfo",
    ];
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(name, _)| !ADMIN_SPECIFIC_FIELDS.contains(&name.as_str()))
            .map(|(name, value)| {
                let mut value = normalize_json(value);
                if let Some(list) = value.as_array_mut()
                    && !name.ends_with("PolicyItems")
                {
                    list.sort_by_key(Value::to_string);
                }
                (name, value)
            })
            .collect(),
        Value::Array(items) => items.iter().map(normalize_json).collect(),
        scalar => scalar.clone(),
    }
}
