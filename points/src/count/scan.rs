//! From runs of the curve to the rows in them that pass a filter.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{Float64Type, UInt16Type, UInt64Type};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;
use quadrat_raster::kernel::Mask;

use super::predicate::{Passed, Predicate};
use crate::store::{Chunk, Piece, Table};

/// A worker takes up to this many chunks at once, which is about a millisecond's work when they are in memory.
const MAX_TASK_CHUNKS: usize = 8;
/// How many chunks of a remote index one scan waits for at once.
const REMOTE_TASKS: usize = 16;

/// Some rows of a chunk. Only the columns that were asked for are filled in.
#[derive(Clone, Default)]
pub struct Rows {
    /// The rows that count, in order.
    pub positions: Vec<u32>,
    pub keys: ScalarBuffer<u64>,
    pub cells: ScalarBuffer<u64>,
    pub longitudes: ScalarBuffer<f64>,
    pub latitudes: ScalarBuffer<f64>,
    weights: Weights,
    /// One more column's value in each row.
    pub extra: Option<ArrayRef>,
}

#[derive(Clone, Default)]
enum Weights {
    #[default]
    One,
    Narrow(ScalarBuffer<u16>),
    Wide(ScalarBuffer<u64>),
}

impl Rows {
    /// Other rows of the same chunk.
    pub fn at(&self, positions: Vec<u32>) -> Self {
        Self { positions, ..self.clone() }
    }

    /// Fills in a column from its decoded values.
    pub fn set(&mut self, piece: &Piece, values: &ArrayRef) {
        let words = || values.as_primitive::<UInt64Type>().values().clone();
        let degrees = || values.as_primitive::<Float64Type>().values().clone();
        match (piece, values.as_primitive_opt::<UInt16Type>()) {
            (Piece::Keys, _) => self.keys = words(),
            (Piece::Cells, _) => self.cells = words(),
            (Piece::Longitudes, _) => self.longitudes = degrees(),
            (Piece::Latitudes, _) => self.latitudes = degrees(),
            (Piece::Weights, Some(narrow)) => self.weights = Weights::Narrow(narrow.values().clone()),
            (Piece::Weights, None) => self.weights = Weights::Wide(words()),
            (Piece::Coded(_), _) => self.extra = Some(Arc::clone(values)),
        }
    }

    /// The longitude and latitude of a row.
    #[inline]
    pub fn coordinates(&self, row: u32) -> [f64; 2] {
        [self.longitudes[row as usize], self.latitudes[row as usize]]
    }

    /// The sum of some rows' weights. An index's own total fits in 63 bits.
    #[inline]
    pub fn weigh(&self, rows: &[u32]) -> u64 {
        match &self.weights {
            Weights::One => rows.len() as u64,
            Weights::Narrow(weights) => rows.iter().map(|&row| u64::from(weights[row as usize])).sum(),
            Weights::Wide(weights) => rows.iter().map(|&row| weights[row as usize]).sum(),
        }
    }

    /// Calls `visit` with each stretch of rows that have the same bin.
    #[inline]
    pub fn for_each_stretch(&self, bin_of: impl Fn(u32) -> u64, mut visit: impl FnMut(u64, &[u32])) {
        let Some(&first) = self.positions.first() else { return };
        let (mut start, mut bin) = (0, bin_of(first));
        for (at, &row) in self.positions.iter().enumerate() {
            let next = bin_of(row);
            if next != bin {
                visit(bin, &self.positions[start..at]);
                (start, bin) = (at, next);
            }
        }
        visit(bin, &self.positions[start..]);
    }
}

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
        let mut rows = Rows::default();
        rows.set(&Piece::Keys, &chunk.piece(&Piece::Keys)?.values);
        let (keys, length) = (&rows.keys, rows.keys.len());
        let near = self.runs.iter().filter(|run| keys[0] <= *run.end() && *run.start() <= keys[length - 1]);
        let ranges =
            near.map(|run| keys.partition_point(|key| key < run.start())..keys.partition_point(|key| key <= run.end()));
        rows.positions = match passed {
            Passed::Some(mut mask) => {
                let mut inside = Mask::none(length);
                ranges.for_each(|range| inside.insert(range));
                mask.intersect(&inside);
                mask.positions()
            }
            _ => ranges.fold(Vec::new(), |mut positions, range| {
                positions.extend(range.start as u32..range.end as u32);
                positions
            }),
        };
        if rows.positions.is_empty() {
            return Ok(None);
        }
        for piece in &pieces[1..] {
            let decoded = chunk.piece(piece)?;
            rows.set(piece, &if matches!(piece, Piece::Coded(_)) { decoded.expanded(length)? } else { decoded.values });
        }
        Ok(Some(rows))
    }
}
