//! Delivering changes to Admin in small batches, in order per resource, skipping rejected changes.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::time::Instant;

use ranger_client::batches::{BatchLimits, send_concurrently, send_in_order};
use ranger_client::tags::Tag;
use ranger_client::{Admin, Error};

use super::group::ChangeGroup;
use super::target::{AdminTarget, IndexedChange};
use crate::change::{Action, Change, ResourceKey, TagDefinitions};
use crate::snapshot::GuidIndex;

/// The maximum number of resources per request. Admin's time per resource grows with the size of
/// the transaction.
const MAX_BATCH_SIZE: usize = 50;
/// The maximum number of concurrent requests. Each request blocks one of Admin's threads on a
/// database call per row.
const MAX_CONCURRENCY: usize = 3;
/// The maximum number of batches in a `ChangeGroup`. A small value lowers concurrency, which drops
/// at the end of each group; a large one makes a failure, which repeats the entire group,
/// expensive.
const MAX_BATCHES_PER_GROUP: usize = 6 * MAX_CONCURRENCY;
/// How many times a rejected change is retried, each time after a successful probe, before it is
/// skipped.
const REJECTION_CONFIRMATIONS: usize = 3;

/// The reason why a change was not applied.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    /// The resource's service does not exist in Admin.
    MissingService,
    /// Admin rejected the change, with this message.
    InvalidContent(String),
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingService => f.write_str("Admin has no such service"),
            Self::InvalidContent(message) => f.write_str(message),
        }
    }
}

/// The index of each change that was not applied, with the reason.
pub type Rejections = Vec<(usize, Rejection)>;

/// Sends changes to Admin, and caches for one term the guids, services and tag types that Admin's
/// responses reveal.
pub struct ChangeSink {
    guid_index: GuidIndex,
    limits: BatchLimits,
    /// The maximum number of batches in the next group. A failure resets this limit to 1, so that
    /// groups still complete when Admin fails often.
    batches_per_group: usize,
    /// The services that did not exist at their last lookup.
    missing_services: HashSet<Box<str>>,
    /// The tag types that Admin has accepted, and so has definitions for.
    defined_tag_types: HashSet<Box<str>>,
}

impl Default for ChangeSink {
    fn default() -> Self {
        Self {
            guid_index: GuidIndex::default(),
            limits: BatchLimits::new(MAX_BATCH_SIZE, MAX_CONCURRENCY),
            batches_per_group: 1,
            missing_services: HashSet::new(),
            defined_tag_types: HashSet::new(),
        }
    }
}

impl ChangeSink {
    /// Returns the first group of `changes`: one batch, or several if they can be sent
    /// concurrently.
    pub fn find_next_group(&self, changes: &[Change]) -> ChangeGroup {
        let batch_size = self.limits.batch_size;
        let concurrent_count = changes
            .iter()
            .take(self.batches_per_group * batch_size)
            .take_while(|change| change.action == Action::Remove || self.is_independent(change))
            .count();
        if concurrent_count > batch_size {
            ChangeGroup::from_prefix(&changes[..concurrent_count], concurrent_count)
        } else {
            ChangeGroup::from_prefix(changes, batch_size)
        }
    }

    /// Whether `upsert` writes only its own row, so that other requests may run concurrently.
    ///
    /// A rename releases a key that a later upsert may use. Admin also stores its "is a rename"
    /// flag in a field that its threads share, so it could lose the increment of the tag version.
    fn is_independent(&self, upsert: &Change) -> bool {
        let resource = &upsert.resource;
        let is_key_unchanged = match upsert.current_row.as_deref() {
            Some(row) => {
                row.guid == resource.guid && ResourceKey::from_resource(row) == upsert.key()
            }
            None => !resource.elements.is_empty() && self.guid_index.is_key_unchanged(resource),
        };
        let is_private = |tag: &Tag| tag.owner == 0 && tag.guid.is_empty();
        let is_defined = |tag: &Tag| self.defined_tag_types.contains(&tag.kind);
        is_key_unchanged && resource.tags.iter().all(|tag| is_private(tag) && is_defined(tag))
    }

    /// Sends `changes`, and returns the rejections in ascending order of index.
    ///
    /// `backlog_len` is the number of changes that the caller has queued for later calls. After an
    /// error some of the changes may have been applied, and it is safe to send all of them again.
    pub async fn deliver_changes(
        &mut self,
        target: AdminTarget<'_>,
        changes: &[Change],
        definitions: &TagDefinitions,
        backlog_len: usize,
    ) -> Result<Rejections, Error> {
        let mut rejections = Rejections::new();
        let mut start_index = 0;
        while start_index < changes.len() {
            let remaining_changes = &changes[start_index..];
            let group = self.find_next_group(remaining_changes);
            // `self.batches_per_group` stays at 1 if this group fails.
            let batches_per_group = std::mem::replace(&mut self.batches_per_group, 1);
            let group_rejections =
                self.send_group(target, remaining_changes, &group, definitions).await?;
            for (index, rejection) in group_rejections {
                rejections.push((start_index + index, rejection));
            }
            start_index += group.change_count;
            self.batches_per_group =
                (batches_per_group * MAX_CONCURRENCY).min(MAX_BATCHES_PER_GROUP);
            self.guid_index.expected_lookup_count =
                if start_index < changes.len() { changes.len() - start_index } else { backlog_len };
        }
        rejections.sort_by_key(|(index, _)| *index);
        Ok(rejections)
    }

