//! Resets a real Admin to the state of a new installation.

use serde_json::{Value, json};

use super::Admin;
use super::api::{ADMIN_LOGIN, SERVICES_PATH};
use crate::fake_admin::{BUILT_IN_USERS, PLACEHOLDER_USERS};
use crate::json::{as_items, as_text};

const ROLES_PATH: &str = "/service/public/v2/api/roles";
const ZONES_PATH: &str = "/service/public/v2/api/zones";
const TAG_IMPORT_PATH: &str = "/service/tags/importservicetags/";

impl Admin {
    /// Deletes everything that a new installation does not have.
    #[track_caller]
    pub(super) fn delete_all_data(&self) {
        for zone in as_items(&self.get_json(ZONES_PATH)) {
            self.delete_path(&format!("{ZONES_PATH}/{}", zone["id"]));
        }
        self.delete_services_and_tags();
        self.delete_roles();

        let mut users = self.fetch_all_pages("/service/xusers/lookup/users?", "vXStrings");
        users.retain(|user| {
            let user_name = as_text(&user["value"]);
            !BUILT_IN_USERS.contains(&user_name) && !PLACEHOLDER_USERS.contains(&user_name)
        });
        self.delete_principals("users", &users);
        let mut groups = self.fetch_all_pages("/service/xusers/lookup/groups?", "vXStrings");
        groups.retain(|group| group["value"] != "public");
        self.delete_principals("groups", &groups);

        let public_members = &self.get_json("/service/xusers/ugsync/groupusers")["public"];
        let membership_changes = json!([{"groupName": "public", "delUsers": public_members}]);
        self.post_json("/service/xusers/ugsync/groupusers", &membership_changes);
        // This upsert also increments the user store version, which deletions do not.
        let public_group = json!({"vXGroups": [{"name": "public", "description": "public group"}]});
        self.post_json("/service/xusers/ugsync/groups", &public_group);
    }

    #[track_caller]
    fn delete_services_and_tags(&self) {
        let mut services = as_items(&self.get_json(SERVICES_PATH)).to_vec();
        // A tag service cannot be deleted while another service references it.
        services.sort_by_key(|service| service["type"] == "tag");
        for service in services {
            self.put_json(
                TAG_IMPORT_PATH,
                &json!({"op": "replace", "serviceName": service["name"]}),
            );
            self.delete_path(&format!("{SERVICES_PATH}/{}", service["id"]));
        }
        let fetch_rows_by_id = |path: &str| -> Value {
            let rows = self.get_json(path);
            as_items(&rows).iter().map(|row| (row["id"].to_string(), row.clone())).collect()
        };
        let tags = fetch_rows_by_id("/service/tags/tags");
        let tag_definitions = fetch_rows_by_id("/service/tags/tagdefs");
        self.put_json(
            TAG_IMPORT_PATH,
            &json!({"op": "delete", "tags": tags, "tagDefinitions": tag_definitions}),
        );
    }

    #[track_caller]
    fn delete_roles(&self) {
        let roles = self.get_json(&format!("{ROLES_PATH}?pageSize=1000000"));
        // A role cannot be deleted while it is a member of another role.
        for role in as_items(&roles).iter().filter(|role| !role["roles"].is_null()) {
            self.put_json(&format!("{ROLES_PATH}/{}", role["id"]), &json!({"name": role["name"]}));
        }
        for role in as_items(&roles) {
            self.delete_path(&format!("{ROLES_PATH}/{}", role["id"]));
        }
    }

    /// Deletes the principals in `names`. `kind` is `users` or `groups`.
    #[track_caller]
    fn delete_principals(&self, kind: &str, names: &[Value]) {
        // Each request is one transaction, which gets slower with every deleted row.
        for batch in names.chunks(20) {
            let path = format!("/service/xusers/secure/{kind}/delete?forceDelete=true");
            self.send_expecting_success(
                ADMIN_LOGIN,
                "DELETE",
                &path,
                Some(&json!({"vXStrings": batch})),
            );
        }
    }
}
