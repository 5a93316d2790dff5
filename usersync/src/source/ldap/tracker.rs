//! Keeping a replica up to date from a change feed between full reads.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::feed::{ChangeFeed, ChangedEntry, EntryClass};
use super::reader::{DirectoryReader, ReplicaUpdateResult};

/// OpenLDAP's overlays update `member` and `memberOf` shortly after a change, without a
/// notification. So the changed entries are read again after this delay.
const REREAD_DELAY: Duration = Duration::from_secs(1);
/// Deletions that a feed does not report are found by a scan of all DNs. The interval between scans
/// is proportional to the number of entries, up to [`MAX_SCAN_INTERVAL`].
const SCAN_INTERVAL_PER_ENTRY: Duration = Duration::from_millis(3);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(300);
/// The minimum interval between full reads of a server whose feed fails repeatedly.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(5);

/// Applies the changes from a feed to the replica of one full read.
pub struct ChangeTracker {
    pub reader: DirectoryReader,
    feed: ChangeFeed,
    /// The entries that have been reported but not yet read.
    pending_changes: IndexSet<ChangedEntry>,
    /// The entries to read a second time, at `reread_at`; see [`REREAD_DELAY`].
    reread_changes: IndexSet<ChangedEntry>,
    reread_at: Instant,
    /// Whether the feed may have missed a deletion since the last scan.
    needs_scan: bool,
    earliest_scan_at: Instant,
    /// The time of the next full read, or `None` while incremental updates continue.
    next_full_read_at: Option<Instant>,
    full_read_ended_at: Instant,
    full_read_duration: Duration,
}

impl ChangeTracker {
    /// Creates a tracker for `reader`, which has just completed a full read. The read began at
    /// `started_at`, when `feed` was opened.
    pub fn new(reader: DirectoryReader, feed: ChangeFeed, started_at: Instant) -> Self {
        let now = Instant::now();
        Self {
            earliest_scan_at: now + compute_scan_interval(&reader),
            reader,
            feed,
            pending_changes: IndexSet::new(),
            reread_changes: IndexSet::new(),
            reread_at: now,
            needs_scan: false,
            next_full_read_at: None,
            full_read_ended_at: now,
            full_read_duration: now - started_at,
        }
    }

    /// Whether the replica includes every reported change, so that no full read is needed.
    pub fn is_up_to_date(&self) -> bool {
        self.next_full_read_at.is_none() && self.pending_changes.is_empty()
    }

    /// Completes when the replica has changed, or a full read is due. This method is cancel-safe.
    pub async fn wait_for_change(&mut self) {
        // `earliest_read_at` limits the full reads that changes cause to half of the elapsed time.
        let earliest_read_at = self.full_read_ended_at + self.full_read_duration;
        while self.next_full_read_at.is_none() {
            if self.reader.is_dirty && self.pending_changes.is_empty() {
                return;
            }
            match self.process_next_changes().await {
                Ok(ReplicaUpdateResult::Updated) => {}
                Ok(ReplicaUpdateResult::NeedsFullRead) => {
                    self.next_full_read_at = Some(earliest_read_at)
                }
                Err(error) => {
                    warn!("LDAP change tracking stopped, so a full read follows: {error:#}");
                    let reconnect_at = self.full_read_ended_at + MIN_RECONNECT_INTERVAL;
                    self.next_full_read_at = Some(earliest_read_at.max(reconnect_at));
                }
            }
        }
        if let Some(read_at) = self.next_full_read_at {
            sleep_until(read_at).await;
        }
    }

    /// Applies `pending_changes` to the replica. If `pending_changes` is empty, this first waits
    /// for the feed or for a scheduled reread.
    async fn process_next_changes(&mut self) -> Result<ReplicaUpdateResult> {
        let mut is_reread = false;
        if self.pending_changes.is_empty() {
            tokio::select! {
                biased;
                () = sleep_until(self.reread_at), if !self.reread_changes.is_empty() => {
                    // The cancelled `collect_changes` may have added new entries.
                    is_reread = self.pending_changes.is_empty();
                    self.pending_changes.extend(std::mem::take(&mut self.reread_changes));
                }
                may_miss_deletions =
                    self.feed.collect_changes(&self.reader.session, &mut self.pending_changes) =>
                {
                    self.needs_scan |= may_miss_deletions?;
                    if self.needs_scan && Instant::now() >= self.earliest_scan_at {
                        self.reader.scan_for_changes(&mut self.pending_changes).await?;
                        let scan_interval = compute_scan_interval(&self.reader);
                        self.earliest_scan_at = Instant::now() + scan_interval;
                        self.needs_scan = false;
                    }
                }
            }
        }
        if self.pending_changes.is_empty() {
            return Ok(ReplicaUpdateResult::Updated);
        }
        let update_result = self.reader.update_replica(&mut self.pending_changes).await?;
        let applied_changes = std::mem::take(&mut self.pending_changes);
        let depends_on_groups = self.reader.is_user_query_dependent_on_groups();
        let needs_reread = |change: &ChangedEntry| {
            change.class == EntryClass::Deleted
                || (change.class == EntryClass::Group && depends_on_groups)
        };
        if !is_reread && applied_changes.iter().any(needs_reread) {
            self.reread_changes.extend(applied_changes);
            self.reread_at = Instant::now() + REREAD_DELAY;
        }
        Ok(update_result)
    }
}

fn compute_scan_interval(reader: &DirectoryReader) -> Duration {
    SCAN_INTERVAL_PER_ENTRY.mul_f64(reader.entry_count() as f64).min(MAX_SCAN_INTERVAL)
}
