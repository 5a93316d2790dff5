//! Prints the result of a command as a table or as JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use ha_config::SettingsArgs;
use serde::Serialize;

/// A command result that can be printed in either [`Format`].
pub trait Report: Serialize + Display {}

impl<T: Serialize + Display> Report for T {}

/// The options of a command that loads settings and prints a [`Report`].
#[derive(clap::Args)]
pub struct ReportArgs {
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// The options that select the settings.
    #[command(flatten)]
    pub settings: SettingsArgs,
}

/// The value of `--format`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Human-readable text
    #[default]
    Table,
    /// Machine-readable JSON
    Json,
}

impl Format {
    /// Prints `report` to standard output. A broken pipe, as after `| head`, is not an error.
    pub fn print_report(self, report: &impl Report) -> io::Result<()> {
        let formatted_report = match self {
            Self::Table => report.to_string().replace(is_terminal_control, "\u{fffd}"),
            Self::Json => serde_json::to_string_pretty(report)?,
        };
        let mut stdout = BufWriter::new(io::stdout().lock());
        match writeln!(stdout, "{}", formatted_report.trim_end()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}

/// Whether `character` is a control character other than a newline or tab. Reports contain
/// untrusted text, which must not inject terminal escape sequences.
fn is_terminal_control(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}
