//! Sends requests to Admin, with authentication, URL failover and the lease check for writes.

mod account;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use ha_core::daemon::Measure;
use ha_core::kerberos::KerberosError;
use ha_core::{Lease, Settings, SettingsError};
use reqwest::header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, SET_COOKIE, USER_AGENT};
use reqwest::{Client, RequestBuilder, Url};

use crate::error::{Error, extract_reason};
use crate::http::{Attempt, describe_root_cause, read_limited_body};
use crate::request::{ApiRequest, ApiResponse};
use crate::settings::{AdminSettings, ClientProfile};

/// The size limit of a response body, large enough for the user store of a million directory users.
const MAX_RESPONSE_BYTES: usize = 1 << 30;

/// Servers close idle connections after five seconds or more. A write that raced with such a close
/// would have an unknown outcome, so the client closes the connection first.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A client for one Ranger Admin, which has one or more URLs.
pub struct Admin {
    profile: ClientProfile,
    settings: AdminSettings,
    /// Built on the first request, so that a passive instance does not allocate it.
    http_client: OnceLock<Client>,
    /// The session cookie for each URL index. Admin instances do not share sessions.
    cookies: Mutex<Vec<Option<String>>>,
    /// The instance id for `User-Agent`, set by [`Self::create_writer`].
    server_id: OnceLock<String>,
    /// The user name that Admin maps the Kerberos principal to.
    mapped_user: OnceLock<String>,
    error_count: AtomicU64,
}

/// The requests that modify Admin. Each is sent only if the lease is valid at that time.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    admin: &'a Admin,
    lease: &'a Lease,
}

impl Writer<'_> {
    pub(crate) async fn send_write(&self, request: ApiRequest) -> Result<ApiResponse, Error> {
        self.admin.send_with_failover(&request, Some(self.lease)).await
    }
}

/// The failure of a request at one URL.
enum AttemptError {
    /// The request can be sent to the next URL. The field is the reason for the failure.
    TryNext(String),
    /// The request must not be sent to another URL.
    Fatal(Error),
}

impl Admin {
    /// Reads the settings that `profile` names. Opens no connection.
    pub fn new(settings: &Settings, profile: ClientProfile) -> Result<Self, SettingsError> {
        let settings = AdminSettings::from_settings(settings, &profile)?;
        Ok(Self {
            profile,
            http_client: OnceLock::new(),
            cookies: Mutex::new(vec![None; settings.failover.urls().len()]),
            server_id: OnceLock::new(),
            mapped_user: OnceLock::new(),
            error_count: AtomicU64::new(0),
            settings,
        })
    }

    /// Returns a [`Writer`] for `lease`. All later requests, including reads, carry the lease's
    /// server id in `User-Agent`.
    pub fn create_writer<'a>(&'a self, lease: &'a Lease) -> Writer<'a> {
        self.server_id.get_or_init(|| escape_header_value(lease.server_id()));
        Writer { admin: self, lease }
    }

    /// The count of failed requests, for `/status` and `/metrics`.
    pub fn collect_metrics(&self) -> Vec<Measure> {
        let help = "Requests that Ranger Admin rejected or did not respond to";
        vec![Measure::counter("admin_errors", help, self.error_count.load(Relaxed))]
    }

    pub(crate) fn program(&self) -> &str {
        self.profile.program
    }

    pub(crate) async fn send_read(&self, request: ApiRequest) -> Result<ApiResponse, Error> {
        debug_assert!(request.method.is_safe(), "a write request requires a Writer");
        self.send_with_failover(&request, None).await
    }

