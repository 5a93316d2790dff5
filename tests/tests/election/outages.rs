//! Network partitions and ZooKeeper outages.

use std::time::Duration;

use ha_tests::{Proxy, ZooKeeper, assert_holds_for, wait_until};

use crate::job::{ExecJob, OBSERVATION_PERIOD, SHORT_SESSION_TIMEOUT, wait_for_reason};

#[test]
fn a_partitioned_leader_stops_before_its_successor_starts() {
    let faults: [fn(&Proxy); 3] =
        [Proxy::block_traffic, Proxy::block_responses, Proxy::refuse_connections];
    std::thread::scope(|scope| {
        for inject_fault in faults {
            scope.spawn(move || {
                let job = ExecJob::new().with_script("trap '' TERM; record_term; exec sleep 600");
                let (proxied_job, proxy) =
                    job.with_session_timeout(SHORT_SESSION_TIMEOUT).route_through_proxy();
                let (leader, standby) = (proxied_job.start_leader("id1"), job.start_standby("id2"));
                inject_fault(&proxy);
                job.wait_for_leader("id2");
                assert!(!leader.has_state("ACTIVE"));
                // Another thread publishes the state, possibly after the command has started.
                standby.wait_for_state("ACTIVE");
                assert!(standby.has_state("ACTIVE") && !leader.has_state("ACTIVE"));
            });
        }
    });
}

#[test]
fn a_leader_that_lost_its_lease_rejoins_as_a_standby() {
    let job = ExecJob::new();
    let (proxied_job, proxy) =
        job.with_session_timeout(SHORT_SESSION_TIMEOUT * 2).route_through_proxy();
    let (leader, standby) = (proxied_job.start_leader("id1"), job.start_standby("id2"));
    proxy.block_traffic();
    leader.wait_for_log("its lease could not be renewed before the renewal deadline");
    job.wait_for_leader_ids(&["id1", "id2"]);

    proxy.restore_traffic();
    wait_for_reason(&leader, "id2 heads the queue");
    standby.terminate_and_wait();
    job.wait_for_leader_ids(&["id1", "id2", "id1"]);
}

#[test]
fn a_short_disconnect_keeps_the_term_and_the_queue() {
    let (job, proxy) = ExecJob::new().route_through_proxy();
    let (leader, standby) = (job.start_leader("id1"), job.start_standby("id2"));
    let latches = job.list_latches();
    proxy.refuse_connections();
    wait_for_reason(&leader, "leading until the lease expires");
    wait_for_reason(&standby, "disconnected");
    assert_eq!(standby.http_get("/health/readiness").unwrap().status, 503);

    proxy.restore_traffic();
    wait_for_reason(&leader, "Leading, with fencing token");
    wait_for_reason(&standby, "id1 heads the queue");
    assert_eq!((job.read_leader_ids(), job.list_latches()), (vec!["id1".into()], latches));
}

#[test]
fn an_instance_retries_until_zookeeper_is_reachable() {
    let (job, proxy) =
        ExecJob::new().with_ha_setting("zookeeper.retry.sleeptime.ms", 5).route_through_proxy();
    proxy.refuse_connections();
    let instance = job.start_instance("id1");
    wait_for_reason(&instance, "no ZooKeeper server responds");
    // With a retry delay of 5 ms, this period covers hundreds of connection attempts.
    assert_holds_for(OBSERVATION_PERIOD * 3, "the liveness probe passes", || {
        instance.http_get("/health/liveness").unwrap().status == 200
    });
    assert_eq!(instance.read_log().matches("no ZooKeeper server responds").count(), 1);

    proxy.restore_traffic();
    job.wait_for_leader_ids(&["id1"]);
}

#[test]
fn after_a_long_outage_or_data_loss_one_instance_leads_with_a_higher_token() {
    let zookeeper = ZooKeeper::start_ensemble(1);
    let job = ExecJob::from_zookeeper(&zookeeper).with_session_timeout(SHORT_SESSION_TIMEOUT);
    let initial_leader = job.start_leader("id1");
    let session = initial_leader.fetch_status()["session"].clone();
    zookeeper.kill_server(0);
    initial_leader.wait_for_state("PASSIVE");
    assert_holds_for(SHORT_SESSION_TIMEOUT * 2, "the instance stays passive", || {
        initial_leader.has_state("PASSIVE")
    });
    let run_count = job.read_leader_ids().len();
    zookeeper.restart_server(0);
    let instances = [initial_leader, job.start_instance("id2")];
    wait_until("a new term begins", || job.read_leader_ids().len() > run_count);
    assert_ne!(instances[0].fetch_status()["session"], session);

    // After the data loss, only an instance that has read the current term waits for that term's
    // lease to expire.
    for instance in &instances {
        instance.wait_for_status("reports a leader", |status| status["active"].is_string());
    }
    let run_count = job.read_leader_ids().len();
    zookeeper.restart_without_data(0);
    wait_until("a new term begins", || job.read_leader_ids().len() > run_count);
    ha_tests::wait_for_single_active(&instances);
    // `read_leader_ids` panics on overlapping terms or a decreasing fencing token.
    job.read_leader_ids();
}

#[test]
fn restarting_standbys_does_not_affect_the_leader() {
    let job = ExecJob::new();
    let leader = job.start_leader("id1");
    let status = leader.fetch_status();
    std::thread::scope(|scope| {
        for id in ["id2", "id3"] {
            let job = &job;
            scope.spawn(move || {
                for _ in 0..10 {
                    job.start_standby(id).terminate_and_wait();
                }
            });
        }
    });
    assert_eq!(
        (job.read_leader_ids(), &leader.fetch_status()["session"]),
        (vec!["id1".into()], &status["session"])
    );
    assert!(!leader.read_log().contains("Disconnected"));
}

#[test]
fn standbys_with_delayed_traffic_do_not_requeue_after_a_handover() {
    let job = ExecJob::new();
    let (proxied_job, proxy) = job.route_through_proxy();
    let (leader, _standbys) = (
        job.start_leader("id1"),
        [proxied_job.start_standby("id2"), proxied_job.start_standby("id3")],
    );
    proxy.block_traffic();
    leader.terminate_and_wait();
    let latches = job.list_latches();
    std::thread::sleep(Duration::from_millis(300));
    proxy.restore_traffic();
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_holds_for(OBSERVATION_PERIOD, "no standby requeues", || job.list_latches() == latches);
}
