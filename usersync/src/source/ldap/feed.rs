//! Detecting which directory entries have changed, by notification or by polling.
//!
//! A feed only identifies entries. Their attributes are then read with the same search as in a full
//! read, so that only the server evaluates filters and access rules.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::stream::{self, LocalBoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use ha_core::{Settings, SettingsError};
use indexmap::IndexSet;
use jiff::Timestamp;
use ldap3::Scope;
use ldap3::controls::{MakeCritical, RawControl, RefreshMode, SyncRequest};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::errors::{self, MALFORMED_RESPONSE};
use super::filter;
use super::query::SearchQueries;
use super::search_entry::{SearchEntry, UUID_ATTRIBUTES};
use super::session::{LdapSession, SearchRequest};
use crate::dn::EntryKey;
use crate::keys::qualify_key;

const CONTENT_SYNC_OID: &str = "1.3.6.1.4.1.4203.1.9.1.1";
const SHOW_DELETED_OID: &str = "1.2.840.113556.1.4.417";
const GROUP_CLASSES: [&str; 3] = ["group", "groupOfNames", "groupOfUniqueNames"];
const CONTAINER_CLASS: &str = "organizationalUnit";
const FEED_ATTRIBUTES: [&str; 5] =
    [UUID_ATTRIBUTES[0], UUID_ATTRIBUTES[1], "objectClass", "lastKnownParent", "modifyTimestamp"];
const STREAM_ENDED: &str = "the notification stream ended";

/// How long further notifications are collected after the first one.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(100);
/// A request at this interval detects a dead connection, and prevents firewall idle timeouts.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
const USN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The default interval between polls of `modifyTimestamp`. Servers seldom index that attribute, so
/// the search is expensive.
const TIMESTAMP_POLL_INTERVAL: Duration = Duration::from_secs(30);
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(1);
/// How far the server's clock may be behind the local clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of the change feed.
#[derive(Clone, Copy, Debug)]
pub struct FeedOptions {
    /// `ldap.changes.enabled`.
    pub is_enabled: bool,
    /// `ldap.deltasync`: poll `modifyTimestamp` if the server has neither USNs nor notifications.
    allows_timestamp_polling: bool,
    /// `ldap.changes.poll.ms`.
    poll_interval: Option<Duration>,
}

/// An entry that was added, modified, renamed or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChangedEntry {
    pub dn: String,
    /// See [`SearchEntry::uuid_key`].
    pub uuid_key: Option<EntryKey>,
    pub class: EntryClass,
}

/// The class of a [`ChangedEntry`], which determines the other entries that the change can affect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryClass {
    Group,
    /// An organizational unit. A rename moves its subtree, but the entries in the subtree are not
    /// reported.
    Container,
    Other,
    /// No entry has this DN any more.
    Deleted,
}

/// Reports the entries that change on one server.
pub struct ChangeFeed {
    mechanism: FeedMechanism,
    scope: FeedScope,
    /// The interval between polls, or between heartbeats.
    poll_interval: Duration,
    next_poll_at: Instant,
}

enum FeedMechanism {
    /// Content synchronization (RFC 4533), which OpenLDAP's syncprov overlay provides.
    Notifications(SelectAll<LocalBoxStream<'static, Result<SearchEntry>>>),
    /// Polling Active Directory's update sequence numbers, which are local to one server.
    Usn { last_usn: u64, detects_deletions: bool },
    /// Polling `modifyTimestamp`. Every change up to `reported_until` has been reported.
    /// `max_timestamp` is the highest timestamp seen so far, and further changes may still get the
    /// same value.
    Timestamps { reported_until: String, max_timestamp: String },
}

/// The entries that a feed monitors.
struct FeedScope {
    /// The entire naming contexts of the search bases, since an entry may move out of the bases,
    /// and a group outside the bases may affect which users match.
    naming_contexts: IndexSet<String>,
    filter: String,
    /// The configured object class of groups.
    group_class: String,
}

impl FeedOptions {
    /// Parses `ldap.changes.*` and `ldap.deltasync`.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            is_enabled: settings.flag(&qualify_key("ldap.changes.enabled"))?.unwrap_or(true),
            allows_timestamp_polling: settings
                .flag(&qualify_key("ldap.deltasync"))?
                .unwrap_or(false),
            poll_interval: settings.millis(&qualify_key("ldap.changes.poll.ms"))?,
        })
    }
}

