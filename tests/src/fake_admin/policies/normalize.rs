//! Normalizes a policy as Admin does before storing it.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::fake_admin::response::remove_empty_fields;
use crate::json::{as_items, as_text};

pub(super) const ITEM_LIST_FIELDS: [&str; 6] = [
    "policyItems",
    "denyPolicyItems",
    "allowExceptions",
    "denyExceptions",
    "dataMaskPolicyItems",
    "rowFilterPolicyItems",
];

pub(super) fn iter_policy_items(policy: &Value) -> impl Iterator<Item = &Value> {
    ITEM_LIST_FIELDS.iter().flat_map(|list_field| as_items(&policy[list_field]))
}

/// Iterates over the principals of all items of `policy`. `kind` is `users`, `groups` or `roles`.
pub(super) fn iter_principals<'a>(
    policy: &'a Value,
    kind: &'a str,
) -> impl Iterator<Item = &'a str> {
    iter_policy_items(policy).flat_map(move |item| as_items(&item[kind])).map(as_text)
}

/// Fills in defaults, and removes duplicates and empty fields. The error is the first access type
/// that is not in `access_types`.
pub(super) fn normalize_policy(
    mut policy: Value,
    access_types: &[String],
) -> Result<Value, String> {
    let defaults = json!({
        "isEnabled": true, "isAuditEnabled": true, "isDenyAllElse": false,
        "policyType": 0, "policyPriority": 0,
    });
    fill_defaults(&mut policy, defaults);
    for (_, resource) in policy["resources"].as_object_mut().into_iter().flatten() {
        fill_defaults(resource, json!({"isExcludes": false, "isRecursive": false}));
    }
    for list_field in ITEM_LIST_FIELDS {
        for item in policy[list_field].as_array_mut().into_iter().flatten() {
            let normalize_access = |access: &Value| {
                let requested_type = as_text(&access["type"]);
                let access_type =
                    access_types.iter().find(|name| name.eq_ignore_ascii_case(requested_type));
                Ok(json!({"type": access_type.ok_or(requested_type)?, "isAllowed": true}))
            };
            item["accesses"] = as_items(&item["accesses"])
                .iter()
                .map(normalize_access)
                .collect::<Result<_, String>>()?;
            for field in ["accesses", "users", "groups", "roles"] {
                item[field] =
                    IndexSet::<_>::from_iter(as_items(&item[field])).into_iter().cloned().collect();
            }
            fill_defaults(item, json!({"delegateAdmin": false}));
            *item = remove_empty_fields(item.take());
        }
    }
    Ok(remove_empty_fields(policy))
}

fn fill_defaults(object: &mut Value, defaults: Value) {
    for (field_name, default_value) in defaults.as_object().into_iter().flatten() {
        if object[field_name].is_null() {
            object[field_name] = default_value.clone();
        }
    }
}

pub(super) fn to_sorted_set(names: &Value) -> BTreeSet<&str> {
    as_items(names).iter().map(as_text).collect()
}

/// Returns the resource signature, which must be unique among enabled policies. Admin hashes the
/// same fields with a different algorithm.
pub(super) fn compute_signature(policy: &Value) -> String {
    let resources = policy["resources"].as_object().into_iter().flatten();
    let resources: BTreeMap<_, _> = resources
        .map(|(level, resource)| {
            let values = to_sorted_set(&resource["values"]);
            (level, (values, &resource["isExcludes"], &resource["isRecursive"]))
        })
        .collect();
    let other_fields =
        ["policyType", "policyPriority", "additionalResources", "validitySchedules", "conditions"];
    let guid = (policy["isEnabled"] == false).then_some(&policy["guid"]);
    let hash_input = json!([resources, other_fields.map(|field| &policy[field]), guid]).to_string();
    Uuid::new_v5(&Uuid::NAMESPACE_OID, hash_input.as_bytes()).simple().to_string()
}
