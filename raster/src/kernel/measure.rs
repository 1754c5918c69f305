//! One number for each tally: a count, a sum, an extreme or a spread.

use std::convert::identity;
use std::ops::Add;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float64Type, Int64Type};

use super::{Run, Segment, is_small, vectorised};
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
    /// Outside a count, this is only 1 or 0: whether the tally has any value.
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

    /// Adds runs of `values`, or of ones, to their tallies, of which there are now `tallies`. A row counts only
    /// where `valid` says so. A float sum is multiplied by its segment's weight.
    pub fn add(
        &mut self,
        tallies: usize,
        (runs, segments): (&[Run], &[Segment]),
        values: Option<&ArrayRef>,
        valid: Option<&NullBuffer>,
        weights: &[f64],
    ) {
        let kept: Vec<Run>;
        let runs = match valid.filter(|valid| valid.null_count() > 0) {
            None => runs,
            Some(valid) => {
                kept = runs.iter().filter(|run| valid.is_valid(run.start as usize)).copied().collect();
                &kept
            }
        };
        self.counts.resize(tallies, 0);
        match (self.operation, values) {
            (Operation::Deviations, Some(values)) => {
                self.moments.resize(tallies, Moments::default());
                add_deviations(&mut self.moments, runs, segments, values.as_primitive::<Float64Type>().values());
            }
            (Operation::Count, _) => {}
            (Operation::Sum, Some(codes)) if is_small(codes.data_type()) => {
                self.add_codes(runs, segments, weights, codes)
            }
            (_, Some(values)) if self.is_integer => {
                self.add_integers(runs, segments, values.as_primitive::<Int64Type>().values());
            }
            (_, Some(values)) => self.add_floats(runs, weights, values.as_primitive::<Float64Type>().values()),
            (_, None) => {
                self.floats.resize(tallies, 0.0);
                let totals = &mut self.floats[..];
                for run in runs {
                    totals[run.tally as usize] += f64::from(run.end - run.start) * weights[run.segment as usize];
                }
            }
        }
        let counts = &mut self.counts[..];
        match self.operation {
            Operation::Count => runs.iter().for_each(|run| counts[run.tally as usize] += run.pixels(segments)),
            _ => runs.iter().for_each(|run| counts[run.tally as usize] = 1),
        }
    }

    fn add_integers(&mut self, runs: &[Run], segments: &[Segment], values: &[i64]) {
        let start = match self.operation {
            Operation::Min => i64::MAX,
            Operation::Max => i64::MIN,
            _ => 0,
        };
        self.integers.resize(self.counts.len(), start.into());
        add_integers(self.operation, &mut self.integers, runs, segments, values);
    }

    fn add_floats(&mut self, runs: &[Run], weights: &[f64], values: &[f64]) {
        let start = match self.operation {
            Operation::Min => f64::INFINITY,
            Operation::Max => f64::NEG_INFINITY,
            _ => 0.0,
        };
        self.floats.resize(self.counts.len(), start);
        add_floats(self.operation, &mut self.floats, runs, weights, values);
    }

    fn add_codes(&mut self, runs: &[Run], segments: &[Segment], weights: &[f64], codes: &ArrayRef) {
        let bytes = bytes_of(codes);
        let sums = match codes.data_type() {
            DataType::UInt8 => code_sums(runs, bytes.typed_data::<u8>()),
            DataType::Int8 => code_sums(runs, bytes.typed_data::<i8>()),
            DataType::UInt16 => code_sums(runs, bytes.typed_data::<u16>()),
            _ => code_sums(runs, bytes.typed_data::<i16>()),
        };
        let each = runs.iter().zip(sums).map(|(run, sum)| (run.tally as usize, run.segment as usize, sum));
        if self.is_integer {
            self.integers.resize(self.counts.len(), 0);
            each.for_each(|(tally, at, sum)| self.integers[tally] += i128::from(sum) * i128::from(segments[at].repeat));
        } else {
            self.floats.resize(self.counts.len(), 0.0);
            each.for_each(|(tally, at, sum)| self.floats[tally] += sum as f64 * weights[at]);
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

impl Run {
    #[inline(always)]
    fn of<'a, T>(&self, values: &'a [T]) -> &'a [T] {
        &values[self.start as usize..self.end as usize]
    }

    #[inline(always)]
    fn pixels(&self, segments: &[Segment]) -> i64 {
        i64::from(self.end - self.start) * i64::from(segments[self.segment as usize].repeat)
    }
}

