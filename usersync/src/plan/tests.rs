//! Tests of planning against an in-memory model of Admin that applies every change.

use std::collections::BTreeSet;

use ha_core::daemon::Removals;
use proptest::prelude::*;

use super::change::{Change, PutReason};
use super::desired::DesiredState;
use super::options::{OwnedCounts, PlanOptions};
use super::planner::Plan;
use crate::config::UserSyncConfig;
use crate::item::{ItemIndex, ItemKind, Membership};
use crate::keys::build_test_settings;
use crate::roles::Role;
use crate::snapshot::{Freshness, Row, RowOwner, RowsByName, Snapshot};
use crate::source::{IntervalLimits, SourceEntry, SourceListing, SyncOrigin};

const ORIGIN: SyncOrigin = SyncOrigin::new("File");
const RULES_KEY: &str = "group.based.role.assignment.rules";
const LOWER_CASE_USERS: (&str, &str) = ("ldap.username.caseconversion", "lower");
const DELETES_ENABLED: (&str, &str) = ("deletes.enabled", "true");

/// The settings, and the modelled state of Admin.
struct PlanFixture {
    config: UserSyncConfig,
    snapshot: Snapshot,
    takes_over_rows: bool,
    removals: Removals,
    owned_when_held: Option<OwnedCounts>,
}

impl PlanFixture {
    fn new(pairs: &[(&str, &str)]) -> Self {
        let settings = build_test_settings(pairs);
        Self {
            config: UserSyncConfig::from_settings(&settings, IntervalLimits::default()).unwrap(),
            snapshot: Snapshot::default(),
            takes_over_rows: false,
            removals: Removals::Guarded,
            owned_when_held: None,
        }
    }

    /// Plans and applies `source_spec`, a list of the form `ann:ops,dev;bo:ops`. Returns one line
    /// for each change, each skipped item and the hold.
    fn sync_source(&mut self, source_spec: &str) -> Vec<String> {
        let mut listing = SourceListing::default();
        for user_spec in source_spec.split(';').filter(|user_spec| !user_spec.is_empty()) {
            let (user, groups) = user_spec.split_once(':').unwrap_or((user_spec, ""));
            listing.add_user_with_groups(user, groups.split(',').filter(|group| !group.is_empty()));
        }
        let UserSyncConfig {
            user_name_mapper, group_name_mapper, delete_config, role_rules, ..
        } = &self.config;
        let desired_state = DesiredState::new(listing, user_name_mapper, group_name_mapper);
        let options = PlanOptions {
            origin: ORIGIN,
            login_name: "sync",
            role_rules: role_rules.as_ref(),
            takes_over_rows: self.takes_over_rows,
            hides_rows: delete_config.is_some(),
            unhides_rows: delete_config
                .as_ref()
                .is_some_and(|delete_config| delete_config.unhides_rows),
            removals: self.removals,
            owned_when_held: self.owned_when_held,
        };
        let plan = Plan::new(&desired_state, &self.snapshot, &options);
        let mut lines: Vec<_> = plan.changes.iter().map(ToString::to_string).collect();
        lines.extend(plan.skipped.iter().map(ToString::to_string));
        if let Some(hold) = &plan.hold {
            lines.push(format!("held {}", hold.removals.len()));
        }
        self.owned_when_held = plan.hold.as_ref().map(|hold| hold.owned_counts);
        self.snapshot = apply_changes(&self.snapshot, &plan.changes);
        lines
    }

    fn insert_user(&mut self, name: &str, row: Row) {
        self.snapshot.users.insert(name.into(), row);
    }

    /// The visible rows and all memberships, in a form that is independent of their order.
    fn dump_visible_state(&self) -> BTreeSet<String> {
        let Snapshot { users, groups, memberships, .. } = &self.snapshot;
        let rows = users.iter().chain(groups).filter(|(_, row)| row.is_visible);
        let memberships = memberships.iter().map(|&Membership { group, user }| {
            format!("{}:{}", &groups.keys()[group as usize], &users.keys()[user as usize])
        });
        rows.map(|row| format!("{row:?}")).chain(memberships).collect()
    }
}

fn get_rows_mut(snapshot: &mut Snapshot, kind: ItemKind) -> &mut RowsByName {
    if kind == ItemKind::User { &mut snapshot.users } else { &mut snapshot.groups }
}

