//! A single change to Admin, and counts of changes.

use std::collections::BTreeMap;
use std::fmt;

use crate::escaped_name::EscapedName;
use crate::item::ItemKind;
use crate::roles::{Role, RoleSet};
use crate::source::SourceEntry;

/// One change to Admin. All names are mapped names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change<'a> {
    /// Create or update the row of a user or a group from `entry`.
    Put {
        kind: ItemKind,
        name: &'a str,
        entry: &'a SourceEntry,
        reason: PutReason,
        unhides_row: bool,
    },
    /// Add `user` to `group` if `is_addition`, and otherwise remove `user` from `group`.
    Membership { group: &'a str, user: &'a str, is_addition: bool },
    /// Hide the row of a user or a group.
    Hide { kind: ItemKind, name: &'a str },
    /// Replace the roles of `user`.
    Role { user: &'a str, old_roles: RoleSet, new_role: Role },
}

/// The reason for a [`Change::Put`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PutReason {
    /// The row does not exist. A user is created with this role.
    Create(Role),
    /// The row was created manually or by a policy.
    Adopt,
    /// The row belongs to another source, and `syncsource.validation.enabled` is false.
    TakeOver,
    /// The row's attributes differ from the entry's.
    Update,
    /// The row is hidden, and otherwise matches the entry.
    Unhide,
}

/// The operation of a change, as reports and counts name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Adopt,
    Update,
    Unhide,
    Add,
    Remove,
    Hide,
    Change,
}

impl Action {
    /// The verb in the output of `plan`.
    pub fn as_imperative(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Adopt => "adopt",
            Self::Update => "update",
            Self::Unhide => "unhide",
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Hide => "hide",
            Self::Change => "change",
        }
    }

    /// The suffix in count names such as `users_created`.
    fn as_past_participle(self) -> &'static str {
        match self {
            Self::Create => "created",
            Self::Adopt => "adopted",
            Self::Update => "updated",
            Self::Unhide => "unhidden",
            Self::Add => "added",
            Self::Remove => "removed",
            Self::Hide => "hidden",
            Self::Change => "changed",
        }
    }
}

impl<'a> Change<'a> {
    /// The kind of item that changes.
    pub fn kind(&self) -> ItemKind {
        match *self {
            Self::Put { kind, .. } | Self::Hide { kind, .. } => kind,
            Self::Membership { .. } => ItemKind::Membership,
            Self::Role { .. } => ItemKind::Role,
        }
    }

    /// The name of the row that changes, or the user's name for a membership or a role.
    pub fn name(&self) -> &'a str {
        match *self {
            Self::Put { name, .. } | Self::Hide { name, .. } => name,
            Self::Membership { user, .. } | Self::Role { user, .. } => user,
        }
    }

    /// The operation under which the change is reported and counted.
    pub fn action(&self) -> Action {
        match self {
            Self::Put { reason: PutReason::Create(_), .. } => Action::Create,
            Self::Put { reason: PutReason::Adopt | PutReason::TakeOver, .. } => Action::Adopt,
            Self::Put { reason: PutReason::Update, .. } => Action::Update,
            Self::Put { reason: PutReason::Unhide, .. } => Action::Unhide,
            Self::Membership { is_addition: true, .. } => Action::Add,
            Self::Membership { is_addition: false, .. } => Action::Remove,
            Self::Hide { .. } => Action::Hide,
            Self::Role { .. } => Action::Change,
        }
    }

    /// The text that a report prints in parentheses: the source name, the reason, or the roles.
    pub fn detail(&self) -> Option<String> {
        match *self {
            Self::Put { name, entry, reason, unhides_row, .. } => {
                let mut notes = Vec::new();
                if name != &*entry.full_name {
                    notes.push(format!("from {}", EscapedName(&entry.full_name)));
                }
                match reason {
                    PutReason::Create(Role::User) | PutReason::Unhide => {}
                    PutReason::Create(role) => notes.push(format!("as {}", role.name())),
                    PutReason::Adopt => notes.push("it has no source yet".to_owned()),
                    PutReason::TakeOver => notes.push("taken from another source".to_owned()),
                    PutReason::Update => notes.push("its attributes differ".to_owned()),
                }
                if unhides_row && reason != PutReason::Unhide {
                    notes.push("made visible".to_owned());
                }
                (!notes.is_empty()).then(|| notes.join(", "))
            }
            Self::Role { old_roles, new_role, .. } => {
                Some(format!("from {old_roles} to {}", new_role.name()))
            }
            Self::Membership { .. } | Self::Hide { .. } => None,
        }
    }

    /// Identifies the change among those of its kind: the row's name, or `USER in GROUP`.
    pub fn subject(&self) -> String {
        match *self {
            Self::Membership { group, user, .. } => format!("{user} in {group}"),
            _ => self.name().to_owned(),
        }
    }
}

impl fmt::Display for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = self.action().as_imperative();
        write!(f, "{action} {} {}", self.kind(), EscapedName(&self.subject()))?;
        if let Some(detail) = self.detail() {
            write!(f, " ({detail})")?;
        }
        Ok(())
    }
}

/// The number of changes for each kind and action.
#[derive(Default)]
pub struct ChangeCounts(BTreeMap<(ItemKind, Action), u64>);

impl ChangeCounts {
    /// Increments the count for the kind and action of `change`.
    pub fn add_change(&mut self, change: &Change) {
        *self.0.entry((change.kind(), change.action())).or_default() += 1;
    }

    /// The number of changes of `kind` that have one of `actions`.
    pub fn count_changes(&self, kind: ItemKind, actions: &[Action]) -> u64 {
        actions.iter().filter_map(|action| self.0.get(&(kind, *action))).sum()
    }

    /// The counts under the names that a cycle's result uses, such as `users_created`.
    pub fn to_named_counts(&self) -> BTreeMap<String, u64> {
        let named_counts = self.0.iter().map(|((kind, action), count)| {
            (format!("{kind}s_{}", action.as_past_participle()), *count)
        });
        named_counts.collect()
    }
}
