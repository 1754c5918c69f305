//! The scan: zones to windows of spans, windows to blocks, and blocks to workers.
//!
//! Three stages overlap. One thread sweeps the zones down the grid and notes which blocks each window needs. The
//! async runtime fetches those, many windows ahead. The pool decodes them and runs the caller's work. Results leave
//! in window order, and the cut into tasks depends on the data alone, so the number of threads changes no digit.

mod alignment;
mod blocks;
mod mosaic;
mod placement;
mod shards;
mod sweep;

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use self::alignment::{AlignedSource, Alignment};
use self::blocks::{BlockCache, Fetch};
use self::mosaic::Mosaic;
pub use self::shards::Shard;
use self::sweep::Sweep;
use crate::geodesy::Frame;
use crate::grid::{Rect, Tiling};
use crate::image::{Pixels, pixel_bytes};
use crate::source::Source;
use crate::zone::{Membership, Span, Zone};
use crate::{TileError, cpu};

/// Windows are fetched together until their blocks decode to about this much.
const CHUNK_BYTES: usize = 8 << 20;
const MAX_CHUNK_WINDOWS: usize = 32;
/// Chunks in flight from a remote store, where latency is the cost.
const REMOTE_CHUNKS: usize = 24;
/// A task takes windows until their stored bytes are worth handing to another thread. Tasks start small, so that a
/// small zone is shared among the cores, and grow with the work that is done.
const TASK_BYTES: RangeInclusive<usize> = 32 << 10..=768 << 10;
/// What a window costs beside its decoding, counted in stored bytes.
const WINDOW_BYTES: usize = 4 << 10;

/// How the grid is cut into windows: along the blocks of the layer that defines it, so that they need no copying.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// The cuts between columns.
    pub columns: Tiling,
    /// The cuts between rows.
    pub rows: Tiling,
}

impl Windows {
    const DEFAULT_SIDE: i32 = 400;

    /// Windows of the usual size in square tiles of this side.
    pub fn in_tiles(side: i32) -> Self {
        let tiling = Tiling { tile: side, block: Self::DEFAULT_SIDE.min(side) };
        Self { columns: tiling, rows: tiling }
    }

    /// Windows that follow a source's blocks. Thin strips are stacked, and huge ones are cut.
    pub fn along(source: &Source) -> Self {
        const SMALL: usize = 1 << 14;
        const USUAL: usize = 1 << 17;
        const HUGE: usize = 1 << 22;
        let (width, height) = match source.layout() {
            None => (Self::DEFAULT_SIDE, Self::DEFAULT_SIDE),
            Some(layout) if layout.block_pixels() > HUGE => {
                (layout.block_width.min(2048), layout.block_height.min(256))
            }
            Some(layout) if layout.block_pixels() >= SMALL && layout.block_height >= 16 => {
                (layout.block_width, layout.block_height)
            }
            Some(layout) => {
                let across = (256 / layout.block_width).max(1);
                let down = (USUAL / layout.block_pixels() / across as usize).max(1) as i32;
                ((layout.block_width * across).min(layout.width), (layout.block_height * down).min(layout.height))
            }
        };
        let (tile_width, tile_height) = source.tile_size;
        Self { columns: Tiling { tile: tile_width, block: width }, rows: Tiling { tile: tile_height, block: height } }
    }

    /// A number for the first pixel of a window. With each pixel's offset added, numbers rise in the scan's order.
    pub fn first_ordinal(&self, extent: Rect, window: Rect) -> i64 {
        let across = self.columns.block_number(extent.right) - self.columns.block_number(extent.left) + 1;
        let number = self.rows.block_number(window.top) * across + self.columns.block_number(window.left);
        number * i64::from(self.columns.block) * i64::from(self.rows.block)
    }
}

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
    /// with no files may then be a whole tile wide, and a task may take several windows.
    pub summarises: bool,
}

/// One zone's spans in one window.
#[derive(Debug)]
pub struct Piece {
    /// The zone's position in the list.
    pub zone: u32,
    /// By row and column.
    pub spans: Vec<Span>,
}

impl Piece {
    fn bounds(&self) -> Option<Rect> {
        self.spans.iter().map(|span| Rect::new(span.start..span.end, span.row..span.row + 1)).reduce(Rect::union)
    }
}

/// A rectangle of the grid, with the zones in it and its layers fetched.
#[derive(Debug)]
pub struct Window {
    /// The pixels that its arrays hold. It may overhang its tile.
    pub rect: Rect,
    /// By zone.
    pub pieces: Vec<Piece>,
    /// On a graticule, the area of a pixel in each of its rows.
    pub row_areas_ha: Arc<[f64]>,
    /// The share of the scan that is done when this window is.
    pub progress: f64,
    /// The bounds of the spans.
    needed: Rect,
    mosaics: Vec<Mosaic>,
}

