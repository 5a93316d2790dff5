//! Real ZooKeeper servers on loopback.

mod nodes;
mod secured;
mod server;

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use zookeeper_client::Client;

pub use self::nodes::NodeClient;
pub use self::secured::SecuredZooKeeper;
use self::server::{Durability, ServerAddress, ZooKeeperServer};
use crate::host::Host;
use crate::wait::{run_blocking, wait_for_value};

/// Sessions expire on tick boundaries, so a short `tickTime` speeds up expiry tests.
const TICK: Duration = Duration::from_millis(100);

/// A standalone server or an ensemble. Servers are indexed from 0, and grant any session timeout
/// from two ticks to two minutes.
///
/// They run Debian's jars, or the class path in `ZOOKEEPER_CLASSPATH`.
pub struct ZooKeeper {
    servers: Vec<ZooKeeperServer>,
}

impl ZooKeeper {
    /// Returns the server that all tests in this executable share. Tests must not stop it, and each
    /// must use only the znodes under a path from [`allocate_root`](Self::allocate_root).
    pub fn get_shared() -> &'static Self {
        static SHARED: LazyLock<ZooKeeper> = LazyLock::new(|| ZooKeeper::start_ensemble(1));
        &SHARED
    }

    /// Starts `server_count` servers with a `tickTime` of 100 ms, and waits until all serve
    /// clients.
    pub fn start_ensemble(server_count: usize) -> Self {
        Self::start_with_tick(server_count, TICK)
    }

    /// Like [`start_ensemble`](Self::start_ensemble), but with `tick` as the `tickTime`.
    /// ZooKeeper's sample configuration has 2 s.
    pub fn start_with_tick(server_count: usize, tick: Duration) -> Self {
        Self::start_on_hosts(&vec![Host::LOCAL; server_count], tick)
    }

    /// Starts one server on each of `hosts`, with `tick` as the `tickTime`.
    pub fn start_on_hosts(hosts: &[Host], tick: Duration) -> Self {
        Self::start_servers(hosts, tick, Durability::PageCache)
    }

    /// Starts `server_count` servers for benchmarks: `tickTime` is 2 s, and every transaction is
    /// synced to disk.
    pub fn start_with_production_config(server_count: usize) -> Self {
        Self::start_servers(
            &vec![Host::LOCAL; server_count],
            Duration::from_secs(2),
            Durability::Fsync,
        )
    }

    fn start_servers(hosts: &[Host], tick: Duration, durability: Durability) -> Self {
        let addresses: Vec<ServerAddress> =
            hosts.iter().cloned().map(ServerAddress::allocate_on_host).collect();
        let servers =
            (0..hosts.len()).map(|index| ZooKeeperServer::new(index, &addresses, tick, durability));
        let zookeeper = Self { servers: servers.collect() };
        for server in &zookeeper.servers {
            server.start_process();
        }
        zookeeper.wait_until_serving();
        zookeeper
    }

    /// The value for `zookeeper.connect`.
    pub fn connect_string(&self) -> String {
        let addresses = self.servers.iter().map(|server| server.address().to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Returns the client address of the server at `server_index`.
    pub fn get_address(&self, server_index: usize) -> SocketAddr {
        self.servers[server_index].address()
    }

    /// Returns a znode path that no other test uses. The znode is not created.
    pub fn allocate_root(&self) -> String {
        static NEXT_ROOT_NUMBER: AtomicU32 = AtomicU32::new(1);
        format!("/election-{}", NEXT_ROOT_NUMBER.fetch_add(1, Ordering::Relaxed))
    }

    /// Opens a session with the async client, for use with [`block_on`](crate::block_on).
    #[track_caller]
    pub fn connect_client(&self) -> Client {
        let connect_string = self.connect_string();
        let build_connector = || Client::connector().with_session_timeout(Duration::from_secs(30));
        wait_for_value("ZooKeeper opens a session", || {
            run_blocking(build_connector().connect(&connect_string)).ok()
        })
    }

    /// Opens a session with a blocking client for reading and writing znodes.
    #[track_caller]
    pub fn connect_node_client(&self) -> NodeClient {
        NodeClient::from(self.connect_client())
    }

    /// Waits until a server is the leader or is standalone, and returns its index.
    #[track_caller]
    pub fn wait_for_leader(&self) -> usize {
        let is_leader =
            |server: &ZooKeeperServer| server.fetch_mode().is_some_and(|mode| mode != "follower");
        wait_for_value("a ZooKeeper server is the leader", || {
            self.servers.iter().position(is_leader)
        })
    }

    /// Sends a four-letter `command`, such as `mntr` or `cons`, to the server at `server_index`.
    /// Returns `None` if there is no response.
    pub fn send_command(&self, server_index: usize, command: &str) -> Option<String> {
        self.servers[server_index].send_command(command)
    }

    /// Stops the server at `server_index` with SIGTERM.
    pub fn stop_server(&self, server_index: usize) {
        self.servers[server_index].stop_process(Signal::SIGTERM);
    }

    /// Kills the server at `server_index` with SIGKILL.
    pub fn kill_server(&self, server_index: usize) {
        self.servers[server_index].stop_process(Signal::SIGKILL);
    }

    /// Sends `signal` to the running server at `server_index`, such as SIGSTOP and later SIGCONT.
    pub fn signal_server(&self, server_index: usize, signal: Signal) {
        self.servers[server_index].send_signal(signal);
    }

    /// Restarts the server at `server_index` with its data, after stopping it if it is running. If
    /// the running servers then form a quorum, waits until all of them serve clients.
    pub fn restart_server(&self, server_index: usize) {
        self.stop_server(server_index);
        self.servers[server_index].start_process();
        self.wait_until_serving();
    }

    /// Like [`restart_server`](Self::restart_server), but deletes the server's data first.
    pub fn restart_without_data(&self, server_index: usize) {
        self.stop_server(server_index);
        self.servers[server_index].reset_data_dir();
        self.restart_server(server_index);
    }

    fn wait_until_serving(&self) {
        let running_servers: Vec<_> =
            self.servers.iter().filter(|server| server.is_started()).collect();
        if running_servers.len() > self.servers.len() / 2 {
            running_servers.into_iter().for_each(ZooKeeperServer::wait_until_serving);
        }
    }
}
