//! The settings and instances that these tests share.

use std::fs;
use std::process::Command;

use ha_tests::{Admin, Deployment, Instance, Proxy, ZooKeeper};

pub const SERVICE_NAME: &str = "demo";
/// A value for `http.token`, with a non-ASCII character.
pub const HTTP_TOKEN: &str = "s3cret-clé";

pub fn create_election_deployment(instance_count: usize) -> Deployment {
    Deployment::with_election(SERVICE_NAME, ZooKeeper::get_shared(), instance_count)
}

/// Starts a proxy to ZooKeeper that refuses connections until `restore_traffic` is called.
pub fn start_refusing_proxy() -> Proxy {
    let proxy = Proxy::forward_to(ZooKeeper::get_shared().get_address(0));
    proxy.refuse_connections();
    proxy
}

/// Builds the command of a job that runs every 200 ms, and fails after [`inject_job_failure`].
pub fn build_job_command(deployment: &Deployment, id: &str) -> Command {
    let mut command = deployment.build_command("hactl", &["exec", "--every", "200ms"], id);
    command.args(["--", "sh", "-c", "test ! -e broken"]);
    command
}

pub fn inject_job_failure(deployment: &Deployment) {
    fs::write(deployment.dir().join("broken"), "").unwrap();
}

pub fn clear_job_failure(deployment: &Deployment) {
    fs::remove_file(deployment.dir().join("broken")).unwrap();
}

/// Starts the job as `id`, without waiting for a state.
pub fn spawn_job(deployment: &Deployment, id: &str) -> Instance {
    deployment.spawn_instance(&mut build_job_command(deployment, id), id)
}

/// Starts the job as `id`, and waits until it is the leader.
pub fn start_leader(deployment: &Deployment, id: &str) -> Instance {
    let instance = spawn_job(deployment, id);
    instance.wait_for_status("is ready and ACTIVE", |status| {
        status["state"] == "ACTIVE" && status["ready"] == true && status["active"].is_string()
    });
    instance
}

/// Starts the job as `id`, and waits until it is in the election queue.
pub fn start_standby(deployment: &Deployment, id: &str) -> Instance {
    let instance = spawn_job(deployment, id);
    wait_until_queued(&instance);
    instance
}

/// Waits until `instance` is in the election queue. An instance reports `ready` before its latch
/// node exists, but its `reason` names the leader only once the instance is queued.
#[track_caller]
pub fn wait_until_queued(instance: &Instance) {
    instance.wait_for_status("is queued behind the leader", |status| {
        let reason = status["reason"].as_str().unwrap();
        let is_queued = status["active"].as_str().is_some_and(|leader| reason.contains(leader));
        status["state"] == "PASSIVE" && status["ready"] == true && is_queued
    });
}

/// Adds the settings of a UserSync that syncs `users.csv` to `admin`, and creates that file.
pub fn configure_usersync(deployment: Deployment, admin: &Admin) -> Deployment {
    let users_path = deployment.dir().join("users.csv");
    fs::write(&users_path, "alice,analysts\n").unwrap();
    deployment
        .with_settings(admin.usersync_settings())
        .with_setting("ranger.usersync.enabled", true)
        .with_setting("ranger.usersync.sync.source", "file")
        .with_setting("ranger.usersync.filesource.file", users_path.display())
}
