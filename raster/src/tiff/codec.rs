//! The compression of a block.

use std::cell::RefCell;

use crate::ReadError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Deflate,
    Lzw,
    Zstd,
    PackBits,
    Group4,
}

/// libdeflate leaves its fast loop some 25 bytes before the end of its input, and then copies byte by byte. In a sparse
/// block those bytes stand for thousands of pixels and take half the time, so it is given this many zeros more.
const PADDING_BYTES: usize = 32;
/// A larger block would lose more by the copy than it gains.
const MAX_PADDED_BYTES: usize = 64 << 10;

thread_local! {
    /// With room for a padded block.
    static INFLATER: RefCell<(libdeflater::Decompressor, Vec<u8>)> = RefCell::default();
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl Codec {
    pub fn from_tag(compression: u64) -> Result<Self, ReadError> {
        Ok(match compression {
            1 => Self::None,
            4 => Self::Group4,
            5 => Self::Lzw,
            8 | 32946 => Self::Deflate,
            32773 => Self::PackBits,
            50000 => Self::Zstd,
            other => return Err(ReadError::Unsupported(format!("its TIFF compression {other} is not supported"))),
        })
    }

    pub fn takes_predictor(self) -> bool {
        matches!(self, Self::Deflate | Self::Lzw | Self::Zstd)
    }

    /// Fills the start of `out`, whatever it holds, and returns how far. `width` is the block's, in pixels.
    pub fn decompress(self, stored: &[u8], out: &mut [u8], width: usize) -> Result<usize, ReadError> {
        let written = match self {
            Self::None => {
                let length = stored.len().min(out.len());
                out[..length].copy_from_slice(&stored[..length]);
                Some(length)
            }
            Self::Deflate => inflate(stored, out),
            Self::Zstd => ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(stored, out).ok()),
            Self::Lzw => lzw(stored, out),
            Self::PackBits => pack_bits(stored, out),
            Self::Group4 => group4(stored, out, width),
        };
        written.ok_or_else(|| ReadError::damaged(format!("a block is not valid {self:?} data")))
    }
}

fn inflate(stored: &[u8], out: &mut [u8]) -> Option<usize> {
    INFLATER.with_borrow_mut(|(inflater, padded)| {
        if stored.len() > MAX_PADDED_BYTES {
            return inflater.zlib_decompress(stored, out).ok();
        }
        padded.clear();
        padded.extend_from_slice(stored);
        padded.extend([0; PADDING_BYTES]);
        inflater.zlib_decompress(padded, out).ok()
    })
}

fn lzw(mut stored: &[u8], out: &mut [u8]) -> Option<usize> {
    let configuration = weezl::decode::Configuration::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
    let (mut decoder, mut written) = (configuration.with_yield_on_full_buffer(true).build(), 0);
    while written < out.len() {
        let step = decoder.decode_bytes(stored, &mut out[written..]);
        stored = &stored[step.consumed_in..];
        written += step.consumed_out;
        if !matches!(step.status.ok()?, weezl::LzwStatus::Ok) {
            break;
        }
    }
    Some(written)
}

fn pack_bits(mut stored: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut written = 0;
    while written < out.len()
        && let Some(&header) = stored.split_off_first()
    {
        let count = usize::from(header.cast_signed().unsigned_abs()) + 1;
        match header.cast_signed() {
            i8::MIN => continue,
            0.. => out.get_mut(written..written + count)?.copy_from_slice(stored.split_off(..count)?),
            _ => out.get_mut(written..written + count)?.fill(*stored.split_off_first()?),
        }
        written += count;
    }
    Some(written)
}

fn group4(stored: &[u8], out: &mut [u8], width: usize) -> Option<usize> {
    let bytes = stored.iter().copied().map(Ok::<u8, std::convert::Infallible>);
    let mut decoder = fax::decoder::Group4Decoder::new(bytes, width as u32).ok()?;
    let mut written = 0;
    for row in out.chunks_exact_mut(width.div_ceil(8)) {
        if decoder.advance().ok()? == fax::decoder::DecodeStatus::End {
            break;
        }
        row.fill(0);
        // A row starts white, so each pair of transitions bounds a run of ones.
        for run in decoder.transition().chunks(2) {
            for column in run[0] as usize..run.get(1).map_or(width, |&end| width.min(end as usize)) {
                row[column / 8] |= 0x80 >> (column % 8);
            }
        }
        written += row.len();
    }
    Some(written)
}

#[cfg(test)]
mod tests {
    use libdeflater::Compressor;

    use super::*;

    #[test]
    fn padding_neither_changes_a_block_nor_mends_one_that_is_cut_short() {
        let mut pixels = vec![0; 160_000];
        pixels[1000..1100].fill(7);
        let mut stored = vec![0; pixels.len()];
        let length = Compressor::default().zlib_compress(&pixels, &mut stored).unwrap();

        let mut out = vec![1; pixels.len()];
        assert_eq!(inflate(&stored[..length], &mut out), Some(pixels.len()));
        assert!(out == pixels);
        assert_eq!(inflate(&stored[..length], &mut out[1..]), None);
        assert!((0..length).all(|cut| inflate(&stored[..cut], &mut out).is_none()));
    }
}
