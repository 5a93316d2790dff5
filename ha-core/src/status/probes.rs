//! The health check endpoints and `/status`, for load balancers, orchestrators and scripts.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router, extract};
use ha_election::Status;
use ha_election::store::State;
use serde_json::{Value, json};

use super::state::StatusServerState;
use crate::job_status::JobStatus;

/// HAProxy's default method for health checks is OPTIONS.
const CHECK_METHODS: MethodFilter = MethodFilter::GET.or(MethodFilter::OPTIONS);

pub(super) fn build_router() -> Router<Arc<StatusServerState>> {
    let build_check = |predicate: fn(&Status) -> bool| {
        on(CHECK_METHODS, async move |server: extract::State<Arc<StatusServerState>>| {
            let status = server.election.status();
            build_check_response(predicate(&status), &status)
        })
    };
    Router::new()
        .route("/active", build_check(|status| status.state == State::Active))
        .route("/passive", build_check(|status| status.state == State::Passive))
        .route("/health/readiness", build_check(|status| status.ready))
        .route("/health/liveness", on(CHECK_METHODS, serve_liveness))
        .route("/status", get(serve_status_json))
}

async fn serve_liveness(server: extract::State<Arc<StatusServerState>>) -> (StatusCode, String) {
    build_check_response(server.check_liveness().await, &server.election.status())
}

fn build_check_response(has_passed: bool, status: &Status) -> (StatusCode, String) {
    let status_code = if has_passed { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status_code, format!("{}: {}\n", status.state, status.reason))
}

async fn serve_status_json(server: extract::State<Arc<StatusServerState>>) -> Json<Value> {
    let status = server.election.status();
    let JobStatus { cycles, measures } =
        JobStatus::from_status(&status).cloned().unwrap_or_default();
    let leader_id = match status.view.as_ref().and_then(|view| view.leader()) {
        Some(latch) => Some(&latch.value),
        None => status.token.is_some().then_some(&status.id),
    };
    let measures = measures.iter().map(|measure| (measure.name.to_owned(), json!(measure.value)));
    Json(json!({
        "name": status.name,
        "id": status.id,
        "state": status.state,
        "since": status.since,
        "reason": status.reason,
        "ready": status.ready,
        "active": leader_id,
        "session": status.session,
        "token": status.token,
        "lease_left_ms": status.lease_remaining().map(|remaining| remaining.as_millis() as u64),
        "last_cycle": cycles.last_cycle,
        "last_success": cycles.last_success,
        "last_error": cycles.last_error,
        "measures": Value::from_iter(measures),
    }))
}
