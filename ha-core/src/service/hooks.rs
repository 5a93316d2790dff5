//! Runs the user-defined hooks `health.command` and `notify.command`.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use ha_election::guard::lock_hook_pids;
use ha_election::store::{Cause, State};
use ha_election::{ElectionEvent, HaSettings, Handle};
use nix::libc::SIGKILL;
use tokio::process::{Child, Command};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use crate::cycle_report::CycleReport;

/// The number of consecutive failed health checks after which a ready instance becomes unready.
const FAILURE_THRESHOLD: u32 = 3;
/// A health check times out after the check interval or this duration, whichever is longer.
const MIN_HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

/// A running hook. `timeout(1)` enforces its timeout, which therefore applies even after this
/// process exits.
struct HookProcess {
    child: Child,
    pid: i32,
    timeout: Duration,
}

fn spawn_hook(
    script: &str,
    timeout: Duration,
    environment: &[(&str, String)],
) -> io::Result<HookProcess> {
    let mut command = Command::new("timeout");
    command.args(["-s", "KILL", &timeout.as_secs_f64().to_string(), "sh", "-c", script]);
    command.envs(environment.iter().cloned()).env_remove("NOTIFY_SOCKET").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut hook_pids = lock_hook_pids();
    let child = command.spawn()?;
    let pid = child.id().unwrap_or_default().cast_signed();
    hook_pids.insert(pid);
    Ok(HookProcess { child, pid, timeout })
}

/// Waits for the hook to exit. The error is a phrase to append to the hook's name, such as
/// `exited with status 1`.
async fn wait_for_hook(spawn_result: io::Result<HookProcess>) -> Result<(), String> {
    let mut hook = spawn_result.map_err(|error| format!("cannot be started ({error})"))?;
    let exit_status = hook.child.wait().await.map_err(|error| error.to_string())?;
    lock_hook_pids().remove(&hook.pid);
    match exit_status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(format!("exited with status {code}")),
        None if exit_status.signal() == Some(SIGKILL) => {
            Err(format!("timed out after {:?}", hook.timeout))
        }
        None => Err(format!("was terminated by {exit_status}")),
    }
}

/// Marks the instance unready until `health.command` first succeeds, and returns a task that runs
/// the command periodically. Returns `None` if the command is not set.
pub(super) fn create_health_task(
    settings: &HaSettings,
    election: Handle,
) -> Option<impl Future<Output = ()> + use<>> {
    let script = settings.health_command.clone()?;
    let interval = settings.health_interval;
    election.update_health(|health| {
        health.unready_reason = Some("its health command has not passed yet".into())
    });
    let environment = [("HA_SERVER_ID", election.status().id)];
    Some(async move {
        let mut failure_count = FAILURE_THRESHOLD;
        loop {
            let spawn_result = spawn_hook(&script, interval.max(MIN_HEALTH_TIMEOUT), &environment);
            let error = wait_for_hook(spawn_result).await.err();
            failure_count = if error.is_some() { failure_count.saturating_add(1) } else { 0 };
            if failure_count == 0 || failure_count >= FAILURE_THRESHOLD {
                let unready_reason = error.map(|error| format!("its health command {error}"));
                election.update_health(|health| health.unready_reason = unready_reason);
            }
            tokio::time::sleep(interval).await;
        }
    })
}

/// Runs `notify.command` for election events.
pub(super) struct HookNotifier {
    script: String,
    timeout: Duration,
    service_name: String,
    server_id: String,
}

impl HookNotifier {
    /// Returns `None` if `notify.command` is not set in `settings`.
    pub fn new(settings: &HaSettings, server_id: &str) -> Option<Self> {
        Some(Self {
            script: settings.notify_command.clone()?,
            timeout: settings.notify_timeout,
            service_name: settings.name.clone(),
            server_id: server_id.into(),
        })
    }

    /// Runs the hook for each event from `event_receiver`, sequentially. After `shutdown` is
    /// cancelled, it spawns the hooks for the queued events without waiting for them, and returns.
    pub async fn forward_events(
        self,
        mut event_receiver: Receiver<ElectionEvent>,
        shutdown: CancellationToken,
    ) {
        let mut last_token = 0;
        loop {
            let receive_result = tokio::select! {
                biased;
                receive_result = event_receiver.recv() => receive_result,
                () = shutdown.cancelled() => return,
            };
            let spawn_result = match receive_result {
                Ok(ElectionEvent::StateChanged { state, cause, token, reason }) => {
                    last_token = token;
                    match state {
                        State::Active => {
                            self.spawn_for_event("active", state, None, token, &reason)
                        }
                        State::Passive => {
                            self.spawn_for_event("passive", state, cause, token, &reason)
                        }
                        State::BecomingActive | State::BecomingPassive => continue,
                    }
                }
                Ok(ElectionEvent::AlertRaised(message)) => {
                    self.spawn_for_event("alert", State::Active, None, last_token, &message)
                }
                Ok(event) => {
                    match CycleReport::from_event(&event).and_then(|report| report.error.as_ref()) {
                        Some(error) => {
                            self.spawn_for_event("failed", State::Active, None, last_token, error)
                        }
                        None => continue,
                    }
                }
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            if let Some(Err(error)) =
                shutdown.run_until_cancelled(wait_for_hook(spawn_result)).await
            {
                tracing::warn!("The notify command {error}");
            }
        }
    }

    /// Spawns the hook with `HA_EVENT=crashed`. The guard calls this after the worker has died.
    pub fn notify_crash(&self, reason: &str) {
        let cause = Some(Cause::Crashed);
        if let Err(error) = self.spawn_for_event("crashed", State::Passive, cause, 0, reason) {
            tracing::warn!("The notify command cannot be started ({error})");
        }
    }

    /// Spawns the hook with the parameters as `HA_*` environment variables. A `token` of 0 leaves
    /// `HA_FENCING_TOKEN` empty.
    fn spawn_for_event(
        &self,
        event_name: &str,
        state: State,
        cause: Option<Cause>,
        token: u64,
        message: &str,
    ) -> io::Result<HookProcess> {
        let environment = [
            ("HA_EVENT", event_name.into()),
            ("HA_NAME", self.service_name.clone()),
            ("HA_SERVER_ID", self.server_id.clone()),
            ("HA_STATE", state.to_string()),
            ("HA_CAUSE", cause.map(|cause| cause.to_string()).unwrap_or_default()),
            ("HA_FENCING_TOKEN", if token == 0 { String::new() } else { token.to_string() }),
            ("HA_MESSAGE", message.replace('\0', " ")),
        ];
        spawn_hook(&self.script, self.timeout, &environment)
    }
}
