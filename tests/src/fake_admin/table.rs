//! Tables of rows with an id and a unique name, and the authors and timestamps of a row.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use super::response::{remove_empty_fields, remove_null_fields};

pub(super) struct Table<T> {
    rows: BTreeMap<u64, T>,
    ids: HashMap<String, u64>,
    last_id: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), ids: HashMap::new(), last_id: 0 }
    }
}

impl<T> Table<T> {
    pub(super) fn find_id(&self, name: &str) -> Option<u64> {
        self.ids.get(name).copied()
    }

    pub(super) fn get_by_id(&self, id: u64) -> &T {
        &self.rows[&id]
    }

    pub(super) fn get_by_name(&self, name: &str) -> Option<&T> {
        self.rows.get(&self.find_id(name)?)
    }

    pub(super) fn get_by_name_mut(&mut self, name: &str) -> Option<&mut T> {
        self.rows.get_mut(self.ids.get(name)?)
    }

    /// Inserts `row`, or replaces the row called `name` and keeps its id. Returns the id.
    pub(super) fn upsert_row(&mut self, name: &str, row: T) -> u64 {
        let id = *self.ids.entry(name.to_owned()).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        self.rows.insert(id, row);
        id
    }

    pub(super) fn remove_by_name(&mut self, name: &str) -> Option<T> {
        self.rows.remove(&self.ids.remove(name)?)
    }

    /// Iterates in id order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.rows.iter().map(|(&id, row)| (id, row))
    }

    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.rows.values_mut()
    }
}

/// The authors and timestamps of a row's creation and last update. A built-in row has no authors.
#[derive(Clone, Default)]
pub(super) struct RowMetadata {
    pub(super) created_by: Option<String>,
    pub(super) updated_by: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl RowMetadata {
    pub(super) fn new(author: &str) -> Self {
        Self { created_at: Timestamp::now(), ..Self::default() }.with_update_by(author)
    }

    pub(super) fn with_update_by(&self, author: &str) -> Self {
        Self {
            created_by: Some(self.created_by.as_deref().unwrap_or(author).to_owned()),
            updated_by: Some(author.to_owned()),
            created_at: self.created_at,
            updated_at: Timestamp::now(),
        }
    }

    /// Adds the metadata fields of Admin's view classes (users, groups, audit records) to `row`,
    /// and removes its null fields.
    pub(super) fn add_to_view(&self, mut row: Value) -> Value {
        row["createDate"] = format!("{:.0}", self.created_at).into();
        row["updateDate"] = format!("{:.0}", self.updated_at).into();
        row["owner"] = self.created_by.clone().into();
        row["updatedBy"] = self.updated_by.clone().into();
        remove_null_fields(row)
    }

    /// Adds the metadata fields of Admin's model classes (services, tags, tag definitions,
    /// resources) to `row`, and removes its empty fields.
    pub(super) fn add_to_model(&self, mut row: Value) -> Value {
        row["isEnabled"] = true.into();
        row["createTime"] = self.created_at.as_millisecond().into();
        row["updateTime"] = self.updated_at.as_millisecond().into();
        row["createdBy"] = self.created_by.clone().into();
        row["updatedBy"] = self.updated_by.clone().into();
        remove_empty_fields(row)
    }
}

/// Whether PostgreSQL accepts `text` in a column of `width` characters.
pub(super) fn fits_column(text: &str, width: usize) -> bool {
    !text.contains('\0') && text.chars().count() <= width
}
