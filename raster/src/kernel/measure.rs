//! One number for each tally: a count, a sum, an extreme or a spread.

use std::convert::identity;
use std::ops::{Add, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float64Type, Int64Type};
use wide::f64x2;

use super::{Runs, is_small, vectorised};
use crate::image::bytes_of;

/// What a measure computes from the values that are not NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// How many there are.
    Count,
    /// Their sum: exact for integers, and weighted for floats.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The sum of their squared distances from their mean.
    Deviations,
}

/// What the variance of a sample is made from. Unlike a sum of squares, it loses no digits to a large mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    /// The number of values.
    pub count: f64,
    /// Their mean.
    pub mean: f64,
    /// The sum of their squared distances from it.
    pub deviations: f64,
}

impl Moments {
    /// Takes in a sample that is not empty, by the formula of Chan, Golub and LeVeque.
    pub fn pool(&mut self, other: Self) {
        let (gap, share) = (other.mean - self.mean, other.count / (self.count + other.count));
        self.deviations += other.deviations + gap * (gap * self.count * share);
        self.mean += gap * share;
        self.count += other.count;
    }
}

/// An operation's running result for each tally. Values are `Int64` or `Float64`, or for a sum, a small layer's codes.
#[derive(Debug)]
pub struct Measure {
    operation: Operation,
    is_integer: bool,
    /// Outside a count, this only tells by being above 0 that the tally has a value.
    counts: Vec<i64>,
    integers: Vec<i128>,
    floats: Vec<f64>,
    moments: Vec<Moments>,
}

impl Operation {
    /// The type of the result for values that are integers, or are not.
    pub fn data_type(self, is_integer: bool) -> DataType {
        match (self, is_integer) {
            (Self::Count, _) | (Self::Min | Self::Max, true) => DataType::Int64,
            (Self::Sum, true) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
            _ => DataType::Float64,
        }
    }
}

impl Measure {
    /// A measure with no tallies yet.
    pub fn new(operation: Operation, is_integer: bool) -> Self {
        Self {
            operation,
            is_integer,
            counts: Vec::new(),
            integers: Vec::new(),
            floats: Vec::new(),
            moments: Vec::new(),
        }
    }

    /// Adds runs of `values`, or of ones, to their tallies, of which there are now `tallies`. A float sum is multiplied
    /// by its segment's weight.
    pub fn add(&mut self, tallies: usize, runs: Runs, values: Option<&ArrayRef>, weights: &[f64]) {
        self.counts.resize(tallies, 0);
        match (self.operation, values) {
            (Operation::Count, _) => return add_counts(&mut self.counts, runs),
            (Operation::Deviations, Some(values)) => {
                self.moments.resize(tallies, Moments::default());
                add_deviations(&mut self.moments, runs, values.as_primitive::<Float64Type>().values());
            }
            (Operation::Sum, Some(codes)) if is_small(codes.data_type()) => self.add_codes(runs, weights, codes),
            (_, Some(values)) if self.is_integer => {
                self.add_integers(runs, values.as_primitive::<Int64Type>().values())
            }
            (_, Some(values)) => self.add_floats(runs, weights, values.as_primitive::<Float64Type>().values()),
            (_, None) => {
                self.floats.resize(tallies, 0.0);
                add_weights(&mut self.floats, runs, weights);
            }
        }
        // Once every tally has a value, there is nothing to count. Only among few is it quick to tell.
        if tallies > runs.lasts.len() || self.counts.contains(&0) {
            add_counts(&mut self.counts, runs);
        }
    }

    fn add_integers(&mut self, runs: Runs, values: &[i64]) {
        let start = match self.operation {
            Operation::Min => i64::MAX,
            Operation::Max => i64::MIN,
            _ => 0,
        };
        self.integers.resize(self.counts.len(), start.into());
        add_integers(self.operation, &mut self.integers, runs, values);
    }

    fn add_floats(&mut self, runs: Runs, weights: &[f64], values: &[f64]) {
        let start = match self.operation {
            Operation::Min => f64::NAN,
            Operation::Max => f64::NEG_INFINITY,
            _ => 0.0,
        };
        self.floats.resize(self.counts.len(), start);
        add_floats(self.operation, &mut self.floats, runs, weights, values);
    }

