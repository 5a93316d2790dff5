//! The HTTP frontend of a fake or real Admin. It records the journal and injects faults.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Response};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::api::{ADMIN_LOGIN, SERVICES_PATH, build_service};
use super::backend::Backend;
use super::fault::{Fault, FaultEffect};
use super::journal::Journal;
use crate::http::HTTP_CLIENT;

pub(super) struct Frontend {
    pub(super) backend: Backend,
    pub(super) journal: Journal,
    faults: Mutex<Vec<Fault>>,
    faults_cleared: Notify,
    /// The `name=value` of each cookie issued since the last `expire_sessions` call.
    valid_cookies: Mutex<HashSet<String>>,
    /// Whether to print each write and to omit request bodies from the journal.
    is_standalone: bool,
}

/// Serves a fake Admin on `listener` until the process exits, and prints each write to standard
/// output. It starts with one Hive service for each name in `service_names`.
pub async fn serve_fake_admin(
    listener: TcpListener,
    service_names: &[String],
) -> anyhow::Result<()> {
    let frontend = Frontend { is_standalone: true, ..Frontend::new(Backend::Fake(Arc::default())) };
    let url = format!("http://{}{SERVICES_PATH}", listener.local_addr()?);
    let server_task = tokio::spawn(Arc::new(frontend).serve_connections(listener));
    for service_name in service_names {
        let request = HTTP_CLIENT.post(&url).basic_auth(ADMIN_LOGIN, Some(ADMIN_LOGIN));
        request.json(&build_service(service_name, "hive")).send().await?.error_for_status()?;
    }
    Ok(server_task.await??)
}

impl Frontend {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            backend,
            journal: Journal::default(),
            faults: Mutex::default(),
            faults_cleared: Notify::new(),
            valid_cookies: Mutex::default(),
            is_standalone: false,
        }
    }

    /// Creates a frontend with the same backend and journal, but separate faults and sessions.
    pub(super) fn new_node(&self) -> Self {
        Self { journal: self.journal.clone(), ..Self::new(self.backend.clone()) }
    }

    pub(super) async fn serve_connections(
        self: Arc<Self>,
        listener: TcpListener,
    ) -> io::Result<()> {
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, Router::new().fallback(accept_request).with_state(self)).await
    }

    pub(super) fn inject_fault(&self, fault: Fault) {
        self.faults.lock().unwrap().push(fault);
    }

    pub(super) fn clear_faults(&self) {
        self.faults.lock().unwrap().clear();
        self.faults_cleared.notify_waiters();
    }

    pub(super) fn expire_sessions(&self) {
        self.valid_cookies.lock().unwrap().clear();
    }

    /// Handles a request, and completes the journal entry at `entry_index`.
    async fn handle_request(
        self: Arc<Self>,
        entry_index: usize,
        head: Parts,
        body: Body,
    ) -> Response<Bytes> {
        let response = match to_bytes(body, usize::MAX).await {
            Ok(body) => {
                if !self.is_standalone {
                    self.journal.update_entry(entry_index, |entry| entry.body = body.clone());
                }
                self.forward_with_faults(head, body).await
            }
            Err(error) => build_response(400, error.to_string()),
        };
        self.journal.update_entry(entry_index, |entry| {
            entry.finished_at = Some(Instant::now());
            entry.status = Some(response.status().as_u16());
            if self.is_standalone && entry.is_write() {
                println!("{:.3} {entry}: {}", jiff::Timestamp::now(), response.status());
            }
        });
        response
    }

    async fn forward_with_faults(&self, head: Parts, body: Bytes) -> Response<Bytes> {
        // Subscribe before reading the faults, so that a concurrent `clear_faults` is not missed.
        let faults_cleared = self.faults_cleared.notified();
        let request_line = format!("{} {}", head.method, head.uri);
        let effect = self
            .faults
            .lock()
            .unwrap()
            .iter_mut()
            .find_map(|fault| fault.consume_request(&request_line));
        match &effect {
            Some(FaultEffect::Respond { status, body }) => {
                return build_response(*status, body.clone());
            }
            Some(FaultEffect::DelayRequest(delay)) => tokio::time::sleep(*delay).await,
            Some(FaultEffect::HoldResponse) | None => {}
        }
        let response = self.forward_to_backend(head, body).await;
        if let Some(FaultEffect::HoldResponse) = effect {
            faults_cleared.await;
        }
        response
    }

    /// Simulates session expiry by removing a `Cookie` header that has none of the `valid_cookies`.
    async fn forward_to_backend(&self, mut head: Parts, body: Bytes) -> Response<Bytes> {
        let parse_name_value =
            |cookie: &HeaderValue| Some(cookie.to_str().ok()?.split(';').next()?.to_owned());
        // The Java client sends `$Version=1` before the session cookie.
        let cookie_header = head.headers.get(COOKIE).and_then(|header| header.to_str().ok());
        let mut request_cookies = cookie_header.unwrap_or_default().split(';').map(str::trim);
        if !request_cookies.any(|cookie| self.valid_cookies.lock().unwrap().contains(cookie)) {
            head.headers.remove(COOKIE);
        }
        let response = self.backend.send_request(Request::from_parts(head, body)).await;
        let response = response.unwrap_or_else(|error| build_response(502, error.to_string()));
        let issued_cookies =
            response.headers().get_all(SET_COOKIE).iter().filter_map(parse_name_value);
        self.valid_cookies.lock().unwrap().extend(issued_cookies);
        response
    }
}

async fn accept_request(State(frontend): State<Arc<Frontend>>, request: Request) -> Response<Body> {
    let (head, body) = request.into_parts();
    let entry_index = frontend.journal.add_entry(&head);
    // Use a separate task, because Admin completes a request even if the client disconnects.
    let response = tokio::spawn(frontend.handle_request(entry_index, head, body)).await;
    response.expect("the frontend does not panic").map(Body::from)
}

fn build_response(status: u16, body: String) -> Response<Bytes> {
    let content_type = if body.starts_with('<') { "text/html" } else { "application/json" };
    let response_builder = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    response_builder.body(body.into()).expect("the status is valid")
}
