//! One bit for each pixel.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use wide::u8x16;

use super::vectorised;
use crate::image::{bytes_of, pixel_bytes, with_word};

/// A set of positions, as bits.
#[derive(Clone, Debug)]
pub struct Mask {
    /// With one to spare, so that 64 bits can be read from any position.
    pub(super) words: Vec<u64>,
    length: usize,
}

impl Mask {
    /// None of `length` positions.
    pub fn none(length: usize) -> Self {
        Self { words: vec![0; length / 64 + 2], length }
    }

    /// The set bits of an Arrow buffer.
    pub fn from_bits(bits: &BooleanBuffer) -> Self {
        let mut mask = Self::none(bits.len());
        mask.words.iter_mut().zip(bits.bit_chunks().iter_padded()).for_each(|(word, bits)| *word = bits);
        mask
    }

    /// The positions at which a pair of `a` and `b` passes the test.
    #[inline(always)]
    pub(super) fn of_pairs<T: Copy>(a: &[T], b: &[T], test: impl Fn(T, T) -> bool) -> Self {
        let mut mask = Self::none(a.len());
        let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<64>(), b.as_chunks::<64>());
        for ((word, a), b) in mask.words.iter_mut().zip(a_chunks).zip(b_chunks) {
            let mut flags = [0; 64];
            for index in 0..64 {
                flags[index] = if test(a[index], b[index]) { u8::MAX } else { 0 };
            }
            *word = pack(&flags);
        }
        let rest = a_rest.iter().zip(b_rest).enumerate();
        mask.words[a_chunks.len()] = rest.fold(0, |word, (bit, (&a, &b))| word | u64::from(test(a, b)) << bit);
        mask
    }

    /// Adds a range of positions.
    #[inline]
    pub fn insert(&mut self, range: Range<usize>) {
        let (first, last) = (range.start / 64, range.end / 64);
        let (from_start, before_end) = (u64::MAX << (range.start % 64), (1 << (range.end % 64)) - 1);
        if first == last {
            self.words[first] |= from_start & before_end;
        } else {
            self.words[first] |= from_start;
            self.words[first + 1..last].fill(u64::MAX);
            self.words[last] |= before_end;
        }
    }

    /// Whether it holds no position.
    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    /// How many positions it holds.
    pub fn count(&self) -> usize {
        count(&self.words)
    }

    /// Its bits, 64 to a word, with zeros after the last.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// Keeps the positions that `other` holds too.
    pub fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    /// Adds the positions of `other`.
    pub fn unite(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }

    /// Drops the positions of `other`.
    pub fn subtract(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    /// The bits of `count` positions from `start`, for a count from 1 to 64.
    #[inline(always)]
    pub(super) fn bits(&self, start: usize, count: usize) -> u64 {
        let pair = u128::from(self.words[start / 64]) | u128::from(self.words[start / 64 + 1]) << 64;
        (pair >> (start % 64)) as u64 & (u64::MAX >> (64 - count))
    }

    /// Adds each position whose value differs from the next one's.
    pub fn insert_changes(&mut self, array: &ArrayRef) {
        let bytes = bytes_of(array);
        self.unite(&with_word!(pixel_bytes(array.data_type()), Word => changes(bytes.typed_data::<Word>())));
        self.insert_null_changes(array.nulls());
    }

    /// Adds each position that is NULL while the next is not, or the reverse.
    pub fn insert_null_changes(&mut self, nulls: Option<&NullBuffer>) {
        if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
            let valid = Self::from_bits(nulls.inner());
            for (word, [bits, next]) in self.words.iter_mut().zip(valid.words.array_windows()) {
                *word |= bits ^ (bits >> 1 | next << 63);
            }
        }
    }

    /// The positions, in order.
    pub fn positions(&self) -> Vec<u32> {
        positions(&self.words)
    }

    pub(super) fn into_bits(self) -> BooleanBuffer {
        BooleanBuffer::new(Buffer::from_vec(self.words), 0, self.length)
    }
}

/// Packs bytes of all zeros or all ones into bits. The compiler does not find the instruction for this by itself.
#[inline(always)]
fn pack(flags: &[u8; 64]) -> u64 {
    let mut word = 0;
    for (index, sixteen) in flags.as_chunks::<16>().0.iter().enumerate() {
        word |= u64::from(u8x16::from_array(*sixteen).to_bitmask()) << (16 * index);
    }
    word
}

/// Where a numeric array's values are neither NaN nor `nodata`, as its own type holds that. NULLs are ignored.
pub fn has_data(array: &ArrayRef, nodata: f64) -> BooleanBuffer {
    let (bytes, data_type) = (bytes_of(array), array.data_type());
    let mask = match data_type {
        DataType::Float32 => outside(bytes.typed_data(), meant_by(nodata, f32::MAX.into()).map(|end| end as f32)),
        DataType::Float64 => outside(bytes.typed_data(), meant_by(nodata, f64::MAX)),
        _ => {
            let bits = 8 * pixel_bytes(data_type) as u32;
            let least = if data_type.is_signed_integer() { -(1 << (bits - 1)) } else { 0 };
            // A double cannot tell the greatest 64-bit integer from the one after it.
            let code = (nodata as i128).clamp(least, least + (1 << bits) - 1);
            if code as f64 != nodata {
                return BooleanBuffer::new_set(array.len());
            }
            with_word!(pixel_bytes(data_type), Word => outside(bytes.typed_data(), [code as Word; 2]))
        }
    };
    mask.into_bits()
}

/// The range of floats that a nodata stands for. The greatest float is often written with too few digits.
fn meant_by(nodata: f64, greatest: f64) -> [f64; 2] {
    let nearly = greatest * 0.999;
    match nodata {
        _ if nodata.is_nan() => [f64::INFINITY, f64::NEG_INFINITY],
        _ if nodata.is_infinite() || nodata.abs() < nearly => [nodata; 2],
        ..0.0 => [-greatest, -nearly],
        _ => [nearly, greatest],
    }
}

vectorised! {
    /// Where values are neither NaN nor infinite.
    pub fn are_finite(values: &[f64]) -> BooleanBuffer {
        Mask::of_pairs(values, values, |value, _| value.is_finite()).into_bits()
    }
}

vectorised! {
    fn outside<T: ArrowNativeType>(values: &[T], range: [T; 2]) -> Mask {
        // NaN is neither below nor above.
        Mask::of_pairs(values, values, |value, _| (value < range[0]) | (value > range[1]))
    }
}

vectorised! {
    fn changes<T: ArrowNativeType>(values: &[T]) -> Mask {
        let pairs = values.len().saturating_sub(1);
        Mask::of_pairs(&values[..pairs], &values[values.len() - pairs..], |value, next| value != next)
    }
}

vectorised! {
    fn count(words: &[u64]) -> usize {
        words.iter().map(|word| word.count_ones() as usize).sum()
    }
}

vectorised! {
    fn positions(words: &[u64]) -> Vec<u32> {
        // Eight are written at a time, wanted or not: that is cheaper than a branch on each bit.
        const STRIDE: usize = 8;
        let total = count(words);
        let (mut positions, mut count) = (vec![0; total + STRIDE], 0);
        for (&word, base) in words.iter().zip((0u32..).step_by(64)) {
            let (mut bits, mut next) = (word, count);
            while bits != 0 {
                for position in &mut positions[next..next + STRIDE] {
                    *position = base + bits.trailing_zeros();
                    bits &= bits.wrapping_sub(1);
                }
                next += STRIDE;
            }
            count += word.count_ones() as usize;
        }
        positions.truncate(total);
        positions
    }
}
