//! Watches, readiness and queued writes after a TCP connection is lost.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use ha_tests::{Admin, Deployment, Proxy, ZooKeeper, assert_holds_for, wait_for_value};

use crate::job::{ExecJob, OBSERVATION_PERIOD, wait_for_reason};

#[test]
fn watches_are_restored_after_a_reconnect() {
    let proxy = Proxy::forward_to(ZooKeeper::get_shared().get_address(0));
    let deployment = Deployment::with_election("writer", ZooKeeper::get_shared(), 2)
        .with_session_timeout(Duration::from_secs(120));
    let proxied_deployment =
        deployment.clone().with_ha_setting("zookeeper.connect", proxy.address());
    let start_instance = |id| {
        proxied_deployment.spawn_instance(
            proxied_deployment.build_command("hactl", &["exec"], id).args(["--", "sleep", "600"]),
            id,
        )
    };
    let leader = start_instance("id1");
    leader.wait_for_state("ACTIVE");
    let standby = start_instance("id2");
    let is_queued =
        |status: &serde_json::Value| status["active"] == "id1" && status["ready"] == true;
    let session = standby.wait_for_status("is queued", is_queued)["session"].clone();

    for _ in 0..2 {
        proxy.refuse_connections();
        standby.wait_for_status("is disconnected", |status| status["ready"] == false);
        proxy.restore_traffic();
        standby.wait_for_status("is queued again", is_queued);
    }

    deployment.run_program("hactl", &["switchover", "--timeout", "1m"], "id1").expect_exit_code(0);
    assert_eq!(standby.wait_for_state("ACTIVE")["session"], session);
}

/// Copies one length-prefixed ZooKeeper message from `source` to `destination`.
fn forward_frame(mut source: &TcpStream, mut destination: &TcpStream) {
    let mut length_prefix = [0; 4];
    source.read_exact(&mut length_prefix).unwrap();
    let mut body = vec![0; u32::from_be_bytes(length_prefix) as usize];
    source.read_exact(&mut body).unwrap();
    destination.write_all(&[&length_prefix[..], &body].concat()).unwrap();
}

/// zookeeper-client reports a reconnection at the connect response, and reports no disconnection
/// if the connection closes before the rest of the handshake.
#[test]
fn a_standby_is_not_ready_after_an_interrupted_handshake() {
    let job = ExecJob::new();
    let (proxied_job, proxy) = job.route_through_proxy();
    let (_leader, standby) = (job.start_leader("id1"), proxied_job.start_standby("id2"));
    proxy.refuse_connections();
    wait_for_reason(&standby, "disconnected");

    let listener =
        wait_for_value("the proxy's port is free", || TcpListener::bind(proxy.address()).ok());
    listener.set_nonblocking(true).unwrap();
    let (client, _) = wait_for_value("the standby reconnects", || listener.accept().ok());
    drop(listener);
    let server = TcpStream::connect(ZooKeeper::get_shared().get_address(0)).unwrap();
    forward_frame(&client, &server);
    forward_frame(&server, &client);
    // Unlike a reset, an orderly shutdown cannot discard the connect response.
    client.shutdown(Shutdown::Write).unwrap();
    assert_holds_for(OBSERVATION_PERIOD, "the standby is not ready", || {
        standby.fetch_status()["ready"] == false
    });

    proxy.restore_traffic();
    standby.wait_for_status("is ready again", |status| status["ready"] == true);
}

/// After a graceful close the kernel retransmits queued data, so a request sent during a partition
/// would reach Admin when the partition ends. A TCP reset discards the data.
#[test]
fn a_killed_daemon_resets_its_connection_to_admin() {
    let admin_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    admin_listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", admin_listener.local_addr().unwrap());
    let deployment = Deployment::without_ha("ranger-ugsync")
        .with_settings(Admin::new_fake().usersync_settings())
        .with_setting("ranger.usersync.policymanager.baseURL", url)
        .with_setting("ranger.usersync.sync.source", "unix");
    let daemon = deployment.start_daemon("usersync", "id1");
    let (mut stream, _) = wait_for_value("the daemon connects", || admin_listener.accept().ok());
    stream.read_exact(&mut [0]).unwrap();

    daemon.kill_all();
    let result = io::copy(&mut stream, &mut io::sink()).map_err(|error| error.kind());
    assert_eq!(result, Err(ErrorKind::ConnectionReset));
}