    /// Sends the last change of each resource in `group`. If Admin rejects its content, the
    /// previous change of that resource is sent instead.
    async fn send_group(
        &mut self,
        target: AdminTarget<'_>,
        changes: &[Change],
        group: &ChangeGroup,
        definitions: &TagDefinitions,
    ) -> Result<Rejections, Error> {
        let mut rejections = Rejections::new();
        let mut pending_indexes = group.indexes_by_resource.clone();
        while !pending_indexes.is_empty() {
            let last_indexes: Vec<_> = pending_indexes.iter_mut().filter_map(Vec::pop).collect();
            let last_changes: Vec<_> = last_indexes.iter().map(|&index| &changes[index]).collect();
            let mut fallback_indexes = Vec::new();
            for (slot, rejection) in self.send_unordered(target, &last_changes, definitions).await?
            {
                if rejection != Rejection::MissingService && !pending_indexes[slot].is_empty() {
                    fallback_indexes.push(std::mem::take(&mut pending_indexes[slot]));
                }
                rejections.push((last_indexes[slot], rejection));
            }
            pending_indexes = fallback_indexes;
        }
        Ok(rejections)
    }

    /// Sends changes of distinct resources: first the removals, then the upserts.
    async fn send_unordered(
        &mut self,
        target: AdminTarget<'_>,
        changes: &[&Change],
        definitions: &TagDefinitions,
    ) -> Result<Rejections, Error> {
        let (mut removals, mut upserts): (Vec<_>, Vec<_>) = (changes.iter().enumerate())
            .map(|(index, change)| IndexedChange { index, change })
            .partition(|indexed_change| indexed_change.change.action == Action::Remove);
        let mut evictions = self.plan_evictions(target.admin, &upserts).await?;

        // A service that was missing may have been created since. A row is evicted only if the
        // service of its replacement exists.
        let get_service = |index: usize| &*changes[index].resource.service;
        let services_to_check = (upserts.iter().map(IndexedChange::service))
            .filter(|service| self.missing_services.contains(*service))
            .chain(evictions.iter().map(|(index, _)| get_service(*index)));
        self.refresh_missing_services(target.admin, services_to_check.collect()).await?;
        let mut rejections = self.reject_missing_services(&mut upserts);
        evictions.retain(|(index, _)| !self.missing_services.contains(get_service(*index)));

        let is_rejected = |rejections: &Rejections, index: usize| {
            rejections.iter().any(|(rejected_index, _)| *rejected_index == index)
        };
        removals.extend(
            evictions.iter().map(|(index, change)| IndexedChange { index: *index, change }),
        );
        rejections.extend(self.send_sequentially(target, &removals, definitions).await?);
        upserts.retain(|upsert| !is_rejected(&rejections, upsert.index));
        let upsert_rejections = self.send_upserts(target, upserts, definitions).await?;

        // Restore each evicted row whose replacement was rejected.
        for (index, eviction) in &evictions {
            if is_rejected(&upsert_rejections, *index) {
                let evicted_row =
                    eviction.current_row.as_deref().expect("an eviction has a current row");
                let change = &Change::new(Action::SetTags, evicted_row.clone());
                let batch = vec![IndexedChange { index: *index, change }];
                self.send_batch(target, batch, definitions).await?;
            }
        }
        rejections.extend(upsert_rejections);
        Ok(rejections)
    }

