//! The status port: health checks, `/status`, `/metrics`, commands and the console.

mod commands;
mod console;
mod counters;
mod listener;
mod metrics;
mod metrics_file;
mod probes;
mod recent_errors;
mod state;

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ha_election::{HaSettings, Handle};
use ha_security::tls::KeyStore;

pub use self::metrics_file::MetricsFile;
pub(crate) use self::metrics_file::MetricsWriter;
use self::state::StatusServerState;

/// Returns the task that serves the status port on `address`, with TLS if `key_store` is given.
/// Events are recorded from this call on, even while the address cannot be bound.
pub(crate) fn serve_status(
    address: String,
    key_store: Option<&KeyStore>,
    settings: &HaSettings,
    election: Handle,
) -> impl Future<Output = ()> + use<> {
    let event_receiver = election.subscribe_events();
    let tls_acceptor = key_store.map(|key_store| key_store.server_config().into());
    let server = Arc::new(StatusServerState::new(election, settings.clone()));
    async move {
        tokio::spawn(server.clone().record_events(event_receiver));
        let tcp_listener = listener::bind_with_retry(&address, &server.settings.name).await;
        let scheme = if tls_acceptor.is_some() { "https" } else { "http" };
        tracing::info!("Serving the status on {scheme}://{address}/");
        let router = build_router().with_state(server);
        listener::accept_connections(tcp_listener, tls_acceptor, router).await;
    }
}

fn build_router() -> Router<Arc<StatusServerState>> {
    probes::build_router()
        .merge(console::build_router())
        .merge(commands::build_router())
        .route("/metrics", get(metrics::serve_metrics))
        .layer(middleware::from_fn(enforce_http_policy))
}

/// Rejects request bodies, and disables caching and MIME sniffing for every response.
async fn enforce_http_policy(request: Request, next: Next) -> Response {
    let mut response = if request.body().is_end_stream() {
        next.run(request).await
    } else {
        (StatusCode::PAYLOAD_TOO_LARGE, "Send this request without a body\n").into_response()
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
