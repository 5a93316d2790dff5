//! Deletes the nodes of a dead instance, after verifying on its host that its work is dead too.

use std::{fmt, io};

use anyhow::Context;
use jiff::Timestamp;

use crate::clock::BootInstant;
use crate::machine::RetiredSession;
use crate::runtime_file::{RuntimeState, RuntimeStateFile};
use crate::settings::HaSettings;
use crate::store::{Cause, TermEnd};
use crate::zookeeper::{RequestError, ZooKeeperSession};

/// The result of [`release`].
#[derive(Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct ReleaseReport {
    /// The server ids of the dead instances that were released.
    pub released: Vec<String>,
    /// The number of instances on this host that are running, and were not released.
    pub running: usize,
}

impl fmt::Display for ReleaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.released[..], self.running) {
            ([], 0) => write!(f, "Nothing is left to release on this host."),
            ([], _) => write!(f, "Nothing to release: the instance on this host is running."),
            (ids, _) => write!(f, "Released {}.", ids.join(", ")),
        }
    }
}

/// Releases each instance of this election that has died on this host, so that its successor need
/// not wait for the session to expire.
///
/// It first kills the remaining processes of the instance's work, and waits for any unanswered
/// write to drain. It never affects a running instance, or an instance on another host.
pub async fn release(settings: &HaSettings) -> anyhow::Result<ReleaseReport> {
    let scan = RuntimeStateFile::scan_directory(settings)
        .with_context(|| format!("cannot read {}", settings.runtime_dir.display()))?;
    let mut released = Vec::new();
    for state_file in scan.abandoned_files {
        let runtime_state = state_file.cached_state();
        kill_remaining_work(&runtime_state)
            .with_context(|| format!("cannot release {}", runtime_state.server_id))?;
        release_sessions(settings, &list_retired_sessions(&runtime_state, None)).await?;
        state_file.remove_file();
        released.push(runtime_state.server_id);
    }
    Ok(ReleaseReport { released, running: scan.locked_count })
}

/// Moves the sessions and drain deadlines of dead instances on this host into `state_file`, and
/// returns the sessions for the election to release.
pub(super) fn inherit_sessions(
    settings: &HaSettings,
    state_file: &RuntimeStateFile,
) -> io::Result<Vec<RetiredSession>> {
    let mut inherited_sessions = Vec::new();
    for abandoned_file in RuntimeStateFile::scan_directory(settings)?.abandoned_files {
        let abandoned_state = abandoned_file.cached_state();
        if let Err(error) = kill_remaining_work(&abandoned_state) {
            tracing::warn!(
                "Cannot release a dead instance's session, which will expire, because {error}"
            );
            continue;
        }
        inherited_sessions.extend(list_retired_sessions(&abandoned_state, None));
        state_file.update_state(|runtime_state| {
            runtime_state.sessions.extend(&abandoned_state.sessions);
            let drain_deadline = BootInstant::now() + abandoned_state.drain_remaining();
            runtime_state.drain_deadline = runtime_state.drain_deadline.max(drain_deadline);
        })?;
        abandoned_file.remove_file();
    }
    Ok(inherited_sessions)
}

/// Kills the processes of the command in `runtime_state`. Succeeds only if no such process is left.
fn kill_remaining_work(runtime_state: &RuntimeState) -> io::Result<()> {
    match &runtime_state.process_tree {
        Some(process_tree) => process_tree.kill_processes(),
        None => Ok(()),
    }
}

/// The sessions in `runtime_state`, whose work must already be dead. `stopped_at` is the time at
/// which the work stopped, if that is known.
pub(super) fn list_retired_sessions(
    runtime_state: &RuntimeState,
    stopped_at: Option<Timestamp>,
) -> Vec<RetiredSession> {
    let drain_remaining = runtime_state.drain_remaining();
    let cause = if runtime_state.is_clean_exit { Cause::Stopped } else { Cause::Crashed };
    let term_end = TermEnd { cause, at: stopped_at, drained: !drain_remaining.is_zero() };
    let release_at = BootInstant::now() + drain_remaining;
    runtime_state
        .sessions
        .iter()
        .map(|&session| RetiredSession { session, term_end, release_at })
        .collect()
}

/// Deletes the nodes of each of `retired_sessions` at its `release_at`, and ends its term.
pub(super) async fn release_sessions(
    settings: &HaSettings,
    retired_sessions: &[RetiredSession],
) -> Result<(), RequestError> {
    let Some(zookeeper) = &settings.zookeeper else { return Ok(()) };
    if retired_sessions.is_empty() {
        return Ok(());
    }
    let zookeeper_session = ZooKeeperSession::open_session(zookeeper).await?;
    for retired_session in retired_sessions {
        let release_delay = retired_session.release_at.remaining();
        if !release_delay.is_zero() {
            tracing::info!(
                "Delaying the release by {release_delay:.1?}, until an unanswered write has drained"
            );
            tokio::time::sleep(release_delay).await;
        }
        zookeeper_session
            .run_transaction::<RequestError>(|view| {
                Ok(view.build_release_ops(retired_session.session, retired_session.term_end))
            })
            .await?;
    }
    zookeeper_session.close_session().await;
    Ok(())
}
