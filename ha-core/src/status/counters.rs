//! The Prometheus metrics that are accumulated from election events.

use ha_election::store::{Cause, State, View};
use ha_election::{ElectionEvent, Handle, Status};
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry};

use crate::cycle_report::CycleReport;

const RENEWAL_BUCKETS_SECONDS: &[f64] =
    &[0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];
const CYCLE_BUCKETS_SECONDS: &[f64] =
    &[0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];

/// The `cause` label of an activation that has no previous term in the history.
const FIRST_TERM_CAUSE: &str = "first";

/// The metrics of the events since the process started.
pub(super) struct EventCounters {
    transitions: IntCounterVec,
    renewal_durations: Histogram,
    cycles: IntCounterVec,
    cycle_durations: Histogram,
    changes: IntCounterVec,
    held_removals: IntGauge,
}

impl EventCounters {
    pub fn new(status: &Status) -> Self {
        const VALID_NAMES_MESSAGE: &str = "the metric and label names are valid";
        let create_counter = |name, help, labels: &[&str]| {
            IntCounterVec::new(build_options(status, name, help), labels)
                .expect(VALID_NAMES_MESSAGE)
        };
        let create_histogram = |name, help, buckets: &[f64]| {
            let options = HistogramOpts::from(build_options(status, name, help));
            Histogram::with_opts(options.buckets(buckets.to_vec())).expect(VALID_NAMES_MESSAGE)
        };
        let held_options =
            build_options(status, "held_removals", "Removals that require --allow-removals");
        let counters = Self {
            transitions: create_counter(
                "transitions_total",
                "Role changes, by the cause that ended the previous term",
                &["to", "cause"],
            ),
            renewal_durations: create_histogram(
                "lease_renewal_duration_seconds",
                "Latency of lease renewals in ZooKeeper",
                RENEWAL_BUCKETS_SECONDS,
            ),
            cycles: create_counter("cycles_total", "Completed cycles, by result", &["result"]),
            cycle_durations: create_histogram(
                "cycle_duration_seconds",
                "Duration of cycles",
                CYCLE_BUCKETS_SECONDS,
            ),
            changes: create_counter("changes_total", "Applied changes, by kind", &["kind"]),
            held_removals: IntGauge::with_opts(held_options).expect(VALID_NAMES_MESSAGE),
        };
        counters.initialize_series();
        counters
    }

    /// Creates each known series with the value 0, because Prometheus computes no increase for a
    /// series whose first sample is 1.
    fn initialize_series(&self) {
        use Cause::*;
        let planned_causes = [Stopped, Finished, Switchover, Paused];
        let unplanned_causes = [Failed, Crashed, Unhealthy, LeaseLost, Evicted, Expired];
        for cause_label in planned_causes.iter().chain(&unplanned_causes).map(Cause::to_string) {
            self.transitions.with_label_values(&["active", &cause_label]);
            self.transitions.with_label_values(&["passive", &cause_label]);
        }
        self.transitions.with_label_values(&["active", FIRST_TERM_CAUSE]);
        self.cycles.with_label_values(&["success"]);
        self.cycles.with_label_values(&["failure"]);
    }

    pub fn record_event(&self, event: &ElectionEvent, election: &Handle) {
        match event {
            ElectionEvent::StateChanged { state: State::BecomingActive, token, .. } => {
                let cause =
                    election.status().view.and_then(|view| find_previous_end_cause(&view, *token));
                let cause_label = cause.map_or(FIRST_TERM_CAUSE.into(), |cause| cause.to_string());
                self.transitions.with_label_values(&["active", &cause_label]).inc();
            }
            ElectionEvent::StateChanged { state: State::Passive, cause: Some(cause), .. } => {
                self.transitions.with_label_values(&["passive", &cause.to_string()]).inc();
                self.held_removals.set(0);
            }
            ElectionEvent::LeaseRenewed(latency) => {
                self.renewal_durations.observe(latency.as_secs_f64());
            }
            _ => {
                if let Some(report) = CycleReport::from_event(event) {
                    self.record_cycle(report);
                }
            }
        }
    }

    fn record_cycle(&self, report: &CycleReport) {
        let result_label = if report.error.is_some() { "failure" } else { "success" };
        self.cycles.with_label_values(&[result_label]).inc();
        self.cycle_durations.observe(report.duration_ms as f64 / 1000.0);
        for (kind, count) in &report.changes {
            self.changes.with_label_values(&[kind]).inc_by(*count);
        }
        // An unfinished cycle has not determined whether the removals are still pending.
        if report.is_finished() {
            self.held_removals.set(report.held.as_ref().map_or(0, |held| held.removals as i64));
        }
    }

    pub fn register_collectors(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.transitions.clone()))?;
        registry.register(Box::new(self.renewal_durations.clone()))?;
        registry.register(Box::new(self.cycles.clone()))?;
        registry.register(Box::new(self.cycle_durations.clone()))?;
        registry.register(Box::new(self.changes.clone()))?;
        registry.register(Box::new(self.held_removals.clone()))
    }
}

/// Returns the cause that ended the term before `token`. The successor counts the cause, because a
/// crashed process cannot update its metrics.
fn find_previous_end_cause(view: &View, token: u64) -> Option<Cause> {
    let previous_term = view.terms().iter().find(|term| term.token < token)?;
    Some(previous_term.ended.map_or(Cause::Expired, |term_end| term_end.cause))
}

/// Returns the options of the metric `ha_<name>`, with the labels `service` and `id`.
pub(super) fn build_options(status: &Status, name: &str, help: &str) -> Opts {
    let options = Opts::new(name, help).namespace("ha");
    options.const_label("service", &status.name).const_label("id", &status.id)
}

#[cfg(test)]
pub(super) mod tests {
    use ha_config::Settings;
    use ha_election::{Election, HaSettings, Identity};

    use super::*;
    use crate::cycle_report::Held;

    /// Returns the handle of an election named `demo` that is not running.
    pub fn create_handle() -> Handle {
        let settings = Settings::from_pairs([("ranger.service.name", "demo")]);
        let ha_settings = HaSettings::read(&settings).unwrap();
        Election::new(&ha_settings, &Identity::read(&settings).unwrap()).handle()
    }

    #[test]
    fn held_removals_persist_across_a_failed_cycle_and_reset_at_the_end_of_the_term() {
        let election = create_handle();
        let counters = EventCounters::new(&election.status());
        let record_and_get_held_count = |event| {
            counters.record_event(&event, &election);
            counters.held_removals.get()
        };
        let build_cycle_event =
            |held, error| CycleReport { held, error, ..CycleReport::default() }.into_event();
        let hold_event = build_cycle_event(Some(Held { removals: 150, ..Held::default() }), None);
        assert_eq!(record_and_get_held_count(hold_event.clone()), 150);
        assert_eq!(
            record_and_get_held_count(build_cycle_event(None, Some("Admin is down".into()))),
            150
        );
        assert_eq!(record_and_get_held_count(build_cycle_event(None, None)), 0);
        assert_eq!(record_and_get_held_count(hold_event), 150);
        let step_down_event = ElectionEvent::StateChanged {
            state: State::Passive,
            cause: Some(Cause::Switchover),
            token: 1,
            reason: String::new(),
        };
        assert_eq!(record_and_get_held_count(step_down_event), 0);
    }
}
