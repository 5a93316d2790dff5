//! The test handle for a fake or real Ranger Admin.

mod api;
mod backend;
mod contents;
mod fault;
mod frontend;
mod journal;
mod real;
mod reset;

use std::env;
use std::fs::File;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::Request;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::task::AbortHandle;

use self::api::{ADMIN_LOGIN, TAGSYNC_LOGIN, USERSYNC_LOGIN};
use self::backend::Backend;
pub use self::fault::Fault;
use self::frontend::Frontend;
pub use self::frontend::serve_fake_admin;
pub use self::journal::{Journal, JournalEntry};
use crate::http::{HttpResponse, bind_loopback_listener};
use crate::proxy::Proxy;
use crate::wait::{RUNTIME, run_blocking};

/// A Ranger Admin behind a frontend that records a journal and injects faults. Requests that the
/// test sends through this handle bypass the frontend.
///
/// | Variable | Meaning |
/// |---|---|
/// | `RANGER_ADMIN_URL` | a real Admin to use instead of the fake. **Its data is deleted.** |
/// | `RANGER_TARGET_ADMIN_URL` | a second real Admin with the same passwords, for PolicySync. **Its data is deleted too.** |
/// | `RANGER_ADMIN_PASSWORD` | the password of `admin`, and the default for the two logins below |
/// | `RANGER_USERSYNC_PASSWORD`, `RANGER_TAGSYNC_PASSWORD` | the passwords of `rangerusersync` and `rangertagsync` |
///
/// If no password variable is set, the password of a login is its name.
pub struct Admin {
    frontend: Arc<Frontend>,
    proxy: Proxy,
    server_task: AbortHandle,
    /// The number of audit records that earlier tests left in a real Admin. They cannot be deleted,
    /// so `list_audits` skips them.
    initial_audit_count: u64,
    _lock_file: Option<File>,
}

impl Admin {
    /// Returns a new fake Admin, or the real one at `RANGER_ADMIN_URL` after deleting its data. The
    /// handle holds an exclusive lock on a real Admin, so a test must drop it before creating
    /// another.
    #[track_caller]
    pub fn new_empty() -> Self {
        Self::get_real_url().map_or_else(Self::new_fake, Self::from_real_url)
    }

    /// Like [`new_empty`](Self::new_empty), but a real Admin is not reset or locked.
    pub fn new_without_reset() -> Self {
        Self::get_real_url().map_or_else(Self::new_fake, |url| {
            Self::from_frontend(Frontend::new(Backend::Real(url)))
        })
    }

    /// Returns a second Admin as PolicySync's target: a new fake, or the real one at
    /// `RANGER_TARGET_ADMIN_URL`. Call it after [`new_empty`](Self::new_empty), so that all tests
    /// take the locks in the same order.
    #[track_caller]
    pub fn new_empty_target() -> Self {
        Self::get_real_target_url().map_or_else(Self::new_fake, Self::from_real_url)
    }

    /// Locks the real Admin at `url`, and deletes its data.
    #[track_caller]
    fn from_real_url(url: String) -> Self {
        let lock_file = real::lock_admin(&url);
        let mut admin = Self::from_frontend(Frontend::new(Backend::Real(url)));
        admin._lock_file = Some(lock_file);
        admin.delete_all_data();
        admin.initial_audit_count = admin.count_audits();
        admin
    }

    /// Returns a new fake Admin, regardless of the environment variables.
    pub fn new_fake() -> Self {
        Self::from_frontend(Frontend::new(Backend::Fake(Arc::default())))
    }

    /// Returns the value of `RANGER_ADMIN_URL`, if it is set.
    pub fn get_real_url() -> Option<String> {
        real::read_url_variable("RANGER_ADMIN_URL")
    }

    /// Returns the value of `RANGER_TARGET_ADMIN_URL`, if it is set.
    pub fn get_real_target_url() -> Option<String> {
        real::read_url_variable("RANGER_TARGET_ADMIN_URL")
    }

    /// Starts a second node of the same Admin. It has the same data and journal, but its own URL,
    /// faults and sessions.
    pub fn add_node(&self) -> Self {
        let mut node = Self::from_frontend(self.frontend.new_node());
        node.initial_audit_count = self.initial_audit_count;
        node
    }

    fn from_frontend(frontend: Frontend) -> Self {
        let frontend = Arc::new(frontend);
        let (listener, address) = bind_loopback_listener();
        let proxy = Proxy::forward_to(address);
        let server_task =
            RUNTIME.spawn(Arc::clone(&frontend).serve_connections(listener)).abort_handle();
        Self { frontend, proxy, server_task, initial_audit_count: 0, _lock_file: None }
    }

    /// The frontend's URL, for a daemon's settings.
    pub fn url(&self) -> String {
        format!("http://{}", self.proxy.address())
    }

