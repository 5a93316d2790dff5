//! User roles, and which callers may manage them.

use crate::fake_admin::request::ApiRequest;

pub(super) const USER: &str = "ROLE_USER";
pub(super) const SYS_ADMIN: &str = "ROLE_SYS_ADMIN";
pub(super) const KEY_ADMIN: &str = "ROLE_KEY_ADMIN";
const KEY_ROLES: [&str; 2] = [KEY_ADMIN, "ROLE_KEY_ADMIN_AUDITOR"];

pub(super) fn is_known(role: &str) -> bool {
    [USER, SYS_ADMIN, "ROLE_ADMIN_AUDITOR"].contains(&role) || KEY_ROLES.contains(&role)
}

/// Whether the caller may manage users that have `roles`. Among the administrators, only
/// `rangerusersync` may manage the `KEY_ROLES`.
pub(super) fn can_manage_roles(request: &ApiRequest, roles: &[String]) -> bool {
    let has_key_role = roles.iter().any(|role| KEY_ROLES.contains(&role.as_str()));
    request.caller.name == "rangerusersync" || !has_key_role
}
