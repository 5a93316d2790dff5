//! File sources: missing and partially written files, and the formats that editors produce.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use crate::fixture::{
    DELETES_ENABLED, UserSyncFixture, assert_contains, wait_for_error, wait_for_recovery,
};

#[test]
fn a_missing_file_changes_nothing_and_is_read_when_it_is_recreated() {
    let fixture =
        UserSyncFixture::without_ha().with_user_file("ann,ops\n").with_settings(&[DELETES_ENABLED]);
    let daemon = fixture.start_leader("id1");
    fs::remove_file(fixture.deployment.dir().join("users.csv")).unwrap();
    wait_for_error(&daemon, "users.csv");
    assert_eq!(fixture.format_users(), "ann:ops");
    fixture.write_user_file("ann,dev\n");
    fixture.wait_for_users("ann:dev");
    wait_for_recovery(&daemon);
}

#[test]
fn a_partially_written_file_is_read_only_once_it_is_closed() {
    let fixture = UserSyncFixture::without_ha()
        .with_user_file("ann,ops\nbo,ops\n")
        .with_settings(&[DELETES_ENABLED]);
    let daemon = fixture.start_leader("id1");
    let initial_change_count = fixture.list_changes().len();
    let mut file = File::create(fixture.deployment.dir().join("users.csv")).unwrap();
    file.write_all(b"ann,ops\n").unwrap();
    wait_for_error(&daemon, "still being written");
    assert_eq!(fixture.list_changes().len(), initial_change_count);
    file.write_all(b"bo,ops\ncy,ops\n").unwrap();
    drop(file);
    fixture.wait_for_users("ann:ops bo:ops cy:ops");
    assert!(!fixture.list_changes().concat().contains("visibility"));
}

#[test]
fn an_empty_file_removes_nothing() {
    let fixture =
        UserSyncFixture::without_ha().with_user_file("ann,ops\n").with_settings(&[DELETES_ENABLED]);
    fixture.run_cycle();
    fixture.write_user_file("");
    assert_contains(&fixture.run_cycle()["warnings"], "nothing is removed");
    assert_eq!(fixture.format_users(), "ann:ops");
}

#[test]
fn bom_crlf_utf16_and_nfd_files_produce_the_same_rows() {
    let fixture = UserSyncFixture::without_ha().with_user_file("zoë,ops,\"r,d\"\nbo\n");
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), "bo: zoë:ops,r,d");
    let windows_text = "\u{feff}# staff\r\n\"zoë\",\"ops\",\"r,d\"\r\n,,\r\nbo,,\r\n\r\n";
    let utf16_bytes: Vec<u8> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in
        [windows_text.as_bytes(), &utf16_bytes, "zoe\u{308},ops,\"r,d\"\nbo\n".as_bytes()]
    {
        fixture.write_file("users.csv", content);
        fixture.assert_converged();
    }
}

#[test]
fn an_ambiguous_file_is_rejected_with_the_cause() {
    let fixture = UserSyncFixture::without_ha().with_user_file("");
    for (content, expected_cause) in [
        (&b"user,groups\nann,ops\n"[..], "line 1 is a header row"),
        (b"ann;ops\n", "line 1 is separated by ';'"),
        (b"ann,ops\nzo\xeb,ops\n", "users.csv:2: not UTF-8"),
        (b"ann,\"ops\n", "line 1: a quote is not closed"),
    ] {
        fixture.write_file("users.csv", content);
        assert_contains(fixture.run_failing_cycle(), expected_cause);
    }
}

#[test]
fn passwd_and_group_files_are_watched_and_each_malformed_line_is_reported() {
    let fixture = UserSyncFixture::without_ha().with_settings(&[
        ("sync.source", "unix"),
        ("unix.password.file", "passwd"),
        ("unix.group.file", "group"),
        DELETES_ENABLED,
    ]);
    fixture.write_file("passwd", b"ann:x:1000:10:Ren\xe9e\nbad:x\nbad:x:1500\n\nbo:x:1001:10\n");
    fixture.write_file("group", "all:x:10:\nbad:x\nword:x:ten:ann\nlab:x:11:bo\n");
    let daemon = fixture.start_leader("id1");
    assert_eq!(fixture.format_users(), "ann:all bo:all,lab");
    assert_eq!(daemon.read_log().matches("skipped line").count(), 4);

    fixture.write_file("passwd", "ann:x:1000:10\n");
    fixture.write_file("group", "all:x:10:\n");
    fixture.wait_for_users("ann:all -bo:");
    ha_tests::wait_until("lab is hidden", || {
        fixture.admin.dump_users_and_groups()["groups"]["lab"]["visible"] == 0
    });
}

#[test]
fn the_audit_record_has_the_counts_and_the_source() {
    let fixture = UserSyncFixture::without_ha()
        .with_user_file("")
        .with_settings(&[("filesource.file", r#"a"b\c.csv"#)]);
    fixture.write_file(r#"a"b\c.csv"#, "ann,ops\nbo,ops\n");
    fixture.run_cycle();
    let [audit] = &fixture.admin.list_audits()[..] else {
        panic!("expected exactly one audit record")
    };
    let counts = ["noOfNewUsers", "noOfNewGroups", "noOfModifiedUsers"].map(|field| &audit[field]);
    assert_eq!(json!([audit["syncSource"], counts]), json!(["File", [2, 1, 0]]));
    assert_contains(audit["syncSourceInfo"]["fileName"].as_str().unwrap(), r#"a"b\c.csv"#);
}

#[test]
fn check_plan_a_mock_run_and_a_disabled_sync_write_nothing() {
    let fixture = UserSyncFixture::without_ha().with_user_file("ann,ops\n");
    assert_contains(
        fixture.run_usersync(&["check"]).expect_exit_code(0).stdout,
        "it has 1 users and 1 groups",
    );
    let plan = fixture.run_plan();
    assert_eq!(
        plan["counts"],
        json!({"groups_created": 1, "memberships_added": 1, "users_created": 1})
    );
    let fixture = fixture.with_settings(&[("policymanager.mockrun", "true")]);
    assert_contains(&fixture.run_cycle()["warnings"], "mockrun is true");
    let fixture = fixture.with_settings(&[("enabled", "false")]);
    assert_contains(&fixture.run_cycle()["warnings"], "enabled is false");
    assert_eq!(fixture.admin.journal().list_writes().len(), 0);
}