impl ChangedEntry {
    /// An entry whose UUID is unknown.
    pub fn new(dn: String, class: EntryClass) -> Self {
        Self { dn, uuid_key: None, class }
    }
}

impl ChangeFeed {
    /// Opens a feed of all later changes. Returns `None` if the feed is disabled, or if the server
    /// supports no mechanism that `options` allow.
    pub async fn open_feed(
        session: &LdapSession,
        queries: &SearchQueries,
        options: FeedOptions,
    ) -> Result<Option<Self>> {
        if !options.is_enabled {
            return Ok(None);
        }
        let scope = FeedScope::new(session, queries);
        let mut supported_controls = session.root_dse.get_strings("supportedControl");
        let (mechanism, poll_interval) = if let Some(last_usn) = parse_usn(&session.root_dse) {
            let deleted_objects_dn = format!("CN=Deleted Objects,{}", scope.naming_contexts[0]);
            let deleted_objects = session
                .read_local_entry(
                    &deleted_objects_dn,
                    &["objectClass"],
                    &[build_show_deleted_control()],
                )
                .await?;
            let detects_deletions =
                deleted_objects.is_some_and(|entry| !entry.attributes.is_empty());
            let poll_interval = options.poll_interval.unwrap_or(USN_POLL_INTERVAL);
            (FeedMechanism::Usn { last_usn, detects_deletions }, poll_interval)
        } else if supported_controls.any(|oid| oid == CONTENT_SYNC_OID) {
            let mut streams = SelectAll::new();
            for naming_context in &scope.naming_contexts {
                let subscription = subscribe_to_changes(session, naming_context, &scope.filter);
                let subscribe_result = timeout(SUBSCRIBE_TIMEOUT, subscription).await;
                streams.push(
                    subscribe_result
                        .with_context(|| format!("cannot subscribe to {naming_context}"))??,
                );
            }
            (FeedMechanism::Notifications(streams), HEARTBEAT_INTERVAL)
        } else if options.allows_timestamp_polling {
            let start_timestamp =
                (Timestamp::now() - MAX_CLOCK_SKEW).strftime("%Y%m%d%H%M%SZ").to_string();
            let poll_interval = options.poll_interval.unwrap_or(TIMESTAMP_POLL_INTERVAL);
            let mechanism = FeedMechanism::Timestamps {
                reported_until: start_timestamp.clone(),
                max_timestamp: start_timestamp,
            };
            (mechanism, poll_interval.max(TIMESTAMP_RESOLUTION))
        } else {
            return Ok(None);
        };
        let mut feed = Self { mechanism, scope, poll_interval, next_poll_at: Instant::now() };
        feed.skip_past_timestamps(session).await?;
        feed.next_poll_at = Instant::now() + poll_interval;
        Ok(Some(feed))
    }

    /// For timestamp polling, advances `reported_until` to the newest timestamp on the server, and
    /// waits until no further change can get that timestamp.
    async fn skip_past_timestamps(&mut self, session: &LdapSession) -> Result<()> {
        if matches!(self.mechanism, FeedMechanism::Timestamps { .. }) {
            self.collect_changes(session, &mut IndexSet::new()).await?;
        }
        if let FeedMechanism::Timestamps { reported_until, max_timestamp } = &mut self.mechanism
            && reported_until != max_timestamp
        {
            reported_until.clone_from(max_timestamp);
            sleep(TIMESTAMP_RESOLUTION).await;
        }
        Ok(())
    }

    /// Whether the feed reports deleted entries.
    pub fn is_deletion_aware(&self) -> bool {
        matches!(
            self.mechanism,
            FeedMechanism::Notifications(_) | FeedMechanism::Usn { detects_deletions: true, .. }
        )
    }

