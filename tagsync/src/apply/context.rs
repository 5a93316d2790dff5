//! The context in which a source syncs: it applies plans and updates the memo.

use std::collections::BTreeMap;

use anyhow::Result;
use ha_core::Lease;
use ha_core::daemon::{Held, Removals, Trigger};

use super::sink::{ChangeSink, Rejection};
use super::target::AdminTarget;
use crate::memo::Memo;
use crate::plan::{ChangeKind, FileOwnedTags, Plan};

/// The result of a source's last sync. Every cycle reports it, whether or not the source was due.
#[derive(Default)]
pub struct SourceStatus {
    /// The error of the last sync, which the cycle sets.
    pub error: Option<String>,
    /// Problems that did not fail the sync, such as rejected resources.
    pub warnings: Vec<String>,
    /// The mass removal that is being held.
    pub held: Option<Held>,
}

/// The changes that [`SyncContext::apply_plan`] could not apply.
pub struct ApplyResult {
    /// Whether any change was not applied. Held removals do not count.
    pub has_rejections: bool,
    /// The services that changes name, but that do not exist in Admin.
    pub missing_services: Vec<Box<str>>,
}

/// The clients and the state that the sources of one cycle share.
pub struct SyncContext<'a> {
    /// The Admin to read from and write to.
    pub target: AdminTarget<'a>,
    /// The lease of this term.
    pub lease: &'a Lease,
    /// The event that started the cycle.
    pub trigger: Trigger,
    /// Whether a mass removal is allowed.
    pub removals: Removals,
    /// Sends changes to `target`.
    pub sink: &'a mut ChangeSink,
    /// A copy of the stored memo. Modify it only through [`update_memo`](Self::update_memo).
    pub memo: &'a mut Memo,
    /// The tag file's tags, which other sources must preserve.
    pub file_tags: &'a mut FileOwnedTags,
    /// The number of applied changes by kind, for the cycle's outcome.
    pub change_counts: BTreeMap<String, u64>,
}

impl SyncContext<'_> {
    /// Adds `count` to the outcome's counter `counter_name`.
    pub fn count_changes(&mut self, counter_name: &str, count: usize) {
        *self.change_counts.entry(counter_name.to_owned()).or_default() += count as u64;
    }

    /// Applies `update` to the memo, and stores the result if it differs.
    pub async fn update_memo(&mut self, update: impl FnOnce(&mut Memo)) -> Result<()> {
        let mut updated_memo = self.memo.clone();
        update(&mut updated_memo);
        if updated_memo != *self.memo {
            self.lease.set_memo(&updated_memo).await?;
            *self.memo = updated_memo;
        }
        Ok(())
    }

    /// Stores the number of owned rows in `plan.held` in the memo under `source_name`, or removes
    /// that entry if `plan.held` is `None`. Call this before [`apply_plan`](Self::apply_plan),
    /// whose additions raise the row count.
    pub async fn store_hold(&mut self, source_name: &str, plan: &Plan) -> Result<()> {
        self.update_memo(|memo| {
            memo.row_counts_at_hold.remove(source_name);
            if let Some(held) = &plan.held {
                memo.row_counts_at_hold.insert(source_name.to_owned(), held.summary.owned);
            }
        })
        .await
    }

    /// Sends and counts the changes of `plan`, and replaces the warnings and the hold in `status`.
    pub async fn apply_plan(
        &mut self,
        plan: Plan,
        status: &mut SourceStatus,
    ) -> Result<ApplyResult> {
        let Plan { changes, definitions, held, mut warnings } = plan;
        let rejections = self.sink.deliver_changes(self.target, &changes, &definitions, 0).await?;
        let mut remaining_rejections = rejections.iter().peekable();
        let mut counts_by_missing_service = BTreeMap::<&str, usize>::new();
        for (index, change) in changes.iter().enumerate() {
            let resource = &change.resource;
            match remaining_rejections.next_if(|(rejected_index, _)| *rejected_index == index) {
                None => self.count_changes(ChangeKind::from_change(change).counter_name(), 1),
                Some((_, Rejection::MissingService)) => {
                    *counts_by_missing_service.entry(&resource.service).or_default() += 1;
                }
                Some((_, rejection)) => warnings.push(format!("Skipped {resource}: {rejection}")),
            }
        }
        let service_warnings = counts_by_missing_service.iter().map(|(service, count)| {
            format!(
                "Admin has no service {service:?}; {count} resources are skipped until it exists"
            )
        });
        status.warnings = service_warnings.chain(warnings).collect();
        status.held = held.map(|held| held.summary);
        Ok(ApplyResult {
            has_rejections: !rejections.is_empty(),
            missing_services: counts_by_missing_service.into_keys().map(Into::into).collect(),
        })
    }
}
