//! One ZooKeeper server: its configuration, data directory and JVM process.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::cleanup::create_temp_dir;
use crate::host::Host;
use crate::ports::allocate_port;
use crate::process::Process;

/// The manifest of Debian's `zookeeper.jar` lists all its dependencies except a logger and the
/// Netty jars that TLS requires.
const DEBIAN_JARS: [&str; 4] = [
    "/usr/share/java/zookeeper.jar",
    "/usr/share/java/slf4j-simple.jar",
    "/usr/share/java/netty-codec.jar",
    "/usr/share/java/netty-transport-native-unix-common.jar",
];

const INSTALL_INSTRUCTIONS: &str = "On Debian or Ubuntu, run `make setup` or `apt-get install \
    --no-install-recommends libzookeeper-java default-jre-headless`. Elsewhere, install Java 11 or \
    later, unpack Apache ZooKeeper 3.8 or later, and set ZOOKEEPER_CLASSPATH='<directory>/lib/*'.";

/// Tuned for a fast start and low CPU usage rather than for throughput.
const JVM_FLAGS: [&str; 8] = [
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dznode.container.checkIntervalMs=1000",
];

/// The duration of `initLimit` and `syncLimit` for any `tickTime`. It is long enough that high load
/// does not break the quorum.
const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// The server's class path, or the name of the software that is not installed.
static CLASSPATH: LazyLock<Result<String, &str>> = LazyLock::new(|| {
    let search_path = env::var_os("PATH").unwrap_or_default();
    if !env::split_paths(&search_path).any(|dir| dir.join("java").is_file()) {
        return Err("Java");
    }
    let has_debian_jars = DEBIAN_JARS.iter().all(|jar| Path::new(jar).is_file());
    let class_path_override = env::var("ZOOKEEPER_CLASSPATH").ok().filter(|jars| !jars.is_empty());
    class_path_override.or(has_debian_jars.then(|| DEBIAN_JARS.join(":"))).ok_or("ZooKeeper")
});

/// The host and ports of one server.
pub(super) struct ServerAddress {
    host: Host,
    client_port: u16,
    quorum_port: u16,
    election_port: u16,
}

impl ServerAddress {
    pub(super) fn allocate_on_host(host: Host) -> Self {
        Self {
            host,
            client_port: allocate_port(),
            quorum_port: allocate_port(),
            election_port: allocate_port(),
        }
    }
}

/// Whether the server calls `fsync` before it acknowledges a transaction (`forceSync`).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    PageCache,
    Fsync,
}

pub(super) struct ZooKeeperServer {
    index: usize,
    host: Host,
    port: u16,
    process: Mutex<Option<Process>>,
    dir: TempDir,
    /// JVM options in addition to `JVM_FLAGS`.
    jvm_flags: Vec<String>,
}

impl ZooKeeperServer {
    pub(super) fn new(
        index: usize,
        ensemble: &[ServerAddress],
        tick: Duration,
        durability: Durability,
    ) -> Self {
        let force_sync = if durability == Durability::Fsync { "yes" } else { "no" };
        let dir = create_temp_dir();
        let port = ensemble[index].client_port;
        let host = ensemble[index].host.clone();
        let tick_ms = tick.as_millis();
        let peer_timeout_ticks = PEER_TIMEOUT.as_millis().div_ceil(tick_ms);
        let mut settings = format!(
            "dataDir={}\nclientPortAddress={}\nclientPort={port}\n\
             tickTime={tick_ms}\ninitLimit={peer_timeout_ticks}\nsyncLimit={peer_timeout_ticks}\n\
             maxSessionTimeout=120000\nmaxClientCnxns=0\npreAllocSize=1024\nforceSync={force_sync}\n\
             admin.enableServer=false\n4lw.commands.whitelist=*\n",
            dir.path().join("data").display(),
            host.ip,
        );
        if ensemble.len() > 1 {
            for (server_id, ServerAddress { host, quorum_port, election_port, .. }) in
                (1..).zip(ensemble)
            {
                settings +=
                    &format!("server.{server_id}={}:{quorum_port}:{election_port}\n", host.ip);
            }
        }
        fs::write(dir.path().join("zoo.cfg"), settings).expect("write zoo.cfg");
        let server =
            Self { index, host, port, process: Mutex::default(), dir, jvm_flags: Vec::new() };
        server.reset_data_dir();
        server
    }

    /// Appends `config_lines` to `zoo.cfg`, and `jvm_flags` to the JVM options.
    pub(super) fn extend_config(&mut self, config_lines: &str, jvm_flags: &[String]) {
        let file = fs::File::options().append(true).open(self.dir.path().join("zoo.cfg"));
        file.and_then(|mut file| file.write_all(config_lines.as_bytes()))
            .expect("append to zoo.cfg");
        self.jvm_flags.extend_from_slice(jvm_flags);
    }

    pub(super) fn address(&self) -> SocketAddr {
        (self.host.ip, self.port).into()
    }

    /// Recreates the data directory with only the `myid` file.
    pub(super) fn reset_data_dir(&self) {
        let data_dir = self.dir.path().join("data");
        let _ = fs::remove_dir_all(&data_dir);
        fs::create_dir(&data_dir).expect("create ZooKeeper's data directory");
        fs::write(data_dir.join("myid"), (self.index + 1).to_string()).expect("write myid");
    }

    pub(super) fn start_process(&self) {
        let classpath = CLASSPATH.as_ref().unwrap_or_else(|missing_software| {
            panic!("{missing_software} is not installed. {INSTALL_INSTRUCTIONS}")
        });
        let mut java = self.host.build_command("java");
        java.args(JVM_FLAGS).args(&self.jvm_flags).args(["-cp", classpath]);
        java.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
        java.arg(self.dir.path().join("zoo.cfg"));
        let process =
            Process::spawn_with_label(format!("ZooKeeper server {}", self.index), &mut java);
        *self.process.lock().unwrap() = Some(process);
    }

    pub(super) fn is_started(&self) -> bool {
        self.process.lock().unwrap().is_some()
    }

    pub(super) fn wait_until_serving(&self) {
        self.with_process(|process| process.wait_for_value("serves clients", || self.fetch_mode()));
    }

    pub(super) fn send_signal(&self, signal: Signal) {
        self.with_process(|process| process.send_signal(signal));
    }

    /// Sends `signal` and waits for the process to exit. SIGCONT comes first, because a stopped
    /// process does not handle SIGTERM.
    pub(super) fn stop_process(&self, signal: Signal) {
        if let Some(process) = self.process.lock().unwrap().take() {
            process.send_signal(Signal::SIGCONT);
            process.send_signal(signal);
            process.wait_for_exit();
        }
    }

    /// Returns `leader`, `follower` or `standalone`, or `None` if the server is not serving
    /// clients.
    pub(super) fn fetch_mode(&self) -> Option<String> {
        self.send_command("srvr")?
            .lines()
            .find_map(|line| line.strip_prefix("Mode: "))
            .map(str::to_owned)
    }

    pub(super) fn send_command(&self, command: &str) -> Option<String> {
        let mut stream = TcpStream::connect(self.address()).ok()?;
        // A starting server may accept a connection and never respond.
        stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        stream.write_all(command.as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        Some(response)
    }

    fn with_process<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        action(self.process.lock().unwrap().as_ref().expect("the ZooKeeper server is running"))
    }
}
