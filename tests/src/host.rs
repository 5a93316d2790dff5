//! The network namespace and IP address that a process runs with.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

/// The local host, or a network namespace that simulates a remote host.
#[derive(Clone, Debug)]
pub struct Host {
    /// The host's IP address.
    pub ip: Ipv4Addr,
    /// The path of the network namespace file, or `None` for the current namespace.
    pub namespace: Option<PathBuf>,
}

impl Host {
    /// The local host, with the loopback address.
    pub const LOCAL: Self = Self { ip: Ipv4Addr::LOCALHOST, namespace: None };

    /// Builds a command that runs `program` on this host. `nsenter` calls `exec`, so the spawned
    /// PID is that of `program`.
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(namespace) = &self.namespace else { return Command::new(program) };
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--net={}", namespace.display())).arg(program);
        nsenter
    }
}
