//! Configures logging to standard error.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::EitherWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// The capacity of the writer thread's queue. While the queue is full, new lines are dropped.
const MAX_QUEUED_LINES: usize = 1024;
/// Libraries whose events duplicate this crate's messages, and contain secrets at debug level.
const DISABLED_TARGETS: [&str; 9] = [
    "zookeeper_client",
    "log",
    "hyper",
    "hyper_util",
    "reqwest",
    "rustls",
    "axum",
    "polling",
    "async_io",
];

/// Set by [`spawn_writer_thread`]. Until then, lines are written synchronously.
static QUEUE_WRITER: OnceLock<NonBlocking> = OnceLock::new();

/// The command-line options for logging.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Log")]
pub struct LogArgs {
    /// Log line format [default: journald under systemd, else text]
    #[arg(long, env = "HA_LOG_FORMAT", value_name = "FORMAT", global = true)]
    log_format: Option<LogFormat>,
    /// Minimum severity to log: error, warn, info or debug
    #[arg(long, env = "HA_LOG_LEVEL", value_name = "LEVEL", default_value = "info", global = true)]
    log_level: Level,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum LogFormat {
    Text,
    Json,
    Journald,
}

impl LogArgs {
    /// Sends `tracing` events to standard error, unless a subscriber is already installed.
    pub fn init_logging(&self) {
        let layer = tracing_subscriber::fmt::layer()
            .log_internal_errors(false)
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .with_writer(|| match QUEUE_WRITER.get() {
                Some(queue_writer) => EitherWriter::A(queue_writer.clone()),
                None => EitherWriter::B(io::stderr()),
            });
        let default_format =
            if is_stderr_journal_stream() { LogFormat::Journald } else { LogFormat::Text };
        let layer = match self.log_format.unwrap_or(default_format) {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
            LogFormat::Journald => layer.event_format(PriorityPrefixFormat).boxed(),
        };
        let filter = Targets::new()
            .with_default(self.log_level.min(Level::DEBUG))
            .with_targets(DISABLED_TARGETS.map(|target| (target, LevelFilter::OFF)));
        _ = tracing_subscriber::registry().with(layer.with_filter(filter)).try_init();
    }
}

/// Moves log output to a dedicated thread, so that a full pipe or socket blocks no other thread.
/// Dropping the returned guard flushes the queue, with a timeout of one second.
pub(super) fn spawn_writer_thread() -> WorkerGuard {
    let (queue_writer, flush_guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .thread_name("log")
        .finish(io::stderr());
    _ = QUEUE_WRITER.set(queue_writer);
    flush_guard
}

/// Compares the device and inode of standard error with `JOURNAL_STREAM`. The variable alone is
/// insufficient: a child process inherits it even if its standard error is redirected.
fn is_stderr_journal_stream() -> bool {
    nix::sys::stat::fstat(io::stderr()).is_ok_and(|stat| {
        std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stat.st_dev, stat.st_ino))
    })
}

/// Prefixes each line with its syslog priority, as in `sd-daemon(3)`. The journal adds the time.
///
/// Clients of the journal's native socket, such as `tracing-journald`, cannot replace this. That
/// socket ignores the unit's `SyslogIdentifier=`, and has one queue for the entire host: while it
/// is full, a starting instance or `hactl release` would block before any writer thread exists.
struct PriorityPrefixFormat;

impl<S, N> FormatEvent<S, N> for PriorityPrefixFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => nix::libc::LOG_ERR,
            Level::WARN => nix::libc::LOG_WARNING,
            Level::INFO => nix::libc::LOG_INFO,
            _ => nix::libc::LOG_DEBUG,
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        message.lines().try_for_each(|line| writeln!(writer, "<{priority}>{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_an_event_has_its_syslog_priority() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(file.reopen().unwrap())
            .event_format(PriorityPrefixFormat);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            tracing::error!("error");
            tracing::warn!("first line\nsecond line");
            tracing::info!("info");
            tracing::debug!("debug");
        });
        assert_eq!(
            std::fs::read_to_string(file.path()).unwrap(),
            "<3>error\n<4>first line\n<4>second line\n<6>info\n<7>debug\n"
        );
    }
}
