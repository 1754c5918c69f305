//! One band of a TIFF image: its blocks, fetched and decoded to pixels.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use async_trait::async_trait;
use futures::future::try_join_all;

use super::blocks::Blocks;
use crate::ReadError;
use crate::image::{Image, Layout, Pixels, array_of, bytes_of, pixel_bytes};
use crate::store::{Stored, identity};

/// Only a block that shrank this many times is checked for being constant.
const CONSTANT_RATIO: usize = 100;
const MAX_CONSTANTS: usize = 16;

/// The interleaved block that this thread decompressed last. Its other bands are usually wanted next.
struct Interleaved {
    blocks: Arc<Blocks>,
    block: u64,
    bytes: Buffer,
}

thread_local! {
    static LAST_INTERLEAVED: RefCell<Option<Interleaved>> = const { RefCell::new(None) };
}

#[derive(Debug)]
pub struct Band {
    blocks: Arc<Blocks>,
    index: usize,
    /// The stored bytes of blocks found to be constant, so that their many twins are not decoded.
    constants: Mutex<HashMap<Vec<u8>, ArrayRef>>,
}

impl Band {
    pub fn image(blocks: &Arc<Blocks>, index: usize) -> Arc<dyn Image> {
        Arc::new(Self { blocks: Arc::clone(blocks), index, constants: Mutex::default() })
    }

    fn decode_varied(&self, block: u64, stored: &[u8]) -> Result<ArrayRef, ReadError> {
        let (blocks, samples) = (&self.blocks, &self.blocks.samples);
        if samples.interleaved == 1 {
            return Ok(samples.extract(&blocks.decompress(block, stored)?, 0));
        }
        LAST_INTERLEAVED.with_borrow_mut(|last| {
            let bytes = match last.take().filter(|last| Arc::ptr_eq(&last.blocks, blocks) && last.block == block) {
                Some(last) => last.bytes,
                None => blocks.decompress(block, stored)?,
            };
            let last = last.insert(Interleaved { blocks: Arc::clone(blocks), block, bytes });
            Ok(samples.extract(&last.bytes, self.index))
        })
    }
}

#[async_trait]
impl Image for Band {
    fn layout(&self) -> &Layout {
        &self.blocks.layout
    }

    fn version(&self) -> String {
        identity(&self.blocks.file.version)
    }

    fn is_remote(&self) -> bool {
        self.blocks.file.location.is_remote()
    }

    async fn fetch(&self, blocks: &[u64]) -> Result<Vec<Stored>, ReadError> {
        let plane = (self.index / self.blocks.samples.interleaved) as u64;
        let ranges = try_join_all(blocks.iter().map(|&block| self.blocks.locate(plane, block))).await?;
        self.blocks.file.ranges(&ranges).await
    }

    async fn overviews(&self) -> Result<Vec<Arc<dyn Image>>, ReadError> {
        Ok(self.blocks.overviews().await?.iter().map(|blocks| Self::image(blocks, self.index)).collect())
    }

    fn decode(&self, block: u64, stored: &Stored) -> Result<Pixels, ReadError> {
        let stored = &stored.read()?;
        if stored.is_empty() {
            return Ok(Pixels::Constant(Arc::clone(&self.blocks.sparse)));
        }
        if stored.len() > self.layout().block_bytes() / CONSTANT_RATIO {
            return self.decode_varied(block, stored).map(Pixels::Varied);
        }
        let constants = || self.constants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = constants().get(&stored[..]) {
            return Ok(Pixels::Constant(Arc::clone(value)));
        }
        let pixels = self.decode_varied(block, stored)?;
        let (bytes, size) = (bytes_of(&pixels), pixel_bytes(pixels.data_type()));
        if bytes[size..] != bytes[..bytes.len() - size] {
            return Ok(Pixels::Varied(pixels));
        }
        let value = array_of(pixels.data_type(), Buffer::from(&bytes[..size]), None);
        let mut constants = constants();
        if constants.len() < MAX_CONSTANTS {
            constants.insert(stored.to_vec(), Arc::clone(&value));
        }
        Ok(Pixels::Constant(value))
    }
}
