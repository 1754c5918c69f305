//! `std::h3_children` and `std::h3_ring`.

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use h3o::{CellIndex, LatLng, Resolution};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_engine::output::Cell;
use serde_json::Value;

use super::arguments::ids;
use super::expand::expand;
use crate::columns::Origin;
use crate::expression::{Formula, Term};
use crate::lattice::Lattice;
use crate::mistake::{Checked, Within};
use crate::plan::Plan;
use crate::rows::array;
use crate::workload::{H3Children, H3Ring, Step};

const MAX_RESOLUTION: i64 = 15;
/// A disc of cells is sorted in memory, and this one holds three million.
const MAX_RING: i64 = 1000;

/// A cell, and how many steps it is from its parent.
type Child = (CellIndex, u32);

pub fn children(plan: &mut Plan, step: &Step, arguments: &H3Children) -> Checked<()> {
    let cell = cell(plan, &arguments.cell)?;
    let resolution = whole(plan, "resolution", &arguments.resolution, MAX_RESOLUTION)?;
    let descendants = |cell: CellIndex, resolution: i64| match Resolution::try_from(resolution as u8) {
        Ok(resolution) if resolution >= cell.resolution() => Ok(cell.children(resolution).map(|child| (child, 0))),
        _ => Err(format!("the cell {cell} is finer than resolution {resolution}")),
    };
    expand_cells(plan, step, cell, resolution, descendants).map(drop)
}

pub fn ring(plan: &mut Plan, step: &Step, arguments: &H3Ring) -> Checked<()> {
    let (cell, k) = (cell(plan, &arguments.cell)?, whole(plan, "k", &arguments.k, MAX_RING)?);
    let disc = |cell: CellIndex, k: i64| {
        let cells = cell.grid_disk_distances::<Vec<_>>(k as u32);
        Ok(cells.into_iter().sorted_unstable_by_key(|(cell, _)| u64::from(*cell)))
    };
    let distance = expand_cells(plan, step, cell, k, disc)?;
    plan.columns.set("h3_distance", distance, Origin::Other);
    Ok(())
}

fn cell(plan: &Plan, argument: &Value) -> Checked<Formula> {
    plan.formula(&plan.term(argument).and_then(|term| term.into_type(&DataType::Utf8, "`cell`")).within("cell")?)
}

fn whole(plan: &Plan, key: &str, argument: &Value, most: i64) -> Checked<Formula> {
    plan.formula(&plan.term(argument).and_then(|term| term.into_whole(0..=most, &format!("`{key}`"))).within(key)?)
}

/// `children` takes a row's cell and number, or says why the row fails. A row with a null in either has no children.
/// Returns the children's distances.
fn expand_cells<I: Iterator<Item = Child> + Send + 'static>(
    plan: &mut Plan,
    step: &Step,
    cell: Formula,
    number: Formula,
    children: fn(CellIndex, i64) -> Result<I, String>,
) -> Checked<Term> {
    let (id, reporter) = (ids(plan)?, plan.monitor.reporter(&plan.label, step.on_error));
    let made = [DataType::Utf8, DataType::Float64, DataType::Float64, DataType::Int64].map(|kind| plan.slot(kind));
    let slots = made.iter().map(|(slot, _)| *slot).collect();
    expand(plan, Formula::all_reads([&cell, &number, &id]), slots, move |rows| {
        let (cells, numbers, ids) = (cell.cells(rows)?, number.cells(rows)?, id.cells(rows)?);
        let reporter = reporter.clone();
        let family = move |row: usize| {
            let (Cell::Text(text), Cell::Whole(number)) = (cells.get(row), numbers.get(row)) else { return None };
            let cell = text.parse().map_err(|_| format!("{text:?} is not an H3 cell"));
            match cell.and_then(|cell| children(cell, number as i64)) {
                Ok(found) => Some(found.map(move |child| (row as u32, child))),
                Err(reason) => {
                    reporter.fail(ids.get(row).to_text().as_deref(), &reason);
                    None
                }
            }
        };
        Ok(((0..rows.len).filter_map(family).flatten(), |children: Vec<Child>| Ok(columns_of(&children))))
    });
    let [id, lat, lon, distance] = made.map(|(_, term)| term);
    plan.columns.set("parent_id", plan.columns.need("id")?, Origin::Other);
    plan.lattice = None;
    plan.columns.hidden.retain(|column| !Lattice::COLUMNS.contains(&column.name.as_str()));
    plan.set_place([id, lat, lon])?;
    Ok(distance)
}

/// Their ids, latitudes, longitudes and distances.
fn columns_of(children: &[Child]) -> Vec<ArrayRef> {
    let centres = children.iter().map(|(cell, _)| LatLng::from(*cell)).collect_vec();
    vec![
        array(StringArray::from_iter_values(children.iter().map(|(cell, _)| cell.to_string()))),
        array(Float64Array::from_iter_values(centres.iter().map(|centre| centre.lat()))),
        array(Float64Array::from_iter_values(centres.iter().map(|centre| centre.lng()))),
        array(Int64Array::from_iter_values(children.iter().map(|(_, distance)| i64::from(*distance)))),
    ]
}
