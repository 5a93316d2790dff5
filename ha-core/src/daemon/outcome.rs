//! The return value of a cycle, and the one-line summaries of cycles and plans.

use std::collections::BTreeMap;
use std::fmt;

use crate::cycle_report::{CycleReport, Held};

/// The result of a cycle that ran to completion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The number of applied changes of each kind, such as `users_created`.
    pub changes: BTreeMap<String, u64>,
    /// The removals that were held instead of applied.
    pub held: Option<Held>,
    /// Warnings about skipped or suspect entries. Each is logged on its first occurrence.
    pub warnings: Vec<String>,
    /// Warnings that require operator action. The first occurrence also runs `notify.command`.
    pub alerts: Vec<String>,
    /// Errors that affected only part of the work. The cycle counts as failed, but is not retried
    /// before the next scheduled cycle, because an immediate retry would fail again.
    pub failures: Vec<String>,
}

impl fmt::Display for CycleReport {
    /// Formats the result as one line, without warnings and held removals.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trigger, duration_ms, changes, error, partial, .. } = self;
        if let (Some(error), false) = (error, partial) {
            return write!(f, "The {trigger} cycle failed after {duration_ms} ms: {error}");
        }
        write!(f, "The {trigger} cycle took {duration_ms} ms")?;
        match format_counts(changes) {
            Some(changes) => write!(f, ": {changes}")?,
            None => write!(f, ", with no changes")?,
        }
        if let Some(error) = error {
            write!(f, ". Part of it failed: {error}")?;
        }
        Ok(())
    }
}

/// Formats the last line of a plan, without a trailing period. `counts` has the same keys as
/// [`Outcome::changes`].
pub fn format_plan_summary(counts: &BTreeMap<impl AsRef<str>, u64>) -> String {
    format_counts(counts)
        .map_or("Nothing to change".into(), |summary| format!("A cycle would end with {summary}"))
}

/// Formats `counts`, for example as `2 rows added, 3 rows removed`. Returns `None` if `counts` is
/// empty.
fn format_counts(counts: &BTreeMap<impl AsRef<str>, u64>) -> Option<String> {
    let formatted_counts =
        counts.iter().map(|(kind, count)| format!("{count} {}", kind.as_ref().replace('_', " ")));
    (!counts.is_empty()).then(|| Vec::from_iter(formatted_counts).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plan_and_cycle_summaries_format_counts_identically() {
        let mut report = CycleReport::default();
        assert_eq!(format_plan_summary(&report.changes), "Nothing to change");
        assert_eq!(report.to_string(), "The interval cycle took 0 ms, with no changes");

        report.changes = [("rows_added".into(), 2), ("rows_removed".into(), 3)].into();
        let expected = "2 rows added, 3 rows removed";
        assert_eq!(
            format_plan_summary(&report.changes),
            format!("A cycle would end with {expected}")
        );
        assert_eq!(report.to_string(), format!("The interval cycle took 0 ms: {expected}"));
    }
}
