//! `hactl status`: prints the members of an election, once or after every change.

use std::convert::Infallible;
use std::fmt;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::time::Duration;

use ha_core::operator::{
    ElectionOverview, MemberList, MemberStatus, Operator, OperatorError, find_last_cycle,
};
use ha_core::{Format, HaSettings, ReportArgs};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::unix::pipe;

use crate::session::{load_ha_settings, run_command};
use crate::table::{format_table, format_timestamp};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print the status again after every change, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    report: ReportArgs,
}

pub async fn show_status(args: &StatusArgs) -> anyhow::Result<()> {
    if !args.watch {
        let command =
            async |operator: &mut Operator| operator.read_overview().await.map(StatusReport);
        return run_command(&args.report, command).await.map(drop);
    }
    let ha_settings = load_ha_settings(&args.report)?;
    tokio::select! {
        result = watch_status(&ha_settings, args.report.format) => result,
        () = wait_for_broken_pipe() => Ok(()),
    }
}

/// Completes when standard output is a pipe whose read end is closed, as after `| head`.
async fn wait_for_broken_pipe() {
    let stdout = std::io::stdout().as_fd().try_clone_to_owned();
    match stdout.and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(stdout) => _ = stdout.ready(Interest::ERROR).await,
        // A regular file cannot be polled, and has no read end.
        Err(_) => std::future::pending().await,
    }
}

/// Prints every status change in `format`, and reconnects after a ZooKeeper error. Returns only if
/// the first connection or the output fails.
async fn watch_status(ha_settings: &HaSettings, format: Format) -> anyhow::Result<()> {
    let mut operator = Operator::open_session(ha_settings).await?;
    loop {
        let Err(error) = print_changes(&mut operator, format).await;
        let error = error.downcast::<OperatorError>()?;
        tracing::warn!("The printed status may be out of date; reconnecting: {error}");
        operator = loop {
            tokio::time::sleep(RECONNECT_DELAY).await;
            if let Ok(operator) = Operator::open_session(ha_settings).await {
                break operator;
            }
        };
    }
}

async fn print_changes(operator: &mut Operator, format: Format) -> anyhow::Result<Infallible> {
    let mut previous_report = None;
    loop {
        let report = StatusReport(operator.read_overview().await?);
        if previous_report.as_ref() != Some(&report) {
            if format == Format::Table && std::io::stdout().is_terminal() {
                print!("{CLEAR_SCREEN}");
            }
            format.print_report(&report)?;
            previous_report = Some(report);
        }
        operator.wait_for_change().await?;
    }
}

#[derive(PartialEq, Serialize)]
struct StatusReport(ElectionOverview);

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ElectionOverview { name: service_name, member_list, .. } = &self.0;
        let MemberList { active, paused_by, members, absent_ids, .. } = member_list;
        write!(f, "{service_name}: {} is active", active.as_deref().unwrap_or("no instance"))?;
        if let Some(requester) = paused_by {
            write!(f, ", and {requester} has paused the election; run hactl resume to continue")?;
        }

        let header = ["ID", "STATE", "SINCE", "PRIORITY", "READY", "LAST CYCLE"];
        let absent_rows = absent_ids.iter().map(|id| vec![id.clone(), "not joined".into()]);
        let rows = members.iter().map(build_row).chain(absent_rows);
        writeln!(f, "\n\n{}\n", format_table(&header, rows))?;
        members.iter().try_for_each(|member| write_details(f, member))?;
        // Every cycle decides anew what to hold, so an earlier cycle's hold is obsolete.
        if let Some((member, cycle)) = find_last_cycle(member_list)
            && let Some(held) = &cycle.held
        {
            writeln!(f, "{}: {held}", member.id)?;
        }
        Ok(())
    }
}

fn build_row(member: &MemberStatus) -> Vec<String> {
    let last_cycle = member.work_report.last_cycle.as_ref().map(|cycle| {
        let result_summary = match (&cycle.error, cycle.changes.values().sum::<u64>()) {
            (Some(_), _) => "failed".into(),
            (None, 1) => "1 change".into(),
            (None, change_count) => format!("{change_count} changes"),
        };
        format!("{}, {result_summary}", format_timestamp(cycle.started))
    });
    vec![
        format!("{}{}", member.id, if member.is_java { " (Java)" } else { "" }),
        member.state.to_string(),
        format_timestamp(member.since),
        if member.is_java { "-".into() } else { member.priority.to_string() },
        if member.ready { "yes" } else { "no" }.into(),
        last_cycle.unwrap_or("-".into()),
    ]
}

/// Writes the messages about `member` that are too long for a table cell.
fn write_details(f: &mut fmt::Formatter<'_>, member: &MemberStatus) -> fmt::Result {
    let MemberStatus { id, unready_reason, work_report, .. } = member;
    if member.is_java {
        writeln!(f, "{id} is a Java daemon, which ignores pause, priority and switchover")?;
    }
    if let Some(reason) = unready_reason {
        writeln!(f, "{id} is not ready, because {reason}")?;
    }
    if let Some(error) = &work_report.last_error {
        writeln!(f, "{id} failed at {}: {}", format_timestamp(error.at), error.message)?;
    }
    Ok(())
}
