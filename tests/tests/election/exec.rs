//! How `hactl exec` starts, signals and kills its command.

use ha_tests::{Signal, run_to_completion, wait_until};

use crate::job::{ExecJob, assert_contains};

#[test]
fn the_exit_status_of_the_command_is_propagated() {
    for (script, expected_code) in
        [("record_term", 0), ("record_term; exit 7", 7), ("record_term; kill -USR1 $$", 138)]
    {
        let job = ExecJob::new().with_script(script);
        assert_eq!(
            job.start_instance("id1").wait_for_exit().code(),
            Some(expected_code),
            "{script}"
        );
        assert_eq!((job.read_leader_ids().len(), job.list_latches().len()), (1, 0));
    }
}

#[test]
fn descendants_of_a_finished_command_are_killed_before_the_successor_starts() {
    let job = ExecJob::new();
    let leaking_job = job.with_script(
        "(setsid sleep 600 &); record_term; until [ -e proceed ]; do sleep 0.05; done",
    );
    let (leader, _standby) = (leaking_job.start_leader("id1"), job.start_standby("id2"));
    job.create_file("proceed");
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(leader.wait_for_exit().code(), Some(0));
    assert_eq!(job.read_end_causes(), ["finished"]);
}

#[test]
fn a_command_that_ignores_sigterm_is_killed_at_the_stop_timeout() {
    let job = ExecJob::new().with_ha_setting("stop.timeout.ms", 2000);
    let sigterm_ignoring_job =
        job.with_script("trap '' TERM; (setsid env -i sleep 600 &); record_term; exec sleep 600");
    let (leader, _standby) = (sigterm_ignoring_job.start_leader("id1"), job.start_standby("id2"));
    leader.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id2"]);
}

#[test]
fn arguments_and_stdout_are_passed_through_unchanged() {
    let (job, args) = (ExecJob::new(), ["--", "printf", "%s|", "a b", "$HOME", "--id", "'"]);
    let output =
        run_to_completion(job.deployment.build_command("hactl", &["exec"], "id1").args(args))
            .expect_exit_code(0);
    assert_eq!(output.stdout, "a b|$HOME|--id|'|");
}

#[test]
fn a_spawn_failure_names_the_program_and_releases_leadership() {
    let job = ExecJob::new();
    let output = run_to_completion(
        job.deployment.build_command("hactl", &["exec"], "id1").args(["--", "no-such-program"]),
    );
    assert_contains(&output.expect_exit_code(1).stderr, "cannot run \"no-such-program\"");
    assert!(job.list_latches().is_empty());
}

#[test]
fn a_handover_waits_for_a_configured_drain_period() {
    let job = ExecJob::new().with_ha_setting("drain.ms", 700);
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    leader.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id2"]);
    let history = job.run_hactl_json(&["history"]);
    assert_eq!(history["terms"][1]["drained"], true);
    assert!(history["terms"][0]["gap_ms"].as_i64().unwrap() >= 699, "{history}");
}

#[test]
fn invalid_settings_exit_78_and_invalid_usage_exits_2() {
    let job = ExecJob::new();
    let misspelled_key_output = job
        .with_ha_setting("zookeeper.conect", "zk1")
        .start_instance("id1")
        .wait_for_output()
        .expect_exit_code(78);
    assert_contains(&misspelled_key_output.stderr, "job.server.ha.zookeeper.connect");
    let unwritable_directory_output = job
        .with_ha_setting("runtime.dir", "/proc/nowhere")
        .start_instance("id1")
        .wait_for_output()
        .expect_exit_code(78);
    assert_contains(&unwritable_directory_output.stderr, "job.server.ha.runtime.dir");
    job.with_options(&["--every", "30"])
        .start_instance("id1")
        .wait_for_output()
        .expect_exit_code(2);
    job.run_hactl(&["exec"]).expect_exit_code(2);
    assert!(job.read_leader_ids().is_empty());
}

#[test]
fn every_process_of_the_command_gets_sigterm_once() {
    let trap_script =
        "trap 'echo $0 >>signalled' TERM; touch $0; until [ -e proceed ]; do sleep 0.05; done";
    let job = ExecJob::new().with_ha_setting("stop.timeout.ms", 100_000);
    std::fs::write(job.deployment.dir().join("trap_script"), trap_script).unwrap();
    let job = job.with_script(
        r#"sh -c "$(cat trap_script)" grouped & setsid sh -c "$(cat trap_script)" detached &
        until [ -e grouped ] && [ -e detached ]; do sleep 0.01; done; record_term; wait"#,
    );
    let leader = job.start_leader("id1");
    leader.send_signal(Signal::SIGTERM);
    wait_until("the grouped and the detached process have received SIGTERM", || {
        job.read_file("signalled").lines().count() >= 2
    });
    job.create_file("proceed");
    assert_eq!(leader.wait_for_exit().code(), Some(0));
    let signal_log = job.read_file("signalled");
    assert!(matches!(&*signal_log, "grouped\ndetached\n" | "detached\ngrouped\n"), "{signal_log}");
}
