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
mod window;

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{Stream, StreamExt};

pub use self::alignment::{AlignedSource, Alignment};
pub use self::head_start::HeadStart;
use self::loader::Loader;
use self::mosaic::Mosaic;
pub use self::shards::Shard;
pub use self::window::{Piece, Window, Windows};
use crate::cpu;
use crate::geodesy::Frame;
use crate::image::pixel_bytes;
use crate::zone::{Membership, Zone};

/// A chunk is a run of windows whose blocks decode to about this much.
const CHUNK_BYTES: usize = 8 << 20;
const MAX_CHUNK_WINDOWS: usize = 32;
/// A task takes windows until their stored bytes are worth handing to another thread. Tasks start small, so that a
/// small zone is shared among the cores, and grow with the work that is done.
const TASK_BYTES: RangeInclusive<usize> = 32 << 10..=768 << 10;
/// A task that makes a row for each pixel takes no more windows than this, since all its rows wait in memory.
const MAX_ROW_WINDOWS: usize = 8;
/// What a window costs beside its decoding, counted in stored bytes.
const WINDOW_BYTES: usize = 4 << 10;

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
        let (summarises, chunk_windows, mut bytes_done) = (self.summarises, self.chunk_windows(), 0);
        let tasks_ahead = if summarises { 4 * cpu::threads() } else { cpu::threads() + 2 };
        let (head_start, fetched) = (self.head_start.clone(), Loader::stream(self));
        let work = Arc::new(work);
        let start = move |task| {
            head_start.end();
            let work = Arc::clone(&work);
            cpu::spawn(move || work(task))
        };
        let most_windows = if summarises { chunk_windows } else { MAX_ROW_WINDOWS };
        fetched
            .flat_map(move |windows| {
                futures::stream::iter(tasks(windows, chunk_windows, most_windows, &mut bytes_done))
            })
            .map(start)
            .buffered(tasks_ahead)
    }

    fn chunk_windows(&self) -> usize {
        let window_pixels = self.windows.columns.block as usize * self.windows.rows.block as usize;
        let bytes_per_pixel: usize = self.inputs.iter().map(|input| pixel_bytes(&input.source.source.data_type)).sum();
        (CHUNK_BYTES / (window_pixels * bytes_per_pixel).max(1)).clamp(1, MAX_CHUNK_WINDOWS)
    }
}

/// Cuts windows into tasks. None spans two chunks, so the cuts are the same for a fetch of any size.
fn tasks(windows: Vec<Window>, chunk_windows: usize, most_windows: usize, bytes_done: &mut usize) -> Vec<Vec<Window>> {
    let (mut tasks, mut bytes) = (Vec::<Vec<Window>>::new(), 0);
    for (index, window) in windows.into_iter().enumerate() {
        let cost = WINDOW_BYTES + window.mosaics.iter().map(Mosaic::stored_bytes).sum::<usize>();
        let enough = (*bytes_done / 32).clamp(*TASK_BYTES.start(), *TASK_BYTES.end());
        *bytes_done += cost;
        match tasks.last_mut() {
            Some(task) if index % chunk_windows > 0 && task.len() < most_windows && bytes < enough => task.push(window),
            _ => {
                tasks.push(vec![window]);
                bytes = 0;
            }
        }
        bytes += cost;
    }
    tasks
}
