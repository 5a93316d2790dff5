//! Test data builders, and an in-memory Admin that rejects the same writes as a real Admin.

use std::sync::atomic::{AtomicU64, Ordering};

use ha_core::daemon::Removals;
use ranger_client::policies::{
    Access, Mask, Names, Policy, PolicyItem, Resource, Role, Service, Zone,
};

use crate::config::SyncMethod;
use crate::mapping::NameMapping;
use crate::plan::rules::compute_scope_key;
use crate::plan::{Plan, Write, compute_plan};
use crate::routes::{Route, Routes};
use crate::snapshot::Snapshot;

pub const SERVICE_NAME: &str = "hive";
pub const USERS: &[&str] = &["ann", "bob", "cat"];
pub const ACCESS_TYPES: &[&str] = &["select", "drop"];
pub const TABLES: &[&str] = &["a", "b", "z"];
/// The only table that a zone can contain.
pub const ZONE_TABLE: &str = "z";

static NEXT_POLICY_ID: AtomicU64 = AtomicU64::new(1);

pub fn build_names(names: &[&str]) -> Names {
    names.iter().map(|name| name.to_string()).collect()
}

/// Builds an item with the access type `select` for `users`.
pub fn build_item(users: &[&str]) -> PolicyItem {
    let accesses = [Access { kind: "select".into(), is_allowed: true }].into();
    PolicyItem { users: build_names(users), accesses, ..PolicyItem::default() }
}

pub fn build_mask_item(users: &[&str], mask_type: &str) -> PolicyItem {
    let mask = Mask { data_mask_type: mask_type.into(), ..Mask::default() };
    PolicyItem { data_mask_info: Some(mask), ..build_item(users) }
}

/// Builds an enabled policy on `tables` without items.
pub fn build_policy(name: &str, tables: &[&str]) -> Policy {
    let resource = Resource { values: build_names(tables), ..Resource::default() };
    Policy {
        guid: format!("guid of {name}"),
        name: name.into(),
        service: SERVICE_NAME.into(),
        is_enabled: true,
        resources: [("table".into(), resource)].into(),
        ..Policy::default()
    }
}

/// Builds a snapshot of one service, and assigns ids and versions to `policies` as Admin does.
pub fn build_snapshot(policies: impl IntoIterator<Item = Policy>) -> Snapshot {
    let mut snapshot = Snapshot { policies: vec![Vec::new()], ..Snapshot::default() };
    for policy in policies {
        apply_write(&mut snapshot, &Write::CreatePolicy(policy)).unwrap();
    }
    snapshot
}

/// Computes the plan that copies `SERVICE_NAME` from `source_state` to `target_state`, with an
/// empty mapping.
pub fn plan_copy(source_state: &Snapshot, target_state: &Snapshot, method: SyncMethod) -> Plan {
    let service = Service { name: SERVICE_NAME.into(), ..Service::default() };
    let route = Route { source: service.clone(), target: service, is_explicit: true };
    let routes = Routes { resolved: vec![route], ..Routes::default() };
    let desired_state =
        source_state.clone().into_desired_state(&routes.resolved, &NameMapping::default());
    compute_plan(&routes, &desired_state, target_state, method, Removals::Guarded)
}

/// Simulates one cycle. Returns the target's initial state, and its state after each write.
pub fn simulate_cycle(
    source_state: &Snapshot,
    target_state: &Snapshot,
    method: SyncMethod,
) -> Vec<Snapshot> {
    let mut states = vec![target_state.clone()];
    for is_prerequisite_pass in [true, false] {
        let mut current_state = states.last().unwrap().clone();
        for step in plan_copy(source_state, &current_state, method).steps {
            assert!(
                is_prerequisite_pass || !step.stage.is_prerequisite(),
                "a prerequisite step remains in the second plan: {step:?}"
            );
            if step.stage.is_prerequisite() == is_prerequisite_pass {
                apply_write(&mut current_state, &step.write)
                    .unwrap_or_else(|reason| panic!("{reason}: {step:?}"));
                states.push(current_state.clone());
            }
        }
    }
    states
}

