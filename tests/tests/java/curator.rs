//! Tests elections shared by Rust instances and real Curator peers, as during a migration.

use std::time::Duration;

use ha_tests::{Deployment, Instance, Signal, ZooKeeper, assert_holds_for, wait_until};

fn create_deployment() -> Deployment {
    Deployment::with_election("ranger-ugsync", ZooKeeper::get_shared(), 3)
        .with_session_timeout(Duration::from_secs(6))
}

fn start_rust_instance(deployment: &Deployment, id: &str) -> Instance {
    deployment.spawn_instance(
        deployment.build_command("hactl", &["exec"], id).args(["--", "sleep", "600"]),
        id,
    )
}

/// Returns the instance ids in the latch queue, in queue order.
fn list_queued_ids(deployment: &Deployment) -> Vec<String> {
    let node_client = ZooKeeper::get_shared().connect_node_client();
    list_latch_paths(deployment)
        .iter()
        .filter_map(|latch_path| node_client.read_text(latch_path))
        .collect()
}

fn list_latch_paths(deployment: &Deployment) -> Vec<String> {
    let parent_path = format!("{}/leader_elector_path", deployment.zookeeper_root());
    let mut names = ZooKeeper::get_shared().connect_node_client().list_children(&parent_path);
    names.sort_by_key(|name| name.rsplit('-').next().map(str::to_owned));
    names.iter().map(|name| format!("{parent_path}/{name}")).collect()
}

#[track_caller]
fn wait_for_queue(deployment: &Deployment, expected_ids: &[&str]) {
    wait_until(&format!("the queue is {expected_ids:?}"), || {
        list_queued_ids(deployment) == expected_ids
    });
}

fn read_active_server_info(deployment: &Deployment) -> Option<String> {
    ZooKeeper::get_shared()
        .connect_node_client()
        .read_text(&format!("{}/active_server_info", deployment.zookeeper_root()))
}

#[test]
fn leadership_alternates_between_java_and_rust() {
    let deployment = create_deployment();
    let java_peer = deployment.start_curator("id1");
    java_peer.wait_for_state("ACTIVE");
    let rust_instance = start_rust_instance(&deployment, "id2");
    wait_for_queue(&deployment, &["id1", "id2"]);
    rust_instance.wait_for_state("PASSIVE");
    let status = rust_instance
        .wait_for_status("reports id1 as the leader", |status| status["active"] == "id1");
    assert_eq!(status["state"], "PASSIVE");

    // Ranger's daemons have no shutdown hook, so the takeover waits for session expiry.
    java_peer.terminate_and_wait();
    rust_instance.wait_for_state("ACTIVE");
    assert_eq!(read_active_server_info(&deployment).as_deref(), Some(rust_instance.url()));
    let java_peer = deployment.start_curator("id1");
    wait_for_queue(&deployment, &["id2", "id1"]);
    java_peer.wait_for_state("PASSIVE");

    rust_instance.terminate_and_wait();
    java_peer.wait_for_state("ACTIVE");
    assert_eq!(read_active_server_info(&deployment).as_deref(), Some(java_peer.url()));
    assert!(
        !java_peer.read_log().contains("Rejoining the queue"),
        "`active_server_info` was deleted after the latch node"
    );
}

#[test]
fn guard_releases_leadership_to_java_peer_after_worker_is_killed() {
    // The session timeout exceeds the rig's wait timeout, so the test passes only if the guard
    // releases the session's nodes.
    let deployment = create_deployment().with_session_timeout(Duration::from_secs(120));
    let rust_instance = start_rust_instance(&deployment, "id1");
    rust_instance.wait_for_state("ACTIVE");
    let java_peer = deployment.start_curator("id2");
    wait_for_queue(&deployment, &["id1", "id2"]);

    rust_instance.signal_worker(Signal::SIGKILL);
    java_peer.wait_for_state("ACTIVE");
    assert!(
        !java_peer.read_log().contains("Rejoining the queue"),
        "`active_server_info` was deleted after the latch node"
    );
}

/// Curator does not detect the deletion of its latch node, but still owns `active_server_info`.
#[test]
fn rust_instance_stays_passive_when_java_leader_loses_only_its_latch_node() {
    let deployment = create_deployment().with_session_timeout(Duration::from_secs(120));
    let java_peer = deployment.start_curator("id1");
    java_peer.wait_for_state("ACTIVE");
    let rust_instance = start_rust_instance(&deployment, "id2");
    wait_for_queue(&deployment, &["id1", "id2"]);

    let original_latches = list_latch_paths(&deployment);
    ZooKeeper::get_shared().connect_node_client().delete_recursively(&original_latches[0]);
    assert_holds_for(Duration::from_secs(2), "the Rust instance is not active", || {
        !rust_instance.has_state("ACTIVE")
    });
    assert_eq!(read_active_server_info(&deployment).as_deref(), Some(java_peer.url()));
    assert_eq!(
        list_latch_paths(&deployment),
        original_latches[1..],
        "the Rust instance must keep its latch node"
    );
}
