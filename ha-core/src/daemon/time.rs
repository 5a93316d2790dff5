//! Parses durations and start times from the command line or from settings.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// Parses a positive duration such as `30s`, `1h30m` or `7d`. The error states the expected format.
pub fn parse_period(period_text: &str) -> Result<Duration, String> {
    let duration = period_text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let period = duration.ok().and_then(|duration| Duration::try_from(duration).ok());
    period
        .filter(|period| period.as_millis() > 0)
        .ok_or("expected a positive duration, such as 30s, 15m or 7d".into())
}

/// Parses a timestamp with a UTC offset, or a time of day in UTC. The error states the expected
/// format.
///
/// Local times are rejected: every host must compute the same instant, regardless of its time zone
/// and start time.
pub fn parse_start_time(time_text: &str) -> Result<Timestamp, String> {
    let parse_time_of_day = |_| format!("1970-01-01T{}Z", time_text.trim_end_matches('Z')).parse();
    time_text.parse().or_else(parse_time_of_day).map_err(|_: jiff::Error| {
        "expected a timestamp with a UTC offset, such as 2030-01-31T02:00:00+01:00, or a time of \
         day in UTC, such as 02:00"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn period_requires_a_unit_and_a_positive_value() {
        assert_eq!(parse_period("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_period("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(parse_period("250ms"), Ok(Duration::from_millis(250)));
        for invalid_text in ["30", "0s", "-5m", "1 month", ""] {
            assert!(parse_period(invalid_text).is_err(), "{invalid_text}");
        }
    }

    #[test]
    fn start_time_is_independent_of_the_local_time_zone() {
        assert_eq!(parse_start_time("02:00").unwrap().as_second(), 7200);
        assert_eq!(
            parse_start_time("2030-01-31T02:00:00+01:00"),
            parse_start_time("2030-01-31T01:00Z")
        );
        assert!(parse_start_time("2030-01-31T02:00").is_err());
    }
}
