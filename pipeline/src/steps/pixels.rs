//! Reads scattered pixels of a band, through a cache of its decoded blocks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{MutableBuffer, NullBuffer};
use itertools::Itertools;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use quadrat_raster::ReadError;
use quadrat_raster::dataset::Band;
use quadrat_raster::image::{Image, Pixels, array_of, bytes_of, pixel_bytes};
use quadrat_raster::kernel::has_data;
use tokio::runtime::Handle;

const CACHE_BYTES: u64 = 256 << 20;
/// Blocks are fetched together up to about this many decoded bytes, which saves round trips to a remote store.
const FETCH_BYTES: usize = 32 << 20;

/// By image and block. All steps share it, so that memory does not grow with their number.
static BLOCKS: LazyLock<Cache<(u64, u64), Pixels>> = LazyLock::new(|| {
    let bytes = |_: &_, pixels: &Pixels| pixels.array().get_array_memory_size().try_into().unwrap_or(u32::MAX);
    Cache::builder().max_capacity(CACHE_BYTES).eviction_policy(EvictionPolicy::lru()).weigher(bytes).build()
});

pub struct PixelReader {
    values: Plane,
    mask: Option<Plane>,
}

struct Plane {
    image: Arc<dyn Image>,
    key: u64,
    runtime: Handle,
}

impl PixelReader {
    pub fn new(band: &Band) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let plane = |image: &Arc<dyn Image>| Plane {
            image: Arc::clone(image),
            key: OPENED.fetch_add(1, Ordering::Relaxed),
            runtime: Handle::current(),
        };
        Self { values: plane(&band.image), mask: band.mask.as_ref().map(plane) }
    }

    /// The stored value at each column and row, which is null where there is none or it is masked.
    pub fn read(&self, pixels: &[Option<(i32, i32)>]) -> Result<ArrayRef, ReadError> {
        let valid = match &self.mask {
            Some(mask) => NullBuffer::new(has_data(&mask.read(pixels, None)?, 0.0)),
            None => pixels.iter().map(Option::is_some).collect(),
        };
        self.values.read(pixels, Some(valid))
    }
}

impl Plane {
    /// Zero where there is no pixel.
    fn read(&self, pixels: &[Option<(i32, i32)>], valid: Option<NullBuffer>) -> Result<ArrayRef, ReadError> {
        let layout = self.image.layout();
        let (width, height, across) = (layout.block_width, layout.block_height, layout.blocks_across());
        let located = pixels.iter().enumerate().filter_map(|(index, pixel)| {
            let (col, row) = (*pixel)?;
            let block = (row / height) as u64 * across + (col / width) as u64;
            Some((block, (index, (row % height) as usize * width as usize + (col % width) as usize)))
        });
        // However the points are scattered, a batch decodes each block once.
        let mut by_block = BTreeMap::<_, Vec<_>>::new();
        for (block, run) in &located.chunk_by(|(block, _)| *block) {
            by_block.entry(block).or_default().extend(run.map(|(_, pair)| pair));
        }
        let size = pixel_bytes(&layout.data_type);
        let mut values = MutableBuffer::from_len_zeroed(pixels.len() * size);
        for group in by_block.keys().copied().collect_vec().chunks((FETCH_BYTES / layout.block_bytes()).max(1)) {
            for (block, decoded) in self.blocks(group)? {
                let (stride, bytes) =
                    (if let Pixels::Varied(_) = decoded { size } else { 0 }, bytes_of(decoded.array()));
                for &(index, offset) in &by_block[&block] {
                    values[index * size..][..size].copy_from_slice(&bytes[offset * stride..][..size]);
                }
            }
        }
        Ok(array_of(&layout.data_type, values.into(), valid))
    }

    fn blocks(&self, wanted: &[u64]) -> Result<Vec<(u64, Pixels)>, ReadError> {
        let cached = |&block: &u64| BLOCKS.get(&(self.key, block)).map(|pixels| (block, pixels)).ok_or(block);
        let (mut blocks, missing): (Vec<_>, Vec<_>) = wanted.iter().map(cached).partition_result();
        if !missing.is_empty() {
            let fetch = self.image.fetch(&missing);
            // Locating a local block needs no I/O thread, and is quicker without one.
            let stored =
                if self.image.is_remote() { self.runtime.block_on(fetch) } else { futures::executor::block_on(fetch) }?;
            for (block, stored) in missing.iter().copied().zip(stored) {
                let pixels = BLOCKS.try_get_with((self.key, block), || self.image.decode(block, &stored));
                blocks.push((block, pixels.map_err(Arc::unwrap_or_clone)?));
            }
        }
        Ok(blocks)
    }
}
