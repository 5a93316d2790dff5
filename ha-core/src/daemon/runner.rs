//! Runs a job's cycles in each term, and logs and publishes their results.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use ha_election::clock::{BootInstant, ClockReading, read_wall_clock};
use ha_election::store::{Node, SyncRequest};
use ha_election::{Election, ElectionError, ElectionEvent, Handle, Lease, LeaseError};

use super::health::{StallDetector, respond_to_probe_requests, update_leader_health};
use super::job::{Cycle, Job};
use super::outcome::Outcome;
use super::removals::Removals;
use super::schedule::Scheduler;
use crate::cycle_report::{CycleError, CycleReport, CycleStatus, Trigger};
use crate::job_status::JobStatus;

/// The default of `stall.timeout.ms`: the maximum time that a cycle may run without a write.
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(600);
/// After a failed cycle, [`Job::changed`] may complete immediately because the change is still
/// unapplied. This delay prevents a busy loop.
const CHANGE_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_LOGGED_WARNINGS: usize = 100;
const MAX_REPORTED_WARNINGS: usize = 10;
/// The character limit of each message in a report, which must fit into a znode.
const MAX_MESSAGE_CHARS: usize = 1000;

/// Runs the cycles of `job` whenever this instance is the leader, until `election` is stopped.
pub async fn run_job(job: &impl Job, election: Election) -> Result<(), ElectionError> {
    CycleRunner::new(job, &election, String::new()).run_terms(election).await
}

pub(super) struct CycleRunner<'a, J> {
    job: &'a J,
    election: Handle,
    stall_timeout: Duration,
    /// The shell command that applies held removals.
    allow_removals_command: String,
    /// The warnings of the last completed cycle, which are not logged again.
    previous_warnings: RefCell<HashSet<String>>,
    status: RefCell<JobStatus>,
}

