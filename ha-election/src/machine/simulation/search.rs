//! Searches random histories for violations, and tests that the search detects injected bugs.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::config::InjectedBug;
use super::event_loop::Simulation;
use super::history::FaultHistory;
use super::safety::Violation;
use super::time::Micros;

#[derive(Default)]
struct SearchSummary {
    fault_count: usize,
    term_count: usize,
    step_count: u64,
    exempt_overlap_count: usize,
    /// The maximum time from the last fault to an active leader, in percent of the liveness bound.
    max_activation_percent: u64,
    /// The maximum time from the last fault to the last node change, in percent of the liveness
    /// bound.
    max_convergence_percent: u64,
    failure: Option<(FaultHistory, Violation)>,
}

impl SearchSummary {
    fn from_simulation(history: FaultHistory, simulation: &Simulation) -> Self {
        let trace = &simulation.trace;
        let to_percent = |instant: Micros| {
            instant.saturating_sub(trace.faults_end_at) * 100 / simulation.liveness_bound()
        };
        Self {
            fault_count: history.steps.len(),
            term_count: trace.terms.len(),
            step_count: trace.step_count,
            exempt_overlap_count: trace.has_exempt_overlap.into(),
            max_activation_percent: to_percent(trace.last_activation_at),
            max_convergence_percent: to_percent(trace.last_change_at),
            failure: trace.violation.map(|violation| (history, violation)),
        }
    }

    fn merge_with(self, other_summary: Self) -> Self {
        Self {
            fault_count: self.fault_count + other_summary.fault_count,
            term_count: self.term_count + other_summary.term_count,
            step_count: self.step_count + other_summary.step_count,
            exempt_overlap_count: self.exempt_overlap_count + other_summary.exempt_overlap_count,
            max_activation_percent: self
                .max_activation_percent
                .max(other_summary.max_activation_percent),
            max_convergence_percent: self
                .max_convergence_percent
                .max(other_summary.max_convergence_percent),
            failure: self.failure.or(other_summary.failure),
        }
    }
}

/// Runs one history for each of `seeds`, on all cores, until one fails.
fn search_histories(seeds: Range<u64>) -> SearchSummary {
    let next_seed = AtomicU64::new(seeds.start);
    let run_worker = || {
        let mut summary = SearchSummary::default();
        while let seed = next_seed.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            let history = FaultHistory::from_seed(seed);
            let simulation = history.run_simulation(false);
            summary = summary.merge_with(SearchSummary::from_simulation(history, &simulation));
            if summary.failure.is_some() {
                next_seed.store(seeds.end, Relaxed);
            }
        }
        summary
    };
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let worker_threads: Vec<_> = (0..core_count).map(|_| scope.spawn(run_worker)).collect();
        let summaries = worker_threads.into_iter().map(|thread| thread.join().unwrap());
        summaries.fold(SearchSummary::default(), SearchSummary::merge_with)
    })
}

fn read_env_integer(variable_name: &str, default: u64) -> u64 {
    let Ok(value) = std::env::var(variable_name) else { return default };
    value.parse().unwrap_or_else(|_| panic!("{variable_name}={value} is not an unsigned integer"))
}

#[test]
fn random_histories_satisfy_safety_and_liveness() {
    let first_seed = read_env_integer("SEED", 0);
    let history_count = read_env_integer("HISTORIES", 10_000);
    let summary = search_histories(first_seed..first_seed + history_count);
    if let Some((history, violation)) = summary.failure {
        let history = history.shrink_to_minimum(violation);
        history.run_simulation(true);
        println!("{:?}", history.config);
        for step in &history.steps {
            println!("{step:?}");
        }
        let seed = history.config.seed;
        panic!("{violation:?}; to reproduce: make simulate SEED={seed} HISTORIES=1");
    }
    println!(
        "{history_count} histories from seed {first_seed}: {} faults, {} terms, {} steps.\n\
         Maximum time to an active leader: {}% of the liveness bound; to convergence: {}%.\n\
         {} histories had two writers within a documented limit of the guarantee.",
        summary.fault_count,
        summary.term_count,
        summary.step_count,
        summary.max_activation_percent,
        summary.max_convergence_percent,
        summary.exempt_overlap_count,
    );
}

#[test]
fn simulation_is_deterministic_for_a_seed() {
    for seed in 0..20 {
        let first_run = FaultHistory::from_seed(seed).run_simulation(false);
        let second_run = FaultHistory::from_seed(seed).run_simulation(false);
        assert_eq!(first_run.trace.step_count, second_run.trace.step_count);
        assert_eq!(first_run.ensemble.tree.view, second_run.ensemble.tree.view);
    }
}

/// Asserts that some history has two writers with `bug` injected, and no violation without `bug`.
fn assert_bug_detected(bug: InjectedBug) {
    let expected_violation = Violation::OverlappingWriters;
    let mut histories = (0..5_000).map(FaultHistory::from_seed).map(|mut history| {
        history.config.injected_bug = Some(bug);
        history
    });
    let mut history = histories
        .find(|history| history.run_simulation(false).trace.violation == Some(expected_violation))
        .expect("at least one history has overlapping writers")
        .shrink_to_minimum(expected_violation);
    assert_eq!(history.run_simulation(true).trace.violation, Some(expected_violation));
    history.config.injected_bug = None;
    assert_eq!(history.run_simulation(false).trace.violation, None);
}

#[test]
fn search_detects_work_that_ignores_the_lease_expiry() {
    assert_bug_detected(InjectedBug::IgnoresLeaseExpiry);
}

#[test]
fn search_detects_renewal_by_reading() {
    assert_bug_detected(InjectedBug::RenewsByReading);
}

#[test]
fn search_detects_a_release_while_the_work_is_running() {
    assert_bug_detected(InjectedBug::ReleasesRunningWork);
}
