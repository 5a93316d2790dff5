//! Proptest strategies that generate policies and snapshots.

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use ranger_client::policies::{
    Access, Names, Policy, PolicyItem, Role, RoleMember, Zone, ZoneServiceResources,
};

use super::model::{
    ACCESS_TYPES, SERVICE_NAME, TABLES, USERS, ZONE_TABLE, apply_write, build_mask_item,
    build_names, build_policy, build_snapshot,
};
use crate::config::SyncMethod;
use crate::plan::Write;
use crate::snapshot::Snapshot;

/// The roles whose members gain access. They can be nested in each other, including cyclically.
const ALLOW_ROLES: &[&str] = &["readers", "writers"];
/// The roles whose members lose access. They can be nested in each other, including cyclically.
const DENY_ROLES: &[&str] = &["banned", "guests"];

pub fn generate_method() -> impl Strategy<Value = SyncMethod> {
    select(&[SyncMethod::Merge, SyncMethod::Override, SyncMethod::Mirror][..])
}

fn generate_names(
    candidates: &'static [&'static str],
    count_range: std::ops::RangeInclusive<usize>,
) -> impl Strategy<Value = Names> {
    btree_set(select(candidates).prop_map(String::from), count_range)
}

fn generate_items(
    roles: &'static [&'static str],
    max_count: usize,
) -> impl Strategy<Value = Vec<PolicyItem>> {
    let fields = (
        generate_names(USERS, 1..=2),
        generate_names(roles, 0..=1),
        generate_names(ACCESS_TYPES, 1..=2),
        prop::bool::weighted(0.15),
        prop::bool::weighted(0.15),
    );
    let item =
        fields.prop_map(|(users, roles, access_types, is_public, delegate_admin)| PolicyItem {
            users: if roles.is_empty() { users } else { Names::new() },
            groups: build_names(if is_public { &["public"] } else { &[] }),
            roles,
            accesses: access_types
                .into_iter()
                .map(|kind| Access { kind, is_allowed: true })
                .collect(),
            delegate_admin,
            ..PolicyItem::default()
        });
    vec(item, 0..=max_count)
}

/// Generates a policy whose name, guid and resources come from small sets, so that every kind of
/// collision occurs.
pub fn generate_policy() -> impl Strategy<Value = Policy> {
    let item_lists = (
        generate_items(ALLOW_ROLES, 2),
        generate_items(DENY_ROLES, 1),
        generate_items(DENY_ROLES, 1),
        generate_items(ALLOW_ROLES, 1),
    );
    let masks = vec((select(USERS), select(&["MASK", "MASK_NONE"][..])), 1..3);
    let flags = [(); 4].map(|()| prop::bool::weighted(0.2));
    (0..4, 0..4, generate_names(TABLES, 1..=2), item_lists, masks, flags).prop_map(
        |(name_number, guid_number, tables, item_lists, masks, flags)| {
            let [is_disabled, is_in_zone, is_masking, is_deny_all_else] = flags;
            let (allow_items, allow_exceptions, deny_items, deny_exceptions) = item_lists;
            let tables = Vec::from_iter(tables.iter().map(String::as_str));
            let mut policy = Policy {
                guid: format!("g{guid_number}"),
                is_enabled: !is_disabled,
                zone_name: if is_in_zone { "zone" } else { "" }.into(),
                ..build_policy(&format!("p{name_number}"), &tables)
            };
            if is_masking {
                policy.policy_type = 1;
                for (user, mask_type) in masks {
                    policy.data_mask_policy_items.push(build_mask_item(&[user], mask_type));
                }
            } else if is_deny_all_else {
                policy.is_deny_all_else = true;
                policy.policy_items = allow_items;
            } else {
                policy.policy_items = allow_items;
                policy.allow_exceptions = allow_exceptions;
                policy.deny_policy_items = deny_items;
                policy.deny_exceptions = deny_exceptions;
            }
            policy
        },
    )
}

/// Generates a snapshot with up to four roles, up to one zone, and at least one policy.
pub fn generate_snapshot() -> impl Strategy<Value = Snapshot> {
    let role_specs = [(); 4].map(|()| {
        prop::option::weighted(0.8, (generate_names(USERS, 0..=2), any::<bool>(), any::<bool>()))
    });
    (vec(generate_policy(), 0..7), role_specs, any::<bool>()).prop_map(
        |(policies, role_specs, has_zone)| {
            let mut snapshot = build_snapshot([build_policy("base", &["base"])]);
            let role_names = [ALLOW_ROLES, DENY_ROLES].concat();
            for (index, role_spec) in role_specs.iter().enumerate() {
                let Some((users, is_admin, nests_sibling)) = role_spec.clone() else { continue };
                let build_member = |name: String| RoleMember { name, is_admin };
                let mut role = Role {
                    id: Some(1),
                    name: role_names[index].into(),
                    users: users.into_iter().map(build_member).collect(),
                    ..Role::default()
                };
                // The other role of `ALLOW_ROLES` or of `DENY_ROLES`.
                let sibling_index = index ^ 1;
                if nests_sibling && role_specs[sibling_index].is_some() {
                    role.roles.insert(build_member(role_names[sibling_index].into()));
                }
                snapshot.roles.push(role);
            }
            if has_zone {
                let resources = [[("table".into(), build_names(&[ZONE_TABLE]))].into()].into();
                let services = [(SERVICE_NAME.into(), ZoneServiceResources { resources })].into();
                let zone = Zone { id: Some(1), name: "zone".into(), services, ..Zone::default() };
                snapshot.zones.push(zone);
            }
            for policy in policies {
                // A policy that Admin would reject is omitted.
                _ = apply_write(&mut snapshot, &Write::CreatePolicy(policy));
            }
            snapshot
        },
    )
}
