//! Expanding a classification in a search result into tags, using Atlas's type definitions.
//!
//! A search result names only the attached types, without their supertypes or attribute types.

use std::collections::HashMap;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use jiff::Timestamp;
use ranger_client::tags::Tag;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::definitions::add_definition;
use super::entity::Classification;
use super::java_format::{DecimalType, format_value};
use crate::change::TagDefinitions;

/// All classification types, by name.
#[derive(Deserialize)]
#[serde(from = "TypeDefsResponse")]
pub struct ClassificationTypes(HashMap<String, ClassificationDef>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeDefsResponse {
    classification_defs: Vec<ClassificationDef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClassificationDef {
    name: String,
    super_types: Option<Vec<String>>,
    attribute_defs: Option<Vec<AttributeDef>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttributeDef {
    name: String,
    type_name: String,
}

impl From<TypeDefsResponse> for ClassificationTypes {
    fn from(response: TypeDefsResponse) -> Self {
        let type_defs = response.classification_defs.into_iter();
        Self(type_defs.map(|type_def| (type_def.name.clone(), type_def)).collect())
    }
}

impl ClassificationTypes {
    /// The number of types.
    pub fn type_count(&self) -> usize {
        self.0.len()
    }

    /// Builds a tag for `classification` and one for each of its supertypes, each with the
    /// attributes that its type declares or inherits, and adds the types of these tags to
    /// `definitions`.
    pub fn build_tags(
        &self,
        classification: &Classification,
        definitions: &mut TagDefinitions,
    ) -> Result<Vec<Tag>> {
        let mut tags = Vec::new();
        for type_def in self.resolve_hierarchy(&classification.type_name)? {
            let hierarchy = self.resolve_hierarchy(&type_def.name)?;
            let find_attribute_type = |attribute_name: &str| {
                (hierarchy.iter().flat_map(|ancestor| ancestor.attribute_defs.iter().flatten()))
                    .find(|attribute| attribute.name == attribute_name)
                    .map(|attribute| attribute.type_name.as_str())
            };
            let tag = classification.build_tag(&type_def.name, |attribute_name, value| {
                let type_name = find_attribute_type(attribute_name);
                type_name.map(|type_name| format_attribute(type_name, value)).transpose()
            })?;
            add_definition(definitions, &tag, |attribute_name| {
                find_attribute_type(attribute_name).unwrap_or_default()
            });
            tags.push(tag);
        }
        Ok(tags)
    }

    /// Returns the type `type_name` and all its supertypes, in breadth-first order.
    fn resolve_hierarchy<'a>(&'a self, type_name: &'a str) -> Result<Vec<&'a ClassificationDef>> {
        let mut type_names = IndexSet::from([type_name]);
        let mut hierarchy = Vec::new();
        while let Some(&current_name) = type_names.get_index(hierarchy.len()) {
            let type_def = (self.0.get(current_name))
                .with_context(|| format!("Atlas has no classification type {current_name:?}"))?;
            type_names.extend(type_def.super_types.iter().flatten().map(String::as_str));
            hierarchy.push(type_def);
        }
        Ok(hierarchy)
    }
}

/// Formats a `date`, which is in Unix milliseconds, as ISO 8601, and any other value as Java does.
fn format_attribute(type_name: &str, value: &RawValue) -> Result<String> {
    if type_name == "date"
        && let Ok(timestamp_ms) = value.get().parse()
        && let Ok(date) = Timestamp::from_millisecond(timestamp_ms)
    {
        return Ok(format!("{date:.3}"));
    }
    format_value(value, DecimalType::Double)
}
