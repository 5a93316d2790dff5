//! The test rig: real ZooKeeper servers, TCP proxies with fault injection, the workspace's programs
//! as child processes, and a fake Ranger Admin.
//!
//! Every call blocks and panics on failure, so a test is a plain sequence of calls. Each process
//! that the rig starts is killed when its handle is dropped, or when the test process exits for any
//! reason.
//!
//! ```no_run
//! use ha_tests::{Deployment, Signal, ZooKeeper};
//!
//! let deployment = Deployment::with_election("ranger-ugsync", ZooKeeper::get_shared(), 2);
//! let leader = deployment.start_daemon("usersync", "id1");
//! leader.wait_for_state("ACTIVE");
//! let standby = deployment.start_daemon("usersync", "id2");
//! standby.wait_for_state("PASSIVE");
//!
//! leader.signal_worker(Signal::SIGKILL);
//! standby.wait_for_state("ACTIVE");
//! ```

mod admin;
mod atlas;
mod cleanup;
mod deployment;
pub mod directory;
mod fake_admin;
mod host;
mod http;
mod instance;
mod java;
mod json;
mod kafka;
mod ports;
mod process;
mod proxy;
mod ranger_daemons;
mod security;
mod skip;
mod usage;
mod wait;
mod zookeeper;

use std::path::{Path, PathBuf};

pub use admin::{Admin, Fault, Journal, JournalEntry, serve_fake_admin};
pub use atlas::{Atlas, AtlasState};
pub use cleanup::create_temp_dir;
pub use deployment::{Deployment, escape_xml};
pub use host::Host;
pub use http::{HttpResponse, build_http_client};
pub use instance::{Instance, wait_for_single_active};
pub use java::get_java_classpath;
pub use kafka::{Kafka, SecuredKafka, Topic};
pub use nix::sys::signal::Signal;
pub use ports::allocate_port;
pub use process::{Output, Process, is_running, locate_program, run_to_completion, send_signal};
pub use proxy::Proxy;
pub use ranger_daemons::JavaDaemon;
pub use security::{AuthProxy, CertificateAuthority, IssuedCertificate, Kdc};
pub use skip::report_skip;
pub use usage::ResourceUsage;
pub use wait::{assert_holds_for, block_on, wait_for_value, wait_until};
pub use zookeeper::{NodeClient, SecuredZooKeeper, ZooKeeper};

/// Returns the absolute path of `relative_path` in `tests/recorded`.
pub fn get_recording_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recorded").join(relative_path)
}