/// Returns the target's state after one simulated cycle.
pub fn compute_final_state(
    source_state: &Snapshot,
    target_state: &Snapshot,
    method: SyncMethod,
) -> Snapshot {
    simulate_cycle(source_state, target_state, method).pop().unwrap()
}

/// Applies `write` to `snapshot`, or returns the reason why Admin would reject it.
pub fn apply_write(snapshot: &mut Snapshot, write: &Write) -> Result<(), &'static str> {
    match write {
        Write::CreatePolicy(policy) | Write::ReplacePolicy(policy) | Write::MergePolicy(policy) => {
            validate_policy(snapshot, policy)?;
            store_policy(&mut snapshot.policies[0], policy)?;
        }
        Write::DeletePolicy(id) => snapshot.policies[0].retain(|policy| policy.id != *id),
        Write::CreateRole(role) | Write::UpdateRole(role) => {
            if !role.roles.iter().all(|nested_role| has_role(snapshot, &nested_role.name)) {
                return Err("unknown nested role");
            }
            snapshot.roles.retain(|old_role| old_role.name != role.name);
            snapshot.roles.push(Role { id: Some(1), ..role.clone() });
        }
        Write::CreateZone(zone) | Write::UpdateZone(zone) => {
            if zone.services.is_empty() {
                snapshot.policies[0].retain(|policy| policy.zone_name.is_empty());
            } else if !is_service_in_zone(snapshot) {
                let default_policy = Policy {
                    description: "Policy for all".into(),
                    zone_name: zone.name.clone(),
                    policy_items: vec![build_item(USERS)],
                    ..build_policy("all", TABLES)
                };
                store_policy(&mut snapshot.policies[0], &default_policy)?;
            }
            snapshot.zones = vec![Zone { id: Some(1), ..zone.clone() }];
        }
    }
    Ok(())
}

fn has_role(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.roles.iter().any(|role| role.name == name)
}

fn is_service_in_zone(snapshot: &Snapshot) -> bool {
    snapshot.zones.iter().any(|zone| !zone.services.is_empty())
}

fn validate_policy(snapshot: &Snapshot, new_policy: &Policy) -> Result<(), &'static str> {
    let other_policies = (snapshot.policies[0].iter()).filter(|other_policy| {
        other_policy.id != new_policy.id && other_policy.zone_name == new_policy.zone_name
    });
    for other_policy in other_policies {
        let has_same_scope = other_policy.is_enabled
            && new_policy.is_enabled
            && compute_scope_key(other_policy) == compute_scope_key(new_policy);
        if other_policy.name == new_policy.name
            || other_policy.guid == new_policy.guid
            || has_same_scope
        {
            return Err("duplicate name, guid or scope");
        }
    }
    if !new_policy
        .all_items()
        .flat_map(|(_, item)| &item.roles)
        .all(|name| has_role(snapshot, name))
    {
        return Err("unknown role");
    }
    if !new_policy.zone_name.is_empty() && !is_service_in_zone(snapshot) {
        return Err("unknown zone");
    }
    if new_policy.is_deny_all_else
        && new_policy.deny_policy_items.len() + new_policy.deny_exceptions.len() > 0
    {
        return Err("deny items combined with is_deny_all_else");
    }
    Ok(())
}

/// Inserts `new_policy` if its id is 0, and otherwise replaces the policy with that id.
fn store_policy(policies: &mut Vec<Policy>, new_policy: &Policy) -> Result<(), &'static str> {
    match policies.iter_mut().find(|old_policy| old_policy.id == new_policy.id) {
        Some(old_policy)
            if old_policy.policy_type != new_policy.policy_type
                || old_policy.zone_name != new_policy.zone_name =>
        {
            return Err("policy type or zone changed");
        }
        Some(old_policy) => {
            *old_policy = Policy { version: old_policy.version + 1, ..new_policy.clone() }
        }
        None if new_policy.id != 0 => return Err("unknown policy id"),
        None => {
            let id = NEXT_POLICY_ID.fetch_add(1, Ordering::Relaxed);
            policies.push(Policy { id, version: 1, ..new_policy.clone() });
        }
    }
    Ok(())
}
