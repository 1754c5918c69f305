//! The row of totals that a spreadsheet puts under a table. Its sums of coordinates can look like a place.

use super::Row;
use crate::Result;
use crate::error::refuse;

/// A spreadsheet may show a sum rounded.
const TOLERANCE: f64 = 0.01;

/// The sums of the coordinates in the rows so far.
#[derive(Debug, Default)]
pub struct RunningTotal {
    sums: [f64; 2],
    rows: usize,
}

impl RunningTotal {
    /// Adds a row and its coordinates. One that is missing is NaN.
    ///
    /// # Errors
    /// If the row is labelled as a total, and its coordinates are the sums of those above.
    #[inline]
    pub fn add(&mut self, row: &Row, point: [f64; 2]) -> Result<()> {
        let point = point.map(|coordinate| if coordinate.is_finite() { coordinate } else { 0.0 });
        let matches_sums = (0..2).all(|axis| (point[axis] - self.sums[axis]).abs() < TOLERANCE);
        if matches_sums && self.rows >= 2 && point != [0.0; 2] && row.cells().any(is_label) {
            refuse!("line {} adds up the others, and is no point; delete it", row.line());
        }
        self.sums = [self.sums[0] + point[0], self.sums[1] + point[1]];
        self.rows += 1;
        Ok(())
    }
}

fn is_label(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    cell.contains("total") || cell.contains("sum")
}
