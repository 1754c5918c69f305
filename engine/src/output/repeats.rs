//! Pixels share their coordinates and values with their neighbours, and copying text is quicker than formatting it.

use std::ops::Range;

use super::cells::{Cell, Cells};

/// Several times the columns in a window, whose longitudes come again in each of its rows.
const MAX_SLOTS: usize = 1 << 11;

/// Writes the cells of one column, and remembers where in the text its recent numbers and dates stand.
pub struct Repeats<'a> {
    cells: &'a Cells,
    /// A value's bits and its text, in the slot that the bits hash to. An empty range is a free slot.
    slots: Vec<(u64, Range<usize>)>,
}

impl<'a> Repeats<'a> {
    pub fn new(cells: &'a Cells, rows: usize) -> Self {
        Self { cells, slots: vec![(0, 0..0); rows.next_power_of_two().min(MAX_SLOTS)] }
    }

    /// Appends what `format` makes of a row's cell. Every call must bring the same `text` and the same `format`.
    #[inline(always)]
    pub fn write(&mut self, row: usize, text: &mut Vec<u8>, format: impl FnOnce(Cell, &mut Vec<u8>)) {
        let Some(bits) = self.cells.bits(row) else { return format(self.cells.get(row), text) };
        // Fibonacci hashing: the product's top bits depend on all of the value's.
        let hash = bits.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - MAX_SLOTS.ilog2());
        let slot = hash as usize & (self.slots.len() - 1);
        match &mut self.slots[slot] {
            (known, written) if *known == bits && written.start < written.end => {
                text.extend_from_within(written.clone())
            }
            slot => {
                let start = text.len();
                format(self.cells.get(row), text);
                *slot = (bits, start..text.len());
            }
        }
    }
}