    /// Returns the password of the built-in `login`.
    pub fn get_password(&self, login: &str) -> String {
        let password_variable =
            format!("RANGER_{}_PASSWORD", login.trim_start_matches("ranger").to_uppercase());
        let configured_password =
            env::var(password_variable).or_else(|_| env::var("RANGER_ADMIN_PASSWORD")).ok();
        let is_real = matches!(self.frontend.backend, Backend::Real(_));
        configured_password.filter(|_| is_real).unwrap_or_else(|| login.to_owned())
    }

    /// The settings that connect UserSync to this Admin, for
    /// [`Deployment::with_settings`](crate::Deployment::with_settings).
    pub fn usersync_settings(&self) -> [(&'static str, String); 3] {
        [
            ("ranger.usersync.policymanager.baseURL", self.url()),
            ("ranger.usersync.policymgr.username", USERSYNC_LOGIN.to_owned()),
            ("ranger.usersync.policymgr.password", self.get_password(USERSYNC_LOGIN)),
        ]
    }

    /// The settings that connect TagSync to this Admin.
    pub fn tagsync_settings(&self) -> [(&'static str, String); 3] {
        [
            ("ranger.tagsync.dest.ranger.endpoint", self.url()),
            ("ranger.tagsync.dest.ranger.username", TAGSYNC_LOGIN.to_owned()),
            ("ranger.tagsync.dest.ranger.password", self.get_password(TAGSYNC_LOGIN)),
        ]
    }

    /// Returns the settings that connect PolicySync to this Admin. `side` is `source` or `dest`.
    pub fn build_policysync_settings(&self, side: &str) -> [(String, String); 3] {
        [
            ("endpoint", self.url()),
            ("username", ADMIN_LOGIN.to_owned()),
            ("password", self.get_password(ADMIN_LOGIN)),
        ]
        .map(|(key, value)| (format!("ranger.policysync.{side}.{key}"), value))
    }

    /// The journal of the requests received at [`url`](Self::url).
    pub fn journal(&self) -> Journal {
        self.frontend.journal.clone()
    }

    /// Closes all connections and refuses new ones.
    pub fn refuse_connections(&self) {
        self.proxy.refuse_connections();
    }

    /// Adds `fault`. If several faults apply to a request, the one added first is used.
    pub fn inject_fault(&self, fault: Fault) {
        self.frontend.inject_fault(fault);
    }

    /// Removes all faults, sends the held responses, and accepts connections again.
    pub fn clear_faults(&self) {
        self.frontend.clear_faults();
        self.proxy.restore_traffic();
    }

    /// Invalidates every session cookie issued so far.
    pub fn expire_sessions(&self) {
        self.frontend.expire_sessions();
    }

    /// Sends a request as the built-in `login`, such as `rangerusersync`.
    #[track_caller]
    pub fn send_request_as(
        &self,
        login: &str,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> HttpResponse {
        let credentials = BASE64_STANDARD.encode(format!("{login}:{}", self.get_password(login)));
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(AUTHORIZATION, format!("Basic {credentials}"))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(body.map_or(Bytes::new(), |body| body.to_string().into()))
            .expect("a valid method and path");
        let response = run_blocking(self.frontend.backend.send_request(request))
            .unwrap_or_else(|error| panic!("cannot reach Admin: {:#}", anyhow::anyhow!(error)));
        let (head, body) = response.into_parts();
        let body = String::from_utf8_lossy(&body).into_owned();
        HttpResponse { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// Sends a request as `admin`.
    #[track_caller]
    pub fn send_request(&self, method: &str, path: &str, body: Option<&Value>) -> HttpResponse {
        self.send_request_as(ADMIN_LOGIN, method, path, body)
    }

    /// Sends a GET request as `admin`, asserts success, and returns the response body.
    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        self.send_expecting_success(ADMIN_LOGIN, "GET", path, None)
    }

    /// Sends a POST request as `admin`, asserts success, and returns the response body.
    #[track_caller]
    pub fn post_json(&self, path: &str, body: &Value) -> Value {
        self.send_expecting_success(ADMIN_LOGIN, "POST", path, Some(body))
    }

    /// Sends a PUT request as `admin`, asserts success, and returns the response body.
    #[track_caller]
    pub fn put_json(&self, path: &str, body: &Value) -> Value {
        self.send_expecting_success(ADMIN_LOGIN, "PUT", path, Some(body))
    }

    /// Sends a DELETE request as `admin`, and asserts success.
    #[track_caller]
    pub fn delete_path(&self, path: &str) {
        self.send_expecting_success(ADMIN_LOGIN, "DELETE", path, None);
    }

    /// Asserts a status below 300, and returns the JSON body, or `Value::Null` if it is empty.
    #[track_caller]
    fn send_expecting_success(
        &self,
        login: &str,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Value {
        let response = self.send_request_as(login, method, path, body);
        let HttpResponse { status, body, .. } = &response;
        assert!(*status < 300, "{method} {path} as {login} returned HTTP {status}: {body}");
        if body.is_empty() { Value::Null } else { response.parse_json() }
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.frontend.clear_faults();
        self.server_task.abort();
    }
}
