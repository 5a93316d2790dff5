//! Tests that the stored types read and write what release 0.1.0 stored, field for field.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::format::{decode_json, encode_json};
use super::*;

fn read_fixture(file_name: &str) -> String {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recorded/format-1").join(file_name);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
}

/// Decodes the fixture `file_name` as `T`, and asserts that encoding it gives the same JSON.
#[track_caller]
pub(crate) fn assert_round_trip<T: Serialize + DeserializeOwned>(file_name: &str) {
    let stored_json = read_fixture(file_name);
    let decoded_value: T = decode_json(stored_json.as_bytes())
        .unwrap_or_else(|error| panic!("cannot decode {file_name}: {error}"));
    let actual: Value = serde_json::from_slice(&encode_json(&decoded_value)).unwrap();
    let expected: Value = serde_json::from_str(&stored_json).unwrap();
    assert_eq!(actual, expected, "the round trip changed {file_name}");
}

/// Asserts that each of `stored_names` decodes to a variant of `T` that encodes to the same name.
#[track_caller]
fn assert_variant_names<T: Serialize + DeserializeOwned>(stored_names: &[&str]) {
    let variants: Vec<T> = serde_json::from_value(json!(stored_names)).unwrap();
    assert_eq!(json!(variants), json!(stored_names));
}

#[test]
fn member_nodes_of_format_1_round_trip() {
    for case in ["failed-cycle", "held-removals", "partial-failure", "switchover-target", "unready"]
    {
        assert_round_trip::<Member>(&format!("member-{case}.json"));
    }
}

#[test]
fn terms_of_format_1_round_trip() {
    assert_round_trip::<History>("terms.json");
}

#[test]
fn operator_requests_of_format_1_round_trip() {
    assert_round_trip::<Pause>("pause.json");
    assert_round_trip::<Switchover>("switchover.json");
    assert_round_trip::<SyncRequest>("sync-request.json");
    assert_round_trip::<SyncRequest>("sync-request-answered.json");
}

#[test]
fn a_latch_node_of_format_1_is_queued() {
    let (name, value) = (read_fixture("latch-name.txt"), read_fixture("latch.txt"));
    let latches = vec![Node { name, value, ..Node::default() }];
    assert_eq!(sort_latches(latches.clone()), latches);
}

/// Lists every variant name explicitly, because the fixtures contain only some of the variants.
#[test]
fn variant_names_of_format_1_round_trip() {
    assert_variant_names::<State>(&["BECOMING_ACTIVE", "ACTIVE", "BECOMING_PASSIVE", "PASSIVE"]);
    assert_variant_names::<Cause>(&[
        "stopped",
        "finished",
        "failed",
        "crashed",
        "switchover",
        "paused",
        "unhealthy",
        "lease_lost",
        "evicted",
        "expired",
        "unknown",
    ]);
}

#[test]
fn node_paths_of_format_1_are_unchanged() {
    let expected_paths = [
        (NodePath::Latch("name".into()), "leader_elector_path/name"),
        (NodePath::Info, "active_server_info"),
        (NodePath::History, "ha/terms"),
        (NodePath::Member(SessionId(0x1f)), "ha/members/0x1f"),
        (NodePath::Pause, "ha/pause"),
        (NodePath::Switchover, "ha/switchover"),
        (NodePath::Sync("name".into()), "ha/syncs/name"),
        (NodePath::Memo, "ha/memo"),
    ];
    for (node_path, expected_path) in expected_paths {
        assert_eq!(node_path.path(), expected_path);
    }
}
