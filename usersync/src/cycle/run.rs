//! A cycle that writes: it plans, applies and verifies until no change remains.

use std::mem;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, bail};
use ha_core::Lease;
use ha_core::daemon::{Cycle, Outcome, Trigger};
use serde::{Deserialize, Serialize};

use super::planning::{plan_with_fresh_rows, reuse_or_reload_snapshot};
use super::term_state::TermState;
use super::user_sync::UserSync;
use crate::apply::{ApplyResults, ChangeApplier};
use crate::audit::build_audit_record;
use crate::item::ItemKind;
use crate::plan::{Change, OwnedCounts, Plan, PlanOptions, PutReason};
use crate::progress::Progress;
use crate::snapshot::{Row, Snapshot};
use crate::source::SyncOrigin;

/// How many times a cycle sends a change that Admin accepts but does not apply.
const MAX_APPLY_ATTEMPTS: usize = 2;
const NOT_APPLIED_REASON: &str = "Admin accepted the change but did not apply it";
/// The delay before rejected changes are first retried. The delay doubles up to twice
/// `UserSyncConfig::interval`.
const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The state that is stored in ZooKeeper for the next leader.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// See [`PlanOptions::owned_when_held`].
    owned_when_held: Option<OwnedCounts>,
}

impl UserSync {
    /// Syncs Admin with the source, and writes the audit record.
    pub async fn run_cycle(&self, term_state: &mut TermState, cycle: &Cycle) -> Result<Outcome> {
        let Cycle { lease, trigger, removals, .. } = cycle;
        let is_full_cycle = *trigger != Trigger::Change;
        let writer = self.admin.create_writer(lease);
        let origin = self.source.origin();
        let progress = &Progress::new(*trigger == Trigger::Request);
        // The timer stays reset unless this cycle succeeds with rejections.
        let mut retry_timer = mem::take(&mut term_state.retry_timer);
        let mut options = self.build_plan_options(term_state, *trigger, *removals);
        options.owned_when_held = lease.memo::<Memo>().await?.unwrap_or_default().owned_when_held;
        let snapshot_reader = self.create_snapshot_reader(&options);

        let previous_snapshot = term_state.snapshot.take().filter(|_| !is_full_cycle);
        let (desired_state, audit_details, mut snapshot) = match previous_snapshot {
            Some(cached_snapshot) => {
                let (desired_state, audit_details) =
                    self.read_desired_state(term_state, progress).await?;
                let snapshot = reuse_or_reload_snapshot(
                    &snapshot_reader,
                    &desired_state,
                    cached_snapshot,
                    &options,
                )
                .await?;
                (desired_state, audit_details, snapshot)
            }
            None => {
                term_state.source_reader = self.source.create_term_reader();
                self.read_source_and_admin(term_state, &snapshot_reader, progress).await?
            }
        };

        let mut results = ApplyResults::default();
        let mut attempt_count = 0;
        let mut outcome = loop {
            let plan_options = options;
            let apply_plan = async |mut plan: Plan<'_>, snapshot: &Snapshot| {
                self.store_hold(lease, &plan, &mut options).await?;
                plan.skip_rejected_changes(&results.rejections);
                if attempt_count == MAX_APPLY_ATTEMPTS {
                    for change in &plan.changes {
                        results.record_rejection(change, NOT_APPLIED_REASON.to_owned());
                    }
                    plan.skip_rejected_changes(&results.rejections);
                }
                if plan.changes.is_empty() {
                    return Ok(ControlFlow::Break(build_outcome(plan, &results)));
                }
                let (admin, batch_size) = (&self.admin, self.config.batch_size);
                let applier =
                    ChangeApplier { admin, writer, snapshot, origin, progress, batch_size };
                applier.apply_changes(&plan.changes, &mut results).await?;
                Ok(ControlFlow::Continue(build_created_user_rows(&plan, &results, origin)))
            };
            match plan_with_fresh_rows(
                &snapshot_reader,
                &desired_state,
                &mut snapshot,
                plan_options,
                apply_plan,
            )
            .await?
            {
                ControlFlow::Break(outcome) => break outcome,
                // With `created_rows` cached, Admin's list of user names verifies them without a
                // request per user.
                ControlFlow::Continue(created_rows) => snapshot.users.extend(created_rows),
            }
            attempt_count += 1;
            progress.start_step("Verifying");
            snapshot = snapshot_reader.read_snapshot(Some(snapshot)).await?;
        };

