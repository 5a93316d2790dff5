//! Plans the policy writes of one service.

use std::collections::HashSet;

use ha_core::daemon::Removals;
use ranger_client::policies::{Policy, Zone};

use super::describe::{describe_creation, describe_deletion, describe_update, format_scope};
use super::identifiers::IdentifierAllocator;
use super::matching::{find_scope_collisions, match_policies};
use super::merge::{MergeResult, merge_policies};
use super::result::Plan;
use super::step::{AccessEffect, DiffLine, PlanStep, StepSubject, Write, WriteStage};
use super::zones::{find_zone, has_no_resources, has_service};
use crate::config::SyncMethod;

/// The inputs for planning one route.
pub struct ServicePlanner<'a> {
    /// The source service's policies, with the target's names.
    pub desired_policies: &'a [Policy],
    /// The target service's policies.
    pub current_policies: &'a [Policy],
    pub desired_zones: &'a [Zone],
    pub current_zones: &'a [Zone],
    pub method: SyncMethod,
    pub removals: Removals,
}

/// The action for one desired policy. Each index refers to [`ServicePlanner::current_policies`].
enum PolicyAction {
    Create,
    Replace(usize),
    Merge(usize, Box<MergeResult>),
    /// The policy's scope collides with that of another desired policy. The matched policy, if any,
    /// is left unchanged.
    Skip(Option<usize>),
}

impl PolicyAction {
    fn matched_index(&self) -> Option<usize> {
        match self {
            Self::Create => None,
            Self::Replace(index) | Self::Merge(index, _) => Some(*index),
            Self::Skip(matched_index) => *matched_index,
        }
    }
}

/// The policies to delete from the target service.
struct PolicyDeletions {
    indexes: Vec<usize>,
    /// Whether the method is [`SyncMethod::Mirror`] and no deletion is held.
    is_mirrored: bool,
}

