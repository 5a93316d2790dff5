//! Tests of the HTTP endpoints for switchover, pause and resume.

use ha_tests::{Deployment, Instance};

use crate::fixture::{
    HTTP_TOKEN, SERVICE_NAME, create_election_deployment, spawn_job, start_leader,
    start_refusing_proxy, start_standby,
};
use crate::http::{fetch_status_code, send_raw_request};

/// Sends `POST path` with `HTTP_TOKEN` to `instance`, and returns the response's status code and
/// body.
fn post_command(instance: &Instance, path: &str) -> (u16, String) {
    let request =
        format!("POST {path} HTTP/1.1\r\nHost: ha\r\nAuthorization: Bearer {HTTP_TOKEN}\r\n\r\n");
    let response = send_raw_request(instance, &request);
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.trim_end().into())
}

#[test]
fn any_instance_executes_commands_and_responds_with_the_result() {
    let deployment = create_election_deployment(2).with_ha_setting("http.token", HTTP_TOKEN);
    let leader = start_leader(&deployment, "id1");
    let standby = start_standby(&deployment, "id2");
    let (status_code, body) = post_command(&leader, "/switchover?to=id9");
    assert!(status_code == 409 && body.ends_with("nothing was changed"), "{status_code} {body}");
    assert_eq!(post_command(&leader, "/switchover?id=id9").0, 400);
    assert!(leader.has_state("ACTIVE"));

    let (status_code, body) = post_command(&leader, "/switchover");
    assert!(
        status_code == 200 && body.starts_with("id2 has taken over from id1"),
        "{status_code} {body}"
    );
    assert!(standby.has_state("ACTIVE"));

    assert_eq!(post_command(&leader, "/pause").0, 200);
    standby.wait_for_state("PASSIVE");
    let status =
        deployment.run_program("hactl", &["status", "--format", "json"], "id1").parse_json();
    assert_eq!(status["paused_by"], "the console of id1");
    let (status_code, body) = post_command(&standby, "/resume");
    assert!(status_code == 200 && body.starts_with("Resumed: id"), "{status_code} {body}");
    leader.wait_for_log("HTTP pause command: ");
    assert!(!leader.read_log().contains(HTTP_TOKEN));
    assert!(!leader.http_get("/").unwrap().body.contains(HTTP_TOKEN));
}

#[test]
fn commands_require_post_and_the_exact_bearer_token() {
    let deployment = create_election_deployment(2).with_ha_setting("http.token", HTTP_TOKEN);
    let instance = start_leader(&deployment, "id1");
    let valid_header = format!("Authorization: Bearer {HTTP_TOKEN}");
    let invalid_headers = [
        "Accept: */*".into(),
        "Authorization: Bearer ".into(),
        "Authorization: Bearer s3cret".into(),
        format!("{valid_header}x"),
        format!("Authorization: Basic {HTTP_TOKEN}"),
        format!("Cookie: token={HTTP_TOKEN}"),
    ];
    for path in ["/switchover", "/pause", "/resume"] {
        for header in &invalid_headers {
            let status_code = fetch_status_code(&instance, &format!("POST {path}"), &[header]);
            assert_eq!(status_code, 401, "{header}");
        }
        for method in ["GET", "OPTIONS"] {
            let status_code =
                fetch_status_code(&instance, &format!("{method} {path}"), &[&valid_header]);
            assert_eq!(status_code, 405, "{method} {path}");
        }
    }
    assert!(instance.has_state("ACTIVE"));
}

#[test]
fn failed_command_responds_with_its_cause() {
    let deployment = create_election_deployment(2);
    let read_only_instance = start_leader(&deployment, "id1");
    let expected_body = "Read-only: demo.server.ha.http.token is not set";
    assert_eq!(post_command(&read_only_instance, "/pause"), (403, expected_body.into()));

    let proxy = start_refusing_proxy();
    let deployment = deployment
        .with_ha_setting("http.token", HTTP_TOKEN)
        .with_ha_setting("zookeeper.connect", proxy.address());
    let disconnected_instance = spawn_job(&deployment, "id2");
    disconnected_instance.wait_for_state("PASSIVE");
    assert_eq!(post_command(&disconnected_instance, "/pause").0, 503);

    let deployment = Deployment::without_ha(SERVICE_NAME).with_ha_setting("http.token", HTTP_TOKEN);
    let (status_code, body) = post_command(&start_leader(&deployment, "id1"), "/pause");
    assert!(status_code == 409 && body.contains("HA is off"), "{status_code} {body}");
}
