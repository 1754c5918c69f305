//! MODE and PERCENTILE_DISC, which pick one of the values and so take any type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{concat, partition, sort_to_indices, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use itertools::Itertools;

use super::{Histogram, LEAST_WORTH_MERGING};

#[derive(Debug)]
pub struct Picked {
    /// Without one, the commonest value is picked.
    fraction: Option<f64>,
    is_descending: bool,
    /// The first array is sorted and distinct. The others wait to be merged into it.
    values: Vec<ArrayRef>,
    counts: Vec<i64>,
}

impl Picked {
    pub fn new(data_type: &DataType, fraction: Option<f64>, is_descending: bool) -> Self {
        Self { fraction, is_descending, values: vec![new_empty_array(data_type)], counts: Vec::new() }
    }

    fn merge(&mut self) -> Result<()> {
        let values = concat(&self.values.iter().map(AsRef::as_ref).collect_vec())?;
        let order = sort_to_indices(&values, None, None)?;
        let sorted = take(&values, &order, None)?;
        let count = |run: std::ops::Range<usize>| {
            (run.start as u32, order.values()[run].iter().map(|&row| self.counts[row as usize]).sum::<i64>())
        };
        let runs = partition(&[Arc::clone(&sorted)])?.ranges().into_iter().map(count);
        let (firsts, counts): (Vec<_>, _) =
            runs.filter(|&(first, count)| count > 0 && sorted.is_valid(first as usize)).unzip();
        (self.values, self.counts) = (vec![take(&sorted, &UInt32Array::from(firsts), None)?], counts);
        Ok(())
    }

    /// Which distinct value stands at a position in the sorted list of all `total` of them.
    fn index_at(&self, position: i64, total: i64) -> usize {
        let mut remaining = if self.is_descending { total - 1 - position } else { position };
        let passed = self.counts.iter().take_while(|&&count| {
            remaining -= count;
            remaining >= 0
        });
        passed.count().min(self.counts.len() - 1)
    }
}

impl Histogram for Picked {
    fn add(&mut self, values: &ArrayRef, counts: &[i64]) -> Result<()> {
        self.counts.extend(counts);
        self.values.push(Arc::clone(values));
        if self.counts.len() > LEAST_WORTH_MERGING.max(4 * self.values[0].len()) { self.merge() } else { Ok(()) }
    }

    fn statistic(&mut self) -> Result<ScalarValue> {
        self.merge()?;
        let (values, total) = (&self.values[0], self.counts.iter().sum::<i64>());
        let index = match self.fraction {
            _ if total == 0 => return ScalarValue::try_from(values.data_type()),
            None if self.is_descending => self.counts.iter().position_max().unwrap_or(0),
            None => self.counts.iter().position_min_by_key(|&&count| -count).unwrap_or(0),
            Some(fraction) => {
                // In doubles 0.07 * 100 is a little over 7, and must not be rounded up to 8.
                let reached = (fraction * total as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil() as i64;
                self.index_at((reached - 1).max(0), total)
            }
        };
        ScalarValue::try_from_array(values, index)
    }

    fn entries(&mut self) -> Result<(ArrayRef, Vec<i64>)> {
        self.merge()?;
        Ok((Arc::clone(&self.values[0]), self.counts.clone()))
    }

    fn entry_count(&self) -> usize {
        self.counts.len()
    }
}
