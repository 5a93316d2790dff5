//! Renders `/metrics` in the Prometheus text format.

use std::sync::Arc;

use axum::extract;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ha_election::Status;
use ha_election::store::{State, View};
use jiff::Timestamp;
use prometheus::core::Collector;
use prometheus::{Counter, Gauge, IntGauge, Registry, TextEncoder};

use super::counters::{EventCounters, build_options};
use super::state::StatusServerState;
use crate::cycle_report::{CycleError, CycleStatus};
use crate::job_status::JobStatus;
use crate::measure::{Measure, MeasureKind};

pub(super) async fn serve_metrics(server: extract::State<Arc<StatusServerState>>) -> Response {
    let status = server.election.status();
    match render_metrics(&status, server.settings.zookeeper.is_some(), &server.counters) {
        Ok(metrics_text) => {
            let content_type = "text/plain; version=0.0.4; charset=utf-8";
            ([(header::CONTENT_TYPE, content_type)], metrics_text).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

fn render_metrics(
    status: &Status,
    is_ha_enabled: bool,
    counters: &EventCounters,
) -> prometheus::Result<String> {
    let registry = Registry::new();
    let options = build_options(status, "build_info", "The running ha-core release");
    let build_info =
        IntGauge::with_opts(options.const_label("release", env!("CARGO_PKG_VERSION")))?;
    build_info.set(1);
    registry.register(Box::new(build_info))?;
    counters.register_collectors(&registry)?;
    let job_measures =
        JobStatus::from_status(status).into_iter().flat_map(|job_status| &job_status.measures);
    for measure in sample_gauges(status, is_ha_enabled).iter().chain(job_measures) {
        // A job's metric with an invalid or duplicate name must not fail the scrape.
        let registration_result =
            create_collector(status, measure).and_then(|collector| registry.register(collector));
        if let Err(error) = registration_result {
            tracing::debug!("Omitting the metric {}: {error}", measure.name);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Returns the gauges derived from `status`. An unknown value is omitted instead of reported as 0.
fn sample_gauges(status: &Status, is_ha_enabled: bool) -> Vec<Measure> {
    let mut gauges = Vec::new();
    let mut add_gauge = |name, help, value: f64| gauges.push(Measure::gauge(name, help, value));
    let is_active = status.state == State::Active;
    let view = status.view.as_deref();
    add_gauge("active", "Whether this instance is active", is_active.into());
    add_gauge("ready", "Whether this instance is the leader or eligible", status.ready.into());
    add_gauge("stalled", "Whether the work on this instance is stalled", status.stalled.into());
    if is_ha_enabled {
        let remaining_seconds = status.lease_remaining().unwrap_or_default().as_secs_f64();
        add_gauge(
            "lease_left_seconds",
            "Time until the lease expires without renewal",
            remaining_seconds,
        );
        let help = "Whether this instance can read the election from ZooKeeper";
        add_gauge("zookeeper_connected", help, view.is_some().into());
    }
    if let Some(view) = view {
        add_gauge("paused", "Whether the election is paused", view.pause.is_some().into());
        let has_java_leader =
            view.leader().is_some_and(|latch| view.find_member(latch.owner).is_none());
        add_gauge("java_leader", "Whether the leader is a Java peer", has_java_leader.into());
        let standby_count = view.queue.len() - usize::from(view.leader().is_some());
        add_gauge("standbys", "Number of standbys in the election queue", standby_count as f64);
    }
    let term_start = match view {
        Some(view) => view.terms().first().map(|term| term.started),
        None => (!is_ha_enabled && is_active).then_some(status.since),
    };
    if let Some(term_start) = term_start {
        let help = "Start time of the latest term";
        add_gauge("term_start_timestamp_seconds", help, to_unix_seconds(term_start));
    }
    if let Some(JobStatus { cycles, .. }) = JobStatus::from_status(status) {
        if let Some(last_success) = cycles.last_success {
            let help = "Time of the last successful cycle on this instance";
            add_gauge("last_success_timestamp_seconds", help, to_unix_seconds(last_success));
        }
        let has_failed =
            cycles.last_error.as_ref().is_some_and(|error| !has_later_success(view, error));
        let help =
            "Whether the last cycle on this instance failed, and no peer's has succeeded since";
        add_gauge("last_cycle_failed", help, has_failed.into());
    }
    gauges
}

/// Whether any member has completed a successful cycle after `error`.
fn has_later_success(view: Option<&View>, error: &CycleError) -> bool {
    let Some(view) = view else { return false };
    view.members
        .iter()
        .filter_map(|node| node.value.decode_work_report::<CycleStatus>().last_success)
        .any(|last_success| last_success > error.at)
}

fn to_unix_seconds(timestamp: Timestamp) -> f64 {
    timestamp.as_millisecond() as f64 / 1000.0
}

fn create_collector(status: &Status, measure: &Measure) -> prometheus::Result<Box<dyn Collector>> {
    let Measure { name, help, kind, value } = *measure;
    Ok(match kind {
        MeasureKind::Counter => {
            let counter =
                Counter::with_opts(build_options(status, &format!("{name}_total"), help))?;
            counter.inc_by(value);
            Box::new(counter)
        }
        MeasureKind::Gauge => {
            let gauge = Gauge::with_opts(build_options(status, name, help))?;
            gauge.set(value);
            Box::new(gauge)
        }
    })
}

#[cfg(test)]
mod tests {
    use ha_election::store::{Member, Node};

    use super::*;
    use crate::status::counters::tests::create_handle;

    #[test]
    fn labels_are_escaped_and_only_invalid_measures_are_omitted() {
        let mut status = create_handle().status();
        status.id = "a\"b\n".into();
        let measures = vec![
            Measure::gauge("no spaces", "Invalid", 1.0),
            Measure::gauge("active", "Duplicate", 7.0),
            Measure::counter("admin_errors", "Valid", 3),
        ];
        status.work_status = Some(Arc::new(JobStatus { measures, ..JobStatus::default() }));
        let metrics_text = render_metrics(&status, true, &EventCounters::new(&status)).unwrap();
        assert!(
            metrics_text.contains(r#"ha_admin_errors_total{id="a\"b\n",service="demo"} 3"#),
            "{metrics_text}"
        );
        assert!(
            metrics_text.contains(r#"ha_active{id="a\"b\n",service="demo"} 0"#),
            "{metrics_text}"
        );
        assert!(
            !metrics_text.contains("spaces") && !metrics_text.contains("} 7"),
            "{metrics_text}"
        );
    }

    #[test]
    fn last_cycle_failed_is_cleared_by_a_later_success_of_any_member() {
        let to_timestamp = |unix_seconds| Timestamp::constant(unix_seconds, 0);
        let sample_with_peer_success_at = |unix_seconds| {
            let work_report = Some(serde_json::json!({"last_success": to_timestamp(unix_seconds)}));
            let peer =
                Node { value: Member { work_report, ..Member::default() }, ..Node::default() };
            let last_error = Some(CycleError { at: to_timestamp(10), message: String::new() });
            let mut status = create_handle().status();
            let cycles = CycleStatus { last_error, ..CycleStatus::default() };
            status.work_status = Some(Arc::new(JobStatus { cycles, ..JobStatus::default() }));
            status.view = Some(View { members: vec![peer], ..View::default() }.into());
            let gauges = sample_gauges(&status, true);
            gauges.iter().find(|gauge| gauge.name == "last_cycle_failed").unwrap().value
        };
        assert_eq!([9, 11].map(sample_with_peer_success_at), [1.0, 0.0]);
    }
}