/// The state of Admin after `changes` are applied to `initial_snapshot`.
fn apply_changes(initial_snapshot: &Snapshot, changes: &[Change]) -> Snapshot {
    let (users, groups) = (initial_snapshot.users.clone(), initial_snapshot.groups.clone());
    let mut snapshot = Snapshot { users, groups, ..Snapshot::default() };
    let mut memberships = BTreeSet::from_iter(initial_snapshot.memberships.iter().copied());
    for change in changes {
        match *change {
            Change::Put { kind, name, entry, reason, unhides_row } => {
                let rows = get_rows_mut(&mut snapshot, kind);
                let mut row = Row::from_entry(ORIGIN, entry);
                if let PutReason::Create(role) = reason {
                    row.roles = role.into();
                } else {
                    row.roles = rows[name].roles;
                    row.is_visible = rows[name].is_visible || unhides_row;
                }
                rows.insert(name.into(), row);
            }
            Change::Membership { group, user, is_addition } => {
                let membership = Membership {
                    group: snapshot.groups.get_index_of(group).unwrap() as ItemIndex,
                    user: snapshot.users.get_index_of(user).unwrap() as ItemIndex,
                };
                if is_addition {
                    assert!(memberships.insert(membership));
                } else {
                    assert!(memberships.remove(&membership));
                }
            }
            Change::Hide { kind, name } => {
                get_rows_mut(&mut snapshot, kind)[name].is_visible = false
            }
            Change::Role { user, new_role, .. } => snapshot.users[user].roles = new_role.into(),
        }
    }
    Snapshot { memberships: memberships.into_iter().collect(), ..snapshot }
}

fn build_synced_row(name: &str) -> Row {
    Row::from_entry(ORIGIN, &SourceEntry::from_name(name))
}

fn build_unowned_row() -> Row {
    Row { owner: RowOwner::Unowned, full_name: None, is_internal: true, ..build_synced_row("") }
}

fn build_unix_row() -> Row {
    Row { owner: RowOwner::OtherSource("Unix".into()), ..build_unowned_row() }
}

/// A source of `user_count` users whose names start with `prefix`, all in the group `all`.
fn build_source_spec(prefix: &str, user_count: usize) -> String {
    (0..user_count).map(|index| format!("{prefix}{index}:all;")).collect()
}

#[test]
fn rows_of_other_sources_are_skipped_and_unowned_rows_are_adopted() {
    let mut fixture = PlanFixture::new(&[]);
    fixture.insert_user("ann", build_unowned_row());
    fixture.insert_user("bo", build_unix_row());
    fixture.insert_user("cy", Row { freshness: Freshness::Unreadable, ..build_unowned_row() });
    assert_eq!(
        fixture.sync_source("ann:ops;bo:ops;cy:ops;Admin:ops;SYNC:ops"),
        [
            "create group ops",
            "adopt user ann (it has no source yet)",
            "add membership ann in ops",
            "skipped user bo: it belongs to the source Unix",
            "skipped user cy: the name exists in Admin, but sync cannot read its row",
            "skipped user Admin: Admin's administrator and the sync login are never synced",
            "skipped user SYNC: Admin's administrator and the sync login are never synced",
        ]
    );
    fixture.takes_over_rows = true;
    assert_eq!(
        fixture.sync_source("ann:ops;bo:ops"),
        ["adopt user bo (taken from another source)", "add membership bo in ops"]
    );
}

#[test]
fn removing_the_last_member_of_a_group_also_revokes_its_role() {
    let mut fixture = PlanFixture::new(&[(RULES_KEY, "ROLE_SYS_ADMIN:g:ops")]);
    fixture.sync_source("ann:ops");
    assert_eq!(
        fixture.sync_source("ann"),
        ["remove membership ann in ops", "change role ann (from ROLE_SYS_ADMIN to ROLE_USER)"]
    );
}

#[test]
fn roles_change_only_with_rules_and_only_for_owned_users() {
    let make_auditor = |row| Row { roles: Role::AdminAuditor.into(), is_internal: false, ..row };
    for (rules, change_count) in [("", 0), ("ROLE_SYS_ADMIN:u:nobody", 1)] {
        let mut fixture = PlanFixture::new(&[(RULES_KEY, rules)]);
        fixture.insert_user("ann", make_auditor(build_synced_row("ann")));
        fixture.insert_user("bo", make_auditor(build_unix_row()));
        let demotion = ["change role ann (from ROLE_ADMIN_AUDITOR to ROLE_USER)"];
        assert_eq!(fixture.sync_source("ann"), demotion[..change_count]);
    }
}

#[test]
fn in_a_name_collision_the_synced_entry_keeps_the_row_until_it_is_deleted() {
    let mut fixture = PlanFixture::new(&[("mapping.username.regex", "s/@.*//")]);
    fixture.sync_source("ann@b:ops");
    assert_eq!(
        fixture.sync_source("ann@a:dev;ann@b:ops"),
        ["create group dev", "skipped user ann@a: ann@b also maps to the name ann"]
    );
    assert_eq!(
        fixture.sync_source("ann@a:ops"),
        ["update user ann (from ann@a, its attributes differ)"]
    );
}

