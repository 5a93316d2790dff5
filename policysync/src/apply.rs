//! Sends the writes of a plan to the target Admin.

use std::collections::{BTreeMap, HashSet};

use ranger_client::batches::{BatchLimits, BatchResult, dispatch_batches};
use ranger_client::policies::Zone;
use ranger_client::{Admin, Error, Writer};

use crate::plan::{PlanStep, StepSubject, Write};

/// The number of policy writes in flight. Admin's cost per policy is the same for single writes as
/// for its import API, so this concurrency makes an initial copy faster than an import.
const POLICY_WRITE_CONCURRENCY: usize = 4;

/// Applies steps, and accumulates the results of one cycle.
pub struct StepApplier<'a> {
    admin: &'a Admin,
    writer: Writer<'a>,
    /// The subjects that are missing or whose write failed. Steps that depend on them are skipped.
    pub failed_subjects: HashSet<StepSubject>,
    /// The number of successful writes, by [`Write::counter_name`].
    pub change_counts: BTreeMap<String, u64>,
    /// One message per step that was rejected, or skipped because of a failed dependency.
    pub failures: Vec<String>,
    /// One message per update of an existing object that widened access.
    pub widening_warnings: Vec<String>,
}

/// The reason why one write was not applied. Unlike an [`Error`], it does not abort the cycle.
struct WriteRejection(String);

impl<'a> StepApplier<'a> {
    /// Creates an applier for the target `admin`. `writer` must belong to `admin`.
    pub fn new(admin: &'a Admin, writer: Writer<'a>) -> Self {
        Self {
            admin,
            writer,
            failed_subjects: HashSet::new(),
            change_counts: BTreeMap::new(),
            failures: Vec::new(),
            widening_warnings: Vec::new(),
        }
    }

    /// Applies `steps` in order, except that the policy writes of one stage run concurrently.
    /// Returns the number of successful writes.
    pub async fn apply_steps(&mut self, steps: &[PlanStep]) -> Result<usize, Error> {
        let can_run_concurrently = |step: &PlanStep, next_step: &PlanStep| {
            step.stage == next_step.stage && matches!(step.subject, StepSubject::Policy { .. })
        };
        let mut applied_count = 0;
        for step_group in steps.chunk_by(can_run_concurrently) {
            let ready_steps = self.skip_blocked_steps(step_group);
            let mut limits = BatchLimits::new_unbatched(POLICY_WRITE_CONCURRENCY);
            let send_batch = async |batch: &[&PlanStep]| self.send_step(batch[0]).await;
            let batch_results = dispatch_batches(&ready_steps, &mut limits, send_batch).await?;
            for BatchResult { range, mut rejection } in batch_results {
                let step = ready_steps[range.start];
                // Concurrent writes that create the same user can conflict, so retry sequentially.
                if rejection.is_some() && ready_steps.len() > 1 {
                    rejection = self.send_step(step).await?;
                }
                match rejection {
                    Some(WriteRejection(reason)) => self.record_failure(step, &reason),
                    None => {
                        self.record_success(step);
                        applied_count += 1;
                    }
                }
            }
        }
        Ok(applied_count)
    }

    /// Returns the `steps` whose subject and dependencies are not in `failed_subjects`, and records
    /// a failure for each step with a failed dependency.
    fn skip_blocked_steps<'s>(&mut self, steps: &'s [PlanStep]) -> Vec<&'s PlanStep> {
        let mut ready_steps = Vec::new();
        for step in steps {
            if self.failed_subjects.contains(&step.subject) {
                continue;
            }
            match step.dependencies.iter().find(|subject| self.failed_subjects.contains(subject)) {
                Some(dependency) => {
                    let reason = format!("it depends on {dependency}, which could not be synced");
                    self.record_failure(step, &reason);
                }
                None => ready_steps.push(step),
            }
        }
        ready_steps
    }

    fn record_failure(&mut self, step: &PlanStep, reason: &str) {
        self.failures.push(format!("Cannot {} {}: {reason}", step.write.action(), step.subject));
        self.failed_subjects.insert(step.subject.clone());
    }

    fn record_success(&mut self, step: &PlanStep) {
        *self.change_counts.entry(step.write.counter_name().to_owned()).or_default() += 1;
        let widening_lines = step.diff.iter().filter(|line| line.effect.widens);
        let summary = Vec::from_iter(widening_lines.map(|line| line.text.as_str())).join("; ");
        if !summary.is_empty() && !matches!(step.write.action(), "create" | "delete") {
            self.widening_warnings.push(format!("The merge widened {}: {summary}", step.subject));
        }
    }

    /// Sends the write of `step`, and logs its diff if it succeeds.
    async fn send_step(&self, step: &PlanStep) -> Result<Option<WriteRejection>, Error> {
        let rejection = match self.send_write(&step.write).await {
            Err(Error::Rejected { status, reason, .. }) => {
                Some(WriteRejection(format!("the target rejected it ({status}: {reason})")))
            }
            result => result?,
        };
        if rejection.is_none() {
            let diff_texts = Vec::from_iter(step.diff.iter().map(|line| line.text.trim_start()));
            let action = step.write.action();
            tracing::info!("This cycle {action}d {}: {}", step.subject, diff_texts.join("; "));
        }
        Ok(rejection)
    }

    async fn send_write(&self, write: &Write) -> Result<Option<WriteRejection>, Error> {
        match write {
            Write::CreatePolicy(policy) => self.writer.create_policy(policy).await?,
            Write::ReplacePolicy(policy) => self.writer.update_policy(policy).await?,
            Write::MergePolicy(policy) => {
                // Admin has no conditional write, and the snapshot may be minutes old.
                if self.admin.fetch_policy(policy.id).await?.version != policy.version {
                    let reason =
                        "it was modified concurrently at the target; the next cycle will merge it";
                    return Ok(Some(WriteRejection(reason.into())));
                }
                self.writer.update_policy(policy).await?;
            }
            Write::DeletePolicy(id) => self.writer.delete_policy(*id).await?,
            Write::CreateRole(role) | Write::UpdateRole(role) => {
                self.writer.save_role(role).await?
            }
            Write::CreateZone(zone) | Write::UpdateZone(zone) => self.save_zone(zone).await?,
        }
        Ok(None)
    }

    /// Creates the missing users and groups of `zone`, and then saves it. Admin creates missing
    /// principals for a policy or a role, but not for a zone.
    async fn save_zone(&self, zone: &Zone) -> Result<(), Error> {
        let mut missing_groups = &zone.admin_user_groups | &zone.audit_user_groups;
        if !missing_groups.is_empty() {
            self.admin.for_each_group(|group| _ = missing_groups.remove(&group.name)).await?;
        }
        for group_name in &missing_groups {
            self.writer.create_group(group_name).await?;
        }
        for user_name in zone.admin_users.union(&zone.audit_users) {
            self.writer.ensure_user(user_name).await?;
        }
        self.writer.save_zone(zone).await
    }
}
