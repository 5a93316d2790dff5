//! Sending the changes of a plan to Ranger Admin.

use std::collections::HashSet;
use std::mem::discriminant;

use anyhow::Result;
use indexmap::IndexMap;
use ranger_client::batches::{self, BatchLimits};
use ranger_client::users::{Group, MemberChange, PrincipalFields, User};
use ranger_client::{Admin, Error, Writer};
use tracing::{debug, info};

use crate::item::ItemKind;
use crate::plan::{Change, ChangeCounts, PutReason, Rejections};
use crate::progress::Progress;
use crate::snapshot::{Row, Snapshot};
use crate::source::{SourceEntry, SyncOrigin};

const MAX_FIRST_NAME_LENGTH: usize = 256;
const MAX_ROWS_PER_REQUEST: usize = 250;
/// Admin loads the id of every user for each membership request, so large requests are faster.
const MAX_MEMBERSHIPS_PER_REQUEST: usize = 4000;
const MAX_CONCURRENT_REQUESTS: usize = 4;

/// The results of all changes that a cycle has sent so far.
#[derive(Default)]
pub struct ApplyResults {
    /// The changes that Admin accepted.
    pub counts: ChangeCounts,
    /// The names of the groups whose row was updated or whose members changed.
    pub modified_groups: HashSet<String>,
    pub rejections: Rejections,
}

/// Sends changes to Admin in batches.
pub struct ChangeApplier<'a> {
    pub admin: &'a Admin,
    pub writer: Writer<'a>,
    /// The snapshot from which the plan was computed.
    pub snapshot: &'a Snapshot,
    pub origin: SyncOrigin<'a>,
    pub progress: &'a Progress,
    /// The configured maximum number of rows in one request.
    pub batch_size: usize,
}

