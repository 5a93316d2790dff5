//! Parsing the value of `replay.from`.

use std::str::FromStr;

use jiff::Timestamp;

use crate::memo::Offsets;

/// The position at which an operator's replay starts.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplayStart {
    /// The first record at or after this time, in every partition.
    Time(Timestamp),
    /// The start offset of each partition to replay. Partitions that are not listed are not
    /// replayed.
    Offsets(Offsets),
}

impl FromStr for ReplayStart {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "earliest" {
            return Ok(Self::Time(Timestamp::UNIX_EPOCH));
        }
        if let Ok(time) = text.parse() {
            return Ok(Self::Time(time));
        }
        let offsets: Option<_> = text.split(',').map(parse_partition_offset).collect();
        offsets.map(Self::Offsets).ok_or(
            "expected earliest, a time with its zone such as 2030-01-31T09:00Z, or \
             partition:offset pairs",
        )
    }
}

/// Parses `partition:offset`, or an offset in partition 0.
fn parse_partition_offset(text: &str) -> Option<(i32, i64)> {
    let (partition, offset) = text.split_once(':').unwrap_or(("0", text));
    Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_offsets_or_a_time_with_a_zone() {
        assert_eq!("120".parse(), Ok(ReplayStart::Offsets([(0, 120)].into())));
        assert_eq!("0:5, 2:7".parse(), Ok(ReplayStart::Offsets([(0, 5), (2, 7)].into())));
        assert_eq!("1970-01-01 02:00+02".parse::<ReplayStart>(), "earliest".parse());
        assert!("2030-01-31 09:00".parse::<ReplayStart>().unwrap_err().contains("with its zone"));
    }
}
