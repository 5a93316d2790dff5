//! Matches source policies to target policies by scope, guid and name.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use ranger_client::policies::Policy;

use super::identifiers::derive_fallback_guid;
use super::rules::compute_scope_key;

/// Returns, for each of `desired_policies`, the index of its match in `current_policies`.
///
/// An enabled policy with the same scope has the highest priority, since Admin would reject a
/// second enabled policy with that scope. As a result, no write depends on a scope being released;
/// only names and guids can conflict.
pub fn match_policies(
    desired_policies: &[Policy],
    current_policies: &[Policy],
) -> Vec<Option<usize>> {
    let mut matcher = PolicyMatcher {
        desired_policies,
        current_policies,
        matches: vec![None; desired_policies.len()],
    };
    let build_key = |policy: &Policy, identifier: &str| {
        Some((policy.zone_name.clone(), policy.policy_type, identifier.to_owned()))
    };
    let build_guid_key = |policy: &Policy| build_key(policy, &policy.guid);
    let build_name_key = |policy: &Policy| build_key(policy, &policy.name);
    matcher.match_by_key(compute_enabled_scope_key, compute_enabled_scope_key);
    matcher.match_by_key(|policy| build_key(policy, &derive_fallback_guid(policy)), build_guid_key);
    matcher.match_by_key(build_guid_key, build_guid_key);
    matcher.match_by_key(build_name_key, build_name_key);
    matcher.matches
}

struct PolicyMatcher<'a> {
    desired_policies: &'a [Policy],
    current_policies: &'a [Policy],
    /// For each of `desired_policies`, the index of its match in `current_policies`, if it has been
    /// matched.
    matches: Vec<Option<usize>>,
}

impl PolicyMatcher<'_> {
    /// Matches the unmatched policies whose keys are equal. A `None` key never matches.
    fn match_by_key<K: Hash + Eq>(
        &mut self,
        build_desired_key: impl Fn(&Policy) -> Option<K>,
        build_current_key: impl Fn(&Policy) -> Option<K>,
    ) {
        let matched_indexes: HashSet<usize> = self.matches.iter().flatten().copied().collect();
        let mut unmatched_index_by_key: HashMap<K, usize> = (self
            .current_policies
            .iter()
            .enumerate())
        .filter(|(index, _)| !matched_indexes.contains(index))
        .filter_map(|(index, current_policy)| Some((build_current_key(current_policy)?, index)))
        .collect();
        for (desired_policy, matched_index) in self.desired_policies.iter().zip(&mut self.matches) {
            if matched_index.is_none() {
                *matched_index = build_desired_key(desired_policy)
                    .and_then(|key| unmatched_index_by_key.remove(&key));
            }
        }
    }
}

fn compute_enabled_scope_key(policy: &Policy) -> Option<String> {
    policy.is_enabled.then(|| compute_scope_key(policy))
}

/// Returns the index pairs of the enabled `desired_policies` that have the same scope, which
/// happens if the mapping gives them the same resources.
pub fn find_scope_collisions(desired_policies: &[Policy]) -> Vec<(usize, usize)> {
    let mut first_index_by_scope = HashMap::new();
    let mut collisions = Vec::new();
    for (index, policy) in desired_policies.iter().enumerate() {
        let Some(scope_key) = compute_enabled_scope_key(policy) else { continue };
        match first_index_by_scope.entry(scope_key) {
            Entry::Occupied(entry) => collisions.push((*entry.get(), index)),
            Entry::Vacant(entry) => _ = entry.insert(index),
        }
    }
    collisions
}
