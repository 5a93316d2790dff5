//! The explanation that `plan --user` prints: whether a user is synced, and with which groups.

use std::collections::BTreeSet;

use super::desired::DesiredState;
use super::matching::EntryMatches;
use super::options::PlanOptions;
use crate::escaped_name::EscapedName;
use crate::item::{ItemIndex, ItemKind, SkippedItem};
use crate::snapshot::{RowOwner, Snapshot};

/// The state of one user in the source and in Admin.
pub struct UserExplanation {
    /// Whether the source has a matching entry, either synced or skipped.
    pub is_in_source: bool,
    /// The names of the matching rows in Admin, including those that the plan creates.
    pub admin_names: BTreeSet<String>,
    /// The text to print, without trailing periods.
    pub lines: Vec<String>,
}

impl UserExplanation {
    /// Explains the user `query`: a name in Admin, a name in the source or a DN, ignoring case.
    pub fn new(
        query: &str,
        desired_state: &DesiredState,
        snapshot: &Snapshot,
        options: &PlanOptions,
    ) -> Self {
        let normalized_query = query.trim().to_lowercase();
        let is_match = |name: &str| name.trim().to_lowercase() == normalized_query;
        let group_matches = EntryMatches::new(&desired_state.groups, &snapshot.groups, options);
        let user_matches = EntryMatches::new(&desired_state.users, &snapshot.users, options);
        let mut admin_names = BTreeSet::new();
        let mut lines = Vec::new();
        for skipped_item in &desired_state.skipped {
            if skipped_item.kind == ItemKind::User && is_match(&skipped_item.name) {
                lines.push(describe_skipped_user(&skipped_item.name, Some(skipped_item)));
            }
        }

        for entry_index in 0..desired_state.users.entry_count() {
            let entry = desired_state.users.get_entry(entry_index);
            let mapped_name = desired_state.users.get_mapped_name(entry_index);
            let mut aliases = [&*entry.full_name, &entry.name].into_iter().chain(mapped_name);
            if !aliases.clone().any(is_match) {
                continue;
            }
            let Some(row_index) = user_matches.find_row_by_entry(entry_index as ItemIndex) else {
                let skipped_item = aliases.find_map(|alias| {
                    user_matches.skipped.iter().find(|skipped_item| skipped_item.name == alias)
                });
                lines.push(describe_skipped_user(&entry.full_name, skipped_item));
                continue;
            };
            let mut synced_groups = BTreeSet::new();
            let mut skipped_groups = BTreeSet::new();
            let memberships = desired_state.memberships.iter();
            for membership in
                memberships.filter(|membership| membership.user as usize == entry_index)
            {
                if let Some(group_index) = group_matches.find_row_by_entry(membership.group) {
                    synced_groups.insert(group_matches.get_row_name(group_index));
                } else {
                    skipped_groups
                        .insert(&*desired_state.groups.get_entry(membership.group as usize).name);
                }
            }
            let admin_name = user_matches.get_row_name(row_index);
            lines.push(format!(
                "{} is synced as {}, in {}",
                EscapedName(&entry.full_name),
                EscapedName(admin_name),
                format_group_list(synced_groups)
            ));
            if !skipped_groups.is_empty() {
                let group_list = format_group_list(skipped_groups);
                lines.push(format!("It is also in {group_list}, which plan lists as skipped"));
            }
            admin_names.insert(admin_name.to_owned());
        }
        let is_in_source = !lines.is_empty();
        let matching_names = snapshot.users.keys().filter(|name| is_match(name));
        admin_names.extend(matching_names.map(ToString::to_string));
        lines.extend(admin_names.iter().map(|name| describe_admin_row(name, snapshot)));
        Self { is_in_source, admin_names, lines }
    }
}

fn describe_skipped_user(name: &str, skipped_item: Option<&SkippedItem>) -> String {
    let reason = skipped_item
        .map_or("an entry with an equivalent name is skipped", |skipped_item| &skipped_item.reason);
    format!("{} is not synced: {reason}", EscapedName(name))
}

fn describe_admin_row(name: &str, snapshot: &Snapshot) -> String {
    let escaped_name = EscapedName(name);
    let Some((row_index, _, row)) = snapshot.users.get_full(name) else {
        return format!("Admin does not have {escaped_name} yet");
    };
    let group_names = (snapshot.memberships.iter())
        .filter(|membership| membership.user as usize == row_index)
        .filter_map(|membership| snapshot.groups.get_index(membership.group as usize))
        .map(|(group_name, _)| &**group_name);
    let group_list = format_group_list(group_names.collect());
    let owner_description = match &row.owner {
        _ if !row.is_readable() => "in a row that the sync login cannot read".to_owned(),
        RowOwner::Unowned => "with no syncSource".to_owned(),
        RowOwner::ThisSource => "from this source".to_owned(),
        RowOwner::OtherLdapUrl => "from another ldap.url".to_owned(),
        RowOwner::OtherSource(sync_source) => {
            format!("from the source {}", EscapedName(sync_source))
        }
    };
    let visibility = if row.is_visible { "" } else { " hidden," };
    format!(
        "Admin has {escaped_name} {owner_description},{visibility} as {}, in {group_list}",
        row.roles
    )
}

fn format_group_list(group_names: BTreeSet<&str>) -> String {
    let escaped_names: Vec<_> =
        group_names.into_iter().map(|name| EscapedName(name).to_string()).collect();
    if escaped_names.is_empty() { "no group".to_owned() } else { escaped_names.join(", ") }
}
