//! The events for which `notify.command` runs, and its timeout.

use ha_tests::{Signal, wait_until};

use crate::job::ExecJob;

const LOG_EVENT_COMMAND: &str = r#"echo "$HA_NAME $HA_SERVER_ID $HA_EVENT $HA_CAUSE" >>events"#;

#[track_caller]
fn wait_for_event(job: &ExecJob, event: &str) {
    wait_until(&format!("the hook logs {event:?}"), || job.read_file("events").contains(event));
}

#[test]
fn the_hook_runs_for_each_role_change() {
    let job = ExecJob::new().with_ha_setting("notify.command", LOG_EVENT_COMMAND);
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    wait_for_event(&job, "job id1 active \n");
    leader.terminate_and_wait();
    wait_for_event(&job, "job id1 passive stopped\n");
    wait_for_event(&job, "job id2 active \n");
    standby.signal_worker(Signal::SIGKILL);
    wait_for_event(&job, "job id2 crashed crashed\n");
    assert_eq!(job.read_file("events").lines().count(), 4);
}

#[test]
fn the_hook_runs_for_a_failed_run() {
    let job = ExecJob::new()
        .with_ha_setting("notify.command", r#"echo "$HA_EVENT: $HA_MESSAGE" >>events"#);
    let _leader = job.with_script("exit 3").with_options(&["--every", "1h"]).start_instance("id1");
    wait_for_event(&job, "failed: the command ended with exit status: 3");
}

#[test]
fn a_blocked_hook_does_not_delay_a_stop() {
    let blocking_command = "echo $$ >>events; until [ -e proceed ]; do sleep 0.1; done";
    let job = ExecJob::new()
        .with_ha_setting("notify.command", blocking_command)
        .with_ha_setting("notify.timeout.ms", 100_000);
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    wait_for_event(&job, "\n");
    assert_eq!(leader.terminate_and_wait().code(), Some(0));
    job.wait_for_leader_ids(&["id1", "id2"]);
}

#[test]
fn a_hook_is_killed_at_its_timeout() {
    let job = ExecJob::new()
        .with_ha_setting("notify.command", "sleep 600")
        .with_ha_setting("notify.timeout.ms", 100);
    job.start_leader("id1").wait_for_log("The notify command timed out after 100ms");
}
