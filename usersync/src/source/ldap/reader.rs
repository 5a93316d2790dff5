//! Filling a replica from the directory, and updating it for the entries that a feed reports.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};

use super::feed::{ChangedEntry, EntryClass};
use super::filter;
use super::query::{SearchMode, SearchQueries, SearchQuery};
use super::replica::{Replica, ReplicaRecord};
use super::search_entry::{SearchEntry, UUID_ATTRIBUTES};
use super::session::{LdapSession, SearchRequest};
use crate::dn::{Dn, EntryKey};
use crate::item::ItemKind;
use crate::keys::qualify_key;
use crate::progress::Progress;
use crate::source::listing::SourceListing;

/// The user attributes that servers derive from the groups, without reporting the user as changed.
const BACK_LINK_ATTRIBUTES: [&str; 2] = ["memberof", "ismemberof"];
/// The number of entries that a search returns in about the time of one lookup by DN.
const ENTRIES_PER_LOOKUP: usize = 20;
/// The number of individual lookups up to which they are preferred to a full read, for any
/// directory size.
const FULL_READ_LOOKUP_THRESHOLD: usize = 200;
const MAX_VALUES_PER_FILTER: usize = 50;

/// A session, and the replica of the entries that it has read.
pub struct DirectoryReader {
    pub session: LdapSession,
    queries: Arc<SearchQueries>,
    /// `queries.users`, restricted to the members of the groups that match `ldap.groupnames`.
    pub user_query: SearchQuery,
    replica: Replica,
    /// Whether the replica has changed since the last [`build_listing`](Self::build_listing).
    pub is_dirty: bool,
}

/// The result of an incremental update of the replica.
#[derive(Clone, Copy, PartialEq)]
pub enum ReplicaUpdateResult {
    Updated,
    /// An incremental update is impossible, or slower than a full read.
    NeedsFullRead,
}

impl DirectoryReader {
    /// Creates a reader with an empty replica, and searches for the groups in `ldap.groupnames`.
    pub async fn new(mut session: LdapSession, queries: &Arc<SearchQueries>) -> Result<Self> {
        let user_query = resolve_user_query(&mut session, queries).await?;
        let replica = Replica::default();
        Ok(Self { session, queries: queries.clone(), user_query, replica, is_dirty: true })
    }

    /// Builds the listing from the replica, and clears `is_dirty`.
    pub fn build_listing(&mut self) -> SourceListing {
        self.is_dirty = false;
        self.replica.build_listing(self.queries.mode, self.queries.hierarchy_levels)
    }

    /// The number of entries in the replica.
    pub fn entry_count(&self) -> usize {
        self.replica.get_records(ItemKind::User).len()
            + self.replica.get_records(ItemKind::Group).len()
    }

    /// The enabled queries, with `user_query` as the query for users.
    pub fn effective_queries(&self) -> Vec<SearchQuery> {
        (self.queries.enabled_queries().into_iter())
            .map(|query| if query.kind == ItemKind::User { &self.user_query } else { query })
            .cloned()
            .collect()
    }

    /// Whether a change to a group can change the result of the user search.
    pub fn is_user_query_dependent_on_groups(&self) -> bool {
        self.queries.mode == SearchMode::UsersOnly || self.iter_filter_groups().next().is_some()
    }

    /// The group DNs that the user filter compares `memberOf` with. `None` means any group.
    fn iter_filter_groups(&self) -> impl Iterator<Item = Option<String>> {
        (BACK_LINK_ATTRIBUTES.iter()).flat_map(|attribute_name| {
            filter::find_compared_values(&self.user_query.filter, attribute_name)
        })
    }

    /// Runs every query, and stores its entries in the replica.
    pub async fn read_all_entries(&mut self, progress: &Progress) -> Result<()> {
        for query in self.effective_queries() {
            let store_entry = |entry| {
                self.is_dirty |= self.replica.store_entry(&query, &entry);
                progress.add_completed(1);
            };
            let attributes = list_requested_attributes(&query);
            search_bases(&mut self.session, &query, &query.filter, &attributes, store_entry)
                .await?;
        }
        Ok(())
    }

    /// Rereads the entries in `changes` and the entries that they affect, which are added to
    /// `changes`. After a cancellation, this method can be called again with the same set.
    pub async fn update_replica(
        &mut self,
        changes: &mut IndexSet<ChangedEntry>,
    ) -> Result<ReplicaUpdateResult> {
        if changes.iter().any(|change| change.class == EntryClass::Container) {
            return Ok(ReplicaUpdateResult::NeedsFullRead);
        }
        self.add_previous_dns(changes);
        if self.queries.mode != SearchMode::GroupsOnly
            && self.add_affected_users(changes).await? == ReplicaUpdateResult::NeedsFullRead
        {
            return Ok(ReplicaUpdateResult::NeedsFullRead);
        }
        for query in self.effective_queries() {
            let records = self.replica.get_records(query.kind);
            let is_relevant = |dn: &&str| {
                records.contains_key(&EntryKey::from_dn(dn))
                    || Dn::from_text(dn).is_some_and(|dn| query.is_in_scope(&dn))
            };
            let dns = changes.iter().map(|change| change.dn.as_str()).filter(is_relevant).collect();
            if self.reread_entries(&query, dns).await? == ReplicaUpdateResult::NeedsFullRead {
                return Ok(ReplicaUpdateResult::NeedsFullRead);
            }
        }
        if self.queries.mode == SearchMode::UsersOnly || !self.replica.has_dn_links() {
            return Ok(ReplicaUpdateResult::Updated);
        }
        let group_dns = self.find_rewritten_groups(changes).await?;
        let group_query = self.queries.groups.clone();
        self.reread_entries(&group_query, group_dns.iter().map(String::as_str).collect()).await
    }

