//! Computes the writes to the target and their order, without I/O.

mod describe;
mod identifiers;
mod matching;
mod merge;
mod policies;
mod result;
mod roles;
mod rules;
mod step;
#[cfg(test)]
mod tests;
mod zones;

use ha_core::daemon::Removals;

use self::policies::ServicePlanner;
pub use self::result::Plan;
pub use self::step::{AccessEffect, DiffLine, PlanStep, StepSubject, Write};
use crate::config::SyncMethod;
use crate::routes::Routes;
use crate::snapshot::Snapshot;

/// Computes the plan that updates the target's `current_state` from `desired_state`, which is the
/// source's state with the target's names.
pub fn compute_plan(
    routes: &Routes,
    desired_state: &Snapshot,
    current_state: &Snapshot,
    method: SyncMethod,
    removals: Removals,
) -> Plan {
    let mut plan = Plan {
        failures: routes.failures.clone(),
        conflicts: routes.conflicts.clone(),
        ..Plan::default()
    };
    let mut mirrored_services = Vec::new();
    for (route_index, route) in routes.resolved.iter().enumerate() {
        let planner = ServicePlanner {
            desired_policies: &desired_state.policies[route_index],
            current_policies: &current_state.policies[route_index],
            desired_zones: &desired_state.zones,
            current_zones: &current_state.zones,
            method: match method {
                SyncMethod::Mirror if !route.is_explicit => SyncMethod::Override,
                method => method,
            },
            removals,
        };
        // Admin also returns an empty list if it fails to load the policies.
        if planner.desired_policies.is_empty() {
            if !planner.current_policies.is_empty() {
                plan.notes.push(format!(
                    "The source lists no policies of {}, so {} is left unchanged",
                    route.source.name, route.target.name
                ));
            }
            continue;
        }
        let is_mirrored = planner.add_policy_steps(&mut plan);
        if is_mirrored {
            mirrored_services.push(route.target.name.as_str());
        }
    }
    zones::add_zone_steps(&mut plan, desired_state, current_state, method, &mirrored_services);
    roles::add_role_steps(&mut plan, desired_state, current_state, method);
    plan.steps.sort_by_key(|step| step.stage);
    plan
}
