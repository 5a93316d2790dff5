//! Priorities, duplicate ids and health checks, which determine the next leader.

use ha_tests::{assert_holds_for, wait_until};

use crate::job::{ExecJob, OBSERVATION_PERIOD, wait_for_reason};

#[test]
fn a_higher_priority_is_elected_next_but_does_not_preempt_the_leader() {
    let job = ExecJob::new().with_ha_setting("priority.id3", 5);
    let (leader, _default_priority_standby, _high_priority_standby) =
        (job.start_leader("id1"), job.start_standby("id2"), job.start_standby("id3"));
    wait_until("id3 is next", || job.run_hactl_json(&["status"])["members"][1]["id"] == "id3");
    assert_holds_for(OBSERVATION_PERIOD, "the leader stays active", || leader.has_state("ACTIVE"));
    leader.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id3"]);
}

#[test]
fn a_negative_priority_never_leads() {
    let job = ExecJob::new().with_ha_setting("priority.id1", -1);
    let observer = job.start_instance("id1");
    assert_eq!(wait_for_reason(&observer, "its priority is negative")["ready"], false);
    assert_holds_for(OBSERVATION_PERIOD, "there is no latch node", || {
        job.list_latches().is_empty()
    });
    let _leader = job.start_leader("id2");
    assert_eq!(job.read_leader_ids(), ["id2"]);
}

#[test]
fn an_instance_with_a_duplicate_id_waits_until_the_first_exits() {
    let job = ExecJob::new();
    let leader = job.start_leader("id1");
    let runtime_directory = job.deployment.ensure_runtime_dir("duplicate");
    let duplicate_instance =
        job.with_ha_setting("runtime.dir", runtime_directory.display()).start_instance("id1");
    duplicate_instance.wait_for_log("is a duplicate");
    assert_eq!(job.list_latches().len(), 1);

    leader.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id1"]);
    duplicate_instance.wait_for_state("ACTIVE");
}

#[test]
fn an_unhealthy_leader_steps_down_only_for_a_ready_peer() {
    let job = ExecJob::new().with_ha_setting("health.command", "test ! -e unhealthy-$HA_SERVER_ID");
    let job = job.with_ha_setting("health.interval.ms", 50);
    job.create_file("unhealthy-id2");
    let (leader, standby) = (job.start_leader("id1"), job.start_instance("id2"));
    wait_for_reason(&standby, "health command exited with status 1");
    job.create_file("unhealthy-id1");
    wait_for_reason(&leader, "no ready peer is queued");
    assert_holds_for(OBSERVATION_PERIOD, "the leader stays active", || {
        job.read_leader_ids() == ["id1"] && leader.has_state("ACTIVE")
    });

    job.remove_file("unhealthy-id2");
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(job.read_end_causes(), ["unhealthy"]);
    job.remove_file("unhealthy-id1");
    wait_for_reason(&leader, "id2 heads the queue");
}
