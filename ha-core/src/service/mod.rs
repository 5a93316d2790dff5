//! Runs an election as a program, with the guard, logging, signals, hooks, systemd notifications
//! and the status port.

mod hooks;
mod log;
mod systemd;

use std::process::ExitCode;
use std::thread::JoinHandle;
use std::time::Duration;

use clap::Parser;
use ha_config::{Settings, SettingsArgs, SettingsError};
use ha_election::guard::{Guard, ProcessPair, ProcessRole, Worker, WorkerExit, block_stop_signals};
use ha_election::{Election, HaSettings, Handle, Identity, Lease, build_runtime};
use tokio_util::sync::CancellationToken;

use self::hooks::HookNotifier;
pub use self::log::LogArgs;
use crate::exit::resolve_exit_code;
use crate::status::{MetricsWriter, serve_status};

/// The entry point of a single-task daemon: parses `--config` and the other options, and runs
/// `task` under a [`Service`] as [`Election::run`] describes.
pub fn serve(mut task: impl AsyncFnMut(Lease) -> anyhow::Result<()>) -> ExitCode {
    serve_with(|_| Ok(()), async move |lease, ()| task(lease).await)
}

/// Like [`serve`], for a task that reads its own settings.
///
/// `configure` runs once, before the instance joins the election, and must not start a thread. If
/// it fails, the program exits with status 78. Otherwise `task` receives its result in every term.
///
/// ```no_run
#[doc = include_str!("../../examples/greeter.rs")]
/// ```
pub fn serve_with<C>(
    configure: impl FnOnce(&Settings) -> Result<C, SettingsError>,
    mut task: impl AsyncFnMut(Lease, &C) -> anyhow::Result<()>,
) -> ExitCode {
    #[derive(Parser)]
    #[command(about = None, long_about = None)]
    struct Cli {
        #[command(flatten)]
        settings: SettingsArgs,
        #[command(flatten)]
        log: LogArgs,
    }
    let cli = Cli::parse();
    cli.log.init_logging();
    resolve_exit_code(Service::load(&cli.settings, &[]).and_then(|service| {
        let config = configure(service.settings())?;
        service.run(async |election| {
            election.run(async |lease| task(lease, &config).await).await?;
            Ok(ExitCode::SUCCESS)
        })
    }))
}

/// One instance, which runs as a guard process and a worker process that monitor each other.
pub struct Service {
    settings: Settings,
    ha_settings: HaSettings,
    identity: Identity,
    pub(crate) metrics_writer: Option<MetricsWriter>,
}

impl Service {
    /// Loads the settings, and blocks SIGTERM, SIGINT and SIGHUP until [`run`](Self::run) handles
    /// them.
    pub fn load(args: &SettingsArgs, defaults: &[(&str, &str)]) -> anyhow::Result<Self> {
        block_stop_signals()?;
        let settings = args.load(defaults)?;
        Ok(Self {
            ha_settings: HaSettings::read(&settings)?,
            identity: Identity::read(&settings)?,
            metrics_writer: None,
            settings,
        })
    }

    /// All settings, including the daemon-specific keys.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The election's settings, which can be modified before [`run`](Self::run).
    pub fn ha_settings_mut(&mut self) -> &mut HaSettings {
        &mut self.ha_settings
    }

    /// Disables the status port.
    pub fn without_status_port(mut self) -> Self {
        self.identity.listen_address = None;
        self
    }

    /// Forks, and runs `main` in the worker on a single-threaded runtime. Both processes return,
    /// and should exit with the result. The process must be single-threaded when this is called.
    pub fn run(
        self,
        main: impl AsyncFnOnce(Election) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let processes =
            ProcessPair::new(&self.ha_settings, &self.identity.id).map_err(|error| {
                let runtime_directory = self.ha_settings.runtime_dir.display();
                self.settings.invalid(
                    &format!("{}.server.ha.runtime.dir", self.ha_settings.name),
                    format!(
                        "cannot create the runtime state file in {runtime_directory}: {error}; \
                     set a private, writable directory"
                    ),
                )
            })?;
        // Read before the fork, because `WATCHDOG_PID` matches only the guard.
        let watchdog_timeout = sd_notify::watchdog_enabled();
        let process_role = processes.fork_worker()?;
        let _flush_guard = log::spawn_writer_thread();
        // Log any error here, before `_flush_guard` stops the writer thread.
        Ok(resolve_exit_code(match process_role {
            ProcessRole::Guard(guard) => self.run_guard(guard),
            ProcessRole::Worker(worker) => self.run_worker(&worker, watchdog_timeout, main),
        }))
    }