        term_state.hidden_counts.add_results(&results);
        if is_full_cycle || attempt_count > 0 {
            let hidden_counts = &term_state.hidden_counts;
            let audit_record =
                build_audit_record(origin, audit_details, &results, &snapshot, hidden_counts);
            match writer.write_audit_record(audit_record).await {
                Err(error) if attempt_count > 0 && outcome.changes.is_empty() => {
                    bail!("Admin rejected every change and the audit record: {error}")
                }
                Err(error) => {
                    outcome.warnings.push(format!("cannot write the audit record: {error}"));
                }
                Ok(()) => {}
            }
        }
        if !results.rejections.is_empty() {
            retry_timer.record_failure(INITIAL_RETRY_DELAY, self.config.interval * 2);
            term_state.retry_timer = retry_timer;
        }
        term_state.full_cycle_count += u32::from(is_full_cycle);
        snapshot.mark_users_cached();
        term_state.snapshot = Some(snapshot);
        Ok(outcome)
    }

    /// Stores the owned counts of `plan`'s hold in the memo and in `options`, before the plan's
    /// additions are applied. The counts are cleared after a plan that evaluated all removals and
    /// held none.
    async fn store_hold(
        &self,
        lease: &Lease,
        plan: &Plan<'_>,
        options: &mut PlanOptions<'_>,
    ) -> Result<()> {
        let has_evaluated_all_removals =
            !plan.is_source_empty && options.hides_rows == self.config.delete_config.is_some();
        let owned_when_held = plan.hold.as_ref().map(|hold| hold.owned_counts);
        if owned_when_held != options.owned_when_held
            && (plan.hold.is_some() || has_evaluated_all_removals)
        {
            lease.set_memo(&Memo { owned_when_held }).await?;
            options.owned_when_held = owned_when_held;
        }
        Ok(())
    }
}

/// The name and the expected row of each user that `plan` created and Admin did not reject.
fn build_created_user_rows(
    plan: &Plan,
    results: &ApplyResults,
    origin: SyncOrigin,
) -> Vec<(Box<str>, Row)> {
    let created_rows = plan.changes.iter().filter_map(|change| match *change {
        Change::Put { kind: ItemKind::User, name, entry, reason: PutReason::Create(_), .. }
            if !results.is_rejected(change) =>
        {
            Some((name.into(), Row::from_entry(origin, entry)))
        }
        _ => None,
    });
    created_rows.collect()
}

fn build_outcome(final_plan: Plan, results: &ApplyResults) -> Outcome {
    let mut warnings = final_plan.warnings();
    let skipped_items = final_plan.skipped.iter().filter(|item| !item.is_intentional);
    warnings.extend(skipped_items.map(ToString::to_string));
    Outcome {
        changes: results.counts.to_named_counts(),
        warnings,
        held: final_plan.hold.map(|hold| hold.summary),
        ..Outcome::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::Memo;

    #[test]
    fn a_memo_of_format_1_round_trips() {
        let fixture = include_str!("../../../tests/recorded/format-1/memo-usersync.json");
        let stored_json = serde_json::from_str::<Value>(fixture).unwrap()["value"].take();
        let memo: Memo = serde_json::from_value(stored_json.clone()).unwrap();
        assert_eq!(serde_json::to_value(memo).unwrap(), stored_json);
    }
}
