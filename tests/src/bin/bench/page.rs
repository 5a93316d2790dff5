//! Formats the results as `docs/benchmarks.md`.

use procfs::{CpuInfo, Current, Meminfo};

use crate::samples::{Quantity, Samples, Unit};
use crate::suite::{Goal, Results, Row, Suite};

const INTRODUCTION: &str = "\
`make bench` runs every suite and writes this page. `make bench ARGS='failover'` reruns one suite, and
`ARGS=--large` adds the largest inputs. Rows that need Ranger are skipped unless these variables are
set:

| Variable | Meaning |
|---|---|
| `RANGER_ADMIN_URL`, `RANGER_ADMIN_PASSWORD` | A real, disposable Admin. **It is emptied.** |
| `RANGER_TARGET_ADMIN_URL` | A second one with the same password, for PolicySync. **It is emptied too.** |
| `RANGER_USERSYNC_HOME`, `RANGER_TAGSYNC_HOME` | The directories of Ranger's Java daemons |

Each row uses release builds on both sides, with every server on the same machine, over loopback.
Times are medians after a warm-up, with the number of runs in parentheses. The p99 of fewer than 100
runs is the maximum. Times differ between machines, so compare the ratios. Commands are timed from
start to exit. Memory is the resident memory of guard and worker together, with shared pages counted
once; peak memory is the worker's.";

pub fn format_page(sections: &[(&Suite, Option<Results>)]) -> anyhow::Result<String> {
    let mut page = format!(
        "# Benchmarks\n\n![How many times better than the peer](benchmarks.svg)\n\n\
         {INTRODUCTION}\n\nMachine: {}.\n",
        describe_machine()?
    );
    for (Suite { title, method, analysis, .. }, results) in sections {
        let Some(results) = results else {
            page += &format!("\n## {title}\n\nThis suite has not been run.\n");
            continue;
        };
        page += &format!(
            "\n## {title}\n\n{method}\n\nMeasured on {}.\n\n{}",
            results.date,
            format_table(results)
        );
        if !analysis.is_empty() {
            page += &format!("\n{analysis}\n");
        }
    }
    Ok(page)
}

fn describe_machine() -> anyhow::Result<String> {
    let (cpu_info, memory_gib) = (CpuInfo::current()?, Meminfo::current()?.mem_total >> 30);
    let kernel_version = procfs::KernelVersion::current()?;
    let cpu_model = cpu_info.model_name(0).unwrap_or("an unknown processor");
    let core_count = std::thread::available_parallelism()?;
    Ok(format!(
        "{core_count} cores of {cpu_model}, {memory_gib} GiB, Linux {}.{}",
        kernel_version.major, kernel_version.minor
    ))
}

pub fn format_table(results: &Results) -> String {
    let mut lines: Vec<String> = results.rows.iter().map(format_row).collect();
    if !lines.is_empty() {
        lines.insert(0, "| | Ours | p99 | Peer | Ratio | Goal |\n|---|---|---|---|---|---|".into());
    }
    lines.extend(results.skipped.iter().map(|message| format!("\n{message}")));
    lines.join("\n") + "\n"
}

fn format_row(row: &Row) -> String {
    let goals: Vec<_> =
        row.goals.iter().filter_map(|&goal| format_goal_result(row, goal)).collect();
    let cells = [
        row.name.clone(),
        format_median(&row.samples),
        if row.samples.sample_count() > 1 { row.samples.p99().to_string() } else { String::new() },
        row.peer
            .iter()
            .map(|(peer_name, peer_samples)| {
                format!("{peer_name}: {}", format_median(peer_samples))
            })
            .collect(),
        row.ratio().map(format_ratio).unwrap_or_default(),
        goals.join("; "),
    ];
    format!("| {} |", cells.join(" | "))
}

fn format_median(samples: &Samples) -> String {
    match samples.sample_count() {
        1 => samples.median().to_string(),
        run_count => format!("{} ({run_count})", samples.median()),
    }
}

fn format_goal_result(row: &Row, goal: Goal) -> Option<String> {
    let to_quantity = |value| Quantity { value, unit: row.samples.unit };
    let goal_text = match goal {
        Goal::MinRatio(ratio) => format_ratio(ratio),
        Goal::AtMost(value) => format!("≤ {}", to_quantity(value)),
        Goal::P99AtMost(value) => format!("p99 ≤ {}", to_quantity(value)),
    };
    Some(format!("{goal_text}: {}", if row.meets_goal(goal)? { "met" } else { "**missed**" }))
}

pub fn format_ratio(ratio: f64) -> String {
    format!("{}×", Quantity { value: ratio, unit: Unit::Count })
}
