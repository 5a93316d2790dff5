//! Parses and validates the `<name>.server.ha.*` settings.

mod acl;
mod address;
mod ha;
mod identity;
mod keys;
mod references;
mod scope;
mod service_name;
#[cfg(test)]
mod tests;
mod validation;
mod zookeeper_security;

pub use ha::{HaSettings, ZooKeeperSettings};
pub use identity::Identity;
pub use keys::is_election_key;
pub use zookeeper_security::ZooKeeperSecurity;
