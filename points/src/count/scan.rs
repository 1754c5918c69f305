//! From runs of the curve to the rows in them that pass a filter.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;
use quadrat_raster::kernel::Mask;

use super::Rows;
use super::predicate::{Passed, Predicate};
use crate::store::{Chunk, Piece, Table};

/// A worker takes up to this many chunks at once, which is about a millisecond's work when they are in memory.
const MAX_TASK_CHUNKS: usize = 8;
/// How many chunks of a remote index one scan waits for at once.
const REMOTE_TASKS: usize = 16;

/// What to read.
pub struct Scan {
    pub table: Arc<Table>,
    pub runs: Vec<RangeInclusive<u64>>,
    pub predicate: Predicate,
    /// What the work needs beside keys and weights.
    pub pieces: Vec<Piece>,
}

impl Scan {
    /// Does `work` on each chunk that has rows, on every core. Dropping the stream stops it.
    pub fn map<T: Send + 'static>(
        self,
        work: impl Fn(&Rows) -> T + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<Vec<T>>> {
        let numbers = self.runs.iter().flat_map(|run| self.table.chunks_between(*run.start(), *run.end())).dedup();
        let numbers = numbers.collect_vec();
        let is_remote = self.table.files.iter().any(|file| file.object.location.is_remote());
        let at_once = if is_remote { REMOTE_TASKS.max(cpu::threads()) } else { 4 * cpu::threads() };
        let size = if is_remote { 1 } else { (numbers.len() / at_once).clamp(1, MAX_TASK_CHUNKS) };
        let tasks = numbers.chunks(size).map(<[usize]>::to_vec).collect_vec();
        let shared = Arc::new((self, work));
        let start = move |numbers: Vec<usize>| {
            // Once the stream is gone, nobody wants the rest of a task either.
            let shared = Arc::downgrade(&shared);
            let task = move || {
                let each = numbers.into_iter().map_while(|number| Some((shared.upgrade()?, number))).map(
                    |(shared, number)| {
                        let (scan, work) = &*shared;
                        Ok(scan.rows(scan.table.chunk(number), is_remote)?.as_ref().map(work))
                    },
                );
                each.flatten_ok().collect()
            };
            // A worker must not wait for the network.
            if is_remote { crate::workers::block(task).boxed() } else { cpu::spawn(task).boxed() }
        };
        futures::stream::iter(tasks).map(start).buffered(at_once).boxed()
    }

    fn rows(&self, mut chunk: Chunk, is_remote: bool) -> Result<Option<Rows>> {
        let always = [Some(Piece::Keys), chunk.is_weighted().then_some(Piece::Weights)];
        let pieces = always.into_iter().flatten().chain(self.pieces.iter().cloned()).collect_vec();
        if is_remote {
            chunk.fetch_ahead(&[pieces.clone(), self.predicate.pieces()].concat())?;
        }
        let passed = self.predicate.test(&chunk)?;
        if matches!(passed, Passed::None) {
            return Ok(None);
        }
        let decoded = chunk.piece(&Piece::Keys)?;
        let keys = decoded.values.as_primitive::<UInt64Type>().values();
        let (first, last, mut selected) = (keys[0], keys[keys.len() - 1], Mask::none(keys.len()));
        for run in self.runs.iter().filter(|run| first <= *run.end() && *run.start() <= last) {
            // Each step of a search waits for memory, and most chunks of a large tile need none.
            let start = if *run.start() <= first { 0 } else { keys.partition_point(|key| key < run.start()) };
            let end = if last <= *run.end() { keys.len() } else { keys.partition_point(|key| key <= run.end()) };
            selected.insert(start..end);
        }
        if let Passed::Some(passed) = passed {
            selected.intersect(&passed);
        }
        if selected.is_empty() {
            return Ok(None);
        }
        let mut rows = Rows::new(selected);
        rows.set(&Piece::Keys, decoded)?;
        pieces[1..].iter().try_for_each(|piece| rows.set(piece, chunk.piece(piece)?))?;
        Ok(Some(rows))
    }
}
