//! Reports a test that cannot run on this machine.

use std::io::{self, Write};
use std::thread;

/// Prints that the current test is skipped because of `reason`. Call it before every early return
/// from a test, which libtest counts as passed.
pub fn report_skip(reason: &str) {
    let test_thread = thread::current();
    let line = format!("SKIPPED {}: {reason}\n", test_thread.name().unwrap_or("a test"));
    // libtest captures `eprintln!`, but not a direct write to the stream.
    io::stderr().write_all(line.as_bytes()).expect("write to standard error");
}
