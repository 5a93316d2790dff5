//! The record of each fault, and the tables and the result of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ha_tests::ResourceUsage;
use serde::{Deserialize, Serialize};

use crate::plan::{Step, TestMode};
use crate::subject::Subject;

pub const RECORDS_FILE_NAME: &str = "records.jsonl";

#[derive(Serialize, Deserialize)]
pub struct FaultRecord {
    pub mode: TestMode,
    #[serde(rename = "rig")]
    pub rig_label: String,
    #[serde(rename = "session")]
    pub session_timeout: Duration,
    #[serde(rename = "number")]
    pub step_number: usize,
    pub step: Step,
    /// The number of `hactl` commands that succeeded.
    pub command_count: usize,
    pub node_count: u64,
    pub scheduling_delay_ms: u64,
    pub elapsed: Duration,
    pub outcomes: Vec<ElectionOutcome>,
}

/// The effect of one fault on one election.
#[derive(Serialize, Deserialize)]
pub struct ElectionOutcome {
    pub subject: Subject,
    pub overlap: Option<String>,
    #[serde(rename = "stale_writes")]
    pub stale_write_count: usize,
    pub lost_change: Option<String>,
    #[serde(rename = "stuck")]
    pub stuck_reason: Option<String>,
    #[serde(rename = "demoted")]
    pub was_demoted: bool,
    /// Whether any instance's latch node was replaced.
    #[serde(rename = "requeued")]
    pub was_requeued: bool,
    pub gap_ms: Option<u64>,
    /// The time from the end of the fault until the election was stable.
    #[serde(rename = "recovery")]
    pub recovery_time: Duration,
    /// The combined resource usage of all guards and workers.
    pub usage: ResourceUsage,
    pub start_count: u32,
}

impl ElectionOutcome {
    pub fn new(subject: Subject, usage: ResourceUsage, start_count: u32) -> Self {
        Self {
            subject,
            overlap: None,
            stale_write_count: 0,
            lost_change: None,
            stuck_reason: None,
            was_demoted: false,
            was_requeued: false,
            gap_ms: None,
            recovery_time: Duration::ZERO,
            usage,
            start_count,
        }
    }

    pub fn describe_violations(&self) -> impl Iterator<Item = String> {
        let violations_by_kind = [
            ("OVERLAP", &self.overlap),
            ("LOST CHANGE", &self.lost_change),
            ("STUCK", &self.stuck_reason),
        ];
        violations_by_kind.into_iter().filter_map(|(kind, detail)| {
            detail.as_ref().map(|detail| format!("{kind} in {}: {detail}", self.subject))
        })
    }
}

/// Reads the fault records in `rig_directory`, the output directory of one rig.
pub fn read_records(rig_directory: &Path) -> Result<Vec<FaultRecord>> {
    let path = rig_directory.join(RECORDS_FILE_NAME);
    let records_jsonl =
        fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    let records = records_jsonl.lines().map(serde_json::from_str).collect::<Result<_, _>>();
    records.with_context(|| format!("cannot read {path:?}"))
}

pub fn read_runs(run_directories: &[PathBuf]) -> Result<Vec<FaultRecord>> {
    let mut records = Vec::new();
    for run_directory in run_directories {
        for entry in
            fs::read_dir(run_directory).with_context(|| format!("cannot read {run_directory:?}"))?
        {
            records.extend(read_records(&entry?.path())?);
        }
    }
    Ok(records)
}

type OutcomeRow<'a> = (&'a FaultRecord, &'a ElectionOutcome);

/// Prints `records` as Markdown tables. Returns true if `records` is not empty and contains no
/// violation.
pub fn print_report(records: &[FaultRecord]) -> bool {
    let rows = records
        .iter()
        .flat_map(|record| record.outcomes.iter().map(move |outcome| (record, outcome)));
    let rows: Vec<OutcomeRow> = rows.collect();
    let applicable_rows =
        rows.iter().filter(|(record, outcome)| record.step.fault.applies_to(outcome.subject));
    let applicable_rows: Vec<OutcomeRow> = applicable_rows.copied().collect();
    print_counts("Rig", &applicable_rows, |(record, _)| record.rig_label.clone());
    print_counts("Fault", &applicable_rows, |(record, _)| record.step.fault);
    print_gaps(&applicable_rows);

    let product_rows = rows.iter().filter(|(_, outcome)| outcome.subject != Subject::Curator);
    let mut failures = Vec::new();
    for (record, outcome) in product_rows.clone() {
        let is_unexpected_demotion =
            record.mode == TestMode::Restarts && (outcome.was_demoted || outcome.was_requeued);
        let demotion =
            is_unexpected_demotion.then(|| format!("DEMOTED OR REQUEUED in {}", outcome.subject));
        let FaultRecord { rig_label, step_number, step, .. } = record;
        let violations = outcome.describe_violations().chain(demotion);
        failures.extend(
            violations
                .map(|violation| format!("{rig_label}, #{step_number} ({step}): {violation}")),
        );
    }
    let soak_rows = product_rows.filter(|(record, _)| record.mode == TestMode::Soak).copied();
    for ((rig_label, subject), rows) in
        group_rows(soak_rows, |(record, outcome)| (&record.rig_label, outcome.subject))
    {
        failures.extend(find_growth(&format!("{rig_label}, {subject}"), &rows));
    }

    println!(
        "\n{} faults, with {} successful switchovers and pauses. The longest scheduling delay was {} ms.",
        records.len(),
        records.iter().map(|record| record.command_count).sum::<usize>(),
        records.iter().map(|record| record.scheduling_delay_ms).max().unwrap_or(0),
    );
    failures.iter().for_each(|failure| println!("FAILED: {failure}"));
    failures.is_empty() && !records.is_empty()
}

