//! `make demo`: two instances of each daemon sync the files in `conf/samples`, and the leaders are
//! killed.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ha_tests::{
    Admin, Deployment, Instance, Signal, ZooKeeper, send_signal, wait_for_single_active, wait_until,
};
use jiff::Timestamp;
use serde_json::Value;

const SAMPLES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conf/samples");
const HIVE_SERVICE_NAME: &str = "demo_hive";

fn main() {
    print_step("Starting ZooKeeper and Ranger Admin");
    let (zookeeper, admin) = (ZooKeeper::start_ensemble(1), Admin::new_without_reset());
    println!("  ZooKeeper: {}", zookeeper.connect_string());
    println!(
        "  Admin: {}",
        Admin::get_real_url().unwrap_or(format!("a fake one at {}", admin.url()))
    );
    let service_path = format!("/service/public/v2/api/service/name/{HIVE_SERVICE_NAME}");
    if admin.send_request("GET", &service_path, None).status == 404 {
        admin.create_service(HIVE_SERVICE_NAME, "hive");
    }

    print_step("Starting two instances of each daemon, with a ZooKeeper session timeout of 20 s");
    let build_deployment = |service_name| {
        Deployment::with_election(service_name, &zookeeper, 2)
            .with_session_timeout(Duration::from_secs(20))
    };
    let mut usersync_pair = DaemonPair::start_instances(
        "usersync",
        build_deployment("ranger-ugsync").with_settings(admin.usersync_settings()),
        "users.csv",
    );
    let mut tagsync_pair = DaemonPair::start_instances(
        "tagsync",
        build_deployment("ranger-tagsync").with_settings(admin.tagsync_settings()),
        "tags.json",
    );
    [&mut usersync_pair, &mut tagsync_pair].into_iter().for_each(DaemonPair::wait_for_first_sync);

    print_step("Admin now contains");
    [describe_groups(&admin), describe_tags(&admin)]
        .concat()
        .iter()
        .for_each(|line| println!("  {line}"));

    print_step("Killing the leaders with SIGKILL");
    [&usersync_pair, &tagsync_pair].into_iter().for_each(DaemonPair::kill_leader);

    print_step("Changing the files");
    usersync_pair.change_source("demo_bob,demo_analysts", "demo_bob,demo_auditors", || {
        describe_groups(&admin)
    });
    tagsync_pair.change_source(r#""level": "low""#, r#""level": "high""#, || describe_tags(&admin));

    print_step("Stopping everything");
    for pair in [&usersync_pair, &tagsync_pair] {
        assert!(
            pair.instances[1].terminate_and_wait().success(),
            "{} did not stop cleanly",
            pair.program
        );
    }
    let journal = admin.journal();
    journal.assert_one_writer();
    println!(
        "  Admin received {} writes, and never from two instances at once.",
        journal.list_writes().len()
    );
}

fn print_step(title: &str) {
    println!("\n{title}");
}

/// Two instances of a daemon. After the first sync, the leader has index 0.
struct DaemonPair {
    program: &'static str,
    instances: Vec<Instance>,
    /// The path of the sample file's copy, which the daemons read.
    source_path: PathBuf,
    _deployment: Deployment,
}

impl DaemonPair {
    fn start_instances(program: &'static str, deployment: Deployment, sample_name: &str) -> Self {
        let source_path = deployment.dir().join(sample_name);
        fs::copy(Path::new(SAMPLES_DIRECTORY).join(sample_name), &source_path)
            .expect("copy a sample");
        let deployment =
            deployment.with_config_file(format!("{SAMPLES_DIRECTORY}/{program}.properties"));
        Self {
            program,
            instances: deployment.start_all(program),
            source_path,
            _deployment: deployment,
        }
    }

    fn wait_for_first_sync(&mut self) {
        let leader_index = wait_for_single_active(&self.instances);
        self.instances.swap(0, leader_index);
        wait_for_cycle(&self.instances[0]);
        self.instances[1].wait_for_status("is queued", |status| status["ready"] == true);
        for (instance, state) in self.instances.iter().zip(["active", "passive"]) {
            println!("  {:8} {} is {state:7} {}", self.program, instance.id(), instance.url());
        }
    }

    fn kill_leader(&self) {
        let [leader, standby] = &self.instances[..] else {
            unreachable!("a DaemonPair has two instances")
        };
        let worker_pid = leader.wait_for_worker_pid();
        let killed_at = Timestamp::now();
        send_signal(worker_pid, Signal::SIGKILL);
        // The standby records its activation time, and polling it immediately would slow it down.
        sleep(Duration::from_millis(100));
        let activated_at = standby.wait_for_state("ACTIVE")["since"].take();
        let activated_at: Timestamp =
            serde_json::from_value(activated_at).expect("`since` is a timestamp");
        let elapsed_ms = activated_at.as_millisecond() - killed_at.as_millisecond();
        println!(
            "  {:8} {} was killed, and {} was active {elapsed_ms} ms later",
            self.program,
            leader.id(),
            standby.id()
        );
        wait_for_cycle(standby);
    }

    /// Replaces `old_text` with `new_text` in the source file, and waits until the result of
    /// `read_admin` changes.
    fn change_source(&self, old_text: &str, new_text: &str, read_admin: impl Fn() -> Vec<String>) {
        let (initial_lines, source_contents) =
            (read_admin(), fs::read_to_string(&self.source_path).expect("read a sample"));
        let successor = &self.instances[1];
        let saved_at = Instant::now();
        fs::write(&self.source_path, source_contents.replace(old_text, new_text))
            .expect("change a sample");
        wait_until("Admin has the change", || read_admin() != initial_lines);
        let elapsed_ms = saved_at.elapsed().as_millis();
        println!(
            "  {old_text} became {new_text}, and {elapsed_ms} ms later {} {} had written",
            self.program,
            successor.id()
        );
        read_admin()
            .iter()
            .filter(|line| !initial_lines.contains(line))
            .for_each(|line| println!("    {line}"));
    }
}

fn wait_for_cycle(instance: &Instance) {
    let status =
        instance.wait_for_status("has run a cycle", |status| !status["last_cycle"].is_null());
    assert!(status["last_error"].is_null(), "{}", status["last_error"]["message"]);
}

fn describe_groups(admin: &Admin) -> Vec<String> {
    let groups = admin.get_json("/service/xusers/ugsync/groupusers");
    let groups = groups
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(group_name, _)| group_name.starts_with("demo_"));
    collect_sorted(groups.map(|(group_name, members)| {
        format!(
            "group {group_name}: {}",
            collect_sorted(iterate_array(members).map(get_string)).join(", ")
        )
    }))
}

fn describe_tags(admin: &Admin) -> Vec<String> {
    let describe_resource = |resource: &Value| {
        let [database, table] = ["database", "table"]
            .map(|level| get_string(&resource["resourceElements"][level]["values"][0]));
        let tags = iterate_array(&resource["tags"])
            .map(|tag| format!("{} {}", get_string(&tag["type"]), tag["attributes"]));
        format!("table {database}.{table}: {}", collect_sorted(tags).join(", "))
    };
    collect_sorted(admin.list_resources(HIVE_SERVICE_NAME).iter().map(describe_resource))
}

fn iterate_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn collect_sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}
