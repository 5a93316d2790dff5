//! The role endpoints, and checks for the principals that policies, roles and zones reference.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::PolicyApi;
use super::normalize::iter_principals;
use crate::fake_admin::page::build_page;
use crate::fake_admin::response::{ApiResponse, ApiResult, ErrorCode, remove_empty_fields};
use crate::fake_admin::table::{RowMetadata, Table};
use crate::json::{as_items, as_text};

fn iter_member_names<'a>(role: &'a Value, kind: &str) -> impl Iterator<Item = &'a str> {
    as_items(&role[kind]).iter().map(|member| as_text(&member["name"]))
}

impl PolicyApi<'_> {
    /// Whether the principal `name` exists. `kind` is `users`, `groups` or `roles`.
    fn has_principal(&self, kind: &str, name: &str) -> bool {
        match kind {
            "users" => self.directory.has_user(name),
            "groups" => self.directory.has_group(name),
            _ => self.store.roles.get_by_name(name).is_some(),
        }
    }

    /// Creates each principal in `names` that does not exist.
    pub(super) fn create_missing_principals<'n>(
        &mut self,
        kind: &str,
        names: impl Iterator<Item = &'n str>,
    ) {
        for name in names {
            match kind {
                "users" => self.directory.ensure_user(name, self.request),
                "groups" => self.directory.ensure_group(name),
                _ if self.has_principal(kind, name) => {}
                _ => {
                    let author = self.request.caller.screen_name();
                    store_row(&mut self.store.roles, json!({"name": name}), author);
                }
            }
        }
    }

    pub(super) fn find_missing_principal<'n>(
        &self,
        kind: &str,
        mut names: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        names.find(|name| !self.has_principal(kind, name))
    }

    /// Rejects the request unless every principal in `names` exists.
    pub(super) fn require_principals<'n>(
        &self,
        kind: &str,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<(), ApiResponse> {
        match self.find_missing_principal(kind, names) {
            Some(name) => Err(ApiResponse::from_error_code(
                ErrorCode::InvalidInput,
                &format!("{name} does not exist"),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn list_roles(&self) -> ApiResult {
        let mut roles: Vec<&Value> = self.store.roles.iter().map(|(_, role)| role).collect();
        roles.sort_by_key(|role| as_text(&role["name"]));
        ApiResponse::from_value(
            &build_page(self.request, "roles", None, &roles, |role| (*role).clone())?["roles"],
        )
    }

    pub(super) fn get_role(&self, name: &str) -> ApiResult {
        let role = self.store.roles.get_by_name(name);
        ApiResponse::from_value(role.ok_or_else(|| ApiResponse::bad_request("no permission"))?)
    }

    pub(super) fn save_role(&mut self, id: Option<&str>) -> ApiResult {
        let request_role: Value = self.request.parse_body()?;
        let role_name = as_text(&request_role["name"]);
        if self.store.roles.find_id(role_name).map(|id| id.to_string()).as_deref() != id {
            return Err(ApiResponse::from_error_code(
                ErrorCode::DuplicateObject,
                "another role has this name",
            ));
        }
        let fields = ["name", "description", "options", "users", "groups", "roles"];
        let mut role: Value =
            fields.iter().map(|&field| (field, request_role[field].clone())).collect();
        for kind in ["users", "groups", "roles"] {
            if self.is_flag_set("createNonExistUserGroup") {
                self.create_missing_principals(kind, iter_member_names(&request_role, kind));
            }
            self.require_principals(kind, iter_member_names(&request_role, kind))?;
            let normalize_member = |member: &Value| {
                let is_admin = member["isAdmin"] == true;
                json!({"name": member["name"], "isAdmin": is_admin})
            };
            role[kind] = as_items(&request_role[kind]).iter().map(normalize_member).collect();
        }
        let stored_role = store_row(&mut self.store.roles, role, self.request.caller.screen_name());
        for service_name in self.find_services_using_role(role_name) {
            self.services.increment_policy_version(&service_name);
        }
        ApiResponse::from_value(if id.is_some() {
            remove_metadata(stored_role)
        } else {
            stored_role
        })
    }

    pub(super) fn delete_role(&mut self, name: &str) -> ApiResult {
        self.get_role(name)?;
        if !self.find_services_using_role(name).is_empty()
            || self.find_containing_roles(name).len() > 1
        {
            return Err(ApiResponse::bad_request("the role is referenced"));
        }
        self.store.roles.remove_by_name(name);
        Ok(ApiResponse::from_status(204))
    }

    /// Returns the role `name` and every role that contains it, directly or transitively.
    fn find_containing_roles<'s>(&'s self, name: &'s str) -> BTreeSet<&'s str> {
        let mut containing_roles = BTreeSet::from([name]);
        let mut pending_roles = vec![name];
        while let Some(pending_role) = pending_roles.pop() {
            for (_, role) in self.store.roles.iter() {
                let is_parent =
                    iter_member_names(role, "roles").any(|member| member == pending_role);
                if is_parent && containing_roles.insert(as_text(&role["name"])) {
                    pending_roles.push(as_text(&role["name"]));
                }
            }
        }
        containing_roles
    }

    fn find_services_using_role(&self, role_name: &str) -> BTreeSet<String> {
        let containing_roles = self.find_containing_roles(role_name);
        let uses_role = |policy: &&Value| {
            iter_principals(policy, "roles").any(|name| containing_roles.contains(name))
        };
        self.store
            .policies
            .values()
            .filter(uses_role)
            .map(|policy| as_text(&policy["service"]).into())
            .collect()
    }
}

/// Stores the role or zone `row` in `table`, and returns it with its id and metadata.
pub(super) fn store_row(table: &mut Table<Value>, row: Value, author: &str) -> Value {
    let name = as_text(&row["name"]).to_owned();
    let mut row = RowMetadata::new(author).add_to_model(row);
    row["id"] = table.upsert_row(&name, Value::Null).into();
    table.upsert_row(&name, row.clone());
    row
}

/// Removes the authors and timestamps, which the response to an update omits.
pub(super) fn remove_metadata(mut row: Value) -> Value {
    for field in ["createdBy", "updatedBy", "createTime", "updateTime"] {
        row[field] = Value::Null;
    }
    remove_empty_fields(row)
}
