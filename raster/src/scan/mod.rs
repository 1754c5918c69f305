//! The scan: zones to windows of spans, windows to blocks, and blocks to workers.
//!
//! Three stages overlap. One thread sweeps the zones down the grid and notes which blocks each window needs. The
//! async runtime fetches those, many windows ahead. The pool decodes them and runs the caller's work. Results leave
//! in window order, and the cut into tasks depends on the data alone, so the number of threads changes no digit.

mod alignment;
mod blocks;
mod head_start;
mod loader;
mod mosaic;
mod placement;
mod shards;
mod sweep;
mod tasks;
mod window;

use std::sync::Arc;

use futures::{Stream, StreamExt};

pub use self::alignment::{AlignedSource, Alignment};
pub use self::head_start::HeadStart;
use self::loader::Loader;
pub use self::shards::Shard;
use self::tasks::Cutter;
pub use self::window::{Piece, Window, Windows};
use crate::cpu;
use crate::geodesy::Frame;
use crate::image::pixel_bytes;
use crate::zone::{Membership, Zone};

/// A chunk is a run of windows whose blocks decode to about this much.
const CHUNK_BYTES: usize = 8 << 20;
const MAX_CHUNK_WINDOWS: usize = 32;

/// A layer that a scan reads.
#[derive(Clone, Debug)]
pub struct Input {
    /// Its files.
    pub source: AlignedSource,
    /// Whether the caller wants no pixel that this layer has no file for.
    pub is_required: bool,
}

/// What a scan reads, and where.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The grid whose pixels are visited.
    pub frame: Arc<Frame>,
    /// How it is cut.
    pub windows: Windows,
    /// The zones, in the frame's CRS.
    pub zones: Arc<[Zone]>,
    /// Which pixels they hold.
    pub membership: Membership,
    /// The layers.
    pub inputs: Vec<Input>,
    /// Whether the work sums up a window without visiting each pixel when every layer is constant there. Windows
    /// with no files may then be a whole tile wide, and a task may take many windows.
    pub summarises: bool,
    /// Blocks that may be decoded already.
    pub head_start: HeadStart,
}

impl Scan {
    /// Calls `work` on the pool for each run of windows, and gives the results in order. Dropping the stream stops
    /// the scan. It must be called within a tokio runtime.
    pub fn run<T: Send + 'static>(
        self,
        work: impl Fn(Vec<Window>) -> T + Send + Sync + 'static,
    ) -> impl Stream<Item = T> + Send {
        let tasks_ahead = if self.summarises { 4 * cpu::threads() } else { cpu::threads() + 2 };
        let mut cutter = Cutter::new(&self);
        let (head_start, fetched) = (self.head_start.clone(), Loader::stream(self));
        let work = Arc::new(work);
        let start = move |task| {
            head_start.end();
            let work = Arc::clone(&work);
            cpu::spawn(move || work(task))
        };
        fetched.flat_map(move |windows| futures::stream::iter(cutter.tasks(windows))).map(start).buffered(tasks_ahead)
    }

    fn window_pixels(&self) -> usize {
        self.windows.columns.block as usize * self.windows.rows.block as usize
    }

    fn chunk_windows(&self) -> usize {
        let bytes_per_pixel: usize = self.inputs.iter().map(|input| pixel_bytes(&input.source.source.data_type)).sum();
        (CHUNK_BYTES / (self.window_pixels() * bytes_per_pixel).max(1)).clamp(1, MAX_CHUNK_WINDOWS)
    }
}
