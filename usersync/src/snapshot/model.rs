//! The [`Snapshot`] type and its rows.

use indexmap::IndexMap;
use ranger_client::users::{Group, PrincipalFields, User};

use super::attributes_hash::AttributesHash;
use crate::item::Membership;
use crate::roles::{Role, RoleSet};
use crate::source::{FULL_NAME_ATTRIBUTE, LDAP_URL_ATTRIBUTE, SourceEntry, SyncOrigin};

/// Admin's user rows or group rows, keyed by name.
pub type RowsByName = IndexMap<Box<str>, Row>;

/// The result of one read of Admin.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub users: RowsByName,
    pub groups: RowsByName,
    /// All fields of each group, in the order of `groups`. An update must resend unchanged fields.
    pub complete_groups: Vec<Group>,
    /// The sorted memberships, with indexes into `groups` and `users`.
    pub memberships: Vec<Membership>,
}

impl Snapshot {
    /// The number of users, excluding Admin's placeholder users `{USER}` and `{OWNER}`.
    pub fn user_count(&self) -> usize {
        self.users.keys().filter(|name| !matches!(name.as_ref(), "{USER}" | "{OWNER}")).count()
    }

    /// Marks every [`Freshness::Fresh`] user row as [`Freshness::Cached`], for use in a later
    /// cycle.
    pub fn mark_users_cached(&mut self) {
        for row in self.users.values_mut().filter(|row| row.freshness == Freshness::Fresh) {
            row.freshness = Freshness::Cached;
        }
    }
}

/// A user or a group in Admin.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub owner: RowOwner,
    /// The [`SourceEntry::full_name`] of the source entry from which the row was synced.
    pub full_name: Option<Box<str>>,
    pub attributes_hash: AttributesHash,
    pub is_visible: bool,
    /// Whether the user's `userSource` is 0. Admin ignores role assignments for such a user.
    pub is_internal: bool,
    pub roles: RoleSet,
    pub freshness: Freshness,
}

/// The source that a row was synced from, according to its `syncSource` and `ldap_url`.
#[derive(Clone, Debug, PartialEq)]
pub enum RowOwner {
    /// The row was created manually or by a policy.
    Unowned,
    /// The configured source.
    ThisSource,
    /// The same `syncSource` with another `ldap.url`: a previous setting, or a second directory.
    OtherLdapUrl,
    /// The source with this `syncSource`.
    OtherSource(Box<str>),
}

/// Whether the fields of a row are known to be current.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    /// The row was read in this cycle.
    Fresh,
    /// The row comes from Admin's user store or a previous snapshot, and must be read again before
    /// it is changed.
    Cached,
    /// The name exists, but Admin does not return the row to the sync login.
    Unreadable,
}

impl Row {
    /// The row that syncing `entry` produces.
    pub fn from_entry(origin: SyncOrigin, entry: &SourceEntry) -> Self {
        Self::from_attributes(origin, Some(origin.sync_source), &origin.list_attributes(entry))
    }

    /// The fresh row of a user that Admin has returned.
    pub fn from_user(origin: SyncOrigin, user: &User) -> Self {
        Self {
            is_internal: user.user_source == 0,
            roles: user.user_role_list.iter().filter_map(|role| Role::from_name(role)).collect(),
            ..Self::from_fields(origin, &user.common)
        }
    }

    /// A fresh row with the fields that users and groups have in common.
    pub(super) fn from_fields(origin: SyncOrigin, fields: &PrincipalFields) -> Self {
        let json = fields.other_attributes.as_deref().unwrap_or_default();
        let parsed_attributes: IndexMap<String, Option<String>> =
            serde_json::from_str(json).unwrap_or_default();
        let attributes: Vec<_> = parsed_attributes
            .iter()
            .filter_map(|(key, value)| Some((&**key, value.as_deref()?)))
            .collect();
        Self {
            is_visible: fields.is_visible != Some(0),
            freshness: Freshness::Fresh,
            ..Self::from_attributes(origin, fields.sync_source.as_deref(), &attributes)
        }
    }

    /// A cached row that is visible and external, and has [`Role::User`].
    pub(super) fn from_attributes(
        origin: SyncOrigin,
        sync_source: Option<&str>,
        attributes: &[(&str, &str)],
    ) -> Self {
        let get_attribute = |name| {
            let pair = attributes.iter().find(|(key, value)| *key == name && !value.is_empty());
            pair.map(|(_, value)| *value)
        };
        let is_same_url = match (get_attribute(LDAP_URL_ATTRIBUTE), origin.ldap_url) {
            (Some(stored_url), Some(configured_url)) => {
                stored_url.eq_ignore_ascii_case(configured_url)
            }
            _ => true,
        };
        let owner = match sync_source.unwrap_or_default().trim() {
            "" => RowOwner::Unowned,
            source_name if !source_name.eq_ignore_ascii_case(origin.sync_source) => {
                RowOwner::OtherSource(source_name.into())
            }
            _ if is_same_url => RowOwner::ThisSource,
            _ => RowOwner::OtherLdapUrl,
        };
        Self {
            owner,
            full_name: get_attribute(FULL_NAME_ATTRIBUTE).map(Box::from),
            attributes_hash: AttributesHash::new(attributes),
            is_visible: true,
            is_internal: false,
            roles: Role::User.into(),
            freshness: Freshness::Cached,
        }
    }

    /// Whether the sync login can read the row.
    pub fn is_readable(&self) -> bool {
        self.freshness != Freshness::Unreadable
    }

    /// Whether the row is readable and was synced from the configured source.
    pub fn is_owned(&self) -> bool {
        self.owner == RowOwner::ThisSource && self.is_readable()
    }
}
