//! How many records each row stands for, and the loops that add those up.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt16Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type, UInt16Type, UInt64Type};
use quadrat_engine::Result;
use quadrat_raster::kernel::Mask;
use quadrat_raster::vectorised;

/// An index's own total fits in 63 bits, so no sum overflows.
pub enum Weights {
    One,
    Narrow(ScalarBuffer<u16>),
    Wide(ScalarBuffer<u64>),
}

impl Weights {
    /// Stored weights in 16 bits if they fit, which is a quarter of the memory to read.
    pub(super) fn narrowest(stored: &ArrayRef) -> Result<ArrayRef> {
        let weights = stored.as_primitive::<Int64Type>();
        if max(weights) <= Some(u16::MAX.into()) {
            return Ok(Arc::new(UInt16Array::from_unary(weights, |weight| weight as u16)));
        }
        Ok(cast(stored, &DataType::UInt64)?)
    }

    pub(super) fn new(decoded: &ArrayRef) -> Self {
        match decoded.data_type() {
            DataType::UInt16 => Self::Narrow(decoded.as_primitive::<UInt16Type>().values().clone()),
            DataType::UInt64 => Self::Wide(decoded.as_primitive::<UInt64Type>().values().clone()),
            _ => Self::One,
        }
    }

    /// Those of some rows.
    pub fn of(&self, rows: &[u32]) -> Vec<u64> {
        match self {
            Self::One => vec![1; rows.len()],
            Self::Narrow(weights) => rows.iter().map(|&row| weights[row as usize].into()).collect(),
            Self::Wide(weights) => rows.iter().map(|&row| weights[row as usize]).collect(),
        }
    }

    /// For each of `ends`, the sum over the selected rows that are after the previous end and not after this one.
    pub fn sums_between(&self, ends: &[u32], selected: &Mask) -> Vec<u64> {
        sums_between(self, ends, selected.words())
    }

    /// The sum over those of 64 rows whose bits are set.
    #[inline(always)]
    fn sum_of_word(&self, word: usize, bits: u64) -> u64 {
        match self {
            Self::One => bits.count_ones().into(),
            Self::Narrow(weights) if let Some(weights) = weights.as_chunks::<64>().0.get(word) => {
                // A weight is dropped by shifting it out. An AND becomes a masked load, which is not prefetched.
                let kept = |weight: u16, bit: u32| u32::from(weight) >> ((!bit & 1) * u16::BITS);
                // In two halves, the bits fit the lanes that the sum is made in.
                let (low, high, mut sum) = (bits as u32, (bits >> 32) as u32, 0);
                for lane in 0..32 {
                    sum += kept(weights[lane], low >> lane) + kept(weights[lane + 32], high >> lane);
                }
                sum.into()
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
    fn sums_between(weights: &Weights, ends: &[u32], selected: &[u64]) -> Vec<u64> {
        let (mut before_word, mut running) = (vec![0; selected.len()], 0);
        for (word, (before, &bits)) in before_word.iter_mut().zip(selected).enumerate() {
            *before = running;
            if bits != 0 {
                running += weights.sum_of_word(word, bits);
            }
        }
        let (mut sums, mut previous) = (vec![0; ends.len()], 0);
        for (sum, &end) in sums.iter_mut().zip(ends) {
            let word = end as usize / 64;
            let through = before_word[word] + weights.sum_of_word(word, selected[word] & u64::MAX >> (63 - end % 64));
            *sum = through - previous;
            previous = through;
        }
        sums
    }
}
