//! Where the blocks of a TIFF image are, and how they are compressed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use futures::future::try_join;
use tokio::sync::OnceCell;

use super::codec::Codec;
use super::directory::{Directory, Encoding, Entry, tag};
use super::file::File;
use super::samples::{Predictor, Samples};
use super::{SUBFILE_MASK, SUBFILE_OVERVIEW};
use crate::grid::MAX_INDEX;
use crate::image::{Layout, MAX_BLOCK_BYTES};
use crate::{ReadError, buffers};

/// An uncompressed strip larger than this is read row by row.
const MAX_PLAIN_STRIP_BYTES: usize = 1 << 20;

/// What the bands of one directory share.
#[derive(Debug)]
pub struct Blocks {
    pub file: Arc<File>,
    pub layout: Layout,
    pub bands: usize,
    codec: Codec,
    pub samples: Samples,
    offsets: Entry,
    byte_counts: Entry,
    /// The rows in a stored strip, if each row is a block of its own.
    split_strip_rows: Option<u64>,
    stored_per_plane: u64,
    /// The value of a block with no bytes.
    pub sparse: ArrayRef,
    /// Whether this is an image or a mask, and where the directory after it is.
    subfile: (u64, Encoding, u64),
    overviews: OnceCell<Vec<Arc<Blocks>>>,
}

impl Blocks {
    pub fn new(file: &Arc<File>, directory: &Directory) -> Result<Self, ReadError> {
        let number = |id, default| directory.integer(id).unwrap_or(default);
        let size = |id, what: &str| match directory.integer(id) {
            Some(size) if (1..MAX_INDEX as u64).contains(&size) => Ok(size as i32),
            size => Err(ReadError::damaged(format!("its {what} is {}", size.unwrap_or(0)))),
        };
        let entry = |id| directory.entry(id).cloned().ok_or_else(|| ReadError::damaged("it has no table of blocks"));
        let (width, height) = (size(tag::WIDTH, "width")?, size(tag::HEIGHT, "height")?);
        let is_tiled = directory.entry(tag::TILE_WIDTH).is_some();
        let (block_width, block_height) = if is_tiled {
            (size(tag::TILE_WIDTH, "block width")?, size(tag::TILE_HEIGHT, "block height")?)
        } else {
            (width, number(tag::ROWS_PER_STRIP, u64::MAX).clamp(1, height as u64) as i32)
        };
        let offsets = entry(tag::TILE_OFFSETS).or_else(|_| entry(tag::STRIP_OFFSETS))?;
        let byte_counts = entry(tag::TILE_BYTE_COUNTS).or_else(|_| entry(tag::STRIP_BYTE_COUNTS))?;

        let codec = Codec::from_tag(number(tag::COMPRESSION, 1))?;
        let bands = number(tag::SAMPLES_PER_PIXEL, 1).clamp(1, u16::MAX.into()) as usize;
        let interleaved = if number(tag::PLANAR_CONFIGURATION, 1) == 2 { 1 } else { bands };
        let format = (number(tag::SAMPLE_FORMAT, 1), number(tag::BITS_PER_SAMPLE, 1));
        // Reversed bits, subsampled colour and bands of different depths are left to GDAL.
        let is_exotic = number(tag::FILL_ORDER, 1) != 1
            || number(tag::PHOTOMETRIC, 1) == 6
            || directory.integers(tag::BITS_PER_SAMPLE).iter().any(|&bits| bits != format.1)
            || (codec == Codec::Group4 && (format.1, interleaved) != (1, 1));
        let predictor = match if codec.takes_predictor() { number(tag::PREDICTOR, 1) } else { 1 } {
            1 if !is_exotic => Predictor::None,
            2 if !is_exotic => Predictor::Horizontal,
            3 if !is_exotic => Predictor::FloatingPoint,
            _ => return Err(ReadError::Unsupported("the layout of its samples is not supported".into())),
        };
        let samples =
            Samples::new(format, interleaved, block_width as usize, predictor, directory.encoding.big_endian)?;

        let mut layout = Layout { width, height, block_width, block_height, data_type: samples.data_type.clone() };
        let stored_per_plane = layout.blocks();
        for table in [&offsets, &byte_counts] {
            table.require(file, stored_per_plane.saturating_mul((bands / interleaved) as u64))?;
        }
        let is_split = !is_tiled
            && codec == Codec::None
            && samples.row_bytes().saturating_mul(block_height as usize) > MAX_PLAIN_STRIP_BYTES;
        let split_strip_rows = is_split.then(|| std::mem::replace(&mut layout.block_height, 1) as u64);
        if layout.block_bytes().saturating_mul(interleaved) > MAX_BLOCK_BYTES {
            let reason = format!("its blocks of {block_width} by {block_height} pixels are over the limit of 1 GiB");
            return Err(ReadError::Unsupported(reason));
        }

        let filler =
            |value: f64| cast(&Float64Array::from(vec![value]), &layout.data_type).ok().filter(|a| a.is_valid(0));
        let sparse =
            directory.nodata().and_then(filler).or_else(|| filler(0.0)).expect("every numeric type has a zero");
        let file = Arc::clone(file);
        Ok(Self {
            file,
            layout,
            bands,
            codec,
            samples,
            offsets,
            byte_counts,
            split_strip_rows,
            stored_per_plane,
            sparse,
            subfile: (number(tag::SUBFILE_TYPE, 0), directory.encoding, directory.next),
            overviews: OnceCell::new(),
        })
    }

