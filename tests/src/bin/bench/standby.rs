//! Measures the resource use of idle instances, and the time of `hactl status`.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ha_tests::{Admin, Deployment, Instance, ResourceUsage, ZooKeeper};

use crate::commands;
use crate::samples::{Samples, Unit};
use crate::suite::{Goal, ResultCollector, Suite};

pub const SUITE: Suite = Suite {
    name: "standby",
    title: "Standing by",
    method: "\
An idle UserSync pair with a file source, on three ZooKeeper servers with a session timeout of 20 s,
measured for 30 s. Curator runs with a heap limit of 64 MB.",
    analysis: "\
By each thread's `schedstat`, the ZooKeeper client uses about 0.08% of a core, on the leader and on a
standby. Most of its wake-ups are the library's timer, which fires 64 times per session timeout to
detect an unresponsive server. A leader with a [source file](source-files.md) adds about 0.03% to poll
for changes that raise no inotify event. About four fifths of a standby's memory is mapped code, which
the kernel can evict. A leader returns its free heap memory a second after it steps down.",
    run: run_suite,
};

const MEASUREMENT_PERIOD: Duration = Duration::from_secs(30);

/// Configures `deployment` to sync one user from a file to a fake Admin.
pub fn configure_idle_usersync(deployment: Deployment) -> (Admin, Deployment) {
    let (admin, user_file_path) = (Admin::new_fake(), deployment.dir().join("users.csv"));
    fs::write(&user_file_path, "alice,analysts\n").expect("write the user file");
    let deployment =
        with_file_source(deployment.with_settings(admin.usersync_settings()), &user_file_path);
    (admin, deployment)
}

pub fn with_file_source(deployment: Deployment, user_file_path: &Path) -> Deployment {
    deployment
        .with_setting("ranger.usersync.enabled", true)
        .with_setting("ranger.usersync.sync.source", "file")
        .with_setting("ranger.usersync.filesource.file", user_file_path.display())
}

fn run_suite(collector: &mut ResultCollector) {
    let zookeeper = ZooKeeper::start_with_production_config(3);
    let (_admin, deployment) =
        configure_idle_usersync(Deployment::with_election("ranger-ugsync", &zookeeper, 3));
    let leader = deployment.start_daemon("usersync", "id1");
    leader.wait_for_status("has synced", |status| !status["last_success"].is_null());
    let (standby, curator) =
        (deployment.start_daemon("usersync", "id2"), deployment.start_curator("id3"));
    for instance in [&standby, &curator] {
        instance.wait_for_status("is queued", |status| status["ready"] == true);
    }
    sleep(MEASUREMENT_PERIOD / 10);

    let read_usage = || {
        [&leader, &standby, &curator]
            .map(|instance: &Instance| ResourceUsage::from_pids(instance.list_process_tree()))
    };
    let (usage_before, started_at) = (read_usage(), Instant::now());
    sleep(MEASUREMENT_PERIOD);
    let (usage_after, elapsed) = (read_usage(), started_at.elapsed());
    let [leader_cpu, standby_cpu, curator_cpu] = std::array::from_fn(|index| {
        let cpu_time = usage_after[index].cpu_time.saturating_sub(usage_before[index].cpu_time);
        Samples::new(Unit::Percent, [100.0 * cpu_time.div_duration_f64(elapsed)])
    });
    let [_, standby_memory, curator_memory] =
        usage_after.map(|usage| Samples::from_bytes(usage.resident_bytes));
    collector
        .add_row("Standby memory", standby_memory)
        .set_peer("Curator", curator_memory)
        .add_goal(Goal::AtMost(15.0));
    collector
        .add_row("Standby CPU", standby_cpu)
        .set_peer("Curator", curator_cpu)
        .add_goal(Goal::AtMost(0.1));
    collector.add_row("Idle leader's CPU", leader_cpu).add_goal(Goal::AtMost(0.1));

    for subcommand in ["status", "history"] {
        let samples = Samples::measure_repeatedly(10, 100, || {
            commands::time_command(&deployment, "hactl", subcommand)
        });
        collector.add_row(format!("`hactl {subcommand}`"), samples).add_goal(Goal::AtMost(0.1));
    }

    let deployment = Deployment::with_election("job", &zookeeper, 2);
    let start_exec = |id| {
        deployment.spawn_instance(
            deployment.build_command("hactl", &["exec"], id).args(["--", "sleep", "60"]),
            id,
        )
    };
    let leader = start_exec("id1");
    leader.wait_for_state("ACTIVE");
    let standby_memory = commands::measure_standby_memory(&start_exec("id2"));
    collector.add_row("Standby `hactl exec`'s memory", standby_memory).add_goal(Goal::AtMost(15.0));
}
