//! Benchmarks each feature through its public interface, compares it with an equivalent program
//! (its peer), and writes `docs/benchmarks.md`.
//!
//! Each suite is one file with a [`Suite`]. Its results are stored in `target/bench`, so that
//! rerunning one suite preserves the other sections of the page.

mod chart;
mod commands;
mod directory;
mod failover;
mod page;
mod policysync;
mod samples;
mod standby;
mod suite;
mod tagsync;
mod usersync;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::suite::{ResultCollector, Results, Suite};

/// The suites, in their order in docs/benchmarks.md.
const SUITES: &[Suite] = &[
    failover::SUITE,
    standby::SUITE,
    usersync::SUITE,
    usersync::LARGE_SUITE,
    directory::SUITE,
    tagsync::SUITE,
    policysync::SUITE,
];

/// Runs the benchmarks, and writes docs/benchmarks.md
#[derive(Parser)]
struct Cli {
    /// The suites to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// Add the largest inputs, which take far longer
    #[arg(long)]
    large: bool,
    /// Print the results, and do not write the page
    #[arg(long)]
    dry_run: bool,
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    ensure!(cli.dry_run || !cfg!(debug_assertions), "a debug build requires --dry-run");
    let project_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let get_results_path =
        |suite: &Suite| project_directory.join(format!("target/bench/{}.json", suite.name));

    let is_selected =
        |suite: &&Suite| cli.suites.is_empty() || cli.suites.iter().any(|name| name == suite.name);
    for suite in SUITES.iter().filter(is_selected) {
        println!("{}", suite.title);
        let mut collector = ResultCollector::new(cli.large);
        (suite.run)(&mut collector);
        let results = collector.into_results();
        println!("\n{}", page::format_table(&results));
        if !cli.dry_run {
            write_file(get_results_path(suite), serde_json::to_string(&results)?)?;
        }
    }
    if cli.dry_run {
        return Ok(());
    }

    let read_results =
        |suite| serde_json::from_slice::<Results>(&fs::read(get_results_path(suite)).ok()?).ok();
    let sections: Vec<_> = SUITES.iter().map(|suite| (suite, read_results(suite))).collect();
    let rows = sections.iter().flat_map(|(_, results)| results).flat_map(|results| &results.rows);
    write_file(project_directory.join("docs/benchmarks.svg"), chart::draw_chart(rows))?;
    write_file(project_directory.join("docs/benchmarks.md"), page::format_page(&sections)?)?;
    println!("Wrote docs/benchmarks.md");
    Ok(())
}

fn write_file(path: PathBuf, contents: String) -> anyhow::Result<()> {
    let write_result = path.parent().map_or(Ok(()), fs::create_dir_all);
    write_result
        .and_then(|()| fs::write(&path, contents))
        .with_context(|| format!("cannot write {path:?}"))
}
