//! A block's bytes between its fetch and its decoding.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::Bytes;

use super::store_error;
use crate::{ReadError, buffers, traffic};

/// Buffers come in multiples of this, which holds a usual block, so that one serves blocks of many sizes.
const BUFFER_BYTES: usize = 320 << 10;

/// The stored bytes of a block.
#[derive(Clone, Debug)]
pub enum Stored {
    /// They have been fetched.
    Fetched(Bytes),
    /// They are in a local file. The worker that decodes them reads them, so they arrive in its own cache, and a
    /// block that a filter makes needless is never read.
    InFile(Arc<std::fs::File>, Range<u64>),
}

impl Stored {
    /// How many bytes there are.
    pub fn size(&self) -> usize {
        match self {
            Self::Fetched(bytes) => bytes.len(),
            Self::InFile(_, range) => (range.end - range.start) as usize,
        }
    }

    pub(crate) fn read(&self) -> Result<Buffer, ReadError> {
        match self {
            Self::Fetched(bytes) => Ok(bytes.clone().into()),
            Self::InFile(file, range) => {
                let mut buffer = buffers::take(self.size().max(1).next_multiple_of(BUFFER_BYTES));
                file.read_exact_at(&mut buffer[..self.size()], range.start).map_err(store_error)?;
                traffic::BYTES.add(self.size());
                Ok(buffers::share(buffer).slice_with_length(0, self.size()))
            }
        }
    }
}
