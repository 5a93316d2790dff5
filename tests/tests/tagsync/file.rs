//! The file source.

use std::fs;
use std::io::Write;
use std::time::SystemTime;

use ha_tests::{Admin, Deployment, Fault, Signal, wait_for_single_active};
use serde_json::json;

use crate::fixture::*;

/// Creates an Admin with the service `c_hive`, and a standalone deployment with the file source.
fn set_up_file_source() -> (Admin, Deployment) {
    let admin = create_admin(&["c_hive"]);
    let deployment = enable_file_source(create_standalone_deployment(&admin));
    (admin, deployment)
}

#[test]
fn the_recorded_file_produces_the_same_tags_as_java_and_a_rerun_writes_nothing() {
    let case = RecordedCase("file-add");
    let (admin, deployment) = case.create_admin_and_deployment();
    let deployment = enable_file_source(deployment);
    write_tag_file(&deployment, case.read_text("tags.json"));
    assert_eq!(
        run_once(&deployment)["changes"],
        json!({"resources_added": 4, "tag_types_added": 3})
    );
    case.assert_expected_tags(&admin);
    assert!(admin.get_json("/service/tags/types").as_array().unwrap().contains(&json!("UNUSED")));

    let write_count = admin.journal().list_writes().len();
    write_tag_file(
        &deployment,
        format!("\u{feff}{}", case.read_text("tags.json").replace('\n', "\r\n")),
    );
    assert!(has_item_containing(
        &run_once(&deployment)["warnings"],
        "tags.json:19: there is no tag 99"
    ));
    assert_eq!(admin.journal().list_writes().len(), write_count);
}

#[test]
fn validity_periods_and_recurrences_are_stored_and_not_sent_again() {
    let (admin, deployment) = set_up_file_source();
    let mut document = build_document("", &["a+X"]);
    document["tagUpdateTime"] = "20300101-10:00:00.000-+0000".into();
    document["tags"]["1"]["createTime"] = 1_900_000_000_000_u64.into();
    let schedule = json!({
        "minute": "0", "hour": "9", "dayOfMonth": "*", "dayOfWeek": "2-6", "month": "*", "year": "*",
    });
    document["tags"]["1"]["validityPeriods"] = json!([
        {"endTime": "2020/01/01 00:00:00"},
        {"startTime": "2020/01/01 00:00:00", "endTime": "2090/01/01 00:00:00", "timeZone": "UTC",
         "recurrences": [{"schedule": schedule, "interval": {"hours": 8}}]},
    ]);
    write_tag_file(&deployment, document);
    run_once(&deployment);
    let periods = &admin.dump_tags()["c_hive"][0]["tags"][0]["validityPeriods"];
    assert_eq!(periods[0]["endTime"], "2020/01/01 00:00:00");
    assert_eq!(periods[1]["recurrences"][0]["interval"]["hours"], 8);
    assert_eq!(run_once(&deployment)["changes"], json!({}));
}

#[test]
fn plan_lists_each_changed_tag_and_writes_nothing() {
    let (admin, deployment) = set_up_file_source();
    write_tag_file(&deployment, build_document("replace", &["a+X+Y", "b+X"]));
    run_once(&deployment);
    let write_count = admin.journal().list_writes().len();
    write_tag_file(&deployment, build_document("replace", &["a+X+Z", "c+X"]));
    assert_eq!(
        deployment.run_program("tagsync", &["plan"], "id1").expect_exit_code(0).stdout,
        "file  update c_hive: database=a  +Z  -Y\n\
         file  add    c_hive: database=c  +X\n\
         file  remove c_hive: database=b  -X\n\
         A cycle would end with 1 resources added, 1 resources removed, 1 resources updated.\n"
    );
    assert_eq!(admin.journal().list_writes().len(), write_count);
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/a+X+Z", "c_hive/c+X"]);
}

#[test]
fn only_replace_and_delete_remove_resources() {
    let (admin, deployment) = set_up_file_source();
    for databases in [&["a+X", "b+X"][..], &["c+X"]] {
        write_tag_file(&deployment, build_document("add_or_update", databases));
        run_once(&deployment);
    }
    write_tag_file(&deployment, json!({"op": "delete", "serviceResources": [{"guid": "file-b"}]}));
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/c+X"]);
}

#[test]
fn a_mass_removal_is_held_until_it_is_allowed() {
    let (admin, deployment) = set_up_file_source();
    let generate_databases =
        |prefix: &str| Vec::from_iter((0..110).map(|index| format!("{prefix}{index}+X")));
    write_tag_file(&deployment, build_document("replace", &generate_databases("old")));
    run_once(&deployment);
    write_tag_file(&deployment, build_document("replace", &generate_databases("new")));
    for _ in 0..2 {
        assert_eq!(run_once(&deployment)["held"]["removals"], 110);
        assert_eq!(list_resources(&admin).len(), 220);
    }
    run_tagsync(&deployment, &["once", "--allow-removals"]).expect_exit_code(0);
    assert_eq!(list_resources(&admin).len(), 110);
}

