//! Which pixel or H3 cell each row is in.
//!
//! Neighbours on the curve are mostly in one bin, so rows are cut into *stretches* that share theirs. Columns are
//! seldom in the processor's caches. So each loop does one thing without branching on the data, which lets many reads
//! be in flight at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use h3o::Resolution;
use itertools::{Itertools, izip};
use quadrat_engine::{Error, Result};
use quadrat_raster::kernel::Mask;
use quadrat_raster::vectorised;

use super::{Basic, Rows, Weights};
use crate::Grid;
use crate::geometry::cell::Locator;
use crate::geometry::{Bins, curve};

pub struct Binning {
    /// The last row of each stretch.
    ends: Mask,
    /// Each stretch's position in `bins`.
    codes: Vec<u16>,
    /// The Morton codes of pixels, or H3 cells: each once, in order.
    bins: Vec<u64>,
}

/// A bin that is not empty.
pub struct BinTotal {
    pub bin: u64,
    pub total: u64,
    /// Any row that is in it.
    pub row: u32,
}

impl Binning {
    /// The columns that it is made from.
    pub fn sources(bins: Bins) -> &'static [Basic] {
        match bins {
            Bins::Pixels(Grid::Mercator, _) => &[Basic::Keys],
            Bins::Pixels(Grid::Geographic, _) => &[Basic::Longitudes, Basic::Latitudes],
            Bins::Cells(_) => &[Basic::Cells, Basic::Longitudes, Basic::Latitudes],
        }
    }

    /// Places the selected rows, and no others.
    pub fn new(rows: &impl Rows, selected: &Mask, bins: Bins) -> Result<Self> {
        let positions = selected.positions();
        Ok(match bins {
            Bins::Pixels(Grid::Mercator, level) => {
                let keys = rows.keys()?;
                let squares = positions.iter().map(|&row| keys[row as usize].unbounded_shr(2 * (32 - level)));
                Self::cut(&positions, squares.collect())
            }
            Bins::Pixels(Grid::Geographic, level) => {
                let coordinates = rows.coordinates()?;
                let pixels = positions.iter().map(|&row| curve::key(Grid::geographic_pixel(level, coordinates(row))));
                Self::cut(&positions, pixels.collect())
            }
            Bins::Cells(resolution) => {
                let resolution = Resolution::try_from(resolution).map_err(|error| Error::Other(error.to_string()))?;
                let addresses = Locator::new(resolution).addresses(&positions, &rows.cells()?, rows.coordinates()?);
                Self::cut(&positions, addresses).renamed(Locator::cell)
            }
        })
    }

    /// Cuts some rows into stretches, given the bin of each.
    fn cut(rows: &[u32], bins: Vec<u64>) -> Self {
        let (bins, mut changes) = (UInt64Array::from(bins), Mask::none(rows.len()));
        changes.insert_changes(&(Arc::new(bins.clone()) as ArrayRef));
        changes.insert(rows.len().saturating_sub(1)..rows.len());
        let changes = changes.positions();

        let mut ends = Mask::none(rows.last().map_or(0, |&last| last as usize + 1));
        for end in changes.iter().map(|&change| rows[change as usize] as usize) {
            ends.insert(end..end + 1);
        }
        let (bins, codes) = distinct(changes.iter().map(|&change| bins.value(change as usize)).collect());
        Self { ends, codes, bins }
    }

    /// Bins that get one name become one bin.
    fn renamed(mut self, name: impl Fn(u64) -> u64) -> Self {
        let (bins, new_codes) = distinct(self.bins.into_iter().map(name).collect());
        self.codes.iter_mut().for_each(|code| *code = new_codes[usize::from(*code)]);
        Self { bins, ..self }
    }

    /// Adds up some of the rows that were placed. The bins come in order.
    pub fn totals(&self, selected: &Mask, weights: &Weights) -> impl ExactSizeIterator<Item = BinTotal> {
        let (mut totals, mut examples) = (vec![0; self.bins.len()], vec![0; self.bins.len()]);
        let mut add = |code: u16, row: u32, weight: u64| {
            totals[usize::from(code)] += weight;
            examples[usize::from(code)] = row;
        };
        // Visiting a row costs about as much as summing a stretch, or a word of the mask.
        if selected.count() < self.codes.len() + selected.words().len() {
            let rows = selected.positions();
            let stretches = count_before(&rows, self.ends.words());
            izip!(stretches, &rows, weights.of(&rows))
                .for_each(|(stretch, &row, weight)| add(self.codes[stretch as usize], row, weight));
        } else {
            let ends = self.ends.positions();
            izip!(&self.codes, &ends, weights.sums_between(&ends, selected))
                .for_each(|(&code, &end, sum)| add(code, end, sum));
        }
        let filled = Mask::from_bits(&BooleanBuffer::collect_bool(totals.len(), |code| totals[code] > 0));
        let codes = filled.positions().into_iter().map(|code| code as usize);
        codes.map(move |code| BinTotal { bin: self.bins[code], total: totals[code], row: examples[code] })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.ends.words()) + size_of_val(&self.codes[..]) + size_of_val(&self.bins[..])
    }
}

/// The distinct values in order, and each value's position among them.
fn distinct(values: Vec<u64>) -> (Vec<u64>, Vec<u16>) {
    let numbers = (0..values.len()).map(|number| number as u16);
    if values.is_sorted_by(|a, b| a < b) {
        return (values, numbers.collect());
    }
    let (mut sorted, mut codes) = (Vec::new(), vec![0; values.len()]);
    for (value, number) in values.into_iter().zip(numbers).sorted_unstable_by_key(|(value, _)| *value) {
        if sorted.last() != Some(&value) {
            sorted.push(value);
        }
        codes[usize::from(number)] = (sorted.len() - 1) as u16;
    }
    sorted.shrink_to_fit();
    (sorted, codes)
}

vectorised! {
    /// How many of the set bits are before each position.
    fn count_before(positions: &[u32], words: &[u64]) -> Vec<u32> {
        let (mut before_word, mut running) = (vec![0; words.len()], 0);
        for (before, bits) in before_word.iter_mut().zip(words) {
            *before = running;
            running += bits.count_ones();
        }
        let mut counts = vec![0; positions.len()];
        for (count, &position) in counts.iter_mut().zip(positions) {
            let word = position as usize / 64;
            *count = before_word[word] + (words[word] & !(u64::MAX << (position % 64))).count_ones();
        }
        counts
    }
}
