//! The `ServiceTags` document in the body of an import request.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fake_admin::lenient::{LenientInt, LenientString, deserialize_or_default};

/// The body of a tag import. Its ids are local to the document, and only link resources to tags.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ImportDocument {
    pub(super) op: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) service_name: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) tag_definitions: IndexMap<i64, TagDefinition>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) tags: IndexMap<i64, Tag>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) service_resources: Vec<Resource>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) resource_to_tag_ids: IndexMap<i64, Vec<LenientInt>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TagDefinition {
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) guid: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) name: String,
    pub(super) source: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) attribute_defs: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Tag {
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) guid: String,
    #[serde(rename = "type", deserialize_with = "deserialize_or_default")]
    pub(super) type_name: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) owner: LenientInt,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) attributes: BTreeMap<String, Option<LenientString>>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) validity_periods: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Resource {
    pub(super) id: Option<LenientInt>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) guid: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) service_name: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub(super) resource_elements: ResourceElements,
}

pub(super) type ResourceElements = BTreeMap<String, ResourceElement>;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResourceElement {
    #[serde(deserialize_with = "deserialize_or_default", skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    is_excludes: bool,
    #[serde(deserialize_with = "deserialize_or_default")]
    is_recursive: bool,
}

/// The unique key of a resource: its service name, and its elements with their values sorted.
pub(super) type Signature = (String, ResourceElements);

impl Resource {
    pub(super) fn signature_in_service(&self, service_name: &str) -> Signature {
        let mut elements = self.resource_elements.clone();
        for element in elements.values_mut() {
            element.values.sort();
        }
        (service_name.to_owned(), elements)
    }

    pub(super) fn signature(&self) -> Signature {
        self.signature_in_service(&self.service_name)
    }
}

impl Tag {
    /// A private tag belongs to one resource, and is deleted when it is unlinked.
    pub(super) fn is_private(&self) -> bool {
        self.owner.0 == 0
    }

    /// Whether the type and attributes are equal. Validity periods are ignored.
    pub(super) fn has_same_content(&self, other: &Self) -> bool {
        self.type_name == other.type_name && self.attributes == other.attributes
    }

    pub(super) fn has_valid_periods(&self) -> bool {
        self.validity_periods.iter().all(|period| is_valid_period(period).unwrap_or(false))
    }
}

/// Returns `None` if a time or the time zone cannot be parsed. A missing start time defaults to the
/// current time.
fn is_valid_period(period: &Value) -> Option<bool> {
    let get_field = |name: &str| period[name].as_str().filter(|text| !text.trim().is_empty());
    let parse_time = |text: &str| DateTime::strptime("%Y/%m/%d %H:%M:%S", text).ok();
    if let Some(time_zone_name) = get_field("timeZone") {
        TimeZone::get(time_zone_name)
            .ok()
            .filter(|time_zone| time_zone.iana_name() == Some(time_zone_name))?;
    }
    let now = Zoned::new(Timestamp::now(), TimeZone::UTC).datetime();
    let (start_time, end_time) = (get_field("startTime"), get_field("endTime"));
    start_time.or(end_time)?;
    Some(
        start_time.map_or(Some(now), parse_time)?
            < end_time.map_or(Some(DateTime::MAX), parse_time)?,
    )
}
