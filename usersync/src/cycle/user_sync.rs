//! The [`UserSync`] type, and the read steps that `plan` and a cycle share.

use std::cell::Cell;

use anyhow::Result;
use ha_core::daemon::{Removals, Trigger};
use ranger_client::Admin;

use super::term_state::TermState;
use crate::config::UserSyncConfig;
use crate::plan::{DesiredState, PlanOptions};
use crate::progress::Progress;
use crate::snapshot::{Snapshot, SnapshotReader};
use crate::source::{AuditDetails, Source};

/// The settings and connections of the daemon, which last for the lifetime of the process.
pub struct UserSync {
    pub config: UserSyncConfig,
    pub source: Box<dyn Source>,
    pub admin: Admin,
    /// The number of users in the last read of `source`.
    pub source_user_count: Cell<usize>,
    /// The number of groups in the last read of `source`.
    pub source_group_count: Cell<usize>,
}

impl UserSync {
    /// Reads the source and all of Admin concurrently.
    pub(super) async fn read_source_and_admin(
        &self,
        term_state: &mut TermState,
        snapshot_reader: &SnapshotReader<'_>,
        progress: &Progress,
    ) -> Result<(DesiredState, AuditDetails, Snapshot)> {
        let source_future = async {
            let read_result = self.read_desired_state(term_state, progress).await;
            read_result.inspect(|_| progress.start_step("Reading Ranger Admin"))
        };
        let admin_future = async { Ok(snapshot_reader.read_snapshot(None).await?) };
        let ((desired_state, audit_details), snapshot) =
            tokio::try_join!(source_future, admin_future)?;
        Ok((desired_state, audit_details, snapshot))
    }

    /// Reads the source, through the reader in `term_state` if there is one, and maps its names.
    pub(super) async fn read_desired_state(
        &self,
        term_state: &mut TermState,
        progress: &Progress,
    ) -> Result<(DesiredState, AuditDetails)> {
        let (listing, audit_details) = match &mut term_state.source_reader {
            Some(source_reader) => source_reader.read_listing(progress).await?,
            None => self.source.read_listing(progress).await?,
        };
        self.admin.resolve_login_name().await?;
        self.source_user_count.set(listing.users.len());
        self.source_group_count.set(listing.groups.len());
        let UserSyncConfig { user_name_mapper, group_name_mapper, .. } = &self.config;
        Ok((DesiredState::new(listing, user_name_mapper, group_name_mapper), audit_details))
    }

    /// The options for the next cycle of the term, with `owned_when_held` unset.
    pub(super) fn build_plan_options(
        &self,
        term_state: &TermState,
        trigger: Trigger,
        removals: Removals,
    ) -> PlanOptions<'_> {
        let delete_config = self.config.delete_config.as_ref();
        let hides_rows =
            delete_config.is_some_and(|delete_config| match (delete_config.frequency, trigger) {
                (None, _) | (_, Trigger::Request) => true,
                (_, Trigger::Change) => false,
                (Some(frequency), _) => (term_state.full_cycle_count + 1) % frequency == 0,
            });
        PlanOptions {
            origin: self.source.origin(),
            login_name: self.admin.login_name(),
            role_rules: self.config.role_rules.as_ref(),
            takes_over_rows: !self.config.validates_sync_source && term_state.full_cycle_count == 0,
            hides_rows,
            unhides_rows: delete_config.is_some_and(|delete_config| delete_config.unhides_rows),
            removals,
            owned_when_held: None,
        }
    }

    /// A reader that fetches the fields that a plan with `options` depends on.
    pub(super) fn create_snapshot_reader(&self, options: &PlanOptions) -> SnapshotReader<'_> {
        SnapshotReader {
            admin: &self.admin,
            origin: self.source.origin(),
            needs_visibility: options.hides_rows || options.unhides_rows,
            needs_roles: options.role_rules.is_some(),
        }
    }
}
