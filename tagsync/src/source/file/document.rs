//! Parsing the tag file, which has the format of Admin's tag import request.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use ranger_client::tags::{
    AttributeDefinition, Element, Resource, Tag, TagDefinition, ValidityPeriod,
};
use serde_json::{Value, json};

use super::json::{JsonNode, JsonTree};
use crate::change::{Action, Change, TagDefinitions};

const EXPECTED_INTEGER: &str = "an integer";

/// The value of the file's `op` field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImportOperation {
    /// Sets the tags of the listed resources.
    AddOrUpdate,
    /// Sets the tags of the listed resources, and removes the unlisted resources of `serviceName`.
    Replace,
    /// Removes the listed resources, tags and definitions.
    Delete,
}

/// The content of a tag file.
#[derive(Debug, PartialEq)]
pub struct TagDocument {
    /// The operation that the file applies to the listed resources.
    pub operation: ImportOperation,
    /// The top-level `serviceName`, which may be empty.
    pub service: Box<str>,
    /// One change for each listed resource.
    pub changes: Vec<Change>,
    /// The listed definitions, by name, or by guid if a `delete` gives no name.
    pub definitions: TagDefinitions,
    /// The tags that a `delete` identifies by guid.
    pub tags_to_delete: Vec<Tag>,
    /// References to undefined tag and resource ids.
    pub warnings: Vec<String>,
}

impl TagDocument {
    /// Parses `text`. Errors and warnings name `path` and the line.
    pub fn from_text(path: &Path, text: &str) -> Result<Self> {
        let tree = JsonTree::from_text(path, text)?;
        let root = tree.root();
        let operation = parse_operation(root.get_field("op")?)?;
        let service_node = root.get_field("serviceName")?;
        let resources_node = root.get_field("serviceResources")?;
        let tags_node = root.get_field("tags")?;
        let definitions_node = root.get_field("tagDefinitions")?;
        let is_replace = operation == ImportOperation::Replace;
        if is_replace && service_node.get_trimmed_text()?.is_empty() {
            return Err(service_node.build_error("is missing, and op replace requires it"));
        }
        if !resources_node.is_present()
            && (is_replace || !tags_node.is_present() && !definitions_node.is_present())
        {
            return Err(resources_node.build_error("is missing; use [] if there are no resources"));
        }

        let definition_nodes = definitions_node.get_entries_by_id()?;
        let mut tags_by_id = HashMap::new();
        for (id, tag_node) in tags_node.get_entries_by_id()? {
            tags_by_id.insert(id, parse_tag(tag_node, operation)?);
        }
        let is_deleted = |tag: &&Tag| operation == ImportOperation::Delete && !tag.guid.is_empty();
        let mut document = Self {
            operation,
            service: service_node.get_trimmed_text()?,
            changes: Vec::new(),
            definitions: TagDefinitions::new(),
            tags_to_delete: tags_by_id.values().filter(is_deleted).cloned().collect(),
            warnings: Vec::new(),
        };
        for definition_node in definition_nodes.into_values() {
            let definition = parse_definition(definition_node, operation)?;
            let name_or_guid =
                if definition.name.is_empty() { &definition.guid } else { &definition.name };
            document.definitions.insert(name_or_guid.clone(), definition);
        }
        document.add_resources(resources_node, root.get_field("resourceToTagIds")?, &tags_by_id)?;
        Ok(document)
    }

    /// Returns the services whose rows the file may change.
    pub fn list_services(&self) -> BTreeSet<&str> {
        let services = self.changes.iter().map(|change| &*change.resource.service);
        services.chain([&*self.service]).filter(|service| !service.is_empty()).collect()
    }

    /// Adds a change for each item of `resources_node`, with the tags that `tag_id_lists` assigns
    /// to its id.
    fn add_resources(
        &mut self,
        resources_node: JsonNode,
        tag_id_lists: JsonNode,
        tags_by_id: &HashMap<i64, Tag>,
    ) -> Result<()> {
        let tag_id_lists = tag_id_lists.get_entries_by_id()?;
        let is_delete = self.operation == ImportOperation::Delete;
        let mut used_ids = HashSet::new();
        for resource_node in resources_node.get_items()? {
            let mut resource = parse_resource(resource_node, &self.service)?;
            let id_node = resource_node.get_field("id")?;
            let id = id_node.parse_scalar::<i64>(EXPECTED_INTEGER)?;
            let action = match id.and_then(|id| tag_id_lists.get_key_value(&id)) {
                _ if is_delete => Action::Remove,
                None => Action::KeepTags,
                Some((&id, &tag_ids)) => {
                    if !used_ids.insert(id) {
                        let message = format!("{id} is used by two resources");
                        return Err(id_node.build_error(message));
                    }
                    resource.tags = self.resolve_tag_ids(tag_ids, tags_by_id)?;
                    let is_empty_list = tag_ids.get_items()?.next().is_none();
                    if is_empty_list { Action::Remove } else { Action::SetTags }
                }
            };
            self.changes.push(Change::new(action, resource));
        }
        for (id, tag_ids_node) in tag_id_lists {
            if !is_delete && !used_ids.contains(&id) {
                self.warnings
                    .push(tag_ids_node.format_message(format!("there is no resource {id}")));
            }
        }
        Ok(())
    }