    fn add_codes(&mut self, runs: Runs, weights: &[f64], codes: &ArrayRef) {
        let bytes = bytes_of(codes);
        let mut sums = match codes.data_type() {
            DataType::UInt8 => code_sums(runs, bytes.typed_data::<u8>()),
            DataType::Int8 => code_sums(runs, bytes.typed_data::<i8>()),
            DataType::UInt16 => code_sums(runs, bytes.typed_data::<u16>()),
            _ => code_sums(runs, bytes.typed_data::<i16>()),
        }
        .into_iter();
        let mut next_sum = || sums.next().unwrap_or_default();
        if self.is_integer {
            self.integers.resize(self.counts.len(), 0);
            let add = |tally: usize, _, repeat| self.integers[tally] += i128::from(next_sum()) * i128::from(repeat);
            runs.for_each(|segment| runs.repeat(segment), add);
        } else {
            self.floats.resize(self.counts.len(), 0.0);
            runs.for_each(
                |segment| weights[segment],
                |tally, _, weight| self.floats[tally] += next_sum() as f64 * weight,
            );
        }
    }

    /// The result for each tally. All but a count are NULL where there were no values.
    pub fn finish(self) -> ArrayRef {
        let nulls =
            Some(self.counts.iter().map(|&count| count > 0).collect::<NullBuffer>()).filter(|n| n.null_count() > 0);
        match self.operation.data_type(self.is_integer) {
            _ if self.operation == Operation::Count => Arc::new(Int64Array::from(self.counts)),
            _ if self.operation == Operation::Deviations => {
                Arc::new(Float64Array::new(self.moments.iter().map(|moments| moments.deviations).collect(), nulls))
            }
            DataType::Float64 => Arc::new(Float64Array::new(self.floats.into(), nulls)),
            DataType::Int64 => {
                Arc::new(Int64Array::new(self.integers.iter().map(|&value| value as i64).collect(), nulls))
            }
            decimal => Arc::new(Decimal128Array::new(self.integers.into(), nulls).with_data_type(decimal)),
        }
    }
}

// Apart from their caller, these two keep their variables in registers.
#[inline(never)]
fn add_counts(totals: &mut [i64], runs: Runs) {
    runs.for_each(|segment| runs.repeat(segment), |tally, rows, repeat| totals[tally] += length(rows) * repeat);
}

#[inline(never)]
fn add_weights(totals: &mut [f64], runs: Runs, weights: &[f64]) {
    runs.for_each(|segment| weights[segment], |tally, rows, weight| totals[tally] += length(rows) as f64 * weight);
}

#[inline(always)]
fn length(rows: Range<usize>) -> i64 {
    (rows.end - rows.start) as i64
}

vectorised! {
    fn add_integers(operation: Operation, totals: &mut [i128], runs: Runs, values: &[i64]) {
        // Vectors have no 128-bit integers, but fewer than 2^30 values of 33 bits cannot overflow 64.
        let may_overflow = fold(values, 0, |bits, value| bits | value ^ (value >> 63)) >> 33 != 0;
        runs.for_each(|segment| i128::from(runs.repeat(segment)), |tally, rows, repeat| {
            let (total, values) = (&mut totals[tally], &values[rows]);
            *total = match operation {
                Operation::Min => (*total).min(fold(values, i64::MAX, i64::min).into()),
                Operation::Max => (*total).max(fold(values, i64::MIN, i64::max).into()),
                _ if may_overflow => *total + values.iter().map(|&value| i128::from(value)).sum::<i128>() * repeat,
                _ => *total + i128::from(fold(values, 0, i64::wrapping_add)) * repeat,
            };
        });
    }
}

vectorised! {
    fn add_floats(operation: Operation, totals: &mut [f64], runs: Runs, weights: &[f64], values: &[f64]) {
        match operation {
            Operation::Min => runs.for_each(drop, |tally, rows, ()| {
                totals[tally] = fold_lanes(values, rows, totals[tally], identity, least);
            }),
            Operation::Max => runs.for_each(drop, |tally, rows, ()| {
                totals[tally] = fold_lanes(values, rows, totals[tally], identity, greatest);
            }),
            _ => runs.for_each(|segment| weights[segment], |tally, rows, weight| {
                totals[tally] += fold_lanes(values, rows, 0.0, identity, f64x2::add) * weight;
            }),
        }
    }
}