fn group_rows<'a, K: Ord>(
    rows: impl IntoIterator<Item = OutcomeRow<'a>>,
    get_key: impl Fn(OutcomeRow<'a>) -> K,
) -> BTreeMap<K, Vec<OutcomeRow<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| groups.entry(get_key(row)).or_default().push(row));
    groups
}

fn print_table_header(columns: &str) {
    println!("\n| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
}

fn print_counts<K: Ord + std::fmt::Display>(
    title: &str,
    rows: &[OutcomeRow],
    get_key: impl Fn(OutcomeRow) -> K,
) {
    print_table_header(&format!(
        "{title} | Subject | Faults | Demotions | Overlaps | Most stale writes | Lost changes | Stuck | Slowest recovery"
    ));
    for ((group_key, subject), rows) in
        group_rows(rows.iter().copied(), |row| (get_key(row), row.1.subject))
    {
        let iter_outcomes = || rows.iter().map(|(_, outcome)| outcome);
        let count_outcomes = |predicate: fn(&ElectionOutcome) -> bool| {
            iter_outcomes().filter(|outcome| predicate(outcome)).count()
        };
        println!(
            "| {group_key} | {subject} | {} | {} | {} | {} | {} | {} | {:.1} s |",
            rows.len(),
            count_outcomes(|outcome| outcome.was_demoted),
            count_outcomes(|outcome| outcome.overlap.is_some()),
            iter_outcomes().map(|outcome| outcome.stale_write_count).max().unwrap_or(0),
            count_outcomes(|outcome| outcome.lost_change.is_some()),
            count_outcomes(|outcome| outcome.stuck_reason.is_some()),
            iter_outcomes()
                .map(|outcome| outcome.recovery_time)
                .max()
                .unwrap_or_default()
                .as_secs_f64(),
        );
    }
}

/// Prints the takeover gaps for each fault and session timeout. UserSync is omitted: it writes only
/// when its file changes, so its gaps do not measure a takeover.
fn print_gaps(rows: &[OutcomeRow]) {
    let single_fault_rows = rows.iter().copied().filter(|(FaultRecord { step, .. }, outcome)| {
        let is_single_fault =
            step.is_full_duration && step.second_fault.is_none() && step.operator_command.is_none();
        is_single_fault && outcome.subject != Subject::Usersync && outcome.gap_ms.is_some()
    });
    let session_timeouts: BTreeSet<_> =
        rows.iter().map(|(record, _)| record.session_timeout).collect();
    let column_titles: String =
        session_timeouts.iter().map(|timeout| format!(" | Session {timeout:?}")).collect();
    print_table_header(&format!(
        "Seconds with no writer: median, longest (takeovers) | Subject{column_titles}"
    ));
    for ((fault, subject), rows) in
        group_rows(single_fault_rows, |(record, outcome)| (record.step.fault, outcome.subject))
    {
        let cells = session_timeouts.iter().map(|timeout| {
            let rows = rows.iter().filter(|(record, _)| record.session_timeout == *timeout);
            let gaps_ms: Vec<_> = rows.filter_map(|(_, outcome)| outcome.gap_ms).collect();
            let Some(&longest_gap_ms) = gaps_ms.iter().max() else { return " |".into() };
            let (gap_count, to_seconds) = (gaps_ms.len(), |ms| ms as f64 / 1000.);
            format!(
                " {:.2}, {:.2} ({gap_count}) |",
                to_seconds(compute_median(gaps_ms)),
                to_seconds(longest_gap_ms)
            )
        });
        println!("| {fault} | {subject} |{}", String::from_iter(cells));
    }
}

pub fn compute_median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

/// A value that must not grow by more than `allowed_percent` during a soak test.
struct SoakMetric {
    name: &'static str,
    read_value: fn(&OutcomeRow) -> u64,
    allowed_percent: u64,
}

/// Prints each metric's median for each quarter of `rows`, and describes the metrics that grew from
/// the second quarter to the last. The first quarter is the warm-up.
fn find_growth(title: &str, rows: &[OutcomeRow]) -> Vec<String> {
    let metrics = [
        SoakMetric {
            name: "memory in KiB",
            read_value: |(_, outcome)| outcome.usage.anonymous_bytes / 1024,
            allowed_percent: 5,
        },
        SoakMetric {
            name: "descriptors",
            read_value: |(_, outcome)| outcome.usage.descriptor_count,
            allowed_percent: 0,
        },
        SoakMetric {
            name: "threads",
            read_value: |(_, outcome)| outcome.usage.thread_count,
            allowed_percent: 0,
        },
        SoakMetric {
            name: "starts",
            read_value: |(_, outcome)| outcome.start_count.into(),
            allowed_percent: 0,
        },
        SoakMetric {
            name: "nodes",
            read_value: |(record, _)| record.node_count,
            allowed_percent: 0,
        },
    ];
    let elapsed_minutes = rows.last().map_or(0, |(record, _)| record.elapsed.as_secs() / 60);
    print_table_header(&format!(
        "{title}, {elapsed_minutes} minutes | First quarter | Second | Third | Last"
    ));
    let mut failures = Vec::new();
    for SoakMetric { name, read_value, allowed_percent } in metrics {
        let [first_median, second_median, third_median, last_median] =
            [0, 1, 2, 3].map(|quarter| {
                let rows = &rows[rows.len() * quarter / 4..rows.len() * (quarter + 1) / 4];
                compute_median(rows.iter().map(read_value).collect())
            });
        println!("| {name} | {first_median} | {second_median} | {third_median} | {last_median} |");
        if last_median * 100 > second_median * (100 + allowed_percent) {
            failures.push(format!("{title}: GROWTH of {name}"));
        }
    }
    failures
}
