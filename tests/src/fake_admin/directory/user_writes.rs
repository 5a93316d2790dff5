//! The endpoints that write users.

use std::collections::HashSet;
use std::sync::LazyLock;

use fancy_regex::Regex;
use serde::Deserialize;

use super::model::User;
use super::{Directory, is_blank_or_null, roles};
use crate::fake_admin::lenient::{LenientInt, deserialize_or_default};
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult, ErrorCode};
use crate::fake_admin::table::{RowMetadata, fits_column};

/// Admin's pattern is stricter than RFC 5322: at least three characters before the `@`, no `+`, and
/// a domain of two or three labels.
static EMAIL_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^\w[-.\w]+\w@\w[-\w]+\.\w[-\w]+(\.[a-z][a-z0-9]*)?$")
        .expect("the email regex is valid")
});

#[derive(Deserialize)]
struct UserBatch {
    #[serde(rename = "vXUsers", default, deserialize_with = "deserialize_or_default")]
    users: Vec<UserInput>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserInput {
    #[serde(default, deserialize_with = "deserialize_or_default")]
    name: String,
    password: Option<String>,
    first_name: Option<String>,
    last_name: Option<String>,
    email_address: Option<String>,
    description: Option<String>,
    status: Option<LenientInt>,
    is_visible: Option<LenientInt>,
    user_source: Option<LenientInt>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    user_role_list: Vec<String>,
    other_attributes: Option<String>,
    sync_source: Option<String>,
}

impl UserInput {
    /// Converts the input into a new, enabled user.
    fn into_user(self, request: &ApiRequest) -> User {
        User {
            name: self.name,
            has_profile: true,
            password: self.password,
            first_name: self.first_name,
            last_name: self.last_name,
            email_address: self.email_address.filter(|address| !address.trim().is_empty()),
            description: self.description,
            status: 1,
            is_visible: self.is_visible.map_or(1, |flag| flag.0),
            source: self.user_source.unwrap_or_default().0,
            roles: self.user_role_list,
            attributes: self.other_attributes,
            sync_source: self.sync_source,
            group_ids: Default::default(),
            metadata: RowMetadata::new(request.caller.screen_name()),
        }
    }
}

impl Directory {
    /// Creates or updates the users in `request`, each in a separate transaction. The user store
    /// version is incremented only if the entire batch succeeds.
    pub(in crate::fake_admin) fn upsert_users(&mut self, request: &ApiRequest) -> ApiResult {
        let mut stored_count = 0;
        for user_input in request.parse_body::<UserBatch>()?.users {
            if is_blank_or_null(&user_input.name)
                || user_input.first_name.as_deref().is_none_or(is_blank_or_null)
            {
                continue;
            }
            if user_input.user_role_list.is_empty()
                || !roles::can_manage_roles(request, &user_input.user_role_list)
            {
                return Err(ApiResponse::operation_denied());
            }
            let status = user_input.status.unwrap_or_default().0;
            let new_user = user_input.into_user(request);
            let existing_user =
                self.users.get_by_name(&new_user.name).filter(|user| user.has_profile);
            let upserted_user = match existing_user {
                None => User { source: 1, password: None, ..new_user },
                Some(existing_user) => User {
                    status,
                    first_name: capitalize_if_changed(
                        new_user.first_name,
                        &existing_user.first_name,
                    ),
                    last_name: capitalize_if_changed(new_user.last_name, &existing_user.last_name),
                    password: existing_user.password.clone(),
                    group_ids: existing_user.group_ids.clone(),
                    metadata: existing_user.metadata.with_update_by(request.caller.screen_name()),
                    ..new_user
                },
            };
            self.store_user(upserted_user)?;
            stored_count += 1;
        }
        self.user_store_version += i64::from(stored_count > 0);
        ApiResponse::from_value(stored_count)
    }

