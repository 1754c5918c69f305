//! The surviving pixels of some zones in a window, and their values packed into dense arrays.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::ArrowNativeType;

use super::{Mask, vectorised};
use crate::grid::Rect;
use crate::image::{Pixels, array_of, bytes_of, pixel_bytes, with_word};
use crate::zone::Span;

/// Up to 64 pixels from `offset` in the window.
#[derive(Clone, Copy, Debug)]
struct Word {
    offset: u32,
    bits: u64,
}

/// The rows that come from one span. They share a zone, a row of the grid and a coverage.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// The zone's position in the list.
    pub zone: u32,
    /// The row of the grid.
    pub row: i32,
    /// The covered fraction of each pixel.
    pub coverage: f64,
    /// The number of rows up to the end of this segment.
    pub end: u32,
    /// The pixels that each row stands for: 1, except in a window where every layer is constant.
    pub repeat: u32,
    words_end: u32,
}

/// Chosen pixels of a window, as rows in the order in which they were chosen.
#[derive(Debug, Default)]
pub struct Selection {
    words: Vec<Word>,
    segments: Vec<Segment>,
}

impl Selection {
    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.end as usize)
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The segments, none of them empty.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Adds the pixels that `kept` holds of a zone's spans in `window`, until there are `enough` rows. Returns the
    /// spans that are left.
    pub fn extend<'a>(&mut self, zone: u32, spans: &'a [Span], window: Rect, kept: &Mask, enough: usize) -> &'a [Span] {
        &spans[extend(self, zone, spans, window, kept, enough)..]
    }

    /// Adds one row that stands for all the pixels of a span.
    #[inline]
    pub fn push_repeated(&mut self, zone: u32, span: &Span) {
        self.words.push(Word { offset: 0, bits: 1 });
        self.push_segment(zone, span, self.len() + 1, self.words.len(), (span.end - span.start) as u32);
    }

    #[inline(always)]
    fn push_segment(&mut self, zone: u32, span: &Span, end: usize, words_end: usize, repeat: u32) {
        let (end, words_end) = (end as u32, words_end as u32);
        self.segments.push(Segment { zone, row: span.row, coverage: span.coverage, end, repeat, words_end });
    }

    /// The rows whose bit is set.
    pub fn filter(&self, keep: &BooleanBuffer) -> Self {
        let (keep, mut kept) = (Mask::from_bits(keep), Self::default());
        let (mut row, mut first_word) = (0, 0);
        for segment in &self.segments {
            let mut count = 0;
            for word in &self.words[first_word..segment.words_end as usize] {
                let rows = word.bits.count_ones() as usize;
                let bits = deposit(keep.bits(row, rows), word.bits);
                kept.words.extend((bits != 0).then_some(Word { bits, ..*word }));
                count += bits.count_ones();
                row += rows;
            }
            first_word = segment.words_end as usize;
            if count > 0 {
                kept.segments.push(Segment {
                    end: kept.len() as u32 + count,
                    words_end: kept.words.len() as u32,
                    ..*segment
                });
            }
        }
        kept
    }

    /// A layer's value in each row.
    pub fn take(&self, pixels: &Pixels) -> ArrayRef {
        let array = pixels.array();
        let (bytes, length) = (bytes_of(array), self.len());
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let values = with_word!(pixel_bytes(array.data_type()), Value => Buffer::from_vec(match pixels {
            Pixels::Constant(_) => vec![bytes.typed_data::<Value>()[0]; length],
            Pixels::Varied(_) => compact(&self.words, bytes.typed_data::<Value>(), length),
        }));
        let nulls = nulls.map(|nulls| match pixels {
            Pixels::Constant(_) => NullBuffer::new_null(length),
            Pixels::Varied(_) => self.take_nulls(nulls),
        });
        array_of(array.data_type(), values, nulls)
    }

    fn take_nulls(&self, nulls: &NullBuffer) -> NullBuffer {
        let mut valid = BooleanBufferBuilder::new(self.len());
        for_each_run(&self.words, |run| {
            valid.append_packed_range(nulls.offset() + run.start..nulls.offset() + run.end, nulls.validity())
        });
        NullBuffer::new(valid.finish())
    }

    /// For each row, a value that depends on its pixel's offset in the window.
    pub fn by_pixel<T>(&self, value: impl Fn(usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        for_each_run(&self.words, |run| values.extend(run.map(&value)));
        values
    }

    /// For each row, the value of its pixel's column in the window.
    pub fn by_column<T: Copy>(&self, columns: &[T]) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        for_each_run(&self.words, |run| values.extend_from_slice(&columns[run.start % columns.len()..][..run.len()]));
        values
    }

    /// For each row, a value that depends on its segment.
    pub fn by_segment<T: Clone>(&self, value: impl Fn(&Segment) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        for segment in &self.segments {
            values.extend(repeat_n(value(segment), segment.end as usize - values.len()));
        }
        values
    }
}

