//! Deriving Ranger's tag definitions from the tags that come from Atlas.

use ranger_client::tags::{AttributeDefinition, Tag, TagDefinition};

use crate::change::{Change, TagDefinitions};

/// Bounds the size of a definition. Admin accepts tags with attributes that the definition lacks.
const MAX_ATTRIBUTES_PER_DEFINITION: usize = 1000;

/// Adds the definition of `tag`'s type to `definitions`, or adds the missing attributes to an
/// existing definition. `get_attribute_type` maps an attribute's name to its type name.
pub fn add_definition<'a>(
    definitions: &mut TagDefinitions,
    tag: &Tag,
    get_attribute_type: impl Fn(&str) -> &'a str,
) {
    let definition = definitions.entry(tag.kind.clone()).or_insert_with(|| TagDefinition {
        name: tag.kind.clone(),
        source: Some("Atlas".into()),
        ..TagDefinition::default()
    });
    let attributes = &mut definition.attribute_defs;
    for (name, _) in tag.attributes.iter() {
        if attributes.len() < MAX_ATTRIBUTES_PER_DEFINITION
            && !attributes.iter().any(|attribute| attribute.name.eq_ignore_ascii_case(name))
        {
            let kind = get_attribute_type(name).into();
            attributes.push(AttributeDefinition { name: name.into(), kind });
        }
    }
}

/// Returns the definitions of the tags in `changes`. Notifications carry no attribute types, so
/// every attribute is a `string`.
pub fn build_notification_definitions(changes: &[Change]) -> TagDefinitions {
    let mut definitions = TagDefinitions::new();
    for tag in changes.iter().flat_map(|change| &change.resource.tags) {
        add_definition(&mut definitions, tag, |_| "string");
    }
    definitions
}
