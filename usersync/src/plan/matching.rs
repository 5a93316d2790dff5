//! Matching source entries to Admin's rows, which determines the rows to write and to hide.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::change::{Change, PutReason};
use super::desired::MappedEntries;
use super::options::PlanOptions;
use crate::dn::EntryKey;
use crate::escaped_name::EscapedName;
use crate::item::{ItemIndex, ItemKind, SkippedItem};
use crate::snapshot::{AttributesHash, Row, RowOwner, RowsByName};
use crate::source::SourceEntry;

/// The matches between the entries and the rows of one kind: users or groups.
///
/// A row index below `rows.len()` refers to `rows`. A higher index refers to a row that the plan
/// creates.
pub struct EntryMatches<'a> {
    entries: &'a MappedEntries,
    rows: &'a RowsByName,
    created_names: IndexSet<&'a str>,
    /// For each entry index, the row index that it matches.
    row_indexes: Vec<Option<ItemIndex>>,
    /// For each row index, whether an entry matches it.
    is_row_matched: Vec<bool>,
    /// The [`Change::Put`] of each row that must be written.
    pub puts: Vec<Change<'a>>,
    /// The entries that match no row.
    pub skipped: Vec<SkippedItem>,
}

impl<'a> EntryMatches<'a> {
    /// Matches each of `entries` to the row with its mapped name, or skips it.
    pub fn new(entries: &'a MappedEntries, rows: &'a RowsByName, options: &PlanOptions) -> Self {
        let mut matches = Self {
            entries,
            rows,
            created_names: IndexSet::new(),
            row_indexes: vec![None; entries.entry_count()],
            is_row_matched: vec![false; rows.len()],
            puts: Vec::new(),
            skipped: entries.iter_skipped().cloned().collect(),
        };
        let primary_entries = matches.select_primary_entries();
        for (entry_index, mapped_name) in entries.iter_mapped_names() {
            if primary_entries[mapped_name] == entry_index {
                matches.match_entry(entry_index, mapped_name, options);
            }
        }
        for (entry_index, mapped_name) in entries.iter_mapped_names() {
            if primary_entries[mapped_name] != entry_index {
                matches.match_duplicate(entry_index, primary_entries[mapped_name], mapped_name);
            }
        }
        matches
    }

