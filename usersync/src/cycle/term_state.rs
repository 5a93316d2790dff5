//! The state that the cycles of one term share.

use ha_core::daemon::RetryTimer;

use crate::audit::HiddenCounts;
use crate::snapshot::Snapshot;
use crate::source::{Source, TermReader};

/// The `Job::Memory` of UserSync. Each term starts with the default.
#[derive(Default)]
pub struct TermState {
    /// Admin's state at the end of the previous cycle, if that cycle succeeded.
    pub(super) snapshot: Option<Snapshot>,
    /// The source's state between cycles, if the source keeps any state.
    pub(super) source_reader: Option<Box<dyn TermReader>>,
    /// The number of successful cycles that were not triggered by a change.
    pub(super) full_cycle_count: u32,
    /// The timer for resending the changes that Admin rejected.
    pub(super) retry_timer: RetryTimer,
    pub(super) hidden_counts: HiddenCounts,
}

impl TermState {
    /// Completes when `source` has changed or `retry_timer` is due. A rejection may be a transient
    /// fault of Admin, so the retry does not wait for the next interval. This method is
    /// cancel-safe.
    pub async fn wait_for_change_or_retry(&mut self, source: &dyn Source) {
        let source_change = match &mut self.source_reader {
            Some(source_reader) => source_reader.wait_for_change(),
            None => source.wait_for_change(),
        };
        tokio::select! {
            biased;
            () = source_change => {}
            () = self.retry_timer.wait_until_due() => {}
        }
    }
}
