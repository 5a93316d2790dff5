//! The inputs of planning other than the source's entries and Admin's rows.

use ha_core::daemon::Removals;
use serde::{Deserialize, Serialize};

use crate::item::ItemKind;
use crate::roles::{Role, RoleRules};
use crate::source::SyncOrigin;

/// The changes that the settings and the cycle's trigger allow.
#[derive(Clone, Copy)]
pub struct PlanOptions<'a> {
    pub origin: SyncOrigin<'a>,
    /// The user name with which UserSync logs in to Admin.
    pub login_name: &'a str,
    pub role_rules: Option<&'a RoleRules>,
    /// Whether to overwrite rows that belong to another source.
    pub takes_over_rows: bool,
    /// Whether to hide the rows whose entry is no longer in the source.
    pub hides_rows: bool,
    /// Whether to make a hidden row visible if its entry is in the source.
    pub unhides_rows: bool,
    pub removals: Removals,
    /// The owned counts when the current hold began. These values cap the counts that removals are
    /// compared with, so that additions made during the hold cannot end the hold.
    pub owned_when_held: Option<OwnedCounts>,
}

/// The number of items in Admin that belong to the configured source.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnedCounts {
    /// The number of memberships of owned groups.
    pub memberships: usize,
    /// The number of visible users and groups.
    pub rows: usize,
}

impl PlanOptions<'_> {
    /// The role with which the row `name` is created. Group rules apply after the memberships
    /// exist.
    pub(super) fn get_initial_role(&self, kind: ItemKind, name: &str) -> Role {
        match self.role_rules {
            Some(rules) if kind == ItemKind::User => {
                rules.find_user_role(name).unwrap_or(Role::User)
            }
            _ => Role::User,
        }
    }
}
