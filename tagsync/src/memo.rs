//! The state that is stored with the election, so that it survives restarts and takeovers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A Kafka offset for each partition id.
pub type Offsets = BTreeMap<i32, i64>;

/// The persistent state of all sources. Other releases read its JSON, so the field names are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    /// For each source whose removals are held, its row count when the hold began. If the current
    /// row count were used, later additions would lower the percentage of removed rows and end the
    /// hold.
    #[serde(rename = "held")]
    pub row_counts_at_hold: BTreeMap<String, usize>,
    /// Fingerprints of the tags that the tag file has set. The set is empty if the file is the only
    /// enabled source.
    #[serde(rename = "file_tags")]
    pub file_tag_fingerprints: BTreeSet<String>,
    /// The services that Atlas downloads have written to. A download may remove their resources.
    #[serde(rename = "filled")]
    pub downloaded_services: BTreeSet<Box<str>>,
    /// The services that did not exist in Admin when a notification named them, each with the
    /// offsets to replay from once the service exists.
    #[serde(rename = "waiting")]
    pub missing_services: BTreeMap<Box<str>, Offsets>,
    /// The value of `replay.from` for which a replay has completed.
    #[serde(rename = "replayed")]
    pub completed_replay: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::Memo;

    #[test]
    fn format_1_memo_round_trips() {
        let fixture = include_str!("../../tests/recorded/format-1/memo-tagsync.json");
        let stored_json = serde_json::from_str::<Value>(fixture).unwrap()["value"].take();
        let memo: Memo = serde_json::from_value(stored_json.clone()).unwrap();
        assert_eq!(serde_json::to_value(memo).unwrap(), stored_json);
    }
}
