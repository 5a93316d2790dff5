//! A TCP proxy that adds TLS and Kerberos to the connections of zookeeper-client.
//!
//! zookeeper-client supports TLS and Kerberos, but it rejects certificates created as ZooKeeper's
//! manual describes, authenticates only as the process's default principal, and blocks on the KDC
//! in the thread that renews the lease. The client therefore connects to one loopback port per
//! server, which accepts no connection from another process.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use ha_security::jaas::Credentials;
use nix::sys::socket::{SockaddrIn, getpeername, getsockname};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use zookeeper_client as zk;

use super::handshake::{self, SecuredServer};
use crate::settings::ZooKeeperSecurity;

/// The delay after a failed `accept`. It prevents a busy loop while no file descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);

/// The error of the last connection attempt, if it failed, by server address.
type LastErrors = Arc<Mutex<BTreeMap<String, String>>>;

/// The listeners for an ensemble's servers. They are closed on drop.
pub(super) struct LoopbackProxy {
    addresses: String,
    last_errors: LastErrors,
    _listener_tasks: JoinSet<()>,
}

impl LoopbackProxy {
    /// Starts a listener for each server in the comma-separated `server_list`. Returns `None` if
    /// `security` requires neither TLS nor Kerberos.
    pub async fn start_if_needed(
        server_list: &str,
        security: &ZooKeeperSecurity,
    ) -> Result<Option<Self>, String> {
        if security.tls.is_none() && !matches!(security.sasl, Some(Credentials::Kerberos(_))) {
            return Ok(None);
        }
        let servers: Vec<_> =
            server_list.split(',').map(|address| SecuredServer::new(address, security)).collect();
        handshake::fetch_tickets(&servers).await?;
        let mut addresses = Vec::new();
        let mut listener_tasks = JoinSet::new();
        let last_errors = LastErrors::default();
        for server in servers {
            let to_message = |error| format!("cannot bind a loopback port for the proxy: {error}");
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(to_message)?;
            addresses.push(listener.local_addr().map_err(to_message)?.to_string());
            listener_tasks.spawn(accept_connections(listener, server, last_errors.clone()));
        }
        let addresses = addresses.join(",");
        Ok(Some(Self { addresses, last_errors, _listener_tasks: listener_tasks }))
    }

    /// The comma-separated loopback addresses that replace the servers' addresses.
    pub fn addresses(&self) -> &str {
        &self.addresses
    }

    /// Formats the last error of each server. `None` if there is no error.
    pub fn describe_errors(&self) -> Option<String> {
        let last_errors = self.last_errors.lock().expect("the mutex is not poisoned");
        let messages: Vec<_> = last_errors
            .iter()
            .map(|(server_address, error)| format!("{server_address}: {error}"))
            .collect();
        (!messages.is_empty()).then(|| messages.join("; "))
    }

    /// Keeps the listeners open until the session has terminated and so cannot reconnect.
    pub fn serve_until_terminated(self, mut state_watcher: zk::StateWatcher) {
        tokio::spawn(async move {
            let _proxy = self;
            while !state_watcher.state().is_terminated() {
                state_watcher.changed().await;
            }
        });
    }
}

async fn accept_connections(listener: TcpListener, server: SecuredServer, last_errors: LastErrors) {
    let server = Arc::new(server);
    loop {
        match listener.accept().await {
            Ok((client_stream, _)) if is_from_this_process(&client_stream) => {
                tokio::spawn(forward_connection(
                    client_stream,
                    server.clone(),
                    last_errors.clone(),
                ));
            }
            Ok(_) => tokio::task::yield_now().await,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

/// Whether the peer of `stream` is a socket of this process. Any other peer could use this
/// process's credentials to access ZooKeeper.
fn is_from_this_process(stream: &TcpStream) -> bool {
    let Some((local_address, peer_address)) = get_socket_addresses(stream.as_raw_fd()) else {
        return false;
    };
    let Ok(entries) = fs::read_dir("/proc/self/fd") else { return false };
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .any(|descriptor| get_socket_addresses(descriptor) == Some((peer_address, local_address)))
}

/// The local and the peer address, if `descriptor` is a connected IPv4 socket.
fn get_socket_addresses(descriptor: RawFd) -> Option<(SockaddrIn, SockaddrIn)> {
    Some((getsockname(descriptor).ok()?, getpeername(descriptor).ok()?))
}

async fn forward_connection(
    mut client_stream: TcpStream,
    server: Arc<SecuredServer>,
    last_errors: LastErrors,
) -> io::Result<()> {
    let lock_last_errors = || last_errors.lock().expect("the mutex is not poisoned");
    client_stream.set_nodelay(true)?;
    let connect_request = handshake::read_frame(&mut client_stream).await?;
    let mut buffered_bytes = Vec::new();
    let handshake_result = tokio::select! {
        // Abort once the client disconnects. A connect request that arrived later would take the
        // session away from the server to which the client has reconnected.
        biased;
        _ = client_stream.read_to_end(&mut buffered_bytes) => Err("the handshake timed out".into()),
        result = server.perform_handshake(&connect_request) => result,
    };
    let (mut server_stream, connect_response) = match handshake_result {
        Ok(connection) => connection,
        Err(error) => {
            let previous_error = lock_last_errors().insert(server.to_string(), error.clone());
            if previous_error.as_ref() != Some(&error) && handshake::is_reconnect(&connect_request)
            {
                tracing::info!("Cannot reconnect to ZooKeeper at {server}: {error}");
            }
            return Ok(());
        }
    };
    lock_last_errors().remove(&server.to_string());
    tracing::debug!("Secured a connection to ZooKeeper at {server}");
    client_stream.write_all(&connect_response).await?;
    server_stream.write_all(&buffered_bytes).await?;
    server_stream.flush().await?;
    let (mut client_reader, mut client_writer) = client_stream.split();
    let (mut server_reader, mut server_writer) = tokio::io::split(server_stream);
    // End both directions together: ZooKeeper does not use half-closed connections, and an
    // unresponsive server would keep one open.
    tokio::select! {
        copy_result = tokio::io::copy(&mut client_reader, &mut server_writer) => copy_result,
        copy_result = tokio::io::copy(&mut server_reader, &mut client_writer) => copy_result,
    }
    .map(drop)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[tokio::test]
    async fn only_connections_from_this_process_are_accepted() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let _in_process_client = TcpStream::connect(address).await.unwrap();
        assert!(is_from_this_process(&listener.accept().await.unwrap().0));

        let script = format!("exec 3<>/dev/tcp/127.0.0.1/{}; read -r _ <&3", address.port());
        let mut child =
            Command::new("bash").args(["-c", &script]).stdin(Stdio::null()).spawn().unwrap();
        assert!(!is_from_this_process(&listener.accept().await.unwrap().0));
        child.wait().unwrap();
    }
}
