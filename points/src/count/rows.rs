//! The rows of a chunk that count, and the loops that add up their weights.
//!
//! A chunk's columns are seldom in the processor's caches. So each loop does one thing without branching on the data,
//! which lets many reads be in flight at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{Float64Type, UInt16Type, UInt64Type};
use quadrat_raster::kernel::{CodeSet, Codes, Mask};
use quadrat_raster::vectorised;

use crate::store::{Decoded, Piece};

/// Where fewer than one row in this many counts, it is quicker to visit just those.
const SPARSE: usize = 12;

/// Only the columns that were asked for are filled in.
#[derive(Clone)]
pub struct Rows {
    pub selected: Mask,
    pub keys: ScalarBuffer<u64>,
    /// For each row, the deepest level of the curve at which it and the next are in one square.
    depths: Option<ArrayRef>,
    pub cells: ScalarBuffer<u64>,
    longitudes: ScalarBuffer<f64>,
    latitudes: ScalarBuffer<f64>,
    weights: Weights,
    /// One more column's value in each row.
    pub extra: Option<ArrayRef>,
}

/// An index's own total fits in 63 bits, so no sum overflows.
#[derive(Clone)]
enum Weights {
    One,
    Narrow(ScalarBuffer<u16>),
    Wide(ScalarBuffer<u64>),
}

/// Neighbouring rows that are in one bin.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub bin: u64,
    pub total: u64,
    /// One of them.
    pub row: u32,
}

impl Rows {
    pub fn new(selected: Mask) -> Self {
        let (keys, cells, longitudes, latitudes) = Default::default();
        Self { selected, keys, depths: None, cells, longitudes, latitudes, weights: Weights::One, extra: None }
    }

    /// Fills in a column. The keys come first.
    pub fn set(&mut self, piece: &Piece, decoded: Decoded) -> quadrat_engine::Result<()> {
        let words = || decoded.values.as_primitive::<UInt64Type>().values().clone();
        let degrees = || decoded.values.as_primitive::<Float64Type>().values().clone();
        match (piece, decoded.values.as_primitive_opt::<UInt16Type>()) {
            (Piece::Keys, _) => (self.keys, self.depths) = (words(), decoded.codes),
            (Piece::Cells, _) => self.cells = words(),
            (Piece::Longitudes, _) => self.longitudes = degrees(),
            (Piece::Latitudes, _) => self.latitudes = degrees(),
            (Piece::Weights, Some(narrow)) => self.weights = Weights::Narrow(narrow.values().clone()),
            (Piece::Weights, None) => self.weights = Weights::Wide(words()),
            (Piece::Coded(_), _) => self.extra = Some(decoded.expanded(self.keys.len())?),
        }
        Ok(())
    }

    /// The longitude and latitude of a row.
    #[inline]
    pub fn coordinates(&self, row: u32) -> [f64; 2] {
        [self.longitudes[row as usize], self.latitudes[row as usize]]
    }

    /// The sum of the weights of the first row, the first two, and so on, after a zero.
    pub fn running_totals(&self, rows: &[u32]) -> Vec<u64> {
        let (mut totals, mut sum) = (Vec::with_capacity(rows.len() + 1), 0);
        totals.push(0);
        let mut add = |weight: u64| {
            sum += weight;
            sum
        };
        match &self.weights {
            Weights::One => totals.extend(1..=rows.len() as u64),
            Weights::Narrow(weights) => totals.extend(rows.iter().map(|&row| add(weights[row as usize].into()))),
            Weights::Wide(weights) => totals.extend(rows.iter().map(|&row| add(weights[row as usize]))),
        }
        totals
    }

    /// Cuts some rows into stretches, given the bin of each.
    pub fn stretches(&self, rows: &[u32], bins: Vec<u64>) -> Vec<Stretch> {
        let (bins, mut ends) = (UInt64Array::from(bins), Mask::none(rows.len()));
        ends.insert_changes(&(Arc::new(bins.clone()) as ArrayRef));
        ends.insert(rows.len().saturating_sub(1)..rows.len());
        let (totals, mut before) = (self.running_totals(rows), 0);
        let stretch = |last: usize| {
            let total = totals[last + 1] - std::mem::replace(&mut before, totals[last + 1]);
            Stretch { bin: bins.value(last), total, row: rows[last] }
        };
        ends.positions().into_iter().map(|last| last as usize).map(stretch).collect()
    }

    /// The squares of the curve at a level, by their Morton codes. Each is one stretch, whose total may be zero.
    pub fn squares(&self, level: u32) -> Vec<Stretch> {
        let square_of = |row: u32| self.keys[row as usize].unbounded_shr(2 * (32 - level));
        let words = self.selected.words();
        let first = words.iter().position(|word| *word != 0).unwrap_or(0);
        let end = words.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1);
        let (span, count) = (64 * first..self.keys.len().min(64 * end), self.selected.count());
        let Some(depths) = self.depths.as_ref().filter(|_| count * SPARSE > span.len()) else {
            let rows = self.selected.positions();
            return self.stretches(&rows, rows.iter().map(|&row| square_of(row)).collect());
        };
        let parted = CodeSet::new(&BooleanBuffer::new_set(level as usize));
        let mut ends = Mask::from_bits(&parted.test(&Codes::new(&depths.slice(span.start, span.len()))));
        ends.insert(span.len() - 1..span.len());
        let (ends, mut before) = (ends.positions(), 0);
        let stretch = |(end, through): (&u32, u64)| {
            let row = span.start as u32 + end;
            Stretch { bin: square_of(row), total: through - std::mem::replace(&mut before, through), row }
        };
        ends.iter().zip(totals_through(&self.weights, first, &words[first..end], &ends)).map(stretch).collect()
    }
}

impl Weights {
    /// The sum of those of 64 rows whose bits are set.
    #[inline(always)]
    fn masked(&self, word: usize, bits: u64) -> u64 {
        match self {
            Self::One => bits.count_ones().into(),
            Self::Narrow(weights) if let Some(weights) = weights.as_chunks::<64>().0.get(word) => {
                let mut sums = [0u32; 16];
                for (part, weights) in weights.as_chunks::<16>().0.iter().enumerate() {
                    let bits = (bits >> (16 * part)) as u32;
                    for lane in 0..16 {
                        sums[lane] += u32::from(weights[lane]) & (bits >> lane & 1).wrapping_neg();
                    }
                }
                sums.iter().sum::<u32>().into()
            }
            Self::Narrow(weights) => masked_sum(&weights[64 * word..], bits),
            Self::Wide(weights) => masked_sum(&weights[64 * word..], bits),
        }
    }
}

#[inline(always)]
fn masked_sum<T: Copy + Into<u64>>(weights: &[T], bits: u64) -> u64 {
    weights.iter().zip(0..64).map(|(&weight, bit)| weight.into() & (bits >> bit & 1).wrapping_neg()).sum()
}

vectorised! {
    /// The sum of the selected rows' weights up to and including each of `ends`, which count from word `first`.
    fn totals_through(weights: &Weights, first: usize, selected: &[u64], ends: &[u32]) -> Vec<u64> {
        let (mut before, mut totals, mut sum) = (vec![0; selected.len()], vec![0; ends.len()], 0);
        for (word, (before, &bits)) in before.iter_mut().zip(selected).enumerate() {
            *before = sum;
            sum += weights.masked(first + word, bits);
        }
        for (total, &end) in totals.iter_mut().zip(ends) {
            let word = end as usize / 64;
            *total = before[word] + weights.masked(first + word, selected[word] & u64::MAX >> (63 - end % 64));
        }
        totals
    }
}
