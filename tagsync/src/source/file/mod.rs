//! The file source, which syncs the tags of one JSON file.

mod document;
mod json;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::Finding;
use ha_core::{Settings, SettingsError, SourceFiles};
use ranger_client::tags::TagImport;

use self::document::{ImportOperation, TagDocument};
use super::interface::{PlanContext, Source};
use crate::apply::{SourceStatus, SyncContext};
use crate::plan::{Diff, FileOwnedTags, GuidMismatch, Plan, ownership};
use crate::{config, snapshot};

/// The value of [`Source::name`].
pub const NAME: &str = "file";
/// The class in Ranger's TagSync that this source replaces.
pub const JAVA_CLASS: &str = "org.apache.ranger.tagsync.source.file.FileTagSource";

const FILENAME_KEY: &str = "ranger.tagsync.source.file.filename";
const INTERVAL_KEY: &str = "ranger.tagsync.source.file.check.interval.millis";

/// Creates the file source from its settings.
pub fn create_source(
    settings: &Settings,
    has_other_sources: bool,
) -> Result<Box<dyn Source>, SettingsError> {
    settings.require(FILENAME_KEY, "the path of the tag file")?;
    Ok(Box::new(FileSource {
        resend_interval: config::read_duration(settings, INTERVAL_KEY, 60_000)?,
        files: Rc::new(SourceFiles::new(settings.path(FILENAME_KEY))),
        has_other_sources,
        document: None,
    }))
}

struct FileSource {
    files: Rc<SourceFiles>,
    /// The delay before rejected resources are sent again.
    resend_interval: Duration,
    /// Whether other sources set tags too, which the file must then preserve.
    has_other_sources: bool,
    /// The document that `prepare_sync` has read, until `sync_to_admin` consumes it.
    document: Option<TagDocument>,
}

impl FileSource {
    async fn read_document(&self) -> Result<TagDocument> {
        let file = self.files.read_files().await?.remove(0);
        TagDocument::from_text(&file.path, &file.text)
    }

    async fn plan_document(
        &self,
        document: &TagDocument,
        context: PlanContext<'_>,
    ) -> Result<Plan> {
        let PlanContext { admin, memo, removals, file_tags } = context;
        let rows = snapshot::read_rows(admin, document.list_services(), &document.changes).await?;
        let is_replace = document.operation == ImportOperation::Replace;
        let desired_changes = document.changes.clone();
        let mut diff_result = if self.has_other_sources {
            rows.iter().for_each(|row| file_tags.track_row(row));
            ownership::diff_owned_tags(desired_changes, rows, &memo.file_tag_fingerprints)
        } else {
            let mut diff = Diff::new(desired_changes);
            rows.into_iter().for_each(|row| diff.add_row(row));
            let on_guid_mismatch =
                if is_replace { GuidMismatch::ReplaceRow } else { GuidMismatch::KeepStoredGuid };
            diff.into_result(on_guid_mismatch)
        };
        diff_result
            .stale_removals
            .retain(|removal| is_replace && removal.resource.service == document.service);
        Ok(Plan {
            definitions: document.definitions.clone(),
            warnings: document.warnings.clone(),
            ..Plan::from_diff(diff_result, NAME, memo, removals)
        })
    }
}

