//! Users, groups and memberships.

mod groups;
mod model;
mod role_assignment;
mod roles;
mod search;
mod user_reads;
mod user_store;
mod user_writes;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use self::model::{Group, User};
use super::table::Table;

/// The logins of a new installation. The password of each is its name.
pub(crate) const BUILT_IN_USERS: [&str; 4] =
    ["admin", "rangerusersync", "keyadmin", "rangertagsync"];

/// The placeholders that policies use for the requesting user and the resource owner. They have
/// user rows but no profiles.
pub(crate) const PLACEHOLDER_USERS: [&str; 2] = ["{USER}", "{OWNER}"];

pub(super) struct Directory {
    users: Table<User>,
    groups: Table<Group>,
    /// The name of the user that has each email address.
    email_owners: HashMap<String, String>,
    /// The version of the user store that plugins download. Only some write endpoints increment it.
    user_store_version: i64,
    /// A user store version, and the snapshot taken at the first download of that version.
    cached_user_store: Option<(i64, Value)>,
    /// The users listed in the pages of the current role reset, whose roles are not reset.
    reset_exempt_users: HashSet<String>,
}

impl Default for Directory {
    fn default() -> Self {
        let mut users = Table::default();
        let mut groups = Table::default();
        for name in BUILT_IN_USERS {
            users.upsert_row(name, User::new_built_in(name));
        }
        for name in PLACEHOLDER_USERS {
            users.upsert_row(name, User::new_placeholder(name));
        }
        groups.upsert_row("public", Group::new_public());
        Self {
            users,
            groups,
            email_owners: HashMap::new(),
            user_store_version: 1,
            cached_user_store: None,
            reset_exempt_users: HashSet::new(),
        }
    }
}

/// Whether `name` is blank or `null`. Admin silently skips rows with such a name.
fn is_blank_or_null(name: &str) -> bool {
    name.trim().is_empty() || name.eq_ignore_ascii_case("null")
}
