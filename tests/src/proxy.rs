//! A TCP proxy with fault injection.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::ports::allocate_port;
use crate::wait::{RUNTIME, run_blocking, wait_for_value};

/// The directions in which the proxy forwards traffic.
#[derive(Clone, Copy)]
struct ForwardedDirections {
    requests: bool,
    responses: bool,
}

const FORWARD_ALL: ForwardedDirections = ForwardedDirections { requests: true, responses: true };

/// Forwards a loopback port to a server, until a fault is injected.
///
/// Blocked traffic simulates packet loss: neither data nor a close is forwarded, and pending data
/// is delivered when traffic is restored, as TCP would retransmit it. To discard that data, call
/// [`refuse_connections`](Proxy::refuse_connections) before
/// [`restore_traffic`](Proxy::restore_traffic).
pub struct Proxy {
    address: SocketAddr,
    server_address: SocketAddr,
    forwarding: watch::Sender<ForwardedDirections>,
    /// `None` while connections are refused.
    accept_task: Mutex<Option<AcceptTask>>,
}

struct AcceptTask {
    /// Dropping this sender stops the accept task.
    stop_sender: oneshot::Sender<()>,
    join_handle: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy that forwards all traffic to `server_address`.
    pub fn forward_to(server_address: SocketAddr) -> Self {
        let address = (Ipv4Addr::LOCALHOST, allocate_port()).into();
        let forwarding = watch::Sender::new(FORWARD_ALL);
        let proxy = Self { address, server_address, forwarding, accept_task: Mutex::default() };
        proxy.restore_traffic();
        proxy
    }

    /// The address that clients connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops forwarding in both directions, and keeps the connections open.
    pub fn block_traffic(&self) {
        self.forwarding.send_replace(ForwardedDirections { requests: false, responses: false });
    }

    /// Forwards data from clients, but not from the server.
    pub fn block_responses(&self) {
        self.forwarding.send_replace(ForwardedDirections { requests: true, responses: false });
    }

    /// Closes every connection, and refuses new ones.
    pub fn refuse_connections(&self) {
        if let Some(AcceptTask { stop_sender, join_handle }) =
            self.accept_task.lock().unwrap().take()
        {
            drop(stop_sender);
            run_blocking(join_handle).expect("the proxy does not panic");
        }
    }

    /// Accepts connections and forwards in both directions again.
    pub fn restore_traffic(&self) {
        self.forwarding.send_replace(FORWARD_ALL);
        self.accept_task.lock().unwrap().get_or_insert_with(|| {
            // A child process that another thread has forked holds the old socket until it calls
            // `exec`.
            let try_bind_listener = || run_blocking(TcpListener::bind(self.address)).ok();
            let listener = wait_for_value("the proxy's port is free", try_bind_listener);
            let (stop_sender, stop_receiver) = oneshot::channel();
            let forwarding = self.forwarding.subscribe();
            let join_handle = RUNTIME.spawn(accept_connections(
                listener,
                self.server_address,
                forwarding,
                stop_receiver,
            ));
            AcceptTask { stop_sender, join_handle }
        });
    }
}

async fn accept_connections(
    listener: TcpListener,
    server_address: SocketAddr,
    forwarding: watch::Receiver<ForwardedDirections>,
    mut stop_receiver: oneshot::Receiver<()>,
) {
    let mut connection_tasks = JoinSet::new();
    loop {
        tokio::select! {
            accept_result = listener.accept() => if let Ok((client_stream, _)) = accept_result {
                connection_tasks
                    .spawn(forward_connection(client_stream, server_address, forwarding.clone()));
            },
            Some(_) = connection_tasks.join_next() => {}
            _ = &mut stop_receiver => break,
        }
    }
    connection_tasks.shutdown().await;
}

async fn forward_connection(
    mut client_stream: TcpStream,
    server_address: SocketAddr,
    mut forwarding: watch::Receiver<ForwardedDirections>,
) -> io::Result<()> {
    forwarding.wait_for(|forwarding| forwarding.requests).await.map_err(io::Error::other)?;
    let mut server_stream = TcpStream::connect(server_address).await?;
    client_stream.set_nodelay(true)?;
    server_stream.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client_stream.split(), server_stream.split());
    let _ = tokio::join!(
        forward_bytes(from_client, to_server, forwarding.clone(), |forwarding| forwarding.requests),
        forward_bytes(from_server, to_client, forwarding, |forwarding| forwarding.responses),
    );
    Ok(())
}

async fn forward_bytes(
    mut reader: ReadHalf<'_>,
    mut writer: WriteHalf<'_>,
    mut forwarding: watch::Receiver<ForwardedDirections>,
    is_forwarding: fn(&ForwardedDirections) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        // A reset must be delayed like any other traffic, so a read error is treated as EOF.
        let byte_count = reader.read(&mut buffer).await.unwrap_or(0);
        forwarding.wait_for(is_forwarding).await.map_err(io::Error::other)?;
        if byte_count == 0 {
            return writer.shutdown().await;
        }
        writer.write_all(&buffer[..byte_count]).await?;
    }
}
