//! The commands that modify an election: `switchover`, `pause`, `resume`, `sync` and `release`.

use std::time::Duration;

use anyhow::ensure;
use ha_core::ReportArgs;
use ha_core::daemon::time;
use ha_core::operator::{Operator, request_cycle};
use nix::unistd::{Uid, User, gethostname};

use crate::session::{load_ha_settings, run_command};

#[derive(clap::Args)]
pub struct SwitchoverArgs {
    /// The id of the new leader [default: the first standby]
    #[arg(long, value_name = "ID")]
    to: Option<String>,
    /// Timeout for the leader and the target to accept. If it expires, the leader is unchanged
    #[arg(long, value_name = "DURATION", value_parser = time::parse_period, default_value = "5s")]
    timeout: Duration,
    #[command(flatten)]
    report: ReportArgs,
}

pub async fn switch_leader(args: &SwitchoverArgs) -> anyhow::Result<()> {
    let command = async |operator: &mut Operator| {
        operator.switch_leader(args.to.as_deref(), args.timeout).await
    };
    run_command(&args.report, command).await.map(drop)
}

pub async fn pause_election(args: &ReportArgs) -> anyhow::Result<()> {
    let requester = format!("{}@{}", get_user_name(), gethostname()?.display());
    run_command(args, async |operator| operator.pause_election(&requester).await).await.map(drop)
}

/// Returns `SUDO_USER`, else the name of the current user, else the numeric uid.
fn get_user_name() -> String {
    std::env::var("SUDO_USER").unwrap_or_else(|_| match User::from_uid(Uid::current()) {
        Ok(Some(user)) => user.name,
        _ => Uid::current().to_string(),
    })
}

pub async fn resume_election(args: &ReportArgs) -> anyhow::Result<()> {
    run_command(args, Operator::resume_election).await.map(drop)
}

#[derive(clap::Args)]
pub struct SyncArgs {
    /// Include a mass removal that would otherwise be held
    #[arg(long)]
    allow_removals: bool,
    /// Timeout for the cycle to complete
    #[arg(long, value_name = "DURATION", value_parser = time::parse_period, default_value = "1h")]
    timeout: Duration,
    #[command(flatten)]
    report: ReportArgs,
}

pub async fn request_sync(args: &SyncArgs) -> anyhow::Result<()> {
    let command = async |operator: &mut Operator| {
        request_cycle(operator, args.allow_removals, args.timeout).await
    };
    let requested_cycle = run_command(&args.report, command).await?;
    ensure!(requested_cycle.cycle.error.is_none(), "the cycle failed");
    Ok(())
}

pub async fn release_dead_instances(args: &ReportArgs) -> anyhow::Result<()> {
    let report = ha_core::release(&load_ha_settings(args)?).await?;
    Ok(args.format.print_report(&report)?)
}
