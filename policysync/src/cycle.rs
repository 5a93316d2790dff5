//! One cycle: read the source and the target, compute the plan, and apply it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::try_join;
use ha_core::daemon::{Cycle, Outcome, Removals, Trigger};
use ha_core::{Settings, SettingsError};
use ranger_client::Admin;

use crate::apply::StepApplier;
use crate::config::{ReplicationConfig, SyncMethod, TARGET_PROFILE};
use crate::plan::{Plan, compute_plan};
use crate::routes::{Route, Routes};
use crate::snapshot::{SOURCE_ERROR_CONTEXT, Snapshot, TARGET_ERROR_CONTEXT};
use crate::source::{Source, create_source};

/// The lifetime of a [`NoChangeCache`]. The lifetime is limited because a busy Admin can list
/// policies from a cache that is older than the reported policy version.
const NO_CHANGE_CACHE_TTL: Duration = Duration::from_secs(600);

/// The maximum number of plans per cycle. The prerequisite steps succeed in one attempt, unless
/// another client reverts them at the target.
const MAX_PLAN_ATTEMPTS: usize = 3;

/// Copies the source's policies to the target.
pub struct Replicator {
    pub config: ReplicationConfig,
    pub source: Box<dyn Source>,
    pub target: Admin,
    /// The number of policies in the last read of the source.
    pub source_policy_count: Cell<usize>,
}

/// The state of the source and the target. The policy versions in `routes` represent the policies.
/// Roles and zones have no such version, so every cycle reads them.
#[derive(Clone, PartialEq)]
struct ReplicationMetadata {
    routes: Routes,
    source: Snapshot,
    target: Snapshot,
}

/// The outcome of the last cycle, if that cycle had nothing to write. While `metadata` is
/// unchanged, a cycle returns `outcome` without listing any policies.
pub struct NoChangeCache {
    metadata: ReplicationMetadata,
    outcome: Outcome,
    created_at: Instant,
}

impl Replicator {
    /// Reads the settings. Opens no connection.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            source: create_source(settings)?,
            target: Admin::new(settings, TARGET_PROFILE)?,
            config: ReplicationConfig::from_settings(settings)?,
            source_policy_count: Cell::default(),
        })
    }

    /// Reads the services of the source and the target, and resolves the configured service pairs.
    pub async fn read_routes(&self) -> Result<Routes> {
        let (source_services, target_services) = try_join!(
            async { self.source.read_services().await.context(SOURCE_ERROR_CONTEXT) },
            async { self.target.fetch_services().await.context(TARGET_ERROR_CONTEXT) },
        )?;
        Ok(Routes::from_services(&self.config.service_pairs, &source_services, &target_services))
    }

    /// Reads the source and the target, and returns the plan without applying it.
    pub async fn preview_cycle(&self, removals: Removals) -> Result<Plan> {
        let metadata = self.read_metadata().await?;
        let (desired_state, current_state) = self.read_snapshots(&metadata).await?;
        Ok(build_plan(&self.config, &metadata.routes, &desired_state, &current_state, removals))
    }

    /// Runs one cycle. `cache` is the value that the previous cycle of this term stored.
    pub async fn run_cycle(
        &self,
        cache: &mut Option<NoChangeCache>,
        cycle: &Cycle,
    ) -> Result<Outcome> {
        let metadata = self.read_metadata().await?;
        if let Some(cache_entry) = cache
            && cache_entry.metadata == metadata
            && cache_entry.created_at.elapsed() <= NO_CHANGE_CACHE_TTL
            && cycle.trigger != Trigger::Request
        {
            return Ok(cache_entry.outcome.clone());
        }
        *cache = None;

        let (desired_state, current_state) = self.read_snapshots(&metadata).await?;
        let mut applier = StepApplier::new(&self.target, self.target.create_writer(&cycle.lease));
        let plan = self
            .plan_and_apply(
                &mut applier,
                &metadata.routes,
                &desired_state,
                current_state,
                cycle.removals,
            )
            .await?;
        let is_unchanged = plan.steps.is_empty() && applier.change_counts.is_empty();
        let outcome = self.build_outcome(plan, applier);
        if is_unchanged && metadata.routes.resolved.iter().all(has_policy_versions) {
            let created_at = Instant::now();
            *cache = Some(NoChangeCache { metadata, outcome: outcome.clone(), created_at });
        }
        Ok(outcome)
    }

    async fn read_metadata(&self) -> Result<ReplicationMetadata> {
        let routes = self.read_routes().await?;
        let (source, target) =
            try_join!(Snapshot::read_source(&*self.source), Snapshot::read_target(&self.target))?;
        Ok(ReplicationMetadata { routes, source, target })
    }

    /// Reads the policies of the source and the target. Returns the desired and the current state
    /// of the target.
    async fn read_snapshots(&self, metadata: &ReplicationMetadata) -> Result<(Snapshot, Snapshot)> {
        let routes = &metadata.routes.resolved;
        let (source_snapshot, target_snapshot) = try_join!(
            metadata.source.clone().load_source_policies(&*self.source, routes),
            metadata.target.clone().load_target_policies(&self.target, routes),
        )?;
        self.source_policy_count.set(source_snapshot.policies.iter().map(Vec::len).sum());
        Ok((source_snapshot.into_desired_state(routes, &self.config.mapping), target_snapshot))
    }

    /// Applies the prerequisite steps, and plans again from a new read of the target if they wrote
    /// anything. Then applies the remaining steps, and returns the last plan.
    async fn plan_and_apply(
        &self,
        applier: &mut StepApplier<'_>,
        routes: &Routes,
        desired_state: &Snapshot,
        mut current_state: Snapshot,
        removals: Removals,
    ) -> Result<Plan> {
        let mut prerequisite_subjects = Vec::new();
        for _ in 0..MAX_PLAN_ATTEMPTS {
            let plan = build_plan(&self.config, routes, desired_state, &current_state, removals);
            let prerequisite_count =
                plan.steps.partition_point(|step| step.stage.is_prerequisite());
            let (prerequisites, remaining_steps) = plan.steps.split_at(prerequisite_count);
            applier.failed_subjects.extend(plan.missing_dependencies.iter().cloned());
            let applied_count = applier.apply_steps(prerequisites).await?;
            if applied_count == 0 {
                applier.apply_steps(remaining_steps).await?;
                return Ok(plan);
            }
            prerequisite_subjects =
                prerequisites.iter().map(|step| step.subject.to_string()).collect();
            let target_snapshot = Snapshot::read_target(&self.target).await?;
            current_state =
                target_snapshot.load_target_policies(&self.target, &routes.resolved).await?;
        }
        bail!(
            "the target still needed writes to {} in attempt {MAX_PLAN_ATTEMPTS} of \
             {MAX_PLAN_ATTEMPTS}; check whether another client is modifying its roles or zones",
            prerequisite_subjects.join(", ")
        )
    }

    fn build_outcome(&self, plan: Plan, applier: StepApplier) -> Outcome {
        let mut warnings = match self.config.method {
            SyncMethod::Merge => applier.widening_warnings,
            SyncMethod::Override | SyncMethod::Mirror => Vec::new(),
        };
        warnings.extend(plan.notes);
        Outcome {
            changes: applier.change_counts,
            held: plan.held,
            warnings,
            alerts: plan.conflicts,
            failures: [plan.failures, applier.failures].concat(),
        }
    }
}

