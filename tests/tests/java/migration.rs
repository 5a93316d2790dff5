//! Runs the migration and the rollback in docs/migration.md against Ranger's Java daemons. Signals
//! replace `systemctl` and Ranger's scripts.

use std::fs;
use std::process::Command;

use ha_tests::JavaDaemon::{self, TagSync, UserSync};
use ha_tests::{Admin, Deployment, Instance, ZooKeeper, locate_program, wait_until};
use serde_json::{Value, json};

const FILE_SOURCE: &str = "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder";

#[test]
#[ignore = "needs RANGER_USERSYNC_HOME"]
fn usersync_migrates_and_rolls_back_with_ha() {
    run_migration_with_ha(UserSync);
}

#[test]
#[ignore = "needs RANGER_TAGSYNC_HOME"]
fn tagsync_migrates_and_rolls_back_with_ha() {
    run_migration_with_ha(TagSync);
}

#[test]
#[ignore = "needs RANGER_USERSYNC_HOME"]
fn usersync_migrates_and_rolls_back_without_ha() {
    run_migration_without_ha(UserSync);
}

#[test]
#[ignore = "needs RANGER_TAGSYNC_HOME"]
fn tagsync_migrates_and_rolls_back_without_ha() {
    run_migration_without_ha(TagSync);
}

fn run_migration_with_ha(daemon: JavaDaemon) {
    let mut migration =
        Migration::new(daemon, |name| Deployment::with_election(name, ZooKeeper::get_shared(), 2));
    let leader = migration.start_java("id1");
    migration.wait_for_sync();
    let standby = migration.start_java("id2");
    migration.wait_for_members("id1 java, id2 java");
    migration.assert_valid_settings_and_empty_plan("id2");

    standby.terminate_and_wait();
    let rust_instance2 = migration.start_rust("id2");
    migration.wait_for_members("id1 java, id2");
    leader.terminate_and_wait();
    let rust_instance1 = migration.start_rust("id1");
    migration.change_source_and_wait();
    migration.wait_for_members("id2, id1");

    rust_instance1.terminate_and_wait();
    let _leader = migration.start_java("id1");
    migration.wait_for_members("id2, id1 java");
    rust_instance2.terminate_and_wait();
    migration.change_source();
    let _standby = migration.start_java("id2");
    migration.wait_for_sync();
    migration.wait_for_members("id1 java, id2 java");
    migration.assert_writers_are_java_rust_java();
}

fn run_migration_without_ha(daemon: JavaDaemon) {
    let mut migration = Migration::new(daemon, Deployment::without_ha);
    let java_instance = migration.start_java("id1");
    migration.wait_for_sync();
    migration.assert_valid_settings_and_empty_plan("id1");

    migration.election_deployment =
        Some(Deployment::with_election(migration.service_name, ZooKeeper::get_shared(), 2));
    migration.run_program_json("hactl", &["pause"], "id1");
    let rust_instances = ["id1", "id2"].map(|id| migration.start_rust(id));
    migration.wait_for_members("id1, id2");
    java_instance.terminate_and_wait();
    migration.run_program_json("hactl", &["resume"], "id1");
    migration.change_source_and_wait();

    migration.run_program_json("hactl", &["pause"], "id1");
    migration.change_source();
    let _java_instance = migration.start_java("id1");
    migration.wait_for_sync();
    for instance in &rust_instances {
        assert!(instance.terminate_and_wait().success());
    }
    migration.assert_writers_are_java_rust_java();
}

/// A deployment that is being migrated. Each source change adds one user or one tagged database.
struct Migration {
    daemon: JavaDaemon,
    service_name: &'static str,
    program: &'static str,
    admin: Admin,
    /// The settings of the Java daemon.
    deployment: Deployment,
    /// The additional HA settings, if the Java deployment had HA disabled.
    election_deployment: Option<Deployment>,
    change_count: usize,
}

impl Migration {
    fn new(daemon: JavaDaemon, create_deployment: impl Fn(&str) -> Deployment) -> Self {
        let admin = Admin::new_empty();
        let (service_name, program) = match daemon {
            UserSync => ("ranger-ugsync", "usersync"),
            TagSync => ("ranger-tagsync", "tagsync"),
        };
        let deployment = create_deployment(service_name);
        let source_path = deployment.dir().join("source").display().to_string();
        let deployment = match daemon {
            UserSync => deployment
                .with_settings(admin.usersync_settings())
                .with_setting("ranger.usersync.source.impl.class", FILE_SOURCE)
                .with_setting("ranger.usersync.filesource.file", source_path),
            TagSync => {
                admin.create_service("lake", "hive");
                deployment
                    .with_settings(admin.tagsync_settings())
                    .with_setting("ranger.tagsync.source.file", true)
                    .with_setting("ranger.tagsync.source.file.filename", source_path)
                    .with_setting("ranger.tagsync.source.file.check.interval.millis", 1000)
            }
        };
        let mut migration = Self {
            daemon,
            service_name,
            program,
            admin,
            deployment,
            election_deployment: None,
            change_count: 0,
        };
        migration.change_source();
        migration
    }

