//! The key-value map that one source of settings provides.

use std::collections::BTreeMap;

/// A value and its origin.
#[derive(Clone)]
pub(crate) struct LayerEntry {
    pub value: String,
    /// Where `value` was set: `path:line`, or a label such as `--set`.
    pub origin: String,
}

pub(crate) type Layer = BTreeMap<String, LayerEntry>;

/// Builds a layer from key-value `pairs` that all have the same `origin`.
pub(crate) fn build_layer(
    origin: &str,
    pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> Layer {
    let build_entry = |value: String| LayerEntry { value, origin: origin.to_owned() };
    pairs.into_iter().map(|(key, value)| (key.into(), build_entry(value.into()))).collect()
}
