//! Child processes whose output is captured, and which are killed when their handle is dropped.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{env, fmt, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;
use serde_json::Value;
use tempfile::TempDir;

use crate::cleanup::{ProcessGroupRegistration, create_temp_dir};
use crate::wait::{wait_for_value, wait_until};

/// The number of trailing output lines that a failing test prints for each process.
const LOG_TAIL_LINE_COUNT: usize = 80;

/// Returns the path of the workspace binary or example `name`, from the same Cargo profile as the
/// running executable.
#[track_caller]
pub fn locate_program(name: &str) -> PathBuf {
    let current_executable = env::current_exe().expect("the path of this executable");
    let executable_dir = current_executable.parent().expect("an executable is in a directory");
    let profile_dir = if executable_dir.ends_with("deps") {
        executable_dir.parent().unwrap_or(executable_dir)
    } else {
        executable_dir
    };
    let candidate_paths = [profile_dir.join(name), profile_dir.join("examples").join(name)];
    candidate_paths.into_iter().find(|path| path.is_file()).unwrap_or_else(|| {
        panic!("{name} is not in {profile_dir:?}: run `cargo build --workspace --bins --examples`")
    })
}

/// Runs `command` until it exits, and returns its output.
#[track_caller]
pub fn run_to_completion(command: &mut Command) -> Output {
    Process::spawn_command(command).wait_for_output()
}

/// Runs a setup tool, and panics unless it succeeds. There is no timeout, because loading a large
/// database can take longer than `WAIT_TIMEOUT`.
#[track_caller]
pub(crate) fn run_setup_command(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run `make setup`"));
    let combined_output =
        String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {combined_output}");
}

/// Whether the process `pid` exists and is not a zombie.
pub fn is_running(pid: u32) -> bool {
    ProcessInfo::from_pid(pid).is_some()
}

/// The output and exit code of a finished command.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that the exit code is `expected_code`, and prints all output if it is not.
    #[track_caller]
    pub fn expect_exit_code(self, expected_code: i32) -> Self {
        assert!(
            self.exit_code == Some(expected_code),
            "expected exit status {expected_code}, but got {self}"
        );
        self
    }

    /// Parses standard output as JSON, and panics if it is invalid.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("the output is not JSON ({error}): {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}\n-- stdout\n{}-- stderr\n{}", self.exit_code, self.stdout, self.stderr)
    }
}

/// A running command in its own process group. Dropping it kills the command and its descendants,
/// and prints the last lines of its output if the test is panicking.
pub struct Process {
    label: String,
    pid: u32,
    child: Mutex<Child>,
    /// Every descendant found so far. An orphan can no longer be found through its parent PID.
    known_descendants: Mutex<BTreeSet<ProcessInfo>>,
    log_dir: TempDir,
    _registration: ProcessGroupRegistration,
}

