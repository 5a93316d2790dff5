//! Renders a policy change as diff lines, and classifies each line as widening or narrowing access.

use std::fmt::Debug;

use ranger_client::policies::{Condition, ItemList, Policy, Resources};

use super::rules::{
    AccessTypes, Rule, collect_rules, compute_scope_key, has_same_rule_order, subtract_rules,
};
use super::step::{AccessEffect, DiffLine};

const DENY_ALL_ELSE_TEXT: &str = "deny all that it does not allow";

/// Returns the diff for creating `policy`.
pub fn describe_creation(policy: &Policy) -> Vec<DiffLine> {
    describe_content(policy, '+')
}

/// Returns the diff for deleting `policy`.
pub fn describe_deletion(policy: &Policy) -> Vec<DiffLine> {
    let mut diff = describe_content(policy, '-');
    for line in &mut diff {
        line.effect = line.effect.inverse();
    }
    diff
}

/// Lists the scope of `policy`, and its rules prefixed with `sign`. Each line has the effect of
/// creating `policy`.
fn describe_content(policy: &Policy, sign: char) -> Vec<DiffLine> {
    let build_line = |effect: AccessEffect, rule_text: &str| {
        let effect = if policy.is_enabled { effect } else { AccessEffect::NONE };
        DiffLine::new(effect, format!("{sign} {rule_text}"))
    };
    let mut diff =
        vec![DiffLine::new(AccessEffect::NONE, format!("  on {}", format_scope(policy)))];
    if !policy.is_enabled {
        diff.push(DiffLine::new(AccessEffect::NONE, "  disabled"));
    }
    for (rule, access_types) in &collect_rules(policy) {
        let effect = if rule.is_exception() { AccessEffect::NONE } else { rule.effect() };
        diff.push(build_line(effect, &format_rule(rule, access_types)));
    }
    if policy.is_deny_all_else {
        diff.push(build_line(AccessEffect::NARROWS, DENY_ALL_ELSE_TEXT));
    }
    diff
}

/// Returns the diff for replacing `old_policy` with `new_policy`. The two policies must differ.
pub fn describe_update(old_policy: &Policy, new_policy: &Policy) -> Vec<DiffLine> {
    let old_rules = collect_rules(old_policy);
    let new_rules = collect_rules(new_policy);
    let compute_deletion_effect = || AccessEffect::from_diff(&describe_deletion(old_policy));
    let compute_creation_effect = || AccessEffect::from_diff(&describe_creation(new_policy));
    let mut diff = Vec::new();
    if compute_scope_key(old_policy) != compute_scope_key(new_policy) {
        diff.push(DiffLine::new(
            compute_deletion_effect(),
            format!("- on {}", format_scope(old_policy)),
        ));
        diff.push(DiffLine::new(
            compute_creation_effect(),
            format!("+ on {}", format_scope(new_policy)),
        ));
    }
    for (rule, access_types) in &subtract_rules(&old_rules, &new_rules) {
        let line_text = format!("- {}", format_rule(rule, access_types));
        diff.push(DiffLine::new(rule.effect().inverse(), line_text));
    }
    for (rule, access_types) in &subtract_rules(&new_rules, &old_rules) {
        diff.push(DiffLine::new(rule.effect(), format!("+ {}", format_rule(rule, access_types))));
    }
    match (old_policy.is_deny_all_else, new_policy.is_deny_all_else) {
        (false, true) => {
            diff.push(DiffLine::new(AccessEffect::NARROWS, format!("+ {DENY_ALL_ELSE_TEXT}")))
        }
        (true, false) => {
            diff.push(DiffLine::new(AccessEffect::WIDENS, format!("- {DENY_ALL_ELSE_TEXT}")))
        }
        _ => {}
    }
    if !has_same_rule_order(old_policy, new_policy) {
        diff.push(DiffLine::new(
            AccessEffect::MIXED,
            "~ the order of its items, of which the first match applies",
        ));
    }
    // If either version is disabled, only enabling or disabling the policy affects access.
    if !(old_policy.is_enabled && new_policy.is_enabled) {
        for line in &mut diff {
            line.effect = AccessEffect::NONE;
        }
    }
    match (old_policy.is_enabled, new_policy.is_enabled) {
        (false, true) => diff.push(DiffLine::new(compute_creation_effect(), "~ it is enabled")),
        (true, false) => diff.push(DiffLine::new(compute_deletion_effect(), "~ it is disabled")),
        _ => {}
    }
    let field_changes = [
        describe_field_change("name", &old_policy.name, &new_policy.name),
        describe_field_change("guid", &old_policy.guid, &new_policy.guid),
        describe_field_change("description", &old_policy.description, &new_policy.description),
        describe_field_change("labels", &old_policy.policy_labels, &new_policy.policy_labels),
        describe_field_change(
            "audit logging",
            &old_policy.is_audit_enabled,
            &new_policy.is_audit_enabled,
        ),
        describe_field_change("options", &old_policy.options, &new_policy.options),
    ];
    diff.extend(field_changes.into_iter().flatten());
    if diff.is_empty() {
        diff.push(DiffLine::new(
            AccessEffect::NONE,
            "~ the grouping of its items, with no effect on access",
        ));
    }
    diff
}

