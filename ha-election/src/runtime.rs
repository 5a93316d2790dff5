//! The Tokio runtime that the election, control and work threads each use.

/// Builds a single-threaded runtime with I/O and timers enabled.
pub fn build_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
