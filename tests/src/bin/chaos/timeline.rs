//! A text timeline of one fault. The first row has `#` for the fault's duration, and each other row
//! has the number of the instance that is writing.

use std::fmt;

use jiff::Timestamp;

use crate::journal::JournalWrite;
use crate::subject::Subject;

const COLUMN_COUNT: usize = 72;
/// The time shown before the fault starts, in milliseconds.
const MARGIN_MS: i64 = 300;

pub struct Timeline {
    fault_start: i64,
    column_ms: i64,
    rows: Vec<(String, [char; COLUMN_COUNT])>,
}

impl Timeline {
    /// The arguments are Unix timestamps in milliseconds.
    pub fn new(fault_start: i64, fault_end: i64, stable_at: i64) -> Self {
        let column_ms = (stable_at - fault_start + MARGIN_MS) / COLUMN_COUNT as i64 + 1;
        let mut timeline = Self { fault_start, column_ms, rows: Vec::new() };
        let mut row = [' '; COLUMN_COUNT];
        (fault_start..=fault_end)
            .filter_map(|timestamp_ms| timeline.find_column(timestamp_ms))
            .for_each(|column| row[column] = '#');
        timeline.rows.push(("fault".into(), row));
        timeline
    }

    pub fn add_row(&mut self, subject: Subject, writes: &[JournalWrite]) {
        let (mut row, mut max_token) = ([' '; COLUMN_COUNT], 0);
        for write in writes {
            max_token = write.token.max(max_token);
            if let Some(column) =
                self.find_column(write.timestamp_ms).filter(|column| row[*column] != 'X')
            {
                let instance_number = write.id.chars().last().unwrap_or('?');
                row[column] = if write.token < max_token { 'X' } else { instance_number };
            }
        }
        self.rows.push((subject.to_string(), row));
    }

    fn find_column(&self, timestamp_ms: i64) -> Option<usize> {
        let column = (timestamp_ms - self.fault_start + MARGIN_MS).div_euclid(self.column_ms);
        usize::try_from(column).ok().map(|column| column.min(COLUMN_COUNT - 1))
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fault_start = Timestamp::from_millisecond(self.fault_start).unwrap_or_default();
        let mut scale_label =
            format!("{}, {} ms a column", fault_start.strftime("%T%.3f"), self.column_ms);
        for (row_label, row) in &self.rows {
            let line = format!(
                "  {row_label:9} {} {}",
                String::from_iter(row),
                std::mem::take(&mut scale_label)
            );
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
