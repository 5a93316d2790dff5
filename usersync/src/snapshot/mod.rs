//! The users, groups and memberships in Ranger Admin, reduced to the fields that planning needs.

mod attributes_hash;
mod model;
mod reader;

pub use attributes_hash::AttributesHash;
pub use model::{Freshness, Row, RowOwner, RowsByName, Snapshot};
pub use reader::SnapshotReader;
