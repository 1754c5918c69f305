//! Where rows come from. A domain adds the first stages of a plan, and sets its first columns.

mod delimited;
mod query;
mod raster;
mod records;
mod stripes;
mod surface;
mod table;
mod vector;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use futures::StreamExt;

pub use self::raster::file_answering_to;
use crate::lattice::{Lattice, Sheet};
use crate::mistake::Checked;
use crate::monitor::lock;
use crate::plan::Plan;
use crate::rows::{BATCH_ROWS, Rows, array, first, pending, ranges};
use crate::workload::{Anchor, Domain, Rect};

/// `band_name` is the name that a raster's only band answers to.
pub async fn add(plan: &mut Plan, domain: &Domain, sample_size: Option<usize>, band_name: Option<&str>) -> Checked<()> {
    let limit = plan.options.limit.or(sample_size);
    match domain {
        Domain::Raster(raster) => raster::add(plan, raster, band_name, limit).await,
        Domain::Rect(rect) => add_rect(plan, rect, limit),
        Domain::Vector(vector) => vector::open(plan, vector).await?.add(plan, limit),
        Domain::Table(table) => table::open(plan, table).await?.add(plan, limit),
        Domain::RasterSql(query) => query::open(plan, query).await?.add(plan, limit),
    }
}

fn add_rect(plan: &mut Plan, rect: &Rect, limit: Option<usize>) -> Checked<()> {
    let anchor = if matches!(rect.anchor, Some(Anchor::Center)) { 0.5 } else { 0.0 };
    let sheet = Sheet::of_box(rect.bbox, rect.resolution, anchor)?;
    let (width, cells) = (sheet.width() as usize, (sheet.width() * sheet.height()) as usize);
    let ((row_slot, row), (col_slot, col)) = (plan.slot(DataType::Int64), plan.slot(DataType::Int64));
    plan.source(move |_| {
        let batch = move |cells| {
            pending(move || Ok(Rows::at(&cells).with([row_slot, col_slot].into_iter().zip(cell_indices(cells, width)))))
        };
        futures::stream::iter(ranges(cells, BATCH_ROWS).map(batch)).boxed()
    });
    count_rows(plan, Some(cells), limit);
    Lattice { sheet, row, col, lag: Some(0) }.place_rows(plan, None)
}

/// The rows and the columns of cells that are numbered row by row.
fn cell_indices(cells: Range<usize>, width: usize) -> [ArrayRef; 2] {
    let (mut rows, mut cols) = (Vec::with_capacity(cells.len()), Vec::with_capacity(cells.len()));
    for row in cells.start / width..cells.end.div_ceil(width) {
        let (first, last) = (cells.start.saturating_sub(row * width), width.min(cells.end - row * width));
        rows.resize(rows.len() + last - first, row as i64);
        cols.extend(first as i64..last as i64);
    }
    [rows, cols].map(|indices| array(Int64Array::from(indices)))
}

/// Ends the domain's rows at `limit`, and counts them. There are at most `total`.
fn count_rows(plan: &mut Plan, total: Option<usize>, limit: Option<usize>) {
    if let Some(limit) = limit {
        plan.stream(Vec::new(), move |batches| first(batches, limit));
    }
    let monitor = Arc::clone(&plan.monitor);
    *lock(&monitor.total) = total.into_iter().chain(limit).min().map(|rows| rows as u64);
    plan.each_batch(Vec::new(), Vec::new(), move |rows| {
        monitor.read.fetch_add(rows.len as u64, Relaxed);
        Ok(())
    });
}
