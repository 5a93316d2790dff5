//! `hactl status`, `switchover`, `pause`, `resume`, `sync` and `history`.

use std::process::Command;

use ha_tests::{
    Deployment, Process, Signal, ZooKeeper, allocate_port, assert_holds_for, run_to_completion,
    wait_until,
};
use serde_json::{Value, json};

use crate::job::{ExecJob, OBSERVATION_PERIOD, assert_contains, wait_for_reason};

const COMMANDS: [&str; 6] = ["status", "switchover", "pause", "resume", "sync", "history"];

fn list_roles(status: &Value) -> Value {
    let members = status["members"].as_array().unwrap().iter();
    members.map(|member| json!([member["id"], member["state"]])).collect()
}

#[test]
fn status_lists_members_and_absent_ids() {
    let job = ExecJob::new().with_ha_setting("priority.id2", 7);
    assert_eq!(job.run_hactl_json(&["status"])["active"], Value::Null);
    assert_eq!(
        ZooKeeper::get_shared().connect_node_client().read_stat(job.deployment.zookeeper_root()),
        None,
        "hactl status must create no node"
    );

    let _instances = [job.start_leader("id1"), job.start_standby("id2")];
    let expected_roles = json!([["id1", "ACTIVE"], ["id2", "PASSIVE"]]);
    wait_until("the roles are published", || {
        list_roles(&job.run_hactl_json(&["status"])) == expected_roles
    });
    let status = job.run_hactl_json(&["status"]);
    assert_eq!((&status["active"], &status["absent"]), (&json!("id1"), &json!(["id3"])));
    assert_eq!(status["members"][1]["priority"], 7);
    let table = job.run_hactl(&["status"]).expect_exit_code(0).stdout;
    for expected_text in ["job: id1 is active", "PASSIVE", "not joined"] {
        assert_contains(&table, expected_text);
    }
}

#[test]
fn status_watch_prints_a_failover() {
    let job = ExecJob::new();
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    let watch_process = Process::spawn_command(&mut job.deployment.build_command(
        "hactl",
        &["status", "--watch"],
        "id3",
    ));
    wait_until("the output shows the leader", || {
        watch_process.read_stdout().contains("id1 is active")
    });
    leader.terminate_and_wait();
    wait_until("the output shows the successor", || {
        watch_process.read_stdout().contains("id2 is active")
    });
}

