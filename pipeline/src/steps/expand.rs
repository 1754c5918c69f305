//! The steps that make several rows of each. Children are made as they are needed, so their number costs no memory.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StringArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use futures::StreamExt;
use h3o::{CellIndex, LatLng, Resolution};
use itertools::{Itertools, iproduct};
use quadrat_engine::Result;
use quadrat_engine::output::Cell;
use quadrat_raster::grid::MAX_INDEX;
use serde_json::Value;

use super::{constant_flag, constant_whole, ids, terms_of};
use crate::columns::Origin;
use crate::expression::{Term, type_name};
use crate::lattice::{Lattice, set_place};
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rows::{BATCH_ROWS, Rows, Slot, array, computed, failing, pending};
use crate::workload::{Entries, H3Children, H3Ring, Neighbours, Step, Subdivide};

/// Lists that differ from row to row are held for this many rows at a time.
const LISTED_ROWS: usize = 1024;
/// A disc of H3 cells is sorted in memory, and this one holds three million.
const MAX_RING: i64 = 1000;

/// Adds a step that makes children. For a batch of parents, `children` gives each child with its parent's index,
/// and the work that makes the values of `slots` from some of them.
fn expand<T, I, F>(
    plan: &mut Plan,
    reads: Vec<Slot>,
    slots: Vec<Slot>,
    children: impl Fn(&Rows) -> Result<(I, F)> + Send + 'static,
) where
    T: Send + 'static,
    I: Iterator<Item = (u32, T)> + Send + 'static,
    F: Fn(Vec<T>) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
{
    let batches_of = move |parents: Result<Rows>| {
        let ((mut children, columns), parents) = match parents.and_then(|parents| Ok((children(&parents)?, parents))) {
            Ok(found) => found,
            Err(error) => return failing(error),
        };
        let shared = Arc::new((parents, columns, slots.clone()));
        let batches = std::iter::from_fn(move || {
            let ((indices, some), shared): ((Vec<_>, Vec<_>), _) =
                (children.by_ref().take(BATCH_ROWS).unzip(), Arc::clone(&shared));
            (!some.is_empty()).then(|| {
                pending(move || {
                    let (parents, columns, slots) = &*shared;
                    Ok(parents.take(indices)?.with(slots.iter().copied().zip(columns(some)?)))
                })
            })
        });
        futures::stream::iter(batches).boxed()
    };
    plan.stream(reads, |batches| computed(batches).flat_map(batches_of).boxed());
}

