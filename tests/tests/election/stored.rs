//! Tests that every later release reads the data that an earlier release has stored. Never edit the
//! `*_FORMAT_1` constants: add constants for a new format.

use std::fs;

use ha_tests::{Deployment, ZooKeeper, get_recording_path, wait_until};
use serde_json::json;
use zookeeper_client::CreateMode;

use crate::job::{ExecJob, assert_contains, wait_for_reason};

const TERMS_FORMAT_1: &str = r#"{"format":1,"terms":[{"token":90000000000000,"id":"old","session":"0x1",
"lease_ms":13334,"started":"2027-01-01T10:00:00Z",
"ended":{"cause":"switchover","at":"2027-01-01T11:00:00.25Z","drained":true}}]}"#;
const PAUSE_FORMAT_1: &str = r#"{"format":1,"by":"root@host"}"#;
const MEMO_FORMAT_1: &str = r#"{"format":1,"value":41,"schedule":{"first":"2027-01-01T10:00:00Z","done":"2998-01-01T10:00:00Z"}}"#;
const MEMBER_FORMAT_1: &str = r#"{"format":1,"name":"job","id":"id2","url":"http://b:1","release":"0.1.0",
"priority":3,"state":"PASSIVE","since":"2027-01-01T10:00:00Z","unready":"it is ill","asks_probe":false,
"probed_for":null,"accepts":null,"cycles":{"last_cycle":{"trigger":"interval",
"started":"2027-01-01T10:00:00Z","duration_ms":5,"changes":{"run":1},"held":null,"warnings":[],
"error":null},"last_success":"2027-01-01T10:00:01Z","last_error":null}}"#;
const RUNTIME_STATE_FORMAT_1: &str = r#"{"format":1,"election":"ELECTION","id":"id1","boot_id":"BOOT","sessions":["SESSION"],
"work":{"marker":"m","group":[4194304,1],"pid_namespace":0,"guard_is_init":true},"token":1,"writing":true,
"drain_ms":10,"doubt_until":{"secs":0,"nanos":0},"orderly":false}"#;

fn create_persistent_node(job: &ExecJob, path: &str, text: &str) {
    ZooKeeper::get_shared().connect_node_client().create_node(
        &job.resolve_node_path(path),
        text,
        CreateMode::Persistent,
    );
}

#[test]
fn nodes_of_format_1_are_read_without_data_loss() {
    let job = ExecJob::new();
    let nodes = [("terms", TERMS_FORMAT_1), ("pause", PAUSE_FORMAT_1), ("memo", MEMO_FORMAT_1)];
    for (name, text) in nodes {
        create_persistent_node(&job, &format!("ha/{name}"), text);
    }
    let peer_client = ZooKeeper::get_shared().connect_node_client();
    peer_client.create_node(
        &job.resolve_node_path("ha/members/0x2"),
        MEMBER_FORMAT_1,
        CreateMode::Ephemeral,
    );

    let expected_term = json!({"id": "old", "token": 90_000_000_000_000_u64, "started": "2027-01-01T10:00:00Z",
        "ended": "2027-01-01T11:00:00.25Z", "cause": "switchover", "drained": true, "gap_ms": null});
    assert_eq!(job.run_hactl_json(&["history"])["terms"], json!([expected_term]));
    let status = job.run_hactl_json(&["status"]);
    let member = &status["members"][0];
    assert_eq!(
        json!([
            status["paused_by"],
            member["priority"],
            member["unready"],
            member["last_cycle"]["changes"]
        ]),
        json!(["root@host", 3, "it is ill", {"run": 1}])
    );

    job.run_hactl_json(&["resume"]);
    let ticker = job
        .deployment
        .spawn_instance(&mut job.deployment.build_command("ticker", &[], "id1"), "id1");
    wait_until("ticker prints a line", || ticker.read_stdout().contains('\n'));
    assert!(ticker.read_stdout().starts_with("tick 42 from id1 in term 90000000000001\n"));
    ticker.terminate_and_wait();
    job.with_options(&["--every", "1d"])
        .start_instance("id1")
        .wait_for_log("due at 2998-01-02T10:00:00Z");
}

