//! Formats tables, timestamps and durations for the terminal.

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Aligns the columns without borders, so that `grep` and `awk` can process the output.
pub fn format_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Formats `timestamp` in the system time zone.
pub fn format_timestamp(timestamp: Timestamp) -> String {
    timestamp.to_zoned(TimeZone::system()).strftime("%F %T %Z").to_string()
}

/// Formats `duration` in milliseconds below 10 s, and otherwise truncated to seconds.
pub fn format_duration(duration: SignedDuration) -> String {
    match duration.as_millis() as i64 {
        millis @ -9999..=9999 => format!("{millis}ms"),
        millis => format!("{:#}", SignedDuration::from_secs(millis / 1000)),
    }
}
