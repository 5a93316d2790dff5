//! The definition of a suite, and the results that it collects.

use jiff::Zoned;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::samples::Samples;

/// A group of benchmarks, which is one section of `docs/benchmarks.md`.
pub struct Suite {
    /// The suite's name on the command line.
    pub name: &'static str,
    pub title: &'static str,
    /// A Markdown description of the timed operation, its start and end events, and its peer.
    pub method: &'static str,
    /// A Markdown analysis of the bottlenecks. It may be empty.
    pub analysis: &'static str,
    pub run: fn(&mut ResultCollector),
}

/// Collects the rows of one suite.
pub struct ResultCollector {
    /// Whether to include the largest inputs.
    pub includes_large_inputs: bool,
    results: Results,
}

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub date: Date,
    pub rows: Vec<Row>,
    /// One message for each set of rows that could not be measured.
    pub skipped: Vec<String>,
}

impl ResultCollector {
    pub fn new(includes_large_inputs: bool) -> Self {
        let results = Results { date: Zoned::now().date(), rows: vec![], skipped: vec![] };
        Self { includes_large_inputs, results }
    }

    /// Input sizes that grow tenfold, each with its label.
    pub fn sizes(&self) -> impl Iterator<Item = (usize, &'static str)> + use<> {
        let sizes = [(10_000, "10,000"), (100_000, "100,000")];
        sizes.into_iter().chain(self.includes_large_inputs.then_some((1_000_000, "a million")))
    }

    /// Adds a row. `name` must be understandable in the chart, without its section's title.
    pub fn add_row(&mut self, name: impl Into<String>, samples: Samples) -> &mut Row {
        let row = Row { name: name.into(), samples, peer: None, goals: vec![] };
        println!("  {}: {}", row.name, row.samples.median());
        self.results.rows.push_mut(row)
    }

    /// Records that `rows_description` were not measured, for a `reason` such as "RANGER_ADMIN_URL
    /// is not set".
    pub fn skip_rows(&mut self, rows_description: &str, reason: &str) {
        self.results.skipped.push(format!("Not measured: {rows_description}, because {reason}."));
    }

    pub fn into_results(self) -> Results {
        self.results
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub samples: Samples,
    pub peer: Option<(String, Samples)>,
    pub goals: Vec<Goal>,
}

/// A performance target for a row. A limit is in the unit of the row's samples: seconds, megabytes,
/// percent or a count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Goal {
    /// The peer's median divided by the median of `samples` is at least this ratio.
    MinRatio(f64),
    /// The maximum median of `samples`.
    AtMost(f64),
    /// The maximum 99th percentile of `samples`.
    P99AtMost(f64),
}

impl Row {
    /// Sets the name and the samples of the peer. If `peer_samples` is `None`, the row has no peer.
    pub fn set_peer(&mut self, peer: &str, peer_samples: impl Into<Option<Samples>>) -> &mut Self {
        self.peer = peer_samples.into().map(|peer_samples| (peer.into(), peer_samples));
        self
    }

    pub fn add_goal(&mut self, goal: Goal) -> &mut Self {
        self.goals.push(goal);
        self
    }

    /// The peer's median divided by the median of `samples`.
    pub fn ratio(&self) -> Option<f64> {
        let ratio = self.peer.as_ref()?.1.median().value / self.samples.median().value;
        ratio.is_finite().then_some(ratio)
    }

    /// Whether the row meets `goal`, or `None` for a `MinRatio` goal if the row has no ratio.
    pub fn meets_goal(&self, goal: Goal) -> Option<bool> {
        Some(match goal {
            Goal::MinRatio(min_ratio) => self.ratio()? >= min_ratio,
            Goal::AtMost(limit) => self.samples.median().value <= limit,
            Goal::P99AtMost(limit) => self.samples.p99().value <= limit,
        })
    }
}
