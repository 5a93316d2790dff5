//! The rows of the user and group tables.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::roles::{KEY_ADMIN, SYS_ADMIN, USER};
use crate::fake_admin::lenient::{LenientInt, deserialize_or_default};
use crate::fake_admin::table::RowMetadata;

/// Admin records this name as the author of a group upsert, regardless of the caller.
pub(super) const GROUP_AUTHOR: &str = "Admin";

#[derive(Clone, Default)]
pub(super) struct User {
    pub(super) name: String,
    /// A user without a profile cannot log in, and most endpoints omit it.
    pub(super) has_profile: bool,
    pub(super) password: Option<String>,
    pub(super) first_name: Option<String>,
    pub(super) last_name: Option<String>,
    pub(super) email_address: Option<String>,
    pub(super) description: Option<String>,
    pub(super) status: i64,
    pub(super) is_visible: i64,
    pub(super) source: i64,
    pub(super) roles: Vec<String>,
    pub(super) attributes: Option<String>,
    pub(super) sync_source: Option<String>,
    pub(super) group_ids: BTreeSet<u64>,
    pub(super) metadata: RowMetadata,
}

impl User {
    pub(super) fn new_built_in(name: &str) -> Self {
        let is_admin = name == "admin";
        Self {
            has_profile: true,
            password: Some(name.to_owned()),
            first_name: Some(if is_admin { "Admin" } else { name }.to_owned()),
            last_name: Some(String::new()),
            // An invalid address, which lists omit but the user store includes.
            email_address: (!is_admin).then(|| name.to_owned()),
            description: Some(if is_admin { "Administrator" } else { name }.to_owned()),
            status: 1,
            roles: vec![if name == "keyadmin" { KEY_ADMIN } else { SYS_ADMIN }.to_owned()],
            metadata: RowMetadata::default(),
            ..Self::new_placeholder(name)
        }
    }

    pub(super) fn new_placeholder(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            description: Some(name.to_owned()),
            is_visible: 1,
            roles: vec![USER.to_owned()],
            metadata: RowMetadata::new("Admin"),
            ..Self::default()
        }
    }

    pub(super) fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|name| name == role)
    }

    pub(super) fn is_external(&self) -> bool {
        self.source == 1
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub(super) name: String,
    pub(super) description: Option<String>,
    pub(super) group_type: Option<LenientInt>,
    pub(super) group_source: Option<LenientInt>,
    pub(super) is_visible: Option<LenientInt>,
    pub(super) other_attributes: Option<String>,
    pub(super) sync_source: Option<String>,
    #[serde(skip)]
    pub(super) metadata: RowMetadata,
}

impl Group {
    pub(super) fn new_public() -> Self {
        let mut metadata = RowMetadata::default();
        metadata.updated_by = Some(GROUP_AUTHOR.to_owned());
        let description = Some("public group".to_owned());
        Self { name: "public".to_owned(), description, metadata, ..Self::default() }
    }

    pub(super) fn source(&self) -> i64 {
        self.group_source.unwrap_or_default().0
    }

    pub(super) fn visibility(&self) -> i64 {
        self.is_visible.map_or(1, |flag| flag.0)
    }
}
