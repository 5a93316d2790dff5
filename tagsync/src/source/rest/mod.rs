//! The Atlas REST source, which periodically downloads all classified entities and syncs the diff.

mod client;
mod download;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::join_all;
use ha_core::daemon::Finding;
use ha_core::{Settings, SettingsError};
use reqwest::Url;

use self::client::{AtlasClient, AtlasRequest};
use self::download::EntityDownload;
use super::interface::{PlanContext, Source};
use crate::apply::{SourceStatus, SyncContext};
use crate::atlas::{ClassificationTypes, Mappers};
use crate::change::Change;
use crate::plan::{Diff, FileOwnedTags, GuidMismatch, Plan};
use crate::{config, snapshot};

/// The value of [`Source::name`].
pub const NAME: &str = "rest";
/// The class in Ranger's TagSync that this source replaces.
pub const JAVA_CLASS: &str = "org.apache.ranger.tagsync.source.atlasrest.AtlasRESTTagSource";

const INTERVAL_KEY: &str = "ranger.tagsync.source.atlasrest.download.interval.millis";
const PAGE_SIZE_KEY: &str = "ranger.tagsync.source.atlasrest.entities.batch.size";
const MAX_PAGE_SIZE: usize = 10_000;
/// The upper limit of the retry delay. A download blocks the other sources, so a download that
/// keeps failing must not run continuously.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);

/// Creates the Atlas REST source from its settings.
pub fn create_source(
    settings: &Settings,
    _has_other_sources: bool,
) -> Result<Box<dyn Source>, SettingsError> {
    Ok(Box::new(RestSource {
        client: Rc::new(AtlasClient::from_settings(settings)?),
        mappers: Rc::new(Mappers::from_settings(settings)?),
        interval: config::read_duration(settings, INTERVAL_KEY, 900_000)?,
        page_size: settings.number(PAGE_SIZE_KEY)?.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE),
    }))
}

#[derive(Clone)]
struct RestSource {
    client: Rc<AtlasClient>,
    mappers: Rc<Mappers>,
    /// The delay between the end of one download and the start of the next.
    interval: Duration,
    page_size: usize,
}

/// The plan for one download, with the values that the memo must record about the download.
struct DownloadPlan {
    plan: Plan,
    /// The services in which the download has tagged resources.
    services: BTreeSet<Box<str>>,
    /// Whether the desired state is fully known, so that `plan` includes the stale removals.
    is_complete: bool,
}

impl RestSource {
    /// Sends a type definition request and a search request to `url`, and describes the result.
    async fn probe_url(&self, url: &Url) -> Result<String> {
        let client = &self.client;
        let body = client.send_request_to(url, &AtlasRequest::for_classification_types()).await?;
        let type_count = parse_types(&body)?.type_count();
        client.send_request_to(url, &AtlasRequest::for_search_page(0, 1)).await?;
        Ok(format!("{url} allows {} to search, and has {type_count} classifications", client.auth))
    }

    async fn download_entities(&self) -> Result<EntityDownload> {
        let types_body =
            self.client.send_request(&AtlasRequest::for_classification_types()).await?;
        let classification_types = parse_types(&types_body)?;
        let mut download = EntityDownload::default();
        loop {
            let offset = download.received_count;
            let request = AtlasRequest::for_search_page(offset, self.page_size);
            let page_body = self.client.send_request(&request).await?;
            let has_more_pages = download
                .add_page(&page_body, &classification_types, &self.mappers)
                .with_context(|| format!("invalid Atlas search page at offset {offset}"))?;
            if !has_more_pages {
                return Ok(download);
            }
        }
    }

    async fn plan_download(&self, context: PlanContext<'_>) -> Result<DownloadPlan> {
        let PlanContext { admin, memo, removals, file_tags } = context;
        let EntityDownload {
            mut changes, definitions, mut warnings, mut incomplete_reason, ..
        } = self.download_entities().await?;
        // Recovered file tags may be partial. Instead of using them, this sync removes no tag.
        let is_file_unreadable = file_tags.is_file_unreadable();
        let file_tags = if is_file_unreadable { &mut FileOwnedTags::default() } else { file_tags };
        if is_file_unreadable {
            incomplete_reason.get_or_insert_with(|| "the tag file cannot be read".to_owned());
        }
        let is_complete = incomplete_reason.is_none();

        let services: BTreeSet<_> =
            changes.iter().map(|change| change.resource.service.clone()).collect();
        changes.iter_mut().for_each(|change| file_tags.merge_into(change));
        let mut diff = Diff::new(changes);
        let owned_services = services.union(&memo.downloaded_services).map(AsRef::as_ref);
        snapshot::stream_rows_into_diff(admin, owned_services, &mut diff).await?;
        let on_guid_mismatch =
            if is_complete { GuidMismatch::ReplaceRow } else { GuidMismatch::KeepStoredGuid };
        let mut diff_result = diff.into_result(on_guid_mismatch);

        diff_result.stale_removals = (diff_result.stale_removals.into_iter())
            .filter_map(|removal| file_tags.restrict_removal(removal))
            .collect();
        if is_file_unreadable {
            diff_result.changes.iter_mut().for_each(preserve_stored_tags);
        }
        if let Some(reason) = incomplete_reason {
            diff_result.stale_removals.clear();
            warnings.insert(0, format!("This download removes no resource: {reason}"));
        }
        let plan =
            Plan { definitions, warnings, ..Plan::from_diff(diff_result, NAME, memo, removals) };
        Ok(DownloadPlan { plan, services, is_complete })
    }
}

#[async_trait(?Send)]
impl Source for RestSource {
    fn name(&self) -> &'static str {
        NAME
    }

    fn clone_for_term(&self) -> Box<dyn Source> {
        Box::new(self.clone())
    }

    /// Returns one finding per URL. Only the active Atlas server responds, so one success suffices.
    async fn check(&self) -> Vec<Finding> {
        let probes = self.client.failover.urls().iter().map(|url| self.probe_url(url));
        Finding::any_of("Atlas", join_all(probes).await)
    }

    async fn compute_plan(&self, context: PlanContext<'_>) -> Result<Plan> {
        Ok(self.plan_download(context).await?.plan)
    }

    async fn sync_to_admin(
        &mut self,
        context: &mut SyncContext<'_>,
        status: &mut SourceStatus,
    ) -> Result<Option<Duration>> {
        let DownloadPlan { plan, services, is_complete } =
            self.plan_download(context.into()).await?;
        // A service is added to `downloaded_services` before the first write to the service. The
        // entry is removed once a complete download that has no resource in that service has been
        // applied with no rejection or hold.
        context.update_memo(|memo| memo.downloaded_services.extend(services.clone())).await?;
        if is_complete {
            context.store_hold(NAME, &plan).await?;
        }
        let apply_result = context.apply_plan(plan, status).await?;
        if is_complete && !apply_result.has_rejections && status.held.is_none() {
            context.update_memo(|memo| memo.downloaded_services = services).await?;
        }
        Ok(Some(self.interval))
    }

    fn max_retry_delay(&self) -> Duration {
        self.interval.min(MAX_RETRY_DELAY)
    }
}

fn parse_types(body: &[u8]) -> Result<ClassificationTypes> {
    serde_json::from_slice(body).context("cannot parse Atlas's classification types")
}

/// Adds the tags that `change` would remove from its current row to its desired tags.
fn preserve_stored_tags(change: &mut Change) {
    if let Some(row) = &change.current_row {
        let removed_tags: Vec<_> = change.find_removed_tags(row).cloned().collect();
        change.resource.tags.splice(..0, removed_tags);
    }
}
