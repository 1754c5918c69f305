//! The steps that make several rows of each. Children are made as they are needed, so their number costs no memory.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use futures::StreamExt;
use itertools::{Itertools, iproduct};
use quadrat_engine::Result;
use quadrat_raster::grid::MAX_INDEX;

use super::arguments::{constant_flag, constant_whole, terms_of};
use crate::columns::Origin;
use crate::expression::{Formula, list_of, type_name};
use crate::lattice::Lattice;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rows::{BATCH_ROWS, Rows, Slot, array, computed, failing, pending};
use crate::workload::{Entries, Neighbours, Subdivide};

/// Lists that differ from row to row are held for this many rows at a time.
const LISTED_ROWS: usize = 1024;

/// Adds a step that makes children. For a batch of parents, `children` gives each child with its parent's index,
/// and the work that makes the values of `slots` from some of them.
pub fn expand<T, I, F>(
    plan: &mut Plan,
    reads: Vec<Slot>,
    slots: Vec<Slot>,
    children: impl Fn(&Rows) -> Result<(I, F)> + Send + 'static,
) where
    T: Send + 'static,
    I: Iterator<Item = (u32, T)> + Send + 'static,
    F: Fn(Vec<T>) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
{
    let batches_of = move |parents: Rows| {
        let (mut children, columns) = children(&parents)?;
        let shared = Arc::new((parents, columns, slots.clone()));
        let batches = std::iter::from_fn(move || {
            let (parent_indices, some): (Vec<u32>, Vec<T>) = children.by_ref().take(BATCH_ROWS).unzip();
            if some.is_empty() {
                return None;
            }
            let shared = Arc::clone(&shared);
            Some(pending(move || {
                let (parents, columns, slots) = &*shared;
                Ok(parents.take(parent_indices)?.with(slots.iter().copied().zip(columns(some)?)))
            }))
        });
        Ok(futures::stream::iter(batches).boxed())
    };
    let or_failing = move |parents: Result<Rows>| parents.and_then(&batches_of).unwrap_or_else(failing);
    plan.stream(reads, |batches| computed(batches).flat_map(or_failing).boxed());
}

pub fn explode(plan: &mut Plan, entries: &Entries) -> Checked<()> {
    for (name, lists) in terms_of(plan, entries)? {
        let lists = if lists.kind == DataType::Null { lists.widened(&list_of(DataType::Null)) } else { lists };
        let DataType::List(item) = &lists.kind else {
            mistake!(name => "`{name}` must be a list, not {}", type_name(&lists.kind));
        };
        let ((slot, items), lists) = (plan.slot(item.data_type().clone()), plan.formula(&lists.clone().folded())?);
        let is_constant = lists.reads.is_empty();
        if !is_constant {
            plan.cut_batches(LISTED_ROWS);
        }
        expand(plan, lists.reads.clone(), vec![slot], move |rows| {
            // A constant list is evaluated for one row, and serves them all.
            let evaluated = if is_constant { rows.len.min(1) } else { rows.len };
            let lists = lists.evaluate(&rows.slice(0..evaluated))?.as_list::<i32>().clone();
            let values = Arc::clone(lists.values());
            let children = (0..rows.len).flat_map(move |row| {
                let (list, offsets) = (if is_constant { 0 } else { row }, lists.value_offsets());
                let items = if lists.is_valid(list) { offsets[list]..offsets[list + 1] } else { 0..0 };
                items.map(move |item| (row as u32, item as u32))
            });
            Ok((children, move |items: Vec<u32>| Ok(vec![take(&values, &UInt32Array::from(items), None)?])))
        });
        plan.columns.assign(name, items)?;
    }
    Ok(())
}

pub fn subdivide(plan: &mut Plan, arguments: &Subdivide) -> Checked<()> {
    let parents = lattice_of(plan)?;
    let factor = constant_whole(plan, "factor", Some(&arguments.factor), 1..=MAX_INDEX.into())?.unwrap_or(1);
    let lag = parents.lag.map(|lag| lag.saturating_mul(factor).saturating_add(factor - 1));
    let lattice = Lattice { sheet: parents.sheet.finer(factor).within("factor")?, lag, ..parents };
    expand_cells(plan, lattice, move |row, col| {
        iproduct!(row * factor..(row + 1) * factor, col * factor..(col + 1) * factor)
    })
}

pub fn neighbours(plan: &mut Plan, arguments: &Neighbours) -> Checked<()> {
    let parents = lattice_of(plan)?;
    let radius = constant_whole(plan, "radius", arguments.radius.as_ref(), 0..=MAX_INDEX.into())?.unwrap_or(1);
    let includes_self = constant_flag(plan, "include_self", arguments.include_self.as_ref())?.unwrap_or(false);
    let (width, height) = (parents.sheet.width(), parents.sheet.height());
    let around = move |index: i64, size: i64| (index - radius).max(0)..size.min(index + radius + 1);
    let lattice = Lattice { lag: parents.lag.map(|lag| lag.saturating_add(2 * radius)), ..parents };
    expand_cells(plan, lattice, move |row, col| {
        iproduct!(around(row, height), around(col, width)).filter(move |cell| includes_self || *cell != (row, col))
    })
}

fn lattice_of(plan: &Plan) -> Checked<Lattice> {
    match &plan.lattice {
        Some(lattice) => Ok(lattice.clone()),
        None => mistake!("this step is for a grid: a raster or rect domain, with no H3 step before it"),
    }
}

/// `lattice` is the children's, but still has the parents' rows and columns.
fn expand_cells<I: Iterator<Item = (i64, i64)> + Send + 'static>(
    plan: &mut Plan,
    lattice: Lattice,
    cells: impl Fn(i64, i64) -> I + Copy + Send + 'static,
) -> Checked<()> {
    let parent = [plan.formula(&lattice.row)?, plan.formula(&lattice.col)?];
    let ((row_slot, row), (col_slot, col)) = (plan.slot(DataType::Int64), plan.slot(DataType::Int64));
    expand(plan, Formula::all_reads(&parent), vec![row_slot, col_slot], move |rows| {
        let (rows, cols) = (parent[0].evaluate(rows)?, parent[1].evaluate(rows)?);
        let parents = rows.as_primitive::<Int64Type>().iter().zip(cols.as_primitive::<Int64Type>());
        let parents = (0..).zip(parents).filter_map(|(index, (row, col))| Some((index, row?, col?))).collect_vec();
        let children =
            parents.into_iter().flat_map(move |(index, row, col)| cells(row, col).map(move |cell| (index, cell)));
        Ok((children, |cells: Vec<(i64, i64)>| {
            let (rows, cols): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
            Ok(vec![array(Int64Array::from(rows)), array(Int64Array::from(cols))])
        }))
    });
    plan.columns.set("parent_id", plan.columns.need("id")?, Origin::Other);
    Lattice { row, col, ..lattice }.place_rows(plan, None)
}
