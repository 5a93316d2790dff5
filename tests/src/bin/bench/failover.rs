//! Measures the time from the end of one leader to the activation of the next.

use std::thread::sleep;
use std::time::Duration;

use ha_tests::{Deployment, Instance, Signal, ZooKeeper, block_on, wait_for_value, wait_until};
use jiff::Timestamp;

use crate::samples::Samples;
use crate::standby::configure_idle_usersync;
use crate::suite::{Goal, ResultCollector, Suite};

pub const SUITE: Suite = Suite {
    name: "failover",
    title: "Failover",
    method: "\
Two instances and three ZooKeeper servers with the sample settings (a tick of 2 s, and every
transaction synced to disk), a session timeout of 20 s, and no write outstanding. Each time is from the
signal to the activation time that the successor records, to the millisecond; for `hactl exec`, to the
first output of the successor's command. A switchover's gap is from the end of one term's work to the
start of the next. Curator 5.4.0 runs a `LeaderLatch` and creates `active_server_info` as Ranger's
daemons do, but unlike them it closes the latch on SIGTERM and activates immediately. For a lost host,
both processes are killed, the session timeout is 4 s, and the time starts when another client sees the
session expire.",
    analysis: "\
By the log timestamps of 40 handovers, 92% of a clean stop is the end of the work and three ZooKeeper
requests: the release, the successor's read and its claim. The release and the claim are quorum
transactions, synced to disk, and the claim is required because its response starts the lease. Under
`hactl exec`, starting the benchmark's command, `sh -c date`, takes another 3.2 ms; Curator starts no
process. Curator's time varies more between runs than ours, and so does the ratio.",
    run: run_suite,
};

const WARM_UP_RUN_COUNT: usize = 20;
const RUN_COUNT: usize = 100;
/// No status request is sent within this period before or after a signal, so that polling does not
/// delay the takeover.
const QUIET_PERIOD: Duration = Duration::from_millis(80);

fn run_suite(collector: &mut ResultCollector) {
    let zookeeper = ZooKeeper::start_with_production_config(3);
    let (_admin, deployment) =
        configure_idle_usersync(Deployment::with_election("ranger-ugsync", &zookeeper, 2));
    let terminate_leader = |leader: &Instance| send_timed_signal(leader.pid(), Signal::SIGTERM);
    let kill_leader = |leader: &Instance| send_timed_signal(leader.pid(), Signal::SIGKILL);
    let kill_worker =
        |leader: &Instance| send_timed_signal(leader.wait_for_worker_pid(), Signal::SIGKILL);

    let mut pair =
        InstancePair::new(|id| deployment.start_daemon("usersync", id), read_state_change_time);
    let sigterm_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT * 5, RUN_COUNT, || {
        pair.measure_takeover(terminate_leader)
    });
    let worker_kill_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT, RUN_COUNT, || {
        pair.measure_takeover(kill_worker)
    });
    let guard_kill_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT, RUN_COUNT, || {
        pair.measure_takeover(kill_leader)
    });
    let switchover_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT, RUN_COUNT, || {
        pair.wait_until_stable();
        pair.instances.reverse();
        let output = deployment
            .run_program("hactl", &["switchover", "--format", "json"], "id1")
            .expect_exit_code(0);
        Duration::from_millis(
            output.parse_json()["gap_ms"].as_u64().expect("`gap_ms` is an integer"),
        )
    });
    drop(pair);

    let curator_deployment = Deployment::with_election("ranger-ugsync", &zookeeper, 2);
    let start_curator = |id: &str| {
        curator_deployment.spawn_instance(
            &mut curator_deployment.build_curator_command(id, &[("closes", "true")]),
            id,
        )
    };
    let mut pair = InstancePair::new(start_curator, read_curator_activation_time);
    let curator_sigterm_samples =
        Samples::measure_repeatedly(3, 20, || pair.measure_takeover(terminate_leader));
    let curator_kill_samples =
        Samples::measure_repeatedly(0, 3, || pair.measure_takeover(kill_leader));
    drop(pair);

    let exec_deployment = Deployment::with_election("job", &zookeeper, 2);
    let start_exec = |id: &str| {
        let command_arguments = ["--", "sh", "-c", "date +%s%3N; exec sleep 600"];
        exec_deployment.spawn_instance(
            exec_deployment.build_command("hactl", &["exec"], id).args(command_arguments),
            id,
        )
    };
    let mut pair = InstancePair::new(start_exec, read_command_start_time);
    let exec_sigterm_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT, RUN_COUNT, || {
        pair.measure_takeover(terminate_leader)
    });
    let exec_kill_samples = Samples::measure_repeatedly(WARM_UP_RUN_COUNT, RUN_COUNT, || {
        pair.measure_takeover(kill_worker)
    });
    drop(pair);

    for (row_name, samples) in [
        ("SIGKILL of the worker to successor active", worker_kill_samples),
        ("SIGKILL of the guard to successor active", guard_kill_samples),
        ("`hactl exec`: SIGKILL to the successor's command", exec_kill_samples),
    ] {
        let row =
            collector.add_row(row_name, samples).set_peer("Curator", curator_kill_samples.clone());
        row.add_goal(Goal::MinRatio(1000.0)).add_goal(Goal::P99AtMost(0.05));
    }
    for (row_name, samples) in [
        ("SIGTERM to successor active", sigterm_samples),
        ("`hactl switchover`: the gap", switchover_samples),
        ("`hactl exec`: SIGTERM to the successor's command", exec_sigterm_samples),
    ] {
        let row = collector
            .add_row(row_name, samples)
            .set_peer("Curator", curator_sigterm_samples.clone());
        row.add_goal(Goal::MinRatio(3.0)).add_goal(Goal::AtMost(0.05));
    }

    let (_admin, deployment) =
        configure_idle_usersync(Deployment::with_election("ranger-ugsync", &zookeeper, 2));
    let host_loss_samples =
        measure_host_loss(&zookeeper, &deployment.with_session_timeout(Duration::from_secs(4)));
    collector
        .add_row("Host lost: session expiry to successor active", host_loss_samples)
        .add_goal(Goal::AtMost(0.05));
}

