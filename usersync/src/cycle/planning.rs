//! Planning against a snapshot whose user rows may come from a cache.

use anyhow::Result;

use crate::plan::{DesiredState, Plan, PlanOptions};
use crate::snapshot::{Snapshot, SnapshotReader};

/// Computes a plan that changes no cached user row, and returns the result of `use_plan` for it.
///
/// While the plan changes cached rows, this reads those rows from Admin into `snapshot` and plans
/// again. The plan borrows `snapshot`, so it is passed to `use_plan` instead of being returned.
pub async fn plan_with_fresh_rows<T>(
    snapshot_reader: &SnapshotReader<'_>,
    desired_state: &DesiredState,
    snapshot: &mut Snapshot,
    options: PlanOptions<'_>,
    use_plan: impl AsyncFnOnce(Plan<'_>, &Snapshot) -> Result<T>,
) -> Result<T> {
    loop {
        let plan = Plan::new(desired_state, snapshot, &options);
        let cached_indexes = plan.find_cached_changed_users(snapshot);
        if cached_indexes.is_empty() {
            return use_plan(plan, snapshot).await;
        }
        snapshot_reader.refresh_users(&mut snapshot.users, cached_indexes).await?;
    }
}

/// Returns `previous_snapshot` if the plan against it is small, and Admin has none of the users
/// that the plan creates. Otherwise reads Admin again, with `previous_snapshot` as the cache.
///
/// The read that verifies a small plan also detects any other change in Admin.
pub async fn reuse_or_reload_snapshot(
    snapshot_reader: &SnapshotReader<'_>,
    desired_state: &DesiredState,
    previous_snapshot: Snapshot,
    options: &PlanOptions<'_>,
) -> Result<Snapshot> {
    let created_users =
        Plan::new(desired_state, &previous_snapshot, options).list_created_users_if_small();
    if let Some(created_users) = created_users
        && !snapshot_reader.has_any_user(created_users).await?
    {
        return Ok(previous_snapshot);
    }
    Ok(snapshot_reader.read_snapshot(Some(previous_snapshot)).await?)
}
