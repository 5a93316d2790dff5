//! The fixture of these tests: a shell script under `hactl exec` that detects overlapping terms.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ha_tests::{Deployment, Instance, Output, Proxy, ZooKeeper, wait_for_value, wait_until};
use serde_json::Value;

/// A session timeout longer than the timeout of `wait_until`, so that a takeover proves a release
/// and not a session expiry.
pub const LONG_SESSION_TIMEOUT: Duration = Duration::from_secs(120);
/// The session timeout for scenarios in which a session must expire.
pub const SHORT_SESSION_TIMEOUT: Duration = Duration::from_secs(4);
/// How long `assert_holds_for` polls a condition.
pub const OBSERVATION_PERIOD: Duration = Duration::from_secs(1);

/// Takes a file lock and defines `record_term`. Every process of a term inherits the lock, so a
/// successor acquires the lock only if all processes of the previous term have exited.
const SCRIPT_PROLOGUE: &str = r#"exec 9>>lock
flock -n 9 && lock_state=exclusive || lock_state=overlap
record_term() { echo "$HA_FENCING_TOKEN $HA_SERVER_ID $lock_state" >>terms; }"#;

/// The settings, script and `hactl exec` options with which instances are started.
#[derive(Clone)]
pub struct ExecJob {
    pub deployment: Deployment,
    script: String,
    options: Vec<String>,
}

impl ExecJob {
    /// Creates an election of three server ids on the shared ZooKeeper server.
    pub fn new() -> Self {
        Self::from_zookeeper(ZooKeeper::get_shared())
    }

    pub fn from_zookeeper(zookeeper: &ZooKeeper) -> Self {
        let deployment = Deployment::with_election("job", zookeeper, 3)
            .with_session_timeout(LONG_SESSION_TIMEOUT);
        Self { deployment, script: "record_term; exec sleep 600".into(), options: vec![] }
    }

    pub fn with_ha_setting(&self, key: &str, value: impl ToString) -> Self {
        Self { deployment: self.deployment.clone().with_ha_setting(key, value), ..self.clone() }
    }

    pub fn with_session_timeout(&self, timeout: Duration) -> Self {
        Self { deployment: self.deployment.clone().with_session_timeout(timeout), ..self.clone() }
    }

    /// Returns a copy of this job that runs the programs in `directory`.
    pub fn with_program_directory(&self, directory: &Path) -> Self {
        Self {
            deployment: self.deployment.clone().with_program_directory(directory),
            ..self.clone()
        }
    }

    /// Returns a copy of this job that connects to the shared ZooKeeper through a new proxy,
    /// together with the proxy.
    pub fn route_through_proxy(&self) -> (Self, Proxy) {
        let proxy = Proxy::forward_to(ZooKeeper::get_shared().get_address(0));
        (self.with_ha_setting("zookeeper.connect", proxy.address()), proxy)
    }

    /// Returns a copy of this job that runs `script`, which must call `record_term` when it has
    /// initialized.
    pub fn with_script(&self, script: &str) -> Self {
        Self { script: script.into(), ..self.clone() }
    }

    pub fn with_options(&self, options: &[&str]) -> Self {
        Self { options: options.iter().map(|&option| option.into()).collect(), ..self.clone() }
    }

    pub fn start_instance(&self, id: &str) -> Instance {
        let script = format!("{SCRIPT_PROLOGUE}\n{}", self.script);
        let mut command = self.deployment.build_command("hactl", &["exec"], id);
        self.deployment
            .spawn_instance(command.args(&self.options).args(["--", "sh", "-c", &script]), id)
    }

    /// Starts the instance `id`, and waits until its command runs.
    #[track_caller]
    pub fn start_leader(&self, id: &str) -> Instance {
        let earlier_run_count = self.read_leader_ids().len();
        let instance = self.start_instance(id);
        wait_until("the command runs", || {
            self.read_leader_ids()[earlier_run_count..].contains(&id.to_owned())
        });
        instance.wait_for_state("ACTIVE");
        instance
    }

