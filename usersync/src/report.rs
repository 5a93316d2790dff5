//! The output of the `plan` command, as text and as JSON.

use std::fmt;

use ha_core::daemon::{PlanReport, format_plan_summary};
use serde::Serialize;

use crate::escaped_name::EscapedName;
use crate::item::{ItemKind, SkippedItem};
use crate::plan::{Change, ChangeCounts, Plan};

/// The common [`PlanReport`], preceded by the explanation that `--user` requests.
#[derive(Serialize)]
pub struct Report {
    /// The user's state in the source and in Admin, one line per item, without a trailing period.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub explanation: Vec<String>,
    #[serde(flatten)]
    plan: PlanReport<ChangeLine, SkippedSection>,
}

/// One change in the report.
#[derive(Serialize)]
struct ChangeLine {
    action: &'static str,
    kind: ItemKind,
    name: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
}

/// The section of the report that lists the items that are not synced.
#[derive(Serialize)]
struct SkippedSection {
    skipped: Vec<SkippedItem>,
}

impl Report {
    /// Builds the report of `plan`. `read_only_reason` becomes its last note.
    pub fn new(plan: Plan, read_only_reason: Option<String>) -> Self {
        let mut counts = ChangeCounts::default();
        for change in &plan.changes {
            counts.add_change(change);
        }
        let mut notes = plan.warnings();
        let mut held_lines = Vec::new();
        if let Some(hold) = &plan.hold {
            notes.push(hold.summary.note());
            held_lines.extend(hold.removals.iter().map(ChangeLine::new));
        }
        notes.extend(read_only_reason);
        let plan_report = PlanReport {
            counts: counts.to_named_counts(),
            changes: plan.changes.iter().map(ChangeLine::new).collect(),
            held: held_lines,
            details: SkippedSection { skipped: plan.skipped },
            notes,
        };
        Self { explanation: Vec::new(), plan: plan_report }
    }

    /// The last line of the report, which counts the changes of each kind.
    pub fn summary(&self) -> String {
        format_plan_summary(&self.plan.counts)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.explanation {
            writeln!(f, "{line}.")?;
        }
        self.plan.fmt(f)
    }
}

impl ChangeLine {
    fn new(change: &Change) -> Self {
        let group = match *change {
            Change::Membership { group, .. } => Some(group.into()),
            _ => None,
        };
        Self {
            action: change.action().as_imperative(),
            kind: change.kind(),
            name: change.name().into(),
            group,
            detail: change.detail(),
        }
    }
}

impl fmt::Display for ChangeLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<7} {:<11} {}", self.action, self.kind, EscapedName(&self.name))?;
        if let Some(group) = &self.group {
            write!(f, " in {}", EscapedName(group))?;
        }
        if let Some(detail) = &self.detail {
            write!(f, " ({detail})")?;
        }
        Ok(())
    }
}

impl fmt::Display for SkippedSection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for SkippedItem { kind, name, reason, .. } in &self.skipped {
            writeln!(f, "{:<7} {kind:<11} {} ({reason})", "skip", EscapedName(name))?;
        }
        Ok(())
    }
}
