//! Plans the writes to the roles that the copied policies and zones refer to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ranger_client::policies::{Policy, Role, RoleMember, Zone};

use super::describe::describe_field_change;
use super::result::Plan;
use super::rules::{Principal, PrincipalKind, expand_item};
use super::step::{AccessEffect, DiffLine, PlanStep, StepSubject, Write, WriteStage};
use crate::config::SyncMethod;
use crate::snapshot::Snapshot;

/// A principal's membership in a role, or its right to administer the role.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RoleGrant<'a> {
    principal: Principal<'a>,
    is_admin: bool,
}

/// A role's grants. An administrator has two entries, with and without `is_admin`, so that the
/// union and the intersection of two grant sets are also valid.
type Grants<'a> = BTreeSet<RoleGrant<'a>>;

/// The roles of the source and the target, by name.
struct RoleIndex<'a> {
    desired_roles: HashMap<&'a str, &'a Role>,
    current_roles: HashMap<&'a str, &'a Role>,
}

/// Adds the role steps to `plan`, and makes its policy and zone steps depend on their roles. Admin
/// would create a missing role without members, and a deny for such a role applies to no user.
pub fn add_role_steps<'a>(
    plan: &mut Plan,
    desired_state: &'a Snapshot,
    current_state: &'a Snapshot,
    method: SyncMethod,
) {
    let index_by_name =
        |snapshot: &'a Snapshot| snapshot.roles.iter().map(|role| (&*role.name, role)).collect();
    let role_index = RoleIndex {
        desired_roles: index_by_name(desired_state),
        current_roles: index_by_name(current_state),
    };
    for step in &mut plan.steps {
        let role_names: Vec<&str> = match &step.write {
            Write::CreatePolicy(policy)
            | Write::ReplacePolicy(policy)
            | Write::MergePolicy(policy) => {
                role_index.list_policy_roles(policy).map(|(name, _)| name).collect()
            }
            Write::CreateZone(zone) | Write::UpdateZone(zone) => list_zone_roles(zone).collect(),
            _ => continue,
        };
        let role_names = role_index.expand_nested_roles(role_names);
        step.dependencies.extend(role_names.into_iter().map(StepSubject::from_role_name));
    }

    let member_effects = role_index
        .compute_effects(desired_state.policies.iter().chain(&current_state.policies).flatten());
    let referenced_names = (desired_state.policies.iter().flatten())
        .flat_map(|policy| role_index.list_policy_roles(policy))
        .map(|(name, _)| name)
        .chain(desired_state.zones.iter().flat_map(list_zone_roles));
    let mut existing_names: BTreeSet<&str> = role_index.current_roles.keys().copied().collect();
    for role_name in role_index.expand_nested_roles(referenced_names) {
        let member_effect = member_effects.get(role_name).copied().unwrap_or(AccessEffect::WIDENS);
        match (role_index.desired_roles.get(role_name), role_index.current_roles.get(role_name)) {
            (Some(desired_role), Some(current_role)) => plan.steps.extend(build_update_steps(
                current_role,
                desired_role,
                method,
                member_effect,
            )),
            (Some(desired_role), None) => {
                // Role nesting can be cyclic. Nested roles that do not exist yet are added by a
                // later update.
                let mut initial_role = (*desired_role).clone();
                initial_role
                    .roles
                    .retain(|nested_role| existing_names.contains(&*nested_role.name));
                existing_names.insert(role_name);
                plan.steps.push(build_step(
                    WriteStage::CreateRoles,
                    None,
                    initial_role.clone(),
                    member_effect,
                ));
                plan.steps.extend(build_update_steps(
                    &initial_role,
                    desired_role,
                    SyncMethod::Override,
                    member_effect,
                ));
            }
            // The role was created between the read of the source's roles and the read of its
            // policies.
            (None, None) => plan.missing_dependencies.push(StepSubject::from_role_name(role_name)),
            (None, Some(_)) => {}
        }
    }
}