pub fn explode(plan: &mut Plan, entries: &Entries) -> Checked<()> {
    for (name, lists) in terms_of(plan, entries)? {
        let lists = if lists.kind == DataType::Null {
            lists.widened(&crate::expression::list_of(DataType::Null))
        } else {
            lists
        };
        let DataType::List(item) = &lists.kind else {
            mistake!(name => "`{name}` must be a list, not {}", type_name(&lists.kind));
        };
        let ((slot, items), lists) = (plan.slot(item.data_type().clone()), plan.formula(&lists.clone().folded())?);
        let is_constant = lists.reads.is_empty();
        if !is_constant {
            plan.cut_batches(LISTED_ROWS);
        }
        expand(plan, lists.reads.clone(), vec![slot], move |rows| {
            let lists = lists
                .evaluate(&rows.slice(0..if is_constant { rows.len.min(1) } else { rows.len }))?
                .as_list::<i32>()
                .clone();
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
    expand_cells(
        plan,
        Lattice { lag: parents.lag.map(|lag| lag.saturating_add(2 * radius)), ..parents },
        move |row, col| {
            iproduct!(around(row, height), around(col, width)).filter(move |cell| includes_self || *cell != (row, col))
        },
    )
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
    expand(plan, [&parent[0].reads[..], &parent[1].reads].concat(), vec![row_slot, col_slot], move |rows| {
        let (rows, cols) = (parent[0].evaluate(rows)?, parent[1].evaluate(rows)?);
        let parents = rows.as_primitive::<Int64Type>().iter().zip(cols.as_primitive::<Int64Type>());
        let parents = (0..).zip(parents).filter_map(|(index, (row, col))| Some((index, row?, col?))).collect_vec();
        let children =
            parents.into_iter().flat_map(move |(index, row, col)| cells(row, col).map(move |cell| (index, cell)));
        Ok((children, |cells: Vec<(i64, i64)>| {
            Ok(<[Vec<i64>; 2]>::from(cells.into_iter().unzip()).map(|indices| array(Int64Array::from(indices))).into())
        }))
    });
    plan.columns.set("parent_id", plan.columns.need("id")?, Origin::Other);
    Lattice { row, col, ..lattice }.place_rows(plan, None)
}

pub fn h3_children(plan: &mut Plan, step: &Step, arguments: &H3Children) -> Checked<()> {
    let descendants = |cell: CellIndex, resolution: i64| match Resolution::try_from(resolution as u8) {
        Ok(resolution) if resolution >= cell.resolution() => Ok(cell.children(resolution).map(|child| (child, 0))),
        _ => Err(format!("the cell {cell} is finer than resolution {resolution}")),
    };
    expand_h3(plan, step, &arguments.cell, ("resolution", &arguments.resolution, 15), descendants).map(drop)
}

pub fn h3_ring(plan: &mut Plan, step: &Step, arguments: &H3Ring) -> Checked<()> {
    let disc = |cell: CellIndex, k: i64| {
        let cells = cell.grid_disk_distances::<Vec<_>>(k as u32);
        Ok(cells.into_iter().sorted_unstable_by_key(|(cell, _)| u64::from(*cell)))
    };
    let distance = expand_h3(plan, step, &arguments.cell, ("k", &arguments.k, MAX_RING), disc)?;
    plan.columns.set("h3_distance", distance, Origin::Other);
    Ok(())
}

/// `children` gives cells and their distances, from a cell and the step's other argument, which has a name and a
/// greatest value. Returns the distances.
fn expand_h3<I: Iterator<Item = (CellIndex, u32)> + Send + 'static>(
    plan: &mut Plan,
    step: &Step,
    cell: &Value,
    (key, number, most): (&str, &Value, i64),
    children: fn(CellIndex, i64) -> Result<I, String>,
) -> Checked<Term> {
    let cell = plan.term(cell).and_then(|cell| cell.into_type(&DataType::Utf8, "`cell`")).within("cell")?;
    let number = plan.term(number).and_then(|number| number.into_whole(0..=most, &format!("`{key}`"))).within(key)?;
    let (formulas, reporter) =
        ([plan.formula(&cell)?, plan.formula(&number)?, ids(plan)?], plan.monitor.reporter(&plan.label, step.on_error));
    let made = [DataType::Utf8, DataType::Float64, DataType::Float64, DataType::Int64].map(|kind| plan.slot(kind));
    let reads = formulas.iter().flat_map(|formula| formula.reads.clone()).collect();
    expand(plan, reads, made.iter().map(|(slot, _)| *slot).collect(), move |rows| {
        let (cells, numbers, ids) = (formulas[0].cells(rows)?, formulas[1].cells(rows)?, formulas[2].cells(rows)?);
        let reporter = reporter.clone();
        let family = move |row: usize| {
            let (Cell::Text(text), Cell::Whole(number)) = (cells.get(row), numbers.get(row)) else { return None };
            let cell = text.parse().map_err(|_| format!("{text:?} is not an H3 cell"));
            let found = cell.and_then(|cell| children(cell, number as i64));
            let found = found.map_err(|reason| reporter.fail(ids.get(row).to_text().as_deref(), &reason)).ok()?;
            Some(found.map(move |child| (row as u32, child)))
        };
        Ok(((0..rows.len).filter_map(family).flatten(), |cells: Vec<(CellIndex, u32)>| {
            let centres = cells.iter().map(|(cell, _)| LatLng::from(*cell)).collect_vec();
            Ok(vec![
                array(StringArray::from_iter_values(cells.iter().map(|(cell, _)| cell.to_string()))),
                array(Float64Array::from_iter_values(centres.iter().map(|centre| centre.lat()))),
                array(Float64Array::from_iter_values(centres.iter().map(|centre| centre.lng()))),
                array(Int64Array::from_iter_values(cells.iter().map(|(_, distance)| i64::from(*distance)))),
            ])
        }))
    });
    let [id, lat, lon, distance] = made.map(|(_, term)| term);
    plan.columns.set("parent_id", plan.columns.need("id")?, Origin::Other);
    plan.lattice = None;
    plan.columns.hidden.retain(|column| !Lattice::COLUMNS.contains(&column.name.as_str()));
    set_place(plan, [id, lat, lon])?;
    Ok(distance)
}
