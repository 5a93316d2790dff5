//! Tests of the health check endpoints and `/status`.

use std::net::TcpListener;

use ha_tests::{Deployment, Instance, wait_until};
use serde_json::json;

use crate::fixture::{
    SERVICE_NAME, clear_job_failure, create_election_deployment, inject_job_failure, spawn_job,
    start_leader, start_refusing_proxy, start_standby,
};
use crate::http::{fetch_status_code, send_raw_request};

/// Returns the status codes of `/active`, `/passive`, `/health/liveness` and `/health/readiness`.
fn fetch_health_codes(instance: &Instance, method: &str) -> [u16; 4] {
    ["/active", "/passive", "/health/liveness", "/health/readiness"]
        .map(|path| fetch_status_code(instance, &format!("{method} {path}"), &[]))
}

#[test]
fn health_checks_track_the_role_across_a_failover() {
    let deployment = create_election_deployment(2);
    let leader = start_leader(&deployment, "id1");
    let standby = start_standby(&deployment, "id2");
    for method in ["GET", "HEAD", "OPTIONS"] {
        assert_eq!(fetch_health_codes(&leader, method), [200, 503, 200, 200], "{method}");
        assert_eq!(fetch_health_codes(&standby, method), [503, 200, 200, 200], "{method}");
    }
    let response = standby.http_get("/active").unwrap();
    assert_eq!(response.body, "PASSIVE: Standing by, because id1 heads the queue\n");
    assert_eq!(response.headers["cache-control"], "no-store");

    let leader_status = leader.fetch_status();
    let standby_status = standby.fetch_status();
    assert_eq!(
        [&leader_status["name"], &leader_status["id"], &leader_status["active"]],
        [SERVICE_NAME, "id1", "id1"]
    );
    assert_eq!([&standby_status["id"], &standby_status["active"]], ["id2", "id1"]);
    assert!(
        leader_status["lease_left_ms"].as_u64().is_some_and(|remaining_ms| remaining_ms > 0),
        "{leader_status}"
    );
    assert_eq!([&standby_status["lease_left_ms"], &standby_status["token"]], [&json!(null); 2]);

    leader.terminate_and_wait();
    let successor_status = standby.wait_for_state("ACTIVE");
    assert_eq!(fetch_health_codes(&standby, "GET"), [200, 503, 200, 200]);
    assert!(successor_status["token"].as_u64().unwrap() > leader_status["token"].as_u64().unwrap());
}

#[test]
fn without_zookeeper_an_instance_is_alive_but_not_ready() {
    let proxy = start_refusing_proxy();
    let deployment =
        create_election_deployment(2).with_ha_setting("zookeeper.connect", proxy.address());
    let instance = spawn_job(&deployment, "id1");
    assert_eq!(instance.wait_for_state("PASSIVE")["active"], json!(null));
    assert_eq!(fetch_health_codes(&instance, "GET"), [503, 200, 200, 503]);
    proxy.restore_traffic();
    wait_until("the instance is the leader", || {
        fetch_health_codes(&instance, "GET") == [200, 503, 200, 200]
    });
}

#[test]
fn last_error_is_reported_until_a_cycle_succeeds() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let instance = start_leader(&deployment, "id1");
    instance.wait_for_status("has succeeded", |status| status["last_success"].is_string());
    inject_job_failure(&deployment);
    let status = instance.wait_for_status("has failed", |status| status["last_error"].is_object());
    assert_eq!(status["last_error"]["message"], "the command ended with exit status: 1");
    assert!(status["last_success"].is_string(), "{status}");
    clear_job_failure(&deployment);
    instance.wait_for_status("has recovered", |status| status["last_error"].is_null());
}

#[test]
fn stalled_work_fails_the_liveness_check() {
    let deployment = Deployment::without_ha(SERVICE_NAME).with_ha_setting("stall.timeout.ms", 200);
    let mut command = deployment.build_command("hactl", &["exec", "--every", "1h"], "id1");
    let instance = deployment.spawn_instance(command.args(["--", "sleep", "600"]), "id1");
    instance.wait_for_state("ACTIVE");
    wait_until("the liveness check fails", || {
        fetch_status_code(&instance, "GET /health/liveness", &[]) == 503
    });
}

#[test]
fn port_in_use_does_not_block_cycles_and_is_bound_after_its_release() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let conflicting_listener =
        TcpListener::bind(("127.0.0.1", deployment.get_port("id1"))).unwrap();
    let instance = spawn_job(&deployment, "id1");
    instance.wait_for_log("demo.server.ha.http.bind sets another address");
    instance.wait_for_log("1 run");
    drop(conflicting_listener);
    instance.wait_for_state("ACTIVE");
}

#[test]
fn unusual_requests_get_standard_status_codes() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let instance = start_leader(&deployment, "id1");
    assert_eq!(fetch_status_code(&instance, "GET /nowhere", &[]), 404);
    assert_eq!(fetch_status_code(&instance, "DELETE /status", &[]), 405);
    assert!(
        send_raw_request(&instance, "OPTIONS /active HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 200")
    );
    assert!(send_raw_request(&instance, "hello\r\n\r\n").starts_with("HTTP/1.1 400"));
}