impl<'a, J: Job> CycleRunner<'a, J> {
    pub fn new(job: &'a J, election: &Election, allow_removals_command: String) -> Self {
        Self {
            job,
            election: election.handle(),
            stall_timeout: election.settings().stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT),
            allow_removals_command,
            previous_warnings: RefCell::default(),
            status: RefCell::default(),
        }
    }

    /// Runs cycles as the leader and probes as a standby, until `election` is stopped.
    pub async fn run_terms(&self, election: Election) -> Result<(), ElectionError> {
        self.publish_status();
        self.job.standby().await;
        tokio::select! {
            result = election.run(async |lease| self.run_term(&lease).await) => result.map(drop),
            () = respond_to_probe_requests(self.job, &self.election) => Ok(()),
        }
    }

    /// Runs one cycle, unless another instance is the leader. Returns `None` if the term ends
    /// before the cycle completes.
    pub async fn run_once(
        &self,
        election: Election,
        removals: Removals,
    ) -> Result<Option<CycleReport>, ElectionError> {
        let task = async |lease: Lease| {
            let mut memory = J::Memory::default();
            let cycle = Cycle::new(lease, Trigger::Request, removals);
            let report = self.run_cycle(&mut memory, &cycle).await;
            self.job.close(&mut memory).await;
            Ok(report)
        };
        Ok(election.with_single_term().run(task).await?.flatten())
    }

    async fn run_term(&self, lease: &Lease) -> anyhow::Result<()> {
        let mut memory = J::Memory::default();
        let result = self.run_cycles(&mut memory, lease).await;
        self.job.close(&mut memory).await;
        self.publish_status();
        self.election.update_health(|health| {
            health.requests_probe = false;
            health.fault = None;
        });
        result
    }

    /// Runs a cycle for each trigger, until `lease` is cancelled.
    async fn run_cycles(&self, memory: &mut J::Memory, lease: &Lease) -> anyhow::Result<()> {
        let stall_detector =
            StallDetector::spawn_thread(self.election.clone(), lease.clone(), self.stall_timeout)?;
        let mut scheduler = Scheduler::start_term(self.job.schedule(), lease).await?;
        let mut last_request_zxid = 0;
        loop {
            let is_retrying = scheduler.failure_count() > 0;
            let source_change = async {
                if is_retrying {
                    tokio::time::sleep(CHANGE_RETRY_DELAY).await;
                }
                self.job.changed(memory).await;
                if is_retrying { Trigger::Retry } else { Trigger::Change }
            };
            let (trigger, sync_request) = tokio::select! {
                biased;
                () = lease.cancelled() => return Ok(()),
                sync_request = self.wait_for_request(last_request_zxid) => {
                    (Trigger::Request, Some(sync_request))
                }
                trigger = scheduler.wait_until_due() => (trigger, None),
                trigger = source_change => (trigger, None),
            };
            let allow_removals =
                sync_request.as_ref().is_some_and(|node| node.value.allow_removals);
            let cycle = Cycle::new(lease.clone(), trigger, Removals::from_flag(allow_removals));
            let started_at = BootInstant::now();
            let Some(report) = stall_detector.monitor_cycle(self.run_cycle(memory, &cycle)).await
            else {
                return Ok(());
            };
            scheduler.record_cycle(&report, started_at, lease).await?;
            if let Some(sync_request) = sync_request {
                last_request_zxid = sync_request.zxid;
                respond_to_request(sync_request, &report, lease).await;
            }
            let failure_count = scheduler.failure_count();
            tokio::select! {
                () = update_leader_health(self.job, &self.election, lease, failure_count) => {}
                () = lease.cancelled() => {}
            }
        }
    }

    /// Returns the oldest sync request that has no response and a zxid above `after_zxid`.
    async fn wait_for_request(&self, after_zxid: i64) -> Node<SyncRequest> {
        let is_pending =
            |node: &&Node<SyncRequest>| node.zxid > after_zxid && node.value.response.is_none();
        let mut status_receiver = self.election.watch_status();
        loop {
            let view = status_receiver.borrow_and_update().view.clone().unwrap_or_default();
            if let Some(request) = view.sync_requests.iter().find(is_pending) {
                return request.clone();
            }
            _ = status_receiver.changed().await;
        }
    }

    /// Runs one cycle, then logs and publishes its report. Returns `None` if the term ends before
    /// the cycle completes.
    async fn run_cycle(&self, memory: &mut J::Memory, cycle: &Cycle) -> Option<CycleReport> {
        let Cycle { lease, trigger, .. } = cycle;
        let started_at = ClockReading::now();
        let interruption = async {
            lease.cancelled().await;
            tokio::select! {
                () = lease.wait_for_pending_writes() => {}
                () = lease.wait_for_kill_margin() => {}
            }
        };
        let cycle_result = tokio::select! {
            biased;
            cycle_result = self.job.cycle(memory, cycle) => Some(cycle_result),
            () = interruption => None,
        };
        let Some(cycle_result) =
            cycle_result.filter(|cycle_result| cycle_result.is_ok() || !lease.is_cancelled())
        else {
            tracing::info!("The {trigger} cycle is interrupted, because the term is ending");
            return None;
        };
        let error =
            cycle_result.as_ref().err().map(|error| truncate_message(&format!("{error:#}")));
        let Outcome { mut changes, mut held, warnings, alerts, failures } =
            cycle_result.unwrap_or_default();
        let partial = !failures.is_empty();
        let error = error.or(summarize_messages(&failures));
        self.raise_new_alerts(&alerts);
        let warnings = [failures, alerts, warnings].concat();
        changes.retain(|_, count| *count > 0);
        if let Some(held) = &mut held {
            held.command.clone_from(&self.allow_removals_command);
        }
        let reported_warnings = warnings.iter().take(MAX_REPORTED_WARNINGS);
        let report = CycleReport {
            trigger: *trigger,
            started: started_at.wall,
            duration_ms: (BootInstant::now() - started_at.boot).as_millis() as u64,
            warnings: reported_warnings.map(|warning| truncate_message(warning)).collect(),
            changes,
            held,
            error,
            partial,
        };
        self.log_report(&report, warnings);
        self.publish_report(report.clone());
        Some(report)
    }

    /// Broadcasts one event for the `alerts` that the last completed cycle did not have.
    fn raise_new_alerts(&self, alerts: &[String]) {
        let previous_warnings = self.previous_warnings.borrow();
        let new_alerts = alerts.iter().filter(|alert| !previous_warnings.contains(*alert));
        if let Some(summary) = summarize_messages(new_alerts) {
            self.election.broadcast_event(ElectionEvent::AlertRaised(summary));
        }
    }

    fn log_report(&self, report: &CycleReport, warnings: Vec<String>) {
        let mut previous_warnings = self.previous_warnings.borrow_mut();
        let mut new_warnings =
            warnings.iter().filter(|warning| !previous_warnings.contains(*warning));
        for warning in new_warnings.by_ref().take(MAX_LOGGED_WARNINGS) {
            tracing::warn!("{warning}");
        }
        let omitted_count = new_warnings.count();
        if omitted_count > 0 {
            tracing::warn!("There are {omitted_count} more warnings, which the plan command lists");
        }
        if report.is_finished() {
            *previous_warnings = warnings.into_iter().collect();
        }
        match report.error {
            Some(_) => tracing::error!("{report}"),
            None => tracing::info!("{report}"),
        }
        if let Some(held) = &report.held {
            tracing::warn!("{held}");
        }
    }

    /// Samples the job's metrics, and publishes its status.
    fn publish_status(&self) {
        let mut status = self.status.borrow_mut();
        status.measures = self.job.measures();
        status.measures.push(self.job.schedule().to_interval_gauge());
        status.publish_to(&self.election);
    }

    fn publish_report(&self, report: CycleReport) {
        // Publish the metrics before the report, so that a reader that sees the report also sees
        // the metrics that the cycle changed.
        self.publish_status();
        self.election.broadcast_event(report.clone().into_event());

        let now = read_wall_clock();
        let previous_success = self.status.borrow().cycles.last_success;
        self.status.borrow_mut().cycles = CycleStatus {
            last_error: report.error.clone().map(|message| CycleError { at: now, message }),
            last_success: if report.error.is_none() { Some(now) } else { previous_success },
            last_cycle: Some(report),
        };
        self.publish_status();
    }
}

async fn respond_to_request(request: Node<SyncRequest>, report: &CycleReport, lease: &Lease) {
    match lease.respond_to_sync(request, report).await {
        // After `Ended`, either the operator has stopped waiting or the next leader responds.
        Ok(()) | Err(LeaseError::Ended) => {}
        Err(error) => tracing::warn!("Cannot write the response to a sync request: {error}"),
    }
}

/// Returns the first of `messages` and the count of the remaining messages, or `None` if `messages`
/// is empty.
fn summarize_messages<'a>(messages: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut messages = messages.into_iter();
    let first_message = truncate_message(messages.next()?);
    Some(match messages.count() {
        0 => first_message,
        remaining_count => format!("{first_message} (and {remaining_count} more)"),
    })
}

fn truncate_message(message: &str) -> String {
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((end_offset, _)) => format!("{}…", &message[..end_offset]),
        None => message.into(),
    }
}
