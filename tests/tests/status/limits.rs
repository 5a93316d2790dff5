//! Tests of the status port's size, time and connection limits, and of its CPU use when idle.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ha_tests::{Deployment, wait_until};

use crate::fixture::{SERVICE_NAME, create_election_deployment, start_leader, start_standby};
use crate::http::{fetch_status_code, open_connection};
use crate::scrape::Scrape;

fn is_open(stream: &mut TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    match stream.read(&mut [0; 256]) {
        Ok(byte_count) => byte_count > 0,
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

#[test]
fn oversized_requests_are_rejected() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let instance = start_leader(&deployment, "id1");
    let build_cookie = |byte_count| format!("Cookie: sso={}", "x".repeat(byte_count));
    assert_eq!(fetch_status_code(&instance, "GET /active", &[&build_cookie(30_000)]), 200);
    assert_eq!(fetch_status_code(&instance, "GET /active", &[&build_cookie(33_000)]), 431);
    assert_eq!(fetch_status_code(&instance, "GET /active", &["Content-Length: 10000000000"]), 413);
    assert_eq!(fetch_status_code(&instance, "GET /active", &["Transfer-Encoding: chunked"]), 413);
}

#[test]
fn slow_clients_do_not_block_other_requests_and_time_out() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let instance = start_leader(&deployment, "id1");
    let send_partial_request = |_| {
        let mut stream = open_connection(&instance);
        stream.write_all(b"GET /status HTTP/1.1\r\nX-Slow: ").unwrap();
        stream
    };
    let mut streams: Vec<_> = (0..120).map(send_partial_request).collect();
    assert_eq!(fetch_status_code(&instance, "GET /active", &[]), 200);
    streams.retain_mut(is_open);
    assert!(streams.len() < 64, "{} connections are open", streams.len());
    wait_until("the remaining connections time out, although they keep sending", || {
        streams.retain_mut(|stream| stream.write_all(b"x").is_ok() && is_open(stream));
        streams.is_empty()
    });
}

#[test]
fn lease_is_renewed_under_request_load() {
    let deployment = create_election_deployment(2).with_session_timeout(Duration::from_secs(4));
    let leader = start_leader(&deployment, "id1");
    let get_renewal_count =
        || Scrape::from_instance(&leader).get_value("ha_lease_renewal_duration_seconds_count", &[]);
    let token = leader.fetch_status()["token"].take();
    let initial_count = get_renewal_count();
    let is_load_stopped = AtomicBool::new(false);
    let send_requests = |path: &str| {
        while !is_load_stopped.load(Relaxed) {
            let mut stream = open_connection(&leader);
            _ = write!(stream, "GET {path} HTTP/1.1\r\nHost: ha\r\n\r\n");
            _ = stream.read(&mut [0; 16]);
        }
    };
    thread::scope(|scope| {
        for path in ["/", "/metrics", "/status", "/health/liveness"].repeat(2) {
            scope.spawn(|| send_requests(path));
        }
        let renewal_waiter = scope.spawn(|| {
            wait_until("the renewals cover a full lease duration", || {
                get_renewal_count() >= initial_count + 8.0
            });
        });
        // Stop the load even if the wait panics; otherwise the scope never ends.
        let result = renewal_waiter.join();
        is_load_stopped.store(true, Relaxed);
        result.unwrap();
    });
    assert_eq!(leader.fetch_status()["token"], token);
}

#[test]
fn control_thread_of_an_idle_standby_does_not_wake_up() {
    let deployment = create_election_deployment(2);
    let mut command = deployment.build_command("hactl", &["exec"], "id1");
    let leader = deployment.spawn_instance(command.args(["--", "sleep", "600"]), "id1");
    leader.wait_for_state("ACTIVE");
    let standby = start_standby(&deployment, "id2");
    let threads = fs::read_dir(format!("/proc/{}/task", standby.wait_for_worker_pid())).unwrap();
    let mut status_paths = threads.map(|thread| thread.unwrap().path().join("status"));
    let read_status = |path: &_| fs::read_to_string(path).unwrap_or_default();
    let control_status_path =
        status_paths.find(|path| read_status(path).starts_with("Name:\tcontrol\n")).unwrap();
    let read_context_switches = || {
        let status = read_status(&control_status_path);
        status.lines().find(|line| line.starts_with("voluntary")).unwrap().to_owned()
    };
    wait_until("the control thread has no context switch for 3 s", || {
        let initial_switch_count = read_context_switches();
        thread::sleep(Duration::from_secs(3));
        read_context_switches() == initial_switch_count
    });
}
