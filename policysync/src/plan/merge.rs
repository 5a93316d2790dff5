//! Merges a source policy into a target policy, without removing any of the target's rules.
//!
//! Admin's merge API is not used, because it lets an allow remove the target's deny, and drops
//! masks.

use std::collections::{BTreeMap, BTreeSet};

use ranger_client::policies::{ItemList, Policy, PolicyItem};

use super::describe::format_rule;
use super::rules::{
    Principal, PrincipalKind, Rule, RuleMap, collect_rules, compute_scope_key, expand_item,
    has_same_rule_order, is_scope_superset, list_access_types, subtract_rules,
};

/// The result of [`merge_policies`].
pub struct MergeResult {
    pub policy: Policy,
    /// One message per case in which `policy` behaves differently from the source policy. The
    /// messages are stable until either policy changes.
    pub conflicts: Vec<String>,
}

/// Merges `source_policy` into `target_policy`. Returns `None` if their scopes differ such that the
/// merged policy would grant access that neither of them grants.
pub fn merge_policies(target_policy: &Policy, source_policy: &Policy) -> Option<MergeResult> {
    let keep_target = |conflict: &str| {
        Some(MergeResult { policy: target_policy.clone(), conflicts: vec![conflict.into()] })
    };
    if target_policy.is_enabled && !source_policy.is_enabled {
        return keep_target("it is disabled at the source, but a merge leaves it enabled");
    }
    let target_rules = collect_rules(target_policy);
    let source_rules = collect_rules(source_policy);
    let target_only_rules = subtract_rules(&target_rules, &source_rules);
    let has_same_scope = target_policy.is_enabled == source_policy.is_enabled
        && compute_scope_key(target_policy) == compute_scope_key(source_policy);
    let is_target_subset = target_only_rules.is_empty()
        && (source_policy.is_deny_all_else || !target_policy.is_deny_all_else);
    let mut merged_policy = target_policy.clone();
    merged_policy.is_audit_enabled |= source_policy.is_audit_enabled;
    merged_policy.is_deny_all_else |= source_policy.is_deny_all_else;

    if has_same_scope && target_rules == source_rules {
        let mut conflicts = Vec::new();
        if !has_same_rule_order(target_policy, source_policy) {
            let conflict =
                "the source's items are in a different order, and the first match applies";
            conflicts.push(conflict.to_owned());
        }
        return Some(MergeResult { policy: merged_policy, conflicts });
    }
    if is_target_subset
        && (has_same_scope
            || !target_policy.is_enabled
            || is_scope_superset(source_policy, target_policy))
    {
        return Some(MergeResult {
            policy: replace_content(merged_policy, source_policy),
            conflicts: Vec::new(),
        });
    }
    if !has_same_scope {
        return None;
    }
    if merged_policy.is_deny_all_else
        && (has_deny_items(target_policy) || has_deny_items(source_policy))
    {
        return keep_target(
            "one side sets isDenyAllElse and the other has deny items; Admin rejects that \
             combination, so the policy is left unchanged",
        );
    }

    let mut conflicts = find_rule_conflicts(&source_rules, &target_only_rules);
    let mut missing_rules = subtract_rules(&source_rules, &target_rules);
    for (rule, access_types) in &remove_unsafe_exceptions(&mut missing_rules, &target_only_rules) {
        let exception = format_rule(rule, access_types);
        conflicts
            .push(format!("[{exception}] is omitted, since it could override the target's deny"));
    }
    for (list, item) in source_policy.all_items() {
        merge_item(merged_policy.get_items_mut(list), list, item, &missing_rules);
    }
    Some(MergeResult { policy: merged_policy, conflicts })
}

fn has_deny_items(policy: &Policy) -> bool {
    !policy.deny_policy_items.is_empty() || !policy.deny_exceptions.is_empty()
}

/// Returns the scope and items of `source_policy`, with the identifiers and metadata of
/// `target_policy`.
fn replace_content(target_policy: Policy, source_policy: &Policy) -> Policy {
    Policy {
        id: target_policy.id,
        version: target_policy.version,
        guid: target_policy.guid,
        name: target_policy.name,
        description: target_policy.description,
        policy_labels: target_policy.policy_labels,
        options: target_policy.options,
        is_audit_enabled: target_policy.is_audit_enabled,
        ..source_policy.clone()
    }
}