impl Window {
    /// Decodes an input's pixels.
    ///
    /// # Errors
    /// If a tile under the window's spans cannot be read.
    pub fn decode(&self, input: usize) -> Result<Pixels, TileError> {
        self.mosaics[input].decode(self.rect)
    }

    /// The compressed size of an input's pixels, which is a fair guide to the cost of decoding them.
    pub fn stored_bytes(&self, input: usize) -> usize {
        self.mosaics[input].stored_bytes()
    }

    /// Where a pixel is in the window's arrays.
    pub fn offset(&self, row: i32, column: i32) -> usize {
        (row - self.rect.top) as usize * self.rect.width() + (column - self.rect.left) as usize
    }
}

struct Chunk {
    windows: Vec<Window>,
    fetches: Vec<Arc<Fetch>>,
}

impl Scan {
    /// Calls `work` on the pool for each run of windows, and gives the results in order. Dropping the stream stops
    /// the scan. It must be called within a tokio runtime.
    pub fn run<T: Send + 'static>(
        self,
        work: impl Fn(Vec<Window>) -> T + Send + Sync + 'static,
    ) -> impl Stream<Item = T> + Send {
        let (summarises, mut bytes_done) = (self.summarises, 0);
        let tasks_ahead = cpu::threads() * if summarises { 4 } else { 2 };
        let is_remote = self.inputs.iter().any(|input| input.source.source.is_remote());
        let (sender, mut receiver) = mpsc::channel(cpu::threads() + if is_remote { REMOTE_CHUNKS } else { 1 });
        let runtime = is_remote.then(Handle::current);
        std::thread::spawn(move || {
            // A sweep that died must not look like one that finished.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.plan(&sender, runtime.as_ref()))) {
                let _ = sender.blocking_send(async { resume_unwind(panic) }.boxed());
            }
        });
        let chunks = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).then(|loading| loading);
        let work = Arc::new(work);
        let start = move |task| {
            let work = Arc::clone(&work);
            cpu::spawn(move || work(task))
        };
        chunks
            .flat_map(move |windows| futures::stream::iter(tasks(windows, summarises, &mut bytes_done)))
            .map(start)
            .buffered(tasks_ahead)
    }

    /// Sweeps the zones, and starts each chunk's fetches on `runtime`, until the sweep ends or the receiver leaves.
    /// Local files need no runtime: their fetches only locate blocks, which is quicker than a change of thread.
    fn plan(&self, sender: &mpsc::Sender<BoxFuture<'static, Vec<Window>>>, runtime: Option<&Handle>) {
        let window_pixels = self.windows.columns.block as usize * self.windows.rows.block as usize;
        let bytes_per_pixel: usize = self.inputs.iter().map(|input| pixel_bytes(&input.source.source.data_type)).sum();
        let chunk_windows = (CHUNK_BYTES / (window_pixels * bytes_per_pixel).max(1)).clamp(1, MAX_CHUNK_WINDOWS);
        let mut cache = BlockCache::default();
        for windows in &Sweep::new(self).flatten().chunks(chunk_windows) {
            let Chunk { windows, fetches } = self.chunk(windows.collect(), &mut cache);
            let load = async move {
                join_all(fetches.iter().map(|fetch| fetch.load())).await;
                windows
            };
            let loading = match runtime {
                Some(runtime) => runtime.spawn(load).unwrap_or_else(|error| resume_unwind(error.into_panic())).boxed(),
                None => std::future::ready(futures::executor::block_on(load)).boxed(),
            };
            if sender.blocking_send(loading).is_err() {
                break;
            }
        }
    }

    fn chunk(&self, mut windows: Vec<Window>, cache: &mut BlockCache) -> Chunk {
        for input in &self.inputs {
            for (index, draft) in Mosaic::drafts(&input.source, &self.frame, &windows).into_iter().enumerate() {
                windows[index].mosaics.push(draft.resolve(cache));
            }
        }
        Chunk { windows, fetches: cache.end_chunk() }
    }
}

fn tasks(windows: Vec<Window>, may_share: bool, bytes_done: &mut usize) -> Vec<Vec<Window>> {
    let (mut tasks, mut bytes) = (Vec::<Vec<Window>>::new(), 0);
    for window in windows {
        let cost = WINDOW_BYTES + window.mosaics.iter().map(Mosaic::stored_bytes).sum::<usize>();
        let enough = (*bytes_done / 32).clamp(*TASK_BYTES.start(), *TASK_BYTES.end());
        *bytes_done += cost;
        match tasks.last_mut() {
            Some(task) if may_share && bytes < enough => task.push(window),
            _ => {
                tasks.push(vec![window]);
                bytes = 0;
            }
        }
        bytes += cost;
    }
    tasks
}
