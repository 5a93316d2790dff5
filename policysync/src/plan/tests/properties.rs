//! Properties that hold for any source and target.

use proptest::prelude::*;
use ranger_client::policies::{Policy, Role};

use super::engine::{AccessRequests, list_allowed_requests, list_denied_requests};
use super::model::{compute_final_state, plan_copy, simulate_cycle};
use super::strategies::{generate_method, generate_policy, generate_snapshot};
use crate::config::SyncMethod;
use crate::plan::merge::merge_policies;
use crate::plan::rules::{RuleMap, collect_rules, subtract_rules};
use crate::plan::{AccessEffect, Write};
use crate::snapshot::Snapshot;

fn find_policy(snapshot: &Snapshot, id: u64) -> Option<&Policy> {
    snapshot.policies[0].iter().find(|policy| policy.id == id)
}

/// Returns the policies without ids and versions, sorted by zone and name.
fn normalize_policies(snapshot: &Snapshot) -> Vec<Policy> {
    let mut policies: Vec<Policy> = (snapshot.policies[0].iter())
        .map(|policy| Policy { id: 0, version: 0, ..policy.clone() })
        .collect();
    policies.sort_by_key(|policy| (policy.zone_name.clone(), policy.name.clone()));
    policies
}

/// Returns the requests that any policy of `snapshot` allows, and the requests that any policy
/// denies.
fn evaluate_policies(snapshot: &Snapshot) -> (AccessRequests, AccessRequests) {
    let policies = &snapshot.policies[0];
    (
        policies.iter().flat_map(|policy| list_allowed_requests(snapshot, policy)).collect(),
        policies.iter().flat_map(|policy| list_denied_requests(snapshot, policy)).collect(),
    )
}

