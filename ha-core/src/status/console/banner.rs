//! The banner at the top of the console: the overall severity, and what the operator should do.

use std::cmp::Reverse;

use ha_election::store::State;
use maud::{Markup, Render, html};

use super::page_model::PageModel;
use crate::operator::{MemberStatus, find_last_cycle};

/// The severity of a banner or detail. `Display` prints the name of the CSS class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    Warning,
    Critical,
}

impl Severity {
    /// The icon that conveys the severity without colour, for accessibility and for the page title.
    fn icon(self) -> char {
        match self {
            Self::Ok => '✓',
            Self::Warning => '!',
            Self::Critical => '✕',
        }
    }
}

pub(super) struct Banner {
    pub severity: Severity,
    pub headline: String,
    /// The detail messages, in descending order of severity.
    pub details: Vec<(Severity, String)>,
}

impl Banner {
    pub fn from_model(model: &PageModel) -> Self {
        let PageModel { status, member_list, .. } = model;
        let (severity, headline) = match member_list.leader() {
            Some(MemberStatus { id, state: State::Active, .. }) => {
                (Severity::Ok, format!("{id} is active"))
            }
            Some(MemberStatus { id, state: State::BecomingPassive, .. }) => {
                (Severity::Warning, format!("{id} is stepping down"))
            }
            Some(MemberStatus { id, .. }) => (Severity::Warning, format!("{id} is taking over")),
            None if model.is_disconnected() => {
                (Severity::Critical, format!("{} cannot determine the leader", status.id))
            }
            None if member_list.paused => (Severity::Warning, "Paused".into()),
            None => (Severity::Critical, "No instance is active".into()),
        };
        let mut banner = Self { severity, headline, details: Vec::new() };
        banner.add_work_details(model);
        if model.is_disconnected() || member_list.leader().is_none() && !member_list.paused {
            banner.add_detail(Severity::Warning, format!("{}: {}", status.id, status.reason));
        }
        if status.view.is_some() {
            banner.add_election_details(model);
        }
        banner
    }

    pub fn format_title(&self, model: &PageModel) -> String {
        format!("{} {} · {}", self.severity.icon(), self.headline, model.status.name)
    }

    fn add_work_details(&mut self, model: &PageModel) {
        let Some(leader) = model.member_list.leader() else { return };
        if leader.is_java || leader.state != State::Active {
            return;
        }
        let last_cycle = find_last_cycle(&model.member_list).map(|(_, cycle)| cycle);
        if model.status.stalled && model.is_local(leader) {
            self.add_leader_fault(
                "stalled",
                "Its cycle has made no progress for stall.timeout.ms; check its log, or restart it",
            );
        } else if last_cycle.is_some_and(|cycle| cycle.error.is_some()) {
            self.add_leader_fault("failing", "The last cycle failed; see its error below");
        } else if let Some(reason) = &leader.unready_reason
            && model.status.view.is_some()
            && !model.member_list.paused
        {
            self.add_leader_fault("unhealthy", format!("It is not ready, because {reason}"));
        }
        if let Some(held) = last_cycle.and_then(|cycle| cycle.held.as_ref()) {
            let detail = format!(
                "{} removals are held; review them with the plan command before you allow them",
                held.removals
            );
            self.add_detail(Severity::Warning, detail);
        }
    }

    fn add_election_details(&mut self, model: &PageModel) {
        let member_list = &model.member_list;
        if let Some(requester) = &member_list.paused_by {
            let detail =
                format!("The election was paused by {requester}; run hactl resume to continue");
            self.add_detail(Severity::Warning, detail);
        } else if member_list.leader().is_some() {
            self.add_standby_details(model.standbys());
        }
        for id in &member_list.absent_ids {
            let detail = format!("{id} is missing; check that it runs and can reach ZooKeeper");
            self.add_detail(Severity::Warning, detail);
        }
    }

    fn add_standby_details(&mut self, standbys: &[MemberStatus]) {
        let ready_standbys = standbys.iter().filter(|standby| standby.ready);
        let ready_ids: Vec<_> = ready_standbys.map(|standby| standby.id.as_str()).collect();
        let (severity, detail) = match ready_ids.as_slice() {
            [] => (Severity::Warning, "No standby is ready for a failover".into()),
            [id] => (Severity::Ok, format!("{id} is ready to take over")),
            ids => (Severity::Ok, format!("{} are ready to take over", ids.join(", "))),
        };
        self.add_detail(severity, detail);
        // A negative priority makes an instance ineligible on purpose, so it needs no warning.
        for standby in standbys.iter().filter(|standby| !standby.ready && standby.priority >= 0) {
            self.add_detail(Severity::Warning, format!("{} is not ready", standby.id));
        }
    }

    /// Appends `condition` to the headline, and adds `detail` as critical.
    fn add_leader_fault(&mut self, condition: &str, detail: impl Into<String>) {
        self.headline += &format!(", but {condition}");
        self.add_detail(Severity::Critical, detail);
    }

    /// Adds `detail`, and raises the banner's severity to at least `severity`.
    fn add_detail(&mut self, severity: Severity, detail: impl Into<String>) {
        self.severity = self.severity.max(severity);
        self.details.push((severity, detail.into()));
        self.details.sort_by_key(|(severity, _)| Reverse(*severity));
    }
}

impl Render for Banner {
    fn render(&self) -> Markup {
        html! {
            #banner role="status" {
                div class=(self.severity) {
                    span .icon aria-hidden="true" { (self.severity.icon()) }
                    div {
                        h1 { (self.headline) }
                        p { @for (_, detail) in &self.details { (detail) ". " } }
                    }
                }
            }
        }
    }
}
