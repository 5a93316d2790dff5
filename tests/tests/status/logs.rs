//! Tests of the three log formats and of the log level.

use std::process::Command;

use ha_tests::Deployment;
use serde_json::Value;

use crate::fixture::{SERVICE_NAME, build_job_command, inject_job_failure};

const ACTIVE_MESSAGE: &str = "Active, because HA is off";
const FAILURE_MESSAGE: &str = "the command ended with exit status: 1";

/// Runs `command` until a cycle fails, terminates it, and returns its complete log.
fn capture_log(deployment: &Deployment, command: &mut Command) -> String {
    inject_job_failure(deployment);
    let instance = deployment.spawn_instance(command, "id1");
    instance.wait_for_log(FAILURE_MESSAGE);
    assert!(instance.terminate_and_wait().success());
    instance.read_log()
}

#[test]
fn text_format_has_a_timestamp_and_a_level_and_no_ansi_codes_in_a_file() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    // Set a `JOURNAL_STREAM` that does not match stderr, like the value that a child process with
    // redirected stderr inherits.
    let log = capture_log(
        &deployment,
        build_job_command(&deployment, "id1").env("JOURNAL_STREAM", "1:1"),
    );
    let line = log.lines().find(|line| line.ends_with(ACTIVE_MESSAGE)).unwrap();
    let (timestamp, remainder) = line.split_once(' ').unwrap();
    timestamp.parse::<jiff::Timestamp>().unwrap();
    assert_eq!(remainder.trim_start(), format!("INFO {ACTIVE_MESSAGE}"));
    assert!(!log.contains('\x1b'), "{log}");
}

#[test]
fn json_format_has_one_object_per_line() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let log = capture_log(
        &deployment,
        build_job_command(&deployment, "id1").env("HA_LOG_FORMAT", "json"),
    );
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for event in &events {
        event["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    let get_level = |text| {
        let event = events.iter().find(|event| event["message"].as_str().unwrap().ends_with(text));
        event.unwrap()["level"].clone()
    };
    assert_eq!([get_level(ACTIVE_MESSAGE), get_level(FAILURE_MESSAGE)], ["INFO", "ERROR"]);
}

#[test]
fn journal_stream_is_detected_and_each_line_has_a_priority_prefix() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let job_command = build_job_command(&deployment, "id1");
    let journal_stream_script =
        r#"exec 3>&2; JOURNAL_STREAM=$(stat -L -c %d:%i /dev/fd/3) exec "$@""#;
    let mut command = Command::new("sh");
    command
        .args(["-c", journal_stream_script, "sh"])
        .arg(job_command.get_program())
        .args(job_command.get_args());
    let log = capture_log(&deployment, command.current_dir(deployment.dir()));
    assert!(log.lines().any(|line| line == format!("<6>{ACTIVE_MESSAGE}")), "{log}");
    assert!(
        log.lines().any(|line| line.starts_with("<3>") && line.ends_with(FAILURE_MESSAGE)),
        "{log}"
    );
    assert!(log.lines().all(|line| line.starts_with('<')), "{log}");
}

#[test]
fn log_level_suppresses_lower_severities() {
    let deployment = Deployment::without_ha(SERVICE_NAME);
    let log = capture_log(
        &deployment,
        build_job_command(&deployment, "id1").env("HA_LOG_LEVEL", "error"),
    );
    assert!(log.lines().all(|line| line.contains(" ERROR ")), "{log}");
}
