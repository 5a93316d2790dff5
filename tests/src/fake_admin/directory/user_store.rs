//! The user store that plugins download: the attributes of all users and groups. It is cached by
//! version, so it is stale after a write that does not increment the version.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::Directory;
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult, remove_empty_fields};

impl Directory {
    pub(in crate::fake_admin) fn download_user_store(&mut self, request: &ApiRequest) -> ApiResult {
        if !request.caller.is_admin {
            return Err(ApiResponse::from_json(400, json!({"statusCode": 400})));
        }
        let cached_store = self
            .cached_user_store
            .take()
            .filter(|(version, _)| *version == self.user_store_version);
        let current_store =
            cached_store.unwrap_or_else(|| (self.user_store_version, self.build_store()));
        let (version, store) = self.cached_user_store.insert(current_store);
        if request.get_integer_parameter("lastKnownUserStoreVersion")? == Some(*version) {
            return Ok(ApiResponse::from_status(304));
        }
        ApiResponse::from_value(store)
    }

    fn build_store(&self) -> Value {
        let (mut user_entries, mut group_entries, mut memberships) =
            (Map::new(), Map::new(), Map::new());
        for (_, user) in self.users.iter() {
            let mut user_entry =
                build_store_entry(&user.attributes, &user.sync_source, user.source);
            if let Some(address) = &user.email_address {
                user_entry.insert("_emailAddress".into(), address.as_str().into());
            }
            user_entries.insert(user.name.clone(), user_entry.into());
            if !user.group_ids.is_empty() {
                memberships.insert(user.name.clone(), self.list_group_names(user).into());
            }
        }
        for (_, group) in self.groups.iter() {
            let group_entry =
                build_store_entry(&group.other_attributes, &group.sync_source, group.source());
            group_entries.insert(group.name.clone(), group_entry.into());
        }
        let mut store = json!({
            "userStoreVersion": self.user_store_version,
            "userStoreUpdateTime": Timestamp::now().as_millisecond(),
        });
        store["userAttrMapping"] = user_entries.into();
        store["groupAttrMapping"] = group_entries.into();
        store["userGroupMapping"] = memberships.into();
        remove_empty_fields(store)
    }
}

fn build_store_entry(
    attributes: &Option<String>,
    sync_source: &Option<String>,
    principal_source: i64,
) -> Map<String, Value> {
    let parsed_attributes = attributes
        .as_deref()
        .and_then(|attributes_json| serde_json::from_str(attributes_json).ok());
    let mut entry: Map<String, Value> = parsed_attributes.unwrap_or_default();
    entry.insert("_isInternal".into(), (principal_source == 0).to_string().into());
    if let Some(sync_source) = sync_source {
        entry.insert("_syncSource".into(), sync_source.as_str().into());
    }
    entry
}