    /// Sends `request` to each URL in sequence, and repeats the sequence up to `max_retries` times
    /// if all URLs fail. `lease` is `Some` for a write.
    async fn send_with_failover(
        &self,
        request: &ApiRequest,
        lease: Option<&Lease>,
    ) -> Result<ApiResponse, Error> {
        let send_to_url = async |url_index| match self.try_url(url_index, request, lease).await {
            Ok(response) => Attempt::Responded(Ok(response)),
            Err(AttemptError::TryNext(reason)) => Attempt::TryNext(reason),
            Err(AttemptError::Fatal(error)) => match error {
                // A 4xx status comes from a working Admin.
                Error::Rejected { .. } => Attempt::Responded(Err(error)),
                Error::Lease(_) => Attempt::Aborted(Err(error)),
                _ => Attempt::Failed(Err(error)),
            },
        };
        let mut result = self.settings.failover.try_urls(&send_to_url).await;
        for _ in 0..self.settings.max_retries {
            if result.is_ok() {
                break;
            }
            tokio::time::sleep(self.settings.retry_interval).await;
            result = self.settings.failover.try_urls(&send_to_url).await;
        }
        result.unwrap_or_else(|reasons| Err(self.build_unavailable_error(reasons)))
    }

    fn build_unavailable_error(&self, reasons: String) -> Error {
        Error::Unavailable { reasons, urls_key: self.profile.urls_key }
    }

    /// Sends `request` to the URL with index `url_index`, and resends it without the cookie if the
    /// session is rejected.
    async fn try_url(
        &self,
        url_index: usize,
        request: &ApiRequest,
        lease: Option<&Lease>,
    ) -> Result<ApiResponse, AttemptError> {
        let cookie = self.lock_cookies()[url_index].clone();
        let mut result = self.send_once(url_index, request, lease, cookie.as_deref()).await;
        if cookie.is_some()
            && matches!(result, Err(AttemptError::Fatal(Error::LoginRejected { .. })))
        {
            self.lock_cookies()[url_index] = None;
            result = self.send_once(url_index, request, lease, None).await;
        }
        if let Err(AttemptError::Fatal(Error::LoginRejected { hint, .. })) = &mut result {
            let causes = self.settings.auth.handle_rejected_login();
            *hint = format!("{causes}; or {} may be wrong", self.profile.urls_key);
        }
        if !matches!(result, Ok(_) | Err(AttemptError::Fatal(Error::Lease(_)))) {
            self.error_count.fetch_add(1, Relaxed);
        }
        result
    }

    /// Makes one HTTP request. A write is registered with `lease` until its outcome is known.
    async fn send_once(
        &self,
        url_index: usize,
        request: &ApiRequest,
        lease: Option<&Lease>,
        cookie: Option<&str>,
    ) -> Result<ApiResponse, AttemptError> {
        let url = request.build_url(&self.settings.failover.urls()[url_index]);
        let request_line = format!("{} {url}", request.method);
        let http_request = self
            .build_http_request(url, request, lease, cookie)
            .await
            .map_err(|error| AttemptError::TryNext(format!("{request_line}: {error}")))?;

        let pending_write = lease.map(Lease::begin_write).transpose();
        let pending_write = pending_write.map_err(|error| AttemptError::Fatal(error.into()))?;
        let result = fetch_response(http_request).await;
        if let Some(pending_write) = pending_write {
            if let Some(cause) = describe_unknown_outcome(&result) {
                // Dropping `pending_write` without `finish` records the write as unanswered.
                return Err(AttemptError::Fatal(Error::WriteOutcomeUnknown {
                    request: request_line,
                    cause,
                }));
            }
            pending_write.finish();
        }

        let HttpResponse { status, headers, body } = result.map_err(|error| {
            AttemptError::TryNext(format!("{request_line}: {}", describe_root_cause(&error)))
        })?;
        let response = self.classify_response(request_line, status, body)?;
        self.store_session_cookie(url_index, &headers);
        Ok(response)
    }

