//! Converting an Atlas entity notification into a change.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::entity::{Classification, Entity};
use super::java_format::{DecimalType, format_value};
use super::mappers::Mappers;
use crate::change::{Action, Change};

const TYPE_V1: &str = "ENTITY_NOTIFICATION_V1";
const TYPE_V2: &str = "ENTITY_NOTIFICATION_V2";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    #[serde(rename = "type")]
    notification_type: Option<String>,
    operation_type: String,
    #[serde(borrow)]
    entity: Option<Entity<'a>>,
    /// The entity's classifications in a version 1 notification.
    #[serde(borrow)]
    traits: Option<Vec<Classification<'a>>>,
}

/// Returns the change that the notification `json` requires, or `None` if it does not affect tags.
///
/// A notification lists all classifications of its entity, including their supertypes.
pub fn parse_notification(json: &str, mappers: &Mappers) -> Result<Option<Change>> {
    let Notification { notification_type, operation_type, entity, traits } =
        serde_json::from_str(json).context("the message is not an entity notification")?;
    let Some(mut entity) = entity.filter(|entity| mappers.has_mapper(&entity.type_name)) else {
        return Ok(None);
    };
    if notification_type.as_deref() != Some(TYPE_V2) {
        ensure!(
            notification_type.is_none_or(|type_name| type_name == TYPE_V1),
            "the notification type is neither {TYPE_V1} nor {TYPE_V2}"
        );
        entity.guid = entity.id["id"].as_str().unwrap_or_default().to_owned();
        entity.status = Some(entity.id["state"].as_str().unwrap_or_default().to_owned());
        entity.classifications = traits;
    }
    let classifications = entity.classifications.take().unwrap_or_default();
    let action = match operation_type.replace("TRAIT_", "CLASSIFICATION_").as_str() {
        "ENTITY_DELETE" => Action::Remove,
        _ if !entity.is_active() => return Ok(None),
        // These two operation types may omit classifications that the entity still has.
        "ENTITY_CREATE" | "ENTITY_UPDATE" if !classifications.is_empty() => Action::SetTags,
        "CLASSIFICATION_ADD" | "CLASSIFICATION_UPDATE" | "CLASSIFICATION_DELETE" => {
            if classifications.is_empty() {
                Action::Remove
            } else {
                Action::SetTags
            }
        }
        _ => return Ok(None),
    };
    let mut resource = mappers.map_entity(&entity)?;
    if action == Action::SetTags {
        for classification in &classifications {
            let tag = classification.build_tag(&classification.type_name, |_, value| {
                format_value(value, DecimalType::BigDecimal).map(Some)
            })?;
            resource.tags.push(tag);
        }
    }
    Ok(Some(Change::new(action, resource)))
}
