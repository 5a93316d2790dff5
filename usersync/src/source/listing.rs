//! The users, groups and memberships of a source, before name mapping.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::item::{ItemIndex, ItemKind, Membership, SkippedItem};

/// A user or a group in a source.
#[derive(Debug, PartialEq)]
pub struct SourceEntry {
    /// The entry's unique identifier in the source: its DN if it has one, and otherwise `name`.
    pub full_name: Arc<str>,
    /// The name exactly as the source returns it.
    pub name: Arc<str>,
    /// Further `(key, value)` pairs for the row's `otherAttributes`.
    pub extra_attributes: Box<[(Arc<str>, Box<str>)]>,
}

impl SourceEntry {
    /// An entry whose full name is `name`, with no extra attributes.
    pub fn from_name(name: &str) -> Self {
        let name = Arc::<str>::from(name);
        Self { full_name: name.clone(), name, extra_attributes: [].into() }
    }
}

/// Users or groups, keyed by [`SourceEntry::full_name`].
pub type EntriesByFullName = IndexMap<Arc<str>, Arc<SourceEntry>>;

/// The result of one complete read of a source.
#[derive(Debug, Default)]
pub struct SourceListing {
    pub users: EntriesByFullName,
    pub groups: EntriesByFullName,
    /// The memberships, with indexes into `groups` and `users`. Duplicates are allowed.
    pub memberships: Vec<Membership>,
    /// The items that the source contains but that are malformed or excluded by the settings.
    pub skipped: Vec<SkippedItem>,
}

impl SourceListing {
    /// Inserts a user or a group, replacing one with the same full name, and returns its index.
    pub fn insert_entry(&mut self, kind: ItemKind, entry: Arc<SourceEntry>) -> ItemIndex {
        let entries = if kind == ItemKind::User { &mut self.users } else { &mut self.groups };
        let (index, _) = entries.insert_full(entry.full_name.clone(), entry);
        index as ItemIndex
    }

    /// Adds the user `name` unless it exists, and returns its index.
    pub fn add_user(&mut self, name: &str) -> ItemIndex {
        match self.users.get_index_of(name) {
            Some(index) => index as ItemIndex,
            None => self.insert_entry(ItemKind::User, SourceEntry::from_name(name).into()),
        }
    }

    /// Adds the group `name` unless it exists, and returns its index.
    pub fn add_group(&mut self, name: &str) -> ItemIndex {
        match self.groups.get_index_of(name) {
            Some(index) => index as ItemIndex,
            None => self.insert_entry(ItemKind::Group, SourceEntry::from_name(name).into()),
        }
    }

    /// Adds the user `user_name`, each of `group_names`, and the user's membership in each.
    pub fn add_user_with_groups<'a>(
        &mut self,
        user_name: &str,
        group_names: impl IntoIterator<Item = &'a str>,
    ) {
        let user = self.add_user(user_name);
        for group_name in group_names {
            let group = self.add_group(group_name);
            self.memberships.push(Membership { group, user });
        }
    }
}

#[cfg(test)]
impl SourceListing {
    /// Formats each user as `user:group,group`, in order.
    pub fn format_users(&self) -> Vec<String> {
        let format_user = |(index, user): (usize, &Arc<SourceEntry>)| {
            let group_names: indexmap::IndexSet<_> = (self.memberships.iter())
                .filter(|membership| membership.user as usize == index)
                .map(|membership| &*self.groups[membership.group as usize].name)
                .collect();
            format!("{}:{}", user.name, Vec::from_iter(group_names).join(","))
        };
        self.users.values().enumerate().map(format_user).collect()
    }
}