impl<'a> RoleIndex<'a> {
    /// Returns the roles that `policy` refers to, each with the effect of adding a member to it. A
    /// condition script such as `IS_IN_ROLE('staff')` also refers to a role; its effect is unknown
    /// and therefore `AccessEffect::MIXED`.
    fn list_policy_roles<'p>(
        &self,
        policy: &'p Policy,
    ) -> impl Iterator<Item = (&'p str, AccessEffect)> {
        let item_roles = (policy.all_items())
            .filter(|(_, item)| !item.roles.is_empty())
            .flat_map(|(list, item)| expand_item(list, item))
            .filter(|rule| rule.principal.kind == PrincipalKind::Role)
            .map(|rule| (rule.principal.name, rule.effect()));
        let script_roles = (policy.all_items())
            .flat_map(|(_, item)| &item.conditions)
            .chain(&policy.conditions)
            .flat_map(|condition| &condition.values)
            .flat_map(|script| script.split(['\'', '"']).skip(1))
            .filter(|token| self.desired_roles.contains_key(token))
            .map(|name| (name, AccessEffect::MIXED));
        item_roles.chain(script_roles)
    }

    /// Returns `names` and the roles that are transitively nested in them at the source, in
    /// depth-first post-order: each role follows its nested roles.
    fn expand_nested_roles<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Vec<&'n str>
    where
        'a: 'n,
    {
        let mut post_order = Vec::new();
        let mut visited_names = BTreeSet::new();
        let mut stack: Vec<_> =
            BTreeSet::from_iter(names).into_iter().rev().map(|name| (name, false)).collect();
        while let Some((name, is_expanded)) = stack.pop() {
            if is_expanded {
                post_order.push(name);
            } else if visited_names.insert(name) {
                stack.push((name, true));
                if let Some(role) = self.desired_roles.get(name) {
                    stack.extend(list_nested_roles(role).map(|nested_name| (nested_name, false)));
                }
            }
        }
        post_order
    }

    /// Computes the effect of adding a member to each role, from `policies` and from the role
    /// nesting of the source and the target.
    fn compute_effects(
        &self,
        policies: impl Iterator<Item = &'a Policy>,
    ) -> HashMap<&'a str, AccessEffect> {
        let mut worklist: Vec<_> =
            policies.flat_map(|policy| self.list_policy_roles(policy)).collect();
        let mut effects: HashMap<&str, AccessEffect> = HashMap::new();
        while let Some((name, effect)) = worklist.pop() {
            let known_effect = effects.entry(name).or_default();
            if *known_effect | effect != *known_effect {
                *known_effect = *known_effect | effect;
                for role in [self.desired_roles.get(name), self.current_roles.get(name)]
                    .into_iter()
                    .flatten()
                {
                    worklist
                        .extend(list_nested_roles(role).map(|nested_name| (nested_name, effect)));
                }
            }
        }
        effects
    }
}

fn list_nested_roles(role: &Role) -> impl Iterator<Item = &str> {
    role.roles.iter().map(|member| member.name.as_str())
}

fn list_zone_roles(zone: &Zone) -> impl Iterator<Item = &str> {
    zone.admin_roles.iter().chain(&zone.audit_roles).map(String::as_str)
}

