//! Blocking HTTP requests.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, RequestBuilder, redirect};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::wait::run_blocking;

/// The shared client. Connection pooling is off, because servers restart on the same port.
pub(crate) static HTTP_CLIENT: LazyLock<Client> = LazyLock::new(|| {
    build_http_client().pool_max_idle_per_host(0).build().expect("build an HTTP client")
});

/// Returns a client builder with no proxy, no redirects and no trusted certificates.
pub fn build_http_client() -> ClientBuilder {
    _ = get_crypto_provider().install_default();
    Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([])
}

#[expect(deprecated, reason = "the workspace's programs use the same provider")]
pub(crate) fn get_crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A fully read HTTP response.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The response headers.
    pub headers: HeaderMap,
    /// The response body, decoded as text.
    pub body: String,
}

impl HttpResponse {
    /// Parses the body as JSON, and panics if it is invalid.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body)
            .unwrap_or_else(|error| panic!("the response body is not JSON ({error}): {self:?}"))
    }
}

/// Sends `request`, and blocks until the response body has been read.
pub(crate) fn send_request(request: RequestBuilder) -> reqwest::Result<HttpResponse> {
    run_blocking(async {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(HttpResponse { status, headers, body: response.text().await? })
    })
}

/// Binds a listener to an ephemeral loopback port, and returns it with its address.
pub(crate) fn bind_loopback_listener() -> (TcpListener, SocketAddr) {
    let listener =
        run_blocking(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("bind a loopback port");
    let address = listener.local_addr().expect("a bound listener has an address");
    (listener, address)
}
