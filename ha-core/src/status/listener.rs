//! Accepts HTTP connections, with limits on their number, header size and duration.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 64;
/// Browsers send a host's cookies to all of its ports, and single sign-on cookies are large.
const MAX_HEADER_BYTES: usize = 32 * 1024;
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum time from accepting a connection to closing it.
pub(super) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const BIND_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Retries until `address` is bound. A failure is not fatal: a previous process may still hold the
/// port, and an instance without a status port is still a usable standby.
pub(super) async fn bind_with_retry(address: &str, service_name: &str) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if !has_warned => tracing::warn!(
                "Cannot serve the status on {address} yet: {error} \
                 ({service_name}.server.ha.http.bind sets another address)"
            ),
            Err(_) => {}
        }
        has_warned = true;
        tokio::time::sleep(BIND_RETRY_DELAY).await;
    }
}

/// Accepts connections from `listener`, and never returns. At [`MAX_CONNECTIONS`], a new connection
/// evicts the oldest connection, so that slow clients cannot starve a health check.
pub(super) async fn accept_connections(
    mut listener: impl Listener,
    tls_acceptor: Option<TlsAcceptor>,
    router: Router,
) {
    let mut connection_tasks: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let (stream, _) = listener.accept().await;
        connection_tasks.retain(|connection_task| !connection_task.is_finished());
        if connection_tasks.len() == MAX_CONNECTIONS
            && let Some(oldest_task) = connection_tasks.pop_front()
        {
            oldest_task.abort();
            _ = oldest_task.await;
        }
        let connection_future = serve_connection(stream, tls_acceptor.clone(), router.clone());
        connection_tasks
            .push_back(tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection_future)));
        // Yield, so that a burst of connections cannot evict a task that has not been polled yet.
        tokio::task::yield_now().await;
    }
}

/// Performs the TLS handshake if `tls_acceptor` is set, and serves one request. Runs in the
/// connection's task, so that a slow handshake blocks no other connection.
async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    tls_acceptor: Option<TlsAcceptor>,
    router: Router,
) {
    let Some(tls_acceptor) = tls_acceptor else { return serve_request(stream, router).await };
    let handshake = tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, tls_acceptor.accept(stream));
    if let Ok(Ok(stream)) = handshake.await {
        serve_request(stream, router).await;
    }
}

/// Responds to one request, and closes the connection.
async fn serve_request(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    _ = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(MAX_HEADER_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await;
}
