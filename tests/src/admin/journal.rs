//! The log of requests to Admin, and the check that each program had one writer at a time.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::http::request::Parts;
use serde_json::Value;

/// One request to Admin.
#[derive(Clone, Debug)]
pub struct JournalEntry {
    /// The HTTP method, such as `POST`.
    pub method: String,
    /// The path, including the query string.
    pub path: String,
    /// The raw request body.
    pub body: Bytes,
    /// The program named in the `User-Agent` header, or `None` if the client is not a ranger-ha
    /// program.
    pub program: Option<String>,
    /// The id of the instance that sent the request.
    pub instance_id: Option<String>,
    /// The value of the `X-HA-Fencing-Token` header.
    pub token: Option<u64>,
    /// The time at which the request arrived.
    pub started_at: Instant,
    /// The time at which the response was ready, or `None` while the request is in flight.
    pub finished_at: Option<Instant>,
    /// The response status code, or `None` while the request is in flight.
    pub status: Option<u16>,
}

impl JournalEntry {
    /// Whether the method is neither GET nor HEAD.
    pub fn is_write(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }

    /// Parses the body as JSON, and panics if it is invalid.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("the request body is not JSON: {self:?}"))
    }

    fn from_request_head(head: &Parts) -> Self {
        let get_header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        // The format is `ranger-ha/<version> (<program>; <id>)`.
        let sender = get_header("user-agent")
            .and_then(|agent| agent.strip_prefix("ranger-ha/")?.strip_suffix(')')?.split_once(" ("))
            .and_then(|(_, sender)| sender.split_once("; "));
        Self {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            body: Bytes::new(),
            program: sender.map(|(program, _)| program.to_owned()),
            instance_id: get_header("x-ha-server-id")
                .or(sender.map(|(_, instance_id)| instance_id))
                .map(str::to_owned),
            token: get_header("x-ha-fencing-token").and_then(|token| token.parse().ok()),
            started_at: Instant::now(),
            finished_at: None,
            status: None,
        }
    }
}

impl fmt::Display for JournalEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        if let (Some(program), Some(instance_id)) = (&self.program, &self.instance_id) {
            write!(f, " by {program} {instance_id}")?;
        }
        if let Some(token) = self.token {
            write!(f, " with token {token}")?;
        }
        Ok(())
    }
}

/// The requests received at an Admin's URLs, in arrival order. Clones share the same entries, so
/// they also see later requests.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<JournalEntry>>>);

impl Journal {
    /// Returns all requests so far.
    pub fn list_requests(&self) -> Vec<JournalEntry> {
        self.0.lock().unwrap().clone()
    }

    /// Returns all writes so far, including rejected and in-flight ones.
    pub fn list_writes(&self) -> Vec<JournalEntry> {
        self.0.lock().unwrap().iter().filter(|entry| entry.is_write()).cloned().collect()
    }

    /// Describes each violation of the single-writer guarantee. Each program is checked separately.
    pub fn find_violations(&self) -> Vec<String> {
        find_violations(&self.list_writes())
    }

    /// Asserts that [`find_violations`](Self::find_violations) returns nothing.
    #[track_caller]
    pub fn assert_one_writer(&self) {
        let violations = self.find_violations();
        assert!(
            violations.is_empty(),
            "there was more than one writer:\n{}",
            violations.join("\n")
        );
    }

    /// Appends an entry for a request that has just arrived, and returns its index.
    pub(super) fn add_entry(&self, head: &Parts) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(JournalEntry::from_request_head(head));
        entries.len() - 1
    }

    pub(super) fn update_entry(&self, index: usize, update: impl FnOnce(&mut JournalEntry)) {
        update(&mut self.0.lock().unwrap()[index]);
    }
}

/// The state of one program's writes while the journal is scanned.
#[derive(Default)]
struct WriterState<'a> {
    highest_token_write: Option<&'a JournalEntry>,
    in_flight: Vec<&'a JournalEntry>,
}

fn find_violations(writes: &[JournalEntry]) -> Vec<String> {
    let mut violations = Vec::new();
    let mut states_by_program: HashMap<&str, WriterState> = HashMap::new();
    for write in writes {
        let Some(program) = &write.program else { continue };
        let writer_state = states_by_program.entry(program).or_default();
        let is_other_writer = |earlier_write: &JournalEntry| {
            earlier_write.instance_id != write.instance_id || earlier_write.token != write.token
        };
        writer_state.in_flight.retain(|earlier_write| {
            earlier_write.finished_at.is_none_or(|finished_at| finished_at > write.started_at)
        });
        if let Some(earlier_write) =
            writer_state.in_flight.iter().find(|earlier_write| is_other_writer(earlier_write))
        {
            violations.push(format!("{write} began during {earlier_write}"));
        }
        writer_state.in_flight.push(write);
        match writer_state.highest_token_write {
            _ if write.token.is_none() => violations.push(format!("{write} has no fencing token")),
            Some(highest_token_write) if write.token < highest_token_write.token => {
                violations.push(format!("{write} came after {highest_token_write}"));
            }
            Some(highest_token_write)
                if write.token == highest_token_write.token
                    && write.instance_id != highest_token_write.instance_id =>
            {
                violations.push(format!("{write} has the token of {highest_token_write}"));
            }
            _ => writer_state.highest_token_write = Some(write),
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Counts the violations in `writes`. Each is the program, the instance id, the token (0 for
    /// none), and the start and end times in seconds.
    fn count_violations(writes: &[(&str, &str, u64, u64, u64)]) -> usize {
        let base_time = Instant::now();
        let build_entry = |&(program, instance_id, token, started_at, finished_at): &(
            &str,
            &str,
            u64,
            u64,
            u64,
        )| {
            JournalEntry {
                method: "POST".into(),
                path: "/".into(),
                body: Bytes::new(),
                program: Some(program.into()),
                instance_id: Some(instance_id.into()),
                token: (token > 0).then_some(token),
                started_at: base_time + Duration::from_secs(started_at),
                finished_at: Some(base_time + Duration::from_secs(finished_at)),
                status: Some(200),
            }
        };
        find_violations(&writes.iter().map(build_entry).collect::<Vec<_>>()).len()
    }

    #[test]
    fn concurrent_writes_takeover_and_second_program_are_not_violations() {
        let writes =
            [("u", "a", 5, 0, 3), ("u", "a", 5, 1, 2), ("t", "b", 1, 1, 9), ("u", "b", 6, 3, 4)];
        assert_eq!(count_violations(&writes), 0);
    }

    #[test]
    fn overlap_with_successor_is_detected_after_intervening_short_write() {
        assert_eq!(
            count_violations(&[("u", "a", 5, 0, 9), ("u", "a", 5, 1, 2), ("u", "b", 6, 3, 4)]),
            1
        );
    }

    #[test]
    fn decreasing_shared_or_missing_token_is_a_violation() {
        assert_eq!(count_violations(&[("u", "b", 6, 0, 1), ("u", "a", 5, 2, 3)]), 1);
        assert_eq!(count_violations(&[("u", "b", 6, 0, 1), ("u", "a", 6, 2, 3)]), 1);
        assert_eq!(count_violations(&[("u", "a", 0, 0, 1)]), 1);
    }
}
