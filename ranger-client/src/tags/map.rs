//! A memory-efficient map for a small number of entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An immutable map, stored as a slice sorted by key. A large data catalog has millions of maps
/// with one to three entries, for which a `BTreeMap` would use ten times the memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompactMap<V>(Box<[(Box<str>, V)]>);

impl<V> CompactMap<V> {
    /// Iterates over the entries in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<V> Default for CompactMap<V> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<K: Into<Box<str>>, V> FromIterator<(K, V)> for CompactMap<V> {
    /// If a key occurs twice, the last value is kept.
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value));
        Self(entries.collect::<BTreeMap<_, _>>().into_iter().collect())
    }
}

impl<V: Serialize> Serialize for CompactMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for CompactMap<V> {
    /// Skips entries whose value is null.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<Box<str>, Option<V>>::deserialize(deserializer)?.into_iter();
        Ok(Self(entries.filter_map(|(key, value)| Some((key, value?))).collect()))
    }
}
