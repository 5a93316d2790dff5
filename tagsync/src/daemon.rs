//! The `Daemon` and `Job` implementations through which `ha-core` runs TagSync.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use ha_core::daemon::{
    Cycle, Daemon, Finding, Job, Measure, MetricsFile, Outcome, Program, Removals, Schedule,
};
use ha_core::{Settings, SettingsError};
use ranger_client::Admin;

use crate::config::{self, ADMIN_PROFILE};
use crate::cycle::{self, TermState};
use crate::memo::Memo;
use crate::report::{self, Report};
use crate::source::{self, Source};

/// The interval between heartbeat cycles. Each source has its own timer, so a cycle in which no
/// source is due only reports liveness.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);

/// The TagSync daemon.
pub struct TagSync {
    settings: Settings,
    admin: Admin,
    /// The enabled sources, in the order of `SOURCE_TYPES`.
    sources: Vec<Box<dyn Source>>,
}

impl TagSync {
    /// Returns a warning if no source is enabled.
    fn get_idle_warning(&self) -> Option<String> {
        self.sources.is_empty().then(source::format_no_source_warning)
    }
}

impl Daemon for TagSync {
    const PROGRAM: Program = Program {
        name: ADMIN_PROFILE.program,
        version: env!("CARGO_PKG_VERSION"),
        about: env!("CARGO_PKG_DESCRIPTION"),
        defaults: config::DEFAULTS,
    };

    const METRICS_FILE: Option<MetricsFile> =
        Some(MetricsFile { prefix: "ranger.tagsync", name: "ranger_tagsync_metric.json" });

    type Plan = Report;

    fn configure(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            sources: source::create_enabled_sources(settings)?,
            admin: Admin::new(settings, ADMIN_PROFILE)?,
            settings: settings.clone(),
        })
    }

    async fn plan(&self, removals: Removals) -> Result<Report> {
        let mut report = Report::default();
        let memo = match ha_core::peek_memo::<Memo>(&self.settings).await {
            Ok(memo) => memo.unwrap_or_default(),
            Err(error) => {
                let note = "Removals may be missing, since the memo cannot be read";
                report.notes.push(format!("{note}: {error:#}"));
                Memo::default()
            }
        };
        let add_to_report = |source_name, plan| report::add_plan(&mut report, source_name, plan);
        cycle::plan_cycle(&self.sources, &self.admin, &memo, removals, add_to_report).await?;
        report.notes.extend(self.get_idle_warning());
        Ok(report)
    }
}

impl Job for TagSync {
    type Memory = TermState;

    fn schedule(&self) -> Schedule {
        Schedule::every(HEARTBEAT_INTERVAL)
    }

    async fn cycle(&self, term_state: &mut TermState, cycle: &Cycle) -> Result<Outcome> {
        let mut outcome = term_state.run_cycle(&self.sources, &self.admin, cycle).await?;
        outcome.warnings.extend(self.get_idle_warning());
        Ok(outcome)
    }

    async fn check(&self) -> Vec<Finding> {
        let source_checks = join_all(self.sources.iter().map(|source| source.check()));
        let (source_findings, admin_findings) =
            tokio::join!(source_checks, self.admin.check_urls());
        let mut findings = Vec::new();
        findings.extend(self.get_idle_warning().map(|warning| Finding::note("settings", warning)));
        findings.extend(source_findings.into_iter().flatten());
        findings.extend(admin_findings);
        findings
    }

    async fn changed(&self, term_state: &mut TermState) {
        term_state.wait_for_due_source().await;
    }

    async fn standby(&self) {
        for source in &self.sources {
            source.start_watching();
        }
    }

    async fn close(&self, term_state: &mut TermState) {
        term_state.close_sources().await;
    }

    fn measures(&self) -> Vec<Measure> {
        let source_measures = self.sources.iter().flat_map(|source| source.collect_metrics());
        self.admin.collect_metrics().into_iter().chain(source_measures).collect()
    }
}
