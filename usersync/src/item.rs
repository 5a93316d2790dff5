//! Types that identify the items being synced, shared by sources, snapshots and plans.

use std::fmt;

use serde::Serialize;

use crate::escaped_name::EscapedName;

/// An index into a list of users or groups. The type has 32 bits to limit the memory use of 500,000
/// memberships.
pub type ItemIndex = u32;

/// One user in one group. Memberships sort by `group`, then by `user`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Membership {
    /// The index of the group.
    pub group: ItemIndex,
    /// The index of the user.
    pub user: ItemIndex,
}

/// The type of item that a change or a [`SkippedItem`] refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemKind {
    User,
    Group,
    Membership,
    Role,
    /// A line of a source file.
    Line,
}

impl fmt::Display for ItemKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Membership => "membership",
            Self::Role => "role",
            Self::Line => "line",
        })
    }
}

/// An item that is not synced, with the reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SkippedItem {
    pub kind: ItemKind,
    pub name: String,
    pub reason: String,
    /// The settings exclude the item, so `plan` lists it but a cycle logs no warning for it.
    #[serde(skip)]
    pub is_intentional: bool,
}

impl SkippedItem {
    /// A skipped item for which a cycle logs a warning.
    pub fn new(kind: ItemKind, name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { kind, name: name.into(), reason: reason.into(), is_intentional: false }
    }

    /// Sets [`is_intentional`](Self::is_intentional).
    pub fn mark_intentional(self) -> Self {
        Self { is_intentional: true, ..self }
    }
}

impl fmt::Display for SkippedItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped {} {}: {}", self.kind, EscapedName(&self.name), self.reason)
    }
}
