//! From runs of the curve to the rows in them that pass a filter.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;
use quadrat_raster::kernel::Mask;

use super::Filter;
use super::predicate::Passed;
use crate::rows::{Basic, Rows};
use crate::store::{Chunk, Piece, Table};

/// A worker takes up to this many chunks at once, which is under a millisecond's work when they are in memory.
const MAX_TASK_CHUNKS: usize = 16;
/// How many chunks of a remote index one scan waits for at once.
const REMOTE_TASKS: usize = 16;
/// Counting this many rows in this many chunks takes about as long as waking a worker and hearing back from it.
const FEW_ROWS: usize = 1 << 15;
const FEW_CHUNKS: usize = 4;

/// What to read.
pub struct Scan {
    table: Arc<Table>,
    runs: Vec<RangeInclusive<u64>>,
    filter: Filter,
    /// What the work will ask each chunk for.
    pieces: Vec<Piece>,
}

impl Scan {
    /// Every scan reads keys and weights, beside these pieces.
    pub fn new(table: &Arc<Table>, runs: Vec<RangeInclusive<u64>>, filter: Filter, mut pieces: Vec<Piece>) -> Self {
        pieces.extend(Piece::basics(&[Basic::Keys, Basic::Weights]));
        Self { table: Arc::clone(table), runs, filter, pieces }
    }

    /// Does `work` on the selected rows of each chunk that has any, on every core. Dropping the stream stops it.
    pub fn map<T: Send + 'static>(
        self,
        work: impl Fn(&Chunk, Mask) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let numbers = self.runs.iter().flat_map(|run| self.table.chunks_under(run)).dedup().collect_vec();
        let (is_remote, is_little) = (self.table.is_remote(), self.is_little(&numbers));
        let visit = Arc::new(move |number: usize| {
            let mut chunk = self.table.chunk(number);
            self.select(&mut chunk)?.map(|selected| work(&chunk, selected)).transpose()
        });
        if is_little && !is_remote {
            return futures::stream::iter(numbers.into_iter().filter_map(move |number| visit(number).transpose()))
                .boxed();
        }

        let at_once = if is_remote { REMOTE_TASKS.max(cpu::threads()) } else { 4 * cpu::threads() };
        let size = if is_remote { 1 } else { (numbers.len() / at_once).clamp(1, MAX_TASK_CHUNKS) };
        let tasks = numbers.chunks(size).map(<[usize]>::to_vec).collect_vec();
        let start = move |numbers: Vec<usize>| {
            // Once the stream is gone, nobody wants the rest of a task either.
            let visit = Arc::downgrade(&visit);
            let task = move || -> Result<Vec<T>> {
                numbers.into_iter().map_while(|number| Some(visit.upgrade()?(number))).flatten_ok().collect()
            };
            // A worker must not wait for the network.
            if is_remote { crate::workers::block(task).boxed() } else { cpu::spawn(task).boxed() }
        };
        let finished = futures::stream::iter(tasks).map(start).buffered(at_once);
        finished.map_ok(|results| futures::stream::iter(results).map(Ok)).try_flatten().boxed()
    }

    /// Whether there are only a few rows, in memory, to put to a simple test.
    fn is_little(&self, numbers: &[usize]) -> bool {
        if numbers.len() > FEW_CHUNKS || !self.filter.is_simple {
            return false;
        }
        let tested = self.filter.predicate.pieces();
        let rows_in_memory = |&number: &usize| {
            let chunk = self.table.chunk(number);
            let is_in_memory = self.pieces.iter().chain(&tested).all(|piece| chunk.is_cached(piece));
            is_in_memory.then(|| self.in_runs(&chunk).ok()).flatten().map(|rows| rows.count())
        };
        numbers.iter().map(rows_in_memory).sum::<Option<usize>>().is_some_and(|rows| rows <= FEW_ROWS)
    }

    /// The filter comes first, since a chunk that fails it needs no other column.
    fn select(&self, chunk: &mut Chunk) -> Result<Option<Mask>> {
        if self.table.is_remote() {
            chunk.fetch_ahead(&self.filter.predicate.pieces())?;
        }
        let passed = self.filter.predicate.test(chunk)?;
        if matches!(passed, Passed::None) {
            return Ok(None);
        }
        if self.table.is_remote() {
            chunk.fetch_ahead(&self.pieces)?;
        }
        let mut selected = self.in_runs(chunk)?;
        if let Passed::Some(passed) = passed {
            selected.intersect(&passed);
        }
        Ok((!selected.is_empty()).then_some(selected))
    }

    fn in_runs(&self, chunk: &Chunk) -> Result<Mask> {
        let (keys, [first, last]) = (chunk.keys()?, chunk.bounds);
        let mut rows = Mask::none(keys.len());
        for run in self.runs.iter().filter(|run| first <= *run.end() && *run.start() <= last) {
            // Each step of a search waits for memory, and most chunks of a large tile need none.
            let start = if *run.start() <= first { 0 } else { keys.partition_point(|key| key < run.start()) };
            let end = if last <= *run.end() { keys.len() } else { keys.partition_point(|key| key <= run.end()) };
            rows.insert(start..end);
        }
        Ok(rows)
    }
}
