//! Sweeps the zones ahead of the workers, and starts the fetches of their windows' blocks.

use std::iter::{Flatten, Peekable};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::blocks::BlockCache;
use super::mosaic::Mosaic;
use super::sweep::Sweep;
use super::{Scan, Window};
use crate::cpu;

/// From a remote store, a fetch grows to this many chunks. Blocks of neighbouring rows often lie side by side in their
/// file, and only within one fetch can they share a request.
const MAX_REMOTE_CHUNKS: usize = 8;
/// Fetches that may wait for the workers.
const FETCHES_AHEAD: usize = 2;

/// Gives some windows once their blocks are fetched.
type Loading = BoxFuture<'static, Vec<Window>>;

pub struct Loader {
    scan: Arc<Scan>,
    sweep: Peekable<Flatten<Sweep>>,
    cache: BlockCache,
    /// Local files need no runtime: their fetches only locate blocks, which is quicker than a change of thread.
    runtime: Option<Handle>,
    /// The size of the next fetch.
    chunks: usize,
}

impl Loader {
    /// The scan's windows in order, with their blocks fetched.
    pub fn stream(scan: Scan) -> impl Stream<Item = Vec<Window>> {
        let runtime = scan.inputs.iter().any(|input| input.source.source.is_remote()).then(Handle::current);
        let (sender, mut receiver) = mpsc::channel(FETCHES_AHEAD.max(cpu::threads() / 2));
        // A worker does the first chunk, which is often the only one. Waiting for the reader needs a thread.
        let first = cpu::spawn(move || {
            let (cache, scan) = (scan.head_start.blocks(), Arc::new(scan));
            let sweep = Sweep::new(Arc::clone(&scan)).flatten().peekable();
            let mut loader = Self { scan, sweep, cache, runtime, chunks: 1 };
            let first = loader.next();
            if loader.sweep.peek().is_some() {
                std::thread::spawn(move || loader.send_rest(&sender));
            }
            stream::iter(first)
        });
        let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
        first.flatten_stream().chain(rest).then(|loading| loading)
    }

    /// Goes on until the sweep ends or the receiver leaves.
    fn send_rest(mut self, sender: &mpsc::Sender<Loading>) {
        let send = || self.all(|loading| sender.blocking_send(loading).is_ok());
        // A sweep that died must not look like one that finished.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(send)) {
            let _ = sender.blocking_send(async { resume_unwind(panic) }.boxed());
        }
    }
}

impl Iterator for Loader {
    type Item = Loading;

    fn next(&mut self) -> Option<Loading> {
        self.sweep.peek()?;
        let mut windows: Vec<_> = self.sweep.by_ref().take(self.chunks * self.scan.chunk_windows()).collect();
        for input in &self.scan.inputs {
            for (index, draft) in Mosaic::drafts(&input.source, &self.scan.frame, &windows).into_iter().enumerate() {
                windows[index].mosaics.push(draft.resolve(&mut self.cache));
            }
        }
        let fetches = self.cache.end_chunk();
        let load = async move {
            join_all(fetches.iter().map(|fetch| fetch.load())).await;
            windows
        };
        let Some(runtime) = &self.runtime else {
            return Some(std::future::ready(futures::executor::block_on(load)).boxed());
        };
        self.chunks = MAX_REMOTE_CHUNKS.min(2 * self.chunks);
        Some(runtime.spawn(load).unwrap_or_else(|error| resume_unwind(error.into_panic())).boxed())
    }
}
