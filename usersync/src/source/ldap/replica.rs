//! An in-memory copy of the search results, from which the listing is built.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use md5::{Digest, Md5};

use super::query::{ExtraAttribute, SearchMode, SearchQuery};
use super::search_entry::{SearchEntry, split_range_option};
use crate::dn::{EntryKey, extract_short_name};
use crate::item::{ItemIndex, ItemKind, Membership, SkippedItem};
use crate::source::listing::{SourceEntry, SourceListing};

/// The users and groups as they were last read.
///
/// A link is one value of a [`SearchQuery::link_attributes`], such as `member` or `memberOf`.
#[derive(Default)]
pub struct Replica {
    users: RecordsByDn,
    groups: RecordsByDn,
    /// Every distinct link value that has been read, verbatim, with its [`EntryKey::from_dn`].
    link_values: IndexMap<Box<str>, EntryKey>,
}

type RecordsByDn = IndexMap<EntryKey, ReplicaRecord>;

/// One user or group in the replica.
#[derive(PartialEq)]
pub struct ReplicaRecord {
    /// The listing entry, whose name is empty if the directory entry lacks the name attribute.
    entry: Arc<SourceEntry>,
    /// See [`SearchEntry::uuid_key`].
    pub uuid_key: Option<EntryKey>,
    /// Sorted indexes into [`Replica::link_values`].
    links: Box<[ItemIndex]>,
}

impl ReplicaRecord {
    /// The DN as the server returned it.
    pub fn dn(&self) -> &str {
        &self.entry.full_name
    }
}

impl Replica {
    /// The records of `kind`: the users or the groups.
    pub fn get_records(&self, kind: ItemKind) -> &RecordsByDn {
        if kind == ItemKind::User { &self.users } else { &self.groups }
    }

    fn get_records_mut(&mut self, kind: ItemKind) -> &mut RecordsByDn {
        if kind == ItemKind::User { &mut self.users } else { &mut self.groups }
    }

    /// Every user, then every group, with the key of its DN.
    pub fn iter_records(&self) -> impl Iterator<Item = (&EntryKey, &ReplicaRecord)> {
        self.users.iter().chain(&self.groups)
    }

    /// Whether a user or a group has the DN `dn_key`.
    pub fn has_record(&self, dn_key: EntryKey) -> bool {
        self.users.contains_key(&dn_key) || self.groups.contains_key(&dn_key)
    }

    /// Inserts or replaces the record of a result of `query`. Returns whether the replica changed.
    pub fn store_entry(&mut self, query: &SearchQuery, search_entry: &SearchEntry) -> bool {
        let mut links = Vec::new();
        for description in &query.link_attributes {
            let (attribute_name, _) = split_range_option(description);
            let values = search_entry.get_strings(attribute_name);
            let values = values.filter(|value| !value.trim().is_empty());
            links.extend(values.map(|value| self.intern_link_value(value)));
        }
        links.sort_unstable();
        let name = search_entry.get_values(&query.name_attribute).next().unwrap_or_default();
        let read_attribute = |attribute: &ExtraAttribute| {
            let value = search_entry.get_values(&attribute.ldap_name).next()?;
            let formatted_value = if attribute.is_binary {
                compute_name_uuid(value).into()
            } else {
                String::from_utf8_lossy(value).into()
            };
            Some((attribute.admin_key.clone(), formatted_value))
        };
        let entry = SourceEntry {
            full_name: search_entry.dn.as_str().into(),
            name: String::from_utf8_lossy(name).into(),
            extra_attributes: query.extra_attributes.iter().filter_map(read_attribute).collect(),
        };
        let record = ReplicaRecord {
            entry: entry.into(),
            uuid_key: search_entry.uuid_key(),
            links: links.into(),
        };
        let records = self.get_records_mut(query.kind);
        let (index, old_record) = records.insert_full(EntryKey::from_dn(&search_entry.dn), record);
        old_record.as_ref() != Some(&records[index])
    }

