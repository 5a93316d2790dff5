//! The command line that the daemons share.

use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, CommandFactory, FromArgMatches};
use ha_config::SettingsArgs;
use ha_election::{HaSettings, Identity, build_runtime};

use super::check::{CheckReport, check_election, find_unused_settings};
use super::job::Daemon;
use super::removals::Removals;
use super::runner::CycleRunner;
use crate::{LogArgs, Manual, ReportArgs, Service, resolve_exit_code};

#[derive(clap::Parser)]
#[command(after_help = "Exit status: 0 success, 1 failure, 2 usage error, \
                        75 another instance is the leader, 78 invalid settings.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Join the election, and sync while this instance is the leader
    Run(SettingsArgs),
    /// Validate the settings and test every connection
    Check(ReportArgs),
    /// Show the changes that a cycle would apply, without writing
    Plan(CycleArgs),
    /// Run one cycle, unless another instance is the leader
    Once(CycleArgs),
    #[command(hide = true)]
    Manual(Manual),
}

#[derive(clap::Args)]
struct CycleArgs {
    /// Include a mass removal that would otherwise be held
    #[arg(long)]
    allow_removals: bool,
    #[command(flatten)]
    report: ReportArgs,
}

/// Builds the daemon's `clap` definition, which also generates its man pages and completions.
pub fn build_command<D: Daemon>() -> clap::Command {
    let filter_arg = D::PLAN_FOR.map(|plan_for| {
        Arg::new(plan_for.option).long(plan_for.option).value_name("NAME").help(plan_for.help)
    });
    Cli::command()
        .mut_subcommands(|subcommand| match subcommand.get_name() {
            "plan" => subcommand.args(filter_arg.clone()),
            _ => subcommand,
        })
        .name(D::PROGRAM.name)
        .version(D::PROGRAM.version)
        .about(D::PROGRAM.about)
        .long_about(None)
}

/// The entry point of a daemon: parses the command line and runs the selected command.
pub fn main<D: Daemon>() -> ExitCode {
    let matches = build_command::<D>().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let get_filter_name =
        || matches.subcommand_matches("plan")?.get_one::<String>(D::PLAN_FOR?.option);
    cli.log.init_logging();
    resolve_exit_code(match cli.command {
        Command::Run(args) => run_daemon::<D>(&args),
        Command::Check(args) => run_check::<D>(&args),
        Command::Plan(args) => run_plan::<D>(&args, get_filter_name()),
        Command::Once(args) => run_once::<D>(&args),
        Command::Manual(manual) => manual.write_files(build_command::<D>()),
    })
}

fn run_daemon<D: Daemon>(args: &SettingsArgs) -> anyhow::Result<ExitCode> {
    let mut service = Service::load(args, D::PROGRAM.defaults)?;
    let daemon = D::configure(service.settings())?;
    if let Some(metrics_file) = D::METRICS_FILE {
        service.metrics_writer = metrics_file.create_writer(service.settings())?;
    }
    let command_prefix: &[&str] = match service.ha_settings_mut() {
        HaSettings { zookeeper: None, .. } => &[D::PROGRAM.name, "once"],
        HaSettings { name, .. } => &["hactl", "sync", "--name", name],
    };
    let allow_removals_command = format_allow_removals_command(command_prefix, args);
    service.run(async |election| {
        CycleRunner::new(&daemon, &election, allow_removals_command).run_terms(election).await?;
        Ok(ExitCode::SUCCESS)
    })
}

fn run_once<D: Daemon>(args: &CycleArgs) -> anyhow::Result<ExitCode> {
    let ReportArgs { format, settings: settings_args } = &args.report;
    let service = Service::load(settings_args, D::PROGRAM.defaults)?.without_status_port();
    let daemon = D::configure(service.settings())?;
    let allow_removals_command =
        format_allow_removals_command(&[D::PROGRAM.name, "once"], settings_args);
    service.run(async |election| {
        let runner = CycleRunner::new(&daemon, &election, allow_removals_command);
        let report = runner.run_once(election, Removals::from_flag(args.allow_removals)).await?;
        let report = report.context("the cycle did not finish, because the term ended")?;
        format.print_report(&report)?;
        Ok(if report.error.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn run_check<D: Daemon>(args: &ReportArgs) -> anyhow::Result<ExitCode> {
    let settings = args.settings.load(D::PROGRAM.defaults)?;
    let ha_settings = HaSettings::read(&settings)?;
    let identity = Identity::read(&settings)?;
    let daemon = D::configure(&settings)?;
    if let Some(metrics_file) = D::METRICS_FILE {
        // Validates the metrics keys, and marks them as used.
        metrics_file.create_writer(&settings)?;
    }
    let check_future =
        async { tokio::join!(check_election(&ha_settings, &identity), daemon.check()) };
    let (election_findings, daemon_findings) = build_runtime()?.block_on(check_future);
    let unused_settings = find_unused_settings(&settings, D::PROGRAM.name);
    let report = CheckReport::new([election_findings, daemon_findings, unused_settings].concat());
    args.format.print_report(&report)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_plan<D: Daemon>(args: &CycleArgs, filter_name: Option<&String>) -> anyhow::Result<ExitCode> {
    let daemon = D::configure(&args.report.settings.load(D::PROGRAM.defaults)?)?;
    let runtime = build_runtime()?;
    let removals = Removals::from_flag(args.allow_removals);
    let plan = match filter_name {
        Some(filter_name) => runtime.block_on(daemon.plan_for(filter_name, removals))?,
        None => runtime.block_on(daemon.plan(removals))?,
    };
    args.report.format.print_report(&plan)?;
    Ok(if D::foresees_failure(&plan) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Returns the shell-quoted command `PREFIX --allow-removals --config PATH...`. It omits `--set`,
/// whose values may be secrets.
fn format_allow_removals_command(command_prefix: &[&str], args: &SettingsArgs) -> String {
    let config_paths =
        args.config.iter().map(|path| std::path::absolute(path).unwrap_or(path.clone()));
    let config_paths: Vec<_> = config_paths.map(|path| path.display().to_string()).collect();
    let config_options = config_paths.iter().flat_map(|path| ["--config", path]);
    let arguments =
        command_prefix.iter().copied().chain(["--allow-removals"]).chain(config_options);
    shlex::try_join(arguments).unwrap_or_default()
}
