//! Injects real faults into real processes, and checks that an election never has two writers.
//!
//! `plan` generates faults from a seed, `runner` injects them into a `rig` inside a `sandbox`, and
//! `report` evaluates the records.

mod cpu_quota;
mod fault;
mod fault_injection;
mod journal;
mod network;
mod plan;
mod report;
mod rig;
mod runner;
mod sandbox;
mod scale;
mod service;
mod subject;
mod supervisor;
mod timeline;
mod user_file;
mod zookeeper_stats;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use self::fault::Fault;
use self::plan::{RigSpec, TestMode};
use self::subject::Subject;

/// Injects real faults into elections, and checks that there is never more than one writer
#[derive(Parser)]
enum Cli {
    /// Run one rig for each session timeout and ZooKeeper release, concurrently
    Run(RunOptions),
    /// Evaluate and tabulate the records of earlier runs
    Report {
        /// The --out directories of the runs
        #[arg(required = true)]
        runs: Vec<PathBuf>,
    },
    /// Measure the resource use of an instance when many share one ensemble
    Crowd(scale::ScaleOptions),
    /// Run one rig, inside its sandbox
    #[command(hide = true)]
    Rig { spec: String },
    /// Append to a journal, as the command that `hactl exec` runs
    #[command(hide = true)]
    Write { journal: PathBuf, linger_ms: u64 },
}

#[derive(clap::Args)]
struct RunOptions {
    /// The set of faults and checks
    mode: TestMode,
    /// Repeat the faults of an earlier run [default: a random seed]
    #[arg(long)]
    seed: Option<u32>,
    /// The maximum number of faults for each rig
    #[arg(long, default_value_t = 1000)]
    count: usize,
    /// Start no fault after this many minutes
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Session timeouts in seconds
    #[arg(long, value_delimiter = ',', default_value = "4,6,20")]
    session: Vec<u64>,
    /// ZooKeeper releases
    #[arg(long, value_delimiter = ',', default_value = "3.8,3.9")]
    zookeeper: Vec<ZooKeeperRelease>,
    /// The programs under test. Each has an election of three instances, and gets every fault
    #[arg(long, value_delimiter = ',', default_value = "exec,usersync")]
    subjects: Vec<Subject>,
    /// Inject only these faults, each for its full duration and without operator commands
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    /// The directory for records, timelines and logs [default: target/chaos/SEED]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Report a skip and succeed if namespaces are unavailable
    #[arg(long)]
    may_skip: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
enum ZooKeeperRelease {
    /// Debian's jars, or those in ZOOKEEPER_CLASSPATH
    #[value(name = "3.8")]
    #[strum(to_string = "3.8")]
    Installed,
    /// The jars that `make java` downloads
    #[value(name = "3.9")]
    #[strum(to_string = "3.9")]
    Fetched,
}

fn main() -> Result<ExitCode> {
    let has_passed = match Cli::parse() {
        Cli::Run(options) => run_rigs(&options)?,
        Cli::Report { runs } => report::print_report(&report::read_runs(&runs)?),
        Cli::Crowd(options) => scale::measure_many_elections(&options),
        Cli::Rig { spec } => runner::run_rig(&serde_json::from_str(&spec)?).map(|()| true)?,
        Cli::Write { journal, linger_ms } => {
            match journal::append_until_stopped(&journal, Duration::from_millis(linger_ms))? {}
        }
    };
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether every rig passed.
fn run_rigs(options: &RunOptions) -> Result<bool> {
    if let Err(error) = sandbox::check_support() {
        println!("SKIPPED: all real faults (kills, freezes, partitions), because {error:#}");
        return Ok(options.may_skip);
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..));
    let run_directory =
        options.out.clone().unwrap_or_else(|| format!("target/chaos/{seed}").into());
    println!("Seed {seed}; timelines and logs are in {}", run_directory.display());

    let mut rig_processes = Vec::new();
    for &release in &options.zookeeper {
        for &session_seconds in &options.session {
            let output_directory =
                std::path::absolute(run_directory.join(format!("{release}-{session_seconds}s")))?;
            _ = fs::remove_dir_all(&output_directory);
            fs::create_dir_all(&output_directory)?;
            let spec = RigSpec {
                mode: options.mode,
                seed: u64::from(seed) << 32 | session_seconds << 1 | release as u64,
                max_fault_count: options.count,
                time_limit: Duration::from_secs(60 * options.minutes),
                session_timeout: Duration::from_secs(session_seconds),
                subjects: options.subjects.clone(),
                selected_faults: options.only.clone(),
                output_directory: output_directory.clone(),
            };
            let mut command = sandbox::build_command(&output_directory.join("scratch"))?;
            command.arg(std::env::current_exe()?).arg("rig").arg(serde_json::to_string(&spec)?);
            if release == ZooKeeperRelease::Fetched {
                command.env("ZOOKEEPER_CLASSPATH", ha_tests::get_java_classpath());
            }
            rig_processes.push((command.spawn()?, output_directory));
        }
    }

    let (mut records, mut failed_rigs) = (Vec::new(), Vec::new());
    for (mut rig_process, output_directory) in rig_processes {
        if !rig_process.wait()?.success() {
            failed_rigs.push(output_directory.clone());
        }
        records.extend(report::read_records(&output_directory)?);
    }
    let has_passed = report::print_report(&records);
    ensure!(failed_rigs.is_empty(), "these rigs exited early; see their logs: {failed_rigs:?}");
    Ok(has_passed)
}
