//! The `Daemon` and `Job` implementations through which `ha-core` runs UserSync.

use std::cell::Cell;

use anyhow::Result;
use ha_core::daemon::{
    Cycle, Daemon, Finding, Job, Measure, MetricsFile, Outcome, PlanFor, Program, Removals,
    Schedule,
};
use ha_core::{Settings, SettingsError};
use ranger_client::Admin;

use crate::config::{ADMIN_PROFILE, UserSyncConfig};
use crate::cycle::{TermState, UserSync};
use crate::report::Report;
use crate::source;

impl Daemon for UserSync {
    const PROGRAM: Program = Program {
        name: ADMIN_PROFILE.program,
        version: env!("CARGO_PKG_VERSION"),
        about: env!("CARGO_PKG_DESCRIPTION"),
        defaults: &[("ranger.service.name", "ranger-ugsync")],
    };

    const METRICS_FILE: Option<MetricsFile> =
        Some(MetricsFile { prefix: "ranger.usersync", name: "ranger_usersync_metric.json" });

    const PLAN_FOR: Option<PlanFor> = Some(PlanFor {
        option: "user",
        help: "Explain why this user is or is not synced, and list its groups",
    });

    type Plan = Report;

    fn configure(settings: &Settings) -> Result<Self, SettingsError> {
        let source = source::create_source(settings)?;
        Ok(Self {
            config: UserSyncConfig::from_settings(settings, source.interval_limits())?,
            source,
            admin: Admin::new(settings, ADMIN_PROFILE)?,
            source_user_count: Cell::default(),
            source_group_count: Cell::default(),
        })
    }

    async fn plan(&self, removals: Removals) -> Result<Report> {
        self.preview_cycle(removals, None).await
    }

    async fn plan_for(&self, user: &str, removals: Removals) -> Result<Report> {
        self.preview_cycle(removals, Some(user)).await
    }
}

impl Job for UserSync {
    type Memory = TermState;

    fn schedule(&self) -> Schedule {
        Schedule::every(self.config.interval)
    }

    async fn cycle(&self, term_state: &mut TermState, cycle: &Cycle) -> Result<Outcome> {
        let Some(read_only_reason) = self.config.read_only_reason() else {
            return self.run_cycle(term_state, cycle).await;
        };
        let mut warnings = vec![read_only_reason];
        if self.config.is_enabled {
            warnings.push(self.preview_cycle(cycle.removals, None).await?.summary());
        }
        Ok(Outcome { warnings, ..Outcome::default() })
    }

    async fn check(&self) -> Vec<Finding> {
        let (source_findings, admin_findings) =
            tokio::join!(self.source.check(), self.admin.check_urls());
        let mut findings = Vec::new();
        if let Some(reason) = self.config.read_only_reason() {
            findings.push(Finding::note("settings", reason));
        }
        findings.extend(source_findings);
        findings.extend(admin_findings);
        findings.push(Finding::note(
            "UNIX login",
            "the password service of Ranger's UserSync on port 5151 is not implemented; only an \
             Admin with UNIX login needs it (see docs/migration.md)",
        ));
        findings
    }

    async fn changed(&self, term_state: &mut TermState) {
        term_state.wait_for_change_or_retry(&*self.source).await;
    }

    async fn standby(&self) {
        self.source.start_watching();
    }

    fn measures(&self) -> Vec<Measure> {
        let user_count = self.source_user_count.get() as f64;
        let group_count = self.source_group_count.get() as f64;
        let mut measures = self.admin.collect_metrics();
        measures.extend([
            Measure::gauge("source_users", "Users in the last read of the source", user_count),
            Measure::gauge("source_groups", "Groups in the last read of the source", group_count),
        ]);
        measures
    }
}
