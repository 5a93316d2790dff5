//! Normalizes a policy into its scope and its rules, independently of how its items are grouped.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ranger_client::policies::{
    Condition, ItemList, Mask, Policy, PolicyItem, Resource, Resources, RowFilter,
};

use super::step::AccessEffect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum PrincipalKind {
    User,
    Group,
    Role,
}

/// A user, group or role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Principal<'a> {
    pub kind: PrincipalKind,
    pub name: &'a str,
}

impl Principal<'_> {
    /// Whether the principal matches every user.
    pub fn is_everyone(self) -> bool {
        matches!(
            (self.kind, self.name),
            (PrincipalKind::Group, "public") | (PrincipalKind::User, "{USER}")
        )
    }

    /// Whether the principal matches exactly one user. Names in braces are Ranger's placeholders.
    pub fn is_single_user(self) -> bool {
        self.kind == PrincipalKind::User && !self.name.starts_with('{')
    }
}

impl fmt::Display for Principal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}

fn list_principals(item: &PolicyItem) -> impl Iterator<Item = Principal<'_>> {
    let names_by_kind = [
        (PrincipalKind::User, &item.users),
        (PrincipalKind::Group, &item.groups),
        (PrincipalKind::Role, &item.roles),
    ];
    names_by_kind
        .into_iter()
        .flat_map(|(kind, names)| names.iter().map(move |name| Principal { kind, name }))
}

/// A policy item restricted to one principal, without its access types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule<'a> {
    pub list: ItemList,
    pub principal: Principal<'a>,
    /// Whether the rule covers the right to grant the access types to others (`delegateAdmin`).
    pub is_delegation: bool,
    pub conditions: &'a [Condition],
    pub mask: Option<&'a Mask>,
    pub filter: Option<&'a RowFilter>,
}

impl Rule<'_> {
    /// Whether the rule only exempts its principal from other items of the same policy.
    pub fn is_exception(&self) -> bool {
        matches!(self.list, ItemList::AllowException | ItemList::DenyException)
            || self.mask.is_some_and(|mask| mask.data_mask_type == "MASK_NONE")
            || self.filter.is_some_and(|filter| filter.filter_expr.trim().is_empty())
    }

    /// The effect of adding the rule to a policy.
    pub fn effect(&self) -> AccessEffect {
        let base_effect = match self.list {
            ItemList::Allow | ItemList::AllowException => AccessEffect::WIDENS,
            _ => AccessEffect::NARROWS,
        };
        if self.is_exception() { base_effect.inverse() } else { base_effect }
    }
}

/// Returns one rule per principal of `item`, and an additional delegation rule per principal if
/// `item.delegate_admin` is set.
pub fn expand_item(list: ItemList, item: &PolicyItem) -> impl Iterator<Item = Rule<'_>> {
    list_principals(item).flat_map(move |principal| {
        let rule = Rule {
            list,
            principal,
            is_delegation: false,
            conditions: &item.conditions,
            mask: item.data_mask_info.as_ref(),
            filter: item.row_filter_info.as_ref(),
        };
        let delegation = item.delegate_admin.then_some(Rule { is_delegation: true, ..rule });
        std::iter::once(rule).chain(delegation)
    })
}

/// Access type names, such as `select`.
pub type AccessTypes<'a> = BTreeSet<&'a str>;

/// Returns the access types of `item` that have `is_allowed` set.
pub fn list_access_types(item: &PolicyItem) -> impl Iterator<Item = &str> {
    item.accesses.iter().filter(|access| access.is_allowed).map(|access| access.kind.as_str())
}

/// Rules with their access types.
pub type RuleMap<'a> = BTreeMap<Rule<'a>, AccessTypes<'a>>;

/// Returns the rules of all items of `policy`.
pub fn collect_rules(policy: &Policy) -> RuleMap<'_> {
    let mut rules = RuleMap::new();
    for (list, item) in policy.all_items() {
        for rule in expand_item(list, item) {
            rules.entry(rule).or_default().extend(list_access_types(item));
        }
    }
    rules
}

/// Returns the rules and access types that are in `rules` but not in `excluded_rules`.
pub fn subtract_rules<'a>(rules: &RuleMap<'a>, excluded_rules: &RuleMap<'a>) -> RuleMap<'a> {
    let difference =
        rules.iter().filter_map(|(rule, access_types)| match excluded_rules.get(rule) {
            Some(excluded_types) if access_types.is_subset(excluded_types) => None,
            Some(excluded_types) => Some((*rule, access_types - excluded_types)),
            None => Some((*rule, access_types.clone())),
        });
    difference.collect()
}

/// Whether the mask and row filter rules that both policies contain are in the same order.
pub fn has_same_rule_order(left_policy: &Policy, right_policy: &Policy) -> bool {
    list_common_ordered_rules(left_policy, right_policy)
        == list_common_ordered_rules(right_policy, left_policy)
}

/// Returns the mask and row filter rules of `policy` that `other_policy` also has, in the order of
/// their first occurrence in `policy`.
fn list_common_ordered_rules<'a>(policy: &'a Policy, other_policy: &'a Policy) -> Vec<Rule<'a>> {
    let list_ordered_rules = |policy: &'a Policy| {
        let items = policy.all_items().filter(|(list, _)| list.is_ordered());
        items.flat_map(|(list, item)| expand_item(list, item))
    };
    let mut remaining_rules: BTreeSet<Rule> = list_ordered_rules(other_policy).collect();
    list_ordered_rules(policy).filter_map(|rule| remaining_rules.take(&rule)).collect()
}

/// Serializes the scope of `policy`: its zone, type, priority, schedules, conditions and resources.
/// Admin rejects a second enabled policy with the same scope in a service.
///
/// The format must not change, because fallback guids stored in the target are derived from it.
pub fn compute_scope_key(policy: &Policy) -> String {
    let resources: BTreeSet<_> = policy.all_resources().collect();
    let conditions: BTreeMap<_, BTreeSet<_>> = (policy.conditions.iter())
        .map(|condition| (&condition.kind, condition.values.iter().collect()))
        .collect();
    let Policy { zone_name, policy_type, policy_priority, validity_schedules, .. } = policy;
    let scope =
        (zone_name, policy_type, policy_priority, validity_schedules, conditions, resources);
    serde_json::to_string(&scope).expect("all map keys in a scope are strings")
}

/// Whether `outer_policy` applies to every request that `inner_policy` applies to. The test is
/// conservative: it does not evaluate wildcards or conditions.
pub fn is_scope_superset(outer_policy: &Policy, inner_policy: &Policy) -> bool {
    outer_policy.policy_priority == inner_policy.policy_priority
        && outer_policy.validity_schedules == inner_policy.validity_schedules
        && outer_policy.conditions == inner_policy.conditions
        && inner_policy.all_resources().all(|inner_resources| {
            outer_policy
                .all_resources()
                .any(|resources| is_resource_superset(resources, inner_resources))
        })
}

fn is_resource_superset(outer_resources: &Resources, inner_resources: &Resources) -> bool {
    let is_level_superset = |(outer_resource, inner_resource): (&Resource, &Resource)| {
        let has_exclusions = outer_resource.is_excludes || inner_resource.is_excludes;
        let covers_descendants = outer_resource.is_recursive || !inner_resource.is_recursive;
        outer_resource == inner_resource
            || !has_exclusions
                && covers_descendants
                && outer_resource.values.is_superset(&inner_resource.values)
    };
    outer_resources.keys().eq(inner_resources.keys())
        && outer_resources.values().zip(inner_resources.values()).all(is_level_superset)
}