/// Calls `visit` with the offsets of each run of set bits.
#[inline(always)]
fn for_each_run(words: &[Word], mut visit: impl FnMut(Range<usize>)) {
    for &Word { offset, bits } in words {
        let (mut firsts, mut lasts) = (bits & !(bits << 1), bits & !(bits >> 1));
        while firsts != 0 {
            visit((offset + firsts.trailing_zeros()) as usize..(offset + lasts.trailing_zeros() + 1) as usize);
            firsts &= firsts - 1;
            lasts &= lasts - 1;
        }
    }
}

/// Spreads the low bits of `bits` over the set bits of `places`.
fn deposit(mut bits: u64, places: u64) -> u64 {
    let mut spread = 0;
    for_each_run(&[Word { offset: 0, bits: places }], |run| {
        spread |= (bits & (u64::MAX >> (64 - run.len()))) << run.start;
        bits = bits.unbounded_shr(run.len() as u32);
    });
    spread
}

vectorised! {
    fn extend(selection: &mut Selection, zone: u32, spans: &[Span], window: Rect, kept: &Mask, enough: usize) -> usize {
        let (mut rows, mut used, mut taken) = (selection.len(), selection.words.len(), 0);
        let mut words = std::mem::take(&mut selection.words);
        while rows < enough && let Some(span) = spans.get(taken) {
            let start = window.offset(span.row, span.start);
            let last = start + (span.end - span.start - 1) as usize;
            let (first_used, under) = (used, &kept.words[start / 64..=last / 64]);
            if words.len() < used + under.len() {
                // Room for the next spans too, if there are any.
                words.resize(used + under.len() + (spans.len() - taken - 1).min(256), Word { offset: 0, bits: 0 });
            }
            // No branch could predict the empty words, so each is written, and overwritten by the next.
            let (room, mut offset, mut inside) = (&mut words[..], start / 64 * 64, u64::MAX << (start % 64));
            let mut push = |bits: u64| {
                room[used] = Word { offset: offset as u32, bits };
                used += usize::from(bits != 0);
                rows += bits.count_ones() as usize;
                offset += 64;
            };
            for bits in &under[..under.len() - 1] {
                push(bits & std::mem::replace(&mut inside, u64::MAX));
            }
            push(under[under.len() - 1] & inside & u64::MAX >> (63 - last % 64));
            if used > first_used {
                selection.push_segment(zone, span, rows, used, 1);
            }
            taken += 1;
        }
        words.truncate(used);
        selection.words = words;
        taken
    }
}

vectorised! {
    fn compact<T: ArrowNativeType>(words: &[Word], values: &[T], length: usize) -> Vec<T> {
        // A copy of fixed size is a few vector moves with no branch. The next run overwrites what it overshoots.
        const STRIDE: usize = 64;
        let (mut packed, mut count) = (vec![T::default(); length + STRIDE], 0);
        for_each_run(words, |run| {
            match values[run.start..].first_chunk::<STRIDE>() {
                Some(chunk) => packed[count..count + STRIDE].copy_from_slice(chunk),
                None => packed[count..count + run.len()].copy_from_slice(&values[run.clone()]),
            }
            count += run.len();
        });
        packed.truncate(length);
        packed
    }
}
