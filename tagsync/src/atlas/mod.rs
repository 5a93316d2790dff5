//! Parsing Atlas's JSON, and mapping its entities to Ranger resources. This module performs no I/O.

mod classification_types;
mod definitions;
mod entity;
mod envelope;
mod java_format;
mod mappers;
mod notification;

pub use self::classification_types::ClassificationTypes;
pub use self::definitions::build_notification_definitions;
pub use self::entity::Entity;
pub use self::envelope::{EnvelopeDecoder, RecordPosition};
pub use self::mappers::Mappers;
pub use self::notification::parse_notification;