    /// The endpoint called by "Add New User" in Admin's web UI.
    pub(in crate::fake_admin) fn create_internal_user(
        &mut self,
        request: &ApiRequest,
    ) -> ApiResult {
        let mut user = request.parse_body::<UserInput>()?.into_user(request);
        if is_blank_or_null(&user.name) || self.users.get_by_name(&user.name).is_some() {
            return Err(ApiResponse::from_error_code(
                ErrorCode::InvalidInput,
                "The user name is blank or already exists",
            ));
        }
        user.description.get_or_insert_with(|| user.name.clone());
        let id = self.store_user(user)?;
        self.user_store_version += 1;
        let mut user_json = self.build_user_json(id, request);
        if let Some(fields) = user_json.as_object_mut() {
            fields.remove("groupIdList");
        }
        ApiResponse::from_value(user_json)
    }

    /// Creates the external user `name` if it is missing, as Admin does when a service references
    /// it.
    pub(in crate::fake_admin) fn ensure_user(&mut self, name: &str, request: &ApiRequest) {
        if self.users.get_by_name(name).is_none() {
            let metadata = RowMetadata::new(request.caller.screen_name());
            let user = User {
                has_profile: true,
                status: 1,
                source: 1,
                metadata,
                ..User::new_placeholder(name)
            };
            self.users.upsert_row(name, user);
            self.user_store_version += 1;
        }
    }

    pub(in crate::fake_admin) fn has_user(&self, name: &str) -> bool {
        self.users.get_by_name(name).is_some()
    }

    pub(in crate::fake_admin) fn create_external_user(
        &mut self,
        request: &ApiRequest,
    ) -> ApiResult {
        let user_json: serde_json::Value = request.parse_body()?;
        let name = user_json["name"].as_str().unwrap_or_default();
        if self.has_user(name) {
            return self.get_user(request, name);
        }
        self.ensure_user(name, request);
        Ok(ApiResponse::from_status(204))
    }

    pub(in crate::fake_admin) fn hide_users(&mut self, request: &ApiRequest) -> ApiResult {
        let user_names: HashSet<String> = request.parse_body()?;
        for name in &user_names {
            if let Some(user) = self.users.get_by_name_mut(name) {
                user.is_visible = 0;
                user.metadata = user.metadata.with_update_by(request.caller.screen_name());
            }
        }
        ApiResponse::from_value(user_names.len())
    }

    /// Deletes the user `name`. The user store version is not incremented, so the cached store
    /// still contains the user.
    pub(in crate::fake_admin) fn delete_user(&mut self, name: &str) -> ApiResult {
        let user = self.users.remove_by_name(name).ok_or_else(|| ApiResponse::not_found(name))?;
        if let Some(address) = user.email_address {
            self.email_owners.remove(&address);
        }
        Ok(ApiResponse::from_status(204))
    }

    fn store_user(&mut self, user: User) -> Result<u64, ApiResponse> {
        let name = user.name.clone();
        let is_valid_address = |address: &String| {
            let is_unused = self.email_owners.get(address).is_none_or(|owner| *owner == name);
            is_unused && address.is_ascii() && EMAIL_PATTERN.is_match(address).unwrap_or(false)
        };
        let is_valid = fits_column(&name, 767)
            && [&user.first_name, &user.last_name]
                .into_iter()
                .flatten()
                .all(|name| fits_column(name, 256))
            && user.roles.iter().all(|role| roles::is_known(role))
            && user.email_address.as_ref().is_none_or(is_valid_address);
        if !is_valid {
            return Err(ApiResponse::from_error_code(
                ErrorCode::CreateFailed,
                "Failed to create or update users ",
            ));
        }
        if let Some(old_address) = self
            .users
            .get_by_name(&name)
            .and_then(|existing_user| existing_user.email_address.as_ref())
        {
            self.email_owners.remove(old_address);
        }
        if let Some(address) = &user.email_address {
            self.email_owners.insert(address.clone(), name.clone());
        }
        Ok(self.users.upsert_row(&name, user))
    }
}

fn capitalize_if_changed(new_name: Option<String>, old_name: &Option<String>) -> Option<String> {
    if new_name == *old_name {
        return new_name;
    }
    let capitalize_word = |word: &str| -> String {
        let mut characters = word.chars();
        let first_letter = characters.next().into_iter().flat_map(char::to_uppercase);
        first_letter.chain(characters.flat_map(char::to_lowercase)).collect()
    };
    Some(new_name?.split(' ').map(capitalize_word).collect::<Vec<_>>().join(" "))
}