    /// Starts the instance `id`, and waits until it is in the election queue.
    #[track_caller]
    pub fn start_standby(&self, id: &str) -> Instance {
        let instance = self.start_instance(id);
        wait_for_reason(&instance, "heads the queue");
        instance
    }

    /// Returns the server id of each run of the script, oldest first. Panics if two runs
    /// overlapped, or if the fencing token did not increase with a change of leader.
    #[track_caller]
    pub fn read_leader_ids(&self) -> Vec<String> {
        let text = self.read_file("terms");
        let mut runs = Vec::new();
        for line in text.lines() {
            let [token, id, lock_state] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("expected three fields in {line:?}");
            };
            assert_eq!(lock_state, "exclusive", "two runs overlapped:\n{text}");
            runs.push((token.parse::<u64>().unwrap(), id));
        }
        assert!(
            runs.is_sorted_by(
                |earlier_run, later_run| earlier_run.0 < later_run.0 || earlier_run == later_run
            ),
            "tokens must increase:\n{text}"
        );
        runs.into_iter().map(|(_, id)| id.to_owned()).collect()
    }

    /// Waits for as many runs as there are `expected_ids`, and asserts their server ids.
    #[track_caller]
    pub fn wait_for_leader_ids(&self, expected_ids: &[&str]) {
        let leader_ids = wait_for_value(&format!("{expected_ids:?} have led"), || {
            Some(self.read_leader_ids()).filter(|ids| ids.len() >= expected_ids.len())
        });
        assert_eq!(leader_ids, expected_ids);
    }

    /// Waits until `id` has the newest term. With a short session timeout under CPU load, a leader
    /// may lose its lease and be re-elected, so the earlier terms are not deterministic.
    #[track_caller]
    pub fn wait_for_leader(&self, id: &str) {
        wait_until(&format!("{id} leads"), || {
            self.read_leader_ids().last().is_some_and(|last_id| last_id == id)
        });
    }

    /// Reads `file_name` in the script's working directory. Returns an empty string if the file is
    /// missing.
    pub fn read_file(&self, file_name: &str) -> String {
        fs::read_to_string(self.deployment.dir().join(file_name)).unwrap_or_default()
    }

    pub fn create_file(&self, file_name: &str) {
        fs::write(self.deployment.dir().join(file_name), "").unwrap();
    }

    pub fn remove_file(&self, file_name: &str) {
        fs::remove_file(self.deployment.dir().join(file_name)).unwrap();
    }

    /// Runs `hactl` with the settings and the runtime directory of `id1`.
    #[track_caller]
    pub fn run_hactl(&self, args: &[&str]) -> Output {
        self.deployment.run_program("hactl", args, "id1")
    }

    /// Runs `hactl` with `--format json`, asserts that it succeeds, and parses its output.
    #[track_caller]
    pub fn run_hactl_json(&self, args: &[&str]) -> Value {
        self.run_hactl(&[args, &["--format", "json"]].concat()).expect_exit_code(0).parse_json()
    }

    /// Returns the cause of each ended term in `hactl history`, oldest first.
    #[track_caller]
    pub fn read_end_causes(&self) -> Vec<String> {
        let history = self.run_hactl_json(&["history"]);
        let terms = history["terms"].as_array().unwrap().iter().rev();
        terms.filter_map(|term| term["cause"].as_str()).map(str::to_owned).collect()
    }

    pub fn resolve_node_path(&self, relative_path: &str) -> String {
        format!("{}/{relative_path}", self.deployment.zookeeper_root())
    }

    /// Returns the names of the latch nodes on the shared ZooKeeper server.
    pub fn list_latches(&self) -> Vec<String> {
        ZooKeeper::get_shared()
            .connect_node_client()
            .list_children(&self.resolve_node_path("leader_elector_path"))
    }
}

/// Waits until the `reason` in `/status` contains `expected`, and returns that status.
#[track_caller]
pub fn wait_for_reason(instance: &Instance, expected: &str) -> Value {
    let has_reason =
        |status: &Value| status["reason"].as_str().is_some_and(|reason| reason.contains(expected));
    instance.wait_for_status(&format!("reports the reason {expected:?}"), has_reason)
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}
