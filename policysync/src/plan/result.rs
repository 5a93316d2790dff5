//! The result of planning.

use ha_core::daemon::Held;

use super::step::{PlanStep, StepSubject};

/// The writes of one cycle, and the diagnostics from computing them.
#[derive(Debug, Default)]
pub struct Plan {
    /// The steps to apply, sorted by stage.
    pub steps: Vec<PlanStep>,
    /// The dependencies of steps that exist in neither the source nor the target.
    pub missing_dependencies: Vec<StepSubject>,
    /// The deletions that require `--allow-removals`.
    pub held_steps: Vec<PlanStep>,
    /// The totals of `held_steps`, if there are any.
    pub held: Option<Held>,
    /// One message per service or pair of policies that cannot be copied.
    pub failures: Vec<String>,
    /// One message per case in which the access decisions of the target and the source will differ,
    /// even if all steps succeed.
    pub conflicts: Vec<String>,
    /// Informational messages for the operator.
    pub notes: Vec<String>,
}
