//! The row of totals that a spreadsheet puts under a table. Its sums of coordinates can look like a place.

use csv::StringRecord;

use super::decimal;
use crate::Result;
use crate::error::refuse;

/// The sums of the coordinates in the rows so far.
#[derive(Debug, Default)]
pub struct RunningTotal {
    sums: [f64; 2],
    rows: usize,
}

impl RunningTotal {
    /// Adds the row on `line`, whose coordinates are in these columns.
    ///
    /// # Errors
    /// If it is labelled as a total, and its coordinates are the sums of those above.
    pub fn add(&mut self, row: &StringRecord, columns: [usize; 2], line: impl FnOnce() -> u64) -> Result<()> {
        let point = columns.map(|column| row.get(column).and_then(|cell| decimal(cell.trim())).unwrap_or(0.0));
        let is_sum = self.rows >= 2 && point != [0.0; 2] && (0..2).all(|at| (point[at] - self.sums[at]).abs() < 0.01);
        let is_label = |cell: &str| ["total", "sum"].iter().any(|word| cell.to_lowercase().contains(word));
        if is_sum && row.iter().any(is_label) {
            refuse!("line {} adds up the others, and is no point; delete it", line());
        }
        *self = Self { sums: [0, 1].map(|at| self.sums[at] + point[at]), rows: self.rows + 1 };
        Ok(())
    }
}
