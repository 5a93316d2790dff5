//! Fixtures and assertions that the security tests share.

use std::fs;
use std::path::Path;
use std::process::Command;

use ha_tests::{Admin, CertificateAuthority, Deployment, Output, run_to_completion, wait_until};

pub const USERSYNC_NAME: &str = "ranger-ugsync";
pub const ADMIN_URL_KEY: &str = "ranger.usersync.policymanager.baseURL";

/// Configures `deployment` to sync the file `users.txt`, which contains the user alice, to `admin`.
pub fn configure_usersync(deployment: Deployment, admin: &Admin) -> Deployment {
    let users_file = deployment.dir().join("users.txt");
    fs::write(&users_file, "alice,staff\n").unwrap();
    let source_class = "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder";
    deployment
        .with_settings(admin.usersync_settings())
        .with_setting("ranger.usersync.source.impl.class", source_class)
        .with_setting("ranger.usersync.filesource.file", users_file.display())
}

/// Builds a UserSync deployment without HA that connects to `admin` through `url`.
pub fn build_usersync_deployment(url: String, admin: &Admin) -> Deployment {
    configure_usersync(Deployment::without_ha(USERSYNC_NAME), admin)
        .with_setting(ADMIN_URL_KEY, url)
}

/// Returns the URL of `admin`, which serves plain HTTP, with the scheme `https`.
pub fn build_https_url(admin: &Admin) -> String {
    admin.url().replace("http:", "https:")
}

pub fn has_user(admin: &Admin, name: &str) -> bool {
    admin.send_request("GET", &format!("/service/xusers/users/userName/{name}"), None).status == 200
}

pub fn run_check(deployment: &Deployment) -> Output {
    deployment.run_program("usersync", &["check"], "id1")
}

/// Waits until ZooKeeper shows `id` as the first standby and as ready. The instance's own `/status`
/// can report `ready` before it has created its nodes.
#[track_caller]
pub fn wait_for_ready_standby(deployment: &Deployment, id: &str) {
    wait_until(&format!("{id} is a ready standby"), || {
        let status =
            deployment.run_program("hactl", &["status", "--format", "json"], "id1").parse_json();
        let standby = &status["members"][1];
        standby["id"] == id && standby["ready"] == true
    });
}

/// Asserts that `output` has the exit code `expected_code` and contains all `expected_fragments`.
#[track_caller]
pub fn assert_output(output: Output, expected_code: i32, expected_fragments: &[&str]) {
    let text = output.expect_exit_code(expected_code).to_string();
    for fragment in expected_fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in {text}");
    }
}

/// Runs an `openssl` or `keytool` `command_line` in `directory`. `$PASSWORD` is replaced with the
/// password of the test stores.
#[track_caller]
pub fn run_tool(directory: &Path, command_line: &str) {
    let command_line = command_line.replace("$PASSWORD", CertificateAuthority::PASSWORD);
    let mut arguments = command_line.split_whitespace();
    let mut command = Command::new(arguments.next().unwrap());
    run_to_completion(command.args(arguments).current_dir(directory)).expect_exit_code(0);
}
