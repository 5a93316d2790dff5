//! The `policy/apply` endpoint, limited to its recorded behaviour: it merges allow items for users,
//! and ignores masking items. No program in the workspace calls this endpoint.

use serde_json::{Value, json};

use super::{PolicyApi, UniqueKey};
use crate::fake_admin::response::{ApiResponse, ApiResult};
use crate::json::as_items;

impl PolicyApi<'_> {
    pub(super) fn apply_policy(&mut self) -> ApiResult {
        let request_policy = self.prepare_for_storage(self.request.parse_body()?)?;
        let Some(&id) = self
            .store
            .unique_index
            .get(&UniqueKey::from_policy(&request_policy, "resourceSignature"))
        else {
            return self.save_policy(None, request_policy).and_then(ApiResponse::from_value);
        };
        let mut merged_policy = self.store.policies[&id].clone();
        for item in as_items(&request_policy["policyItems"]) {
            for user in as_items(&item["users"]) {
                add_user(&mut merged_policy["policyItems"], &item["accesses"], user);
                if remove_user(&mut merged_policy["denyPolicyItems"], &item["accesses"], user) {
                    add_user(&mut merged_policy["denyExceptions"], &item["accesses"], user);
                }
            }
        }
        self.save_policy(Some(id), merged_policy).and_then(ApiResponse::from_value)
    }
}

/// Adds `user` to the item in `item_list` that has exactly `accesses`, or to a new item.
fn add_user(item_list: &mut Value, accesses: &Value, user: &Value) {
    let mut items = as_items(item_list).to_vec();
    match items.iter_mut().find(|item| item["accesses"] == *accesses) {
        Some(item) => {
            item["users"] = as_items(&item["users"]).iter().chain([user]).cloned().collect()
        }
        None => items.push(json!({"accesses": accesses, "users": [user]})),
    }
    *item_list = items.into();
}

/// Removes `user` from the items in `item_list` that have exactly `accesses`, and drops items
/// without principals. Returns whether any item had `user`.
fn remove_user(item_list: &mut Value, accesses: &Value, user: &Value) -> bool {
    let was_listed = as_items(item_list)
        .iter()
        .flat_map(|item| as_items(&item["users"]))
        .any(|member| member == user);
    let mut items = as_items(item_list).to_vec();
    for item in items.iter_mut().filter(|item| item["accesses"] == *accesses) {
        item["users"] =
            as_items(&item["users"]).iter().filter(|member| *member != user).cloned().collect();
    }
    items.retain(|item| {
        ["users", "groups", "roles"].iter().any(|kind| !as_items(&item[kind]).is_empty())
    });
    *item_list = items.into();
    was_listed
}
