//! Sends `sd_notify` messages to systemd. Outside a `Type=notify` unit, no message is sent.

use std::time::Duration;

use ha_election::Handle;
use sd_notify::NotifyState;

/// Sends `READY=1` immediately, since a standby counts as started, and then `STATUS=` whenever the
/// state or its reason changes.
pub(super) async fn report_status(election: Handle) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    _ = sd_notify::notify(&[NotifyState::Ready]);
    let mut status_receiver = election.watch_status();
    let mut previous_line = String::new();
    loop {
        let line = {
            let status = status_receiver.borrow_and_update();
            format!("{} {}: {}", status.id, status.state, status.reason).replace('\n', " ")
        };
        if line != previous_line {
            _ = sd_notify::notify(&[NotifyState::Status(&line)]);
            previous_line = line;
        }
        if status_receiver.changed().await.is_err() {
            return;
        }
    }
}

/// Sends `WATCHDOG=1` four times per `timeout`, while the election thread responds and the work is
/// not stalled.
pub(super) async fn ping_watchdog(election: Handle, timeout: Duration) {
    loop {
        if election.is_alive().await {
            _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(timeout / 4).await;
    }
}
