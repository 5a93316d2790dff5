//! The Admin that the frontend forwards requests to: the fake or a real server.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use axum::http::{HeaderMap, Request, Response};
use tokio::task::spawn_blocking;

use crate::fake_admin::FakeAdmin;
use crate::http::HTTP_CLIENT;

#[derive(Clone)]
pub(super) enum Backend {
    Fake(Arc<Mutex<FakeAdmin>>),
    /// A real Admin at this base URL.
    Real(String),
}

impl Backend {
    pub(super) async fn send_request(
        &self,
        request: Request<Bytes>,
    ) -> reqwest::Result<Response<Bytes>> {
        match self {
            Self::Fake(fake_admin) => {
                let fake_admin = Arc::clone(fake_admin);
                let task =
                    spawn_blocking(move || fake_admin.lock().unwrap().handle_request(&request));
                Ok(task.await.expect("the fake Admin does not panic"))
            }
            Self::Real(base_url) => forward_request(base_url, request).await,
        }
    }
}

async fn forward_request(
    base_url: &str,
    request: Request<Bytes>,
) -> reqwest::Result<Response<Bytes>> {
    let (head, body) = request.into_parts();
    let upstream_request = HTTP_CLIENT.request(head.method, format!("{base_url}{}", head.uri));
    let upstream_response =
        upstream_request.headers(remove_hop_by_hop_headers(head.headers)).body(body).send().await?;

    let status = upstream_response.status();
    let headers = remove_hop_by_hop_headers(upstream_response.headers().clone());
    let mut response = Response::new(upstream_response.bytes().await?);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

fn remove_hop_by_hop_headers(mut headers: HeaderMap) -> HeaderMap {
    for header_name in [HOST, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(header_name);
    }
    headers
}
