//! The `syncSource` and `otherAttributes` by which a row in Admin records its source and entry.

use indexmap::IndexMap;

use super::listing::SourceEntry;
use crate::java_order::sort_in_java_map_order;

/// The key of [`SourceEntry::full_name`] in `otherAttributes`.
pub const FULL_NAME_ATTRIBUTE: &str = "full_name";
/// The key of [`SyncOrigin::ldap_url`] in `otherAttributes`.
pub const LDAP_URL_ATTRIBUTE: &str = "ldap_url";

/// The values that mark a row as owned by a source.
#[derive(Clone, Copy, Debug)]
pub struct SyncOrigin<'a> {
    /// The row's `syncSource`.
    pub sync_source: &'a str,
    /// Ranger's `ldap_url` attribute, which distinguishes sources with the same `sync_source`.
    pub ldap_url: Option<&'a str>,
}

impl<'a> SyncOrigin<'a> {
    /// An origin that `sync_source` alone identifies.
    pub const fn new(sync_source: &'a str) -> Self {
        Self { sync_source, ldap_url: None }
    }

    /// The `otherAttributes` of `entry`, in the order in which Ranger inserts them into its map.
    pub fn list_attributes(self, entry: &'a SourceEntry) -> Vec<(&'a str, &'a str)> {
        let mut attributes = Vec::with_capacity(4 + entry.extra_attributes.len());
        attributes.push(("original_name", &*entry.name));
        attributes.push((FULL_NAME_ATTRIBUTE, &*entry.full_name));
        attributes.push(("sync_source", self.sync_source));
        if let Some(url) = self.ldap_url {
            attributes.push((LDAP_URL_ATTRIBUTE, url));
        }
        attributes.extend(entry.extra_attributes.iter().map(|(key, value)| (&**key, &**value)));
        attributes
    }

    /// The `otherAttributes` of `entry` as JSON, in Ranger's key order. Ranger's UserSync compares
    /// the JSON as text, so with another order it would rewrite every row.
    pub fn serialize_attributes(self, entry: &'a SourceEntry) -> String {
        let mut attributes = self.list_attributes(entry);
        sort_in_java_map_order(&mut attributes, |(key, _)| key);
        serde_json::to_string(&IndexMap::<_, _>::from_iter(attributes))
            .expect("a map of strings serializes to JSON")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serialized_attributes_equal_rangers_json() {
        assert_eq!(
            SyncOrigin::new("Unix").serialize_attributes(&SourceEntry::from_name("zoë \"z\"")),
            r#"{"sync_source":"Unix","full_name":"zoë \"z\"","original_name":"zoë \"z\""}"#
        );
    }
}