    async fn build_http_request(
        &self,
        url: Url,
        request: &ApiRequest,
        lease: Option<&Lease>,
        cookie: Option<&str>,
    ) -> Result<RequestBuilder, KerberosError> {
        let auth = &self.settings.auth;
        let http_client = self.http_client.get_or_init(|| {
            auth.client_builder()
                .connect_timeout(self.settings.connect_timeout)
                .read_timeout(self.settings.read_timeout)
                .pool_idle_timeout(POOL_IDLE_TIMEOUT)
                .build()
                .expect("building a client with preconfigured TLS and no proxies cannot fail")
        });
        let user_agent = format!(
            "ranger-ha/{} ({}{})",
            env!("CARGO_PKG_VERSION"),
            self.profile.program,
            self.server_id.get().map(|id| format!("; {id}")).unwrap_or_default()
        );
        let mut request_builder = auth
            .build_request(http_client, request.method.clone(), url, cookie.is_some())
            .await?
            .header(USER_AGENT, user_agent)
            .header(ACCEPT, "application/json");
        if let Some(cookie) = cookie {
            request_builder = request_builder.header(COOKIE, cookie);
        }
        if let Some(lease) = lease {
            request_builder = request_builder
                .header("X-HA-Server-Id", escape_header_value(lease.server_id()))
                .header("X-HA-Fencing-Token", lease.token());
        }
        if let Some(body) = &request.body {
            request_builder =
                request_builder.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        Ok(request_builder)
    }

    /// Maps `status` and `body` to a successful response, a failover or an error.
    fn classify_response(
        &self,
        request_line: String,
        status: u16,
        body: Option<Vec<u8>>,
    ) -> Result<ApiResponse, AttemptError> {
        let Some(body) = body else {
            let reason = format!("the response body exceeds {} MiB", MAX_RESPONSE_BYTES >> 20);
            return Err(AttemptError::Fatal(Error::InvalidResponse {
                request: request_line,
                reason,
            }));
        };
        let response_description = match status {
            200..300 if !body.trim_ascii_start().starts_with(b"<") => {
                return Ok(ApiResponse { request_line, body });
            }
            200..300 => "an HTML body instead of JSON".to_owned(),
            300..400 => format!("status {status}, a redirect, which is never followed"),
            401 | 419 => format!("status {status}"),
            400..500 => {
                let reason = extract_reason(status, &body);
                return Err(AttemptError::Fatal(Error::Rejected {
                    request: request_line,
                    status,
                    reason,
                }));
            }
            _ => return Err(AttemptError::TryNext(format!("{request_line}: status {status}"))),
        };
        Err(AttemptError::Fatal(Error::LoginRejected {
            user: self.settings.auth.to_string(),
            request: request_line,
            response: response_description,
            // `try_url` sets the hint, unless a retry without the cookie succeeds.
            hint: String::new(),
        }))
    }

    fn store_session_cookie(&self, url_index: usize, headers: &HeaderMap) {
        let Some(cookie_name) = &self.settings.cookie_name else { return };
        let session_cookie = headers
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|header| header.to_str().ok()?.split(';').next())
            .rfind(|cookie| cookie.split_once('=').is_some_and(|(name, _)| name == cookie_name));
        if let Some(session_cookie) = session_cookie {
            self.lock_cookies()[url_index] = Some(session_cookie.to_owned());
        }
    }

    fn lock_cookies(&self) -> MutexGuard<'_, Vec<Option<String>>> {
        self.cookies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A completely received response with any status.
struct HttpResponse {
    status: u16,
    headers: HeaderMap,
    /// `None` if the body exceeds `MAX_RESPONSE_BYTES`.
    body: Option<Vec<u8>>,
}

async fn fetch_response(request_builder: RequestBuilder) -> reqwest::Result<HttpResponse> {
    let mut response = request_builder.send().await?;
    let status = response.status().as_u16();
    let headers = std::mem::take(response.headers_mut());
    let body = read_limited_body(response, MAX_RESPONSE_BYTES).await?;
    Ok(HttpResponse { status, headers, body })
}

/// Returns the cause if `result` leaves it unknown whether Admin has applied the request.
fn describe_unknown_outcome(result: &reqwest::Result<HttpResponse>) -> Option<String> {
    match result {
        Err(error) if !error.is_connect() => Some(describe_root_cause(error)),
        // After a gateway's 502 or 504, the upstream Admin may still be processing the request.
        Ok(HttpResponse { status: status @ (502 | 504), .. }) => Some(format!("status {status}")),
        _ => None,
    }
}

/// Escapes `server_id`, which can be any configured text, to the visible ASCII that a header
/// allows.
fn escape_header_value(server_id: &str) -> String {
    server_id.escape_default().to_string()
}