    /// Lists all DNs, and adds to `changes` each DN that is only in the replica or only in the
    /// directory.
    pub async fn scan_for_changes(&mut self, changes: &mut IndexSet<ChangedEntry>) -> Result<()> {
        if self.queries.mode == SearchMode::GroupsOnly {
            // In `GroupsOnly` mode, only the member values of a user's groups show that the user
            // was deleted.
            self.read_all_entries(&Progress::new(false)).await?;
        }
        for query in self.effective_queries() {
            let current_dns = search_dns(&mut self.session, &query, &query.filter).await?;
            let records = self.replica.get_records(query.kind).values();
            changes.extend(diff_dns(current_dns, records, EntryClass::Deleted));
        }
        Ok(())
    }

    /// Adds the previous DN of each renamed entry as deleted. A feed reports only the new DN.
    fn add_previous_dns(&self, changes: &mut IndexSet<ChangedEntry>) {
        let dn_key_by_uuid: IndexMap<_, _> = (changes.iter())
            .filter_map(|change| Some((change.uuid_key?, EntryKey::from_dn(&change.dn))))
            .collect();
        for (dn_key, record) in self.replica.iter_records() {
            let current_key = record.uuid_key.and_then(|uuid_key| dn_key_by_uuid.get(&uuid_key));
            if current_key.is_some_and(|current_key| current_key != dn_key) {
                changes.insert(ChangedEntry::new(record.dn().into(), EntryClass::Deleted));
            }
        }
    }

    /// Adds the users that the groups in `changes` affect. A change to a group changes its members'
    /// `memberOf`, and so the users that match the user filter.
    async fn add_affected_users(
        &mut self,
        changes: &mut IndexSet<ChangedEntry>,
    ) -> Result<ReplicaUpdateResult> {
        let changed_groups: IndexMap<_, _> = (changes.iter())
            .filter(|change| matches!(change.class, EntryClass::Group | EntryClass::Deleted))
            .map(|change| (EntryKey::from_dn(&change.dn), change.dn.clone()))
            .collect();
        if changed_groups.is_empty() || !self.is_user_query_dependent_on_groups() {
            return Ok(ReplicaUpdateResult::Updated);
        }
        let current_query = resolve_user_query(&mut self.session, &self.queries).await?;
        let query = &self.user_query;
        if current_query.filter != query.filter {
            return Ok(ReplicaUpdateResult::NeedsFullRead);
        }
        let is_changed = |dn: String| changed_groups.contains_key(&EntryKey::from_dn(&dn));
        if self.iter_filter_groups().any(|group_dn| group_dn.is_none_or(is_changed)) {
            let current_dns = search_dns(&mut self.session, query, &query.filter).await?;
            let records = self.replica.get_records(ItemKind::User).values();
            changes.extend(diff_dns(current_dns, records, EntryClass::Other));
        }
        if self.queries.mode == SearchMode::UsersOnly {
            if changed_groups.len() > FULL_READ_LOOKUP_THRESHOLD {
                return Ok(ReplicaUpdateResult::NeedsFullRead);
            }
            let group_keys = changed_groups.keys().copied().collect();
            let links = self.replica.find_links_to(ItemKind::User, &group_keys);
            for (group_key, group_dn) in &changed_groups {
                let member_filter = query.build_link_filter(&[group_dn]);
                let current_dns = search_dns(&mut self.session, query, &member_filter).await?;
                let members = links
                    .iter()
                    .filter(|(_, target_key)| target_key == group_key)
                    .map(|(user, _)| *user);
                changes.extend(diff_dns(current_dns, members, EntryClass::Other));
            }
        }
        Ok(ReplicaUpdateResult::Updated)
    }

