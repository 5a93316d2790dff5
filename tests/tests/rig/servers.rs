//! Tests how the rig starts, stops and injects faults into ZooKeeper servers, proxies and
//! processes.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use ha_tests::{Process, Proxy, Signal, ZooKeeper, is_running, wait_for_value, wait_until};
use nix::unistd::{Pid, getpgid};
use zookeeper_client::CreateMode;

#[test]
fn zookeeper_restart_preserves_data_unless_it_is_deleted() {
    let zookeeper = ZooKeeper::start_ensemble(1);
    zookeeper.connect_node_client().create_node("/a/b", "persistent", CreateMode::Persistent);

    zookeeper.kill_server(0);
    zookeeper.restart_server(0);
    assert_eq!(zookeeper.connect_node_client().read_text("/a/b").as_deref(), Some("persistent"));

    zookeeper.restart_without_data(0);
    assert_eq!(zookeeper.connect_node_client().list_children("/"), ["zookeeper"]);
}

#[test]
fn ensemble_preserves_session_after_leader_is_killed() {
    let zookeeper = ZooKeeper::start_ensemble(3);
    let client = zookeeper.connect_node_client();
    let path = client.create_node("/queue/item-", "ephemeral", CreateMode::EphemeralSequential);

    let old_leader = zookeeper.wait_for_leader();
    zookeeper.kill_server(old_leader);
    assert_ne!(zookeeper.wait_for_leader(), old_leader);
    assert_eq!(client.read_text(&path).as_deref(), Some("ephemeral"));

    client.delete_recursively("/queue");
    assert!(client.read_stat("/queue").is_none());
}

/// Reads from `stream` with a 100 ms timeout. Returns `None` on a timeout, and an empty string at
/// EOF.
fn try_read_text(mut stream: &TcpStream) -> Option<String> {
    stream.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let mut buffer = [0; 64];
    let byte_count = stream.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..byte_count]).into_owned())
}

#[test]
fn proxy_blocks_refuses_and_restores_traffic() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::forward_to(listener.local_addr().unwrap());
    let mut client = TcpStream::connect(proxy.address()).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let wait_for_data = |stream: &TcpStream| {
        wait_for_value("the stream has data or is at EOF", || try_read_text(stream))
    };

    proxy.block_traffic();
    client.write_all(b"ping").unwrap();
    server.write_all(b"pong").unwrap();
    assert_eq!((try_read_text(&server), try_read_text(&client)), (None, None));

    proxy.block_responses();
    assert_eq!(wait_for_data(&server), "ping");
    drop(server);
    assert_eq!(try_read_text(&client), None);

    proxy.restore_traffic();
    assert_eq!([wait_for_data(&client), wait_for_data(&client)], ["pong", ""]);

    proxy.refuse_connections();
    wait_until("connections are refused", || {
        TcpStream::connect(proxy.address())
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
    proxy.restore_traffic();
    TcpStream::connect(proxy.address()).unwrap();
}

#[test]
fn dropping_process_kills_descendant_in_another_process_group() {
    let parent = Process::spawn_command(Command::new("sh").args(["-c", "setsid sleep 600 & wait"]));
    let raw_child_pid =
        wait_for_value("the shell has a child process", || parent.list_child_pids().pop());
    let child_pid = Pid::from_raw(raw_child_pid.cast_signed());
    wait_until("the child has its own process group", || getpgid(Some(child_pid)) == Ok(child_pid));
    parent.send_signal(Signal::SIGKILL);
    parent.wait_for_exit();
    assert!(is_running(raw_child_pid));

    drop(parent);
    assert!(!is_running(raw_child_pid));
}

#[test]
fn killing_test_process_kills_its_child_processes() {
    if env::var_os("RUN_AS_KILLED_TEST").is_some() {
        let server = Process::spawn_command(Command::new("sleep").arg("600"));
        eprintln!("{} started", server.pid());
        loop {
            thread::park();
        }
    }
    let mut test_command = Command::new(env::current_exe().unwrap());
    test_command
        .args(["killing_test_process_kills_its_child_processes", "--nocapture"])
        .env("RUN_AS_KILLED_TEST", "1");
    let test_process = Process::spawn_command(&mut test_command);
    test_process.wait_for_log("started");
    let server_pid = test_process.read_log().split(' ').next().unwrap().parse().unwrap();
    assert!(is_running(server_pid));

    test_process.send_signal(Signal::SIGKILL);
    wait_until("the killed test's child process has exited", || !is_running(server_pid));
}