vectorised! {
    fn add_integers(operation: Operation, totals: &mut [i128], runs: &[Run], segments: &[Segment], values: &[i64]) {
        // Vectors have no 128-bit integers, but fewer than 2^30 values of 33 bits cannot overflow 64.
        let may_overflow = fold(values, 0, |bits, value| bits | value ^ (value >> 63)) >> 33 != 0;
        for run in runs {
            let (total, values) = (&mut totals[run.tally as usize], run.of(values));
            *total = match operation {
                Operation::Min => (*total).min(fold(values, i64::MAX, i64::min).into()),
                Operation::Max => (*total).max(fold(values, i64::MIN, i64::max).into()),
                _ if may_overflow => {
                    let sum: i128 = values.iter().map(|&value| i128::from(value)).sum();
                    *total + sum * i128::from(segments[run.segment as usize].repeat)
                }
                _ => {
                    let sum = fold(values, 0, i64::wrapping_add);
                    *total + i128::from(sum) * i128::from(segments[run.segment as usize].repeat)
                }
            };
        }
    }
}

vectorised! {
    fn add_floats(operation: Operation, totals: &mut [f64], runs: &[Run], weights: &[f64], values: &[f64]) {
        for run in runs {
            let total = &mut totals[run.tally as usize];
            *total = match operation {
                Operation::Min => least(*total, fold_lanes(values, run, f64::INFINITY, identity, least)),
                Operation::Max => greatest(*total, fold_lanes(values, run, f64::NEG_INFINITY, identity, greatest)),
                _ => *total + fold_lanes(values, run, 0.0, identity, f64::add) * weights[run.segment as usize],
            };
        }
    }
}

vectorised! {
    fn add_deviations(totals: &mut [Moments], runs: &[Run], segments: &[Segment], values: &[f64]) {
        for run in runs {
            let (first, length) = (values[run.start as usize], f64::from(run.end - run.start));
            let mean = first + fold_lanes(values, run, 0.0, |value| value - first, f64::add) / length;
            let deviations = fold_lanes(values, run, 0.0, |value| (value - mean) * (value - mean), f64::add);
            totals[run.tally as usize].pool(Moments { count: run.pixels(segments) as f64, mean, deviations });
        }
    }
}

vectorised! {
    fn code_sums<T: Copy + Into<i32>>(runs: &[Run], codes: &[T]) -> Vec<i64> {
        let mut sums = vec![0; runs.len()];
        for (sum, run) in sums.iter_mut().zip(runs) {
            // So many codes of 16 bits cannot overflow 32, and twice as many of those fit a vector.
            for part in run.of(codes).chunks(1 << 15) {
                let mut part_sum = 0i32;
                for &code in part {
                    part_sum = part_sum.wrapping_add(code.into());
                }
                *sum += i64::from(part_sum);
            }
        }
        sums
    }
}

/// As in DataFusion, NaN is greater than every number.
#[inline(always)]
fn greatest(a: f64, b: f64) -> f64 {
    if b > a || b.is_nan() { b } else { a }
}

#[inline(always)]
fn least(a: f64, b: f64) -> f64 {
    if b < a { b } else { a }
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
const FILLED: [[u64; LANES]; LANES] = {
    let (mut filled, mut at) = ([[0; LANES]; LANES], 0);
    while at < LANES * LANES {
        filled[at / LANES][at % LANES] = if at % LANES < at / LANES { u64::MAX } else { 0 };
        at += 1;
    }
    filled
};

/// Folds a run in fixed lanes, so that it vectorises and yet every processor gives the same digits.
#[inline(always)]
fn fold_lanes(
    values: &[f64],
    run: &Run,
    none: f64,
    term: impl Fn(f64) -> f64,
    combine: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (chunks, rest) = run.of(values).as_chunks::<LANES>();
    // Most runs are short, and of a length that no branch can predict. So this reads past the end, and masks.
    let mut lanes = [none; LANES];
    if let Some(chunk) = values[run.end as usize - rest.len()..].first_chunk::<LANES>() {
        let filled = &FILLED[rest.len()];
        for lane in 0..LANES {
            lanes[lane] = f64::from_bits(term(chunk[lane]).to_bits() & filled[lane] | none.to_bits() & !filled[lane]);
        }
    } else {
        let mut padded = [none; LANES];
        padded.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = term(value));
        lanes = padded;
    }
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(chunk[lane]));
        }
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h)))
}
