//! Batches of rows, and streams of them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use datafusion::arrow::compute::{FilterBuilder, take};
use datafusion::arrow::error::ArrowError;
use futures::StreamExt;
use futures::stream::BoxStream;
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;

/// Enough rows to spread DataFusion's cost per call, and few enough to stay in a core's cache.
pub const BATCH_ROWS: usize = 1 << 14;

/// The place of a column's values. It is written once: a step that replaces a column takes a new slot.
pub type Slot = usize;

/// Consecutive rows of the stream. Only the slots that something will read are filled.
#[derive(Clone, Debug)]
pub struct Rows {
    pub len: usize,
    /// The stretch of the domain that they come from, for showing progress.
    pub span: Range<f64>,
    slots: Vec<Option<ArrayRef>>,
}

/// A batch whose work is not yet done. Steps add theirs to it, so that one worker takes it through all of them.
pub type Pending = Box<dyn FnOnce() -> Result<Rows> + Send>;
pub type Batches = BoxStream<'static, Pending>;

pub fn pending(work: impl FnOnce() -> Result<Rows> + Send + 'static) -> Pending {
    Box::new(work)
}

pub fn ready(rows: Result<Rows>) -> Pending {
    pending(|| rows)
}

/// A stream that fails at once.
pub fn failing(error: Error) -> Batches {
    futures::stream::iter([ready(Err(error))]).boxed()
}

/// Does the batches' work on every core, and yields them in order. Nothing follows an error.
pub fn computed(batches: Batches) -> BoxStream<'static, Result<Rows>> {
    let mut is_sound = true;
    let until_error = move |rows: &Result<Rows>| std::future::ready(std::mem::replace(&mut is_sound, rows.is_ok()));
    batches.map(cpu::spawn).buffered(2 * cpu::threads()).take_while(until_error).boxed()
}

/// The first `count` rows. Nothing after them is asked for, and progress counts them alone.
pub fn first(batches: Batches, count: usize) -> Batches {
    let next = move |(mut batches, taken): (BoxStream<'static, Result<Rows>>, usize)| async move {
        if taken == count {
            return None;
        }
        let rows = batches.next().await?.map(|rows| {
            let len = rows.len.min(count - taken);
            Rows { span: taken as f64..(taken + len) as f64, ..rows.slice(0..len) }
        });
        let taken = taken + rows.as_ref().map_or(0, |rows| rows.len);
        Some((ready(rows), (batches, taken)))
    };
    futures::stream::unfold((computed(batches), 0), next).boxed()
}

/// Cuts `0..count` into batches.
pub fn ranges(count: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(size).map(move |start| start..count.min(start + size))
}

impl Rows {
    pub fn new(len: usize, span: Range<f64>) -> Self {
        Self { len, span, slots: Vec::new() }
    }

    /// The rows at these positions of the domain.
    pub fn at(positions: &Range<usize>) -> Self {
        Self::new(positions.len(), positions.start as f64..positions.end as f64)
    }

    pub fn get(&self, slot: Slot) -> Result<&ArrayRef> {
        let values = self.slots.get(slot).and_then(Option::as_ref);
        values.ok_or_else(|| Error::Other("a column was read after it was dropped, which is a bug in Quadrat".into()))
    }

    pub fn set(&mut self, slot: Slot, values: ArrayRef) {
        self.slots.resize(self.slots.len().max(slot + 1), None);
        self.slots[slot] = Some(values);
    }

    pub fn with(mut self, columns: impl IntoIterator<Item = (Slot, ArrayRef)>) -> Self {
        columns.into_iter().for_each(|(slot, values)| self.set(slot, values));
        self
    }

    pub fn retain(&mut self, live: &HashSet<Slot>) {
        for (slot, values) in self.slots.iter_mut().enumerate() {
            values.take_if(|_| !live.contains(&slot));
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let slots = self.slots.iter().map(|values| Some(values.as_ref()?.slice(rows.start, rows.len())));
        Self { len: rows.len(), span: self.span_of(rows.clone()), slots: slots.collect() }
    }

    /// The rows where `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        self.map(predicate.count(), self.span.clone(), |values| predicate.filter(values))
    }

    /// The rows at these indices, which never fall.
    pub fn take(&self, indices: Vec<u32>) -> Result<Self> {
        let ends = indices.first().zip(indices.last()).map(|(&first, &last)| first as usize..last as usize + 1);
        let (span, indices) = (self.span_of(ends.unwrap_or(0..0)), UInt32Array::from(indices));
        self.map(indices.len(), span, |values| take(values, &indices, None))
    }

    fn map(
        &self,
        len: usize,
        span: Range<f64>,
        change: impl Fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self> {
        let slots = self.slots.iter().map(|values| values.as_ref().map(&change).transpose());
        Ok(Self { len, span, slots: slots.collect::<Result<_, _>>()? })
    }

    fn span_of(&self, rows: Range<usize>) -> Range<f64> {
        let at = |row| self.span.start + (self.span.end - self.span.start) * row as f64 / self.len.max(1) as f64;
        at(rows.start)..at(rows.end)
    }
}

/// Shorthand for an array behind its pointer.
pub fn array(values: impl datafusion::arrow::array::Array + 'static) -> ArrayRef {
    Arc::new(values)
}
