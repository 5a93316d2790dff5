//! The traits that a source of users and groups implements.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::Finding;

use super::audit_details::AuditDetails;
use super::listing::SourceListing;
use super::origin::SyncOrigin;
use crate::progress::Progress;

/// A source of users, groups and memberships. One instance lasts for the lifetime of the process.
///
/// Only [`origin`](Self::origin) and [`read_listing`](Self::read_listing) are required. Such a
/// source is read once per interval. To have changes synced sooner, also implement one of:
///
/// - [`wait_for_change`](Self::wait_for_change), if detecting a change needs no per-term state;
/// - [`create_term_reader`](Self::create_term_reader), if it needs a connection, cursor or cache.
#[async_trait(?Send)]
pub trait Source {
    /// The values that mark a row in Admin as owned by this source. They are stored in Admin, so
    /// they must not change between releases.
    fn origin(&self) -> SyncOrigin<'_>;

    /// Reads every entry, with its name exactly as the source returns it, and keeps no state.
    ///
    /// An implementation must fail rather than return a partial listing, since a missing entry is
    /// treated as deleted. A slow read reports its steps to `progress`.
    async fn read_listing(&self, progress: &Progress) -> Result<(SourceListing, AuditDetails)>;

    /// The lower bounds on the interval between full cycles.
    fn interval_limits(&self) -> IntervalLimits {
        IntervalLimits::default()
    }

    /// Starts the watches that [`wait_for_change`](Self::wait_for_change) needs. This method is
    /// called once, before the first term, on standbys too.
    fn start_watching(&self) {}

    /// Completes when the source has changed since the last read. An implementation must be
    /// cancel-safe.
    async fn wait_for_change(&self) {
        std::future::pending().await
    }

    /// Creates the state that the source keeps between the cycles of a term, without any I/O.
    ///
    /// Cycles then call the reader instead of [`read_listing`](Self::read_listing) and
    /// [`wait_for_change`](Self::wait_for_change). Each full cycle, including the one after a
    /// failure, replaces the reader with a new one. The reader is dropped at the end of the term.
    fn create_term_reader(&self) -> Option<Box<dyn TermReader>> {
        None
    }

    /// Tests the source for the `check` command and for health probes. The default implementation
    /// reads the entire source.
    async fn check(&self) -> Vec<Finding> {
        let subject = format!("{} source", self.origin().sync_source);
        let listing = match self.read_listing(&Progress::new(false)).await {
            Ok((listing, _)) => listing,
            Err(error) => return vec![Finding::failed(subject, error)],
        };
        let summary =
            format!("it has {} users and {} groups", listing.users.len(), listing.groups.len());
        vec![match listing.skipped.iter().find(|skipped_item| !skipped_item.is_intentional) {
            Some(skipped_item) => {
                Finding::note(subject, format!("{summary}; {skipped_item}; see plan"))
            }
            None => Finding::ok(subject, summary),
        }]
    }

    /// Explains for `plan --user` why the listing has no user with the given name. Each string is
    /// one line of output, without a trailing period.
    async fn explain_missing_user(&self, _user_name: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// A source's state between the cycles of one term; see [`Source::create_term_reader`].
#[async_trait(?Send)]
pub trait TermReader {
    /// Returns the complete listing, as [`Source::read_listing`] does. The first call must read
    /// every entry. Later calls may use cached entries and read only the changes.
    async fn read_listing(&mut self, progress: &Progress) -> Result<(SourceListing, AuditDetails)>;

    /// Completes when the source has changed since the last read, or when change tracking has
    /// failed and the next read must be a full read. An implementation must be cancel-safe.
    async fn wait_for_change(&mut self);
}

/// A source's lower bounds on `sleeptimeinmillisbetweensynccycle`.
#[derive(Clone, Copy)]
pub struct IntervalLimits {
    /// The default interval, to which a shorter interval is raised unless `policymanager.testrun`
    /// is true.
    pub minimum: Duration,
    /// A further flag, under `ranger.usersync.`, that allows an interval below `minimum`.
    pub override_key: Option<&'static str>,
    /// A lower bound that no flag disables.
    pub hard_minimum: Duration,
}

impl Default for IntervalLimits {
    /// Ranger's minimum of one minute.
    fn default() -> Self {
        Self { minimum: Duration::from_secs(60), override_key: None, hard_minimum: Duration::ZERO }
    }
}