proptest! {
    #![proptest_config(ha_fuzz::build_seeded_config(256))]

    #[test]
    fn a_second_cycle_writes_nothing(
        source_states in [generate_snapshot(), generate_snapshot()],
        mut target_state in generate_snapshot(),
        method in generate_method(),
    ) {
        for source_state in [&source_states[0], &source_states[1], &source_states[0]] {
            target_state = compute_final_state(source_state, &target_state, method);
            let steps = plan_copy(source_state, &target_state, method).steps;
            prop_assert!(steps.is_empty(), "{steps:#?}");
        }
    }

    #[test]
    fn mirror_makes_the_target_equal_to_the_source(
        source_state in generate_snapshot(), target_state in generate_snapshot(),
    ) {
        let final_state = compute_final_state(&source_state, &target_state, SyncMethod::Mirror);
        prop_assert_eq!(normalize_policies(&final_state), normalize_policies(&source_state));
        prop_assert_eq!(evaluate_policies(&final_state), evaluate_policies(&source_state));
    }

    #[test]
    fn override_copies_each_policy_and_deletes_none(
        source_state in generate_snapshot(), target_state in generate_snapshot(),
    ) {
        let final_state = compute_final_state(&source_state, &target_state, SyncMethod::Override);
        let clear_identifiers = |policy| Policy { name: "".into(), guid: "".into(), ..policy };
        let copied_policies =
            Vec::from_iter(normalize_policies(&final_state).into_iter().map(clear_identifiers));
        for policy in normalize_policies(&source_state).into_iter().map(clear_identifiers) {
            prop_assert!(copied_policies.contains(&policy));
        }
        for old_policy in &target_state.policies[0] {
            prop_assert!(find_policy(&final_state, old_policy.id).is_some());
        }
    }

    #[test]
    fn merge_preserves_the_rules_resources_and_role_members_of_the_target(
        source_state in generate_snapshot(), target_state in generate_snapshot(),
    ) {
        let final_state = compute_final_state(&source_state, &target_state, SyncMethod::Merge);
        for old_policy in target_state.policies[0].iter().filter(|policy| policy.is_enabled) {
            let new_policy = find_policy(&final_state, old_policy.id).unwrap();
            prop_assert!(
                new_policy.is_enabled
                    && (new_policy.is_deny_all_else || !old_policy.is_deny_all_else)
            );
            let removed_rules =
                subtract_rules(&collect_rules(old_policy), &collect_rules(new_policy));
            prop_assert_eq!(removed_rules, RuleMap::new());
            prop_assert!(
                new_policy.resources["table"]
                    .values
                    .is_superset(&old_policy.resources["table"].values)
            );
        }
        for Role { name, users, .. } in &target_state.roles {
            let new_role = final_state.roles.iter().find(|role| role.name == *name).unwrap();
            for old_member in users {
                prop_assert!(new_role.users.iter().any(|member| member.name == old_member.name));
            }
        }
    }

    #[test]
    fn a_source_exception_never_overrides_a_target_deny(
        snapshot in generate_snapshot(),
        target_policy in generate_policy(),
        source_policy in generate_policy(),
    ) {
        let Policy { resources, zone_name, policy_type, .. } = target_policy.clone();
        let source_policy = Policy {
            resources, zone_name, policy_type, deny_policy_items: Vec::new(), ..source_policy
        };
        let merged_policy = merge_policies(&target_policy, &source_policy)
            .map_or(target_policy.clone(), |merge_result| merge_result.policy);
        let initially_denied_requests = list_denied_requests(&snapshot, &target_policy);
        prop_assert!(
            initially_denied_requests.is_subset(&list_denied_requests(&snapshot, &merged_policy))
        );
    }

    #[test]
    fn an_interrupted_cycle_grants_no_extra_access_and_the_next_cycle_completes_it(
        source_state in generate_snapshot(),
        target_state in generate_snapshot(),
        method in generate_method(),
    ) {
        let states = simulate_cycle(&source_state, &target_state, method);
        let final_state = states.last().unwrap();
        for interrupted_state in &states {
            // A table's zone does not depend on any one policy, so the initial and the final state
            // are evaluated with the zones of `interrupted_state`.
            let evaluate_policy_in = |snapshot: &Snapshot, id| {
                let snapshot =
                    Snapshot { zones: interrupted_state.zones.clone(), ..snapshot.clone() };
                find_policy(&snapshot, id)
                    .map(|policy| list_allowed_requests(&snapshot, policy))
                    .unwrap_or_default()
            };
            for policy in &interrupted_state.policies[0] {
                let upper_bound = &evaluate_policy_in(&target_state, policy.id)
                    | &evaluate_policy_in(final_state, policy.id);
                let allowed_requests = list_allowed_requests(interrupted_state, policy);
                prop_assert!(allowed_requests.is_subset(&upper_bound), "{policy:#?}");
            }
            let resumed_state = compute_final_state(&source_state, interrupted_state, method);
            prop_assert_eq!(resumed_state.policies[0].len(), final_state.policies[0].len());
            prop_assert_eq!(evaluate_policies(&resumed_state), evaluate_policies(final_state));
        }
    }

    #[test]
    fn every_policy_update_that_widens_access_is_marked_as_widening(
        source_state in generate_snapshot(),
        target_state in generate_snapshot(),
        method in generate_method(),
    ) {
        for step in plan_copy(&source_state, &target_state, method).steps {
            let (Write::MergePolicy(new_policy) | Write::ReplacePolicy(new_policy)) = &step.write
            else {
                continue;
            };
            let old_policy = find_policy(&target_state, new_policy.id).unwrap();
            let collect_allowed_requests = |policy| list_allowed_requests(&target_state, policy);
            let collect_denied_requests = |policy| list_denied_requests(&target_state, policy);
            let widens_access = !collect_allowed_requests(new_policy)
                .is_subset(&collect_allowed_requests(old_policy))
                || !collect_denied_requests(old_policy)
                    .is_subset(&collect_denied_requests(new_policy));
            prop_assert!(!widens_access || AccessEffect::from_diff(&step.diff).widens, "{step:#?}");
        }
    }
}