    /// Removes the record with the DN `dn_key`, and returns whether it existed.
    pub fn remove_record(&mut self, kind: ItemKind, dn_key: EntryKey) -> bool {
        self.get_records_mut(kind).swap_remove(&dn_key).is_some()
    }

    fn intern_link_value(&mut self, value: &str) -> ItemIndex {
        let index = self.link_values.get_index_of(value).unwrap_or_else(|| {
            let (index, _) = self.link_values.insert_full(value.into(), EntryKey::from_dn(value));
            index
        });
        index as ItemIndex
    }

    /// Whether any link is a DN, rather than a plain name as in `memberUid`.
    pub fn has_dn_links(&self) -> bool {
        self.link_values.keys().any(|value| value.contains('='))
    }

    /// Each link from a record of `kind` to one of `target_keys`, as the record and the target's
    /// key.
    pub fn find_links_to(
        &self,
        kind: ItemKind,
        target_keys: &HashSet<EntryKey>,
    ) -> Vec<(&ReplicaRecord, EntryKey)> {
        if target_keys.is_empty() {
            return Vec::new();
        }
        let is_target: Vec<_> =
            self.link_values.values().map(|dn_key| target_keys.contains(dn_key)).collect();
        let links = self.get_records(kind).values().flat_map(|record| {
            let links = record.links.iter().filter(|link| is_target[**link as usize]);
            links.map(move |link| (record, self.link_values[*link as usize]))
        });
        links.collect()
    }

    /// Builds the listing. A member of a nested group is also a member of the groups up to
    /// `hierarchy_levels - 1` levels above it.
    pub fn build_listing(&self, mode: SearchMode, hierarchy_levels: usize) -> SourceListing {
        let mut listing = SourceListing::default();
        let user_indexes = add_named_records(&self.users, ItemKind::User, &mut listing);
        if mode == SearchMode::UsersOnly {
            self.derive_groups(&user_indexes, &mut listing);
            return listing;
        }
        let group_indexes = add_named_records(&self.groups, ItemKind::Group, &mut listing);
        let users_by_link = match mode {
            SearchMode::GroupsOnly => self.derive_users(&group_indexes, &mut listing),
            _ => self.resolve_user_links(&user_indexes),
        };
        listing.memberships = self.expand_groups(&group_indexes, &users_by_link, hierarchy_levels);
        listing
    }

    /// The memberships of every listed group, from a breadth-first search through its nested
    /// groups. `group_indexes` has the listing index of each group record.
    fn expand_groups(
        &self,
        group_indexes: &[Option<ItemIndex>],
        users_by_link: &[Vec<ItemIndex>],
        hierarchy_levels: usize,
    ) -> Vec<Membership> {
        let subgroup_by_link: Vec<_> = (self.link_values.values())
            .map(|dn_key| {
                self.groups.get_index_of(dn_key).filter(|index| group_indexes[*index].is_some())
            })
            .collect();
        // For each group record and each link, the last group whose search has visited it.
        let mut record_visited_by = vec![None; group_indexes.len()];
        let mut link_visited_by = vec![None; users_by_link.len()];
        let mut memberships = Vec::new();
        for (root_record_index, &listing_index) in group_indexes.iter().enumerate() {
            let Some(group) = listing_index else { continue };
            record_visited_by[root_record_index] = Some(group);
            let mut current_level = vec![root_record_index];
            for _ in 0..hierarchy_levels.clamp(1, group_indexes.len()) {
                let mut next_level = Vec::new();
                let links =
                    current_level.iter().flat_map(|&record_index| &self.groups[record_index].links);
                for link in links.map(|link| *link as usize) {
                    if link_visited_by[link] == Some(group) {
                        continue;
                    }
                    link_visited_by[link] = Some(group);
                    memberships
                        .extend(users_by_link[link].iter().map(|&user| Membership { group, user }));
                    if let Some(subgroup) = subgroup_by_link[link]
                        && record_visited_by[subgroup] != Some(group)
                    {
                        record_visited_by[subgroup] = Some(group);
                        next_level.push(subgroup);
                    }
                }
                if next_level.is_empty() {
                    break;
                }
                current_level = next_level;
            }
        }
        memberships
    }

