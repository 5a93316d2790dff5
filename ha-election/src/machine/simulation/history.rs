//! Generates a random history of faults from a seed, runs it, and shrinks a history that fails.

use fastrand::Rng;

use super::config::{InstanceConfig, InstanceKind, SimulationConfig};
use super::event_loop::{ScheduledEvent, Simulation};
use super::fault::Fault;
use super::safety::Violation;
use super::time::{Clock, MS, Micros, SECOND};

const SERVER_IDS: [&str; 5] = ["a", "b", "c", "d", "e"];
/// The maximum clock drift in either direction, so the rates of two clocks differ by at most 3%.
const MAX_DRIFT_PER_MILLE: i64 = 15;

#[derive(Clone, Debug)]
pub struct FaultHistory {
    pub config: SimulationConfig,
    pub steps: Vec<FaultStep>,
}

#[derive(Clone, Copy, Debug)]
pub struct FaultStep {
    delay: StepDelay,
    target: FaultTarget,
    fault: Fault,
    /// How long `fault` lasts, or `None` for a permanent fault.
    duration: Option<Micros>,
}

/// The delay after the start of the previous step's fault.
#[derive(Clone, Copy, Debug)]
enum StepDelay {
    Time(Micros),
    /// A delay of this many transactions, which injects the fault during a handover.
    Transactions(i64),
}

/// The host that a fault affects.
#[derive(Clone, Copy, Debug)]
enum FaultTarget {
    /// The owner of the latch node with this index in the queue.
    QueueIndex(usize),
    /// The host with this index, modulo the number of hosts.
    HostIndex(usize),
    /// The previous step's target.
    Previous,
}

impl FaultHistory {
    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let session_timeout = choose_one(rng, [4, 6, 20]) * SECOND;
        let instances =
            (0..rng.usize(2..=5)).map(|index| generate_instance(rng, index, session_timeout));
        let config = SimulationConfig {
            instances: instances.collect(),
            session_timeout,
            expiry_delay: choose_one(rng, [0, 0, 0, session_timeout * 3 / 4]),
            stop_timeout: choose_one(rng, [200 * MS, 2 * SECOND, 10 * SECOND]),
            drain_period: choose_one(rng, [500 * MS, 3 * SECOND]),
            retry_delay: choose_one(rng, [200 * MS, SECOND, SECOND]),
            first_sequence: choose_one(rng, [0, 0, 0, i32::MAX - 4]),
            seed,
            injected_bug: None,
        };
        // Swarm testing: a history with few kinds of fault covers their combinations sooner.
        let faults: Vec<_> =
            (0..rng.usize(2..=8)).map(|_| generate_fault(rng, session_timeout)).collect();
        let mut steps: Vec<_> =
            (0..rng.usize(1..=20)).map(|_| generate_step(rng, &faults, session_timeout)).collect();
        steps[0].delay = choose_one(rng, [steps[0].delay, StepDelay::Time(session_timeout / 2)]);
        Self { config, steps }
    }

    /// Injects each step's fault, and then runs until the election converges or a check fails.
    pub fn run_simulation(&self, is_verbose: bool) -> Simulation {
        let mut simulation = Simulation::new(self.config.clone());
        simulation.is_verbose = is_verbose;
        let mut host_index = 0;
        for &FaultStep { delay, target, fault, duration } in &self.steps {
            match delay {
                StepDelay::Time(delay) => simulation.run_for(delay),
                StepDelay::Transactions(transaction_count) => {
                    let target_zxid = simulation.ensemble.tree.zxid + transaction_count;
                    simulation.run_until(self.config.session_timeout, |simulation| {
                        simulation.ensemble.tree.zxid >= target_zxid
                    });
                }
            }
            if simulation.trace.violation.is_some() {
                break;
            }
            host_index = match target {
                FaultTarget::QueueIndex(queue_index) => {
                    simulation.find_queued_host(queue_index).unwrap_or(host_index)
                }
                FaultTarget::HostIndex(index) => index % simulation.hosts.len(),
                FaultTarget::Previous => host_index,
            };
            simulation.start_fault(host_index, fault);
            if let Some(duration) = duration {
                simulation.schedule_event(
                    simulation.now + duration,
                    ScheduledEvent::FaultEnd { host_index, fault },
                );
                simulation.trace.extend_fault_period(simulation.now + duration);
            }
        }
        simulation.run_until_converged();
        simulation
    }

    /// Simplifies the history until no further simplification reproduces `violation`.
    pub fn shrink_to_minimum(mut self, violation: Violation) -> Self {
        let has_violation =
            |history: &Self| history.run_simulation(false).trace.violation == Some(violation);
        while let Some(simplified_history) =
            self.list_simplifications().into_iter().find(has_violation)
        {
            self = simplified_history;
        }
        self
    }

    /// Lists each copy of this history that lacks one step or one instance, or has one instance
    /// parameter reset to its default.
    fn list_simplifications(&self) -> Vec<Self> {
        let mut simplifications = Vec::new();
        for step_index in 0..self.steps.len() {
            let mut history = self.clone();
            history.steps.remove(step_index);
            simplifications.push(history);
        }
        for (instance_index, instance) in self.config.instances.iter().enumerate() {
            if self.config.instances.len() > 1 {
                let mut history = self.clone();
                history.config.instances.remove(instance_index);
                simplifications.push(history);
            }
            let defaults = InstanceConfig::new(instance.id);
            for simplified_instance in [
                InstanceConfig { kind: defaults.kind, ..*instance },
                InstanceConfig { priority: defaults.priority, ..*instance },
                InstanceConfig { clock: defaults.clock, ..*instance },
                InstanceConfig { starts_at: defaults.starts_at, ..*instance },
            ] {
                if simplified_instance != *instance {
                    let mut history = self.clone();
                    history.config.instances[instance_index] = simplified_instance;
                    simplifications.push(history);
                }
            }
        }
        simplifications
    }
}

