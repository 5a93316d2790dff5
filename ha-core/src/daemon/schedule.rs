//! Computes the due time and the trigger of a job's next cycle.

use std::time::Duration;

use ha_election::clock::{BootInstant, read_wall_clock};
use ha_election::{Lease, LeaseError};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::retry_timer::{RetryTimer, sleep_in_steps};
use crate::cycle_report::{CycleReport, Trigger};
use crate::measure::Measure;

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// The delay between an unclean takeover and the verification cycle, during which the target may
/// still apply an in-flight write of the previous leader.
const VERIFICATION_DELAY: Duration = Duration::from_secs(5);

/// The schedule of a [`Job`](super::Job)'s periodic cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    period: Duration,
    kind: ScheduleKind,
    has_retries: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ScheduleKind {
    FixedDelay,
    FixedRate { start: Option<Timestamp> },
}

impl Schedule {
    /// Runs at each activation, and then `delay` after the end of each full cycle.
    pub fn every(delay: Duration) -> Self {
        Self { period: delay, kind: ScheduleKind::FixedDelay, has_retries: true }
    }

    /// Runs at `start` plus each multiple of `period`, on whichever instance is the leader. If
    /// `start` is `None`, the first run is immediate and its time serves as `start`.
    ///
    /// A failover neither repeats a finished run nor skips an unfinished one. Missed runs are
    /// coalesced into one.
    pub fn fixed_rate(period: Duration, start: Option<Timestamp>) -> Self {
        Self { period, kind: ScheduleKind::FixedRate { start }, has_retries: true }
    }

    /// Treats a failed cycle as finished, instead of retrying it with exponential backoff.
    pub fn without_retries(self) -> Self {
        Self { has_retries: false, ..self }
    }

    /// Exports the period, so that one staleness alert rule fits every schedule.
    pub(super) fn to_interval_gauge(self) -> Measure {
        let help = "The time between scheduled cycles";
        Measure::gauge("cycle_interval_seconds", help, self.period.as_secs_f64())
    }
}

/// The state of a fixed-rate schedule, stored in the memo so that it survives a failover.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct FixedRateState {
    /// The time at which a leader first initialized the schedule.
    #[serde(rename = "first")]
    created_at: Timestamp,
    /// The start time of the last finished run.
    #[serde(rename = "done")]
    last_run_at: Option<Timestamp>,
}

impl FixedRateState {
    /// Returns the earliest scheduled time that no finished run covers. It may be in the past.
    fn compute_next_run(self, period: Duration, start: Option<Timestamp>) -> Timestamp {
        let origin_ms = start.unwrap_or(self.created_at).as_millisecond();
        let earliest_ms = match self.last_run_at {
            Some(last_run_at) => last_run_at.as_millisecond() + 1,
            None => self.created_at.as_millisecond(),
        };
        let period_ms = u64::try_from(period.as_millis()).unwrap_or(u64::MAX).max(1);
        let elapsed_ms = u64::try_from(earliest_ms - origin_ms).unwrap_or(0);
        let offset_ms = elapsed_ms.div_ceil(period_ms).saturating_mul(period_ms);
        Timestamp::from_millisecond(origin_ms.saturating_add_unsigned(offset_ms))
            .unwrap_or(Timestamp::MAX)
    }
}

/// Executes a [`Schedule`] for one term.
pub(super) struct Scheduler {
    schedule: Schedule,
    /// `None` for a fixed-delay schedule.
    fixed_rate_state: Option<FixedRateState>,
    /// Times retries and fixed-delay cycles. Fixed-rate runs use the wall clock instead.
    timer: RetryTimer,
    /// The trigger of the cycle that `timer` starts.
    timer_trigger: Trigger,
    /// The due time of the verification cycle, while one is pending.
    verify_at: Option<BootInstant>,
}

impl Scheduler {
    /// Schedules the term's first cycle. A fixed-rate schedule loads or initializes its state in
    /// the memo.
    pub async fn start_term(schedule: Schedule, lease: &Lease) -> Result<Self, LeaseError> {
        let mut scheduler = Self {
            schedule,
            fixed_rate_state: None,
            timer: RetryTimer::default(),
            timer_trigger: Trigger::Activation,
            verify_at: None,
        };
        if schedule.kind == ScheduleKind::FixedDelay {
            scheduler.timer.schedule_after(Duration::ZERO);
            scheduler.verify_at =
                lease.follows_unclean_term().then(|| BootInstant::now() + VERIFICATION_DELAY);
            return Ok(scheduler);
        }
        scheduler.fixed_rate_state = lease.read_schedule_memo().await?;
        if scheduler.fixed_rate_state.is_none() {
            let state = FixedRateState { created_at: read_wall_clock(), last_run_at: None };
            scheduler.save_state(state, lease).await?;
        }
        if let Some(run_at) = scheduler.compute_next_fixed_rate_run() {
            tracing::info!("The next scheduled run is due at {run_at}");
        }
        Ok(scheduler)
    }

    /// The number of consecutive failed cycles. Always 0 for a schedule without retries.
    pub fn failure_count(&self) -> u32 {
        self.timer.failure_count()
    }

