//! `hactl exec`: runs a command on the leader, once or at a fixed rate.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::ensure;
use ha_core::daemon::{self, Cycle, Job, Outcome, Schedule, time};
use ha_core::{Election, Lease, LeaseError, Service, SettingsArgs};
use jiff::Timestamp;

#[derive(clap::Args)]
pub struct ExecArgs {
    /// Run the command again at this fixed rate, such as 30s, 15m, 1h30m or 7d
    #[arg(long, value_name = "DURATION", value_parser = time::parse_period)]
    every: Option<Duration>,
    /// Start time of the schedule: 2030-01-31T02:00:00+01:00, or a time of day in UTC such as
    /// 02:00 [default: immediately]
    #[arg(long, value_name = "TIME", value_parser = time::parse_start_time, requires = "every")]
    start: Option<Timestamp>,
    #[command(flatten)]
    settings: SettingsArgs,
    /// The command and its arguments, executed without a shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run_under_election(args: &ExecArgs) -> anyhow::Result<ExitCode> {
    let mut service = Service::load(&args.settings, &[])?;
    // The command's writes are not observable, so draining and stall detection are off by default.
    service.ha_settings_mut().drain_period.get_or_insert(Duration::ZERO);
    service.ha_settings_mut().stall_timeout.get_or_insert(Duration::MAX);
    service.run(async |election| match args.every {
        None => run_once(args, election).await,
        Some(period) => {
            let schedule = Schedule::fixed_rate(period, args.start).without_retries();
            daemon::run_job(&PeriodicCommand { args, schedule }, election).await?;
            Ok(ExitCode::SUCCESS)
        }
    })
}

async fn run_once(args: &ExecArgs, election: Election) -> anyhow::Result<ExitCode> {
    let task = async |lease: Lease| match args.supervise_command(&lease).await {
        // A lease error is retried in a later term. Any other result, including a failure to
        // start the command, ends the election.
        Err(error) if error.is::<LeaseError>() => Err(error),
        result => Ok(result),
    };
    let Some(exit_status) = election.run(task).await?.transpose()? else {
        return Ok(ExitCode::SUCCESS);
    };
    let exit_code = exit_status.code().or(exit_status.signal().map(|signal| 128 + signal));
    Ok(exit_code.map_or(ExitCode::FAILURE, |exit_code| ExitCode::from(exit_code as u8)))
}

impl ExecArgs {
    async fn supervise_command(&self, lease: &Lease) -> anyhow::Result<ExitStatus> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove("NOTIFY_SOCKET");
        if std::io::stdin().is_terminal() {
            // The command runs in a background process group, where a terminal read raises SIGTTIN.
            command.stdin(Stdio::null());
        }
        ha_core::supervise(lease, command).await
    }
}

struct PeriodicCommand<'a> {
    args: &'a ExecArgs,
    schedule: Schedule,
}

impl Job for PeriodicCommand<'_> {
    type Memory = ();

    fn schedule(&self) -> Schedule {
        self.schedule
    }

    async fn cycle(&self, (): &mut (), cycle: &Cycle) -> anyhow::Result<Outcome> {
        let exit_status = self.args.supervise_command(&cycle.lease).await?;
        ensure!(exit_status.success(), "the command ended with {exit_status}");
        Ok(Outcome { changes: [("run".into(), 1)].into(), ..Outcome::default() })
    }
}
