//! A map whose changes can be rolled back.

use std::collections::BTreeMap;
use std::ops::Deref;

/// Logs the previous value of each changed key, so that the cost of a rollback is proportional to
/// the number of changes.
pub(super) struct TransactionalMap<K, V> {
    map: BTreeMap<K, V>,
    undo_log: Vec<(K, Option<V>)>,
}

impl<K, V> Default for TransactionalMap<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new(), undo_log: Vec::new() }
    }
}

impl<K, V> Deref for TransactionalMap<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}

impl<K: Ord + Clone, V: Clone> TransactionalMap<K, V> {
    pub(super) fn insert_row(&mut self, key: K, value: V) {
        self.undo_log.push((key.clone(), self.map.insert(key, value)));
    }

    pub(super) fn remove_row(&mut self, key: &K) -> Option<V> {
        let previous_value = self.map.remove(key);
        self.undo_log.push((key.clone(), previous_value.clone()));
        previous_value
    }

    /// Returns the value of `key` for modification, and panics if there is none.
    pub(super) fn get_for_update(&mut self, key: &K) -> &mut V {
        self.undo_log.push((key.clone(), self.map.get(key).cloned()));
        self.map.get_mut(key).expect("the row exists")
    }

    pub(super) fn end_transaction(&mut self, should_commit: bool) {
        if should_commit {
            self.undo_log.clear();
        }
        for (key, previous_value) in self.undo_log.drain(..).rev() {
            match previous_value {
                Some(value) => self.map.insert(key, value),
                None => self.map.remove(&key),
            };
        }
    }
}
