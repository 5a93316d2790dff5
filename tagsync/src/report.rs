//! The output of the `plan` command.

use std::fmt;

use ha_core::daemon::PlanReport;
use ranger_client::tags::{CompactMap, Element, Resource};
use serde::Serialize;

use crate::change::{Change, ResourceKey};
use crate::plan::{ChangeKind, Plan};

/// The planned changes of all sources.
pub type Report = PlanReport<ReportRow>;

/// Appends the changes, held removals and warnings of one source's `plan` to `report`.
pub fn add_plan(report: &mut Report, source_name: &'static str, plan: Plan) {
    for change in plan.changes {
        let row = ReportRow::new(source_name, change);
        report.add_change(row.action.counter_name(), row);
    }
    if let Some(held) = plan.held {
        let rows = held.removals.into_iter().map(|change| ReportRow::new(source_name, change));
        report.held.extend(rows);
        report.notes.push(held.summary.note());
    }
    report.notes.extend(plan.warnings);
}

/// The planned change of one resource.
#[derive(Serialize)]
pub struct ReportRow {
    source: &'static str,
    action: ChangeKind,
    service: Box<str>,
    guid: Box<str>,
    elements: CompactMap<Element>,
    /// The previous service and elements, if the resource is renamed or moved.
    #[serde(rename = "was", skip_serializing_if = "Option::is_none")]
    previous_name: Option<String>,
    tags_added: Vec<String>,
    tags_removed: Vec<String>,
    #[serde(skip)]
    display_name: String,
}

impl ReportRow {
    fn new(source_name: &'static str, change: Change) -> Self {
        let empty_row = Resource::default();
        let current_row = change.current_row.as_deref();
        let renamed_row = current_row.filter(|row| ResourceKey::from_resource(row) != change.key());
        let baseline_row = current_row.unwrap_or(&empty_row);
        Self {
            source: source_name,
            action: ChangeKind::from_change(&change),
            previous_name: renamed_row.map(ToString::to_string),
            tags_added: change.find_added_tags(baseline_row).map(ToString::to_string).collect(),
            tags_removed: change.find_removed_tags(baseline_row).map(ToString::to_string).collect(),
            display_name: change.resource.to_string(),
            service: change.resource.service,
            guid: change.resource.guid,
            elements: change.resource.elements,
        }
    }
}

impl fmt::Display for ReportRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<5} {:<6} {}", self.source, self.action.as_str(), self.display_name)?;
        if let Some(previous_name) = &self.previous_name {
            write!(f, " (was {previous_name})")?;
        }
        self.tags_added.iter().try_for_each(|tag| write!(f, "  +{tag}"))?;
        self.tags_removed.iter().try_for_each(|tag| write!(f, "  -{tag}"))
    }
}
