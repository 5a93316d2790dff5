//! The file that commands under `hactl exec` and Curator peers append to, and its checker.
//!
//! The kernel serializes appends, so the check for overlapping writers depends on no clock.

use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Write as _};
use std::path::Path;
use std::time::Duration;
use std::{env, process, thread};

use nix::sys::signal::{SigSet, Signal};

/// The same interval as in `CuratorPeer.java`.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq)]
pub struct JournalWrite {
    pub token: u64,
    pub id: String,
    /// Unix milliseconds.
    pub timestamp_ms: i64,
}

pub fn get_unix_time_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Appends to the journal at `path` until the process is killed, or until `exit_delay` after
/// SIGTERM. The writer does not check the lease.
pub fn append_until_stopped(path: &Path, exit_delay: Duration) -> anyhow::Result<Infallible> {
    let sigterm_set = SigSet::from(Signal::SIGTERM);
    sigterm_set.thread_block()?;
    thread::spawn(move || {
        _ = sigterm_set.wait();
        thread::sleep(exit_delay);
        process::exit(0);
    });
    let (token, id) = (env::var("HA_FENCING_TOKEN")?, env::var("HA_SERVER_ID")?);
    let mut journal_file = File::options().append(true).open(path)?;
    loop {
        journal_file.write_all(format!("{token} {id} {}\n", get_unix_time_ms()).as_bytes())?;
        thread::sleep(WRITE_INTERVAL);
    }
}

/// Reads a journal incrementally.
pub struct JournalReader {
    file: File,
    partial_line: String,
    pub writes: Vec<JournalWrite>,
}

impl JournalReader {
    pub fn create_journal(path: &Path) -> Self {
        let file = File::create_new(path).expect("create a journal");
        Self { file, partial_line: String::new(), writes: Vec::new() }
    }

    pub fn read_new_writes(&mut self) {
        self.file.read_to_string(&mut self.partial_line).expect("read a journal");
        let complete_length =
            self.partial_line.rfind('\n').map_or(0, |newline_index| newline_index + 1);
        for line in self.partial_line.drain(..complete_length).as_str().lines() {
            self.writes
                .push(parse_line(line).unwrap_or_else(|| panic!("invalid journal line {line:?}")));
        }
    }
}

fn parse_line(line: &str) -> Option<JournalWrite> {
    let mut fields = line.split(' ');
    let (token, id, timestamp_ms) = (fields.next()?, fields.next()?, fields.next()?);
    Some(JournalWrite {
        token: token.parse().ok()?,
        id: id.into(),
        timestamp_ms: timestamp_ms.parse().ok()?,
    })
}

/// Describes each write whose token is lower than that of an earlier write, or belongs to another
/// instance.
pub fn find_violations(writes: &[JournalWrite]) -> Vec<String> {
    let Some(mut highest_token_write) = writes.first() else { return Vec::new() };
    let mut violations = Vec::new();
    for write in writes {
        if write.token > highest_token_write.token {
            highest_token_write = write;
        } else if (write.token, &write.id) != (highest_token_write.token, &highest_token_write.id) {
            let (JournalWrite { id, token, timestamp_ms }, other_id) =
                (write, &highest_token_write.id);
            let delay_ms = timestamp_ms - highest_token_write.timestamp_ms;
            violations.push(format!(
                "{id} wrote with token {token} {delay_ms} ms after {other_id} began"
            ));
        }
    }
    violations
}

/// The longest time without a write before a new term, in milliseconds.
pub fn find_longest_gap(writes: &[JournalWrite]) -> Option<u64> {
    let handovers = writes.windows(2).filter(|pair| pair[1].token > pair[0].token);
    handovers.map(|pair| (pair[1].timestamp_ms - pair[0].timestamp_ms).max(0).cast_unsigned()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_writes(journal_lines: &str) -> Vec<JournalWrite> {
        journal_lines.split(", ").map(|line| parse_line(line).unwrap()).collect()
    }

    #[test]
    fn a_handover_has_a_gap_and_no_violation() {
        let writes = parse_writes("5 a 0, 5 a 900, 7 b 1000, 8 a 1300");
        assert_eq!((find_violations(&writes).len(), find_longest_gap(&writes)), (0, Some(300)));
    }

    #[test]
    fn stale_decreasing_and_shared_tokens_are_violations() {
        assert_eq!(
            find_violations(&parse_writes("5 a 0, 7 b 10, 5 a 20, 7 b 30, 5 a 40")).len(),
            2
        );
        assert_eq!(find_violations(&parse_writes("5 a 0, 4 b 10")).len(), 1);
        assert_eq!(find_violations(&parse_writes("5 a 0, 5 b 10")).len(), 1);
    }
}
