//! The [`Daemon`] and [`Job`] implementations that `ha-core` runs.

use std::cell::Cell;

use anyhow::Result;
use futures_util::join;
use ha_core::daemon::{Cycle, Daemon, Finding, Job, Measure, Outcome, Program, Removals, Schedule};
use ha_core::{Settings, SettingsError};

use crate::cycle::{NoChangeCache, Replicator};
use crate::report::{PolicySyncReport, build_report};
use crate::routes::{Route, Routes};

/// The `policysync` daemon.
pub struct PolicySync {
    replicator: Replicator,
    /// The number of conflicts in the last completed cycle.
    conflict_count: Cell<usize>,
    /// The number of failures in the last completed cycle.
    failure_count: Cell<usize>,
}

impl Daemon for PolicySync {
    const PROGRAM: Program = Program {
        name: "policysync",
        version: env!("CARGO_PKG_VERSION"),
        about: env!("CARGO_PKG_DESCRIPTION"),
        defaults: &[("ranger.service.name", "ranger-policysync")],
    };

    type Plan = PolicySyncReport;

    fn configure(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            replicator: Replicator::from_settings(settings)?,
            conflict_count: Cell::default(),
            failure_count: Cell::default(),
        })
    }

    async fn plan(&self, removals: Removals) -> Result<PolicySyncReport> {
        Ok(build_report(self.replicator.preview_cycle(removals).await?))
    }

    fn foresees_failure(report: &PolicySyncReport) -> bool {
        !report.details.failures.is_empty()
    }
}

impl Job for PolicySync {
    type Memory = Option<NoChangeCache>;

    fn schedule(&self) -> Schedule {
        self.replicator.config.schedule
    }

    async fn cycle(&self, cache: &mut Self::Memory, cycle: &Cycle) -> Result<Outcome> {
        let outcome = self.replicator.run_cycle(cache, cycle).await?;
        self.conflict_count.set(outcome.alerts.len());
        self.failure_count.set(outcome.failures.len());
        Ok(outcome)
    }

    async fn changed(&self, _cache: &mut Self::Memory) {
        self.replicator.source.wait_for_change().await
    }

    async fn check(&self) -> Vec<Finding> {
        let Replicator { source, target, .. } = &self.replicator;
        let (mut findings, target_findings) = join!(source.check(), target.check_urls());
        for mut finding in target_findings {
            finding.subject = "target Admin".into();
            findings.push(finding);
        }
        match self.replicator.read_routes().await {
            Ok(routes) => findings.extend(build_route_findings(&routes)),
            Err(error) => findings.push(Finding::failed("services", error)),
        }
        findings
    }

    fn measures(&self) -> Vec<Measure> {
        let Replicator { source, target, source_policy_count, .. } = &self.replicator;
        let mut metrics = target.collect_metrics();
        for source_metric in source.collect_metrics() {
            match metrics.iter_mut().find(|metric| metric.name == source_metric.name) {
                Some(metric) => metric.value += source_metric.value,
                None => metrics.push(source_metric),
            }
        }
        for (name, help, count) in [
            ("source_policies", "Policies in the last read of the source", source_policy_count),
            ("policy_conflicts", "Conflicts that the last cycle found", &self.conflict_count),
            ("policy_failures", "Objects that the last cycle failed to copy", &self.failure_count),
        ] {
            metrics.push(Measure::gauge(name, help, count.get() as f64));
        }
        metrics
    }
}

fn build_route_findings(routes: &Routes) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Route { source, target, .. } in &routes.resolved {
        let description = format!("{} is copied to {} ({})", source.name, target.name, source.kind);
        findings.push(Finding::ok("service", description));
    }
    findings.extend(routes.conflicts.iter().map(|conflict| Finding::note("service", conflict)));
    findings.extend(routes.failures.iter().map(|failure| Finding::failed("service", failure)));
    findings
}
