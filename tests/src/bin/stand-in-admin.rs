//! The fake Admin as a standalone server.

use std::net::SocketAddr;

use anyhow::Context;
use clap::Parser;
use tokio::net::TcpListener;

/// A fake Ranger Admin for tests and demos, which prints each write. It keeps its data in memory,
/// and the password of each built-in user is the user name.
#[derive(Parser)]
struct FakeAdminOptions {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:6080", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Start with an empty Hive service of this name; repeatable
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let FakeAdminOptions { listen: listen_address, service: service_names } =
        FakeAdminOptions::parse();
    let listener = TcpListener::bind(listen_address)
        .await
        .with_context(|| format!("cannot listen on {listen_address}"))?;
    println!("Listening on http://{}", listener.local_addr()?);
    ha_tests::serve_fake_admin(listener, &service_names).await
}
