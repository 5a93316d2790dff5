//! The fixture of the UserSync tests: an Admin, and the settings of instances that sync to it.

use std::collections::BTreeMap;
use std::fs;

use ha_tests::directory::{
    BASE_LDIF, Slapd, build_group_ldif, build_person_ldif, build_population_ldif,
};
use ha_tests::{Admin, Deployment, Instance, JournalEntry, Output, ZooKeeper, wait_until};
use serde_json::{Value, json};

pub const SERVICE_NAME: &str = "ranger-ugsync";
pub const ROLE_RULES_KEY: &str = "group.based.role.assignment.rules";
/// The result of [`UserSyncFixture::format_users`] after a sync of [`build_small_directory_ldif`].
pub const SMALL_DIRECTORY_USERS: &str = "ann:ops bo:dev,ops";
pub const USERS_ONLY: (&str, &str) = ("group.searchenabled", "false");
pub const GROUPS_ONLY: (&str, &str) = ("user.searchenabled", "false");
pub const DELETES_ENABLED: (&str, &str) = ("deletes.enabled", "true");

const FILE_SOURCE_CLASS: &str = "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder";

/// An Admin, and a deployment whose `usersync` instances write to it.
pub struct UserSyncFixture {
    pub admin: Admin,
    pub deployment: Deployment,
}

impl UserSyncFixture {
    /// Creates a fixture for one instance with HA disabled, and no source.
    pub fn without_ha() -> Self {
        Self::new(Admin::new_empty(), Deployment::without_ha(SERVICE_NAME))
    }

    /// Creates a fixture for an election between `id1` and `id2`, with no source.
    pub fn with_two_instances() -> Self {
        Self::new(
            Admin::new_empty(),
            Deployment::with_election(SERVICE_NAME, ZooKeeper::get_shared(), 2),
        )
    }

    /// Configures `deployment` to write to `admin`.
    pub fn new(admin: Admin, deployment: Deployment) -> Self {
        Self { deployment: deployment.with_settings(admin.usersync_settings()), admin }
    }

    /// Adds `settings`, whose keys omit the prefix `ranger.usersync.`.
    pub fn with_settings(mut self, settings: &[(&str, &str)]) -> Self {
        let settings =
            settings.iter().map(|(key, value)| (format!("ranger.usersync.{key}"), value));
        self.deployment = self.deployment.with_settings(settings);
        self
    }

    /// Selects the file source, with `content` in `users.csv`.
    pub fn with_user_file(self, content: &str) -> Self {
        self.write_user_file(content);
        self.with_settings(&[
            ("source.impl.class", FILE_SOURCE_CLASS),
            ("filesource.file", "users.csv"),
        ])
    }

    /// Selects the LDAP source, with all users and groups of `slapd`.
    pub fn with_directory(self, slapd: &Slapd) -> Self {
        self.with_qualified_settings(slapd.settings())
    }

    /// Adds `settings`, whose keys are fully qualified.
    pub fn with_qualified_settings(self, settings: Vec<(String, String)>) -> Self {
        Self { deployment: self.deployment.with_settings(settings), ..self }
    }

    /// Replaces `users.csv` atomically.
    pub fn write_user_file(&self, content: &str) {
        self.write_file("users.csv", content);
    }

    /// Replaces `file_name` in the deployment's directory atomically.
    pub fn write_file(&self, file_name: &str, content: impl AsRef<[u8]>) {
        let temporary_path = self.deployment.dir().join("temporary");
        fs::write(&temporary_path, content).unwrap();
        fs::rename(temporary_path, self.deployment.dir().join(file_name)).unwrap();
    }

    /// Runs `usersync` as `id1` with `arguments`, and waits for it to exit.
    #[track_caller]
    pub fn run_usersync(&self, arguments: &[&str]) -> Output {
        self.deployment.run_program("usersync", arguments, "id1")
    }

    /// Runs `usersync plan`, which must succeed, and returns its JSON report.
    #[track_caller]
    pub fn run_plan(&self) -> Value {
        self.run_usersync(&["plan", "--format", "json"]).expect_exit_code(0).parse_json()
    }

    /// Runs `usersync once`, which must succeed, and returns its JSON report.
    #[track_caller]
    pub fn run_cycle(&self) -> Value {
        self.run_usersync(&["once", "--format", "json"]).expect_exit_code(0).parse_json()
    }

    /// Runs `usersync once`, which must fail without a write, and returns its standard output.
    #[track_caller]
    pub fn run_failing_cycle(&self) -> String {
        let initial_write_count = self.admin.journal().list_writes().len();
        let output = self.run_usersync(&["once"]).expect_exit_code(1);
        assert_eq!(self.admin.journal().list_writes().len(), initial_write_count, "{output}");
        output.stdout
    }

    /// Starts the instance `id`, and waits until it logs the result of its first cycle.
    #[track_caller]
    pub fn start_leader(&self, id: &str) -> Instance {
        let instance = self.deployment.start_daemon("usersync", id);
        instance.wait_for_log(" cycle ");
        instance
    }

