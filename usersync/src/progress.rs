//! The progress bar that `plan` and `once` draw on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// A progress line on standard error, which is cleared on drop.
pub struct Progress(ProgressBar);

impl Progress {
    /// Draws nothing unless `is_interactive` is true and standard error is a terminal.
    pub fn new(is_interactive: bool) -> Self {
        let bar = if is_interactive { ProgressBar::no_length() } else { ProgressBar::hidden() };
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW_INTERVAL);
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    /// Starts a step that displays its elapsed time.
    pub fn start_step(&self, label: &str) {
        self.reset_bar(label, "{spinner} {msg} {elapsed}");
    }

    /// Starts a step that displays its number of completed items, whose total is unknown.
    pub fn start_counted_step(&self, label: &str) {
        self.reset_bar(label, "{spinner} {msg} {human_pos}");
    }

    /// Starts a step of `total_count` items that displays a bar and the remaining time.
    pub fn start_sized_step(&self, label: &str, total_count: usize) {
        self.0.set_length(total_count as u64);
        self.reset_bar(label, "{spinner} {msg} {bar:30} {human_pos}/{human_len}, {eta} left");
    }

    /// Adds `item_count` to the completed items of the current step.
    pub fn add_completed(&self, item_count: usize) {
        self.0.inc(item_count as u64);
    }

    fn reset_bar(&self, label: &str, template: &str) {
        let style = ProgressStyle::with_template(template).expect("the progress template is valid");
        self.0.set_style(style);
        self.0.set_message(label.to_owned());
        self.0.reset();
        self.0.force_draw();
    }
}