#[test]
fn a_rejected_resource_is_logged_and_valid_resources_are_applied() {
    let (admin, deployment) = set_up_file_source();
    let mut document = build_document("", &["a+X", "b+X", "c+X", "d+X"]);
    document["tags"]["2"]["validityPeriods"] = json!([{"startTime": "tomorrow"}]);
    document["serviceResources"][3]["serviceName"] = "late_hive".into();
    write_tag_file(&deployment, document);
    let daemon = deployment.start_daemon("tagsync", "id1");
    daemon.wait_for_log("Skipped c_hive: database=b: Admin rejected it");
    daemon.wait_for_log("Admin has no service \"late_hive\"");
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/c+X"]);
    admin.create_service("late_hive", "hive");
    wait_for_resources(&admin, &["c_hive/a+X", "c_hive/c+X", "late_hive/d+X"]);
}

#[test]
fn a_missing_invalid_or_partly_written_file_changes_nothing_until_it_is_fixed() {
    let (admin, deployment) = set_up_file_source();
    let daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_error_containing(&daemon, "cannot read");
    write_tag_file(&deployment, build_document("replace", &["a+X"]));
    wait_for_resources(&admin, &["c_hive/a+X"]);
    write_tag_file(&deployment, "{\"op\": \"replace\",\n\"serviceName\": }");
    wait_for_error_containing(&daemon, "tags.json:2: invalid JSON");

    let mut file = fs::File::create(deployment.dir().join("tags.json")).unwrap();
    write!(file, "{}", build_document("replace", &["b+X"])).unwrap();
    wait_for_error_containing(&daemon, "still being written");
    assert_eq!(list_resources(&admin), ["c_hive/a+X"]);
    // Restoring a backup also moves the modification time backwards.
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    drop(file);
    wait_for_resources(&admin, &["c_hive/b+X"]);
    wait_for_no_error(&daemon);
}

#[test]
fn an_unchanged_file_is_applied_after_admin_recovers() {
    let faults: [fn(&Admin); 4] = [
        Admin::refuse_connections,
        |admin| {
            admin.inject_fault(
                Fault::respond_with_status(400)
                    .for_requests_matching(IMPORT_REQUEST)
                    .skip_requests(1),
            )
        },
        |admin| admin.inject_fault(Fault::respond_with_status(503)),
        |admin| admin.inject_fault(Fault::respond_with_body(200, "<html>Log in</html>")),
    ];
    for inject_fault in faults {
        let (admin, deployment) = set_up_file_source();
        write_tag_file(&deployment, build_document("", &["a+X"]));
        inject_fault(&admin);
        let daemon = deployment.start_daemon("tagsync", "id1");
        wait_for_any_error(&daemon);
        assert_eq!(list_resources(&admin), [""; 0]);
        admin.clear_faults();
        wait_for_resources(&admin, &["c_hive/a+X"]);
    }
}

#[test]
fn an_edit_during_an_import_is_applied_afterwards() {
    let (admin, deployment) = set_up_file_source();
    write_tag_file(&deployment, build_document("", &["a+X"]));
    admin.inject_fault(
        Fault::hold_response().for_requests_matching(IMPORT_REQUEST).skip_requests(1),
    );
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_resources(&admin, &["c_hive/a+X"]);
    write_tag_file(&deployment, build_document("", &["a+Y"]));
    admin.clear_faults();
    wait_for_resources(&admin, &["c_hive/a+Y"]);
}

#[test]
fn the_standby_takes_over_after_a_shutdown_or_a_crash() {
    let admin = create_admin(&["c_hive"]);
    let deployment =
        enable_file_source(create_ha_deployment(&admin)).with_ha_setting("drain.ms", 200);
    write_tag_file(&deployment, build_document("", &["a+T"]));
    let mut daemons = deployment.start_all("tagsync");
    for iteration in 0..3 {
        let active_index = wait_for_single_active(&daemons);
        match iteration {
            0 => daemons[active_index].send_signal(Signal::SIGTERM),
            1 => daemons[active_index].signal_worker(Signal::SIGKILL),
            _ => daemons[active_index].send_signal(Signal::SIGKILL),
        }
        daemons[1 - active_index].wait_for_state("ACTIVE");
        write_tag_file(&deployment, build_document("", &[format!("a+T{iteration}")]));
        wait_for_resources(&admin, &[&format!("c_hive/a+T{iteration}")]);
        daemons[active_index].wait_for_exit();
        daemons[active_index] = deployment.start_daemon("tagsync", daemons[active_index].id());
    }
    admin.journal().assert_one_writer();
}

#[test]
fn check_reads_the_file_and_invalid_settings_are_rejected_with_their_key() {
    let (_admin, deployment) = set_up_file_source();
    assert!(
        run_tagsync(&deployment, &["check"]).expect_exit_code(1).stdout.contains("cannot read")
    );
    write_tag_file(&deployment, build_document("", &["a+X"]));
    assert!(
        run_tagsync(&deployment, &["check"])
            .expect_exit_code(0)
            .stdout
            .contains("1 resources of c_hive")
    );
    for (key, value) in [
        ("ranger.tagsync.source.file", "yes"),
        ("ranger.tagsync.source.file.filename", ""),
        ("ranger.tagsync.source.file.class", "com.example.Source"),
        ("ranger.tagsync.dest.ranger.impl.class", "com.example.Sink"),
    ] {
        let output = run_tagsync(&deployment.clone().with_setting(key, value), &["once"])
            .expect_exit_code(78);
        assert!(output.stderr.contains(key), "{}", output.stderr);
    }
}
