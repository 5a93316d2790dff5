//! The text and JSON output of the `plan` command.

use std::fmt;

use ha_core::daemon::PlanReport;
use serde::Serialize;

use crate::plan::{AccessEffect, DiffLine, Plan, PlanStep, StepSubject};

/// PolicySync's plan report.
pub type PolicySyncReport = PlanReport<PlannedChange, PlanDiagnostics>;

/// One planned write.
#[derive(Serialize)]
pub struct PlannedChange {
    action: &'static str,
    #[serde(flatten)]
    subject: StepSubject,
    #[serde(flatten)]
    effect: AccessEffect,
    #[serde(rename = "details")]
    diff: Vec<DiffLine>,
}

/// The report sections that are specific to PolicySync.
#[derive(Serialize)]
pub struct PlanDiagnostics {
    conflicts: Vec<String>,
    pub failures: Vec<String>,
}

/// Converts `plan` to its report.
pub fn build_report(plan: Plan) -> PolicySyncReport {
    let mut failures = plan.failures;
    for subject in &plan.missing_dependencies {
        failures.push(format!("The source does not list {subject}"));
    }
    let mut report = PolicySyncReport::new(PlanDiagnostics { conflicts: plan.conflicts, failures });
    for step in plan.steps {
        report.add_change(step.write.counter_name(), PlannedChange::from(step));
    }
    report.held = plan.held_steps.into_iter().map(PlannedChange::from).collect();
    report.notes = plan.notes;
    report.notes.extend(plan.held.map(|held| held.note()));
    report
}

impl From<PlanStep> for PlannedChange {
    fn from(PlanStep { write, subject, diff, .. }: PlanStep) -> Self {
        Self { action: write.action(), subject, effect: AccessEffect::from_diff(&diff), diff }
    }
}

impl fmt::Display for PlannedChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.subject)?;
        for DiffLine { text, effect } in &self.diff {
            write!(f, "\n  {text}{}", if effect.widens { "  (widens access)" } else { "" })?;
        }
        Ok(())
    }
}

impl fmt::Display for PlanDiagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.conflicts.iter().try_for_each(|conflict| writeln!(f, "{conflict}."))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "Error: {failure}."))
    }
}