    /// The DNs of the groups whose member values the server may have rewritten. When a member is
    /// renamed or deleted, the server rewrites its groups without reporting them as changed. The
    /// result has each group that lists a deleted DN, or a changed DN that no group in the replica
    /// lists.
    async fn find_rewritten_groups(
        &mut self,
        changes: &IndexSet<ChangedEntry>,
    ) -> Result<IndexSet<String>> {
        let mut deleted_keys = HashSet::new();
        let mut unlinked_dns = IndexMap::new();
        for change in changes {
            let dn_key = EntryKey::from_dn(&change.dn);
            if change.class == EntryClass::Deleted {
                deleted_keys.insert(dn_key);
            } else if self.queries.mode == SearchMode::GroupsOnly || self.replica.has_record(dn_key)
            {
                unlinked_dns.insert(dn_key, &change.dn);
            }
        }
        let stale_links = self.replica.find_links_to(ItemKind::Group, &deleted_keys);
        let mut group_dns: IndexSet<_> =
            stale_links.into_iter().map(|(group, _)| group.dn().to_owned()).collect();

        let changed_keys = unlinked_dns.keys().copied().collect();
        for (_, dn_key) in self.replica.find_links_to(ItemKind::Group, &changed_keys) {
            unlinked_dns.swap_remove(&dn_key);
        }
        let query = &self.queries.groups;
        for dns in Vec::from_iter(unlinked_dns.into_values()).chunks(MAX_VALUES_PER_FILTER) {
            let filter = query.build_link_filter(dns);
            group_dns.extend(search_dns(&mut self.session, query, &filter).await?.into_values());
        }
        Ok(group_dns)
    }

    /// Reads each of `dns` into the replica, or removes it if it no longer matches `query`.
    async fn reread_entries(
        &mut self,
        query: &SearchQuery,
        dns: IndexSet<&str>,
    ) -> Result<ReplicaUpdateResult> {
        if dns.len() > FULL_READ_LOOKUP_THRESHOLD.max(self.entry_count() / ENTRIES_PER_LOOKUP) {
            return Ok(ReplicaUpdateResult::NeedsFullRead);
        }
        let attributes = list_requested_attributes(query);
        for dn in dns {
            self.is_dirty |= match self.session.read_entry(dn, &query.filter, &attributes).await? {
                Some(entry) => self.replica.store_entry(query, &entry),
                None => self.replica.remove_record(query.kind, EntryKey::from_dn(dn)),
            };
        }
        Ok(ReplicaUpdateResult::Updated)
    }
}

fn list_requested_attributes(query: &SearchQuery) -> Vec<&str> {
    let mut attributes = query.attribute_names();
    attributes.extend(UUID_ATTRIBUTES);
    attributes
}

/// Searches each base of `query` with `filter`, and passes the entries to `on_entry`.
async fn search_bases(
    session: &mut LdapSession,
    query: &SearchQuery,
    filter: &str,
    attributes: &[&str],
    mut on_entry: impl FnMut(SearchEntry),
) -> Result<()> {
    for base in &query.bases {
        let request = SearchRequest { base: &base.text, scope: query.scope, filter, attributes };
        session.search_entries(request, &mut on_entry).await?;
    }
    Ok(())
}

/// The DNs under the bases of `query` that match `filter`, by their keys.
async fn search_dns(
    session: &mut LdapSession,
    query: &SearchQuery,
    filter: &str,
) -> Result<IndexMap<EntryKey, String>> {
    let mut dns = IndexMap::new();
    let insert_dn = |entry: SearchEntry| _ = dns.insert(EntryKey::from_dn(&entry.dn), entry.dn);
    search_bases(session, query, filter, &[], insert_dn).await?;
    Ok(dns)
}

/// The symmetric difference of `current_dns` and `records`. An entry that is only in `records` gets
/// `missing_class`, and one that is only in `current_dns` gets [`EntryClass::Other`].
fn diff_dns<'a>(
    mut current_dns: IndexMap<EntryKey, String>,
    records: impl Iterator<Item = &'a ReplicaRecord>,
    missing_class: EntryClass,
) -> Vec<ChangedEntry> {
    let mut changes = Vec::new();
    for record in records {
        if current_dns.swap_remove(&EntryKey::from_dn(record.dn())).is_none() {
            changes.push(ChangedEntry::new(record.dn().to_owned(), missing_class));
        }
    }
    changes.extend(current_dns.into_values().map(|dn| ChangedEntry::new(dn, EntryClass::Other)));
    changes
}

/// The user query, restricted to the members of the groups that match `ldap.groupnames` if it is
/// set.
async fn resolve_user_query(
    session: &mut LdapSession,
    queries: &SearchQueries,
) -> Result<SearchQuery> {
    let SearchQueries { users, groups, group_name_filters, .. } = queries;
    if group_name_filters.is_empty() {
        return Ok(users.clone());
    }
    let group_filter =
        filter::build_and([&groups.class_filter, &filter::build_or(group_name_filters)]);
    let mut group_dns =
        Vec::from_iter(search_dns(session, groups, &group_filter).await?.into_values());
    if group_dns.is_empty() {
        bail!("no group under the group bases has a name in {}", qualify_key("ldap.groupnames"));
    }
    group_dns.sort_unstable();
    let member_filter = filter::build_equals_any("memberof", group_dns);
    Ok(SearchQuery {
        filter: filter::build_and([&users.class_filter, &member_filter]),
        ..users.clone()
    })
}
