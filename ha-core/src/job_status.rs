//! Passes a job's status from the cycle runner to the status port and the hooks, via [`Handle`].

use std::sync::Arc;

use ha_election::{ElectionEvent, Handle, Status};

use crate::cycle_report::{CycleReport, CycleStatus};
use crate::measure::Measure;

/// The state of a job on this instance.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobStatus {
    /// The results of the job's latest cycles.
    pub cycles: CycleStatus,
    /// The job's metrics, as of its last cycle.
    pub measures: Vec<Measure>,
}

impl JobStatus {
    /// The job's part of `status`. `None` if the instance's work is not a job.
    pub fn from_status(status: &Status) -> Option<&Self> {
        status.work_status.as_ref()?.downcast_ref()
    }

    /// Updates the local status, and the member node that peers and operators read.
    pub(crate) fn publish_to(&self, election: &Handle) {
        let cycles = serde_json::to_value(&self.cycles).expect("cycle reports serialize to JSON");
        election.publish_work_status(Arc::new(self.clone()), cycles);
    }
}

impl CycleReport {
    /// The report in `event`, if it is a `WorkReported` event from the cycle runner.
    pub fn from_event(event: &ElectionEvent) -> Option<&Self> {
        let ElectionEvent::WorkReported(report) = event else { return None };
        report.downcast_ref()
    }

    pub(crate) fn into_event(self) -> ElectionEvent {
        ElectionEvent::WorkReported(Arc::new(self))
    }
}