fn has_policy_versions(route: &Route) -> bool {
    route.source.policy_version.is_some() && route.target.policy_version.is_some()
}

/// Computes the plan for both a cycle and the `plan` command, with a note for each unused mapping.
fn build_plan(
    config: &ReplicationConfig,
    routes: &Routes,
    desired_state: &Snapshot,
    current_state: &Snapshot,
    removals: Removals,
) -> Plan {
    let mut plan = compute_plan(routes, desired_state, current_state, config.method, removals);
    for level in config.mapping.find_unused_levels(desired_state.policies.iter().flatten()) {
        plan.notes
            .push(format!("No policy has the resource level {level:?}, so its mapping is unused"));
    }
    plan
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use futures_util::FutureExt;
    use ranger_client::policies::{Policy, Role, Service, Zone};
    use serde_json::{from_value, json};

    use super::*;
    use crate::config::SERVICES_KEY;

    /// Implements only the required methods of [`Source`].
    struct InMemorySource;

    fn build_service(name: &str) -> Service {
        Service { name: name.into(), kind: "hive".into(), ..Service::default() }
    }

    #[async_trait(?Send)]
    impl Source for InMemorySource {
        async fn read_services(&self) -> Result<Vec<Service>> {
            Ok(vec![build_service("prod")])
        }

        async fn read_roles(&self) -> Result<Vec<Role>> {
            Ok(vec![Role { name: "staff".into(), ..Role::default() }])
        }

        async fn read_zones(&self) -> Result<Vec<Zone>> {
            Ok(Vec::new())
        }

        async fn read_policies(&self, service: &str) -> Result<Vec<Policy>> {
            let items = json!([{"roles": ["staff"]}]);
            Ok(from_value(json!([{"name": "sales", "service": service, "policyItems": items}]))?)
        }
    }

    #[test]
    fn an_in_memory_source_provides_all_inputs_of_a_plan() {
        let source: &dyn Source = &InMemorySource;
        let settings = Settings::from_pairs([(SERVICES_KEY, "prod:dr")]);
        let config = ReplicationConfig::from_settings(&settings).unwrap();
        let plan_future = async {
            let source_services = source.read_services().await?;
            let routes = Routes::from_services(
                &config.service_pairs,
                &source_services,
                &[build_service("dr")],
            );
            let snapshot = Snapshot::read_source(source).await?;
            let snapshot = snapshot.load_source_policies(source, &routes.resolved).await?;
            let desired_state = snapshot.into_desired_state(&routes.resolved, &config.mapping);
            let current_state = Snapshot { policies: vec![Vec::new()], ..Snapshot::default() };
            anyhow::Ok(build_plan(
                &config,
                &routes,
                &desired_state,
                &current_state,
                Removals::Guarded,
            ))
        };
        let plan = plan_future.now_or_never().unwrap().unwrap();
        let subjects = Vec::from_iter(plan.steps.iter().map(|step| step.subject.to_string()));
        assert_eq!(subjects, [r#"role "staff""#, r#"policy "sales" of dr"#]);
    }
}