    /// Selects one entry index for each mapped name: the entry that Admin's row was synced from,
    /// preferably with an identical full name, and otherwise the first entry.
    fn select_primary_entries(&self) -> HashMap<&'a str, usize> {
        let mut primary_entries = HashMap::with_capacity(self.entries.entry_count());
        for (entry_index, mapped_name) in self.entries.iter_mapped_names() {
            let get_priority = |index: usize| {
                let full_name = &*self.entries.get_entry(index).full_name;
                match self.rows.get(mapped_name).and_then(|row| row.full_name.as_deref()) {
                    Some(stored_name) if stored_name == full_name => 2,
                    Some(stored_name) if is_same_entry(stored_name, full_name) => 1,
                    _ => 0,
                }
            };
            let primary_index = primary_entries.entry(mapped_name).or_insert(entry_index);
            if *primary_index != entry_index
                && get_priority(entry_index) > get_priority(*primary_index)
            {
                *primary_index = entry_index;
            }
        }
        primary_entries
    }

    /// Matches the primary entry for `name` to its existing row or to a new one, or skips it.
    fn match_entry(&mut self, entry_index: usize, name: &'a str, options: &PlanOptions) {
        let kind = self.entries.kind;
        let entry = self.entries.get_entry(entry_index);
        // Case is ignored, since a case-insensitive database would overwrite `admin` with `ADMIN`.
        let is_reserved_name =
            name.eq_ignore_ascii_case("admin") || name.eq_ignore_ascii_case(options.login_name);
        if kind == ItemKind::User && is_reserved_name {
            let reason = "Admin's administrator and the sync login are never synced";
            self.skipped.push(SkippedItem::new(kind, name, reason).mark_intentional());
            return;
        }
        let Some((row_index, _, row)) = self.rows.get_full(name) else {
            let reason = PutReason::Create(options.get_initial_role(kind, name));
            self.puts.push(Change::Put { kind, name, entry, reason, unhides_row: false });
            self.row_indexes[entry_index] = Some(self.is_row_matched.len() as ItemIndex);
            self.is_row_matched.push(true);
            self.created_names.insert(name);
            return;
        };
        match determine_put_reason(row, entry, options) {
            Ok(reason) => {
                let unhides_row = options.unhides_rows && !row.is_visible;
                if let Some(reason) = reason.or(unhides_row.then_some(PutReason::Unhide)) {
                    self.puts.push(Change::Put { kind, name, entry, reason, unhides_row });
                }
                self.row_indexes[entry_index] = Some(row_index as ItemIndex);
                self.is_row_matched[row_index] = true;
            }
            Err(skip_reason) => self.skipped.push(SkippedItem::new(kind, name, skip_reason)),
        }
    }

    /// Handles the entry at `entry_index`, which maps to the same `name` as the entry at
    /// `primary_index`. The two entries share one row if their full names are equivalent; otherwise
    /// the duplicate is skipped.
    fn match_duplicate(&mut self, entry_index: usize, primary_index: usize, name: &str) {
        let full_name = &*self.entries.get_entry(entry_index).full_name;
        let primary_full_name = &*self.entries.get_entry(primary_index).full_name;
        if is_same_entry(full_name, primary_full_name) {
            self.row_indexes[entry_index] = self.row_indexes[primary_index];
        } else {
            let reason = format!(
                "{} also maps to the name {}",
                EscapedName(primary_full_name),
                EscapedName(name)
            );
            self.skipped.push(SkippedItem::new(self.entries.kind, full_name, reason));
        }
    }

    /// Whether any entry matches a row.
    pub fn has_matches(&self) -> bool {
        self.is_row_matched.contains(&true)
    }

    /// The index of the row that the entry at `entry_index` matches, or `None` if it is skipped.
    pub fn find_row_by_entry(&self, entry_index: ItemIndex) -> Option<ItemIndex> {
        self.row_indexes[entry_index as usize]
    }

    /// The index of the existing or created row `name`.
    pub fn find_row_by_name(&self, name: &str) -> Option<ItemIndex> {
        let find_created_row = || Some(self.rows.len() + self.created_names.get_index_of(name)?);
        self.rows.get_index_of(name).or_else(find_created_row).map(|index| index as ItemIndex)
    }

    /// The name of the existing or created row at `row_index`.
    pub fn get_row_name(&self, row_index: ItemIndex) -> &'a str {
        match self.rows.get_index(row_index as usize) {
            Some((name, _)) => name,
            None => self.created_names[row_index as usize - self.rows.len()],
        }
    }

    /// The row at `row_index`, or `None` if the plan creates it.
    pub fn get_existing_row(&self, row_index: ItemIndex) -> Option<&'a Row> {
        self.rows.get_index(row_index as usize).map(|(_, row)| row)
    }

    /// The number of existing and created rows.
    pub fn row_count(&self) -> usize {
        self.is_row_matched.len()
    }

    /// Whether the row at `row_index` belongs to the configured source once the plan is applied.
    pub fn is_row_owned(&self, row_index: ItemIndex) -> bool {
        self.is_row_matched[row_index as usize]
            || self.get_existing_row(row_index).is_some_and(Row::is_owned)
    }

    /// The number of existing rows that are visible and belong to the configured source.
    pub fn count_visible_owned_rows(&self) -> usize {
        self.rows.values().filter(|row| row.is_visible && row.is_owned()).count()
    }

    /// A [`Change::Hide`] for each owned row that is obsolete. No row is hidden if the source has
    /// no entry of this kind.
    pub fn plan_hides(&self) -> impl Iterator<Item = Change<'a>> {
        let has_entries = self.entries.entry_count() > 0;
        self.iter_unmatched_visible_rows()
            .filter(move |(name, row)| {
                has_entries && row.is_owned() && self.entries.is_row_obsolete(name, row)
            })
            .map(|(name, _)| Change::Hide { kind: self.entries.kind, name })
    }

    /// The number of unmatched visible rows that are ignored because they have another `ldap.url`.
    pub fn count_orphaned_rows(&self) -> usize {
        self.iter_unmatched_visible_rows()
            .filter(|(_, row)| row.owner == RowOwner::OtherLdapUrl)
            .count()
    }

    fn iter_unmatched_visible_rows(&self) -> impl Iterator<Item = (&'a str, &'a Row)> {
        let rows = self.rows.iter().zip(&self.is_row_matched);
        rows.filter(|((_, row), is_matched)| row.is_visible && !**is_matched)
            .map(|((name, row), _)| (&**name, row))
    }
}

/// Compares `entry` with the existing `row` of its name. Returns the reason to write the row,
/// `None` if the row is up to date, or an error with the reason to skip the entry.
fn determine_put_reason(
    row: &Row,
    entry: &SourceEntry,
    options: &PlanOptions,
) -> Result<Option<PutReason>, String> {
    if !row.is_readable() {
        let login_name = options.login_name;
        return Err(format!("the name exists in Admin, but {login_name} cannot read its row"));
    }
    let other_full_name = row
        .full_name
        .as_deref()
        .filter(|stored_name| !is_same_entry(stored_name, &entry.full_name));
    match (&row.owner, other_full_name) {
        (RowOwner::OtherSource(_), _) | (RowOwner::Unowned | RowOwner::OtherLdapUrl, Some(_))
            if options.takes_over_rows =>
        {
            Ok(Some(PutReason::TakeOver))
        }
        (RowOwner::OtherSource(sync_source), _) => {
            Err(format!("it belongs to the source {}", EscapedName(sync_source)))
        }
        (RowOwner::Unowned | RowOwner::OtherLdapUrl, Some(full_name)) => {
            Err(format!("its row was synced from the entry {}", EscapedName(full_name)))
        }
        (RowOwner::Unowned, None) => Ok(Some(PutReason::Adopt)),
        // If `other_full_name` still mapped to this name, `select_primary_entries` would have
        // selected its entry. So that entry was moved or renamed, and the row is updated.
        (RowOwner::ThisSource, _) | (RowOwner::OtherLdapUrl, None) => {
            let expected_hash = AttributesHash::new(&options.origin.list_attributes(entry));
            Ok((row.attributes_hash != expected_hash).then_some(PutReason::Update))
        }
    }
}

/// Whether two full names differ at most in case, surrounding whitespace or DN escaping.
fn is_same_entry(left: &str, right: &str) -> bool {
    let compute_key = |full_name: &str| EntryKey::from_dn(&full_name.trim().to_lowercase());
    left == right || compute_key(left) == compute_key(right)
}