impl Simulation {
    /// The index of the host that owns the latch node at `queue_index`.
    fn find_queued_host(&self, queue_index: usize) -> Option<usize> {
        let owner = self.ensemble.tree.view.queue.get(queue_index)?.owner;
        self.hosts.iter().position(|host| host.session_id() == Some(owner))
    }
}

fn choose_one<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// A duration on the scale of a round trip, a heartbeat interval or `session_timeout`. Each scale
/// exposes different races.
fn generate_duration(rng: &mut Rng, session_timeout: Micros) -> Micros {
    let max_durations =
        [5 * MS, session_timeout / 8, session_timeout * 3 / 4, session_timeout * 3 / 2];
    let max_duration = choose_one(rng, max_durations);
    rng.u64(..max_duration)
}

fn generate_instance(
    rng: &mut Rng,
    instance_index: usize,
    session_timeout: Micros,
) -> InstanceConfig {
    let max_skew_ms = (session_timeout / 4 / MS) as i64;
    let has_duplicate_id = rng.u8(..20) == 0;
    InstanceConfig {
        id: SERVER_IDS[if has_duplicate_id { 0 } else { instance_index }],
        kind: match rng.u8(..20) {
            0..3 => InstanceKind::Java,
            3..6 => InstanceKind::Library,
            6 => InstanceKind::SingleTerm,
            _ => InstanceKind::Guarded,
        },
        priority: choose_one(rng, [0, 0, 0, 0, 0, 0, 1, 2, 3, -1]),
        clock: Clock {
            drift_per_mille: choose_one(rng, [-MAX_DRIFT_PER_MILLE, 0, MAX_DRIFT_PER_MILLE]),
            skew_ms: rng.i64(-max_skew_ms..=max_skew_ms),
        },
        starts_at: match rng.u8(..4) {
            0 => generate_duration(rng, session_timeout),
            _ => rng.u64(..5 * MS),
        },
    }
}

fn generate_step(rng: &mut Rng, faults: &[Fault], session_timeout: Micros) -> FaultStep {
    let fault = faults[rng.usize(..faults.len())];
    let delays = [
        StepDelay::Time(0),
        StepDelay::Time(generate_duration(rng, session_timeout) / 2),
        StepDelay::Time(generate_duration(rng, session_timeout)),
        StepDelay::Transactions(1),
        StepDelay::Transactions(rng.i64(1..5)),
    ];
    let targets = [
        FaultTarget::QueueIndex(0),
        FaultTarget::QueueIndex(0),
        FaultTarget::QueueIndex(0),
        FaultTarget::QueueIndex(1),
        FaultTarget::Previous,
        FaultTarget::HostIndex(rng.usize(..60)),
        FaultTarget::QueueIndex(rng.usize(..4)),
    ];
    let durations = [
        generate_duration(rng, session_timeout),
        rng.u64(session_timeout / 2..session_timeout * 3 / 2),
    ];
    FaultStep {
        delay: choose_one(rng, delays),
        target: choose_one(rng, targets),
        fault,
        duration: if fault.is_instantaneous() {
            Some(0)
        } else if fault.is_permanently_tolerated() && rng.u8(..8) == 0 {
            None
        } else {
            Some(choose_one(rng, durations))
        },
    }
}

fn generate_fault(rng: &mut Rng, session_timeout: Micros) -> Fault {
    use Fault::*;
    let duration = generate_duration(rng, session_timeout);
    let priority = rng.i32(-1..4);
    let server_id = choose_one(rng, SERVER_IDS);
    // A repeated entry has a higher probability.
    #[rustfmt::skip]
    let faults = [
        Partition, Partition, LostRequests, LostResponses, LostCommitResponses, LostCommitResponses,
        Latency(duration / 3), Latency(duration / 3), Disconnect,
        ServerPartition, ServerPartition, ServerCrash, ReadDenied,
        NoQuorum, NoQuorum, DataLoss, Rollback,
        Freeze, Freeze, Freeze, KillWorker, KillWorker, KillGuard, KillBoth, PowerOff, Stop, Stop,
        SlowWork(duration), SlowWork(duration), FailingWork, UnansweredWrite, UnansweredWrite,
        Unready, Unready, Stall, ProbePasses,
        Pause, Switchover(duration), Switchover(duration), SetPriority(priority), SetId(server_id),
        DeleteLatch, DeleteInfo, DeleteMember, DeleteHistory, DeleteRoot,
    ];
    choose_one(rng, faults)
}
