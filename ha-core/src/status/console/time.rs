//! Formats timestamps and durations for the console.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

/// Renders `timestamp` in UTC, which is also the log's time zone.
pub(super) fn render_utc(timestamp: Timestamp) -> Markup {
    html! { time datetime=(timestamp) { (timestamp.strftime("%b %-d, %T UTC")) } }
}

/// Renders the time from `timestamp` to `now`. A negative age is clamped to zero, because another
/// host's clock may be ahead of the local clock.
pub(super) fn render_age(timestamp: Timestamp, now: Timestamp) -> Markup {
    let age = now.duration_since(timestamp).max(SignedDuration::ZERO);
    let formatted_age =
        if age.as_secs() < 10 { format!("{} s", age.as_secs()) } else { format_duration(age) };
    html! { time datetime=(timestamp) title=(timestamp.strftime("%F %T UTC")) { (formatted_age) } }
}

/// Formats `duration` in a single unit, chosen by its magnitude.
pub(super) fn format_duration(duration: SignedDuration) -> String {
    let seconds = duration.as_secs();
    match seconds.unsigned_abs() {
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        10..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

pub(super) fn format_millis(millis: impl TryInto<i64>) -> String {
    format_duration(SignedDuration::from_millis(millis.try_into().unwrap_or(i64::MAX)))
}
