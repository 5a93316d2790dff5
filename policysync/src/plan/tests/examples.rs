//! Example-based tests of merging, write order and the `plan` output.

use ranger_client::policies::{Policy, PolicyItem};

use super::model::{
    build_item, build_mask_item, build_names, build_policy, build_snapshot, compute_final_state,
    plan_copy,
};
use crate::config::SyncMethod;
use crate::report::build_report;

fn build_allow_policy(users: &[&str]) -> Policy {
    Policy { policy_items: vec![build_item(users)], ..build_policy("p", &["a"]) }
}

fn build_public_items() -> Vec<PolicyItem> {
    vec![PolicyItem { groups: build_names(&["public"]), ..build_item(&[]) }]
}

/// Returns the text output of `plan` for a source and a target with one policy each.
fn render_plan(source_policy: Policy, target_policy: Policy, method: SyncMethod) -> String {
    build_report(plan_copy(
        &build_snapshot([source_policy]),
        &build_snapshot([target_policy]),
        method,
    ))
    .to_string()
}

#[test]
fn merge_keeps_the_users_of_both_sides_and_override_only_those_of_the_source() {
    let source_state = build_snapshot([build_allow_policy(&["user2"])]);
    let target_state = build_snapshot([build_allow_policy(&["user1"])]);
    let compute_final_items = |method| {
        compute_final_state(&source_state, &target_state, method).policies[0][0]
            .policy_items
            .clone()
    };
    assert_eq!(compute_final_items(SyncMethod::Merge), [build_item(&["user1", "user2"])]);
    assert_eq!(compute_final_items(SyncMethod::Override), [build_item(&["user2"])]);
}

#[test]
fn the_report_lists_each_change_and_marks_those_that_widen_access() {
    let target_policy =
        Policy { deny_policy_items: vec![build_item(&["bob"])], ..build_allow_policy(&["ann"]) };
    assert_eq!(
        render_plan(build_allow_policy(&["eve\n  + allow"]), target_policy, SyncMethod::Override),
        r#"update policy "p" of hive
  - allow user "ann": select
  - deny user "bob": select  (widens access)
  + allow user "eve\n  + allow": select  (widens access)
A cycle would end with 1 policies updated.
"#
    );
}

#[test]
fn merge_reports_an_allow_that_the_target_denies() {
    let target_policy =
        Policy { deny_policy_items: build_public_items(), ..build_allow_policy(&["ann"]) };
    let report = render_plan(build_allow_policy(&["bob"]), target_policy, SyncMethod::Merge);
    let expected_conflict = r#"the source has [allow user "bob": select] and the target has [deny group "public": select]; the target takes precedence"#;
    assert!(report.contains(expected_conflict), "{report}");
}

#[test]
fn merge_copies_a_deny_exception_only_if_the_source_also_has_the_deny() {
    let deny_policy =
        Policy { deny_policy_items: build_public_items(), ..build_allow_policy(&["ann"]) };
    let add_exception = |policy| Policy { deny_exceptions: vec![build_item(&["ann"])], ..policy };

    let report =
        render_plan(add_exception(deny_policy.clone()), deny_policy.clone(), SyncMethod::Merge);
    assert!(
        report.contains(r#"+ except user "ann" from its denies: select  (widens access)"#),
        "{report}"
    );
    let report =
        render_plan(add_exception(build_allow_policy(&["ann"])), deny_policy, SyncMethod::Merge);
    assert!(
        report.contains("could override the target's deny")
            && report.ends_with("Nothing to change.\n"),
        "{report}"
    );
}

#[test]
fn merge_appends_masks_and_reports_those_that_an_earlier_mask_shadows() {
    let build_masking_snapshot = |item| {
        let data_mask_policy_items = vec![item];
        build_snapshot([Policy {
            policy_type: 1,
            data_mask_policy_items,
            ..build_policy("p", &["a"])
        }])
    };
    let source_item = build_mask_item(&["ann", "bob"], "MASK_NULL");
    let target_item = build_mask_item(&["ann"], "MASK_HASH");
    let source_state = build_masking_snapshot(source_item.clone());
    let target_state = build_masking_snapshot(target_item.clone());
    let final_state = compute_final_state(&source_state, &target_state, SyncMethod::Merge);
    assert_eq!(final_state.policies[0][0].data_mask_policy_items, [target_item, source_item]);
    let conflicts = plan_copy(&source_state, &final_state, SyncMethod::Merge).conflicts;
    assert!(conflicts.len() == 1 && conflicts[0].contains("MASK_HASH"), "{conflicts:?}");
}

#[test]
fn merge_does_not_extend_a_target_only_grant_to_other_resources() {
    let build_grant = |tables, users| Policy {
        policy_items: vec![build_item(users)],
        ..build_policy("p", tables)
    };
    let source_policy = build_grant(&["a", "b"], &["ann"]);

    let report =
        render_plan(source_policy.clone(), build_grant(&["a"], &["ann"]), SyncMethod::Merge);
    assert!(report.starts_with("merge policy") && !report.contains("Conflict"), "{report}");
    let report = render_plan(source_policy, build_grant(&["a"], &["bob"]), SyncMethod::Merge);
    assert!(
        report.starts_with(r#"create policy "p (copy 1)""#) && report.contains("Conflict"),
        "{report}"
    );
}

#[test]
fn denies_are_written_before_allows_and_deleted_after_them() {
    let build_deny_policy = |name, table| Policy {
        deny_policy_items: build_public_items(),
        ..build_policy(name, &[table])
    };
    let source_state =
        build_snapshot([build_allow_policy(&["ann"]), build_deny_policy("new", "b")]);
    let target_state = build_snapshot([build_deny_policy("old", "c")]);
    let steps = plan_copy(&source_state, &target_state, SyncMethod::Mirror).steps;
    let subjects = Vec::from_iter(steps.iter().map(|step| step.subject.to_string()));
    assert_eq!(subjects, ["new", "p", "old"].map(|name| format!("policy {name:?} of hive")));
}

#[test]
fn an_empty_source_deletes_nothing_and_a_mass_deletion_is_held() {
    let target_state = build_snapshot(
        (0..150).map(|index| build_policy(&format!("p{index}"), &[&index.to_string()])),
    );
    let plan = plan_copy(&build_snapshot([]), &target_state, SyncMethod::Mirror);
    assert!(plan.steps.is_empty() && plan.held.is_none());
    assert!(plan.notes[0].contains("lists no policies"));
    let plan =
        plan_copy(&build_snapshot([build_policy("p0", &["0"])]), &target_state, SyncMethod::Mirror);
    assert_eq!((plan.steps.len(), plan.held.unwrap().removals), (0, 149));
}
