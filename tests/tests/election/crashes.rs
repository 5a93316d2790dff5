//! Handover after the guard or the worker is killed or frozen.

use ha_tests::{Instance, Signal, assert_holds_for, is_running, send_signal, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::json;

use crate::job::{
    ExecJob, OBSERVATION_PERIOD, SHORT_SESSION_TIMEOUT, assert_contains, wait_for_reason,
};

/// Starts an orphan process that is in a new session and ignores SIGTERM.
const DETACHING_SCRIPT: &str =
    "(setsid sh -c \"trap '' TERM; touch detached-$$; exec sleep 600\" &)
until [ -e detached-$$ ]; do sleep 0.01; done; record_term; exec sleep 600";

#[test]
fn the_guard_hands_over_when_the_worker_is_killed() {
    let job = ExecJob::new().with_script(DETACHING_SCRIPT);
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    leader.signal_worker(Signal::SIGKILL);
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(leader.wait_for_exit().code(), Some(1));
    assert_contains(&leader.read_log(), "its work has stopped and its nodes are released");
    assert_eq!(job.read_end_causes(), ["crashed"]);
}

#[test]
fn the_worker_hands_over_when_the_guard_is_killed() {
    let job = ExecJob::new().with_ha_setting("stop.timeout.ms", 2000).with_script(DETACHING_SCRIPT);
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    let worker_pid = leader.wait_for_worker_pid();
    leader.send_signal(Signal::SIGKILL);
    job.wait_for_leader_ids(&["id1", "id2"]);
    wait_until("the worker exits", || !is_running(worker_pid));
    assert_eq!(job.read_end_causes(), ["crashed"]);
}

#[test]
fn killing_guard_or_worker_resumes_the_other_frozen_process() {
    for is_guard_frozen in [true, false] {
        let job = ExecJob::new();
        let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
        let (worker_pid, guard_pid) = (leader.wait_for_worker_pid(), leader.pid());
        let (frozen_pid, killed_pid) =
            if is_guard_frozen { (guard_pid, worker_pid) } else { (worker_pid, guard_pid) };
        send_signal(frozen_pid, Signal::SIGSTOP);
        // Records the descendants for cleanup, before they are orphaned.
        leader.list_process_tree();
        send_signal(killed_pid, Signal::SIGKILL);
        job.wait_for_leader_ids(&["id1", "id2"]);
    }
}

/// Sends SIGSTOP and then SIGKILL to the guard and the worker of `leader`, so that neither can
/// react to the other's exit. The command's detached processes keep running.
fn kill_guard_and_worker(leader: &Instance) {
    let worker_pid = leader.wait_for_worker_pid();
    // Records the descendants for cleanup, before they are orphaned.
    leader.list_process_tree();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        for pid in [worker_pid, leader.pid()] {
            _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
    }
    leader.wait_for_exit();
    wait_until("the worker exits", || !is_running(worker_pid));
}

#[test]
fn release_hands_over_when_guard_and_worker_are_killed() {
    // The proxy refuses connections before the kill, because the last process to exit could
    // otherwise release the session's nodes.
    let direct_job = ExecJob::new().with_script(DETACHING_SCRIPT);
    let (job, proxy) = direct_job.route_through_proxy();
    let (leader, standby) = (job.start_leader("id1"), direct_job.start_standby("id2"));
    assert_eq!(job.run_hactl_json(&["release"]), json!({"released": [], "running": 1}));
    proxy.refuse_connections();
    kill_guard_and_worker(&leader);
    assert_holds_for(OBSERVATION_PERIOD, "the standby stays passive", || {
        standby.has_state("PASSIVE")
    });
    let other_host_output =
        direct_job.deployment.run_program("hactl", &["release"], "id3").expect_exit_code(0);
    assert_contains(&other_host_output.stdout, "Nothing is left to release");
    assert_contains(
        &job.run_hactl(&["release"]).expect_exit_code(1).stderr,
        "no ZooKeeper server responds",
    );

    proxy.restore_traffic();
    assert_eq!(job.run_hactl_json(&["release"]), json!({"released": ["id1"], "running": 0}));
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(job.run_hactl_json(&["release"]), json!({"released": [], "running": 0}));
}

#[test]
fn the_next_start_hands_over_when_guard_and_worker_are_killed() {
    let (job, proxy) = ExecJob::new().with_script(DETACHING_SCRIPT).route_through_proxy();
    let leader = job.start_leader("id1");
    proxy.refuse_connections();
    kill_guard_and_worker(&leader);
    proxy.restore_traffic();
    let _restarted_instance = job.start_leader("id1");
    assert_eq!(job.read_leader_ids(), ["id1", "id1"]);
    assert_eq!(job.read_end_causes(), ["crashed"]);
}

#[test]
fn a_restart_without_the_runtime_state_file_logs_why_it_waits() {
    let job = ExecJob::new().with_session_timeout(SHORT_SESSION_TIMEOUT * 2);
    job.start_leader("id1").kill_all();
    std::fs::remove_dir_all(job.deployment.ensure_runtime_dir("id1")).unwrap();
    let restarted_instance = job.start_instance("id1");
    restarted_instance.wait_for_log("crashed predecessor");
    restarted_instance.wait_for_state("ACTIVE");
    assert_eq!(job.read_end_causes()[0], "expired");
}

#[test]
fn a_frozen_leader_is_killed_before_its_successor_starts() {
    for is_guard_frozen in [false, true] {
        let job = ExecJob::new()
            .with_session_timeout(SHORT_SESSION_TIMEOUT)
            .with_script(DETACHING_SCRIPT);
        let (leader, _standby) = (
            job.start_leader("id1"),
            job.with_session_timeout(SHORT_SESSION_TIMEOUT * 5).start_standby("id2"),
        );
        if is_guard_frozen {
            leader.send_signal(Signal::SIGSTOP);
        }
        leader.signal_worker(Signal::SIGSTOP);
        job.wait_for_leader("id2");
        assert_eq!(leader.wait_for_exit().code(), Some(1));
    }
}

#[test]
fn a_killed_standby_leaves_the_queue_immediately() {
    let job = ExecJob::new();
    let (leader, killed_standby, remaining_standby) =
        (job.start_leader("id1"), job.start_standby("id2"), job.start_standby("id3"));
    killed_standby.signal_worker(Signal::SIGKILL);
    killed_standby.wait_for_exit();
    wait_for_reason(&remaining_standby, "id1 heads the queue");
    leader.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id3"]);
}
