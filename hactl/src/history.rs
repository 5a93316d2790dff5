//! `hactl history`: prints the recent terms.

use std::fmt;

use ha_core::ReportArgs;
use ha_core::operator::{Operator, TermHistory, TermSummary, describe_term_end};
use jiff::SignedDuration;
use serde::Serialize;

use crate::session::run_command;
use crate::table::{format_duration, format_table, format_timestamp};

pub async fn show_history(args: &ReportArgs) -> anyhow::Result<()> {
    let command = async |operator: &mut Operator| operator.read_history().await.map(HistoryReport);
    run_command(args, command).await.map(drop)
}

#[derive(Serialize)]
struct HistoryReport(TermHistory);

impl fmt::Display for HistoryReport {
    /// Lists the oldest term first, so that the newest is next to the shell prompt.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.terms.is_empty() {
            return write!(f, "No terms are recorded. Java daemons do not record terms.");
        }
        let header = ["ID", "TOKEN", "GAP", "STARTED", "LASTED", "ENDED"];
        write!(f, "{}", format_table(&header, self.0.terms.iter().rev().map(build_row)))
    }
}

fn build_row(term: &TermSummary) -> Vec<String> {
    let gap = term.gap_ms.map(SignedDuration::from_millis);
    let duration = term.ended.map(|ended_at| ended_at.duration_since(term.started));
    vec![
        term.id.clone(),
        term.token.to_string(),
        gap.map_or("-".into(), format_duration),
        format_timestamp(term.started),
        duration.map_or("-".into(), format_duration),
        describe_term_end(term),
    ]
}
