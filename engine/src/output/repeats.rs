//! Pixels share their coordinates and values with their neighbours, and copying text is quicker than formatting it.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrowPrimitiveType, PrimitiveArray};

use super::cells::{Cell, Cells};

/// Several times the columns in a window, whose longitudes come again in each of its rows.
const MAX_SLOTS: usize = 1 << 12;
/// A copy of this fixed size is a few vector moves. What it overshoots is cut off again.
const STRIDE: usize = 64;

/// The text of each cell of a column. A number or date that comes again soon is formatted once.
pub struct Texts {
    /// With [`STRIDE`] to spare.
    bytes: Vec<u8>,
    of_rows: Vec<Range<usize>>,
}

impl Texts {
    pub fn new(cells: &Cells, rows: usize, format: impl Fn(Cell, &mut Vec<u8>)) -> Self {
        let mut bytes = Vec::new();
        let write = |row| {
            let start = bytes.len();
            format(cells.get(row), &mut bytes);
            start..bytes.len()
        };
        let of_rows = match cells {
            Cells::Whole(array) => with_repeats(array, |number| number as u64, write),
            Cells::Real(array) => with_repeats(array, f64::to_bits, write),
            Cells::Date(array) => with_repeats(array, |day| day as u64, write),
            _ => (0..rows).map(write).collect(),
        };
        bytes.extend([0; STRIDE]);
        Self { bytes, of_rows }
    }
}

quadrat_raster::vectorised! {
    /// The texts of the first row, column by column, then those of the second, and so on.
    pub fn by_row(columns: &[Texts], rows: usize) -> Vec<u8> {
        let mut length = 0;
        for text in columns.iter().flat_map(|column| &column.of_rows) {
            length += text.end - text.start;
        }
        let mut out = Vec::with_capacity(length + STRIDE);
        for row in 0..rows {
            for Texts { bytes, of_rows } in columns {
                let Range { start, end } = of_rows[row];
                let length = out.len() + end - start;
                out.extend_from_slice(&bytes[start..start + STRIDE]);
                if end - start > STRIDE {
                    out.extend_from_slice(&bytes[start + STRIDE..end]);
                }
                out.truncate(length);
            }
        }
        out
    }
}

fn with_repeats<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    bits_of: impl Fn(T::Native) -> u64,
    mut write: impl FnMut(usize) -> Range<usize>,
) -> Vec<Range<usize>> {
    // A value's bits and its text, in the slot that the bits hash to. An empty range is a free slot.
    let mut slots = vec![(0, 0..0); array.len().next_power_of_two().min(MAX_SLOTS)];
    let last_slot = slots.len() - 1;
    let text = |(row, &value)| {
        if array.is_null(row) {
            return write(row);
        }
        // Fibonacci hashing: the product's top bits depend on all of the value's.
        let bits = bits_of(value);
        let hash = bits.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - MAX_SLOTS.ilog2());
        let (known, text) = &mut slots[hash as usize & last_slot];
        if *known != bits || text.end == 0 {
            (*known, *text) = (bits, write(row));
        }
        text.clone()
    };
    array.values().iter().enumerate().map(text).collect()
}