    fn run_guard(&self, guard: Guard) -> anyhow::Result<ExitCode> {
        let runtime = build_runtime()?;
        let result = runtime.block_on(async {
            Ok(match guard.supervise_worker(&self.ha_settings).await? {
                WorkerExit::Clean { code } => ExitCode::from(code),
                WorkerExit::Crashed(message) => {
                    tracing::error!("{message}");
                    if let Some(notifier) = HookNotifier::new(&self.ha_settings, &self.identity.id)
                    {
                        notifier.notify_crash(&message);
                    }
                    if let Some(metrics_writer) = &self.metrics_writer {
                        metrics_writer.write_inactive_role().await;
                    }
                    ExitCode::FAILURE
                }
            })
        });
        runtime.shutdown_background();
        result
    }

    fn run_worker(
        &self,
        worker: &Worker,
        watchdog_timeout: Option<Duration>,
        main: impl AsyncFnOnce(Election) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let election = worker.attach_election(Election::new(&self.ha_settings, &self.identity));
        let election_handle = election.handle();
        let shutdown = CancellationToken::new();
        let control_thread = self.spawn_control_thread(
            worker,
            &election_handle,
            watchdog_timeout,
            shutdown.clone(),
        )?;

        let runtime = build_runtime()?;
        let result = runtime.block_on(main(election));
        // A DNS lookup that hangs on a blocking thread must not delay the exit.
        runtime.shutdown_background();
        if election_handle.status().token.is_none() {
            worker.record_clean_exit();
        }
        _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
        shutdown.cancel();
        _ = control_thread.join();
        result
    }

    /// Spawns the thread for signals, hooks, systemd notifications, the status port and the metrics
    /// file, so that these tasks block neither the work nor the election. The thread exits after
    /// `shutdown` is cancelled.
    fn spawn_control_thread(
        &self,
        worker: &Worker,
        election_handle: &Handle,
        watchdog_timeout: Option<Duration>,
        shutdown: CancellationToken,
    ) -> std::io::Result<JoinHandle<()>> {
        let runtime = build_runtime()?;
        let runtime_context = runtime.enter();
        tokio::spawn(worker.stop_on_signal(election_handle.clone())?);
        tokio::spawn(Worker::trim_heap_after_terms(election_handle.clone()));
        tokio::spawn(systemd::report_status(election_handle.clone()));
        if let Some(timeout) = watchdog_timeout {
            tokio::spawn(systemd::ping_watchdog(election_handle.clone(), timeout));
        }
        if let Some(health_task) =
            hooks::create_health_task(&self.ha_settings, election_handle.clone())
        {
            tokio::spawn(health_task);
        }
        if let Some(address) = self.identity.listen_address.clone() {
            let key_store = self.identity.tls.as_ref();
            tokio::spawn(serve_status(
                address,
                key_store,
                &self.ha_settings,
                election_handle.clone(),
            ));
        }
        let metrics_task = self.metrics_writer.clone().map(|writer| {
            tokio::spawn(writer.write_periodically(election_handle.clone(), shutdown.clone()))
        });
        drop(runtime_context);
        let notify_task = HookNotifier::new(&self.ha_settings, &self.identity.id).map(|notifier| {
            notifier.forward_events(election_handle.subscribe_events(), shutdown.clone())
        });
        std::thread::Builder::new().name("control".into()).spawn(move || {
            match notify_task {
                Some(notify_task) => runtime.block_on(notify_task),
                None => runtime.block_on(shutdown.cancelled()),
            }
            if let Some(metrics_task) = metrics_task {
                _ = runtime.block_on(metrics_task);
            }
            runtime.shutdown_background();
        })
    }
}
