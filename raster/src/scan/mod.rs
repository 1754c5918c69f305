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
mod window;

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use self::alignment::{AlignedSource, Alignment};
use self::blocks::BlockCache;
use self::mosaic::Mosaic;
pub use self::shards::Shard;
use self::sweep::Sweep;
pub use self::window::{Piece, Window, Windows};
use crate::cpu;
use crate::geodesy::Frame;
use crate::image::pixel_bytes;
use crate::zone::{Membership, Zone};

/// A chunk is a run of windows whose blocks decode to about this much.
const CHUNK_BYTES: usize = 8 << 20;
const MAX_CHUNK_WINDOWS: usize = 32;
/// From a remote store, a fetch grows to this many chunks. Blocks of neighbouring rows often lie side by side in their
/// file, and only within one fetch can they share a request.
const MAX_REMOTE_CHUNKS: usize = 8;
/// Fetches that may wait for the workers.
const FETCHES_AHEAD: usize = 2;
/// A task takes windows until their stored bytes are worth handing to another thread. Tasks start small, so that a
/// small zone is shared among the cores, and grow with the work that is done.
const TASK_BYTES: RangeInclusive<usize> = 32 << 10..=768 << 10;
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
    /// with no files may then be a whole tile wide, and a task may take several windows.
    pub summarises: bool,
}

impl Scan {
    /// Calls `work` on the pool for each run of windows, and gives the results in order. Dropping the stream stops
    /// the scan. It must be called within a tokio runtime.
    pub fn run<T: Send + 'static>(
        self,
        work: impl Fn(Vec<Window>) -> T + Send + Sync + 'static,
    ) -> impl Stream<Item = T> + Send {
        let (summarises, chunk_windows, mut bytes_done) = (self.summarises, self.chunk_windows(), 0);
        let tasks_ahead = cpu::threads() * if summarises { 4 } else { 2 };
        let is_remote = self.inputs.iter().any(|input| input.source.source.is_remote());
        let (sender, mut receiver) = mpsc::channel(FETCHES_AHEAD.max(cpu::threads() / 2));
        let runtime = is_remote.then(Handle::current);
        std::thread::spawn(move || {
            // A sweep that died must not look like one that finished.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.plan(&sender, runtime.as_ref()))) {
                let _ = sender.blocking_send(async { resume_unwind(panic) }.boxed());
            }
        });
        let fetched = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).then(|loading| loading);
        let work = Arc::new(work);
        let start = move |task| {
            let work = Arc::clone(&work);
            cpu::spawn(move || work(task))
        };
        let most_windows = if summarises { chunk_windows } else { 1 };
        fetched
            .flat_map(move |windows| futures::stream::iter(tasks(windows, most_windows, &mut bytes_done)))
            .map(start)
            .buffered(tasks_ahead)
    }

    fn chunk_windows(&self) -> usize {
        let window_pixels = self.windows.columns.block as usize * self.windows.rows.block as usize;
        let bytes_per_pixel: usize = self.inputs.iter().map(|input| pixel_bytes(&input.source.source.data_type)).sum();
        (CHUNK_BYTES / (window_pixels * bytes_per_pixel).max(1)).clamp(1, MAX_CHUNK_WINDOWS)
    }

    /// Sweeps the zones, and starts their fetches on `runtime`, until the sweep ends or the receiver leaves. Local
    /// files need no runtime: their fetches only locate blocks, which is quicker than a change of thread.
    fn plan(&self, sender: &mpsc::Sender<BoxFuture<'static, Vec<Window>>>, runtime: Option<&Handle>) {
        let (mut sweep, mut cache) = (Sweep::new(self).flatten().peekable(), BlockCache::default());
        let (mut chunks, most_chunks) = (1, if runtime.is_some() { MAX_REMOTE_CHUNKS } else { 1 });
        while sweep.peek().is_some() {
            let load = self.load(sweep.by_ref().take(chunks * self.chunk_windows()).collect(), &mut cache);
            let loading = match runtime {
                Some(runtime) => runtime.spawn(load).unwrap_or_else(|error| resume_unwind(error.into_panic())).boxed(),
                None => std::future::ready(futures::executor::block_on(load)).boxed(),
            };
            if sender.blocking_send(loading).is_err() {
                break;
            }
            chunks = most_chunks.min(2 * chunks);
        }
    }

    /// Finds the blocks under some windows. The future gives the windows back once those are fetched.
    fn load(&self, mut windows: Vec<Window>, cache: &mut BlockCache) -> impl Future<Output = Vec<Window>> + use<> {
        for input in &self.inputs {
            for (index, draft) in Mosaic::drafts(&input.source, &self.frame, &windows).into_iter().enumerate() {
                windows[index].mosaics.push(draft.resolve(cache));
            }
        }
        let fetches = cache.end_chunk();
        async move {
            join_all(fetches.iter().map(|fetch| fetch.load())).await;
            windows
        }
    }
}

/// Cuts windows into tasks. None spans two runs of `most_windows`, so the cuts are the same for a fetch of any size.
fn tasks(windows: Vec<Window>, most_windows: usize, bytes_done: &mut usize) -> Vec<Vec<Window>> {
    let (mut tasks, mut bytes) = (Vec::<Vec<Window>>::new(), 0);
    for (index, window) in windows.into_iter().enumerate() {
        let cost = WINDOW_BYTES + window.mosaics.iter().map(Mosaic::stored_bytes).sum::<usize>();
        let enough = (*bytes_done / 32).clamp(*TASK_BYTES.start(), *TASK_BYTES.end());
        *bytes_done += cost;
        match tasks.last_mut() {
            Some(task) if index % most_windows > 0 && bytes < enough => task.push(window),
            _ => {
                tasks.push(vec![window]);
                bytes = 0;
            }
        }
        bytes += cost;
    }
    tasks
}
