//! Layers of 8 or 16 bits have so few codes that any function of one can be a table.

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, ArrowNativeTypeOp, DataType};
use arrow::error::ArrowError;

use super::{Mask, vectorised};
use crate::image::{array_of, bytes_of, pixel_bytes, with_word};

/// A set of up to this many ranges of codes is tested with vector comparisons alone.
const MAX_RANGES: usize = 6;

/// Whether a layer of this type has few enough codes for a table.
pub fn is_small(data_type: &DataType) -> bool {
    data_type.is_integer() && pixel_bytes(data_type) <= 2
}

/// The first `count` codes of a small type, in the order of their bits.
pub fn all_codes(data_type: &DataType, count: usize) -> ArrayRef {
    let values = with_word!(pixel_bytes(data_type), Word => (0..count).map(Word::usize_as).collect());
    array_of(data_type, values, None)
}

/// The pixels of a small layer, read as indices into tables.
#[derive(Debug)]
pub struct Codes {
    bytes: Buffer,
    is_wide: bool,
}

macro_rules! with_codes {
    ($self:expr, $codes:ident => $body:expr) => {
        if $self.is_wide {
            let $codes = $self.bytes.typed_data::<u16>();
            $body
        } else {
            let $codes = $self.bytes.typed_data::<u8>();
            $body
        }
    };
}

impl Codes {
    /// The codes of a small array, whether or not they are NULL.
    pub fn new(array: &ArrayRef) -> Self {
        Self { bytes: bytes_of(array), is_wide: pixel_bytes(array.data_type()) == 2 }
    }

    /// Bits in a code.
    pub fn bits(&self) -> u32 {
        if self.is_wide { 16 } else { 8 }
    }

    /// Bits in the size of the smallest table that holds every code here. Most 16-bit layers use few of theirs.
    pub fn used_bits(&self) -> u32 {
        if self.is_wide { (u16::BITS - any_bits(self.bytes.typed_data()).leading_zeros()).max(8) } else { 8 }
    }

    /// Appends the code at each position, which fits in `bits`, to the bits of its cell.
    pub fn append_to(&self, cells: &mut [u32], positions: &[u32], bits: u32) {
        with_codes!(self, codes => {
            for (cell, &at) in cells.iter_mut().zip(positions) {
                *cell = *cell << bits | u32::from(codes[at as usize]);
            }
        });
    }

    /// The codes as unsigned integers.
    fn indices(&self, nulls: Option<&NullBuffer>) -> ArrayRef {
        array_of(if self.is_wide { &DataType::UInt16 } else { &DataType::UInt8 }, self.bytes.clone(), nulls.cloned())
    }
}

/// A value for each code of [`all_codes`].
#[derive(Debug)]
pub struct CodeTable {
    values: ArrayRef,
    /// The codes whose value is not NULL, unless that is all of them.
    valid: Option<CodeSet>,
}

impl CodeTable {
    /// The values of the codes, in order.
    pub fn new(values: ArrayRef) -> Self {
        Self { valid: values.nulls().map(|valid| CodeSet::new(valid.inner())), values }
    }

    /// The pixels that are among `nulls` or whose value is NULL.
    pub fn nulls(&self, codes: &Codes, nulls: Option<&NullBuffer>) -> Option<NullBuffer> {
        let valid = self.valid.as_ref().map(|valid| NullBuffer::new(valid.test(codes)));
        NullBuffer::union(valid.as_ref(), nulls).filter(|nulls| nulls.null_count() > 0)
    }

    /// Each pixel's value, or NULL if it is among `nulls`.
    ///
    /// # Errors
    /// If the values are text, and there is too much of it for one array.
    pub fn look_up(&self, codes: &Codes, nulls: Option<&NullBuffer>) -> Result<ArrayRef, ArrowError> {
        let data_type = self.values.data_type();
        if data_type.primitive_width().is_none_or(|width| width > 8) {
            return take(&self.values, &codes.indices(nulls), None);
        }
        let entries = bytes_of(&self.values);
        let values = with_word!(pixel_bytes(data_type), Word => {
            with_codes!(codes, codes => gather(entries.typed_data::<Word>(), codes))
        });
        Ok(array_of(data_type, values, self.nulls(codes, nulls)))
    }
}

/// The codes that pass a test.
#[derive(Debug)]
pub struct CodeSet {
    members: Vec<bool>,
    /// The first and last code of each range of members, or one range around them all if there are many.
    ranges: Vec<(usize, usize)>,
    is_exact: bool,
}

impl CodeSet {
    /// The codes whose bit is set.
    pub fn new(members: &BooleanBuffer) -> Self {
        let mut ranges: Vec<_> = members.set_slices().map(|(start, end)| (start, end - 1)).collect();
        let is_exact = ranges.len() <= MAX_RANGES;
        if !is_exact {
            ranges = vec![(ranges[0].0, ranges[ranges.len() - 1].1)];
        }
        Self { members: if is_exact { Vec::new() } else { members.iter().collect() }, ranges, is_exact }
    }

    /// Keeps in `mask` the pixels whose codes are members.
    pub fn filter(&self, codes: &Codes, mask: &mut Mask) {
        with_codes!(codes, codes => {
            let code = ArrowNativeType::usize_as;
            let each = self.ranges.iter().map(|&(first, last)| within(codes, code(first), code(last - first)));
            let any = each.reduce(|mut any, more| {
                any.unite(&more);
                any
            });
            mask.intersect(&any.unwrap_or_else(|| Mask::none(codes.len())));
            if !self.is_exact {
                keep_members(&mut mask.words, codes, &self.members);
            }
        });
    }

    /// Whether each pixel's code is a member.
    pub fn test(&self, codes: &Codes) -> BooleanBuffer {
        let length = with_codes!(codes, codes => codes.len());
        let mut mask = Mask::none(length);
        mask.insert(0..length);
        self.filter(codes, &mut mask);
        mask.into_bits()
    }
}

vectorised! {
    fn within<T: ArrowNativeTypeOp>(codes: &[T], first: T, span: T) -> Mask {
        Mask::of_pairs(codes, codes, |code, _| code.sub_wrapping(first) <= span)
    }
}

vectorised! {
    fn keep_members<T: ArrowNativeType>(words: &mut [u64], codes: &[T], members: &[bool]) {
        for (word, codes) in words.iter_mut().zip(codes.chunks(64)) {
            let (mut rest, mut kept) = (*word, 0);
            while rest != 0 {
                let bit = rest.trailing_zeros();
                kept |= u64::from(members[codes[bit as usize].as_usize()]) << bit;
                rest &= rest - 1;
            }
            *word = kept;
        }
    }
}

vectorised! {
    fn any_bits(codes: &[u16]) -> u16 {
        let mut bits = 0;
        for code in codes {
            bits |= code;
        }
        bits
    }
}

fn gather<T: ArrowNativeType, C: ArrowNativeType>(table: &[T], codes: &[C]) -> Buffer {
    // A table's size is a power of two above every code, so the mask changes nothing but lifts the bounds check out.
    Buffer::from_vec(codes.iter().map(move |code| table[code.as_usize() & (table.len() - 1)]).collect::<Vec<_>>())
}