/// Removes from `missing_rules`, and returns, the deny exceptions that could exempt a user from a
/// deny in `target_only_rules`. Two principals are known to be disjoint only if they are different
/// single users.
fn remove_unsafe_exceptions<'a>(
    missing_rules: &mut RuleMap<'a>,
    target_only_rules: &RuleMap,
) -> RuleMap<'a> {
    let deny_rules = target_only_rules.keys().filter(|rule| rule.list == ItemList::Deny);
    let denied_principals: BTreeSet<Principal> = deny_rules.map(|rule| rule.principal).collect();
    let denies_multiple_users =
        denied_principals.iter().any(|principal| !principal.is_single_user());
    let is_unsafe = |rule: &Rule| {
        let may_overlap = denies_multiple_users
            || !rule.principal.is_single_user()
            || denied_principals.contains(&rule.principal);
        rule.list == ItemList::DenyException && !denied_principals.is_empty() && may_overlap
    };
    missing_rules.extract_if(.., |rule, _| is_unsafe(rule)).collect()
}

/// Adds `source_item` to `target_items`, for those of its principals that have a rule in
/// `missing_rules`. In an unordered list, it extends an existing item that differs only in its
/// principals.
fn merge_item(
    target_items: &mut Vec<PolicyItem>,
    list: ItemList,
    source_item: &PolicyItem,
    missing_rules: &RuleMap,
) {
    let is_missing = |rule: &Rule| {
        missing_rules.get(rule).is_some_and(|missing_types| {
            missing_types.is_empty()
                || list_access_types(source_item)
                    .any(|access_type| missing_types.contains(access_type))
        })
    };
    let rules_to_add: Vec<Rule> = expand_item(list, source_item).filter(is_missing).collect();
    if rules_to_add.is_empty() {
        return;
    }
    let template = clone_without_principals(source_item);
    let is_extensible =
        |item: &PolicyItem| !list.is_ordered() && clone_without_principals(item) == template;
    let merged_item = match target_items.iter().position(is_extensible) {
        Some(index) => &mut target_items[index],
        None => target_items.push_mut(template),
    };
    for Rule { principal, .. } in rules_to_add {
        let names = match principal.kind {
            PrincipalKind::User => &mut merged_item.users,
            PrincipalKind::Group => &mut merged_item.groups,
            PrincipalKind::Role => &mut merged_item.roles,
        };
        names.insert(principal.name.to_owned());
    }
}

fn clone_without_principals(item: &PolicyItem) -> PolicyItem {
    PolicyItem {
        accesses: item.accesses.clone(),
        conditions: item.conditions.clone(),
        delegate_admin: item.delegate_admin,
        data_mask_info: item.data_mask_info.clone(),
        row_filter_info: item.row_filter_info.clone(),
        ..PolicyItem::default()
    }
}

/// Describes each pair of a source rule and a target-only rule that contradict each other for the
/// same principal and access type.
fn find_rule_conflicts(source_rules: &RuleMap, target_only_rules: &RuleMap) -> Vec<String> {
    // The key is `None` for the rules that apply to every user.
    let mut rules_by_principal: BTreeMap<Option<Principal>, Vec<_>> = BTreeMap::new();
    for (rule, access_types) in target_only_rules.iter().filter(|(rule, _)| !rule.is_delegation) {
        let principal_key = (!rule.principal.is_everyone()).then_some(rule.principal);
        rules_by_principal.entry(principal_key).or_default().push((rule, access_types));
    }
    let mut conflicts = Vec::new();
    for (source_rule, source_types) in source_rules.iter().filter(|(rule, _)| !rule.is_delegation) {
        let candidate_rule_lists: Vec<_> = if source_rule.principal.is_everyone() {
            rules_by_principal.values().collect()
        } else {
            let principal_keys = [Some(source_rule.principal), None];
            principal_keys
                .iter()
                .filter_map(|principal_key| rules_by_principal.get(principal_key))
                .collect()
        };
        for (target_rule, target_types) in candidate_rule_lists.into_iter().flatten() {
            let has_common_access_type = !source_types.is_disjoint(target_types)
                || source_types.contains("all")
                || target_types.contains("all");
            if has_common_access_type
                && let Some(precedence) = determine_precedence(source_rule, target_rule)
            {
                conflicts.push(format!(
                    "the source has [{}] and the target has [{}]; the {precedence} \
                     takes precedence",
                    format_rule(source_rule, source_types),
                    format_rule(target_rule, target_types),
                ));
            }
        }
    }
    conflicts
}

/// Names the rule that takes precedence if `source_rule` and `target_rule` both match a request.
/// Returns `None` if the two rules do not contradict each other.
fn determine_precedence(source_rule: &Rule, target_rule: &Rule) -> Option<&'static str> {
    use ItemList::{Allow, AllowException, Deny, DenyException, Mask, RowFilter};
    let has_different_expression =
        source_rule.mask != target_rule.mask || source_rule.filter != target_rule.filter;
    match (source_rule.list, target_rule.list) {
        (Allow, Deny | AllowException) | (Deny, DenyException) => Some("target"),
        (Deny | AllowException, Allow) => Some("source"),
        (Mask, Mask) | (RowFilter, RowFilter) if has_different_expression => Some("earlier item"),
        _ => None,
    }
}
