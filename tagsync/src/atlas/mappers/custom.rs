//! Mappers that are declared in the settings, and replace a site's custom Java classes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fancy_regex::{Expander, Regex};
use ha_core::{Settings, SettingsError};

use super::parsed_name::{ParsedElement, ParsedName};

/// The keys of a custom mapper are `<CUSTOM_MAPPER_PREFIX><entity type>.<property>`.
pub const CUSTOM_MAPPER_PREFIX: &str = "ranger.tagsync.atlas.mapper.";

/// A mapper that parses a `qualifiedName` with a regular expression.
pub struct CustomMapper {
    /// The Atlas entity type.
    pub entity_type: String,
    /// The Java class that this mapper replaces.
    pub java_class: Option<String>,
    /// The suffix of the default service name.
    pub component: String,
    pattern: Regex,
    elements: Vec<ElementTemplate>,
}

struct ElementTemplate {
    name: String,
    /// The value, in which references such as `$1` refer to the pattern's capture groups.
    template: String,
    is_recursive: bool,
}

/// Reads all custom mappers.
pub fn read_custom_mappers(settings: &Settings) -> Result<Vec<CustomMapper>, SettingsError> {
    let mut entity_types = BTreeSet::new();
    for key in settings.keys_under(CUSTOM_MAPPER_PREFIX).filter(|key| settings.get(key).is_some()) {
        let suffix = &key[CUSTOM_MAPPER_PREFIX.len()..];
        let entity_type = match (suffix.split_once(".element."), suffix.rsplit_once('.')) {
            (Some((entity_type, _)), _)
            | (None, Some((entity_type, "pattern" | "component" | "recursive" | "class"))) => {
                entity_type
            }
            _ => {
                let message = "expected pattern, component, element.<name>, recursive or class \
                               after the entity type";
                return Err(settings.invalid(&key, message));
            }
        };
        entity_types.insert(entity_type.to_owned());
    }
    let entity_types = entity_types.into_iter();
    entity_types.map(|entity_type| CustomMapper::from_settings(settings, entity_type)).collect()
}

impl CustomMapper {
    fn from_settings(settings: &Settings, entity_type: String) -> Result<Self, SettingsError> {
        let build_key = |property: &str| format!("{CUSTOM_MAPPER_PREFIX}{entity_type}.{property}");
        let pattern_key = build_key("pattern");
        let pattern = settings.require(&pattern_key, "a pattern for the entire qualifiedName")?;
        // The pattern is validated alone first, since `a)(b` would be valid inside the anchors.
        let pattern = Regex::new(pattern)
            .and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")))
            .map_err(|error| settings.invalid(&pattern_key, error))?;

        let element_prefix = build_key("element.");
        let recursive_key = build_key("recursive");
        let recursive_names = settings.list(&recursive_key);
        let mut elements = Vec::new();
        for template_key in settings.keys_under(&element_prefix) {
            let Some(template) = settings.get(&template_key) else { continue };
            if Expander::default().check(template, &pattern).is_err() {
                return Err(
                    settings.invalid(&template_key, "names a capture group that the pattern lacks")
                );
            }
            let element_name = &template_key[element_prefix.len()..];
            elements.push(ElementTemplate {
                name: element_name.to_owned(),
                template: template.to_owned(),
                is_recursive: recursive_names.contains(&element_name),
            });
        }
        if elements.is_empty() {
            let message = "not set; set it to a template such as $1";
            return Err(settings.invalid(&build_key("element.<name>"), message));
        }
        let is_declared = |name: &&str| elements.iter().any(|element| element.name == *name);
        if !recursive_names.iter().all(is_declared) {
            return Err(settings.invalid(&recursive_key, "names an element that is not declared"));
        }
        let description = "the part of the service name after <cluster>_";
        let component = settings.require(&build_key("component"), description)?.to_owned();
        let java_class = settings.get(&build_key("class")).map(str::to_owned);
        Ok(Self { entity_type, java_class, component, pattern, elements })
    }

    /// Parses `qualified_name`. The cluster is the capture group `cluster`, or follows the last
    /// `@`.
    pub fn parse_name<'a>(&'a self, qualified_name: &'a str) -> Result<ParsedName<'a>> {
        let captures = (self.pattern.captures(qualified_name)?)
            .context("the name does not match the mapper's pattern")?;
        let cluster = (captures.name("cluster").map(|group| group.as_str()))
            .or(qualified_name.rsplit_once('@').map(|(_, cluster)| cluster));
        let elements = self.elements.iter().map(|element| ParsedElement {
            name: &element.name,
            value: Expander::default().expansion(&element.template, &captures),
            is_recursive: element.is_recursive,
        });
        Ok(ParsedName { cluster, elements: elements.collect() })
    }
}
