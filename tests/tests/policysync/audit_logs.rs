//! Tests of the command and the shipped settings of `ranger-ha-audit.service`, with real rclone.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use ha_tests::{
    Deployment, Output, Process, Signal, ZooKeeper, allocate_port, run_to_completion,
    wait_for_single_active, wait_until,
};

const REPOSITORY_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const HDFS_LOG: &str = "hdfs/20300101/hdfs_ranger_audit_a.log";
const HIVE_LOG: &str = "hiveServer2/20300101/hive ü_ranger_audit_b.log";
const LARGE_LOG: &str = "hdfs/20300101/large.log";

/// File contents by relative path.
type FileContents = BTreeMap<String, String>;

/// A source directory with two log files, a sibling target directory, and the unit's environment.
struct AuditCopyFixture {
    deployment: Deployment,
    environment: BTreeMap<String, String>,
}

impl AuditCopyFixture {
    fn new() -> Self {
        let shipped_environment =
            fs::read_to_string(format!("{REPOSITORY_ROOT}/conf/settings/exec/audit.env")).unwrap();
        let variables = shipped_environment
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once('='));
        let environment = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let deployment = Deployment::with_election("audit", ZooKeeper::get_shared(), 2)
            .with_ha_setting("drain.ms", 100);
        let deployment = deployment
            .with_config_file(format!("{REPOSITORY_ROOT}/conf/settings/exec/audit.properties"));
        let fixture = Self { deployment, environment };
        fixture.append_to_log(HDFS_LOG, "one\n");
        fixture.append_to_log(HIVE_LOG, "two\n");
        // A retry could mask a failure of the first attempt.
        fixture.with_environment(&[
            ("RCLONE_RETRIES", "1"),
            ("SOURCE", "source"),
            ("TARGET", "target"),
            ("TRASH", "trash"),
        ])
    }

    fn with_environment(mut self, variables: &[(&str, &str)]) -> Self {
        self.environment.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    fn resolve_path(&self, path: &str) -> PathBuf {
        self.deployment.dir().join(path)
    }

    fn append_to_log(&self, log_path: &str, text: &str) {
        let path = self.resolve_path("source").join(log_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    /// Returns the arguments in the unit's `ExecStart` that follow `hactl exec $OPTIONS`.
    fn read_exec_args(&self) -> Vec<String> {
        let unit =
            fs::read_to_string(format!("{REPOSITORY_ROOT}/conf/systemd/ranger-ha-audit.service"))
                .unwrap();
        let line =
            unit.lines().find_map(|line| line.strip_prefix("ExecStart=hactl exec $OPTIONS "));
        let line = line.unwrap().replace("$SCHEDULE", &self.environment["SCHEDULE"]);
        let resolve_conf_path = |arg: &str| {
            arg.replace("/etc/ranger-ha-exec", &format!("{REPOSITORY_ROOT}/conf/settings/exec"))
        };
        line.split(' ').map(resolve_conf_path).collect()
    }

    fn build_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.deployment.dir()).envs(&self.environment);
        command
    }

    /// Runs the copy command once, without `hactl exec` and its election.
    fn run_once(&self) -> Output {
        let args = self.read_exec_args();
        let command = args.split(|arg| arg == "--").nth(1).unwrap();
        run_to_completion(self.build_command(&command[0]).args(&command[1..]))
    }

    /// Reads all files under `location`, an rclone path.
    fn read_files(&self, location: &str) -> FileContents {
        let run_rclone =
            |args: &[&str]| run_to_completion(self.build_command("rclone").args(args)).stdout;
        let file_names = run_rclone(&["lsf", "--recursive", "--files-only", location]);
        file_names
            .lines()
            .map(|name| (name.into(), run_rclone(&["cat", &format!("{location}/{name}")])))
            .collect()
    }

    /// Kills the leader during a copy, and asserts that its successor immediately completes the
    /// copy.
    fn assert_failover_completes_copy(mut self) {
        self.append_to_log(LARGE_LOG, &"an event\n".repeat(100_000));
        self = self.with_environment(&[("SCHEDULE", "--every 1h"), ("RCLONE_VERBOSE", "1")]);
        let start_instance = |id, overrides: &[(&str, &str)]| {
            let mut hactl = self.deployment.build_command("hactl", &["exec"], id);
            hactl
                .args(self.read_exec_args())
                .envs(&self.environment)
                .envs(overrides.iter().copied());
            self.deployment.spawn_instance(&mut hactl, id)
        };
        // Concurrent transfers share the bandwidth limit, so `LARGE_LOG` could starve the transfers
        // of the small files.
        let throttling_variables = [
            ("BANDWIDTH", "1k"),
            ("RCLONE_TRANSFERS", "1"),
            ("RCLONE_CHECK_FIRST", "true"),
            ("RCLONE_ORDER_BY", "size"),
            ("RCLONE_STATS", "200ms"),
        ];
        let slow_instance = start_instance("id1", &throttling_variables);
        // rclone's statistics list each transfer in progress, whether or not another transfer has
        // completed.
        slow_instance.wait_for_log(&format!("{LARGE_LOG}:"));
        assert!(
            slow_instance.read_log().contains("Copied (new)"),
            "no small file was copied: {}",
            slow_instance.read_log()
        );
        let instances = [slow_instance, start_instance("id2", &[("BANDWIDTH", "off")])];
        assert_eq!(wait_for_single_active(&instances), 0);
        let leader_pids = instances[0].list_process_tree();
        assert!(
            leader_pids.len() >= 4,
            "rclone finished despite the bandwidth limit: {}",
            instances[0].read_log()
        );

        instances[0].signal_worker(Signal::SIGKILL);
        instances[1].wait_for_state("ACTIVE");
        assert!(
            !leader_pids[1..].iter().any(|&pid| ha_tests::is_running(pid)),
            "a process of the previous leader is still running"
        );
        instances[1].wait_for_status("has copied", |status| !status["last_success"].is_null());
        let target_location = &self.environment["TARGET"];
        let drop_partial_files = |mut files: FileContents| {
            files.retain(|name, _| !name.ends_with(".partial"));
            files
        };
        assert!(drop_partial_files(self.read_files(target_location)) == self.read_files("source"));

        self.append_to_log(HDFS_LOG, "more\n");
        self.deployment.run_program("hactl", &["sync"], "id1").expect_exit_code(0);
        assert_eq!(self.read_files(target_location)[HDFS_LOG], "one\nmore\n");
    }
}