    /// Waits until a cycle is due, and returns its trigger. A pending retry takes precedence over
    /// every other cycle.
    pub async fn wait_until_due(&self) -> Trigger {
        if self.failure_count() == 0 {
            if let Some(run_at) = self.compute_next_fixed_rate_run() {
                sleep_in_steps(|| {
                    Timestamp::now().duration_until(run_at).try_into().unwrap_or_default()
                })
                .await;
                return Trigger::Interval;
            }
            if let Some(verify_at) = self.verify_at
                && self.timer.due_at().is_none_or(|due_at| verify_at < due_at)
            {
                sleep_in_steps(|| verify_at.remaining()).await;
                return Trigger::Verification;
            }
        }
        self.timer.wait_until_due().await;
        self.timer_trigger
    }

    /// Schedules the next cycle, given the `report` and the start time `started_at` of the last
    /// cycle.
    pub async fn record_cycle(
        &mut self,
        report: &CycleReport,
        started_at: BootInstant,
        lease: &Lease,
    ) -> Result<(), LeaseError> {
        if !report.is_finished() && self.schedule.has_retries {
            self.timer.record_failure(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);
            self.timer_trigger = Trigger::Retry;
            return Ok(());
        }
        // An incremental cycle does not postpone the next full cycle. There is no backoff to
        // reset: after a failure, a source change has the trigger `Retry`.
        if report.trigger == Trigger::Change {
            return Ok(());
        }
        self.verify_at = self.verify_at.filter(|verify_at| *verify_at > started_at);
        self.timer.record_success(Some(self.schedule.period));
        self.timer_trigger = Trigger::Interval;
        if let Some(state) = self.fixed_rate_state
            && self.compute_next_fixed_rate_run().is_some_and(|run_at| run_at <= report.started)
        {
            let state = FixedRateState { last_run_at: Some(report.started), ..state };
            self.save_state(state, lease).await?;
        }
        Ok(())
    }

    fn compute_next_fixed_rate_run(&self) -> Option<Timestamp> {
        let ScheduleKind::FixedRate { start } = self.schedule.kind else { return None };
        Some(self.fixed_rate_state?.compute_next_run(self.schedule.period, start))
    }

    async fn save_state(&mut self, state: FixedRateState, lease: &Lease) -> Result<(), LeaseError> {
        self.fixed_rate_state = Some(state);
        lease.set_schedule_memo(&state).await
    }
}

#[cfg(test)]
mod tests {
    use ha_election::testing::TestElection;

    use super::*;
    use crate::cycle_report::tests::assert_field_round_trip;

    const HOUR: Duration = Duration::from_secs(3600);

    fn parse_time(time: &str) -> Timestamp {
        format!("2030-01-01T{time}Z").parse().unwrap()
    }

    fn compute_hourly_run(
        created_at: &str,
        last_run: Option<&str>,
        start: Option<&str>,
    ) -> Timestamp {
        FixedRateState { created_at: parse_time(created_at), last_run_at: last_run.map(parse_time) }
            .compute_next_run(HOUR, start.map(parse_time))
    }

    #[test]
    fn without_start_the_first_run_is_immediate_and_defines_the_phase() {
        assert_eq!(compute_hourly_run("09:17", None, None), parse_time("09:17"));
        assert_eq!(compute_hourly_run("09:17", Some("09:17"), None), parse_time("10:17"));
    }

    #[test]
    fn runs_stay_aligned_to_start_after_a_late_run() {
        assert_eq!(compute_hourly_run("09:17", None, Some("12:00")), parse_time("12:00"));
        assert_eq!(compute_hourly_run("09:17", None, Some("02:00")), parse_time("10:00"));
        assert_eq!(compute_hourly_run("09:17", Some("10:42"), Some("02:00")), parse_time("11:00"));
    }

    #[test]
    fn fixed_rate_state_of_format_1_round_trips() {
        for file_name in ["memo-exec-every.json", "memo-policysync.json"] {
            assert_field_round_trip::<FixedRateState>(file_name, "schedule");
        }
    }

    #[test]
    fn missed_runs_are_coalesced() {
        assert_eq!(compute_hourly_run("09:00", Some("15:30"), None), parse_time("16:00"));
    }

    #[tokio::test]
    async fn failures_back_off_and_only_a_full_cycle_restarts_the_interval() {
        let lease = TestElection::new().start_term();
        let mut scheduler = Scheduler::start_term(Schedule::every(HOUR), &lease).await.unwrap();
        assert_eq!(scheduler.wait_until_due().await, Trigger::Activation);

        let failure_report =
            CycleReport { error: Some("timeout".into()), ..CycleReport::default() };
        let retries =
            [1, 2, 4, 8, 15, 15].map(|seconds| (&failure_report, seconds, Trigger::Retry));
        let success_report = CycleReport::default();
        let steps = retries.into_iter().chain([(&success_report, 3600, Trigger::Interval)]);
        for (report, delay_seconds, expected_trigger) in steps {
            let started_at = BootInstant::now();
            scheduler.record_cycle(report, started_at, &lease).await.unwrap();
            let scheduled_at =
                scheduler.timer.due_at().unwrap() - Duration::from_secs(delay_seconds);
            assert!((started_at..=BootInstant::now()).contains(&scheduled_at), "{delay_seconds}");
            assert_eq!(scheduler.timer_trigger, expected_trigger);
        }

        let due_at = scheduler.timer.due_at();
        let incremental_report = CycleReport { trigger: Trigger::Change, ..CycleReport::default() };
        scheduler.record_cycle(&incremental_report, BootInstant::now(), &lease).await.unwrap();
        assert_eq!((scheduler.timer.due_at(), scheduler.failure_count()), (due_at, 0));
    }
}