/// Builds up to two steps that update `current_role` from `desired_role`; `member_effect` is the
/// effect of adding a member. The part of the update that narrows access precedes the policy
/// writes, and the part that widens access follows them. Thus neither an old nor a new policy
/// grants excess access through the role.
fn build_update_steps(
    current_role: &Role,
    desired_role: &Role,
    method: SyncMethod,
    member_effect: AccessEffect,
) -> Vec<PlanStep> {
    let current_grants = collect_grants(current_role);
    let desired_grants = collect_grants(desired_role);
    let final_role = match method {
        SyncMethod::Merge => replace_members(current_role, &(&current_grants | &desired_grants)),
        _ => Role { id: current_role.id, ..replace_members(desired_role, &desired_grants) },
    };
    let final_grants = collect_grants(&final_role);
    let (first_stage, intermediate_grants) = match member_effect {
        AccessEffect::WIDENS => (WriteStage::NarrowRoles, &current_grants & &final_grants),
        AccessEffect::NARROWS => (WriteStage::NarrowRoles, &current_grants | &final_grants),
        _ => (WriteStage::MixedRoles, final_grants),
    };
    let mut previous_role = replace_members(current_role, &current_grants);
    let mut steps = Vec::new();
    if intermediate_grants != current_grants {
        let intermediate_role = replace_members(&final_role, &intermediate_grants);
        steps.push(build_step(
            first_stage,
            Some(&previous_role),
            intermediate_role.clone(),
            member_effect,
        ));
        previous_role = intermediate_role;
    }
    if final_role != previous_role {
        steps.push(build_step(
            WriteStage::WidenRoles,
            Some(&previous_role),
            final_role,
            member_effect,
        ));
    }
    steps
}

fn collect_grants(role: &Role) -> Grants<'_> {
    let mut grants = Grants::new();
    for (kind, members) in [
        (PrincipalKind::User, &role.users),
        (PrincipalKind::Group, &role.groups),
        (PrincipalKind::Role, &role.roles),
    ] {
        for member in members {
            let principal = Principal { kind, name: &member.name };
            grants.insert(RoleGrant { principal, is_admin: false });
            if member.is_admin {
                grants.insert(RoleGrant { principal, is_admin: true });
            }
        }
    }
    grants
}

/// Returns `role` with the members that `grants` specify.
fn replace_members(role: &Role, grants: &Grants) -> Role {
    let collect_members = |kind: PrincipalKind| {
        let mut is_admin_by_name: BTreeMap<&str, bool> = BTreeMap::new();
        for grant in grants.iter().filter(|grant| grant.principal.kind == kind) {
            *is_admin_by_name.entry(grant.principal.name).or_default() |= grant.is_admin;
        }
        (is_admin_by_name.into_iter())
            .map(|(name, is_admin)| RoleMember { name: name.into(), is_admin })
            .collect()
    };
    Role {
        users: collect_members(PrincipalKind::User),
        groups: collect_members(PrincipalKind::Group),
        roles: collect_members(PrincipalKind::Role),
        ..role.clone()
    }
}

/// Builds the step that replaces `old_role` with `new_role`, or creates `new_role` if `old_role` is
/// `None`. `member_effect` is the effect of adding a member.
fn build_step(
    stage: WriteStage,
    old_role: Option<&Role>,
    new_role: Role,
    member_effect: AccessEffect,
) -> PlanStep {
    let old_grants = old_role.map(collect_grants).unwrap_or_default();
    let new_grants = collect_grants(&new_role);
    let describe_grant = |RoleGrant { principal, is_admin }: &RoleGrant| match is_admin {
        true => (AccessEffect::WIDENS, format!("administrator {principal}")),
        false => (member_effect, format!("member {principal}")),
    };
    let mut diff = Vec::new();
    for (effect, grant_description) in old_grants.difference(&new_grants).map(describe_grant) {
        diff.push(DiffLine::new(effect.inverse(), format!("- {grant_description}")));
    }
    for (effect, grant_description) in new_grants.difference(&old_grants).map(describe_grant) {
        diff.push(DiffLine::new(effect, format!("+ {grant_description}")));
    }
    if let Some(old_role) = old_role {
        diff.extend(describe_field_change(
            "description",
            &old_role.description,
            &new_role.description,
        ));
        diff.extend(describe_field_change("options", &old_role.options, &new_role.options));
    }
    let subject = StepSubject::from_role_name(&new_role.name);
    let dependencies = list_nested_roles(&new_role).map(StepSubject::from_role_name).collect();
    let write =
        if old_role.is_some() { Write::UpdateRole(new_role) } else { Write::CreateRole(new_role) };
    PlanStep { stage, subject, write, diff, dependencies }
}
