//! Renders the console's cards for the members, the lease, the last cycle and the recent errors.

use std::cmp::Reverse;

use ha_election::store::State;
use maud::{Markup, html};

use super::page_model::PageModel;
use super::time::{format_millis, render_age};
use crate::job_status::JobStatus;
use crate::operator::{MemberStatus, find_last_cycle};
use crate::status::recent_errors::RecentError;

pub(super) fn render_members(model: &PageModel) -> Markup {
    html! {
        section #members {
            header {
                h2 { "Members" }
                @if model.accepts_commands && !model.is_disconnected() {
                    @if model.member_list.paused {
                        button data-command="resume" data-prompt="Resume the election?" {
                            "Resume"
                        }
                    } @else {
                        button data-command="pause"
                            data-prompt="Stop the work on all instances until the election is resumed?" {
                            "Pause"
                        }
                    }
                }
            }
            ul {
                @for member in &model.member_list.members { (render_member(model, member)) }
                @for id in &model.member_list.absent_ids {
                    li {
                        span .role.critical { "missing" }
                        div { b { (id) } small { "Configured, but not a member of the election" } }
                    }
                }
            }
            @if model.is_disconnected() {
                p .muted { "Other members are unknown while ZooKeeper is unreachable." }
            }
        }
    }
}

fn render_member(model: &PageModel, member: &MemberStatus) -> Markup {
    let (css_class, role) = match member.state {
        State::Active => ("ok", "active"),
        State::BecomingActive => ("warning", "starting"),
        State::BecomingPassive => ("warning", "stopping"),
        State::Passive if member.ready => ("info", "standby"),
        State::Passive => ("warning", "not ready"),
    };
    // The URL is untrusted: any client with write access to the znodes can set it.
    let is_http_url = |url: &&str| url.starts_with("http://") || url.starts_with("https://");
    let url = member.url.as_deref().filter(is_http_url);
    let can_take_over = member.state == State::Passive && member.ready && !member.is_java;
    let can_leader_step_down = model.member_list.leader().is_some_and(|leader| !leader.is_java);
    html! {
        li {
            span .role.(css_class) { (role) }
            div {
                @match url.filter(|_| !member.is_java && !model.is_local(member)) {
                    Some(url) => a href=(url) rel="noreferrer" { b { (member.id) } },
                    None => b { (member.id) },
                }
                @if model.is_local(member) { " " span .tag { "this instance" } }
                @if member.is_java { " " span .tag { "Java" } }
                small {
                    "for " (render_age(member.since, model.now))
                    @if let Some((_, address)) = url.and_then(|url| url.split_once("//")) {
                        " · " (address)
                    }
                    @if member.priority != 0 { " · priority " (member.priority) }
                    @if let Some(release) = &member.release {
                        @if !release.is_empty() { " · v" (release) }
                    }
                }
                @if let Some(reason) = &member.unready_reason { p { "Not ready, because " (reason) } }
                @if member.is_java { p .muted { "Ignores pause, priority and switchover" } }
            }
            @if model.accepts_commands && can_take_over && can_leader_step_down {
                button data-command="switchover" data-to=(member.id)
                    data-prompt={ "Transfer leadership to " (member.id) "?" } { "Switch over" }
            }
        }
    }
}

pub(super) fn render_lease(model: &PageModel) -> Markup {
    let term = model.status.view.as_ref().and_then(|view| view.open_term());
    let fencing_token = model.status.token.or(term.map(|term| term.token));
    html! {
        section #lease {
            h2 { "Lease" }
            @match model.member_list.leader() {
                _ if !model.is_ha_enabled => p .muted { "No lease is needed, because HA is off." },
                None if model.is_disconnected() => p .muted { "Not held by this instance." },
                None => p .muted { "Not held by any instance." },
                Some(leader) if leader.is_java => {
                    p .muted { "The leader " (leader.id) " is a Java daemon, which uses no lease." }
                }
                Some(leader) => {
                    @if let Some(remaining_time) = model.lease_remaining {
                        p .summary { (format_millis(remaining_time.as_millis())) " remaining" }
                        @if let Some(lease_ms) = term.map(|term| term.lease_ms) {
                            meter value=(remaining_time.as_millis()) max=(lease_ms)
                                low=(lease_ms / 2) optimum=(lease_ms)
                                aria-label="Remaining lease time" {}
                        }
                    } @else {
                        p .summary { "Held by " (leader.id) }
                        small { "The leader's console shows the remaining time" }
                    }
                    @if let Some(fencing_token) = fencing_token {
                        small { "Fencing token " (fencing_token) }
                    }
                }
            }
        }
    }
}

pub(super) fn render_last_cycle(model: &PageModel) -> Markup {
    let members = model.member_list.members.iter();
    let last_success = members.filter_map(|member| member.work_report.last_success).max();
    html! {
        section #cycle {
            h2 { "Last cycle" }
            @if let Some((member, cycle)) = find_last_cycle(&model.member_list) {
                p .summary.failed[cycle.error.is_some()] {
                    @if cycle.error.is_some() { "Failed " } @else { "Succeeded " }
                    @let duration = jiff::SignedDuration::from_millis(cycle.duration_ms as i64);
                    @let ended_at = cycle.started.checked_add(duration).unwrap_or(model.now);
                    (render_age(ended_at, model.now)) " ago"
                }
                small {
                    "on " (member.id) " · took " (format_millis(cycle.duration_ms))
                    " · trigger: " (cycle.trigger)
                }
                @if let Some(error) = &cycle.error {
                    p .note.critical { (error) }
                    @if let Some(last_success) = last_success {
                        small { "The last success was " (render_age(last_success, model.now)) " ago" }
                    }
                } @else {
                    p .changes {
                        @for (kind, count) in &cycle.changes {
                            span .tag { (kind.replace('_', " ")) ": " b { (count) } } " "
                        }
                        @if cycle.changes.is_empty() { span .tag { "no changes" } }
                    }
                }
                @if let Some(held) = &cycle.held { p .note.warning { (held) } }
                @for warning in &cycle.warnings { p .note { (warning) } }
            } @else if JobStatus::from_status(&model.status).is_some() {
                p .muted { "No current member has completed a cycle." }
            } @else {
                p .muted { "This service does not run cycles." }
            }
        }
    }
}

/// Renders this instance's recent errors and each peer's last error, newest first.
pub(super) fn render_errors(model: &PageModel) -> Markup {
    let local_errors = model.recent_errors.iter().map(|error| (&model.status.id, error.clone()));
    let peers = model.member_list.members.iter().filter(|member| !model.is_local(member));
    let peer_errors = peers.filter_map(|peer| {
        let error = peer.work_report.last_error.clone()?;
        Some((
            &peer.id,
            RecentError { message: error.message, last_occurred_at: error.at, count: 1 },
        ))
    });
    let mut errors: Vec<_> = local_errors.chain(peer_errors).collect();
    errors.sort_by_key(|(_, error)| Reverse(error.last_occurred_at));
    html! {
        section #errors {
            h2 { "Recent errors" }
            ul {
                @for (server_id, error) in &errors {
                    li {
                        div {
                            p { (error.message) }
                            small {
                                (render_age(error.last_occurred_at, model.now))
                                " ago on " (server_id)
                                @if error.count > 1 { " · " (error.count) " times" }
                            }
                        }
                    }
                }
            }
            @if errors.is_empty() {
                p .muted { "No errors on " (model.status.id) " since it started." }
            }
        }
    }
}
