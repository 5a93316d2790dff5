//! Tests of TLS, Kerberos, secrets and input limits against real servers.

mod failover;
mod fixture;
mod kerberos;
mod limits;
mod secrets;
mod settings;
mod tls;
mod zookeeper;