#[test]
fn a_runtime_state_file_of_format_1_is_released() {
    let job = ExecJob::new();
    let (leader, _standby) = (job.start_leader("id1"), job.start_standby("id2"));
    let session = leader.fetch_status()["session"].as_str().unwrap().to_owned();
    leader.kill_all();

    let election_address =
        ZooKeeper::get_shared().connect_string() + job.deployment.zookeeper_root();
    let election_key =
        format!("job {}", uuid::Uuid::new_v5(&uuid::Uuid::nil(), election_address.as_bytes()));
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let state_json = RUNTIME_STATE_FORMAT_1
        .replace("ELECTION", &election_key)
        .replace("BOOT", boot_id.trim())
        .replace("SESSION", &session);
    fs::write(
        job.deployment.ensure_runtime_dir("id3").join("old.record"),
        format!("{state_json:4096}"),
    )
    .unwrap();
    assert_contains(
        &job.deployment.run_program("hactl", &["release"], "id3").expect_exit_code(0).stdout,
        "Released id1",
    );
    job.wait_for_leader_ids(&["id1", "id2"]);
    assert_eq!(job.run_hactl_json(&["history"])["terms"][1]["drained"], true);
}

#[test]
fn a_memo_file_of_format_1_is_read_with_ha_off() {
    let deployment = Deployment::without_ha("ticker");
    let memo_path = deployment.ensure_runtime_dir("id1").join("ticker.memo.json");
    fs::copy(get_recording_path("format-1/ticker.memo.json"), memo_path).unwrap();
    let ticker =
        deployment.spawn_instance(&mut deployment.build_command("ticker", &[], "id1"), "id1");
    wait_until("ticker prints a line", || ticker.read_stdout().contains('\n'));
    assert!(ticker.read_stdout().starts_with("tick 4 "), "{}", ticker.read_stdout());
}

#[test]
fn latch_and_info_nodes_of_format_1_identify_the_leader() {
    let (job, peer_client) = (ExecJob::new(), ZooKeeper::get_shared().connect_node_client());
    let [latch_name, id, url] = ["latch-name", "latch", "active-server-info"].map(|name| {
        fs::read_to_string(get_recording_path(&format!("format-1/{name}.txt"))).unwrap()
    });
    let latch_path = job.resolve_node_path(&format!("leader_elector_path/{latch_name}"));
    peer_client.create_node(&latch_path, &id, CreateMode::Ephemeral);
    peer_client.create_node(
        &job.resolve_node_path("active_server_info"),
        &url,
        CreateMode::Ephemeral,
    );
    let status = job.run_hactl_json(&["status"]);
    assert_eq!(json!([status["active"], status["members"][0]["url"]]), json!([id, url]));
}

#[test]
fn fields_and_causes_of_a_later_release_are_ignored() {
    let job = ExecJob::new();
    let later_terms = TERMS_FORMAT_1
        .replace(r#""id""#, r#""zone":[1],"id""#)
        .replace("switchover", "future_cause");
    create_persistent_node(&job, "ha/terms", &later_terms);
    let _leader = job.start_leader("id1");
    assert_eq!(job.read_end_causes(), ["unknown"]);
}

#[test]
fn a_later_format_is_rejected_and_not_overwritten() {
    let (job, later_terms) =
        (ExecJob::new(), TERMS_FORMAT_1.replace(r#""format":1"#, r#""format":2"#));
    create_persistent_node(&job, "ha/terms", &later_terms);
    wait_for_reason(&job.start_instance("id1"), "upgrade this host");
    assert_eq!(
        ZooKeeper::get_shared().connect_node_client().read_text(&job.resolve_node_path("ha/terms")),
        Some(later_terms)
    );
}
