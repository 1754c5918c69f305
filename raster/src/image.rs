//! One band of one file, as blocks of pixels.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use async_trait::async_trait;

use crate::ReadError;
use crate::store::Stored;

/// The most bytes that one block may decode to.
pub const MAX_BLOCK_BYTES: usize = 1 << 30;

/// How an image is cut into blocks. Blocks are numbered row by row.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Columns in the image.
    pub width: i32,
    /// Rows in the image.
    pub height: i32,
    /// Columns in a block.
    pub block_width: i32,
    /// Rows in a block.
    pub block_height: i32,
    /// The type of a decoded pixel: an integer, `Float32` or `Float64`.
    pub data_type: DataType,
}

impl Layout {
    /// Blocks in one row of blocks.
    pub fn blocks_across(&self) -> u64 {
        (self.width as u64).div_ceil(self.block_width as u64)
    }

    /// Blocks in the image.
    pub fn blocks(&self) -> u64 {
        self.blocks_across() * (self.height as u64).div_ceil(self.block_height as u64)
    }

    /// Pixels in a block, padding included.
    pub fn block_pixels(&self) -> usize {
        self.block_width as usize * self.block_height as usize
    }

    /// Bytes in a decoded block.
    pub fn block_bytes(&self) -> usize {
        self.block_pixels() * pixel_bytes(&self.data_type)
    }
}

/// The pixels of a block or window, row by row. NULL is a pixel that is masked or has no file.
#[derive(Clone, Debug)]
pub enum Pixels {
    /// Every pixel has the one value in this array.
    Constant(ArrayRef),
    /// One value for each pixel.
    Varied(ArrayRef),
}

impl Pixels {
    /// The one value or all the values.
    pub fn array(&self) -> &ArrayRef {
        let (Self::Constant(array) | Self::Varied(array)) = self;
        array
    }

    pub(crate) fn try_map<E>(self, change: impl FnOnce(ArrayRef) -> Result<ArrayRef, E>) -> Result<Self, E> {
        match self {
            Self::Constant(array) => change(array).map(Self::Constant),
            Self::Varied(array) => change(array).map(Self::Varied),
        }
    }
}

/// One band of one file. Reading is split so that I/O and decoding run on different threads.
#[async_trait]
pub trait Image: Debug + Send + Sync {
    /// Its size, blocks and type.
    fn layout(&self) -> &Layout;

    /// Text that differs between any two versions of the file.
    fn version(&self) -> String;

    /// Whether each fetch costs a round trip.
    fn is_remote(&self) -> bool;

    /// The stored bytes of each of these blocks.
    async fn fetch(&self, blocks: &[u64]) -> Result<Vec<Stored>, ReadError>;

    /// The smaller copies of the image that its file holds. They are for pictures, and no query reads them.
    async fn overviews(&self) -> Result<Vec<Arc<dyn Image>>, ReadError> {
        Ok(Vec::new())
    }

    /// The cost of decoding a fetched block, counted in compressed bytes.
    fn cost(&self, stored: &Stored) -> usize {
        stored.size()
    }

    /// Decodes a fetched block, padded to the full size of a block.
    ///
    /// # Errors
    /// If the bytes are damaged.
    fn decode(&self, block: u64, stored: &Stored) -> Result<Pixels, ReadError>;
}

/// Bytes in one pixel of a numeric type.
pub fn pixel_bytes(data_type: &DataType) -> usize {
    data_type.primitive_width().unwrap_or(8)
}

/// An array of a numeric type over the bytes of `values`, which must be aligned for it.
pub fn array_of(data_type: &DataType, values: Buffer, nulls: Option<NullBuffer>) -> ArrayRef {
    let length = values.len() / pixel_bytes(data_type);
    let data = ArrayData::builder(data_type.clone()).len(length).add_buffer(values).nulls(nulls).build();
    make_array(data.expect("the buffer is aligned, and as long as its nulls"))
}

/// The bytes of a numeric array's values.
pub fn bytes_of(array: &ArrayRef) -> Buffer {
    let (data, size) = (array.to_data(), pixel_bytes(array.data_type()));
    data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size)
}

/// Evaluates `$body` with `$word` as the unsigned integer type of `$bytes` bytes. Copying and comparing pixels
/// need only their size, so four instances of a loop serve every type.
macro_rules! with_word {
    ($bytes:expr, $word:ident => $body:expr) => {
        match $bytes {
            1 => {
                type $word = u8;
                $body
            }
            2 => {
                type $word = u16;
                $body
            }
            4 => {
                type $word = u32;
                $body
            }
            _ => {
                type $word = u64;
                $body
            }
        }
    };
}
pub(crate) use with_word;
