//! The layout and ACLs of the election's nodes, and the effects of external changes to them.

use ha_tests::{Deployment, NodeClient, ZooKeeper, assert_holds_for, block_on, wait_until};
use zookeeper_client::{CreateMode, Error};

use crate::job::{
    ExecJob, OBSERVATION_PERIOD, SHORT_SESSION_TIMEOUT, assert_contains, wait_for_reason,
};

#[test]
fn latch_and_info_nodes_match_the_curator_format() {
    let (job, node_client) = (ExecJob::new(), ZooKeeper::get_shared().connect_node_client());
    let leader = job.start_leader("id1");
    let [latch] = &job.list_latches()[..] else { panic!("expected one latch node") };
    let latch_pattern = fancy_regex::Regex::new(r"^_c_[0-9a-f-]{36}-latch-\d{10}$").unwrap();
    assert!(latch_pattern.is_match(latch).unwrap(), "{latch}");

    let (latch_path, info_path) = (
        job.resolve_node_path(&format!("leader_elector_path/{latch}")),
        job.resolve_node_path("active_server_info"),
    );
    assert_eq!(node_client.read_text(&latch_path).as_deref(), Some("id1"));
    assert_eq!(node_client.read_text(&info_path).as_deref(), Some(leader.url()));
    for path in [latch_path, info_path] {
        let owner_session = format!("{:#x}", node_client.read_stat(&path).unwrap().ephemeral_owner);
        assert_eq!(leader.fetch_status()["session"], owner_session);
    }
}

#[test]
fn a_chroot_that_does_not_exist_is_created() {
    let (zookeeper, job) = (ZooKeeper::get_shared(), ExecJob::new());
    let chroot = zookeeper.allocate_root() + "/ranger";
    let job = job.with_ha_setting("zookeeper.connect", zookeeper.connect_string() + &chroot);
    let _leader = job.start_leader("id1");
    assert!(
        zookeeper
            .connect_node_client()
            .read_text(&(chroot + &job.resolve_node_path("active_server_info")))
            .is_some()
    );
}

#[test]
fn no_work_starts_while_another_session_owns_the_info_node() {
    let (job, external_client) = (ExecJob::new(), ZooKeeper::get_shared().connect_node_client());
    external_client.create_node(
        &job.resolve_node_path("active_server_info"),
        "http://elsewhere:1",
        CreateMode::Ephemeral,
    );
    let instance = job.start_instance("id1");
    wait_for_reason(&instance, "still holds active_server_info");
    let latches = job.list_latches();
    assert_holds_for(OBSERVATION_PERIOD, "the instance stays queued", || {
        job.read_leader_ids().is_empty() && job.list_latches() == latches
    });

    drop(external_client);
    job.wait_for_leader_ids(&["id1"]);
}

#[test]
fn deleting_a_subtree_atomically_causes_no_overlap() {
    assert_single_writer_after(NodeClient::delete_recursively);
}

#[test]
fn deleting_nodes_individually_causes_no_overlap() {
    assert_single_writer_after(NodeClient::delete_individually);
}

/// Applies `delete_subtree` to each subtree of a running election. `ExecJob::read_leader_ids`
/// panics if two terms overlap.
fn assert_single_writer_after(delete_subtree: fn(&NodeClient, &str)) {
    std::thread::scope(|scope| {
        for subtree_path in ["/active_server_info", "/leader_elector_path", "/ha/members", ""] {
            scope.spawn(move || {
                let job = ExecJob::new()
                    .with_session_timeout(SHORT_SESSION_TIMEOUT * 2)
                    .with_script("trap '' TERM; record_term; exec sleep 600");
                let _instances = [job.start_leader("id1"), job.start_standby("id2")];
                delete_subtree(
                    &ZooKeeper::get_shared().connect_node_client(),
                    &format!("{}{subtree_path}", job.deployment.zookeeper_root()),
                );
                wait_until("a second term begins", || job.read_leader_ids().len() > 1);
            });
        }
    });
}

#[test]
fn an_acl_denies_clients_without_the_password() {
    let unauthenticated_job = ExecJob::new();
    let job = unauthenticated_job
        .with_ha_setting("zookeeper.auth", "digest:job:secret")
        .with_ha_setting("zookeeper.acl", "auth:");
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));

    let (external_client, info_path) =
        (ZooKeeper::get_shared().connect_client(), job.resolve_node_path("active_server_info"));
    assert_eq!(block_on(external_client.get_data(&info_path)).unwrap().0, leader.url().as_bytes());
    assert_eq!(block_on(external_client.delete(&info_path, None)), Err(Error::NoAuth));
    assert_eq!(
        block_on(external_client.set_data(&job.resolve_node_path("ha/terms"), b"", None)),
        Err(Error::NoAuth)
    );
    assert_contains(
        &unauthenticated_job.run_hactl(&["pause"]).expect_exit_code(1).stderr,
        "the same zookeeper.acl",
    );
    wait_for_reason(
        &job.with_ha_setting("zookeeper.auth", "digest:job:wrong").start_instance("id3"),
        "denies access",
    );

    leader.signal_worker(ha_tests::Signal::SIGKILL);
    job.wait_for_leader_ids(&["id1", "id2"]);
}

#[test]
fn a_second_service_on_the_same_root_exits_78() {
    let job = ExecJob::new();
    let _leader = job.start_leader("id1");
    let other_deployment = Deployment::with_election("other", ZooKeeper::get_shared(), 2)
        .with_ha_setting("zookeeper.zkroot", job.deployment.zookeeper_root());
    for output in [
        other_deployment.run_program("ticker", &[], "id2"),
        other_deployment.run_program("hactl", &["pause"], "id2"),
    ] {
        assert_contains(
            &output.expect_exit_code(78).stderr,
            "set a distinct zkroot for each service",
        );
    }
    assert_eq!(job.read_leader_ids(), ["id1"]);
}