    pub async fn overviews(&self) -> Result<&[Arc<Self>], ReadError> {
        Ok(self.overviews.get_or_try_init(|| self.read_overviews()).await?)
    }

    async fn read_overviews(&self) -> Result<Vec<Arc<Self>>, ReadError> {
        let (kind, encoding, next) = self.subfile;
        let mut others = Directory::read_chain(&self.file, encoding, next).await?;
        others.retain(|other| other.integer(tag::SUBFILE_TYPE) == Some(kind & SUBFILE_MASK | SUBFILE_OVERVIEW));
        // One in a codec that only GDAL reads, such as JPEG, is done without.
        let overviews = others.iter().filter_map(|overview| Self::new(&self.file, overview).ok());
        Ok(overviews.filter(|overview| overview.bands == self.bands).map(Arc::new).collect())
    }

    pub async fn locate(&self, plane: u64, block: u64) -> Result<Range<u64>, ReadError> {
        let index = plane * self.stored_per_plane + block / self.split_strip_rows.unwrap_or(1);
        let (offset, length) =
            try_join(self.offsets.unsigned(&self.file, index), self.byte_counts.unsigned(&self.file, index)).await?;
        let stored = match length {
            0 => return Ok(0..0),
            _ => self.file.range(offset, length, "a block")?,
        };
        let Some(rows) = self.split_strip_rows else { return Ok(stored) };
        let row_bytes = self.samples.row_bytes() as u64;
        let start = stored.start + block % rows * row_bytes;
        if start + row_bytes > stored.end {
            return Err(ReadError::damaged("a strip is cut short"));
        }
        Ok(start..start + row_bytes)
    }

    pub fn decompress(&self, block: u64, stored: &[u8]) -> Result<Buffer, ReadError> {
        let Layout { height, block_width, block_height, .. } = self.layout;
        let mut bytes = buffers::take(self.samples.row_bytes() * block_height as usize);
        let written = self.codec.decompress(stored, bytes.as_slice_mut(), block_width as usize)?;
        let top = (block / self.layout.blocks_across()) as i32 * block_height;
        if written < self.samples.row_bytes() * block_height.min(height - top) as usize {
            return Err(ReadError::damaged("a block holds too few pixels"));
        }
        bytes[written..].fill(0);
        self.samples.restore(&mut bytes);
        Ok(buffers::share(bytes))
    }
}