    /// Describes the mechanism for `check`.
    pub fn describe_mechanism(&self) -> String {
        let poll_interval = self.poll_interval;
        match self.mechanism {
            FeedMechanism::Notifications(_) => "the server sends change notifications".to_owned(),
            FeedMechanism::Usn { .. } => {
                format!("the server's USN is polled every {poll_interval:?}")
            }
            FeedMechanism::Timestamps { .. } => {
                format!("modifyTimestamp is polled every {poll_interval:?}")
            }
        }
    }

    /// Waits for the next notification or poll, and adds the reported entries to `changes`. Returns
    /// whether an entry may have been deleted without being reported. This method is cancel-safe.
    pub async fn collect_changes(
        &mut self,
        session: &LdapSession,
        changes: &mut IndexSet<ChangedEntry>,
    ) -> Result<bool> {
        let scope = &self.scope;
        let mut add_change = |entry: &SearchEntry| _ = changes.insert(scope.classify_entry(entry));
        let may_miss_deletions = match &mut self.mechanism {
            FeedMechanism::Notifications(streams) => {
                if let Ok(first_entry) = timeout_at(self.next_poll_at, streams.next()).await {
                    add_change(&first_entry.context(STREAM_ENDED)??);
                    sleep(DEBOUNCE_DELAY).await;
                    while let Some(Some(entry)) =
                        tokio::task::unconstrained(streams.next()).now_or_never()
                    {
                        add_change(&entry?);
                    }
                } else {
                    // Reading the root DSE is the heartbeat.
                    session.read_local_entry("", &[], &[]).await?;
                }
                false
            }
            FeedMechanism::Usn { last_usn, detects_deletions } => {
                sleep_until(self.next_poll_at).await;
                let root_dse = session.read_local_entry("", &["highestCommittedUSN"], &[]).await?;
                let current_usn = (root_dse.as_ref().and_then(parse_usn))
                    .filter(|current_usn| current_usn >= last_usn)
                    .context(
                        "highestCommittedUSN has decreased; the server may have been restored",
                    )?;
                let mut unreported_count = current_usn - *last_usn;
                if current_usn > *last_usn {
                    let condition = format!("(uSNChanged>={})", *last_usn + 1);
                    let on_entry = |entry| {
                        add_change(&entry);
                        unreported_count = unreported_count.saturating_sub(1);
                    };
                    scope
                        .search_entries(
                            session,
                            &condition,
                            &[build_show_deleted_control()],
                            on_entry,
                        )
                        .await?;
                }
                *last_usn = current_usn;
                unreported_count > 0 && !*detects_deletions
            }
            FeedMechanism::Timestamps { reported_until, max_timestamp } => {
                sleep_until(self.next_poll_at).await;
                let lower_bound = ldap3::ldap_escape(&*reported_until);
                let condition =
                    format!("(modifyTimestamp>={lower_bound})(!(modifyTimestamp={lower_bound}))");
                let mut poll_max_timestamp = max_timestamp.clone();
                let on_entry = |entry: SearchEntry| {
                    add_change(&entry);
                    if let Some(timestamp) = entry.get_first_string("modifyTimestamp")
                        && timestamp > poll_max_timestamp.as_str()
                    {
                        poll_max_timestamp = timestamp.to_owned();
                    }
                };
                scope.search_entries(session, &condition, &[], on_entry).await?;
                *reported_until = std::mem::replace(max_timestamp, poll_max_timestamp);
                true
            }
        };
        self.next_poll_at = Instant::now() + self.poll_interval;
        Ok(may_miss_deletions)
    }
}

impl FeedScope {
    fn new(session: &LdapSession, queries: &SearchQueries) -> Self {
        let naming_contexts = (queries.enabled_queries().into_iter())
            .flat_map(|query| &query.bases)
            .map(|base| session.find_naming_context(&base.dn).unwrap_or(&base.text).to_owned())
            .collect();
        let SearchQueries { users, groups, .. } = queries;
        let standard_classes =
            filter::build_equals_any("objectClass", GROUP_CLASSES.iter().chain([&CONTAINER_CLASS]));
        let group_class = filter::find_compared_values(&groups.class_filter, "objectclass");
        Self {
            naming_contexts,
            filter: filter::build_or([
                &users.class_filter,
                &groups.class_filter,
                &standard_classes,
            ]),
            group_class: group_class.into_iter().flatten().collect(),
        }
    }

