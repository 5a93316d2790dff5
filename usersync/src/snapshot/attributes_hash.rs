//! An order-independent hash of a row's `otherAttributes`.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Represents a set of attributes in 8 bytes, so that a snapshot need not store them for each row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttributesHash(u64);

impl AttributesHash {
    /// Hashes the `(key, value)` pairs in `attributes`.
    pub fn new(attributes: &[(&str, &str)]) -> Self {
        let hash_attribute = |attribute| {
            let mut hasher = DefaultHasher::new();
            Hash::hash(attribute, &mut hasher);
            hasher.finish()
        };
        Self(attributes.iter().map(hash_attribute).fold(0, u64::wrapping_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_depends_on_keys_and_values_but_not_on_order() {
        let hash = AttributesHash::new(&[("a", "1"), ("b", "2")]);
        assert_eq!(hash, AttributesHash::new(&[("b", "2"), ("a", "1")]));
        assert_ne!(hash, AttributesHash::new(&[("a", "2"), ("b", "1")]));
        assert_ne!(hash, AttributesHash::new(&[("a", "1")]));
    }
}
