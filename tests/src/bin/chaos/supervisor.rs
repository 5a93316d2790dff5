//! The supervisor of one host, which restarts its instance after an exit.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ha_tests::{Deployment, Host, Instance, Process, Signal};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::sandbox::run_checked;

const RESTART_DELAY: Duration = Duration::from_millis(500);

pub struct Supervisor {
    pub id: String,
    pub host: Host,
    deployment: Deployment,
    start_command: Command,
    /// The command that runs after each exit, like systemd's `ExecStopPost`.
    release_command: Option<Command>,
    log_pipe: PathBuf,
    log_reader: Process,
    state: Mutex<SupervisorState>,
}

#[derive(Default)]
struct SupervisorState {
    instance: Option<Arc<Instance>>,
    exited_at: Option<Instant>,
    is_powered_off: bool,
    start_count: u32,
    /// Retained, because dropping an `Instance` would kill its remaining processes, which the
    /// program under test must do itself.
    exited_instances: Vec<Arc<Instance>>,
    release_processes: Vec<Process>,
}

impl Supervisor {
    pub fn new(
        deployment: &Deployment,
        id: &str,
        host: Host,
        start_command: Command,
        runs_release: bool,
        log_path: &Path,
    ) -> Self {
        let mount_arguments = ["-t", "tmpfs", "-o", "size=64k,mode=700", "runtime"];
        run_checked(
            Command::new("mount").args(mount_arguments).arg(deployment.ensure_runtime_dir(id)),
        );
        let log_pipe = deployment.dir().join(format!("{id}.pipe"));
        nix::unistd::mkfifo(&log_pipe, Mode::S_IRWXU).expect("create a log pipe");
        // `grep` drops the empty lines with which `block_log` fills the pipe.
        let log_reader_script = r#"exec grep --text --line-buffered . <>"$0" >>"$1""#;
        let log_reader = Process::spawn_command(
            Command::new("sh").args(["-c", log_reader_script]).arg(&log_pipe).arg(log_path),
        );
        let release_command =
            runs_release.then(|| deployment.build_command("hactl", &["release"], id));
        let (id, deployment, state) = (id.to_owned(), deployment.clone(), Mutex::default());
        Self { id, host, deployment, start_command, release_command, log_pipe, log_reader, state }
    }

    /// Wraps `command` to run on this host, with its output redirected to the log pipe.
    fn wrap_command(&self, command: &Command) -> Command {
        let mut wrapped_command = self.host.build_command("sh");
        wrapped_command.args(["-c", r#"exec "$@" >"$0" 2>&1"#]).arg(&self.log_pipe);
        wrapped_command
            .arg(command.get_program())
            .args(command.get_args())
            .current_dir(self.deployment.dir());
        wrapped_command
    }

    pub fn restart_if_exited(&self) {
        let mut state = self.state.lock().unwrap();
        if state.is_powered_off {
            return;
        }
        if let Some(exited_instance) =
            state.instance.take_if(|instance| instance.exit_status().is_some())
        {
            state.exited_instances.push(exited_instance);
            state.release_processes.extend(
                self.release_command
                    .iter()
                    .map(|command| Process::spawn_command(&mut self.wrap_command(command))),
            );
            state.exited_at = Some(Instant::now());
        }
        if state.instance.is_none()
            && state.exited_at.is_none_or(|exited_at| exited_at.elapsed() >= RESTART_DELAY)
        {
            state.instance = Some(
                self.deployment
                    .spawn_instance(&mut self.wrap_command(&self.start_command), &self.id)
                    .into(),
            );
            state.start_count += 1;
        }
    }

    pub fn instance(&self) -> Option<Arc<Instance>> {
        self.state.lock().unwrap().instance.clone()
    }

    pub fn start_count(&self) -> u32 {
        self.state.lock().unwrap().start_count
    }

    /// The PIDs of the guard, the worker, and then the processes of the work.
    pub fn list_pids(&self) -> Vec<u32> {
        self.instance().map_or(Vec::new(), |instance| instance.list_process_tree())
    }

    pub fn power_off(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_powered_off = true;
        if let Some(instance) = state.instance.take() {
            instance.kill_all();
        }
    }

    pub fn power_on(&self) {
        self.state.lock().unwrap().is_powered_off = false;
    }

    /// Kills the processes that exited instances have left running.
    pub fn kill_orphaned_processes(&self) {
        let mut state = self.state.lock().unwrap();
        state.exited_instances.clear();
        state.release_processes.clear();
    }

    /// Fills the log pipe and stops its reader. Returns a closure that reverts the fault.
    pub fn block_log(&self) -> impl FnOnce() {
        self.log_reader.send_signal(Signal::SIGSTOP);
        let mut open_options = File::options();
        open_options.write(true).custom_flags(OFlag::O_NONBLOCK.bits());
        let mut pipe = open_options.open(&self.log_pipe).expect("open a log pipe");
        for chunk_size in [4096, 1] {
            while pipe.write(&vec![b'\n'; chunk_size]).is_ok() {}
        }
        || self.log_reader.send_signal(Signal::SIGCONT)
    }

    /// Fills the runtime directory's file system. Returns a closure that reverts the fault.
    pub fn fill_runtime_dir(&self) -> impl FnOnce() {
        let padding_path = self.deployment.ensure_runtime_dir(&self.id).join("filler");
        fs::write(&padding_path, vec![0; 1 << 20])
            .expect_err("the write fails because the runtime directory is full");
        || fs::remove_file(padding_path).expect("remove the padding file")
    }

    /// Remounts the runtime directory read-only. Returns a closure that reverts the fault.
    pub fn make_runtime_dir_read_only(&self) -> impl FnOnce() {
        let runtime_dir = self.deployment.ensure_runtime_dir(&self.id);
        run_checked(
            Command::new("mount").args(["-o", "bind,ro"]).args([&runtime_dir, &runtime_dir]),
        );
        || run_checked(Command::new("umount").arg("--lazy").arg(runtime_dir))
    }
}
