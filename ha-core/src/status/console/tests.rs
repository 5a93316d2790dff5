//! Tests of the console's banner, HTML escaping, duration format and time axis.

use ha_election::Status;
use ha_election::store::{
    Cause, History, Member, Node, Pause, SessionId, State, Term, TermEnd, View,
};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;

use super::banner::{Banner, Severity};
use super::page_model::PageModel;
use super::render_page;
use super::terms::TimeAxis;
use super::time::{format_millis, render_age};
use crate::cycle_report::{CycleError, CycleReport, CycleStatus, Held};
use crate::status::recent_errors::RecentError;

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);
const HEALTHY_BANNER: &str = "id1 is active. id2 is ready to take over";

fn subtract_from_now(offset_seconds: i64) -> Timestamp {
    NOW - SignedDuration::from_secs(offset_seconds)
}

fn build_node<T>(owner: i64, value: T) -> Node<T> {
    Node { name: String::new(), owner: SessionId(owner), version: 0, zxid: 0, created: NOW, value }
}

/// `id1` has been the leader for one minute, and `id2` is a ready standby.
fn build_healthy_view() -> View {
    let build_member = |owner, state| {
        let since = subtract_from_now(60);
        build_node(owner, Member { id: format!("id{owner}"), state, since, ..Member::default() })
    };
    View {
        queue: vec![build_node(1, "id1".into()), build_node(2, "id2".into())],
        info: Some(build_node(1, String::new())),
        members: vec![build_member(1, State::Active), build_member(2, State::Passive)],
        ..View::default()
    }
}

/// Builds the model of the console of `id2`.
fn build_model(view: Option<View>) -> PageModel {
    let mut status = Status::default();
    status.id = "id2".into();
    status.reason = "Waiting".into();
    status.session = Some(SessionId(2));
    status.view = view.map(Into::into);
    PageModel::new(status, true, &["id1".into(), "id2".into()], NOW)
}

/// Returns the banner's severity, and its headline joined with its details.
fn summarize_banner(model: &PageModel) -> (Severity, String) {
    let Banner { severity, headline, details } = Banner::from_model(model);
    (severity, details.iter().fold(headline, |text, (_, detail)| format!("{text}. {detail}")))
}

/// Applies `modify_view` to the healthy view, and asserts that the banner has `severity` and
/// `expected_text`.
#[track_caller]
fn assert_banner(modify_view: impl FnOnce(&mut View), severity: Severity, expected_text: &str) {
    let mut view = build_healthy_view();
    modify_view(&mut view);
    assert_eq!(summarize_banner(&build_model(Some(view))), (severity, expected_text.into()));
}

fn set_last_cycle(view: &mut View, member_index: usize, report: CycleReport) {
    view.members[member_index].value.work_report =
        Some(serde_json::json!(CycleStatus { last_cycle: Some(report), ..CycleStatus::default() }));
}

fn build_failed_report(started: Timestamp) -> CycleReport {
    CycleReport { started, error: Some("timeout".into()), ..CycleReport::default() }
}

#[test]
fn banner_is_ok_only_with_a_leader_and_a_ready_standby() {
    assert_banner(|_| (), Severity::Ok, HEALTHY_BANNER);
    assert_banner(
        |view| {
            view.members.pop();
            view.queue.pop();
        },
        Severity::Warning,
        "id1 is active. No standby is ready for a failover. id2 is missing; check that it runs \
         and can reach ZooKeeper",
    );
    assert_banner(
        |view| view.members[1].value.unready_reason = Some("its check fails".into()),
        Severity::Warning,
        "id1 is active. No standby is ready for a failover. id2 is not ready",
    );
    assert_banner(
        |view| view.members[0].value.state = State::BecomingPassive,
        Severity::Warning,
        "id1 is stepping down. id2 is ready to take over",
    );
    // A leader without a member node is a Java peer.
    assert_banner(|view| _ = view.members.remove(0), Severity::Ok, HEALTHY_BANNER);
}

#[test]
fn missing_leader_is_critical_unless_the_election_is_paused() {
    let demote_leader = |view: &mut View| {
        view.info = None;
        view.members[0].value.state = State::Passive;
    };
    assert_banner(demote_leader, Severity::Critical, "No instance is active. id2: Waiting");
    assert_banner(
        |view| {
            demote_leader(view);
            view.pause = Some(build_node(0, Pause { paused_by: "root".into() }));
        },
        Severity::Warning,
        "Paused. The election was paused by root; run hactl resume to continue",
    );
}

