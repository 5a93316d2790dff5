//! The endpoints that read users.

use serde_json::{Value, json};

use super::model::User;
use super::{Directory, roles, search};
use crate::fake_admin::page::{SearchCache, build_page};
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult, ErrorCode};

const MASKED_VALUE: &str = "*****";

fn is_visible_to_caller(user: &User, request: &ApiRequest) -> bool {
    let is_manageable = request.caller.is_admin && roles::can_manage_roles(request, &user.roles);
    is_manageable || user.name == request.caller.name
}

impl Directory {
    pub(in crate::fake_admin) fn is_valid_login(&self, name: &str, password: &str) -> bool {
        let user = self.users.get_by_name(name);
        user.is_some_and(|user| user.status == 1 && user.password.as_deref() == Some(password))
    }

    pub(in crate::fake_admin) fn is_admin(&self, name: &str) -> bool {
        self.users.get_by_name(name).is_some_and(|user| user.has_role(roles::SYS_ADMIN))
    }

    pub(in crate::fake_admin) fn list_users(
        &self,
        request: &ApiRequest,
        search_cache: &mut SearchCache,
    ) -> ApiResult {
        let visibility = request.get_integer_parameter("isVisible")?;
        let user_source = request.get_integer_parameter("userSource")?;
        let role = request.get_parameter("userRole");
        let sync_source = request.get_parameter("syncSource");
        if role.is_some_and(|role| !roles::is_known(role)) {
            return Err(ApiResponse::from_field_error(
                ErrorCode::InvalidInput,
                "Invalid value for Role",
                Some("userRole"),
            ));
        }
        let is_listed = |user: &User| {
            user.has_profile
                && is_visible_to_caller(user, request)
                && visibility.is_none_or(|visibility| user.is_visible == visibility)
                && user_source.is_none_or(|user_source| user.source == user_source)
                && role.is_none_or(|role| user.has_role(role))
                && (sync_source.is_none() || user.sync_source.as_deref() == sync_source)
        };
        let ids = search_cache.get_or_search(request, || self.find_users(request, is_listed));
        let sort_column = search::get_sort_column(request).filter(|_| request.caller.is_admin);
        let page = build_page(request, "vXUsers", sort_column, ids, |&id| {
            self.build_user_json(id, request)
        })?;
        ApiResponse::from_value(page)
    }

    pub(in crate::fake_admin) fn list_user_names(
        &self,
        request: &ApiRequest,
        search_cache: &mut SearchCache,
    ) -> ApiResult {
        let visibility = request.get_integer_parameter("isVisible")?;
        let is_listed =
            |user: &User| visibility.is_none_or(|visibility| user.is_visible == visibility);
        let ids = search_cache.get_or_search(request, || self.find_users(request, is_listed));
        let to_json = |&id: &u64| json!({"value": self.users.get_by_id(id).name});
        let mut page =
            build_page(request, "vXStrings", search::get_sort_column(request), ids, to_json)?;
        // Admin leaves both fields at 0 for this endpoint.
        page["startIndex"] = 0.into();
        page["resultSize"] = 0.into();
        ApiResponse::from_value(page)
    }

    pub(in crate::fake_admin) fn get_user(&self, request: &ApiRequest, name: &str) -> ApiResult {
        let id = self.users.find_id(name).ok_or_else(|| ApiResponse::not_found(name))?;
        if !is_visible_to_caller(self.users.get_by_id(id), request) {
            return Err(ApiResponse::from_error_message(
                403,
                "The caller is not permitted to read this user",
            ));
        }
        ApiResponse::from_value(self.build_user_json(id, request))
    }

    /// Returns only the two profile fields that identify the caller: `loginId` and `userRoleList`.
    pub(in crate::fake_admin) fn get_profile(&self, request: &ApiRequest) -> ApiResult {
        let name = &request.caller.name;
        let id = self.users.find_id(name).ok_or_else(|| ApiResponse::not_found(name))?;
        let user_json = self.build_user_json(id, request);
        ApiResponse::from_value(json!({"loginId": name, "userRoleList": user_json["userRoleList"]}))
    }

    fn find_users(&self, request: &ApiRequest, predicate: impl Fn(&User) -> bool) -> Vec<u64> {
        let users = self.users.iter().filter(|(_, user)| predicate(user));
        search::filter_by_name(request, users.map(|(id, user)| (id, user.name.as_str())))
    }

    pub(super) fn list_group_names(&self, user: &User) -> Vec<&str> {
        user.group_ids.iter().map(|&id| self.groups.get_by_id(id).name.as_str()).collect()
    }

    pub(super) fn build_user_json(&self, id: u64, request: &ApiRequest) -> Value {
        let user = self.users.get_by_id(id);
        let mut user_json = user.metadata.add_to_view(json!({
            "id": id,
            "name": user.name,
            "firstName": user.first_name,
            "lastName": user.last_name,
            "emailAddress": user.email_address.as_ref().filter(|address| address.contains('@')),
            "password": user.has_profile.then_some(MASKED_VALUE),
            "description": user.description,
            "groupIdList": user.group_ids,
            "groupNameList": self.list_group_names(user),
            "status": user.status,
            "isVisible": user.is_visible,
            "userSource": user.source,
            "userRoleList": user.roles,
            "otherAttributes": user.attributes,
            "syncSource": user.sync_source,
        }));
        if !request.caller.is_admin {
            user_json["updatedBy"] = MASKED_VALUE.into();
            user_json["userRoleList"] = json!([MASKED_VALUE]);
        }
        user_json
    }
}
