//! Users, groups, memberships and user roles: the requests under `/service/xusers`.

mod read;
mod write;

use serde::{Deserialize, Serialize};

pub use read::{Memberships, UserFilter, UserStore};
pub use write::{AuditRecord, MemberChange};

/// A user's row. Posting a `User` replaces the stored row and clears the omitted fields, so an
/// update must start from a freshly read row. The password, which Admin masks, is not included.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The unique user name, case-sensitive.
    pub name: String,
    /// The first name, of at most 256 characters. Admin silently skips a row without a first name.
    pub first_name: Option<String>,
    /// The last name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_name: Option<String>,
    /// The email address, which must be unique among users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email_address: Option<String>,
    /// The account status: 1 for enabled, 0 for disabled.
    #[serde(default)]
    pub status: i32,
    /// The user's origin: 0 for internal, 1 for external.
    #[serde(default)]
    pub user_source: i32,
    /// The user's roles, such as `ROLE_USER`. Must not be empty in a posted row.
    #[serde(default)]
    pub user_role_list: Vec<String>,
    /// The fields shared with [`Group`].
    #[serde(flatten)]
    pub common: PrincipalFields,
}

/// A group's row. Posting a `Group` replaces the entire stored row.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// The unique group name, case-sensitive.
    pub name: String,
    /// The group type, which is 1 for a synced group.
    #[serde(default)]
    pub group_type: i32,
    /// The group's origin: 0 for internal, 1 for external.
    #[serde(default)]
    pub group_source: i32,
    /// The fields shared with [`User`].
    #[serde(flatten)]
    pub common: PrincipalFields,
}

/// The fields of both a [`User`] and a [`Group`].
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PrincipalFields {
    /// A free-text description.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The visibility: 0 for hidden, 1 or `None` for visible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_visible: Option<i32>,
    /// The type of source that syncs this row, such as `LDAP/AD`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_source: Option<String>,
    /// A serialized flat JSON object with string values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_attributes: Option<String>,
}
