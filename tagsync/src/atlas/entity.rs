//! The JSON of an Atlas entity and of its classifications.

use anyhow::Result;
use indexmap::IndexMap;
use ranger_client::tags::{Tag, ValidityPeriod};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// An entity in a notification or in a search result.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entity<'a> {
    /// The entity type, such as `hive_table`.
    pub type_name: String,
    /// Atlas's id of the entity, which becomes the guid of the resource.
    pub guid: String,
    /// The entity's status, such as `ACTIVE` or `DELETED`.
    pub status: Option<String>,
    /// The attributes that identify the resource.
    #[serde(alias = "values")]
    pub attributes: Option<EntityAttributes>,
    /// The attached classifications, with their attributes.
    #[serde(borrow)]
    pub classifications: Option<Vec<Classification<'a>>>,
    /// The type names of the attached classifications.
    pub classification_names: Option<Vec<String>>,
    /// The object that holds the guid and the status in a version 1 notification.
    pub id: Value,
}

impl Entity<'_> {
    /// Whether the status is `ACTIVE` or missing.
    pub fn is_active(&self) -> bool {
        self.status.as_deref().is_none_or(|status| status == "ACTIVE")
    }
}

/// The attributes from which a mapper derives the service and the elements.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EntityAttributes {
    /// The entity's unique name, usually of the form `name@cluster`.
    pub qualified_name: Value,
    /// The HDFS path, which is used if `qualified_name` has no path.
    pub path: Value,
    /// The HDFS cluster, which is used if `qualified_name` has no cluster.
    pub cluster_name: Value,
    /// The name service of a path in a federated HDFS.
    pub name_service_id: Value,
}

/// A classification that is attached to an entity.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Classification<'a> {
    /// The classification type.
    pub type_name: Box<str>,
    #[serde(borrow, alias = "values")]
    attributes: Option<IndexMap<String, &'a RawValue>>,
    validity_periods: Option<Vec<ValidityPeriod>>,
}

impl Classification<'_> {
    /// Builds a tag of `tag_type`. `format_attribute` receives the name and the value of each
    /// non-null attribute, and returns its text, or `None` to omit it.
    pub fn build_tag(
        &self,
        tag_type: &str,
        format_attribute: impl Fn(&str, &RawValue) -> Result<Option<String>>,
    ) -> Result<Tag> {
        let mut attributes = Vec::new();
        for (name, value) in self.attributes.iter().flatten() {
            if value.get() != "null"
                && let Some(formatted_value) = format_attribute(name, value)?
            {
                attributes.push((name.as_str(), formatted_value.into()));
            }
        }
        Ok(Tag {
            kind: tag_type.into(),
            attributes: attributes.into_iter().collect(),
            validity_periods: self.validity_periods.clone().unwrap_or_default(),
            ..Tag::default()
        })
    }
}
