//! A block's bytes between its fetch and its decoding.

use std::cell::Cell;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::store_error;
use crate::{ReadError, traffic};

/// Enough for a usual block.
const BUFFER_BYTES: usize = 320 << 10;

thread_local! {
    /// What this thread reads blocks into. Unlike a new buffer, it needs no zeroing and is in the core's cache.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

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

    /// Lends the bytes to `decode`.
    pub(crate) fn read<T>(&self, decode: impl FnOnce(&[u8]) -> Result<T, ReadError>) -> Result<T, ReadError> {
        let (file, range) = match self {
            Self::Fetched(bytes) => return decode(bytes),
            Self::InFile(file, range) => (file, range),
        };
        let mut buffer = BUFFER.take();
        buffer.resize(self.size().max(BUFFER_BYTES), 0);
        let bytes = &mut buffer[..self.size()];
        file.read_exact_at(bytes, range.start).map_err(store_error)?;
        traffic::BYTES.add(bytes.len());
        let decoded = decode(bytes);
        if buffer.len() == BUFFER_BYTES {
            BUFFER.set(buffer);
        }
        decoded
    }
}
