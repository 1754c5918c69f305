//! Fetches blocks in groups, and shares those that several windows read, so that each is decoded once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use itertools::Itertools;
use tokio::sync::OnceCell;

use crate::image::{Image, Pixels};
use crate::store::Stored;
use crate::{ReadError, traffic};

/// Decoded blocks are kept for later windows up to this size, or the size of one chunk's if that is more.
const CACHE_BYTES: usize = 96 << 20;

/// The blocks of one image that one chunk is the first to need.
#[derive(Debug)]
pub struct Fetch {
    image: Arc<dyn Image>,
    blocks: Mutex<Vec<u64>>,
    stored: OnceCell<Result<Vec<Stored>, ReadError>>,
}

impl Fetch {
    /// A failure is kept for whoever decodes: a filter may yet show that nobody needs these blocks.
    pub async fn load(&self) {
        let blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.stored.get_or_init(|| self.image.fetch(&blocks)).await;
    }
}

#[derive(Debug)]
pub struct Block {
    pub fetch: Arc<Fetch>,
    index: u64,
    /// Its position in the fetch.
    slot: usize,
    /// Present if other windows may read it too.
    shared: Option<OnceLock<Result<Pixels, ReadError>>>,
}

impl Block {
    fn stored(&self) -> Result<&Stored, ReadError> {
        let stored = self.fetch.stored.get().expect("a window reaches a worker only after its fetches");
        stored.as_ref().map(|blocks| &blocks[self.slot]).map_err(Clone::clone)
    }

    pub fn is_in_local_file(&self) -> bool {
        matches!(self.stored(), Ok(Stored::InFile(..)))
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored().map_or(0, |stored| self.fetch.image.cost(stored))
    }

    pub fn decode(&self) -> Result<Pixels, ReadError> {
        let decode = || {
            traffic::BLOCKS.add(1);
            self.fetch.image.decode(self.index, self.stored()?)
        };
        self.shared.as_ref().map_or_else(decode, |pixels| pixels.get_or_init(decode).clone())
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockCache {
    /// By image and block, with the last chunk that used each.
    shared: HashMap<(usize, u64), (Arc<Block>, u64)>,
    bytes: usize,
    chunk: u64,
    /// The fetches that this chunk starts, by image.
    started: HashMap<usize, Arc<Fetch>>,
    needed: Vec<Arc<Fetch>>,
}

impl BlockCache {
    /// A block for the current chunk. `is_shared` says that other windows may want it too.
    pub fn block(&mut self, image: &Arc<dyn Image>, index: u64, is_shared: bool) -> Arc<Block> {
        let key = (Arc::as_ptr(image).addr(), index);
        if let Some((block, last_used)) = self.shared.get_mut(&key) {
            *last_used = self.chunk;
            self.needed.push(Arc::clone(&block.fetch));
            return Arc::clone(block);
        }
        let start = || Arc::new(Fetch { image: Arc::clone(image), blocks: Mutex::default(), stored: OnceCell::new() });
        let fetch = self.started.entry(key.0).or_insert_with(start);
        let mut blocks = fetch.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        let block = Arc::new(Block {
            fetch: Arc::clone(fetch),
            index,
            slot: blocks.len(),
            shared: is_shared.then(OnceLock::new),
        });
        blocks.push(index);
        if is_shared {
            self.bytes += image.layout().block_bytes();
            self.shared.insert(key, (Arc::clone(&block), self.chunk));
        }
        block
    }

    /// The fetches that the chunk must wait for. The blocks used longest ago make room for the next.
    pub fn end_chunk(&mut self) -> Vec<Arc<Fetch>> {
        if self.bytes > CACHE_BYTES {
            let idle =
                self.shared.iter().filter(|(_, (_, used))| *used < self.chunk).map(|(key, (_, used))| (*used, *key));
            for (_, key) in idle.sorted() {
                if self.bytes > CACHE_BYTES / 4 * 3
                    && let Some((block, _)) = self.shared.remove(&key)
                {
                    self.bytes -= block.fetch.image.layout().block_bytes();
                }
            }
        }
        self.chunk += 1;
        let fetches = self.started.drain().map(|(_, fetch)| fetch).chain(self.needed.drain(..));
        fetches.unique_by(|fetch| Arc::as_ptr(fetch).addr()).collect()
    }
}
