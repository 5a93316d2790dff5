//! The schedule of `hactl exec --every`, across failovers and failed runs.

use ha_tests::{Signal, assert_holds_for, wait_until};

use crate::job::{ExecJob, OBSERVATION_PERIOD};

fn build_hourly_job(script: &str) -> ExecJob {
    ExecJob::new().with_script(script).with_options(&["--every", "1h"])
}

#[test]
fn a_failover_does_not_repeat_a_finished_run() {
    let job = build_hourly_job("record_term");
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    let read_memo = || {
        ha_tests::ZooKeeper::get_shared()
            .connect_node_client()
            .read_text(&job.resolve_node_path("ha/memo"))
            .unwrap()
    };
    wait_until("the memo records the run", || read_memo().contains(r#""done":""#));
    leader.signal_worker(Signal::SIGKILL);
    standby.wait_for_log("The next scheduled run is due at");
    assert_holds_for(OBSERVATION_PERIOD, "there is one run", || job.read_leader_ids() == ["id1"]);
}

#[test]
fn a_failover_does_not_skip_an_unfinished_run() {
    let job = build_hourly_job("record_term; exec sleep 600");
    let (leader, first_standby, _second_standby) =
        (job.start_leader("id1"), job.start_standby("id2"), job.start_standby("id3"));
    leader.signal_worker(Signal::SIGKILL);
    job.wait_for_leader_ids(&["id1", "id2"]);
    first_standby.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id2", "id3"]);
}

#[test]
fn the_schedule_continues_after_a_failed_run() {
    let job = ExecJob::new().with_script("record_term; exit 1").with_options(&["--every", "100ms"]);
    let leader = job.start_leader("id1");
    wait_until("the command has run three times", || job.read_leader_ids().len() >= 3);
    assert_eq!(
        leader.fetch_status()["last_error"]["message"],
        "the command ended with exit status: 1"
    );
    assert_eq!(job.read_end_causes(), [""; 0]);
}

#[test]
fn only_a_sync_request_runs_the_command_before_the_start_time() {
    let job = ExecJob::new().with_script("record_term").with_options(&[
        "--every",
        "1d",
        "--start",
        "2999-01-01T02:00Z",
    ]);
    let leader = job.start_instance("id1");
    leader.wait_for_log("due at 2999-01-01T02:00:00Z");
    assert_holds_for(OBSERVATION_PERIOD, "the command does not run", || {
        job.read_leader_ids().is_empty()
    });

    let report = job.run_hactl_json(&["sync"]);
    assert_eq!((&report["active"], &report["changes"]["run"]), (&"id1".into(), &1.into()));
    assert_eq!(job.read_leader_ids(), ["id1"]);
}

#[test]
fn a_run_that_exceeds_the_stall_timeout_fails_over_to_a_ready_peer() {
    let job = build_hourly_job("record_term; exec sleep 600");
    let (leader, standby) = (
        job.with_ha_setting("stall.timeout.ms", 200).start_leader("id1"),
        job.start_instance("id2"),
    );
    job.wait_for_leader_ids(&["id1", "id2"]);
    leader.wait_for_log("its cycle has made no progress for 200ms");
    assert_eq!(standby.http_get("/health/liveness").unwrap().status, 200);
}
