//! Cycle results as stored in the election's znodes. Later releases must be able to decode them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

/// The latest results of an instance's cycles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CycleStatus {
    /// The last completed cycle, successful or failed.
    pub last_cycle: Option<CycleReport>,
    /// The time of the last successful cycle.
    pub last_success: Option<Timestamp>,
    /// The last failure. A successful cycle clears it.
    pub last_error: Option<CycleError>,
}

/// A cycle's failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CycleError {
    /// The time of the failure.
    pub at: Timestamp,
    /// The error message.
    pub message: String,
}

/// The result of one cycle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CycleReport {
    /// The event that started the cycle.
    pub trigger: Trigger,
    /// The start time.
    pub started: Timestamp,
    /// The duration in milliseconds.
    pub duration_ms: u64,
    /// The number of applied changes of each kind.
    pub changes: BTreeMap<String, u64>,
    /// The removals that were held instead of applied.
    pub held: Option<Held>,
    /// The first ten warnings.
    pub warnings: Vec<String>,
    /// The error message, if the cycle failed.
    pub error: Option<String>,
    /// Whether `error` affects only part of the work, and the rest was applied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

impl CycleReport {
    /// Whether the cycle ran to completion, possibly with partial failures.
    pub fn is_finished(&self) -> bool {
        self.error.is_none() || self.partial
    }
}

/// The event that starts a cycle. Every trigger except [`Change`](Self::Change) should cause a full
/// read of the source and the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Trigger {
    /// The instance has just become active.
    Activation,
    /// The previous term ended uncleanly, so one of its writes may have been applied late.
    Verification,
    /// The source changed.
    Change,
    /// The last cycle failed.
    Retry,
    /// An operator requested the cycle.
    Request,
    /// The schedule is due.
    #[default]
    #[serde(other)]
    Interval,
}

/// A mass removal that is not applied without `--allow-removals`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    /// The number of entries that the cycle would remove.
    pub removals: usize,
    /// The number of entries that the source owns.
    pub owned: usize,
    /// The shell command that applies the removals. The cycle runner sets it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
}

#[cfg(test)]
pub(crate) mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    /// Asserts that `field` of a node that release 0.1.0 stored decodes as `T` and encodes
    /// unchanged.
    #[track_caller]
    pub(crate) fn assert_field_round_trip<T: Serialize + DeserializeOwned>(
        file_name: &str,
        field: &str,
    ) {
        let path = format!("{}/../tests/recorded/format-1/{file_name}", env!("CARGO_MANIFEST_DIR"));
        let node: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(json!(T::deserialize(&node[field]).unwrap()), node[field], "in {file_name}");
    }

    #[test]
    fn reports_of_format_1_round_trip() {
        for case in ["failed-cycle", "held-removals", "partial-failure"] {
            assert_field_round_trip::<CycleStatus>(&format!("member-{case}.json"), "cycles");
        }
        assert_field_round_trip::<CycleReport>("sync-request-answered.json", "answer");
    }

    #[test]
    fn trigger_names_of_format_1_round_trip() {
        let names = json!(["activation", "verification", "change", "retry", "request", "interval"]);
        assert_eq!(json!(Vec::<Trigger>::deserialize(&names).unwrap()), names);
    }
}
