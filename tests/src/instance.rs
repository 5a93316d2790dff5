//! One running daemon instance: its guard process, its worker process and its status endpoints.

use std::ops::Deref;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::http::{self, HttpResponse};
use crate::process::{self, Process};
use crate::wait::wait_for_value;

/// A stopped (SIGSTOP) instance accepts connections but never responds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// An instance started from a [`Deployment`](crate::Deployment). It dereferences to the guard's
/// [`Process`], so PIDs, signals and exit statuses are the guard's. The log has the output of both
/// the guard and the worker.
pub struct Instance {
    pub(crate) id: String,
    pub(crate) url: String,
    pub(crate) guard: Process,
}

impl Instance {
    /// The instance id in the election.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The base URL of the status endpoints, as `http://host:port`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Waits until the guard has started the worker, and returns the worker's PID.
    #[track_caller]
    pub fn wait_for_worker_pid(&self) -> u32 {
        self.guard.wait_for_value("has a worker", || self.guard.list_child_pids().first().copied())
    }

    /// Sends `signal` to the worker only.
    #[track_caller]
    pub fn signal_worker(&self, signal: Signal) {
        process::send_signal(self.wait_for_worker_pid(), signal);
    }

    /// Sends a GET request for `path`, such as `/active`. Returns `None` if there is no response.
    pub fn http_get(&self, path: &str) -> Option<HttpResponse> {
        let request = http::HTTP_CLIENT.get(format!("{}{path}", self.url));
        http::send_request(request.timeout(REQUEST_TIMEOUT)).ok()
    }

    /// Fetches `/status`. Returns `Value::Null` if there is no response.
    pub fn fetch_status(&self) -> Value {
        self.http_get("/status").map_or(Value::Null, |response| response.parse_json())
    }

    /// Whether `/status` currently reports `state`, such as `ACTIVE`.
    pub fn has_state(&self, state: &str) -> bool {
        self.fetch_status()["state"] == state
    }

    /// Waits until `/status` reports `state`, and returns that status.
    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        self.wait_for_status(&format!("is {state}"), |status| status["state"] == state)
    }

    /// Waits for a `/status` that satisfies `condition`, and returns it. `description` follows the
    /// instance's label in the timeout message.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        description: &str,
        mut condition: impl FnMut(&Value) -> bool,
    ) -> Value {
        let fetch_status = || Some(self.fetch_status()).filter(|status| !status.is_null());
        self.guard.wait_for_value(description, || fetch_status().filter(&mut condition))
    }
}

impl Deref for Instance {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.guard
    }
}

/// Waits until one of `instances` is active and the rest are passive, and returns the index of the
/// active one.
#[track_caller]
pub fn wait_for_single_active(instances: &[Instance]) -> usize {
    wait_for_value("one instance is active and the rest are passive", || {
        let active_index = instances.iter().position(|instance| instance.has_state("ACTIVE"))?;
        let passive_count =
            instances.iter().filter(|instance| instance.has_state("PASSIVE")).count();
        (passive_count + 1 == instances.len()).then_some(active_index)
    })
}