    fn start_java(&self, id: &str) -> Instance {
        self.deployment.start_java(self.daemon, id)
    }

    fn start_rust(&self, id: &str) -> Instance {
        let deployment = self.election_deployment.as_ref().unwrap_or(&self.deployment);
        deployment.spawn_instance(&mut self.build_command(self.program, &["run"], id), id)
    }

    fn build_command(&self, program: &str, arguments: &[&str], id: &str) -> Command {
        let get_config_dir = |id| self.deployment.dir().join(format!("java-{id}"));
        if let Some(election_deployment) = &self.election_deployment {
            return election_deployment
                .clone()
                .with_config_file(get_config_dir("id1"))
                .build_command(program, arguments, id);
        }
        let mut command = Command::new(locate_program(program));
        command.args(arguments).arg("--config").arg(get_config_dir(id));
        command
    }

    #[track_caller]
    fn run_program_json(&self, program: &str, arguments: &[&str], id: &str) -> Value {
        let arguments = [arguments, &["--format", "json"]].concat();
        ha_tests::run_to_completion(&mut self.build_command(program, &arguments, id))
            .expect_exit_code(0)
            .parse_json()
    }

    fn assert_valid_settings_and_empty_plan(&self, id: &str) {
        self.run_program_json(self.program, &["check"], id);
        let plan = self.run_program_json(self.program, &["plan"], id);
        assert_eq!(plan["changes"], json!([]), "{plan}");
    }

    /// Waits until `hactl status` lists the `expected` members, and none of them is unready.
    #[track_caller]
    fn wait_for_members(&self, expected: &str) {
        wait_until(&format!("the members are {expected}"), || {
            let status = self.run_program_json("hactl", &["status"], "id1");
            let members = status["members"].as_array().unwrap().iter().map(|member| {
                let java_suffix = if member["java"] == true { " java" } else { "" };
                let unready_suffix = if member["unready"].is_null() { "" } else { " unready" };
                format!("{}{java_suffix}{unready_suffix}", member["id"].as_str().unwrap())
            });
            Vec::from_iter(members).join(", ") == expected
        });
    }

    fn change_source(&mut self) {
        self.change_count += 1;
        let item_numbers = 1..=self.change_count;
        let text = match self.daemon {
            UserSync => item_numbers.map(|number| format!("user{number},staff\n")).collect(),
            TagSync => {
                let build_resource = |number| {
                    let elements = json!({"database": {"values": [format!("db{number}")]}});
                    json!({"id": number, "serviceName": "lake", "resourceElements": elements})
                };
                let document = json!({
                    "op": "add_or_update",
                    "serviceName": "lake",
                    "tagDefinitions": {"1": {"name": "PII"}},
                    "tags": {"1": {"type": "PII"}},
                    "serviceResources": Value::from_iter(item_numbers.clone().map(build_resource)),
                    "resourceToTagIds": Value::from_iter(item_numbers.map(|number| (number.to_string(), [1]))),
                });
                document.to_string()
            }
        };
        let temporary_path = self.deployment.dir().join("source.tmp");
        fs::write(&temporary_path, text).unwrap();
        fs::rename(temporary_path, self.deployment.dir().join("source")).unwrap();
    }

    #[track_caller]
    fn wait_for_sync(&self) {
        wait_until(&format!("Admin has change {}", self.change_count), || {
            let items = match self.daemon {
                UserSync => {
                    self.admin.get_json("/service/xusers/ugsync/groupusers")["staff"].take()
                }
                TagSync => self.admin.dump_tags()["lake"].take(),
            };
            items.as_array().map(Vec::len) == Some(self.change_count)
        });
    }

    #[track_caller]
    fn change_source_and_wait(&mut self) {
        self.change_source();
        self.wait_for_sync();
    }

    fn assert_writers_are_java_rust_java(&self) {
        let writes = self.admin.journal().list_writes();
        let mut writers = Vec::from_iter(writes.iter().map(|write| write.program.as_deref()));
        writers.dedup();
        assert_eq!(writers, [None, Some(self.program), None]);
        self.admin.journal().assert_one_writer();
    }
}
