//! The `plan` command: the read and plan steps of a cycle, without writes.

use anyhow::Result;
use ha_core::daemon::{Removals, Trigger};

use super::planning::plan_with_fresh_rows;
use super::term_state::TermState;
use super::user_sync::UserSync;
use crate::escaped_name::EscapedName;
use crate::plan::{Plan, UserExplanation};
use crate::progress::Progress;
use crate::report::Report;

impl UserSync {
    /// Reports the changes that `once` would make. If `user` is given, the report covers only that
    /// user, and explains why the user is or is not synced.
    pub async fn preview_cycle(&self, removals: Removals, user: Option<&str>) -> Result<Report> {
        let mut term_state = TermState::default();
        let options = self.build_plan_options(&term_state, Trigger::Request, removals);
        let snapshot_reader = self.create_snapshot_reader(&options);
        let progress = Progress::new(true);
        let (desired_state, _, mut snapshot) =
            self.read_source_and_admin(&mut term_state, &snapshot_reader, &progress).await?;
        let build_report = |plan: Plan| Report::new(plan, self.config.read_only_reason());
        let Some(user) = user else {
            return plan_with_fresh_rows(
                &snapshot_reader,
                &desired_state,
                &mut snapshot,
                options,
                async |plan, _| Ok(build_report(plan)),
            )
            .await;
        };
        plan_with_fresh_rows(
            &snapshot_reader,
            &desired_state,
            &mut snapshot,
            options,
            async |_, _| Ok(()),
        )
        .await?;

        // The explanation describes the user's rows even if the plan does not change them.
        let admin_names =
            UserExplanation::new(user, &desired_state, &snapshot, &options).admin_names;
        let row_indexes =
            admin_names.iter().filter_map(|name| snapshot.users.get_index_of(&**name)).collect();
        snapshot_reader.refresh_users(&mut snapshot.users, row_indexes).await?;

        let explanation = UserExplanation::new(user, &desired_state, &snapshot, &options);
        let mut plan = Plan::new(&desired_state, &snapshot, &options);
        plan.retain_users(&admin_names);
        let mut report = build_report(plan);
        if !explanation.is_in_source {
            report.explanation.push(format!("The source returns no user {}", EscapedName(user)));
            report.explanation.extend(self.source.explain_missing_user(user).await?);
        }
        report.explanation.extend(explanation.lines);
        Ok(report)
    }
}
