//! Generates the sequence of faults and their durations, which depends only on the seed.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::subject::Subject;

/// The parameters of one rig.
#[derive(Serialize, Deserialize)]
pub struct RigSpec {
    pub mode: TestMode,
    pub seed: u64,
    pub max_fault_count: usize,
    pub time_limit: Duration,
    pub session_timeout: Duration,
    pub subjects: Vec<Subject>,
    /// If not empty, the faults to inject instead of the default faults of `mode`.
    pub selected_faults: Vec<Fault>,
    pub output_directory: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum TestMode {
    /// Every fault: no overlap, no lost change and no stuck election
    Faults,
    /// Rolling restarts, and kills of ZooKeeper's leader: also no demotion and no change of queue
    /// position
    Restarts,
    /// Faults that kill no process: also no growth in memory, descriptors, threads or nodes
    Soak,
}

/// One fault of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub fault: Fault,
    pub duration: Duration,
    /// Whether `duration` is the fault's full duration. Other steps end at a random time, such as
    /// during a step-down.
    pub is_full_duration: bool,
    /// The fault that forces a takeover, if `fault` alone would not.
    pub second_fault: Option<Fault>,
    /// A switchover or a pause, and its delay from the start of the fault.
    pub operator_command: Option<(Fault, Duration)>,
    /// Seeds the remaining random choices, such as which nodes are deleted.
    pub seed: u64,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} for {:.1?}", self.fault, self.duration)?;
        if let Some(second_fault) = self.second_fault {
            write!(f, " with {second_fault}")?;
        }
        if let Some((command, delay)) = self.operator_command {
            write!(f, ", {command} at {delay:.1?}")?;
        }
        Ok(())
    }
}

/// Generates an infinite sequence of shuffled rounds, each of which contains every fault once.
pub fn generate_steps(spec: &RigSpec) -> impl Iterator<Item = Step> {
    use Fault::*;
    let faults: &[Fault] = match spec.mode {
        _ if !spec.selected_faults.is_empty() => &spec.selected_faults,
        TestMode::Faults => Fault::value_variants(),
        TestMode::Restarts => &[ZkRollingRestart, ZkLeaderKilled],
        TestMode::Soak => &[Switchover, Pause, Partition, PartitionFlapping, NodesDeleted],
    };
    let is_deterministic = !spec.selected_faults.is_empty() || spec.mode == TestMode::Restarts;
    let (mut rng, mut round) = (Rng::with_seed(spec.seed), Vec::new());
    std::iter::from_fn(move || {
        if round.is_empty() {
            round = faults.to_vec();
            rng.shuffle(&mut round);
        }
        let fault = round.pop()?;
        let second_fault = rng
            .choice([Terminate, KillWorker, KillGuard, KillBoth, Partition, Switchover])
            .filter(|_| (RuntimeDirFull..=AdminSlow).contains(&fault));
        let is_full_duration = is_deterministic || rng.u8(..3) > 0;
        let duration = second_fault.unwrap_or(fault).get_full_duration(spec.session_timeout);
        let duration = if is_full_duration { duration } else { duration.mul_f64(rng.f64()) };
        let operator_command =
            rng.choice([Switchover, Pause]).filter(|_| !is_deterministic && rng.u8(..4) == 0);
        let operator_command =
            operator_command.map(|command| (command, duration.mul_f64(rng.f64())));
        Some(Step {
            fault,
            duration,
            is_full_duration,
            second_fault,
            operator_command,
            seed: rng.u64(..),
        })
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::fault::TICK;

    fn generate_round(seed: u64) -> Vec<Step> {
        let spec = RigSpec {
            mode: TestMode::Faults,
            seed,
            max_fault_count: 0,
            time_limit: Duration::ZERO,
            session_timeout: 2 * TICK,
            subjects: vec![],
            selected_faults: vec![],
            output_directory: "".into(),
        };
        generate_steps(&spec).take(Fault::value_variants().len()).collect()
    }

    #[test]
    fn a_seed_determines_a_round_that_contains_every_fault() {
        assert_eq!(generate_round(1), generate_round(1));
        assert_ne!(generate_round(1), generate_round(2));
        let faults: BTreeSet<_> = generate_round(1).iter().map(|step| step.fault).collect();
        assert!(faults.iter().eq(Fault::value_variants()));
    }
}