#[test]
fn full_names_that_differ_in_case_or_whitespace_share_one_row() {
    let mut fixture = PlanFixture::new(&[LOWER_CASE_USERS]);
    assert_eq!(
        fixture.sync_source("Ann: ops;ann:dev;bo:ops")[4..],
        ["add membership ann in ops", "add membership bo in ops", "add membership ann in dev"]
    );
}

#[test]
fn rows_are_hidden_and_unhidden_only_if_deletes_are_enabled() {
    let removals = ["remove membership bo in dev", "hide group dev", "hide user bo"];
    let additions = ["unhide group dev", "unhide user bo", "add membership bo in dev"];
    for (settings, expected_removals, expected_additions) in [
        (&[][..], &removals[..1], &additions[2..]),
        (&[DELETES_ENABLED], &removals, &additions),
        (&[DELETES_ENABLED, ("deletes.unhide", "false")], &removals, &additions[2..]),
    ] {
        let mut fixture = PlanFixture::new(settings);
        fixture.insert_user("manual", build_unowned_row());
        fixture.sync_source("ann:ops;bo:dev");
        assert_eq!(fixture.sync_source("ann:ops"), expected_removals);
        assert_eq!(fixture.sync_source("ann:ops;bo:dev"), expected_additions);
    }
}

#[test]
fn a_source_without_users_removes_nothing_and_one_without_groups_hides_no_group() {
    let mut fixture = PlanFixture::new(&[DELETES_ENABLED, (RULES_KEY, "ROLE_SYS_ADMIN:g:ops")]);
    fixture.removals = Removals::Allowed;
    fixture.sync_source("ann:ops");
    assert_eq!(fixture.sync_source(""), [""; 0]);
    assert!(!fixture.sync_source("ann").iter().any(|change| change.starts_with("hide")));
}

#[test]
fn additions_do_not_end_the_hold_of_a_mass_removal() {
    let mut fixture = PlanFixture::new(&[(RULES_KEY, "ROLE_ADMIN_AUDITOR:g:all")]);
    fixture.sync_source(&build_source_spec("old", 150));
    let lines = fixture.sync_source(&build_source_spec("new", 400));
    assert_eq!((lines.len(), lines.last().unwrap().as_str()), (3 * 400 + 1, "held 150"));
    assert_eq!(fixture.sync_source(&build_source_spec("new", 400)), ["held 150"]);
    fixture.removals = Removals::Allowed;
    assert_eq!(fixture.sync_source(&build_source_spec("new", 400)).len(), 2 * 150);
}

#[test]
fn hiding_most_rows_is_held_as_a_mass_removal() {
    let mut fixture = PlanFixture::new(&[DELETES_ENABLED]);
    fixture.sync_source(&build_source_spec("u", 150).replace(":all", ""));
    assert_eq!(fixture.sync_source("u0"), ["held 149"]);
}

/// Generates arguments for [`PlanFixture::sync_source`].
fn generate_source_spec() -> impl Strategy<Value = String> {
    let groups = prop::collection::vec("g[1-4]", 1..4).prop_map(|groups| groups.join(","));
    prop::collection::btree_map("[a-f]", (any::<bool>(), groups), 1..6).prop_map(|users| {
        let format_entry = |(user, (is_upper_case, groups)): (String, (bool, String))| {
            format!("{}:{groups};", if is_upper_case { user.to_uppercase() } else { user })
        };
        users.into_iter().map(format_entry).collect()
    })
}

proptest! {
    #![proptest_config(ha_fuzz::build_seeded_config(200))]

    #[test]
    fn every_sync_is_idempotent_and_independent_of_earlier_syncs(
        source_specs in prop::collection::vec(generate_source_spec(), 1..5),
    ) {
        let rules = "ROLE_SYS_ADMIN:g:g1&ROLE_ADMIN_AUDITOR:g:g2&ROLE_KEY_ADMIN:u:c";
        let settings = [LOWER_CASE_USERS, DELETES_ENABLED, (RULES_KEY, rules)];
        let mut incremental_fixture = PlanFixture::new(&settings);
        for source_spec in &source_specs {
            incremental_fixture.sync_source(source_spec);
            prop_assert_eq!(incremental_fixture.sync_source(source_spec), [""; 0]);
        }
        let mut reference_fixture = PlanFixture::new(&settings);
        reference_fixture.sync_source(source_specs.last().unwrap());
        prop_assert_eq!(
            incremental_fixture.dump_visible_state(),
            reference_fixture.dump_visible_state()
        );
    }
}
