//! MEDIAN and PERCENTILE_CONT. In a float layer nearly every value may be distinct, so they select instead of sorting.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue};
use rayon::slice::ParallelSliceMut;

use super::{Histogram, LEAST_WORTH_MERGING};

#[derive(Debug)]
pub struct Interpolated {
    fraction: f64,
    is_descending: bool,
    /// Values and their counts, in no order. A value may stand several times.
    entries: Vec<(f64, i64)>,
    next_merge: usize,
}

impl Interpolated {
    pub fn new(fraction: f64, is_descending: bool) -> Self {
        Self { fraction, is_descending, entries: Vec::new(), next_merge: LEAST_WORTH_MERGING }
    }

    /// Keeps memory in step with the number of distinct values. A merge that gains little puts the next one off.
    fn merge(&mut self) {
        let before = self.entries.len();
        self.entries.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        self.entries.dedup_by(|next, kept| {
            let is_same = next.0.total_cmp(&kept.0).is_eq();
            kept.1 += if is_same { next.1 } else { 0 };
            is_same
        });
        let after = self.entries.len();
        self.next_merge = LEAST_WORTH_MERGING.max(after * if 2 * after < before { 4 } else { 64 });
    }

    /// The value at a position in the sorted list of all `total` of them.
    fn value_at(&mut self, position: i64, total: i64) -> f64 {
        let mut position = if self.is_descending { total - 1 - position } else { position };
        let mut rest = &mut self.entries[..];
        loop {
            let (below, &mut (value, count), above) =
                rest.select_nth_unstable_by(rest.len() / 2, |a, b| a.0.total_cmp(&b.0));
            let before = total_count(below);
            if position < before {
                rest = below;
            } else if position < before + count {
                return value;
            } else {
                (rest, position) = (above, position - before - count);
            }
        }
    }
}

fn total_count(entries: &[(f64, i64)]) -> i64 {
    entries.iter().map(|(_, count)| count).sum()
}

impl Histogram for Interpolated {
    fn add(&mut self, values: &ArrayRef, counts: &[i64]) -> Result<()> {
        let entries = values.as_primitive::<Float64Type>().iter().zip(counts.iter().copied());
        self.entries.extend(entries.filter_map(|(value, count)| value.zip((count > 0).then_some(count))));
        if self.entries.len() > self.next_merge {
            self.merge();
        }
        Ok(())
    }

    fn statistic(&mut self) -> Result<ScalarValue> {
        let total = total_count(&self.entries);
        if total == 0 {
            return Ok(ScalarValue::Float64(None));
        }
        let position = self.fraction * (total - 1) as f64;
        let low = self.value_at(position as i64, total);
        let high = if position.fract() == 0.0 { low } else { self.value_at(position as i64 + 1, total) };
        Ok((if low == high { low } else { low + (high - low) * position.fract() }).into())
    }

    fn entries(&mut self) -> Result<(ArrayRef, Vec<i64>)> {
        let (values, counts): (Vec<_>, _) = self.entries.iter().copied().unzip();
        Ok((Arc::new(Float64Array::from(values)), counts))
    }

    fn entry_count(&self) -> usize {
        self.entries.len()
    }
}
