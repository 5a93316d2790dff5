//! Runs an operator command in its own ZooKeeper session.

use anyhow::Context;
use ha_core::operator::{Operator, OperatorError};
use ha_core::{HaSettings, Report, ReportArgs};
use tokio::signal::ctrl_c;
use tokio::signal::unix::{SignalKind, signal};

pub fn load_ha_settings(args: &ReportArgs) -> anyhow::Result<HaSettings> {
    Ok(HaSettings::read(&args.settings.load(&[])?)?)
}

/// Connects to ZooKeeper, runs `command`, and prints and returns its report. SIGINT and SIGTERM
/// also close the session, which withdraws any pending request.
pub async fn run_command<T: Report>(
    args: &ReportArgs,
    command: impl AsyncFnOnce(&mut Operator) -> Result<T, OperatorError>,
) -> anyhow::Result<T> {
    let mut operator = Operator::open_session(&load_ha_settings(args)?).await?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let result = tokio::select! {
        result = command(&mut operator) => Some(result),
        _ = ctrl_c() => None,
        _ = sigterm.recv() => None,
    };
    operator.close_session().await;
    let report =
        result.context("interrupted; run hactl status to check the election's state")??;
    args.format.print_report(&report)?;
    Ok(report)
}
