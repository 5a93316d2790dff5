//! The state that the request handlers of the status port share.

use std::sync::Arc;
use std::time::Duration;

use ha_election::clock::{BootInstant, read_wall_clock};
use ha_election::{ElectionEvent, HaSettings, Handle};
use tokio::sync::Mutex;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::counters::EventCounters;
use super::recent_errors::RecentErrors;

const LIVENESS_CACHE_TTL: Duration = Duration::from_millis(100);

pub(super) struct StatusServerState {
    pub election: Handle,
    pub settings: HaSettings,
    pub counters: EventCounters,
    pub recent_errors: RecentErrors,
    liveness: Mutex<CachedLiveness>,
}

#[derive(Default)]
struct CachedLiveness {
    is_alive: bool,
    expires_at: BootInstant,
}

impl StatusServerState {
    pub fn new(election: Handle, settings: HaSettings) -> Self {
        Self {
            counters: EventCounters::new(&election.status()),
            recent_errors: RecentErrors::default(),
            liveness: Mutex::default(),
            election,
            settings,
        }
    }

    /// Updates the counters and the recent errors for each event from `event_receiver`.
    pub async fn record_events(self: Arc<Self>, mut event_receiver: Receiver<ElectionEvent>) {
        loop {
            match event_receiver.recv().await {
                Ok(event) => {
                    self.counters.record_event(&event, &self.election);
                    self.recent_errors.record_event(&event, read_wall_clock());
                }
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Returns [`Handle::is_alive`], cached for [`LIVENESS_CACHE_TTL`]. `is_alive` sends a message
    /// to the thread that renews the lease, so clients must not control the call rate.
    pub async fn check_liveness(&self) -> bool {
        let mut liveness = self.liveness.lock().await;
        if liveness.expires_at <= BootInstant::now() {
            liveness.is_alive = self.election.is_alive().await;
            liveness.expires_at = BootInstant::now() + LIVENESS_CACHE_TTL;
        }
        liveness.is_alive
    }
}