    /// Asserts that another cycle writes nothing but an audit record.
    #[track_caller]
    pub fn assert_converged(&self) {
        let initial_change_count = self.list_changes().len();
        self.run_cycle();
        assert_eq!(self.list_changes()[initial_change_count..], [""; 0]);
    }

    /// Returns the path and body of each write request in the journal, excluding audit records.
    pub fn list_changes(&self) -> Vec<String> {
        let writes = self.admin.journal().list_writes().into_iter();
        // The journal lists a request before its body has arrived, so the body may not be JSON yet.
        writes
            .filter(|write| !is_audit_record(write))
            .map(|write| format!("{} {}", write.path, String::from_utf8_lossy(&write.body)))
            .collect()
    }

    /// Formats each user in Admin as `user:group,group`. A hidden name has the prefix `-`.
    pub fn format_users(&self) -> String {
        let dump = self.admin.dump_users_and_groups();
        let format_name = |name: &str, row: &Value| {
            format!("{}{name}", if row["visible"] == 0 { "-" } else { "" })
        };
        let mut groups_by_user = BTreeMap::<&str, Vec<String>>::new();
        for (name, group) in dump["groups"].as_object().unwrap() {
            for member in group["members"].as_array().unwrap() {
                let groups = groups_by_user.entry(member.as_str().unwrap()).or_default();
                groups.push(format_name(name, group));
            }
        }
        let format_user = |(name, user): (&String, &Value)| {
            let groups = groups_by_user.remove(&**name).unwrap_or_default();
            format!("{}:{}", format_name(name, user), groups.join(","))
        };
        dump["users"].as_object().unwrap().iter().map(format_user).collect::<Vec<_>>().join(" ")
    }

    /// Waits until [`format_users`](Self::format_users) returns `expected`.
    #[track_caller]
    pub fn wait_for_users(&self, expected: &str) {
        let mut actual = PrintOnPanic(String::new());
        wait_until(&format!("Admin has {expected}"), || {
            actual.0 = self.format_users();
            actual.0 == expected
        });
    }

    /// Returns the number of members of `group` in Admin.
    pub fn count_members(&self, group: &str) -> usize {
        let members_by_group = self.admin.get_json("/service/xusers/ugsync/groupusers");
        members_by_group[group].as_array().map_or(0, Vec::len)
    }

    /// Returns the row of the user `name` in Admin.
    pub fn get_user(&self, name: &str) -> Value {
        self.admin.get_json(&format!("/service/xusers/users/userName/{name}"))
    }

    /// Overwrites `fields` in the row of the user `name`, as a manual edit does.
    pub fn edit_user(&self, name: &str, fields: Value) {
        let mut row = self.get_user(name);
        row.as_object_mut().unwrap().remove("password");
        row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.admin.post_json("/service/xusers/ugsync/users", &json!({"vXUsers": [row]}));
    }
}

/// Prints the last result of `format_users` when dropped during a panic.
struct PrintOnPanic(String);

impl Drop for PrintOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Admin has {}", self.0);
        }
    }
}

/// Whether `request` posts the audit record, which is the last write of a cycle.
pub fn is_audit_record(request: &JournalEntry) -> bool {
    request.path.contains("auditinfo")
}

/// Builds the LDIF of a directory in which `ann` and `bo` are in `ops`, and `bo` is in `dev`.
pub fn build_small_directory_ldif() -> String {
    [
        BASE_LDIF,
        &build_person_ldif("ann"),
        &build_person_ldif("bo"),
        &build_group_ldif("ops", ["ann", "bo"]),
        &build_group_ldif("dev", ["bo"]),
    ]
    .concat()
}

/// Builds the LDIF of a directory with `user_count` users, each in five groups. Users and groups
/// are both named `team0`, `team1` and so on.
pub fn build_large_directory_ldif(user_count: usize) -> String {
    [BASE_LDIF, &build_population_ldif("team", user_count)].concat()
}

/// Builds a user file with `user_count` users named `PREFIX0`, `PREFIX1` and so on, each in
/// `groups`.
pub fn build_user_file(prefix: &str, user_count: usize, groups: &str) -> String {
    (0..user_count).map(|index| format!("{prefix}{index},{groups}\n")).collect()
}

/// Waits until `last_error` in `/status` contains `text`.
#[track_caller]
pub fn wait_for_error(instance: &Instance, text: &str) {
    instance.wait_for_status(&format!("reports {text:?}"), |status| {
        status["last_error"]["message"].as_str().is_some_and(|message| message.contains(text))
    });
}

/// Waits until `last_error` in `/status` is null.
#[track_caller]
pub fn wait_for_recovery(instance: &Instance) {
    instance.wait_for_status("has no error", |status| status["last_error"].is_null());
}

/// Asserts that `text` contains `substring`.
#[track_caller]
pub fn assert_contains(text: impl ToString, substring: &str) {
    let text = text.to_string();
    assert!(text.contains(substring), "expected {substring:?} in:\n{text}");
}
