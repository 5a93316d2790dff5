//! Reading the tagged resources ("rows") that Admin stores.
//!
//! No copy of the rows outlives a sync. A term keeps only the compact [`GuidIndex`].

mod guid_index;
mod rows;

pub use self::guid_index::GuidIndex;
pub use self::rows::{load_current_rows, read_rows, recover_file_tags, stream_rows_into_diff};