#[test]
fn a_copy_to_a_directory_completes_after_a_failover() {
    AuditCopyFixture::new().assert_failover_completes_copy();
}

#[test]
fn a_copy_to_an_s3_bucket_completes_after_a_failover() {
    let port = allocate_port();
    let endpoint = format!("http://127.0.0.1:{port}");
    let fixture = AuditCopyFixture::new().with_environment(&[
        ("TARGET", "archive:logs/site-a"),
        ("RCLONE_CONFIG_ARCHIVE_TYPE", "s3"),
        ("RCLONE_CONFIG_ARCHIVE_PROVIDER", "Other"),
        ("RCLONE_CONFIG_ARCHIVE_ENDPOINT", &endpoint),
        ("RCLONE_CONFIG_ARCHIVE_ACCESS_KEY_ID", "test"),
        ("RCLONE_CONFIG_ARCHIVE_SECRET_ACCESS_KEY", "test-only"),
        ("AWS_CA_BUNDLE", ""),
    ]);
    let settings = format!(
        "s3proxy.endpoint={endpoint}\ns3proxy.authorization=aws-v2-or-v4\ns3proxy.identity=test\n\
         s3proxy.credential=test-only\njclouds.provider=transient\njclouds.identity=a\njclouds.credential=b\n"
    );
    fs::write(fixture.resolve_path("s3.properties"), settings).unwrap();
    let jar_path = format!("{REPOSITORY_ROOT}/target/java/s3proxy.jar");
    let args =
        ["-Xmx128m", "-XX:TieredStopAtLevel=1", "-jar", &jar_path, "--properties", "s3.properties"];
    let _server = Process::spawn_command(fixture.build_command("java").args(args));
    wait_until("the S3 server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    run_to_completion(fixture.build_command("rclone").args(["mkdir", "archive:logs"]))
        .expect_exit_code(0);
    fixture.assert_failover_completes_copy();
}

#[test]
fn deleted_files_are_kept_moved_to_the_trash_or_removed() {
    let fixture = AuditCopyFixture::new();
    fixture.run_once().expect_exit_code(0);
    fs::remove_file(fixture.resolve_path("source").join(HIVE_LOG)).unwrap();
    fixture.run_once().expect_exit_code(0);
    assert_eq!(fixture.read_files("target").len(), 2);

    fixture.append_to_log(HDFS_LOG, "more\n");
    let fixture = fixture.with_environment(&[("DELETED", "trash")]);
    fixture.run_once().expect_exit_code(0);
    assert_eq!(fixture.read_files("target"), fixture.read_files("source"));
    let trash_files = Vec::from_iter(fixture.read_files("trash").into_keys());
    assert!(trash_files.len() == 1 && trash_files[0].ends_with(HIVE_LOG), "{trash_files:?}");

    fixture.append_to_log(HIVE_LOG, "again\n");
    fs::remove_file(fixture.resolve_path("source").join(HDFS_LOG)).unwrap();
    let fixture = fixture.with_environment(&[("DELETED", "remove")]);
    fixture.run_once().expect_exit_code(0);
    assert_eq!(
        (fixture.read_files("target"), fixture.read_files("trash").len()),
        (fixture.read_files("source"), 1)
    );

    fs::remove_file(fixture.resolve_path("source").join(HIVE_LOG)).unwrap();
    assert!(fixture.run_once().expect_exit_code(1).stderr.contains("contains no files"));
    assert!(fixture.resolve_path("target").join(HIVE_LOG).exists());
}

#[test]
fn a_single_service_can_be_copied_and_checksums_detect_a_corrupt_copy() {
    let fixture =
        AuditCopyFixture::new().with_environment(&[("SERVICE", "hdfs"), ("CHECKSUMS", "off")]);
    fixture.run_once().expect_exit_code(0);
    fs::write(fixture.resolve_path("target").join(HDFS_LOG), "bad\n").unwrap();
    fixture.run_once().expect_exit_code(0);
    assert_eq!(fixture.read_files("target"), [(HDFS_LOG.into(), "bad\n".into())].into());
    let fixture = fixture.with_environment(&[("CHECKSUMS", "compare")]);
    fixture.run_once().expect_exit_code(0);
    assert_eq!(fixture.read_files("target")[HDFS_LOG], "one\n");
    assert!(
        fixture
            .with_environment(&[("CHECKSUMS", "yes")])
            .run_once()
            .expect_exit_code(1)
            .stderr
            .contains("verify, compare or off")
    );
}

#[test]
fn a_file_that_grows_during_the_copy_causes_no_error_and_is_copied_again() {
    let fixture = AuditCopyFixture::new()
        .with_environment(&[("BANDWIDTH", "400k"), ("RCLONE_BUFFER_SIZE", "0")]);
    fixture.append_to_log(HDFS_LOG, &"an event\n".repeat(50_000));
    std::thread::scope(|scope| {
        let copy_thread = scope.spawn(|| fixture.run_once());
        wait_until("the copy command exits", || {
            fixture.append_to_log(HDFS_LOG, "late\n");
            copy_thread.is_finished()
        });
        copy_thread.join().unwrap().expect_exit_code(0);
    });
    let read_log = |side: &str| fs::read(fixture.resolve_path(side).join(HDFS_LOG)).unwrap();
    assert!(
        read_log("source").starts_with(&read_log("target"))
            && read_log("source") != read_log("target")
    );
    let source_content = read_log("source");
    let target_path = fixture.resolve_path("target").join(HDFS_LOG);
    let fixture = fixture.with_environment(&[("BANDWIDTH", "off")]);
    fixture.run_once().expect_exit_code(0);
    assert!(fs::read(target_path).unwrap() == source_content);
}

#[test]
fn on_error_selects_whether_the_copy_continues_or_aborts() {
    let fixture = AuditCopyFixture::new().with_environment(&[
        ("RCLONE_ORDER_BY", "size"),
        ("RCLONE_CHECK_FIRST", "true"),
        ("RCLONE_TRANSFERS", "1"),
    ]);
    fixture.append_to_log(HIVE_LOG, &"an event\n".repeat(100_000));
    fs::create_dir_all(fixture.resolve_path("target").join(HDFS_LOG).join("conflicting directory"))
        .unwrap();
    let is_copied = |fixture: &AuditCopyFixture| {
        fs::read(fixture.resolve_path("target").join(HIVE_LOG)).ok()
            == fs::read(fixture.resolve_path("source").join(HIVE_LOG)).ok()
    };

    let fixture = fixture.with_environment(&[("ON_ERROR", "abort"), ("BANDWIDTH", "1k")]);
    assert!(fixture.run_once().expect_exit_code(1).stderr.contains("Stopping at the first error"));
    assert!(!is_copied(&fixture));
    let fixture = fixture.with_environment(&[("ON_ERROR", "continue"), ("BANDWIDTH", "off")]);
    assert_ne!(fixture.run_once().exit_code, Some(0));
    assert!(is_copied(&fixture));
}