fn measure_host_loss(zookeeper: &ZooKeeper, deployment: &Deployment) -> Samples {
    let (client, server_info_path) =
        (zookeeper.connect_client(), format!("{}/active_server_info", deployment.zookeeper_root()));
    let mut pair =
        InstancePair::new(|id| deployment.start_daemon("usersync", id), read_state_change_time);
    Samples::measure_repeatedly(1, 8, || {
        pair.measure_takeover(|leader| {
            let (_, deletion_watcher) =
                block_on(client.check_and_watch_stat(&server_info_path)).expect("watch a node");
            leader.kill_all();
            block_on(deletion_watcher.changed());
            Timestamp::now()
        })
    })
}

/// A leader and its standby, in that order.
struct InstancePair<S> {
    instances: [Instance; 2],
    start_instance: S,
    read_activation_time: fn(&Instance) -> Timestamp,
}

impl<S: Fn(&str) -> Instance> InstancePair<S> {
    fn new(start_instance: S, read_activation_time: fn(&Instance) -> Timestamp) -> Self {
        let leader = start_instance("id1");
        leader.wait_for_state("ACTIVE");
        Self { instances: [leader, start_instance("id2")], start_instance, read_activation_time }
    }

    fn wait_until_stable(&self) {
        let [leader, standby] = &self.instances;
        leader.wait_for_state("ACTIVE");
        standby.wait_for_status("is queued", |status| {
            status["state"] == "PASSIVE" && status["ready"] == true
        });
        sleep(QUIET_PERIOD);
    }

    /// Stops the leader with `stop_leader`, which returns the time of its signal. Returns the time
    /// from that signal until the standby was active, and restarts the previous leader as the
    /// standby.
    fn measure_takeover(&mut self, stop_leader: impl FnOnce(&Instance) -> Timestamp) -> Duration {
        self.wait_until_stable();
        let [leader, standby] = &self.instances;
        let pids = leader.list_process_tree();
        let stopped_at = stop_leader(leader);
        sleep(QUIET_PERIOD);
        standby.wait_for_state("ACTIVE");
        let takeover_time = (self.read_activation_time)(standby).duration_since(stopped_at);
        wait_until("the previous leader has exited", || {
            !pids.iter().any(|&pid| ha_tests::is_running(pid))
        });

        self.instances[0] = (self.start_instance)(leader.id());
        self.instances.reverse();
        takeover_time.try_into().unwrap_or_default()
    }
}

fn send_timed_signal(pid: u32, signal: Signal) -> Timestamp {
    let now = Timestamp::now();
    ha_tests::send_signal(pid, signal);
    now
}

/// Returns the midpoint of the Unix time `millisecond`, which is the best estimate of a timestamp
/// that an instance has truncated.
fn get_millisecond_midpoint(millisecond: i64) -> Timestamp {
    Timestamp::from_microsecond(millisecond * 1000 + 500)
        .expect("a valid Unix timestamp in milliseconds")
}

fn read_state_change_time(instance: &Instance) -> Timestamp {
    let state_changed_at: Timestamp =
        serde_json::from_value(instance.fetch_status()["since"].take())
            .expect("`since` is a timestamp");
    get_millisecond_midpoint(state_changed_at.as_millisecond())
}

fn read_curator_activation_time(curator: &Instance) -> Timestamp {
    get_millisecond_midpoint(
        curator.fetch_status()["token"]
            .as_i64()
            .expect("Curator's `token` is a Unix time in milliseconds"),
    )
}

fn read_command_start_time(instance: &Instance) -> Timestamp {
    get_millisecond_midpoint(wait_for_value("the command runs", || {
        instance.read_stdout().strip_suffix('\n')?.parse().ok()
    }))
}
