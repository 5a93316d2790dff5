//! The `ldap` source: users and groups from LDAP or Active Directory.
//!
//! A [`reader`] copies the results of the searches into a [`replica`], which builds the listing.
//! Between full reads, a [`tracker`] rereads only the entries that a change [`feed`] reports.

mod address;
mod config;
mod diagnosis;
mod errors;
mod feed;
mod filter;
mod gssapi;
mod login;
mod query;
mod reader;
mod replica;
mod search_entry;
mod servers;
mod session;
mod tracker;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::Finding;
use ha_core::{Settings, SettingsError};
use tokio::time::Instant;
use tracing::warn;

use self::config::LdapConfig;
use self::feed::ChangeFeed;
use self::query::{SearchMode, SearchQueries};
use self::reader::DirectoryReader;
use self::session::LdapSession;
use self::tracker::ChangeTracker;
use super::audit_details::AuditDetails;
use super::interface::{IntervalLimits, Source, TermReader};
use super::listing::SourceListing;
use super::origin::SyncOrigin;
use crate::progress::Progress;

/// The equivalent source in Ranger's UserSync.
pub const JAVA_CLASS: &str = "org.apache.ranger.ldapusersync.process.LdapUserGroupBuilder";

const PROGRESS_LABEL: &str = "Reading the directory";

struct LdapSource {
    config: LdapConfig,
}

struct LdapTermReader {
    config: LdapConfig,
    /// The change tracker, or `None` before the first read and if the server offers no change feed.
    tracker: Option<ChangeTracker>,
}

/// Creates the source from the `ldap.*`, `user.*` and `group.*` settings.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    Ok(Box::new(LdapSource { config: LdapConfig::from_settings(settings)? }))
}

#[async_trait(?Send)]
impl Source for LdapSource {
    fn origin(&self) -> SyncOrigin<'_> {
        SyncOrigin { sync_source: "LDAP/AD", ldap_url: Some(&self.config.servers.url) }
    }

    fn interval_limits(&self) -> IntervalLimits {
        IntervalLimits {
            minimum: Duration::from_secs(3600),
            override_key: Some("ldap.force.sleeptimeinmillisbetweensynccycle.enabled"),
            ..IntervalLimits::default()
        }
    }

    async fn read_listing(&self, progress: &Progress) -> Result<(SourceListing, AuditDetails)> {
        progress.start_counted_step(PROGRESS_LABEL);
        let session = LdapSession::connect_to_any(&self.config.servers).await?;
        let mut directory_reader = DirectoryReader::new(session, &self.config.queries).await?;
        directory_reader.read_all_entries(progress).await?;
        Ok((
            directory_reader.build_listing(),
            build_audit_details(&self.config, &directory_reader, false),
        ))
    }

    fn create_term_reader(&self) -> Option<Box<dyn TermReader>> {
        Some(Box::new(LdapTermReader { config: self.config.clone(), tracker: None }))
    }

    async fn check(&self) -> Vec<Finding> {
        diagnosis::check_directory(&self.config).await
    }

    async fn explain_missing_user(&self, user_name: &str) -> Result<Vec<String>> {
        diagnosis::explain_missing_user(&self.config, user_name).await
    }
}

#[async_trait(?Send)]
impl TermReader for LdapTermReader {
    /// Builds the listing from the tracker's replica if the replica is up to date. Otherwise reads
    /// every entry, and creates a new tracker if the server offers a change feed.
    async fn read_listing(&mut self, progress: &Progress) -> Result<(SourceListing, AuditDetails)> {
        progress.start_counted_step(PROGRESS_LABEL);
        let config = &self.config;
        self.tracker.take_if(|tracker| !tracker.is_up_to_date());
        if let Some(ChangeTracker { reader, .. }) = &mut self.tracker {
            return Ok((reader.build_listing(), build_audit_details(config, reader, true)));
        }
        let started_at = Instant::now();
        let session = LdapSession::connect_to_any(&config.servers).await?;
        // The feed is opened before the read, so that it reports every change that the read misses.
        let feed = ChangeFeed::open_feed(&session, &config.queries, config.feed_options).await;
        let feed = feed.unwrap_or_else(|error| {
            warn!("Cannot open an LDAP change feed, so only full cycles sync changes: {error:#}");
            None
        });
        let mut directory_reader = DirectoryReader::new(session, &config.queries).await?;
        directory_reader.read_all_entries(progress).await?;
        let listing_and_details = (
            directory_reader.build_listing(),
            build_audit_details(config, &directory_reader, false),
        );
        self.tracker = feed.map(|feed| ChangeTracker::new(directory_reader, feed, started_at));
        Ok(listing_and_details)
    }

    async fn wait_for_change(&mut self) {
        match &mut self.tracker {
            Some(tracker) => tracker.wait_for_change().await,
            None => std::future::pending().await,
        }
    }
}

fn build_audit_details(
    config: &LdapConfig,
    reader: &DirectoryReader,
    is_incremental: bool,
) -> AuditDetails {
    let SearchQueries { mode, groups, hierarchy_levels, .. } = &*config.queries;
    AuditDetails::new("ldapSyncSourceInfo")
        .with_value("ldapUrl", &config.servers.url)
        // Ranger's API has this misspelling.
        .with_value("incrementalSycn", is_incremental)
        .with_value("userSearchEnabled", *mode != SearchMode::GroupsOnly)
        .with_value("groupSearchEnabled", *mode != SearchMode::UsersOnly)
        .with_value("groupSearchFirstEnabled", true)
        .with_value("userSearchFilter", &reader.user_query.filter)
        .with_value("groupSearchFilter", &groups.filter)
        .with_value("groupHierarchyLevel", hierarchy_levels)
}
