//! Runs many elections on one ensemble, and measures each idle instance's resource use and a
//! simultaneous takeover in all of them.

use std::thread;
use std::time::{Duration, Instant};

use ha_tests::{
    Deployment, Instance, ResourceUsage, Signal, ZooKeeper, send_signal, wait_for_single_active,
};
use jiff::Timestamp;

use crate::fault::TICK;
use crate::report::compute_median;
use crate::rig::SERVER_INDEXES;
use crate::zookeeper_stats::{read_counter, read_statistic};

#[derive(clap::Args)]
pub struct ScaleOptions {
    /// The number of elections. Each has two instances of `hactl exec`, with the default session
    /// timeout
    #[arg(long, default_value_t = 100)]
    elections: usize,
    /// How long the idle instances are measured
    #[arg(long, default_value_t = 60)]
    seconds: u64,
}

struct InstancePair {
    _deployment: Deployment,
    leader: Instance,
    standby: Instance,
}

/// The size of the ensemble's data, and its cumulative request and transaction counts.
struct EnsembleLoad {
    node_count: u64,
    size_bytes: u64,
    watch_count: u64,
    request_count: u64,
    transaction_count: u64,
}

impl EnsembleLoad {
    fn read_from(zookeeper: &ZooKeeper) -> Self {
        let sum_counter = |counter_name| {
            SERVER_INDEXES
                .iter()
                .map(|server_index| read_counter(zookeeper, *server_index, counter_name))
                .sum()
        };
        let zxid = read_statistic(zookeeper, 0, "srvr", "Zxid: 0x");
        Self {
            node_count: read_counter(zookeeper, 0, "znode_count"),
            size_bytes: read_counter(zookeeper, 0, "approximate_data_size"),
            watch_count: sum_counter("watch_count"),
            request_count: sum_counter("packets_received"),
            transaction_count: u64::from_str_radix(&zxid, 16).expect("the zxid is hexadecimal"),
        }
    }
}

/// Prints the measurements, and returns whether no leader was demoted while idle.
pub fn measure_many_elections(options: &ScaleOptions) -> bool {
    let zookeeper = ZooKeeper::start_with_tick(SERVER_INDEXES.len(), TICK);
    let baseline_load = EnsembleLoad::read_from(&zookeeper);
    let pairs: Vec<_> = (0..options.elections).map(|_| start_pair(&zookeeper)).collect();
    let read_tokens =
        || Vec::from_iter(pairs.iter().map(|pair| pair.leader.fetch_status()["token"].clone()));
    let initial_tokens = read_tokens();
    let leader_pids: Vec<_> =
        pairs.iter().map(|pair| [pair.leader.pid(), pair.leader.wait_for_worker_pid()]).collect();
    let standby_pids: Vec<_> =
        pairs.iter().map(|pair| [pair.standby.pid(), pair.standby.wait_for_worker_pid()]).collect();
    let read_usage =
        || [&leader_pids, &standby_pids].map(|pids| ResourceUsage::from_pids(pids.concat()));

    let (initial_usage, initial_load, started_at) =
        (read_usage(), EnsembleLoad::read_from(&zookeeper), Instant::now());
    thread::sleep(Duration::from_secs(options.seconds));
    let (final_usage, final_load, elapsed_seconds) =
        (read_usage(), EnsembleLoad::read_from(&zookeeper), started_at.elapsed().as_secs_f64());
    let demotion_count = read_tokens()
        .iter()
        .zip(&initial_tokens)
        .filter(|(final_token, initial_token)| final_token != initial_token)
        .count();

    let average_per_election = |total: u64| total as f64 / options.elections as f64;
    println!("| Each | Private memory | Threads | Descriptors | CPU |\n|---|---|---|---|---|");
    for (role, (final_usage, initial_usage)) in
        ["leader", "standby"].iter().zip(final_usage.iter().zip(initial_usage))
    {
        println!(
            "| {role} | {:.1} MB | {:.0} | {:.0} | {:.2} ms a second |",
            average_per_election(final_usage.resident_bytes) / 1e6,
            average_per_election(final_usage.thread_count),
            average_per_election(final_usage.descriptor_count),
            average_per_election(
                final_usage.cpu_time.saturating_sub(initial_usage.cpu_time).as_micros() as u64
            ) / 1e3
                / elapsed_seconds,
        );
    }
    println!(
        "\nEach election costs ZooKeeper {:.0} nodes, {:.0} bytes, {:.0} watches, and {:.2} requests \
         and {:.2} transactions a second. {demotion_count} leaders were demoted in {elapsed_seconds:.0} s.",
        average_per_election(final_load.node_count - baseline_load.node_count),
        average_per_election(final_load.size_bytes - baseline_load.size_bytes),
        average_per_election(final_load.watch_count - baseline_load.watch_count),
        average_per_election(final_load.request_count - initial_load.request_count)
            / elapsed_seconds,
        average_per_election(final_load.transaction_count - initial_load.transaction_count)
            / elapsed_seconds,
    );

    let killed_at = Timestamp::now();
    for [_, worker_pid] in &leader_pids {
        send_signal(*worker_pid, Signal::SIGKILL);
    }
    let takeover_times_ms = Vec::from_iter(pairs.iter().map(|pair| {
        let activated_at = pair.standby.wait_for_state("ACTIVE")["since"].clone();
        let activated_at: Timestamp =
            serde_json::from_value(activated_at).expect("`since` is a timestamp");
        activated_at.duration_since(killed_at).as_millis() as u64
    }));
    let slowest_ms = takeover_times_ms.iter().copied().max().unwrap_or(0);
    println!(
        "With every leader's worker killed at once, half of the standbys led after {} ms and all \
         after {slowest_ms} ms.",
        compute_median(takeover_times_ms)
    );
    demotion_count == 0
}

fn start_pair(zookeeper: &ZooKeeper) -> InstancePair {
    let deployment = Deployment::with_election("writer", zookeeper, 2);
    let mut instances = ["id1", "id2"].map(|id| {
        deployment.spawn_instance(
            deployment.build_command("hactl", &["exec"], id).args(["--", "sleep", "1d"]),
            id,
        )
    });
    let leader_index = wait_for_single_active(&instances);
    instances.swap(0, leader_index);
    let [leader, standby] = instances;
    InstancePair { _deployment: deployment, leader, standby }
}
