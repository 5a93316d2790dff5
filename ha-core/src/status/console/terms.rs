//! Renders the term history: a timeline with one row per instance, and a table of the latest terms.

use jiff::Timestamp;
use maud::{Markup, html};

use super::page_model::PageModel;
use super::time::{format_duration, format_millis, render_utc};
use crate::operator::{TermSummary, describe_term_end};
use crate::status::recent_errors::is_unplanned;

const COLUMN_TITLES: [&str; 5] = ["Leader", "Started", "Gap before", "Duration", "End cause"];
const MAX_TABLE_ROWS: usize = 6;
/// The candidate axis ticks, as an age in seconds and a label.
const TICK_AGES: [(f64, &str); 8] = [
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 day"),
    (604_800.0, "1 week"),
    (2_592_000.0, "30 days"),
];
/// The minimum distance between ticks, which keeps their labels from overlapping on a phone screen.
const MIN_TICK_SPACING_PERCENT: f64 = 17.0;
/// The minimum width of a bar, which keeps a very short term visible.
const MIN_BAR_WIDTH_PERCENT: f64 = 0.6;

pub(super) fn render_terms(model: &PageModel) -> Markup {
    let terms = &model.history.terms;
    html! {
        @if model.is_ha_enabled {
            section #terms {
                h2 { "Terms" }
                @if model.is_disconnected() {
                    p .muted { "The history is unavailable while ZooKeeper is unreachable." }
                } @else if terms.is_empty() {
                    p .muted { "No terms are recorded. Java daemons do not record terms." }
                } @else {
                    (render_timeline(terms, model.now))
                    (render_table(terms, model.now))
                }
            }
        }
    }
}

/// A time axis that is logarithmic in age, so that recent failovers remain distinguishable next to
/// a term that lasted months.
pub(super) struct TimeAxis {
    now: Timestamp,
    range_seconds: f64,
}

pub(super) struct AxisTick {
    /// The distance from the left edge, in percent of the axis width.
    pub position: f64,
    label: &'static str,
}

impl TimeAxis {
    pub fn new(oldest_time: Timestamp, now: Timestamp) -> Self {
        Self { now, range_seconds: now.duration_since(oldest_time).as_secs_f64().max(15.0) }
    }

    /// Maps `timestamp` to a percentage: 0 for the oldest time, and 100 for `now`.
    pub fn scale_timestamp(&self, timestamp: Timestamp) -> f64 {
        self.scale_age(self.now.duration_since(timestamp).as_secs_f64())
    }

    fn scale_age(&self, age_seconds: f64) -> f64 {
        let to_log_scale = |seconds: f64| (seconds / 10.0).ln_1p();
        let age_seconds = age_seconds.clamp(0.0, self.range_seconds);
        100.0 * (1.0 - to_log_scale(age_seconds) / to_log_scale(self.range_seconds))
    }

    /// Returns the ticks whose labels do not overlap, from right to left.
    pub fn select_ticks(&self) -> Vec<AxisTick> {
        let mut ticks: Vec<AxisTick> = Vec::new();
        for (age_seconds, label) in TICK_AGES {
            let position = self.scale_age(age_seconds);
            let max_position =
                ticks.last().map_or(100.0, |tick| tick.position) - MIN_TICK_SPACING_PERCENT;
            if (MIN_TICK_SPACING_PERCENT / 2.0..=max_position).contains(&position) {
                ticks.push(AxisTick { position, label });
            }
        }
        ticks
    }
}

/// Renders one timeline row per instance. `terms` must be ordered newest first.
fn render_timeline(terms: &[TermSummary], now: Timestamp) -> Markup {
    let axis = TimeAxis::new(terms.iter().map(|term| term.started).min().unwrap_or(now), now);
    let ticks = axis.select_ticks();
    let mut server_ids: Vec<_> = terms.iter().map(|term| &term.id).collect();
    server_ids.sort();
    server_ids.dedup();
    // If a term's end time was not recorded, its upper bound is the start of the next term.
    let end_bounds = [now].into_iter().chain(terms.iter().map(|term| term.started));
    let bars: Vec<_> = terms.iter().zip(end_bounds).collect();
    html! {
        .timeline role="img" aria-label="Timeline of the terms of each instance" {
            @for server_id in server_ids {
                b { (server_id) }
                svg .timeline-row {
                    @for tick in &ticks {
                        @let x_position = format_percent(tick.position);
                        line x1=(x_position) x2=(x_position) y2="100%" {}
                    }
                    @for (term, end_bound) in
                        bars.iter().rev().filter(|(term, _)| term.id == *server_id) {
                        (render_bar(term, term.ended.unwrap_or(*end_bound), &axis))
                    }
                }
            }
            span {}
            svg .axis {
                @for tick in &ticks {
                    text x=(format_percent(tick.position)) y="12" { (tick.label) }
                }
                text .now x="100%" y="12" { "now" }
            }
        }
    }
}

fn render_bar(term: &TermSummary, end_time: Timestamp, axis: &TimeAxis) -> Markup {
    let left_percent = axis.scale_timestamp(term.started).min(100.0 - MIN_BAR_WIDTH_PERCENT);
    let width_percent = (axis.scale_timestamp(end_time) - left_percent).max(MIN_BAR_WIDTH_PERCENT);
    let is_end_unknown = term.cause.is_some() && term.ended.is_none();
    html! {
            rect .(get_css_class(term)).end-unknown[is_end_unknown] x=(format_percent(left_percent))
    width=(format_percent(width_percent)) height="100%" rx="3" {
                title { (term.started.strftime("%F %T UTC")) ": " (describe_term_end(term)) }
            }
        }
}

fn render_table(terms: &[TermSummary], now: Timestamp) -> Markup {
    html! {
        table {
            thead { tr { @for title in COLUMN_TITLES { th { (title) } } } }
            tbody {
                @for term in terms.iter().take(MAX_TABLE_ROWS) {
                    @let end_time = term.ended.or(term.cause.is_none().then_some(now));
                    @let duration = end_time.map(|end_time| end_time.duration_since(term.started));
                    tr {
                        td { b { (term.id) } }
                        td { (render_utc(term.started)) }
                        td { (term.gap_ms.map_or("–".into(), format_millis)) }
                        td { (duration.map_or("–".into(), format_duration)) }
                        td .(get_css_class(term)) { (describe_term_end(term)) }
                    }
                }
            }
        }
    }
}

fn get_css_class(term: &TermSummary) -> &'static str {
    match term.cause {
        None => "ok",
        Some(cause) if is_unplanned(cause) => "critical",
        Some(_) => "info",
    }
}

fn format_percent(percent: f64) -> String {
    format!("{percent:.2}%")
}
