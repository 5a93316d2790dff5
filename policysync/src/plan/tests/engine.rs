//! A minimal policy engine that evaluates one policy against all possible access requests.

use std::collections::BTreeSet;

use ranger_client::policies::{ItemList, Policy, PolicyItem};

use super::model::{ACCESS_TYPES, TABLES, USERS, ZONE_TABLE};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccessRequest {
    user: &'static str,
    access_type: &'static str,
    table: &'static str,
}

pub type AccessRequests = BTreeSet<AccessRequest>;

/// Returns the requests that `policy` allows, given the roles and zones of `snapshot`.
pub fn list_allowed_requests(snapshot: &Snapshot, policy: &Policy) -> AccessRequests {
    let matching_requests =
        list_matching_requests(snapshot, policy, ItemList::Allow, ItemList::AllowException);
    &matching_requests - &list_denied_requests(snapshot, policy)
}

/// Returns the requests that the deny items of `policy` match.
pub fn list_denied_requests(snapshot: &Snapshot, policy: &Policy) -> AccessRequests {
    list_matching_requests(snapshot, policy, ItemList::Deny, ItemList::DenyException)
}

/// Returns the requests that match an item of `list` and no item of `exception_list`.
fn list_matching_requests(
    snapshot: &Snapshot,
    policy: &Policy,
    list: ItemList,
    exception_list: ItemList,
) -> AccessRequests {
    let has_zone_resources = (snapshot.zones.iter())
        .flat_map(|zone| zone.services.values())
        .any(|service_resources| !service_resources.resources.is_empty());
    let is_in_scope = |table: &&str| {
        let is_table_in_zone = has_zone_resources && *table == ZONE_TABLE;
        policy.is_enabled
            && policy.zone_name.is_empty() != is_table_in_zone
            && policy.resources["table"].values.contains(*table)
    };
    let mut requests = AccessRequests::new();
    for &user in USERS {
        let user_roles = resolve_user_roles(snapshot, user);
        for &access_type in ACCESS_TYPES {
            // The only group in these tests is `public`.
            let is_match = |item: &PolicyItem| {
                (item.users.contains(user)
                    || !item.groups.is_empty()
                    || !item.roles.is_disjoint(&user_roles))
                    && item.accesses.iter().any(|access| access.kind == access_type)
            };
            if policy.get_items(list).iter().any(is_match)
                && !policy.get_items(exception_list).iter().any(is_match)
            {
                let tables = TABLES.iter().copied().filter(is_in_scope);
                requests.extend(tables.map(|table| AccessRequest { user, access_type, table }));
            }
        }
    }
    requests
}

/// Returns the roles that contain `user`, directly or through nested roles.
fn resolve_user_roles(snapshot: &Snapshot, user: &str) -> BTreeSet<String> {
    let mut user_roles = BTreeSet::new();
    // The nesting depth is at most the number of roles.
    for _ in 0..snapshot.roles.len() {
        for role in &snapshot.roles {
            if role.users.iter().any(|member| member.name == user)
                || role.roles.iter().any(|nested_role| user_roles.contains(&nested_role.name))
            {
                user_roles.insert(role.name.clone());
            }
        }
    }
    user_roles
}