#[async_trait(?Send)]
impl Source for FileSource {
    fn name(&self) -> &'static str {
        NAME
    }

    fn clone_for_term(&self) -> Box<dyn Source> {
        Box::new(Self { files: self.files.clone(), document: None, ..*self })
    }

    async fn check(&self) -> Vec<Finding> {
        let subject = "tag file";
        let document = match self.read_document().await {
            Ok(document) => document,
            Err(error) => return vec![Finding::failed(subject, error)],
        };
        let services = Vec::from_iter(document.list_services()).join(", ");
        let summary = format!("it lists {} resources of {services}", document.changes.len());
        vec![match document.warnings.first() {
            Some(warning) => Finding::note(subject, format!("{summary}; {warning}")),
            None => Finding::ok(subject, summary),
        }]
    }

    async fn compute_plan(&self, context: PlanContext<'_>) -> Result<Plan> {
        let document = self.document.as_ref().expect("prepare_sync has read the file");
        self.plan_document(document, context).await
    }

    async fn sync_to_admin(
        &mut self,
        context: &mut SyncContext<'_>,
        status: &mut SourceStatus,
    ) -> Result<Option<Duration>> {
        let document = self.document.take().expect("prepare_sync has read the file");
        let mut plan = self.plan_document(&document, context.into()).await?;
        context.store_hold(NAME, &plan).await?;
        // New fingerprints are stored before their tags are written, and old fingerprints are
        // deleted after their tags are removed, so that a crash leaves no tag of the file
        // untracked.
        let mut fingerprints = BTreeSet::new();
        if self.has_other_sources {
            fingerprints = ownership::collect_fingerprints(&document.changes);
            plan.warnings.extend(ownership::format_overflow_warning(fingerprints.len()));
            context
                .update_memo(|memo| {
                    ownership::track_fingerprints(&mut memo.file_tag_fingerprints, &fingerprints);
                })
                .await?;
        }
        if document.operation != ImportOperation::Delete {
            create_missing_definitions(&document, context).await?;
        }
        let apply_result = context.apply_plan(plan, status).await?;
        if document.operation == ImportOperation::Delete {
            delete_tags_and_definitions(&document, context).await?;
        }
        if apply_result.has_rejections {
            return Ok(Some(self.resend_interval));
        }
        if status.held.is_none() {
            context
                .update_memo(|memo| {
                    memo.file_tag_fingerprints.clear();
                    ownership::track_fingerprints(&mut memo.file_tag_fingerprints, &fingerprints);
                })
                .await?;
        }
        Ok(None)
    }

    async fn prepare_sync(&mut self, file_tags: &mut FileOwnedTags) -> Result<()> {
        self.document = None;
        let document =
            self.read_document().await.inspect_err(|_| file_tags.record_read_failure())?;
        let changes_to_preserve = if self.has_other_sources { &document.changes[..] } else { &[] };
        *file_tags = FileOwnedTags::from_changes(changes_to_preserve);
        self.document = Some(document);
        Ok(())
    }

    fn is_prepared(&self) -> bool {
        self.document.is_some()
    }

    fn take_resync_request(&mut self, file_tags: &mut FileOwnedTags) -> bool {
        file_tags.take_rename_flag()
    }

    fn start_watching(&self) {
        self.files.start_watching();
    }

    async fn wait_for_change(&mut self) {
        self.files.wait_for_change().await;
    }
}

/// Creates the file's tag definitions that Admin lacks, including those that no resource uses.
async fn create_missing_definitions(
    document: &TagDocument,
    context: &mut SyncContext<'_>,
) -> Result<()> {
    if document.definitions.is_empty() {
        return Ok(());
    }
    let mut missing_definitions: Vec<_> = document.definitions.values().collect();
    for stored_definition in context.target.admin.fetch_tag_definitions().await? {
        missing_definitions.retain(|definition| {
            definition.name != stored_definition.name && definition.guid != stored_definition.guid
        });
    }
    if !missing_definitions.is_empty() {
        let mut import = TagImport::for_add_or_update();
        missing_definitions.iter().for_each(|definition| import.add_definition(definition));
        context.target.writer.import_tags(&import).await?;
        context.count_changes("tag_types_added", missing_definitions.len());
    }
    Ok(())
}

/// Deletes the shared tags and the tag definitions that a `delete` document identifies by guid.
async fn delete_tags_and_definitions(
    document: &TagDocument,
    context: &SyncContext<'_>,
) -> Result<()> {
    let definitions: Vec<_> =
        document.definitions.values().filter(|definition| !definition.guid.is_empty()).collect();
    if definitions.is_empty() && document.tags_to_delete.is_empty() {
        return Ok(());
    }
    let mut import = TagImport::for_delete();
    for definition in definitions {
        import.add_definition(definition);
    }
    for tag in &document.tags_to_delete {
        import.add_tag(tag.clone());
    }
    Ok(context.target.writer.import_tags(&import).await?)
}
