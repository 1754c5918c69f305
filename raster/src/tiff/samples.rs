//! From the decompressed bytes of a block to one band's pixels.

use arrow::array::ArrayRef;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{ArrowNativeType, ArrowNativeTypeOp, DataType};
use half::f16;

use crate::ReadError;
use crate::image::{array_of, pixel_bytes, with_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predictor {
    None,
    Horizontal,
    FloatingPoint,
}

/// How the rows of a block hold their samples.
#[derive(Clone, Debug)]
pub struct Samples {
    pub data_type: DataType,
    bits: usize,
    /// Samples to a pixel within one block.
    pub interleaved: usize,
    width: usize,
    predictor: Predictor,
    big_endian: bool,
}

impl Samples {
    pub fn new(
        (format, bits): (u64, u64),
        interleaved: usize,
        width: usize,
        predictor: Predictor,
        big_endian: bool,
    ) -> Result<Self, ReadError> {
        let unsupported =
            || ReadError::Unsupported(format!("its {bits}-bit samples of format {format} are not supported"));
        let data_type = match (format, bits) {
            (1 | 4, 1..=8) => DataType::UInt8,
            (1 | 4, 9..=16) => DataType::UInt16,
            (1 | 4, 17..=32) => DataType::UInt32,
            (1 | 4, 64) => DataType::UInt64,
            (2, 8) => DataType::Int8,
            (2, 16) => DataType::Int16,
            (2, 32) => DataType::Int32,
            (2, 64) => DataType::Int64,
            (3, 16 | 32) => DataType::Float32,
            (3, 64) => DataType::Float64,
            _ => return Err(unsupported()),
        };
        let samples = Self { data_type, bits: bits as usize, interleaved, width, predictor, big_endian };
        if samples.is_packed() && (predictor != Predictor::None || (bits == 24 && big_endian)) {
            return Err(unsupported());
        }
        Ok(samples)
    }

    fn is_packed(&self) -> bool {
        !matches!(self.bits, 8 | 16 | 32 | 64)
    }

    pub fn row_bytes(&self) -> usize {
        (self.width * self.interleaved * self.bits).div_ceil(8)
    }

    /// Undoes the predictor and the byte order, in place.
    pub fn restore(&self, block: &mut MutableBuffer) {
        if self.is_packed() {
            return;
        }
        let size = self.bits / 8;
        if self.predictor == Predictor::FloatingPoint {
            let mut planes = vec![0; self.row_bytes()];
            for row in block.as_slice_mut().chunks_exact_mut(self.row_bytes()) {
                accumulate(row, self.interleaved);
                planes.copy_from_slice(row);
                with_word!(size, Word => join_planes::<{ size_of::<Word>() }>(&planes, row));
            }
            return;
        }
        with_word!(size, Word => {
            let words = block.typed_data_mut::<Word>();
            if self.big_endian {
                words.iter_mut().for_each(|word| *word = word.swap_bytes());
            }
            if self.predictor == Predictor::Horizontal {
                words.chunks_exact_mut(self.width * self.interleaved).for_each(|row| accumulate(row, self.interleaved));
            }
        });
    }

    /// The pixels of one of the samples in a restored block.
    pub fn extract(&self, block: &Buffer, sample: usize) -> ArrayRef {
        let values = if self.is_packed() {
            with_word!(pixel_bytes(&self.data_type), Word => self.unpack::<Word>(block, sample))
        } else if self.interleaved == 1 {
            block.clone()
        } else {
            with_word!(self.bits / 8, Word => {
                block.typed_data::<Word>().chunks_exact(self.interleaved).map(|pixel| pixel[sample]).collect()
            })
        };
        if self.bits == 16 && self.data_type == DataType::Float32 {
            let widened = values.typed_data::<u16>().iter().map(|&bits| f16::from_bits(bits).to_f32());
            return array_of(&self.data_type, widened.collect(), None);
        }
        array_of(&self.data_type, values, None)
    }

    /// Packed samples run from the most significant bit, and each row starts on a byte.
    fn unpack<T: ArrowNativeType>(&self, block: &[u8], sample: usize) -> Buffer {
        let mut values = Vec::with_capacity(block.len() / self.row_bytes() * self.width);
        let mut padded = vec![0; self.row_bytes() + 8];
        for row in block.chunks_exact(self.row_bytes()) {
            padded[..row.len()].copy_from_slice(row);
            values.extend((0..self.width).map(|column| {
                let bit = (column * self.interleaved + sample) * self.bits;
                let word = padded[bit / 8..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
                T::usize_as((word << (bit % 8) >> (64 - self.bits)) as usize)
            }));
        }
        Buffer::from_vec(values)
    }
}

/// Adds to each value the one `stride` before it.
fn accumulate<T: ArrowNativeTypeOp>(row: &mut [T], stride: usize) {
    for first in 0..stride {
        let mut total = T::ZERO;
        for pixel in row.chunks_exact_mut(stride) {
            total = total.add_wrapping(pixel[first]);
            pixel[first] = total;
        }
    }
}

/// The floating-point predictor stores a row as planes of bytes, the most significant first.
fn join_planes<const SIZE: usize>(planes: &[u8], row: &mut [u8]) {
    let count = row.len() / SIZE;
    let planes: [&[u8]; SIZE] = std::array::from_fn(|byte| &planes[(SIZE - 1 - byte) * count..][..count]);
    for (index, value) in row.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
        *value = planes.map(|plane| plane[index]);
    }
}