    fn get_link_value(&self, link: ItemIndex) -> (&str, EntryKey) {
        let (link_value, dn_key) =
            self.link_values.get_index(link as usize).expect("a link indexes link_values");
        (link_value, *dn_key)
    }

    /// For each link value, the listing indexes of the users that it refers to: the user with that
    /// DN, or otherwise all users with exactly that name.
    fn resolve_user_links(&self, user_indexes: &[Option<ItemIndex>]) -> Vec<Vec<ItemIndex>> {
        let find_user_by_dn =
            |dn_key| self.users.get_index_of(dn_key).and_then(|index| user_indexes[index]);
        let mut users_by_link: Vec<_> = self
            .link_values
            .values()
            .map(|dn_key| Vec::from_iter(find_user_by_dn(dn_key)))
            .collect();
        for (record, user) in self.users.values().zip(user_indexes) {
            if let Some((link, _, dn_key)) = self.link_values.get_full(&*record.entry.name)
                && find_user_by_dn(dn_key).is_none()
            {
                users_by_link[link].extend(user);
            }
        }
        users_by_link
    }

    /// Adds a user to `listing` for each member value that is not a group. Returns the users for
    /// each link value, as [`resolve_user_links`](Self::resolve_user_links) does.
    fn derive_users(
        &self,
        group_indexes: &[Option<ItemIndex>],
        listing: &mut SourceListing,
    ) -> Vec<Vec<ItemIndex>> {
        let mut users_by_link = vec![Vec::new(); self.link_values.len()];
        let mut derived_users = DerivedEntries::new(ItemKind::User);
        let listed_groups =
            self.groups.values().zip(group_indexes).filter(|(_, index)| index.is_some());
        for &link in listed_groups.flat_map(|(record, _)| &record.links) {
            let (link_value, dn_key) = self.get_link_value(link);
            if users_by_link[link as usize].is_empty() && !self.groups.contains_key(&dn_key) {
                users_by_link[link as usize]
                    .push(derived_users.get_or_insert(link_value, dn_key, listing));
            }
        }
        users_by_link
    }

    /// Adds a group and a membership to `listing` for each `memberOf` value of a listed user.
    fn derive_groups(&self, user_indexes: &[Option<ItemIndex>], listing: &mut SourceListing) {
        let mut derived_groups = DerivedEntries::new(ItemKind::Group);
        for (record, &listing_index) in self.users.values().zip(user_indexes) {
            let Some(user) = listing_index else { continue };
            for &link in &record.links {
                let (link_value, dn_key) = self.get_link_value(link);
                let group = derived_groups.get_or_insert(link_value, dn_key, listing);
                listing.memberships.push(Membership { group, user });
            }
        }
    }
}

/// Adds `records` to `listing`, and returns the listing index of each. A record without a name is
/// skipped, and has no index.
fn add_named_records(
    records: &RecordsByDn,
    kind: ItemKind,
    listing: &mut SourceListing,
) -> Vec<Option<ItemIndex>> {
    let add_record = |ReplicaRecord { entry, .. }: &ReplicaRecord| {
        if entry.name.trim().is_empty() {
            let reason = "it has no value in the name attribute";
            listing
                .skipped
                .push(SkippedItem::new(kind, &*entry.full_name, reason).mark_intentional());
            return None;
        }
        Some(listing.insert_entry(kind, entry.clone()))
    };
    records.values().map(add_record).collect()
}

/// The entries that are created from link values instead of being searched. Of equivalent DNs, the
/// first becomes the entry's full name.
struct DerivedEntries {
    kind: ItemKind,
    listing_indexes: HashMap<EntryKey, ItemIndex>,
}

impl DerivedEntries {
    fn new(kind: ItemKind) -> Self {
        Self { kind, listing_indexes: HashMap::new() }
    }