/// Describes a change to `field_name`, a field that does not affect access. Returns `None` if
/// `old_value == new_value`.
pub fn describe_field_change<T: PartialEq + Debug>(
    field_name: &str,
    old_value: &T,
    new_value: &T,
) -> Option<DiffLine> {
    (old_value != new_value).then(|| {
        DiffLine::new(
            AccessEffect::NONE,
            format!("~ {field_name} from {old_value:?} to {new_value:?}"),
        )
    })
}

/// Formats `rule`, for example as `allow user "ann": select`.
pub fn format_rule(rule: &Rule, access_types: &AccessTypes) -> String {
    let principal = rule.principal;
    let mut formatted_access_types = Vec::from_iter(access_types.iter().copied()).join(", ");
    if rule.is_delegation {
        formatted_access_types = format!("granting others {formatted_access_types}");
    }
    let expression = match rule.mask {
        Some(mask) => {
            let parts = [&mask.data_mask_type, &mask.value_expr, &mask.condition_expr];
            join_quoted(parts.into_iter().filter(|part| !part.is_empty()), " ")
        }
        None => format!("{:?}", rule.filter.map_or("", |filter| &filter.filter_expr)),
    };
    let action = match rule.list {
        ItemList::Allow => format!("allow {principal}"),
        ItemList::Deny => format!("deny {principal}"),
        ItemList::AllowException => format!("except {principal} from its allows"),
        ItemList::DenyException => format!("except {principal} from its denies"),
        ItemList::Mask => format!("mask for {principal} with {expression}"),
        ItemList::RowFilter => format!("filter rows for {principal} by {expression}"),
    };
    format!(
        "{action}: {}{}",
        formatted_access_types.escape_debug(),
        format_conditions(rule.conditions)
    )
}

/// Formats the resources, conditions, schedules and priority of `policy`.
pub fn format_scope(policy: &Policy) -> String {
    let resources: Vec<String> = policy.all_resources().map(format_resources).collect();
    let mut scope = resources.join(" and on ") + &format_conditions(&policy.conditions);
    for schedule in &policy.validity_schedules {
        scope += &format!(", during {schedule}");
    }
    if policy.policy_priority != 0 {
        scope += ", overriding other policies";
    }
    scope
}

fn format_resources(resources: &Resources) -> String {
    let mut levels = Vec::from_iter(resources);
    // Only the service definition specifies the level order. This fixed order is correct for the
    // common service types.
    levels.sort_by_key(|(level, _)| match level.as_str() {
        "database" | "table" => 0,
        "column" => 2,
        _ => 1,
    });
    let formatted_levels = levels.into_iter().map(|(level, resource)| {
        let prefix = if resource.is_excludes { "other than " } else { "" };
        let suffix = if resource.is_recursive { " and below" } else { "" };
        let values = join_quoted(&resource.values, " or ");
        format!("{} {prefix}{values}{suffix}", level.escape_debug())
    });
    Vec::from_iter(formatted_levels).join(", ")
}

fn format_conditions(conditions: &[Condition]) -> String {
    let format_condition = |Condition { kind, values }: &Condition| {
        format!(", if {} {}", kind.escape_debug(), join_quoted(values, " "))
    };
    conditions.iter().map(format_condition).collect()
}

/// Quotes and escapes each of `values`, and joins them with `separator`.
pub fn join_quoted<'a>(values: impl IntoIterator<Item = &'a String>, separator: &str) -> String {
    Vec::from_iter(values.into_iter().map(|value| format!("{value:?}"))).join(separator)
}
