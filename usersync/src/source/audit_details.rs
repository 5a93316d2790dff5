//! The source-specific part of Admin's audit record.

use std::time::SystemTime;

use jiff::Zoned;
use serde_json::{Map, Value};

/// Describes one read of a source in the audit record.
pub struct AuditDetails {
    /// The field of the record that contains `values`, such as `ldapSyncSourceInfo`.
    pub field_name: &'static str,
    pub values: Map<String, Value>,
}

impl AuditDetails {
    /// Creates the details for the field `field_name`, with no values.
    pub fn new(field_name: &'static str) -> Self {
        Self { field_name, values: Map::new() }
    }

    /// Appends `value` under `key`, as a JSON string.
    pub fn with_value(mut self, key: &str, value: impl ToString) -> Self {
        self.values.insert(key.to_owned(), value.to_string().into());
        self
    }

    /// Appends `file_name`, the current time and `modified_at`. Both times are in the local zone.
    pub fn with_file(self, file_name: impl ToString, modified_at: SystemTime) -> Self {
        let format_time = |time| match Zoned::try_from(time) {
            Ok(local_time) => local_time.strftime("%F %T").to_string(),
            Err(_) => String::new(),
        };
        self.with_value("fileName", file_name)
            .with_value("syncTime", format_time(SystemTime::now()))
            .with_value("lastModified", format_time(modified_at))
    }
}