#[test]
fn standby_shows_the_leaders_faults_and_held_removals() {
    let build_expected_text = |detail| format!("id1 is active{detail}. id2 is ready to take over");
    assert_banner(
        |view| set_last_cycle(view, 0, build_failed_report(subtract_from_now(5))),
        Severity::Critical,
        &build_expected_text(", but failing. The last cycle failed; see its error below"),
    );
    let held = Some(Held { removals: 150, ..Held::default() });
    assert_banner(
        |view| set_last_cycle(view, 0, CycleReport { held, ..CycleReport::default() }),
        Severity::Warning,
        &build_expected_text(
            ". 150 removals are held; review them with the plan command before you allow them",
        ),
    );
    assert_banner(
        |view| view.members[0].value.unready_reason = Some("its check fails".into()),
        Severity::Critical,
        &build_expected_text(", but unhealthy. It is not ready, because its check fails"),
    );
}

#[test]
fn success_in_the_current_term_overrides_a_failure_with_a_future_timestamp() {
    let add_cycles = |view: &mut View| {
        let success_report =
            CycleReport { started: subtract_from_now(50), ..CycleReport::default() };
        set_last_cycle(view, 0, success_report);
        set_last_cycle(view, 1, build_failed_report(subtract_from_now(-600)));
    };
    assert_banner(add_cycles, Severity::Ok, HEALTHY_BANNER);
}

#[test]
fn banner_without_a_view_reports_only_the_local_status() {
    assert_eq!(
        summarize_banner(&build_model(None)),
        (Severity::Critical, "id2 cannot determine the leader. id2: Waiting".into())
    );
    let mut status = build_model(None).status;
    status.state = State::Active;
    let summarize_status = |status: &Status, is_ha_enabled| {
        summarize_banner(&PageModel::new(status.clone(), is_ha_enabled, &[], NOW))
    };
    assert_eq!(
        summarize_status(&status, true),
        (Severity::Warning, "id2 is active. id2: Waiting".into())
    );
    assert_eq!(summarize_status(&status, false), (Severity::Ok, "id2 is active".into()));
    status.stalled = true;
    let expected_text = "id2 is active, but stalled. Its cycle has made no progress for \
                    stall.timeout.ms; check its log, or restart it";
    assert_eq!(summarize_status(&status, false), (Severity::Critical, expected_text.into()));
}

#[test]
fn znode_content_is_html_escaped() {
    const MARKUP: &str = r#""><i onclick=x>"#;
    let mut view = build_healthy_view();
    for Node { value: member, .. } in &mut view.members {
        member.id = MARKUP.into();
        member.release = MARKUP.into();
        member.url = "javascript://%0ax".into();
        let last_cycle = Some(CycleReport {
            started: Timestamp::MAX,
            duration_ms: u64::MAX,
            changes: [(MARKUP.into(), 1)].into(),
            held: Some(Held { command: MARKUP.into(), ..Held::default() }),
            warnings: vec![MARKUP.into()],
            ..CycleReport::default()
        });
        let last_error = Some(CycleError { at: Timestamp::MIN, message: MARKUP.into() });
        member.work_report =
            Some(serde_json::json!(CycleStatus { last_cycle, last_error, last_success: None }));
    }
    let term = Term {
        token: 1,
        id: MARKUP.into(),
        session: SessionId(1),
        lease_ms: 0,
        started: Timestamp::MAX,
        ended: Some(TermEnd { cause: Cause::Unknown, at: Some(Timestamp::MIN), drained: true }),
    };
    view.history = Some(build_node(0, History { terms: vec![term.clone(), term] }));
    view.pause = Some(build_node(0, Pause { paused_by: MARKUP.into() }));
    let recent_errors =
        vec![RecentError { message: MARKUP.into(), last_occurred_at: NOW, count: 2 }];
    let model = PageModel { recent_errors, accepts_commands: true, ..build_model(Some(view)) };
    let page = render_page(&model, "nonce").into_string();
    assert!(page.contains("&quot;&gt;&lt;i onclick=x&gt;"), "{page}");
    assert!(!page.contains("<i ") && !page.contains("javascript:"), "{page}");
}

#[test]
fn durations_are_formatted_in_a_single_unit() {
    let durations = [-3, 14, 2500, 90_000, 150_000, 7_200_000, 259_200_000].map(format_millis);
    assert_eq!(durations, ["-3 ms", "14 ms", "2.5 s", "90 s", "2 min", "2 h", "3 days"]);
    assert!(render_age(subtract_from_now(-30), NOW).into_string().contains(">0 s<"));
}

proptest! {
    #[test]
    fn axis_is_monotonic_and_its_ticks_do_not_overlap(
        range_seconds in (0..30u32).prop_map(|exponent| 1i64 << exponent),
        age_seconds in -1000..2_000_000i64,
    ) {
        let axis = TimeAxis::new(subtract_from_now(range_seconds), NOW);
        let earlier_position = axis.scale_timestamp(subtract_from_now(age_seconds + 1));
        let later_position = axis.scale_timestamp(subtract_from_now(age_seconds));
        prop_assert!(
            0.0 <= earlier_position && earlier_position <= later_position && later_position <= 100.0
        );
        let ticks = axis.select_ticks();
        prop_assert!(!ticks.is_empty());
        prop_assert!(ticks.windows(2).all(|pair| pair[0].position - pair[1].position > 15.0));
    }
}