    /// The index in `listing` of the entry for `link_value`, whose key is `dn_key`.
    fn get_or_insert(
        &mut self,
        link_value: &str,
        dn_key: EntryKey,
        listing: &mut SourceListing,
    ) -> ItemIndex {
        *self.listing_indexes.entry(dn_key).or_insert_with(|| {
            let name = extract_short_name(link_value).into();
            let entry =
                SourceEntry { full_name: link_value.into(), name, extra_attributes: [].into() };
            listing.insert_entry(self.kind, entry.into())
        })
    }
}

/// Java's `UUID.nameUUIDFromBytes(value)`. This differs from the GUID that Windows displays.
fn compute_name_uuid(value: &[u8]) -> String {
    uuid::Builder::from_md5_bytes(Md5::digest(value).into()).as_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use super::super::query::SearchQueries;
    use super::super::search_entry::EntryAttribute;
    use super::*;
    use crate::keys::build_test_settings;

    /// A replica with the users `cn=NAME`, and the groups `cn=NAME,ou=g` with their member values.
    fn build_replica(users: &[&str], groups: &[(&str, &[&str])]) -> Replica {
        let settings = build_test_settings(&[("ldap.searchBase", "dc=x")]);
        let queries = SearchQueries::from_settings(&settings, "").unwrap();
        let build_attribute = |name: &str, values: &[&str]| {
            let values = values.iter().map(|value| value.as_bytes().into()).collect();
            EntryAttribute { name: name.into(), values, next_range_start: None }
        };
        let mut replica = Replica::default();
        for name in users {
            let attributes = vec![build_attribute("cn", &[name])];
            let entry = SearchEntry { dn: format!("cn={name}"), attributes };
            replica.store_entry(&queries.users, &entry);
        }
        for (name, members) in groups {
            let attributes =
                vec![build_attribute("CN", &[name]), build_attribute("member", members)];
            let entry = SearchEntry { dn: format!("cn={name},ou=g"), attributes };
            replica.store_entry(&queries.groups, &entry);
        }
        replica
    }

    #[test]
    fn a_member_value_matches_an_equivalent_dn_or_an_exact_name() {
        let groups: [(_, &[_]); 3] = [("a", &["CN = Ann"]), ("b", &["ann", "BO"]), ("", &["bo"])];
        let replica = build_replica(&["ann", "bo"], &groups);
        let listing = replica.build_listing(SearchMode::UsersAndGroups, 0);
        assert_eq!(listing.format_users(), ["ann:a,b", "bo:"]);
        assert_eq!(listing.skipped.len(), 1);
    }

    #[test]
    fn nested_groups_expand_up_to_the_hierarchy_levels_and_terminate_on_a_cycle() {
        let cyclic_groups: [(_, &[_]); 3] =
            [("a", &["cn=ann", "cn=c,ou=g"]), ("b", &["cn=a,ou=g"]), ("c", &["cn=b,ou=g"])];
        for (hierarchy_levels, expected_groups) in
            [(0, "a"), (1, "a"), (2, "a,b"), (usize::MAX, "a,b,c")]
        {
            for (mode, users) in
                [(SearchMode::UsersAndGroups, &["ann"][..]), (SearchMode::GroupsOnly, &[])]
            {
                let listing =
                    build_replica(users, &cyclic_groups).build_listing(mode, hierarchy_levels);
                assert_eq!(listing.format_users(), [format!("ann:{expected_groups}")]);
            }
        }
    }

    #[test]
    fn a_membership_with_several_nesting_paths_is_listed_once() {
        let names: Vec<_> = (0..60).map(|index| index.to_string()).collect();
        let dns: Vec<_> = names.iter().map(|name| format!("cn={name},ou=g")).collect();
        let members: Vec<_> = dns.iter().map(String::as_str).chain(["cn=ann"]).collect();
        let groups: Vec<_> = names.iter().map(|name| (name.as_str(), &members[..])).collect();
        let listing =
            build_replica(&["ann"], &groups).build_listing(SearchMode::UsersAndGroups, 50);
        assert_eq!(listing.memberships.len(), 60);
    }
}
