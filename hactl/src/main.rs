//! The command-line tool for operating ha-core elections.

mod control;
mod exec;
mod history;
mod session;
mod status;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ha_core::{LogArgs, ReportArgs};

/// Inspects and controls an active/passive election, and runs any command under one
#[derive(Parser)]
#[command(version)]
#[command(after_help = "Exit status: 0 success, 1 failure, 2 usage error, 78 invalid settings.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the members and their roles
    Status(status::StatusArgs),
    /// Transfer leadership to another instance
    Switchover(control::SwitchoverArgs),
    /// Keep every instance passive until the election is resumed
    Pause(ReportArgs),
    /// Resume a paused election
    Resume(ReportArgs),
    /// Request one full cycle from the leader, and wait for its result
    Sync(control::SyncArgs),
    /// Show the recent terms, and the cause that ended each
    History(ReportArgs),
    /// Release the leadership of instances that have died on this host
    Release(ReportArgs),
    /// Run a command on one host at a time
    Exec(exec::ExecArgs),
    #[command(hide = true)]
    Manual(ha_core::Manual),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.log.init_logging();
    ha_core::resolve_exit_code(match cli.command {
        Command::Status(args) => block_on(status::show_status(&args)),
        Command::Switchover(args) => block_on(control::switch_leader(&args)),
        Command::Pause(args) => block_on(control::pause_election(&args)),
        Command::Resume(args) => block_on(control::resume_election(&args)),
        Command::Sync(args) => block_on(control::request_sync(&args)),
        Command::History(args) => block_on(history::show_history(&args)),
        Command::Release(args) => block_on(control::release_dead_instances(&args)),
        Command::Exec(args) => exec::run_under_election(&args),
        Command::Manual(manual) => manual.write_files(Cli::command()),
    })
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command).map(|()| ExitCode::SUCCESS)
}
