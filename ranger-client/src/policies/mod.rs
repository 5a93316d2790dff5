//! Policies, and the services, roles and security zones that they refer to.
//!
//! Collections that Admin stores unordered are sets here, so `==` determines whether a write would
//! change anything.

mod policy;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use policy::{
    Access, Condition, ItemList, Mask, Policy, PolicyItem, Resource, Resources, RowFilter,
};

/// Names of users, groups, roles, services or resources.
pub type Names = BTreeSet<String>;

/// A service, without its configuration.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// The unique service name.
    pub name: String,
    /// The globally unique id, which distinguishes the service from a deleted service with the same
    /// name.
    pub guid: String,
    /// The service type, such as `hive` or `tag`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The name of the linked tag service, whose policies also apply. Empty if there is none.
    #[serde(default)]
    pub tag_service: String,
    /// A version number that increases with each change to the service's policies.
    pub policy_version: Option<u64>,
}

/// A named set of users, groups and other roles.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the fields mirror Admin's JSON")]
pub struct Role {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub name: String,
    pub description: String,
    pub options: Map<String, Value>,
    pub users: BTreeSet<RoleMember>,
    pub groups: BTreeSet<RoleMember>,
    pub roles: BTreeSet<RoleMember>,
}

/// A user, group or role in a [`Role`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleMember {
    /// The name of the user, group or role.
    pub name: String,
    /// Whether the member may modify the role.
    #[serde(default)]
    pub is_admin: bool,
}

/// A security zone: a set of resources to which only the zone's policies apply.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields mirror Admin's JSON")]
pub struct Zone {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub name: String,
    pub description: String,
    /// The resources by service name. Adding a service makes Admin create its default policies in
    /// the zone; removing one deletes its policies in the zone.
    pub services: BTreeMap<String, ZoneServiceResources>,
    /// The names of the zone's tag services. Removing a tag service deletes its policies in the
    /// zone.
    pub tag_services: Names,
    pub admin_users: Names,
    pub admin_user_groups: Names,
    pub admin_roles: Names,
    pub audit_users: Names,
    pub audit_user_groups: Names,
    pub audit_roles: Names,
}

/// The resources of one service that belong to a [`Zone`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ZoneServiceResources {
    /// Each resource maps its levels, such as `database` and `table`, to their values.
    pub resources: BTreeSet<BTreeMap<String, Names>>,
}