    /// Returns the removals ("evictions") that must precede `upserts`, each with its upsert's
    /// index.
    ///
    /// Admin never changes the guid of an existing row, and a move increments the tag versions of
    /// both services only if it is sent as a removal and an addition.
    async fn plan_evictions(
        &mut self,
        admin: &Admin,
        upserts: &[IndexedChange<'_>],
    ) -> Result<Vec<(usize, Change)>, Error> {
        let mut evictions = Vec::new();
        let mut upserts_to_look_up = Vec::new();
        for upsert in upserts {
            let resource = &upsert.change.resource;
            match upsert.change.current_row.as_deref() {
                Some(row) if row.service == resource.service && row.guid == resource.guid => {}
                Some(row) => evictions.push((upsert.index, Change::new_removal(row.clone()))),
                None if resource.guid.is_empty() || resource.elements.is_empty() => {}
                None => upserts_to_look_up.push(upsert),
            }
        }
        let resources: Vec<_> =
            upserts_to_look_up.iter().map(|upsert| &upsert.change.resource).collect();
        let moved_rows = self.guid_index.find_moved_rows(admin, &resources).await?;
        for (upsert, moved_row) in upserts_to_look_up.iter().zip(moved_rows) {
            if let Some(row) = moved_row {
                evictions.push((upsert.index, Change::new_removal(row)));
            }
        }
        Ok(evictions)
    }

    /// Sends `upserts`, concurrently if all are independent. Concurrent batches that Admin rejects
    /// are retried sequentially.
    async fn send_upserts(
        &mut self,
        target: AdminTarget<'_>,
        mut upserts: Vec<IndexedChange<'_>>,
        definitions: &TagDefinitions,
    ) -> Result<Rejections, Error> {
        let is_concurrent = upserts.len() > self.limits.batch_size
            && upserts.iter().all(|upsert| self.is_independent(upsert.change));
        for upsert in &upserts {
            self.guid_index.record_resource(&upsert.change.resource);
        }
        if is_concurrent {
            let import_batch =
                async |batch: &[IndexedChange<'_>]| target.import_batch(batch, definitions).await;
            let rejected_ranges =
                send_concurrently(&upserts, &mut self.limits, &import_batch).await?;
            upserts = rejected_ranges.into_iter().flatten().map(|index| upserts[index]).collect();
        }
        let rejections = self.send_sequentially(target, &upserts, definitions).await?;
        if rejections.is_empty() {
            let tags = upserts.iter().flat_map(|upsert| &upsert.change.resource.tags);
            self.defined_tag_types.extend(tags.map(|tag| tag.kind.clone()));
        }
        Ok(rejections)
    }

    async fn send_sequentially(
        &mut self,
        target: AdminTarget<'_>,
        changes: &[IndexedChange<'_>],
        definitions: &TagDefinitions,
    ) -> Result<Rejections, Error> {
        let mut rejections = Rejections::new();
        for batch in changes.chunks(self.limits.batch_size) {
            rejections.extend(self.send_batch(target, batch.to_vec(), definitions).await?);
        }
        Ok(rejections)
    }

    /// Sends `batch`, which has only removals or only upserts, as one request, and bisects `batch`
    /// if Admin rejects the request.
    async fn send_batch(
        &mut self,
        target: AdminTarget<'_>,
        mut batch: Vec<IndexedChange<'_>>,
        definitions: &TagDefinitions,
    ) -> Result<Rejections, Error> {
        let started_at = Instant::now();
        match target.import_batch(&batch, definitions).await {
            Ok(()) => {
                self.limits.record_response_time(batch.len(), started_at.elapsed());
                return Ok(Rejections::new());
            }
            Err(Error::Rejected { status: 400 | 413, .. }) => {}
            Err(error) => return Err(error),
        }
        let mut rejections = Rejections::new();
        if batch[0].change.action != Action::Remove {
            let service_names = batch.iter().map(IndexedChange::service).collect();
            self.refresh_missing_services(target.admin, service_names).await?;
            rejections = self.reject_missing_services(&mut batch);
        }
        let import_part = async |part: &[IndexedChange<'_>]| {
            import_and_confirm_rejection(target, part, definitions).await
        };
        for (batch_index, message) in send_in_order(&batch, &import_part).await? {
            rejections.push((batch[batch_index].index, Rejection::InvalidContent(message)));
        }
        Ok(rejections)
    }

    async fn refresh_missing_services(
        &mut self,
        admin: &Admin,
        service_names: BTreeSet<&str>,
    ) -> Result<(), Error> {
        for service in service_names {
            if admin.has_service(service).await? {
                self.missing_services.remove(service);
            } else {
                self.missing_services.insert(service.into());
            }
        }
        Ok(())
    }

    /// Removes the upserts whose service is missing, and returns their rejections.
    fn reject_missing_services(&self, upserts: &mut Vec<IndexedChange<'_>>) -> Rejections {
        let rejected_upserts =
            upserts.extract_if(.., |upsert| self.missing_services.contains(upsert.service()));
        rejected_upserts.map(|upsert| (upsert.index, Rejection::MissingService)).collect()
    }
}

/// Sends `batch`, and retries it up to `REJECTION_CONFIRMATIONS` times if it is one rejected
/// change.
///
/// Admin responds identically to an invalid change and to a database failure. So a rejection counts
/// only if it recurs immediately after Admin has stored a probe.
async fn import_and_confirm_rejection(
    target: AdminTarget<'_>,
    batch: &[IndexedChange<'_>],
    definitions: &TagDefinitions,
) -> Result<(), Error> {
    let mut import_result = target.import_batch(batch, definitions).await;
    for _ in 0..REJECTION_CONFIRMATIONS {
        let ([indexed_change], Err(Error::Rejected { .. })) = (batch, &import_result) else {
            break;
        };
        match target.writer.probe_import(indexed_change.service()).await {
            // Only a removal reaches this branch with a missing service, and then has nothing to
            // remove.
            Err(Error::StorageFailure { .. })
                if !target.admin.has_service(indexed_change.service()).await? =>
            {
                break;
            }
            probe_result => probe_result?,
        }
        import_result = target.import_batch(batch, definitions).await;
    }
    import_result
}
