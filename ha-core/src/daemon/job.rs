//! The traits that a daemon implements.

use ha_config::{Settings, SettingsError};
use ha_election::Lease;

use super::check::Finding;
use super::outcome::Outcome;
use super::removals::Removals;
use super::schedule::Schedule;
use crate::cycle_report::Trigger;
use crate::measure::Measure;
use crate::report::Report;
use crate::status::MetricsFile;

/// Work that runs in cycles, on the active instance only.
///
/// Its futures run on a dedicated thread and need not be `Send`. CPU-bound work on that thread
/// delays neither lease renewal nor the status port.
#[expect(async_fn_in_trait, reason = "jobs run on one thread")]
pub trait Job {
    /// State shared by the cycles of one term. It is reset at each activation, because another
    /// instance may have modified the target between terms.
    type Memory: Default;

    /// The schedule of periodic cycles.
    fn schedule(&self) -> Schedule;

    /// Synchronizes the target with the source.
    ///
    /// After the lease is cancelled, the future is dropped as soon as no write is pending.
    async fn cycle(&self, memory: &mut Self::Memory, cycle: &Cycle) -> anyhow::Result<Outcome>;

    /// Tests each connection without writing. The result also distinguishes a host-local fault from
    /// a global outage: a leader whose cycles and check fail hands over to a peer whose check
    /// succeeds.
    async fn check(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Completes when the source has changed. It must be cancel-safe.
    async fn changed(&self, _memory: &mut Self::Memory) {
        std::future::pending().await
    }

    /// Sets up resources for a fast takeover, such as file watches. Called once, before any term.
    async fn standby(&self) {}

    /// Called at the end of a term. No write may start, but the memo can still be updated.
    async fn close(&self, _memory: &mut Self::Memory) {}

    /// The job's metrics for `/status` and `/metrics`, sampled after each cycle.
    fn measures(&self) -> Vec<Measure> {
        Vec::new()
    }
}

/// A [`Job`] that is a standalone program.
#[expect(async_fn_in_trait, reason = "jobs run on one thread")]
pub trait Daemon: Job + Sized {
    /// The program's name, version, description and default settings.
    const PROGRAM: Program;

    /// The metrics file of the Java daemon that this daemon replaces. `run` writes the file if
    /// `metrics.enabled` is true.
    const METRICS_FILE: Option<MetricsFile> = None;

    /// The option that restricts `plan` to one name, if the daemon has one.
    const PLAN_FOR: Option<PlanFor> = None;

    /// The report that `plan` prints.
    type Plan: Report;

    /// Reads the daemon-specific settings. It runs before the guard forks, so it must not start a
    /// thread.
    fn configure(settings: &Settings) -> Result<Self, SettingsError>;

    /// Computes the changes that a cycle would apply, without writing.
    async fn plan(&self, removals: Removals) -> anyhow::Result<Self::Plan>;

    /// Computes the changes that affect `name`, the value of the [`Self::PLAN_FOR`] option. The
    /// default implementation calls [`plan`](Self::plan).
    async fn plan_for(&self, _name: &str, removals: Removals) -> anyhow::Result<Self::Plan> {
        self.plan(removals).await
    }

    /// Whether the cycle that `plan` describes would partially fail. The command then exits with
    /// status 1.
    fn foresees_failure(_plan: &Self::Plan) -> bool {
        false
    }
}

/// An option of `plan` that takes a name, such as `--user`.
#[derive(Clone, Copy, Debug)]
pub struct PlanFor {
    /// The long option's name, without the leading dashes.
    pub option: &'static str,
    /// The one-line description in `--help`.
    pub help: &'static str,
}

/// The static metadata of a [`Daemon`].
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    /// The version that `--version` prints.
    pub version: &'static str,
    /// The one-line description in `--help`.
    pub about: &'static str,
    /// Default settings, which have the lowest precedence.
    pub defaults: &'static [(&'static str, &'static str)],
}

/// The context of one call of [`Job::cycle`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cycle {
    /// The lease that permits writes.
    pub lease: Lease,
    /// The event that started the cycle.
    pub trigger: Trigger,
    /// Whether an operator has allowed a mass removal.
    pub removals: Removals,
}

impl Cycle {
    /// A cycle under `lease`, for calling [`Job::cycle`] in a test.
    pub fn new(lease: Lease, trigger: Trigger, removals: Removals) -> Self {
        Self { lease, trigger, removals }
    }
}
