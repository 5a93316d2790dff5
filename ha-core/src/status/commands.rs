//! The `POST` endpoints for switchover, pause and resume, which require a bearer token.
//!
//! The token is accepted only in the `Authorization` header, which prevents CSRF: a browser never
//! adds a bearer token automatically, and a cross-origin page can set one only after a CORS
//! preflight, which this server never approves.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use secrecy::ExposeSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout_at};

use super::listener::CONNECTION_TIMEOUT;
use super::state::StatusServerState;
use crate::operator::{Operator, OperatorError};

/// The time within which the leader and the target must accept a switchover.
const SWITCHOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of a command. The response must be sent before [`CONNECTION_TIMEOUT`] expires.
const COMMAND_TIMEOUT: Duration = CONNECTION_TIMEOUT.saturating_sub(Duration::from_secs(6));

pub(super) fn build_router() -> Router<Arc<StatusServerState>> {
    let switchover_handler = |request: AuthorizedRequest, Query(SwitchoverQuery { to })| {
        request.handle_command(Command::Switchover { target_id: to })
    };
    Router::new()
        .route("/switchover", post(switchover_handler))
        .route("/pause", post(|request: AuthorizedRequest| request.handle_command(Command::Pause)))
        .route(
            "/resume",
            post(|request: AuthorizedRequest| request.handle_command(Command::Resume)),
        )
}

/// The query parameters of `/switchover`. Unknown parameters are rejected, so that a misspelt `to`
/// does not select the first standby.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SwitchoverQuery {
    to: Option<String>,
}

#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Command {
    Switchover { target_id: Option<String> },
    Pause,
    Resume,
}

/// An extractor that succeeds only if the request's bearer token equals `http.token`.
struct AuthorizedRequest {
    server: Arc<StatusServerState>,
}

impl FromRequestParts<Arc<StatusServerState>> for AuthorizedRequest {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<StatusServerState>,
    ) -> Result<Self, Response> {
        let service_name = &server.settings.name;
        let Some(expected_token) = &server.settings.http_token else {
            let message = format!("Read-only: {service_name}.server.ha.http.token is not set\n");
            return Err((StatusCode::FORBIDDEN, message).into_response());
        };
        let expected_token = expected_token.expose_secret().as_bytes();
        let authorization = parts.headers.get(header::AUTHORIZATION);
        let bearer_token =
            authorization.and_then(|header_value| parse_bearer_token(header_value.as_bytes()));
        if bearer_token.is_some_and(|bearer_token| bearer_token.ct_eq(expected_token).into()) {
            return Ok(Self { server: server.clone() });
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        let message =
            format!("Invalid token: use the value of {service_name}.server.ha.http.token\n");
        Err((StatusCode::UNAUTHORIZED, challenge, message).into_response())
    }
}

fn parse_bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, bearer_token) = authorization.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| bearer_token.trim_ascii())
}

impl AuthorizedRequest {
    /// Executes `command` in a separate task, so that closing the connection does not cancel it.
    async fn handle_command(self, command: Command) -> (StatusCode, String) {
        let command_task = tokio::spawn(async move {
            let (status_code, message) = match self.execute_command(&command).await {
                Ok(message) => (StatusCode::OK, message),
                Err(error) => (to_status_code(&error), error.to_string()),
            };
            tracing::info!("HTTP {command} command: {message}");
            (status_code, message + "\n")
        });
        command_task
            .await
            .unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    /// Opens a separate ZooKeeper session, because `command` may end the election's session.
    async fn execute_command(&self, command: &Command) -> Result<String, OperatorError> {
        let deadline = Instant::now() + COMMAND_TIMEOUT;
        let Ok(session_result) =
            timeout_at(deadline, Operator::open_session(&self.server.settings)).await
        else {
            return Err(OperatorError::ZooKeeper(format!(
                "connecting to ZooKeeper timed out after {COMMAND_TIMEOUT:?}; check zookeeper.connect"
            )));
        };
        let mut operator = session_result?;
        let requester = format!("the console of {}", self.server.election.status().id);
        let command_result = timeout_at(deadline, async {
            Ok(match command {
                Command::Switchover { target_id } => operator
                    .switch_leader(target_id.as_deref(), SWITCHOVER_TIMEOUT)
                    .await?
                    .to_string(),
                Command::Pause => operator.pause_election(&requester).await?.to_string(),
                Command::Resume => operator.resume_election().await?.to_string(),
            })
        })
        .await;
        tokio::spawn(operator.close_session());
        command_result.unwrap_or_else(|_| {
            Err(OperatorError::Incomplete(format!(
                "the {command} timed out after {COMMAND_TIMEOUT:?} but may still complete; check \
                 hactl status"
            )))
        })
    }
}

fn to_status_code(error: &OperatorError) -> StatusCode {
    match error {
        OperatorError::Settings(_) | OperatorError::Rejected(_) => StatusCode::CONFLICT,
        OperatorError::ZooKeeper(_) => StatusCode::SERVICE_UNAVAILABLE,
        OperatorError::Incomplete(_) => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