    /// Passes each monitored entry that matches the filter `condition` to `on_entry`.
    async fn search_entries(
        &self,
        session: &LdapSession,
        condition: &str,
        controls: &[RawControl],
        mut on_entry: impl FnMut(SearchEntry),
    ) -> Result<()> {
        let filter = &filter::build_and([condition, &self.filter]);
        for base in &self.naming_contexts {
            let request =
                SearchRequest { base, scope: Scope::Subtree, filter, attributes: &FEED_ATTRIBUTES };
            session.search_local_entries(request, controls, &mut on_entry).await?;
        }
        Ok(())
    }

    fn classify_entry(&self, entry: &SearchEntry) -> ChangedEntry {
        let uuid_key = entry.uuid_key();
        // Active Directory moves a deleted entry to another container, and marks its RDN.
        if let Some((rdn, _)) = entry.dn.split_once(r"\0ADEL:") {
            let parent_dn = entry.get_first_string("lastKnownParent").unwrap_or_default();
            let dn = format!("{rdn},{parent_dn}");
            return ChangedEntry { dn, uuid_key, class: EntryClass::Deleted };
        }
        let has_class = |class: &str| {
            entry.get_strings("objectClass").any(|value| value.eq_ignore_ascii_case(class))
        };
        let class = if entry.attributes.is_empty() {
            EntryClass::Deleted
        } else if has_class(&self.group_class) || GROUP_CLASSES.into_iter().any(has_class) {
            EntryClass::Group
        } else if has_class(CONTAINER_CLASS) {
            EntryClass::Container
        } else {
            EntryClass::Other
        };
        ChangedEntry { dn: entry.dn.clone(), uuid_key, class }
    }
}

fn parse_usn(root_dse: &SearchEntry) -> Option<u64> {
    root_dse.get_first_string("highestCommittedUSN")?.parse().ok()
}

/// The control that makes Active Directory include deleted entries in a search.
fn build_show_deleted_control() -> RawControl {
    RawControl { ctype: SHOW_DELETED_OID.to_owned(), crit: false, val: None }
}

/// Starts a `refreshAndPersist` search of `naming_context`, and waits for its refresh stage to end.
async fn subscribe_to_changes(
    session: &LdapSession,
    naming_context: &str,
    filter: &str,
) -> Result<LocalBoxStream<'static, Result<SearchEntry>>> {
    // With the current `contextCSN` as the cookie, OpenLDAP does not send every existing entry.
    let context_entry =
        session.read_local_entry(naming_context, &["contextCSN"], &[]).await?.unwrap_or_default();
    let csn = Vec::from_iter(context_entry.get_strings("contextCSN")).join(";");
    let cookie = (!csn.is_empty()).then(|| format!("rid=000,csn={csn}").into_bytes());
    let control = SyncRequest { mode: RefreshMode::RefreshAndPersist, cookie, reload_hint: false };
    let mut ldap = session.connection();
    let search = (ldap.with_controls(control.critical()))
        .streaming_search(naming_context, Scope::Subtree, filter, FEED_ATTRIBUTES)
        .await
        .map_err(errors::convert_client_error)?;

    let mut responses = stream::try_unfold(search, async |mut search| {
        match search.next().await.map_err(errors::convert_client_error)? {
            Some(response) => Ok(Some((response, search))),
            None => bail!("{STREAM_ENDED}: {}", errors::convert_result(&search.finish().await)),
        }
    })
    .boxed_local();
    // Entries before the first Sync Info message are older than the full read that follows.
    while !responses.next().await.context(STREAM_ENDED)??.is_intermediate() {}
    let entries = responses.filter_map(async |response| match response {
        Ok(response) if response.is_intermediate() || response.is_ref() => None,
        Ok(response) => Some(SearchEntry::from_result_entry(response).context(MALFORMED_RESPONSE)),
        Err(error) => Some(Err(error)),
    });
    Ok(entries.boxed_local())
}