#[test]
fn status_watch_exits_when_stdout_is_closed() {
    let job = ExecJob::new();
    let hactl_command = job.deployment.build_command("hactl", &["status", "--watch"], "id3");
    let mut pipeline = Command::new("sh");
    pipeline
        .args(["-c", r#""$@" | head -n 1"#, "sh"])
        .arg(hactl_command.get_program())
        .args(hactl_command.get_args());
    assert_eq!(
        run_to_completion(&mut pipeline).expect_exit_code(0).stdout,
        "job: no instance is active\n"
    );
}

#[test]
fn a_switchover_targets_the_next_or_the_named_standby() {
    let job = ExecJob::new().with_ha_setting("priority.id1", 9);
    let _instances = [job.start_leader("id1"), job.start_standby("id2"), job.start_standby("id3")];
    let run_switchover =
        |args: &[&str]| job.run_hactl_json(&[&["switchover", "--timeout", "60s"], args].concat());
    let result = run_switchover(&["--to", "id3"]);
    assert_eq!((&result["from"], &result["active"]), (&json!("id1"), &json!("id3")));
    job.wait_for_leader_ids(&["id1", "id3"]);

    wait_until("id1 is next", || job.run_hactl_json(&["status"])["members"][1]["id"] == "id1");
    assert_eq!(run_switchover(&[])["active"], "id1");
    job.wait_for_leader_ids(&["id1", "id3", "id1"]);
    assert_contains(
        &job.run_hactl(&["switchover", "--to", "id1"]).expect_exit_code(0).stdout,
        "already leads",
    );
    assert_eq!(job.read_end_causes(), ["switchover"; 2]);

    let history = job.run_hactl(&["history"]).expect_exit_code(0).stdout;
    assert_eq!(history.matches("switchover").count(), 2, "{history}");
    assert_contains(&history, "(current term)");
}

#[test]
fn a_rejected_switchover_keeps_the_leader() {
    let job = ExecJob::new().with_ha_setting("priority.id3", -1);
    let run_rejected_switchover =
        |args: &[&str]| job.run_hactl(&[&["switchover"], args].concat()).expect_exit_code(1).stderr;
    assert_contains(&run_rejected_switchover(&[]), "no instance is running");
    let leader = job.start_leader("id1");
    assert_contains(&run_rejected_switchover(&[]), "no standby is ready");
    assert_contains(&run_rejected_switchover(&["--to", "id2"]), "id2 has not joined");
    let observer = job.start_instance("id3");
    wait_for_reason(&observer, "negative");
    assert_contains(&run_rejected_switchover(&["--to", "id3"]), "its priority is negative");

    // The session of id2 has not expired, so its member node still exists.
    job.start_standby("id2").kill_all();
    assert_contains(
        &run_rejected_switchover(&["--to", "id2", "--timeout", "1s"]),
        "nothing was changed",
    );
    assert_holds_for(OBSERVATION_PERIOD, "the leader stays active", || {
        leader.has_state("ACTIVE") && job.read_leader_ids() == ["id1"]
    });
}

#[test]
fn a_pause_persists_across_restarts_until_resume() {
    let job = ExecJob::new();
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    assert_contains(&job.run_hactl(&["pause"]).expect_exit_code(0).stdout, "Paused");
    assert!(leader.has_state("PASSIVE") && !standby.has_state("ACTIVE"));
    assert_eq!(
        leader.list_process_tree().len(),
        2,
        "the command must have exited when `hactl pause` returns"
    );
    job.run_hactl_json(&["pause"]);
    assert_contains(&job.run_hactl(&["status"]).stdout, "has paused the election");
    assert_contains(&job.run_hactl(&["switchover"]).expect_exit_code(1).stderr, "paused");

    leader.terminate_and_wait();
    standby.terminate_and_wait();
    let restarted_instance = job.start_instance("id2");
    wait_for_reason(&restarted_instance, "the election is paused");
    assert_eq!(job.run_hactl_json(&["resume"])["active"], "id2");
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(job.read_end_causes(), ["paused"]);
}

#[test]
fn an_election_can_be_paused_before_its_first_member_starts() {
    let job = ExecJob::new();
    job.run_hactl_json(&["pause"]);
    wait_for_reason(&job.start_instance("id1"), "the election is paused");
    assert!(job.read_leader_ids().is_empty());
}

#[test]
fn sync_reports_a_failed_cycle_and_rejects_an_unscheduled_command() {
    let job = ExecJob::new();
    let unscheduled_leader = job.start_leader("id1");
    assert_contains(&job.run_hactl(&["sync"]).expect_exit_code(1).stderr, "does not run cycles");
    unscheduled_leader.terminate_and_wait();

    let leader =
        job.with_script("record_term; exit 4").with_options(&["--every", "1h"]).start_leader("id1");
    leader.wait_for_log("exit status: 4");
    wait_until("the status shows the failure", || {
        job.run_hactl(&["status"]).stdout.contains("id1 failed at")
    });
    assert_contains(&job.run_hactl(&["sync"]).expect_exit_code(1).stdout, "exit status: 4");
}

#[test]
fn a_persistent_conflict_names_the_zookeeper_error_and_the_path() {
    let job = ExecJob::new().with_script("record_term").with_options(&["--every", "1h"]);
    let _leader = job.start_leader("id1");
    wait_until("the leader publishes a cycle", || {
        job.run_hactl_json(&["status"])["members"][0]["last_cycle"].is_object()
    });
    // Only a standby recreates a missing persistent node.
    let parent_path = job.resolve_node_path("ha/syncs");
    ZooKeeper::get_shared().connect_node_client().delete_recursively(&parent_path);
    let stderr = job.run_hactl(&["sync"]).expect_exit_code(1).stderr;
    assert_contains(&stderr, &format!("ZooKeeper returned NoNode for {parent_path}/"));
}

#[test]
fn the_successor_responds_to_an_unfinished_sync_request() {
    let job = ExecJob::new().with_options(&["--every", "1d", "--start", "2999-01-01T00:00Z"]);
    let leader = job.start_instance("id1");
    leader.wait_for_log("due at");
    let _standby = job.with_script("record_term").start_standby("id2");
    let sync_process =
        Process::spawn_command(&mut job.deployment.build_command("hactl", &["sync"], "id3"));
    job.wait_for_leader_ids(&["id1"]);
    leader.signal_worker(Signal::SIGKILL);
    assert_contains(
        &sync_process.wait_for_output().expect_exit_code(0).stdout,
        "id2: The request cycle took",
    );
}

#[test]
fn every_command_reports_that_zookeeper_is_down_or_ha_is_off() {
    let address = format!("127.0.0.1:{}", allocate_port());
    let (job, standalone_deployment) = (
        ExecJob::new().with_ha_setting("zookeeper.connect", &address),
        Deployment::without_ha("job"),
    );
    for command in COMMANDS {
        let output = job.run_hactl(&[command]).expect_exit_code(1);
        assert_contains(&output.stderr, &format!("no ZooKeeper server responds at {address}"));
        assert_contains(
            &standalone_deployment
                .run_program("hactl", &[command], "id1")
                .expect_exit_code(78)
                .stderr,
            "HA is off",
        );
    }
}

#[test]
fn an_election_of_java_daemons_can_be_inspected_but_not_controlled() {
    let job = ExecJob::new();
    let leader = job.deployment.start_curator("id1");
    leader.wait_for_state("ACTIVE");
    let standby = job.deployment.start_curator("id2");
    standby.wait_for_status("is queued", |status| status["ready"] == true);

    let status = job.run_hactl_json(&["status"]);
    assert_eq!(list_roles(&status), json!([["id1", "ACTIVE"], ["id2", "PASSIVE"]]));
    assert_eq!((&status["active"], &status["members"][1]["java"]), (&json!("id1"), &json!(true)));
    assert_contains(&job.run_hactl(&["status"]).stdout, "id1 (Java)");
    for command in ["switchover", "sync"] {
        assert_contains(
            &job.run_hactl(&[command]).expect_exit_code(1).stderr,
            "id1 is a Java daemon",
        );
    }
    assert_contains(
        &job.run_hactl(&["history"]).expect_exit_code(0).stdout,
        "Java daemons do not record terms",
    );
    assert_eq!(job.run_hactl_json(&["pause"])["java"], json!(["id1", "id2"]));
    assert_eq!(job.run_hactl_json(&["resume"])["active"], "id1");
    assert!(leader.has_state("ACTIVE"));
}

#[test]
fn resume_waits_for_an_instance_that_is_between_two_sessions() {
    // The retry delay is the minimum interval between two sessions of an instance.
    let job = ExecJob::new().with_ha_setting("zookeeper.retry.sleeptime.ms", 3000);
    let _leader = job.start_leader("id1");
    job.run_hactl_json(&["pause"]);
    assert_eq!(job.run_hactl_json(&["resume"])["active"], "id1");
}
