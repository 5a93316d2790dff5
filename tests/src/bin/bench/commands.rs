//! Measurements that all daemons share: the time of their commands, and their memory as a standby.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ha_tests::{Deployment, Instance, ResourceUsage};

use crate::samples::Samples;
use crate::suite::{Goal, ResultCollector};

pub fn time_command(deployment: &Deployment, program: &str, subcommand: &str) -> Duration {
    run_command(deployment, program, &[subcommand]).0
}

/// Runs `program` with `arguments`, and returns its elapsed time and its standard output.
pub fn run_command(
    deployment: &Deployment,
    program: &str,
    arguments: &[&str],
) -> (Duration, Vec<u8>) {
    let mut command = deployment.build_command(program, arguments, "id1");
    let started_at = Instant::now();
    let output = command.output().expect("run a command");
    assert!(output.status.success(), "{output:?}");
    (started_at.elapsed(), output.stdout)
}

/// Times the `check` and `plan` commands of `program`. Runs of `plan` alternate with runs of
/// `once`, which is the peer. `size_label` ends each row's name.
pub fn measure_check_and_plan(
    collector: &mut ResultCollector,
    deployment: &Deployment,
    program: &str,
    size_label: &str,
) {
    let check_samples =
        Samples::measure_repeatedly(1, 10, || time_command(deployment, program, "check"));
    collector
        .add_row(format!("`{program} check`, {size_label}"), check_samples)
        .add_goal(Goal::AtMost(1.0));
    let time_plan_and_once =
        |_| (time_command(deployment, program, "plan"), time_command(deployment, program, "once"));
    let (plan_durations, once_durations): (Vec<_>, Vec<_>) =
        (0..11).map(time_plan_and_once).skip(1).unzip();
    let row = collector
        .add_row(format!("`{program} plan`, {size_label}"), Samples::from_iter(plan_durations));
    row.set_peer("`once`", Samples::from_iter(once_durations)).add_goal(Goal::MinRatio(1.0));
}

/// The resident memory of `leader` after a switchover has made it a standby.
pub fn measure_memory_after_switchover(deployment: &Deployment, leader: &Instance) -> Samples {
    deployment.run_program("hactl", &["switchover"], leader.id()).expect_exit_code(0);
    measure_standby_memory(leader)
}

pub fn measure_standby_memory(standby: &Instance) -> Samples {
    standby.wait_for_status("is queued", |status| {
        status["state"] == "PASSIVE" && status["ready"] == true
    });
    sleep(Duration::from_secs(3));
    Samples::from_bytes(ResourceUsage::from_pids(standby.list_process_tree()).resident_bytes)
}
