//! Tagged resources: Admin's data model, and the requests that read and import them.

mod import;
mod map;
mod read;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use import::TagImport;
pub use map::CompactMap;

/// A resource of a service, such as a table or a path, with its tags.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// An id that is unique across all services. Admin generates a guid if an imported resource has
    /// none.
    pub guid: Box<str>,
    /// The name of the resource's Ranger service.
    #[serde(rename = "serviceName")]
    pub service: Box<str>,
    /// The elements that identify the resource within the service, by level, such as `database` and
    /// `table`.
    #[serde(rename = "resourceElements")]
    pub elements: CompactMap<Element>,
    /// All tags attached to the resource.
    #[serde(rename = "associatedTags")]
    pub tags: Vec<Tag>,
}

/// One level of a [`Resource`]. The flags are part of the resource's identity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Element {
    /// Names or wildcards, in no significant order.
    pub values: Box<[Box<str>]>,
    /// Whether the element matches everything except `values`.
    pub is_excludes: bool,
    /// Whether the element also matches descendants, such as subdirectories.
    pub is_recursive: bool,
}

/// One tag on a resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tag {
    /// The tag's unique id. If `guid` is empty, Admin matches a private tag by its type and
    /// attributes.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub guid: Box<str>,
    /// The name of the tag's [`TagDefinition`].
    #[serde(rename = "type")]
    pub kind: Box<str>,
    /// The ownership mode: 0 for a tag that is private to its resource, 1 for a tag that resources
    /// share.
    pub owner: i16,
    /// The attribute values, which Admin and policies compare as strings.
    pub attributes: CompactMap<Box<str>>,
    /// The periods in which the tag applies. If the list is empty, the tag always applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub validity_periods: Vec<ValidityPeriod>,
}

/// A time range in which a [`Tag`] applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ValidityPeriod {
    /// The start, formatted as `yyyy/MM/dd HH:mm:ss`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Box<str>>,
    /// The end, formatted as `yyyy/MM/dd HH:mm:ss`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Box<str>>,
    /// A time zone name, such as `Europe/Paris`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Box<str>>,
    /// Recurring schedules within the period, in Admin's JSON format.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recurrences: Vec<Value>,
}

/// A tag type. An import creates a missing definition, but never updates an existing one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TagDefinition {
    /// The definition's unique id, required only to delete the definition.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub guid: Box<str>,
    /// The type name, which [`Tag::kind`] refers to.
    pub name: Box<str>,
    /// The system that defined the tag type, such as `Atlas`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<str>>,
    /// The attributes that policy conditions can refer to.
    pub attribute_defs: Vec<AttributeDefinition>,
}

/// One attribute of a [`TagDefinition`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttributeDefinition {
    /// The attribute's name.
    pub name: Box<str>,
    /// The data type, such as `string` or `date`.
    #[serde(rename = "type")]
    pub kind: Box<str>,
}

impl fmt::Display for Resource {
    /// Formats as `hive: database=tax table=y2030,y2031`, with `!=` for exclusions.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.service.escape_debug())?;
        self.elements.iter().try_for_each(|(level, element)| {
            let operator = if element.is_excludes { "!=" } else { "=" };
            write!(
                f,
                " {}{operator}{}",
                level.escape_debug(),
                element.values.join(",").escape_debug()
            )
        })
    }
}

impl fmt::Display for Tag {
    /// Formats as `RETAIN(years=7)[2031/01/01 00:00:00..]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut formatted_tag = self.kind.to_string();
        let attributes = self.attributes.iter().map(|(name, value)| format!("{name}={value}"));
        if !self.attributes.is_empty() {
            formatted_tag += &format!("({})", attributes.collect::<Vec<_>>().join(", "));
        }
        for ValidityPeriod { start_time, end_time, .. } in &self.validity_periods {
            let [start, end] =
                [start_time, end_time].map(|time| time.as_deref().unwrap_or_default());
            formatted_tag += &format!("[{start}..{end}]");
        }
        write!(f, "{}", formatted_tag.escape_debug())
    }
}
