//! Decodes a small zone's blocks while its query is being planned, which takes about as long.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::executor::block_on;

use super::blocks::BlockCache;
use super::mosaic::Mosaic;
use super::{AlignedSource, CHUNK_BYTES, Window};
use crate::cpu;
use crate::geodesy::Frame;
use crate::grid::Rect;

/// The side, in pixels, of the largest zone that gets a head start.
const MAX_SIDE: usize = 1000;

/// Blocks that one worker decodes until a scan begins. The default has none.
#[derive(Clone, Debug, Default)]
pub struct HeadStart(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    blocks: BlockCache,
    is_over: AtomicBool,
}

impl HeadStart {
    /// Starts on the blocks under `footprint`, if it is small and a core is free. Only local GeoTIFFs are read: a
    /// request to a store costs money and takes far longer than a plan, and GDAL may make one for any file.
    pub fn new(sources: &[AlignedSource], frame: &Frame, footprint: Rect) -> Self {
        if cpu::threads() == 1 || footprint.width().max(footprint.height()) > MAX_SIDE {
            return Self::default();
        }
        let (mut cache, mut blocks, mut bytes) = (BlockCache::default(), Vec::new(), 0);
        for aligned in sources.iter().filter(|aligned| !(aligned.source.is_remote() || aligned.alignment.is_warped())) {
            let drafts = Mosaic::drafts(aligned, frame, &[Window::empty(footprint)]);
            for (image, index) in drafts.iter().flat_map(Mosaic::blocks) {
                bytes += image.layout().block_bytes();
                blocks.extend((bytes <= CHUNK_BYTES).then(|| cache.block(image, *index, true)));
            }
        }
        cache.end_chunk();
        let shared = Arc::new(Shared { blocks: cache, is_over: AtomicBool::new(false) });
        let watched = Arc::downgrade(&shared);
        let goes_on = move || watched.upgrade().is_some_and(|shared| !shared.is_over.load(Ordering::Relaxed));
        rayon::spawn(move || {
            for block in blocks.iter().take_while(|_| goes_on()) {
                block_on(block.fetch.load());
                if block.is_in_local_file() {
                    // The block keeps its pixels or its error. A panic comes again in the task that needs it.
                    let _ = catch_unwind(AssertUnwindSafe(|| block.decode()));
                }
            }
        });
        Self(shared)
    }

    /// Leaves the rest to a scan's workers, which know what they can skip.
    pub(super) fn end(&self) {
        self.0.is_over.store(true, Ordering::Relaxed);
    }

    pub(super) fn blocks(&self) -> BlockCache {
        self.0.blocks.clone()
    }
}