    /// Returns the tags that the array `tag_ids` refers to, and adds a warning for each unknown id.
    fn resolve_tag_ids(
        &mut self,
        tag_ids: JsonNode,
        tags_by_id: &HashMap<i64, Tag>,
    ) -> Result<Vec<Tag>> {
        let mut tags = Vec::new();
        for tag_id_node in tag_ids.get_items()? {
            let id = tag_id_node.parse_scalar(EXPECTED_INTEGER)?.unwrap_or_default();
            match tags_by_id.get(&id) {
                Some(tag) => tags.push(tag.clone()),
                None => {
                    self.warnings.push(tag_id_node.format_message(format!("there is no tag {id}")))
                }
            }
        }
        Ok(tags)
    }
}

fn parse_operation(node: JsonNode) -> Result<ImportOperation> {
    match node.get_trimmed_text()?.to_ascii_lowercase().as_str() {
        "" | "add_or_update" => Ok(ImportOperation::AddOrUpdate),
        "replace" => Ok(ImportOperation::Replace),
        "delete" => Ok(ImportOperation::Delete),
        _ => Err(node.build_error("must be add_or_update, replace or delete")),
    }
}

/// Returns the text of the field `field_name` of `node`. The field is required unless `operation`
/// is `Delete`, which can use a guid instead.
fn parse_name(
    node: JsonNode,
    field_name: &'static str,
    operation: ImportOperation,
) -> Result<Box<str>> {
    let field = node.get_field(field_name)?;
    let name = field.get_trimmed_text()?;
    if name.is_empty() && operation != ImportOperation::Delete {
        return Err(field.build_error("is missing"));
    }
    Ok(name)
}

/// Parses each item of the array in `field_name`.
fn parse_array<T, C: FromIterator<T>>(
    node: JsonNode,
    field_name: &'static str,
    parse_item: impl Fn(JsonNode) -> Result<T>,
) -> Result<C> {
    node.get_field(field_name)?.get_items()?.map(parse_item).collect()
}

fn parse_definition(node: JsonNode, operation: ImportOperation) -> Result<TagDefinition> {
    let parse_attribute = |attribute: JsonNode| {
        Ok(AttributeDefinition {
            name: parse_name(attribute, "name", operation)?,
            kind: attribute.get_field("type")?.get_trimmed_text()?,
        })
    };
    Ok(TagDefinition {
        guid: node.get_field("guid")?.get_trimmed_text()?,
        name: parse_name(node, "name", operation)?,
        source: node.get_field("source")?.get_text()?.map(Into::into),
        attribute_defs: parse_array(node, "attributeDefs", parse_attribute)?,
    })
}

fn parse_tag(node: JsonNode, operation: ImportOperation) -> Result<Tag> {
    let mut attributes = Vec::new();
    for (name, value_node) in node.get_field("attributes")?.get_entries()? {
        if let Some(attribute_value) = value_node.get_text()? {
            attributes.push((name, attribute_value.into()));
        }
    }
    Ok(Tag {
        guid: node.get_field("guid")?.get_trimmed_text()?,
        kind: parse_name(node, "type", operation)?,
        owner: node.get_field("owner")?.parse_scalar("0 or 1")?.unwrap_or(0),
        attributes: attributes.into_iter().collect(),
        validity_periods: parse_array(node, "validityPeriods", parse_validity_period)?,
    })
}

fn parse_validity_period(node: JsonNode) -> Result<ValidityPeriod> {
    let get_non_empty_text = |field_name| {
        let text = node.get_field(field_name)?.get_trimmed_text()?;
        anyhow::Ok((!text.is_empty()).then_some(text))
    };
    Ok(ValidityPeriod {
        start_time: get_non_empty_text("startTime")?,
        end_time: get_non_empty_text("endTime")?,
        time_zone: get_non_empty_text("timeZone")?,
        recurrences: parse_array(node, "recurrences", parse_recurrence)?,
    })
}

/// Normalizes a recurrence to the JSON that Admin returns, so that the two compare equal.
fn parse_recurrence(node: JsonNode) -> Result<Value> {
    let mut recurrence = json!({"schedule": {}, "interval": {}});
    for field_name in ["minute", "hour", "dayOfMonth", "dayOfWeek", "month", "year"] {
        if let Some(text) = node.get_field("schedule")?.get_field(field_name)?.get_text()? {
            recurrence["schedule"][field_name] = text.into();
        }
    }
    for unit in ["days", "hours", "minutes"] {
        let field = node.get_field("interval")?.get_field(unit)?;
        let parsed_integer = field.parse_scalar::<i32>(EXPECTED_INTEGER)?;
        recurrence["interval"][unit] = parsed_integer.unwrap_or(0).into();
    }
    Ok(recurrence)
}

