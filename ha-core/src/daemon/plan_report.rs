//! The output of `plan`, which has the same layout in every daemon.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;

use super::outcome::format_plan_summary;

/// The changes that a cycle would apply.
///
/// `C` is one change, displayed without a final newline. `D` holds daemon-specific sections: its
/// fields are flattened into the JSON, and its lines are displayed between the changes and the
/// notes.
#[derive(Clone, Debug, Serialize)]
pub struct PlanReport<C, D = NoDetails> {
    /// The number of changes of each kind, with the keys of [`Outcome::changes`](super::Outcome).
    pub counts: BTreeMap<String, u64>,
    /// The changes, in the order in which a cycle applies them.
    pub changes: Vec<C>,
    /// The removals that require `--allow-removals`.
    pub held: Vec<C>,
    /// The daemon-specific sections.
    #[serde(flatten)]
    pub details: D,
    /// Notes for the operator, each without a trailing period.
    pub notes: Vec<String>,
}

/// The details of a [`PlanReport`] that has no daemon-specific sections.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct NoDetails {}

impl<C, D> PlanReport<C, D> {
    /// A report with `details` and no changes yet.
    pub fn new(details: D) -> Self {
        Self { counts: BTreeMap::new(), changes: vec![], held: vec![], details, notes: vec![] }
    }

    /// Appends `change`, and counts it under `kind`, such as `users_created`.
    pub fn add_change(&mut self, kind: &str, change: C) {
        match self.counts.get_mut(kind) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(kind.to_owned(), 1),
        }
        self.changes.push(change);
    }
}

impl<C, D: Default> Default for PlanReport<C, D> {
    fn default() -> Self {
        Self::new(D::default())
    }
}

impl<C: Display, D: Display> Display for PlanReport<C, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.changes.iter().try_for_each(|change| writeln!(f, "{change}"))?;
        self.held.iter().try_for_each(|change| writeln!(f, "held: {change}"))?;
        write!(f, "{}", self.details)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}."))?;
        writeln!(f, "{}.", format_plan_summary(&self.counts))
    }
}

impl Display for NoDetails {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_json_list_changes_then_held_removals_then_notes() {
        let mut report = PlanReport::<&str>::default();
        report.add_change("rows_added", "add a");
        report.add_change("rows_added", "add b");
        report.held.push("remove c");
        report.notes.push("one removal is held".into());
        assert_eq!(
            report.to_string(),
            "add a\nadd b\nheld: remove c\nNote: one removal is held.\nA cycle would end with 2 rows added.\n"
        );
        assert_eq!(
            serde_json::to_string(&report).unwrap(),
            r#"{"counts":{"rows_added":2},"changes":["add a","add b"],"held":["remove c"],"notes":["one removal is held"]}"#
        );
    }
}
