//! Daemons that work in cycles, and their common command line.
//!
//! Implement [`Job`] and [`Daemon`], and call [`main`] to get the commands `run`, `check`, `plan`
//! and `once`. A cycle runs at activation, when the source changes, on the [`Schedule`], at an
//! operator's request, and as a retry after a failure.

mod check;
mod cli;
mod health;
mod job;
mod outcome;
mod plan_report;
mod removals;
mod retry_timer;
mod runner;
mod schedule;
pub mod time;

pub use ha_election::compute_backoff;

pub use self::check::{Finding, Verdict};
pub use self::cli::{build_command, main};
pub use self::job::{Cycle, Daemon, Job, PlanFor, Program};
pub use self::outcome::{Outcome, format_plan_summary};
pub use self::plan_report::{NoDetails, PlanReport};
pub use self::removals::Removals;
pub use self::retry_timer::RetryTimer;
pub use self::runner::run_job;
pub use self::schedule::Schedule;
pub use crate::cycle_report::{Held, Trigger};
pub use crate::measure::{Measure, MeasureKind};
pub use crate::report::Report;
pub use crate::status::MetricsFile;