vectorised! {
    fn add_deviations(totals: &mut [Moments], runs: Runs, values: &[f64]) {
        runs.for_each(|segment| runs.repeat(segment) as f64, |tally, rows, repeat| {
            let (first, length) = (values[rows.start], rows.len() as f64);
            let mean = first + fold_lanes(values, rows.clone(), 0.0, |value| value - first, f64x2::add) / length;
            let deviations = fold_lanes(values, rows, 0.0, |value| (value - mean) * (value - mean), f64x2::add);
            totals[tally].pool(Moments { count: length * repeat, mean, deviations });
        });
    }
}

vectorised! {
    fn code_sums<T: Copy + Into<i32>>(runs: Runs, codes: &[T]) -> Vec<i64> {
        let mut sums = Vec::with_capacity(runs.lasts.len());
        runs.for_each(drop, |_, rows, ()| {
            let mut sum = 0;
            // So many codes of 16 bits cannot overflow 32, and twice as many of those fit a vector.
            for part in codes[rows].chunks(1 << 15) {
                let mut part_sum = 0i32;
                for &code in part {
                    part_sum = part_sum.wrapping_add(code.into());
                }
                sum += i64::from(part_sum);
            }
            sums.push(sum);
        });
        sums
    }
}

/// As in DataFusion, NaN is greater than every number.
#[inline(always)]
fn greatest(a: f64x2, b: f64x2) -> f64x2 {
    (b.simd_gt(a) | b.is_nan()).select(b, a)
}

#[inline(always)]
fn least(a: f64x2, b: f64x2) -> f64x2 {
    (b.simd_lt(a) | a.is_nan()).select(b, a)
}

/// The standard fold may be compiled apart from its caller, and so without the caller's vector instructions.
#[inline(always)]
fn fold(values: &[i64], mut result: i64, combine: impl Fn(i64, i64) -> i64) -> i64 {
    for &value in values {
        result = combine(result, value);
    }
    result
}

const LANES: usize = 8;

/// For each length, the bits of the lanes that it fills.
const FILLED: [[f64; LANES]; LANES] = {
    let (mut filled, mut at) = ([[0.0; LANES]; LANES], 0);
    while at < LANES * LANES {
        filled[at / LANES][at % LANES] = f64::from_bits(if at % LANES < at / LANES { u64::MAX } else { 0 });
        at += 1;
    }
    filled
};

/// Folds a run in fixed lanes, so that every processor gives the same digits.
#[inline(always)]
fn fold_lanes(
    values: &[f64],
    rows: Range<usize>,
    none: f64,
    term: impl Fn(f64x2) -> f64x2,
    combine: impl Fn(f64x2, f64x2) -> f64x2,
) -> f64 {
    let pair = |chunk: &[f64; LANES], index: usize| f64x2::from_array([chunk[2 * index], chunk[2 * index + 1]]);
    let (chunks, rest) = values[rows.clone()].as_chunks::<LANES>();
    // Most runs are short, and of a length that no branch can predict. So this reads past the end, and masks.
    let mut padded;
    let last = match values[rows.end - rest.len()..].first_chunk() {
        Some(chunk) => chunk,
        None => {
            padded = [0.0; LANES];
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        }
    };
    let mut pairs = [f64x2::splat(none); LANES / 2];
    for (index, lanes) in pairs.iter_mut().enumerate() {
        *lanes = pair(&FILLED[rest.len()], index).select(term(pair(last, index)), *lanes);
    }
    for chunk in chunks {
        for (index, lanes) in pairs.iter_mut().enumerate() {
            *lanes = combine(*lanes, term(pair(chunk, index)));
        }
    }
    let [even, odd] = combine(combine(pairs[0], pairs[2]), combine(pairs[1], pairs[3])).to_array();
    combine(f64x2::splat(even), f64x2::splat(odd)).to_array()[0]
}