fn parse_element(node: JsonNode) -> Result<Element> {
    let parse_flag = |field_name| {
        anyhow::Ok(node.get_field(field_name)?.parse_scalar("true or false")?.unwrap_or(false))
    };
    let parse_value =
        |value_node: JsonNode| Ok(Box::<str>::from(value_node.get_text()?.unwrap_or_default()));
    Ok(Element {
        values: parse_array(node, "values", parse_value)?,
        is_excludes: parse_flag("isExcludes")?,
        is_recursive: parse_flag("isRecursive")?,
    })
}

fn parse_resource(node: JsonNode, default_service: &str) -> Result<Resource> {
    let service_node = node.get_field("serviceName")?;
    let elements_node = node.get_field("resourceElements")?;
    let service = service_node.get_trimmed_text()?;
    let resource = Resource {
        guid: node.get_field("guid")?.get_trimmed_text()?,
        service: if service.is_empty() { default_service.into() } else { service },
        elements: (elements_node.get_entries()?.into_iter())
            .map(|(name, element)| Ok((name.trim(), parse_element(element)?)))
            .collect::<Result<_>>()?,
        tags: Vec::new(),
    };
    if resource.elements.is_empty() && resource.guid.is_empty() {
        return Err(elements_node.build_error("is missing, and the resource has no guid"));
    }
    if !resource.elements.is_empty() && resource.service.is_empty() {
        return Err(service_node.build_error("is missing, in the resource and at the top level"));
    }
    Ok(resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRICT_JSON: &str = r#"{"serviceName": "hive",
        "tags": {"1": {"type": "PII", "attributes": {"ratio": "2.50", "who": "Zoë"}}},
        "serviceResources": [
          {"id": 7, "resourceElements": {"path": {"values": ["/a"], "isRecursive": true}}}],
        "resourceToTagIds": {"7": [1]}}"#;

    fn parse_document(text: &str) -> Result<TagDocument, String> {
        TagDocument::from_text(Path::new("tags.json"), text).map_err(|error| error.to_string())
    }

    #[test]
    fn lenient_syntax_parses_like_strict_json() {
        let variants = [
            STRICT_JSON.replace('"', "'"),
            STRICT_JSON.replace('\n', " // note\r\n\r\n"),
            STRICT_JSON.replace("[1]}", "[\"1\",],}"),
            STRICT_JSON.replace("\"2.50\"", "2.50"),
            STRICT_JSON.replace("true", "\"True\""),
            STRICT_JSON.replace("\"hive\"", "\" hive \", op: ' ADD_OR_UPDATE', comment: null"),
            STRICT_JSON
                .replace("\"PII\"", "\"PII \", \"createTime\": \"20300101-10:00:00.000-+0000\""),
        ];
        let expected = parse_document(STRICT_JSON).unwrap();
        assert_eq!(expected.changes[0].resource.tags[0].to_string(), "PII(ratio=2.50, who=Zoë)");
        for lenient_json in variants {
            assert_eq!(parse_document(&lenient_json).unwrap(), expected, "{lenient_json}");
        }
    }

    #[test]
    fn errors_name_the_field_and_line() {
        let cases = [
            ("[1]}}", "[1]}", "tags.json:1: invalid JSON"),
            ("\"hive\"", "\"hive\", \"op\": \"upsert\"", "tags.json:1: op must be add_or_update"),
            ("\"type\"", "\"typ\"", "tags.json:2: type is missing"),
            ("\"2.50\"", "[2]", "tags.json:2: ratio must be a string"),
            ("[\"/a\"]", "\"/a\"", "tags.json:4: values must be an array"),
            ("[1]}", "[null]}", "tags.json:5: 7 contains a null item"),
            ("true", "\"yes\"", "tags.json:4: isRecursive must be true or false"),
            ("[1]}", "[1], \"7\": []}", "tags.json:5: 7 appears twice in resourceToTagIds"),
            ("\"serviceName\"", "\"service\"", "tags.json:4: serviceName is missing"),
            ("\"serviceResources\"", "op: 'replace', resources", "serviceResources is missing"),
        ];
        for (valid_fragment, invalid_fragment, expected) in cases {
            let error =
                parse_document(&STRICT_JSON.replace(valid_fragment, invalid_fragment)).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert_eq!(parse_document(" \n").unwrap_err(), "tags.json is empty");
        assert!(parse_document(&"[".repeat(100_000)).unwrap_err().contains("nesting"));
    }

    #[test]
    fn fuzz_tag_file() {
        ha_fuzz::run_fuzz_target("tag_file", |bytes| {
            if let Err(message) = parse_document(&String::from_utf8_lossy(bytes)) {
                assert!(message.starts_with("tags.json"), "{message}");
            }
        });
    }

    #[test]
    fn undefined_ids_produce_warnings() {
        let document = parse_document(&STRICT_JSON.replace("[1]}", "[1, 2], \"8\": [1]}")).unwrap();
        let expected = ["tags.json:5: there is no tag 2", "tags.json:5: there is no resource 8"];
        assert_eq!(document.warnings, expected);
    }
}
