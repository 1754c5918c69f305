//! Formats rows column by column, and puts them together as they are written.
//!
//! Pixels share their coordinates and values with their neighbours, and copying text is quicker than formatting it.

use std::io::{self, Write};
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrowPrimitiveType, PrimitiveArray};

use super::cells::{Cell, Cells};

/// Several times the columns in a window, whose longitudes come again in each of its rows.
const MAX_SLOTS: usize = 1 << 12;
/// Texts are copied in steps of this size, each one vector move. The next text overwrites what a copy overshoots.
const STRIDE: usize = 32;
/// Rows are put together and written in pieces of about this size, which stay in the core's cache in between.
const PIECE_BYTES: usize = 384 << 10;

/// The text of each cell of a column. A number or date that comes again soon is formatted once.
pub struct Texts {
    /// With [`STRIDE`] to spare.
    bytes: Vec<u8>,
    /// Where each text starts, and where the last ends.
    bounds: Vec<usize>,
    /// The number of each row's text.
    of_rows: Vec<u32>,
}

impl Texts {
    pub fn new(cells: &Cells, rows: usize, format: impl Fn(Cell, &mut Vec<u8>)) -> Self {
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        let write = |row| {
            format(cells.get(row), &mut bytes);
            bounds.push(bytes.len());
            bounds.len() as u32 - 2
        };
        let of_rows = match cells {
            Cells::Whole(array) => with_repeats(array, |number| number as u64, write),
            Cells::Real(array) => with_repeats(array, f64::to_bits, write),
            Cells::Date(array) => with_repeats(array, |day| day as u64, write),
            _ => (0..rows).map(write).collect(),
        };
        bytes.extend([0; STRIDE]);
        Self { bytes, bounds, of_rows }
    }

    fn longest(&self) -> usize {
        self.bounds.array_windows().map(|[start, end]| end - start).max().unwrap_or(0)
    }
}

/// The text of some rows, held by column. It is a fraction of their size, so it is this that passes between cores.
pub struct Sheet {
    columns: Vec<Texts>,
    /// No row is longer.
    row_bytes: usize,
}

impl Sheet {
    /// Rows that are each these columns' texts, end to end.
    pub fn new(columns: impl IntoIterator<Item = Texts>) -> Self {
        let columns = Vec::from_iter(columns);
        Self { row_bytes: columns.iter().map(Texts::longest).sum(), columns }
    }

    /// The same text in every row.
    pub fn repeating(text: &[u8], rows: usize) -> Self {
        Self::new([Texts { bytes: [text, &[0; STRIDE]].concat(), bounds: vec![0, text.len()], of_rows: vec![0; rows] }])
    }

    pub fn into_vec(self) -> Vec<u8> {
        let mut text = Vec::new();
        // Writing to a vector cannot fail.
        let _ = self.write(&mut text);
        text
    }

    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let mut rows = 0..self.columns.first().map_or(0, |column| column.of_rows.len());
        let enough = PIECE_BYTES.min(rows.len().saturating_mul(self.row_bytes)).max(1);
        let mut piece = vec![0; enough + self.row_bytes + STRIDE];
        while !rows.is_empty() {
            let length = fill(&mut piece, enough, &self.columns, &mut rows);
            out.write_all(&piece[..length])?;
        }
        Ok(())
    }
}

quadrat_raster::vectorised! {
    /// Takes rows until `piece` holds `enough` bytes, and returns how many it holds.
    fn fill(piece: &mut [u8], enough: usize, columns: &[Texts], rows: &mut Range<usize>) -> usize {
        let mut length = 0;
        while length < enough && let Some(row) = rows.next() {
            for Texts { bytes, bounds, of_rows } in columns {
                let number = of_rows[row] as usize;
                let (start, end) = (bounds[number], bounds[number + 1]);
                let mut copy = |offset: usize| {
                    piece[length + offset..][..STRIDE].copy_from_slice(&bytes[start + offset..][..STRIDE]);
                };
                copy(0);
                match end - start {
                    0..=STRIDE => {}
                    size if size <= 2 * STRIDE => copy(STRIDE),
                    size => piece[length..][..size].copy_from_slice(&bytes[start..end]),
                }
                length += end - start;
            }
        }
        length
    }
}

fn with_repeats<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    bits_of: impl Fn(T::Native) -> u64,
    mut write: impl FnMut(usize) -> u32,
) -> Vec<u32> {
    let values = &array.values()[..];
    // In the slot that a value hashes to, the last row that had such a value. Any other row only fails to match.
    let (mut slots, mut numbers) = ([0u32; MAX_SLOTS], vec![0; values.len()]);
    let mut null = None;
    for (row, &value) in values.iter().enumerate() {
        if array.is_null(row) {
            numbers[row] = *null.get_or_insert_with(|| write(row));
            continue;
        }
        // Fibonacci hashing: the product's top bits depend on all of the value's.
        let bits = bits_of(value);
        let slot = &mut slots[(bits.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - MAX_SLOTS.ilog2())) as usize];
        let known = *slot as usize;
        numbers[row] = if known < row && bits_of(values[known]) == bits && array.is_valid(known) {
            numbers[known]
        } else {
            *slot = row as u32;
            write(row)
        };
    }
    numbers
}
