//! Runs the sample files in `conf/settings`, overriding only the servers and sources that they
//! name.

use std::process::Command;

use ha_tests::{Admin, Output, ZooKeeper, create_temp_dir, locate_program, run_to_completion};

use crate::get_source_path;

/// Builds `program subcommand` with the settings in `sample_file`, and points the service
/// `service_name` at the shared ZooKeeper.
fn build_sample_command(
    program: &str,
    subcommand: &str,
    sample_file: &str,
    service_name: &str,
) -> Command {
    let zookeeper = ZooKeeper::get_shared();
    let mut command = Command::new(locate_program(program));
    command
        .args([subcommand, "--id", "id2", "--config"])
        .arg(get_source_path("conf/settings").join(sample_file));
    command.env(format!("{service_name}.server.ha.zookeeper.connect"), zookeeper.connect_string());
    command.env(format!("{service_name}.server.ha.zookeeper.zkroot"), zookeeper.allocate_root());
    command
}

fn check_usersync() -> Output {
    let admin = Admin::new_empty();
    let mut check_command =
        build_sample_command("usersync", "check", "usersync.properties", "ranger-ugsync");
    run_to_completion(check_command.envs(admin.usersync_settings())).expect_exit_code(0)
}

#[test]
fn usersync_sample_passes_check() {
    let report = check_usersync().stdout;
    assert!(report.contains("runs as id2, with the status port on localhost:8281"), "{report}");
}

#[test]
fn check_reports_that_unix_authentication_is_not_served() {
    let report = check_usersync().stdout;
    let line = report.lines().find(|line| line.contains("port 5151")).expect(&report);
    assert!(line.starts_with("note") && line.contains("not implemented"), "{line}");
}

#[test]
fn tagsync_sample_passes_check() {
    let admin = Admin::new_empty();
    admin.create_service("dev_hive", "hive");
    let mut check_command =
        build_sample_command("tagsync", "check", "tagsync.properties", "ranger-tagsync");
    check_command.env(
        "ranger.tagsync.source.file.filename",
        get_source_path("conf/compose/sources/tags.json"),
    );
    let report =
        run_to_completion(check_command.envs(admin.tagsync_settings())).expect_exit_code(0).stdout;
    assert!(report.contains("runs as id2, with the status port on localhost:8181"), "{report}");
}

#[test]
fn policysync_sample_passes_check_with_required_settings() {
    let mut check_command =
        build_sample_command("policysync", "check", "policysync.properties", "ranger-policysync");
    let sides = [("source", Admin::new_fake()), ("dest", Admin::new_fake())];
    for (side, admin) in &sides {
        admin.create_service("dev_hive", "hive");
        check_command.env(format!("ranger.policysync.{side}.endpoint"), admin.url());
        check_command
            .env(format!("ranger.policysync.{side}.password"), admin.get_password("admin"));
    }
    let report = run_to_completion(check_command.env("ranger.policysync.services", "dev_hive"))
        .expect_exit_code(0)
        .stdout;
    assert!(report.contains("runs as id2, with the status port on localhost:8481"), "{report}");
}

#[test]
fn exec_sample_elects_instance_and_runs_command() {
    let runtime_dir = create_temp_dir();
    let mut exec_command =
        build_sample_command("hactl", "exec", "exec/example.properties", "example");
    exec_command.env("RUNTIME_DIRECTORY", runtime_dir.path());
    exec_command
        .env("example.server.ha.http.bind", format!("127.0.0.1:{}", ha_tests::allocate_port()));
    let output = run_to_completion(exec_command.args(["--", "printenv", "HA_SERVER_ID"]))
        .expect_exit_code(0);
    assert_eq!(output.stdout, "id2\n");
}
