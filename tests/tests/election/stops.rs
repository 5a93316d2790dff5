//! A stop signal takes effect in every state, and leaves no node or runtime state file.

use ha_tests::{Deployment, Signal, ZooKeeper, allocate_port, assert_holds_for, wait_until};

use crate::job::{ExecJob, OBSERVATION_PERIOD, wait_for_reason};

#[test]
fn a_leader_hands_over_on_sigterm_and_sigint() {
    let job = ExecJob::new();
    let (mut leader, mut expected_ids) = (job.start_leader("id1"), vec!["id1"]);
    for (signal, id) in
        [(Signal::SIGTERM, "id2"), (Signal::SIGINT, "id3"), (Signal::SIGTERM, "id1")]
    {
        let standby = job.start_standby(id);
        leader.send_signal(signal);
        assert_eq!(leader.wait_for_exit().code(), Some(0));
        expected_ids.push(id);
        job.wait_for_leader_ids(&expected_ids);
        leader = standby;
    }
    assert_eq!(job.read_end_causes(), ["stopped"; 3]);
}

#[test]
fn a_leader_deletes_its_nodes_before_it_exits() {
    let (job, node_client) = (ExecJob::new(), ZooKeeper::get_shared().connect_node_client());
    for _ in 0..100 {
        assert_eq!(job.start_leader("id1").terminate_and_wait().code(), Some(0));
        assert!(
            node_client.list_children(&job.resolve_node_path("leader_elector_path")).is_empty()
        );
        assert_eq!(node_client.read_text(&job.resolve_node_path("active_server_info")), None);
    }
    assert_eq!(job.read_end_causes().len(), 50, "the history is bounded");
    assert_eq!(job.deployment.ensure_runtime_dir("id1").read_dir().unwrap().count(), 0);
}

#[test]
fn a_stopped_standby_leaves_the_queue() {
    let job = ExecJob::new();
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    assert_eq!(standby.terminate_and_wait().code(), Some(0));
    assert_eq!(job.list_latches().len(), 1);
    assert!(leader.has_state("ACTIVE"));
}

#[test]
fn an_instance_stops_before_it_has_ever_reached_zookeeper() {
    let job = ExecJob::new()
        .with_ha_setting("zookeeper.connect", format!("127.0.0.1:{}", allocate_port()));
    let instance = job.start_instance("id1");
    wait_for_reason(&instance, "no ZooKeeper server responds");
    assert_eq!(instance.terminate_and_wait().code(), Some(0));
}

#[test]
fn leader_and_standby_stop_while_zookeeper_is_unresponsive() {
    let (job, proxy) = ExecJob::new().route_through_proxy();
    let instances = [job.start_leader("id1"), job.start_standby("id2")];
    proxy.block_traffic();
    for instance in &instances {
        instance.send_signal(Signal::SIGTERM);
    }
    for instance in &instances {
        assert_eq!(instance.wait_for_exit().code(), Some(0));
    }

    // On restart, each instance releases the session that it could not release at shutdown.
    proxy.refuse_connections();
    proxy.restore_traffic();
    let restarted_standby = job.start_instance("id2");
    wait_for_reason(&restarted_standby, "id1 heads the queue");
    let _restarted_leader = job.start_instance("id1");
    job.wait_for_leader_ids(&["id1", "id2"]);
}

#[test]
fn a_stop_at_any_point_of_startup_leaves_no_node() {
    let job = ExecJob::new();
    for delay_ms in 0..30 {
        let instance = job.start_instance("id1");
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        // There is no exit code if SIGTERM arrives before the program has blocked that signal.
        assert!(
            matches!(instance.terminate_and_wait().code(), Some(0) | None),
            "{}",
            instance.read_log()
        );
    }
    assert_eq!(job.list_latches(), [""; 0]);
    // `read_leader_ids` panics on overlapping terms or a decreasing fencing token.
    job.read_leader_ids();
}

#[test]
fn the_successor_waits_for_work_that_is_slow_to_stop() {
    let slow_stop_script = "trap 'until [ -e proceed ]; do sleep 0.05; done; exit' TERM
        record_term; sleep 600 & wait";
    let job =
        ExecJob::new().with_ha_setting("stop.timeout.ms", 100_000).with_script(slow_stop_script);
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    leader.send_signal(Signal::SIGTERM);
    leader.wait_for_state("BECOMING_PASSIVE");
    leader.send_signal(Signal::SIGTERM);
    assert_holds_for(OBSERVATION_PERIOD, "the standby waits", || standby.has_state("PASSIVE"));

    job.create_file("proceed");
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(leader.wait_for_exit().code(), Some(0));
}

#[test]
fn sigtstp_does_not_freeze_a_leader() {
    let job = ExecJob::new();
    let instance = job.start_leader("id1");
    instance.send_signal(Signal::SIGTSTP);
    instance.signal_worker(Signal::SIGTSTP);
    assert_holds_for(OBSERVATION_PERIOD, "the leader responds as active", || {
        instance.has_state("ACTIVE")
    });
}

#[test]
fn with_ha_off_an_instance_is_active_and_keeps_its_memo_on_disk() {
    let deployment = Deployment::without_ha("ticker");
    let run_ticker = || {
        let ticker =
            deployment.spawn_instance(&mut deployment.build_command("ticker", &[], "id1"), "id1");
        ticker.wait_for_state("ACTIVE");
        wait_until("ticker prints a line", || ticker.read_stdout().contains('\n'));
        assert_eq!(ticker.terminate_and_wait().code(), Some(0));
        ticker.read_stdout()
    };
    assert!(run_ticker().starts_with("tick 1 "));
    assert!(!run_ticker().starts_with("tick 1 "));
}