impl Process {
    /// Starts `command` with no standard input and its output redirected to files.
    #[track_caller]
    pub fn spawn_command(command: &mut Command) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        Self::spawn_with_label(program.display().to_string(), command)
    }

    /// Like [`spawn_command`](Self::spawn_command), but failure messages call the process `label`.
    #[track_caller]
    pub(crate) fn spawn_with_label(label: String, command: &mut Command) -> Self {
        let log_dir = create_temp_dir();
        let create_log = |name| File::create(log_dir.path().join(name)).expect("create a log file");
        command
            .stdin(Stdio::null())
            .stdout(create_log("stdout"))
            .stderr(create_log("stderr"))
            .process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        let pid = child.id();
        let _registration = ProcessGroupRegistration::new(pid);
        Self {
            label,
            pid,
            child: Mutex::new(child),
            known_descendants: Mutex::default(),
            log_dir,
            _registration,
        }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns the PIDs of the running child processes, in start order.
    pub fn list_child_pids(&self) -> Vec<u32> {
        let descendants = self.scan_descendants().into_iter();
        descendants
            .filter(|process_info| process_info.parent_pid == self.pid)
            .map(|process_info| process_info.pid)
            .collect()
    }

    /// Returns this process's PID, followed by those of its running descendants.
    pub fn list_process_tree(&self) -> Vec<u32> {
        [self.pid]
            .into_iter()
            .chain(self.scan_descendants().iter().map(|process_info| process_info.pid))
            .collect()
    }

    /// Sends `signal` to this process only.
    #[track_caller]
    pub fn send_signal(&self, signal: Signal) {
        assert!(self.exit_status().is_none(), "{} has already exited", self.label);
        // Record the descendants before the signal can orphan them.
        self.scan_descendants();
        send_signal(self.pid, signal);
    }

    /// Returns the exit status, or `None` while the process is running.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("poll a child's exit status")
    }

    /// Waits until the process exits.
    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        wait_for_value(&format!("{} exits", self.label), || self.exit_status())
    }

    /// Waits until the process exits, and returns its output.
    #[track_caller]
    pub fn wait_for_output(&self) -> Output {
        Output {
            exit_code: self.wait_for_exit().code(),
            stdout: self.read_stdout(),
            stderr: self.read_log(),
        }
    }

    /// Sends SIGTERM and waits until the process exits.
    #[track_caller]
    pub fn terminate_and_wait(&self) -> ExitStatus {
        self.send_signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    /// Returns the standard output written so far.
    pub fn read_stdout(&self) -> String {
        self.read_log_file("stdout")
    }

    /// Returns the standard error written so far.
    pub fn read_log(&self) -> String {
        self.read_log_file("stderr")
    }

    /// Waits until standard error contains `expected_text`.
    #[track_caller]
    pub fn wait_for_log(&self, expected_text: &str) {
        self.wait_for_value(&format!("logs {expected_text:?}"), || {
            self.read_log().contains(expected_text).then_some(())
        });
    }

    /// Polls `probe` until it returns a value. Panics without waiting for the timeout if the
    /// process has exited.
    #[track_caller]
    pub(crate) fn wait_for_value<T>(
        &self,
        description: &str,
        mut probe: impl FnMut() -> Option<T>,
    ) -> T {
        let description = format!("{} {description}", self.label);
        let probe_result = wait_for_value(&description, || {
            // Read before probing, so that the probe observes all output of an exited process.
            let exit_status = self.exit_status();
            probe().map(Ok).or(exit_status.map(Err))
        });
        match probe_result {
            Ok(value) => value,
            Err(exit_status) => {
                panic!("waited until {description}, but it exited with {exit_status}")
            }
        }
    }

    /// Kills the process and all its descendants, which simulates a host failure. Every process
    /// receives SIGSTOP first, so that no process can react to the exit of another.
    pub fn kill_all(&self) {
        self.scan_descendants();
        let pids = self.list_known_running_pids();
        // Descendants come first, because the kernel sends SIGCONT to a stopped process group when
        // it is orphaned.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for &pid in &pids {
                let _ = kill(as_pid(pid), signal);
            }
        }
        let _ = killpg(as_pid(self.pid), Signal::SIGKILL);
        let _ = self.child.lock().unwrap().wait();
        wait_until("the killed processes have exited", || {
            self.list_known_running_pids().is_empty()
        });
    }

    /// Returns the PIDs of the known descendants that still run, followed by this process's PID if
    /// it still runs.
    fn list_known_running_pids(&self) -> Vec<u32> {
        let descendants = self.known_descendants.lock().unwrap().clone().into_iter();
        let mut pids: Vec<u32> = descendants
            .filter(ProcessInfo::is_alive)
            .map(|process_info| process_info.pid)
            .collect();
        if self.exit_status().is_none() {
            pids.push(self.pid);
        }
        pids
    }

    /// Finds the running descendants, and adds them to `known_descendants`.
    fn scan_descendants(&self) -> Vec<ProcessInfo> {
        let all_processes = ProcessInfo::list_all();
        let mut pending_pids = self.list_known_running_pids();
        let mut descendants = BTreeSet::new();
        while let Some(parent_pid) = pending_pids.pop() {
            for &child in
                all_processes.iter().filter(|process_info| process_info.parent_pid == parent_pid)
            {
                if descendants.insert(child) {
                    pending_pids.push(child.pid);
                }
            }
        }
        self.known_descendants.lock().unwrap().extend(&descendants);
        descendants.into_iter().collect()
    }

    fn read_log_file(&self, file_name: &str) -> String {
        let bytes = fs::read(self.log_dir.path().join(file_name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let output = self.read_stdout() + &self.read_log();
            let lines: Vec<&str> = output.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..].join("\n");
            let exit_description =
                self.exit_status().map_or("running".into(), |status| status.to_string());
            eprintln!("---- {} (pid {}, {exit_description})\n{tail}", self.label, self.pid);
        }
        self.kill_all();
    }
}

/// Sends `signal` to `pid`, and panics if that process does not exist.
#[track_caller]
pub fn send_signal(pid: u32, signal: Signal) {
    kill(as_pid(pid), signal).unwrap_or_else(|error| panic!("send {signal} to {pid}: {error}"));
}

fn as_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.cast_signed())
}

/// A running process. `start_time` distinguishes it from a later process that reuses the PID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessInfo {
    start_time: u64,
    pid: u32,
    parent_pid: u32,
}

impl ProcessInfo {
    /// Returns `None` if the process does not exist, or is a zombie or dead.
    fn from_pid(pid: u32) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        let process_info =
            Self { start_time: stat.starttime, pid, parent_pid: stat.ppid.cast_unsigned() };
        (!matches!(stat.state, 'Z' | 'X')).then_some(process_info)
    }

    fn list_all() -> Vec<Self> {
        let processes = procfs::process::all_processes().expect("read /proc").flatten();
        processes.filter_map(|process| Self::from_pid(process.pid.cast_unsigned())).collect()
    }

    fn is_alive(&self) -> bool {
        Self::from_pid(self.pid)
            .is_some_and(|current_info| current_info.start_time == self.start_time)
    }
}
