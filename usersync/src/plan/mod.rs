//! Computing the changes that make Admin match the source. This module performs no I/O.

mod change;
mod desired;
mod explain;
mod matching;
mod options;
mod planner;
mod role_changes;
#[cfg(test)]
mod tests;

pub use change::{Action, Change, ChangeCounts, PutReason};
pub use desired::DesiredState;
pub use explain::UserExplanation;
pub use options::{OwnedCounts, PlanOptions};
pub use planner::{Plan, Rejections};
