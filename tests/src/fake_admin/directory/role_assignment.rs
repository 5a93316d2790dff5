//! The endpoint that assigns user roles by rule.

use indexmap::IndexMap;
use serde::Deserialize;

use super::Directory;
use super::roles::{self, USER};
use crate::fake_admin::lenient::deserialize_or_default;
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult, ErrorCode};

/// Maps a user or group name to a role. Order matters, because the first matching group takes
/// precedence.
type RoleRules = IndexMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RoleAssignmentRequest {
    users: Vec<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    user_role_assignments: RoleRules,
    #[serde(deserialize_with = "deserialize_or_default")]
    group_role_assignments: RoleRules,
    #[serde(deserialize_with = "deserialize_or_default")]
    white_list_user_role_assignments: RoleRules,
    #[serde(deserialize_with = "deserialize_or_default")]
    white_list_group_role_assignments: RoleRules,
    is_reset: bool,
    is_last_page: bool,
}

impl RoleAssignmentRequest {
    fn resolve_role(&self, user_name: &str, group_names: &[&str]) -> &str {
        let whitelist_rules =
            (&self.white_list_user_role_assignments, &self.white_list_group_role_assignments);
        let regular_rules = (&self.user_role_assignments, &self.group_role_assignments);
        let role =
            [whitelist_rules, regular_rules].into_iter().find_map(|(user_rules, group_rules)| {
                let find_group_rule =
                    || group_rules.iter().find(|(group, _)| group_names.contains(&group.as_str()));
                user_rules.get(user_name).or_else(|| find_group_rule().map(|(_, role)| role))
            });
        role.map_or(USER, String::as_str)
    }
}

impl Directory {
    /// Assigns roles by the rules in `request`, in one transaction. The user store version is not
    /// incremented.
    pub(in crate::fake_admin) fn assign_roles(&mut self, request: &ApiRequest) -> ApiResult {
        let assignment_request: RoleAssignmentRequest = request.parse_body()?;
        let listed_users =
            assignment_request.users.iter().filter_map(|name| self.users.get_by_name(name));
        let mut new_roles_by_user: IndexMap<String, Vec<String>> = IndexMap::new();
        for user in listed_users.filter(|user| user.is_external()) {
            let role = assignment_request.resolve_role(&user.name, &self.list_group_names(user));
            if user.has_role(role) {
                continue;
            }
            if !roles::is_known(role) {
                return Err(ApiResponse::from_error_code(
                    ErrorCode::InvalidInput,
                    "Invalid user role",
                ));
            }
            let new_roles = vec![role.to_owned()];
            if !roles::can_manage_roles(request, &new_roles) {
                return Err(ApiResponse::operation_denied());
            }
            new_roles_by_user.insert(user.name.clone(), new_roles);
        }
        if assignment_request.is_reset {
            self.reset_exempt_users.extend(assignment_request.users);
        }
        if assignment_request.is_reset && assignment_request.is_last_page {
            let reset_exempt_users = std::mem::take(&mut self.reset_exempt_users);
            for (_, user) in self.users.iter() {
                if user.is_external()
                    && user.roles != [USER]
                    && !reset_exempt_users.contains(&user.name)
                {
                    new_roles_by_user.insert(user.name.clone(), vec![USER.to_owned()]);
                }
            }
        }
        for (name, new_roles) in &new_roles_by_user {
            self.users.get_by_name_mut(name).expect("the user exists").roles.clone_from(new_roles);
        }
        ApiResponse::from_value(new_roles_by_user.keys().collect::<Vec<_>>())
    }
}