impl ServicePlanner<'_> {
    /// Adds the service's steps and diagnostics to `plan`. Returns whether the service is mirrored:
    /// the plan deletes every policy that exists only in the target.
    pub fn add_policy_steps(&self, plan: &mut Plan) -> bool {
        let actions = self.select_actions(plan);
        let deletions = self.select_deletions(&actions, plan);
        let replaced_indexes = actions.iter().filter_map(|action| match action {
            PolicyAction::Replace(index) => Some(*index),
            _ => None,
        });
        let released_indexes = replaced_indexes.chain(deletions.indexes.iter().copied()).collect();
        let mut allocator = IdentifierAllocator::new(
            self.desired_policies,
            self.current_policies,
            released_indexes,
        );

        for (desired_policy, action) in self.desired_policies.iter().zip(actions) {
            let subject = StepSubject::from_policy(desired_policy);
            let mut add_conflict =
                |message| plan.conflicts.push(format!("Conflict in {subject}: {message}"));
            let matched_index = action.matched_index();
            for index in allocator.find_conflicts(desired_policy) {
                if Some(index) != matched_index {
                    let conflicting_policy = &self.current_policies[index];
                    add_conflict(format!(
                        "the target's policy {:?}, on {}, has the same name or guid and is kept",
                        conflicting_policy.name,
                        format_scope(conflicting_policy)
                    ));
                }
            }
            let (new_policy, build_write): (_, fn(Policy) -> Write) = match action {
                PolicyAction::Skip(_) => continue,
                PolicyAction::Create => {
                    (allocator.assign_identifiers(desired_policy, None), Write::CreatePolicy)
                }
                PolicyAction::Replace(index) => (
                    allocator.assign_identifiers(desired_policy, Some(index)),
                    Write::ReplacePolicy,
                ),
                PolicyAction::Merge(_, merge_result) => {
                    merge_result.conflicts.into_iter().for_each(add_conflict);
                    (merge_result.policy, Write::MergePolicy)
                }
            };
            let diff = match matched_index.map(|index| &self.current_policies[index]) {
                Some(current_policy) if *current_policy == new_policy => continue,
                Some(current_policy) => describe_update(current_policy, &new_policy),
                None => describe_creation(&new_policy),
            };
            plan.steps.push(build_step(&new_policy, diff, build_write(new_policy.clone())));
        }
        for (current_policy, renamed_policy) in allocator.into_temporary_renames() {
            let diff = describe_update(current_policy, &renamed_policy);
            let step = build_step(current_policy, diff, Write::ReplacePolicy(renamed_policy));
            plan.steps.push(PlanStep { stage: WriteStage::ReleaseIdentifiers, ..step });
        }
        plan.steps.extend(deletions.indexes.iter().map(|&index| self.build_deletion_step(index)));
        deletions.is_mirrored
    }

    /// Returns the action for each desired policy, and adds a failure to `plan` for each collision.
    fn select_actions(&self, plan: &mut Plan) -> Vec<PolicyAction> {
        let mut colliding_indexes = HashSet::new();
        for (first_index, second_index) in find_scope_collisions(self.desired_policies) {
            plan.failures.push(format!(
                "The mapping gives {} and {:?} the same scope, {}, so neither is copied",
                StepSubject::from_policy(&self.desired_policies[first_index]),
                self.desired_policies[second_index].name,
                format_scope(&self.desired_policies[first_index])
            ));
            colliding_indexes.extend([first_index, second_index]);
        }
        let select_action = |(desired_index, matched_index)| match matched_index {
            _ if colliding_indexes.contains(&desired_index) => PolicyAction::Skip(matched_index),
            None => PolicyAction::Create,
            Some(index)
                if self.method != SyncMethod::Merge || self.is_unused_zone_default(index) =>
            {
                PolicyAction::Replace(index)
            }
            Some(index) => match merge_policies(
                &self.current_policies[index],
                &self.desired_policies[desired_index],
            ) {
                Some(merge_result) => PolicyAction::Merge(index, Box::new(merge_result)),
                None => PolicyAction::Create,
            },
        };
        let matches = match_policies(self.desired_policies, self.current_policies);
        matches.into_iter().enumerate().map(select_action).collect()
    }

    /// Selects the unmatched target policies to delete, and adds held deletions to `plan`.
    fn select_deletions(&self, actions: &[PolicyAction], plan: &mut Plan) -> PolicyDeletions {
        let matched_indexes: HashSet<usize> =
            actions.iter().filter_map(PolicyAction::matched_index).collect();
        let (zone_default_indexes, target_only_indexes): (Vec<_>, Vec<_>) =
            (0..self.current_policies.len())
                .filter(|index| !matched_indexes.contains(index))
                .partition(|&index| self.is_unused_zone_default(index));
        if self.method != SyncMethod::Mirror {
            return PolicyDeletions { indexes: zone_default_indexes, is_mirrored: false };
        }
        let Some(held) = self.removals.hold(target_only_indexes.len(), self.current_policies.len())
        else {
            return PolicyDeletions {
                indexes: [zone_default_indexes, target_only_indexes].concat(),
                is_mirrored: true,
            };
        };
        let total_held = plan.held.get_or_insert_default();
        total_held.removals += held.removals;
        total_held.owned += held.owned;
        plan.held_steps
            .extend(target_only_indexes.iter().map(|&index| self.build_deletion_step(index)));
        PolicyDeletions { indexes: zone_default_indexes, is_mirrored: false }
    }

    /// Whether `current_policies[index]` is a default policy that Admin created in
    /// `WriteStage::AddZoneServices` and that has never applied. No user authored such a policy, so
    /// every method replaces or deletes it.
    fn is_unused_zone_default(&self, index: usize) -> bool {
        let Policy { version, description, zone_name, service, .. } = &self.current_policies[index];
        *version == 1
            && description.starts_with("Policy for ")
            && find_zone(self.desired_zones, zone_name)
                .is_some_and(|zone| has_service(zone, service))
            && find_zone(self.current_zones, zone_name)
                .is_some_and(|zone| has_no_resources(zone, service))
    }

    fn build_deletion_step(&self, index: usize) -> PlanStep {
        let policy = &self.current_policies[index];
        build_step(policy, describe_deletion(policy), Write::DeletePolicy(policy.id))
    }
}

/// Builds a step whose stage depends on the effect of `diff` and on whether `policy` is in a zone.
fn build_step(policy: &Policy, diff: Vec<DiffLine>, write: Write) -> PlanStep {
    let is_in_zone = !policy.zone_name.is_empty();
    let stage = match AccessEffect::from_diff(&diff) {
        AccessEffect { widens: false, .. } => WriteStage::NarrowPolicies,
        AccessEffect::MIXED if is_in_zone => WriteStage::MixedZonePolicies,
        AccessEffect::MIXED => WriteStage::MixedPolicies,
        _ if is_in_zone => WriteStage::WidenZonePolicies,
        _ => WriteStage::WidenPolicies,
    };
    let dependencies =
        if is_in_zone { vec![StepSubject::from_zone_name(&policy.zone_name)] } else { Vec::new() };
    PlanStep { stage, subject: StepSubject::from_policy(policy), write, diff, dependencies }
}
