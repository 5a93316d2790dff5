//! Assigns policy names and guids, each of which must be unique within a service and zone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ranger_client::policies::Policy;
use uuid::Uuid;

use super::rules::compute_scope_key;

/// The maximum length of a fallback name's prefix, which keeps the name within Admin's limit of 255
/// characters.
const MAX_FALLBACK_PREFIX_CHARS: usize = 110;
/// The number of fallback names, counted from `(copy 1)`, among which a replaced policy's name is
/// recognized and kept.
const RECOGNIZED_FALLBACK_NAME_COUNT: usize = 100;

/// Resolves the name and guid conflicts of one service. All indexes refer to `current_policies`.
pub struct IdentifierAllocator<'a> {
    current_policies: &'a [Policy],
    /// Maps a zone name and a policy name to the policy's index.
    index_by_name: HashMap<(&'a str, &'a str), usize>,
    /// Maps a zone name and a guid to the policy's index.
    index_by_guid: HashMap<(&'a str, &'a str), usize>,
    /// The policies that the plan replaces or deletes, which releases their names and guids.
    released_indexes: HashSet<usize>,
    /// The zone and name of each desired policy, and of each fallback name assigned so far.
    reserved_names: HashSet<(&'a str, String)>,
    /// The released policies that first need a temporary name or guid, with that change applied.
    temporary_renames: BTreeMap<usize, Policy>,
}

impl<'a> IdentifierAllocator<'a> {
    pub fn new(
        desired_policies: &'a [Policy],
        current_policies: &'a [Policy],
        released_indexes: HashSet<usize>,
    ) -> Self {
        let build_index = |get_identifier: fn(&Policy) -> &str| {
            (current_policies.iter().enumerate())
                .map(|(index, policy)| ((&*policy.zone_name, get_identifier(policy)), index))
                .collect()
        };
        Self {
            current_policies,
            index_by_name: build_index(|policy| &policy.name),
            index_by_guid: build_index(|policy| &policy.guid),
            released_indexes,
            reserved_names: (desired_policies.iter())
                .map(|policy| (&*policy.zone_name, policy.name.clone()))
                .collect(),
            temporary_renames: BTreeMap::new(),
        }
    }

    fn find_by_name(&self, policy: &Policy) -> Option<usize> {
        self.index_by_name.get(&(&policy.zone_name, &policy.name)).copied()
    }

    fn find_by_guid(&self, policy: &Policy) -> Option<usize> {
        self.index_by_guid.get(&(&policy.zone_name, &policy.guid)).copied()
    }

    fn is_retained(&self, index: usize) -> bool {
        !self.released_indexes.contains(&index)
    }

    /// Returns the indexes of the policies that have the name or guid of `policy` and retain it.
    pub fn find_conflicts(&self, policy: &Policy) -> BTreeSet<usize> {
        let indexes = [self.find_by_name(policy), self.find_by_guid(policy)].into_iter().flatten();
        indexes.filter(|&index| self.is_retained(index)).collect()
    }

    /// Returns `desired_policy` with an available name and guid. If `replaced_index` is set, the
    /// result also has the id and version of the policy at that index.
    pub fn assign_identifiers(
        &mut self,
        desired_policy: &'a Policy,
        replaced_index: Option<usize>,
    ) -> Policy {
        let mut assigned_policy = desired_policy.clone();
        if self.find_by_name(desired_policy).is_some_and(|index| self.is_retained(index)) {
            assigned_policy.name = self.reserve_fallback_name(desired_policy, replaced_index);
        }
        if self.find_by_guid(desired_policy).is_some_and(|index| self.is_retained(index)) {
            assigned_policy.guid = derive_fallback_guid(desired_policy);
        }
        if let Some(index) = replaced_index {
            assigned_policy.id = self.current_policies[index].id;
            assigned_policy.version = self.current_policies[index].version;
        }
        // Change only the conflicting identifier: if the cycle is interrupted, the next cycle may
        // need the other identifier to match the policy.
        let needs_rename =
            |&index: &usize| Some(index) != replaced_index && !self.is_retained(index);
        let name_conflict_index = self.find_by_name(&assigned_policy).filter(needs_rename);
        let guid_conflict_index = self.find_by_guid(&assigned_policy).filter(needs_rename);
        if let Some(index) = name_conflict_index {
            let renamed_policy = self.get_or_insert_rename(index);
            renamed_policy.name = format!("moving {}", renamed_policy.id);
        }
        if let Some(index) = guid_conflict_index {
            let renamed_policy = self.get_or_insert_rename(index);
            renamed_policy.guid = derive_guid(&format!("moving {}", renamed_policy.id));
        }
        assigned_policy
    }

    /// Reserves and returns a fallback name for `desired_policy`. Prefers the fallback name that
    /// the policy at `replaced_index` already has.
    fn reserve_fallback_name(
        &mut self,
        desired_policy: &'a Policy,
        replaced_index: Option<usize>,
    ) -> String {
        let zone_name = desired_policy.zone_name.as_str();
        let is_available = |name: &String| {
            self.index_by_name
                .get(&(zone_name, name))
                .is_none_or(|&index| Some(index) == replaced_index)
                && !self.reserved_names.contains(&(zone_name, name.clone()))
        };
        let existing_name = replaced_index.and_then(|index| {
            generate_fallback_names(desired_policy)
                .take(RECOGNIZED_FALLBACK_NAME_COUNT)
                .find(|name| *name == self.current_policies[index].name)
        });
        let mut candidates =
            existing_name.into_iter().chain(generate_fallback_names(desired_policy));
        let fallback_name =
            candidates.find(is_available).expect("the fallback names are unbounded");
        self.reserved_names.insert((zone_name, fallback_name.clone()));
        fallback_name
    }

    fn get_or_insert_rename(&mut self, index: usize) -> &mut Policy {
        self.temporary_renames.entry(index).or_insert_with(|| self.current_policies[index].clone())
    }

    /// Returns each policy that needs a temporary name or guid, before and after that change.
    pub fn into_temporary_renames(self) -> impl Iterator<Item = (&'a Policy, Policy)> {
        let current_policies = self.current_policies;
        self.temporary_renames
            .into_iter()
            .map(move |(index, renamed_policy)| (&current_policies[index], renamed_policy))
    }
}

/// Returns the guid for a copy of `policy` if its guid is in use. The result is deterministic, so
/// that later cycles can match the copy.
pub fn derive_fallback_guid(policy: &Policy) -> String {
    derive_guid(&(policy.guid.clone() + &compute_scope_key(policy)))
}

fn derive_guid(seed: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes()).to_string()
}

/// Generates the candidate names for a copy of `policy` if its name is in use.
fn generate_fallback_names(policy: &Policy) -> impl Iterator<Item = String> {
    let prefix: String = policy.name.chars().take(MAX_FALLBACK_PREFIX_CHARS).collect();
    (1_u32..).map(move |number| format!("{prefix} (copy {number})"))
}
