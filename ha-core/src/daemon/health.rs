//! Detects stalled cycles and host-local faults. A global outage must not cause a failover.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ha_election::clock::BootInstant;
use ha_election::{Handle, Lease, Status};

use super::check::Finding;
use super::job::Job;

/// The number of consecutive failed cycles after which the leader requests probes from its peers.
const FAILURE_THRESHOLD: u32 = 3;
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Runs [`Job::check`], and returns its first failure.
async fn run_probe(job: &impl Job) -> Option<Finding> {
    job.check().await.into_iter().find(Finding::is_failure)
}

/// Returns the leader's fencing token if `status` is a standby's and the leader requests probes.
fn find_probe_request(status: &Status) -> Option<u64> {
    let view = status.view.as_ref().filter(|_| status.token.is_none())?;
    let term = view.open_term()?;
    view.find_member(term.session)?.requests_probe.then_some(term.token)
}

/// On a standby, runs a probe every [`PROBE_INTERVAL`] while the leader requests probes, and
/// publishes the result.
pub(super) async fn respond_to_probe_requests(job: &impl Job, election: &Handle) {
    let mut status_receiver = election.watch_status();
    loop {
        let requested_token =
            match status_receiver.wait_for(|status| find_probe_request(status).is_some()).await {
                Ok(status) => find_probe_request(&status),
                Err(_) => return,
            };
        let passed_token = if run_probe(job).await.is_none() { requested_token } else { None };
        election.update_health(move |health| health.probe_passed_for_token = passed_token);
        tokio::time::sleep(PROBE_INTERVAL).await;
        if find_probe_request(&status_receiver.borrow()) != requested_token {
            election.update_health(|health| health.probe_passed_for_token = None);
        }
    }
}

/// Runs on the leader after a cycle. Reports a fault if `failure_count` has reached
/// [`FAILURE_THRESHOLD`], the local probe fails, and a peer's probe has passed.
pub(super) async fn update_leader_health(
    job: &impl Job,
    election: &Handle,
    lease: &Lease,
    failure_count: u32,
) {
    // Read the peers' results before the local probe. In the opposite order, a server that recovers
    // between the two probes would be misdiagnosed as a fault of this host.
    let has_healthy_peer = election.status().view.is_some_and(|view| {
        view.members.iter().any(|node| node.value.probe_passed_for_token == Some(lease.token()))
    });
    let probe_failure =
        if failure_count >= FAILURE_THRESHOLD { run_probe(job).await } else { None };
    election.update_health(move |health| {
        health.requests_probe = probe_failure.is_some();
        health.fault =
            probe_failure.filter(|_| has_healthy_peer).map(|Finding { subject, .. }| {
                format!("its cycles and its {subject} check fail, and that check passes on a peer")
            });
    });
}

enum CycleEvent {
    Started,
    Ended,
}

/// Reports a fault while a running cycle has no write activity for the stall timeout. It uses a
/// dedicated thread, because the cycle's thread may be blocked.
pub(super) struct StallDetector {
    event_sender: mpsc::Sender<CycleEvent>,
}

impl StallDetector {
    pub fn spawn_thread(
        election: Handle,
        lease: Lease,
        stall_timeout: Duration,
    ) -> std::io::Result<Self> {
        let (event_sender, event_receiver) = mpsc::channel();
        std::thread::Builder::new()
            .name("stall-detector".into())
            .spawn(move || detect_stalls(&event_receiver, &election, &lease, stall_timeout))?;
        Ok(Self { event_sender })
    }

    /// Awaits `cycle` with stall detection enabled.
    pub async fn monitor_cycle<T>(&self, cycle: impl Future<Output = T>) -> T {
        _ = self.event_sender.send(CycleEvent::Started);
        let result = cycle.await;
        _ = self.event_sender.send(CycleEvent::Ended);
        result
    }
}

/// Reports a fault while a cycle has been idle for at least `stall_timeout`. Returns when the
/// [`StallDetector`] is dropped.
fn detect_stalls(
    event_receiver: &mpsc::Receiver<CycleEvent>,
    election: &Handle,
    lease: &Lease,
    stall_timeout: Duration,
) {
    let mut cycle_start: Option<BootInstant> = None;
    let mut is_stalled = false;
    loop {
        let idle_time =
            cycle_start.map(|start| BootInstant::now() - start.max(lease.last_write_activity_at()));
        if is_stalled != idle_time.is_some_and(|idle_time| idle_time >= stall_timeout) {
            is_stalled = !is_stalled;
            let fault =
                is_stalled.then(|| format!("its cycle has made no progress for {stall_timeout:?}"));
            election.update_health(move |health| {
                health.stalled = is_stalled;
                health.fault = fault;
            });
        }
        let delay = idle_time.and_then(|idle_time| stall_timeout.checked_sub(idle_time));
        match event_receiver.recv_timeout(delay.unwrap_or(stall_timeout)) {
            Ok(CycleEvent::Started) => cycle_start = Some(BootInstant::now()),
            Ok(CycleEvent::Ended) => cycle_start = None,
            Err(RecvTimeoutError::Timeout) => {}
            // One more iteration clears the fault.
            Err(RecvTimeoutError::Disconnected) if is_stalled => cycle_start = None,
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