impl ChangeApplier<'_> {
    /// Sends `changes` in order, and records in `results` whether Admin accepted each one.
    pub async fn apply_changes(
        &self,
        changes: &[Change<'_>],
        results: &mut ApplyResults,
    ) -> Result<()> {
        let has_same_endpoint = |left: &Change, right: &Change| {
            discriminant(left) == discriminant(right) && left.kind() == right.kind()
        };
        let max_rows = self.batch_size.min(MAX_ROWS_PER_REQUEST);
        for endpoint_changes in changes.chunk_by(has_same_endpoint) {
            let limits = match endpoint_changes[0] {
                Change::Put { kind: ItemKind::User, .. } => {
                    BatchLimits::new(max_rows, MAX_CONCURRENT_REQUESTS)
                }
                Change::Membership { .. } => {
                    BatchLimits::new(MAX_MEMBERSHIPS_PER_REQUEST, MAX_CONCURRENT_REQUESTS)
                }
                // Each request of any other kind is one transaction, so concurrent requests block
                // each other.
                _ => BatchLimits::new(max_rows, 1),
            };
            self.progress.start_sized_step(
                &format!("Writing {}s", endpoint_changes[0].kind()),
                endpoint_changes.len(),
            );
            let send_future = batches::send_all(endpoint_changes, limits, async |batch| {
                self.send_batch(batch).await.inspect(|()| self.progress.add_completed(batch.len()))
            });
            let mut rejections = send_future.await?.into_iter().peekable();
            for (index, change) in endpoint_changes.iter().enumerate() {
                match rejections.next_if(|(rejected_index, _)| *rejected_index == index) {
                    Some((_, reason)) => results.record_rejection(change, reason),
                    None => results.record_success(change),
                }
            }
        }
        Ok(())
    }

    /// Sends `batch`, whose changes all have the same endpoint, as one request.
    async fn send_batch(&self, batch: &[Change<'_>]) -> Result<(), Error> {
        let collect_names = || batch.iter().map(Change::name).collect::<Vec<_>>();
        match batch[0] {
            Change::Put { kind: ItemKind::User, .. } => {
                let mut users = Vec::new();
                for change in batch {
                    users.extend(self.build_user(change).await?);
                }
                self.writer.put_users(&users).await
            }
            Change::Put { .. } => {
                let groups = batch.iter().filter_map(|change| self.build_group(change));
                self.writer.put_groups(&Vec::from_iter(groups)).await
            }
            Change::Membership { .. } => {
                self.writer.change_members(&build_member_changes(batch)).await
            }
            Change::Hide { kind: ItemKind::User, .. } => {
                self.writer.hide_users(&collect_names()).await
            }
            Change::Hide { .. } => self.writer.hide_groups(&collect_names()).await,
            Change::Role { .. } => {
                let roles = batch.iter().filter_map(|change| match change {
                    Change::Role { user, new_role, .. } => Some((*user, new_role.name())),
                    _ => None,
                });
                self.writer.assign_roles(&roles.collect()).await?;
                for change in batch {
                    info!("Sent to Admin: {change}");
                }
                Ok(())
            }
        }
    }

    /// The user to post for `change`, or `None` if another client has deleted the row or changed
    /// its owner or attributes since the snapshot was read.
    async fn build_user(&self, change: &Change<'_>) -> Result<Option<User>, Error> {
        let Change::Put { name, entry, reason, unhides_row, .. } = *change else { return Ok(None) };
        let mut user = if let PutReason::Create(role) = reason {
            User {
                name: name.into(),
                status: 1,
                user_role_list: vec![role.name().to_owned()],
                common: build_default_fields(name),
                ..User::default()
            }
        } else {
            let Some(user) = self.admin.fetch_user(name).await? else { return Ok(None) };
            let current_row = Row::from_user(self.origin, &user);
            let snapshot_row = &self.snapshot.users[name];
            if current_row.owner != snapshot_row.owner
                || current_row.attributes_hash != snapshot_row.attributes_hash
            {
                return Ok(None);
            }
            user
        };
        user.user_source = 1;
        // Admin silently skips a user whose first name is missing, blank or "null".
        user.first_name
            .take_if(|first_name| matches!(first_name.trim().to_lowercase().as_str(), "" | "null"));
        user.first_name.get_or_insert_with(|| name.chars().take(MAX_FIRST_NAME_LENGTH).collect());
        self.set_synced_fields(&mut user.common, entry, unhides_row);
        Ok(Some(user))
    }

    fn build_group(&self, change: &Change<'_>) -> Option<Group> {
        let Change::Put { name, entry, unhides_row, .. } = *change else { return None };
        let mut group = match self.snapshot.groups.get_index_of(name) {
            Some(index) => self.snapshot.complete_groups[index].clone(),
            None => {
                let common = build_default_fields(name);
                Group { name: name.into(), group_type: 1, group_source: 1, common }
            }
        };
        self.set_synced_fields(&mut group.common, entry, unhides_row);
        Some(group)
    }

    /// Sets `syncSource` and `otherAttributes` from `entry`, and `isVisible` if `unhides_row`.
    fn set_synced_fields(
        &self,
        fields: &mut PrincipalFields,
        entry: &SourceEntry,
        unhides_row: bool,
    ) {
        fields.sync_source = Some(self.origin.sync_source.to_owned());
        fields.other_attributes = Some(self.origin.serialize_attributes(entry));
        if unhides_row {
            fields.is_visible = Some(1);
        }
    }
}

/// The fields of a new row. Ranger's UserSync writes this description for every source.
fn build_default_fields(name: &str) -> PrincipalFields {
    let description = Some(format!("{name} - add from Unix box"));
    PrincipalFields { description, is_visible: Some(1), ..PrincipalFields::default() }
}

/// Combines the membership changes in `batch` into one [`MemberChange`] per group.
fn build_member_changes<'a>(batch: &[Change<'a>]) -> Vec<MemberChange<'a>> {
    let mut changes_by_group = IndexMap::new();
    for change in batch {
        if let Change::Membership { group, user, is_addition } = *change {
            let member_change = changes_by_group.entry(group).or_insert(MemberChange {
                group_name: group,
                add_users: Vec::new(),
                del_users: Vec::new(),
            });
            if is_addition {
                member_change.add_users.push(user);
            } else {
                member_change.del_users.push(user);
            }
        }
    }
    changes_by_group.into_values().collect()
}

impl ApplyResults {
    /// Records that Admin rejected `change` for `reason`.
    pub fn record_rejection(&mut self, change: &Change, reason: String) {
        self.rejections.insert((change.kind(), change.subject()), reason);
    }

    fn record_success(&mut self, change: &Change) {
        debug!("sent: {change}");
        self.counts.add_change(change);
        match *change {
            Change::Put { reason: PutReason::Create(_), .. } => {}
            Change::Put { kind: ItemKind::Group, name: group, .. }
            | Change::Membership { group, .. }
                if !self.modified_groups.contains(group) =>
            {
                self.modified_groups.insert(group.to_owned());
            }
            _ => {}
        }
    }

    /// Whether Admin has rejected a change with the same kind and subject as `change`.
    pub fn is_rejected(&self, change: &Change) -> bool {
        self.rejections.contains_key(&(change.kind(), change.subject()))
    }
}
