//! The grid whose cells a stream's rows are, and the columns that follow from it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::lit;
use geo_types::Coord;
use itertools::Itertools;
use quadrat_formats::Gdal;
use quadrat_raster::crs::{Crs, longitude_near};
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::{Grid, MAX_INDEX, Rect};

use crate::expression::{Formula, Term};
use crate::mistake::{Checked, Mistake, mistake};
use crate::plan::Plan;
use crate::rows::array;

/// Scattered cells are projected in groups of this many rows and columns.
const PATCH: (i32, i32) = (64, 1024);

/// Some numbers for each row and column.
type Measure<const N: usize> = fn(&Sheet, &[(i32, i32)]) -> Vec<[f64; N]>;

/// A grid on Earth.
#[derive(Clone, Debug)]
pub struct Sheet {
    pub frame: Arc<Frame>,
    /// Where a cell's point is, as a share of the way across it.
    pub anchor: f64,
    /// Whether it is a `std::rect`, whose rows count from the south and whose longitudes are left as they are.
    pub is_rect: bool,
}

/// Which cell of a sheet each row is.
#[derive(Clone, Debug)]
pub struct Lattice {
    pub sheet: Sheet,
    pub row: Term,
    pub col: Term,
    /// How far a cell's row may be behind the greatest so far, if the stream has such an order.
    pub lag: Option<i64>,
}

impl Sheet {
    pub fn of_raster(frame: Frame) -> Self {
        Self { frame: Arc::new(frame), anchor: 0.5, is_rect: false }
    }

    /// The whole cells of `resolution` degrees that fit a box, from its south-west corner.
    pub fn of_box([west, south, east, north]: [f64; 4], resolution: f64, anchor: f64) -> Checked<Self> {
        if resolution <= 0.0 {
            mistake!("resolution" => "`resolution` must be above 0, not {resolution}");
        }
        if south.abs().max(north.abs()) > 90.0 || west.abs().max(east.abs()) > 360.0 {
            mistake!("bbox" => "`bbox` is [west, south, east, north] in degrees, and this one is off the globe");
        }
        let size = [east - west, north - south].map(|length| (length / resolution + 1e-9).floor());
        if size.iter().any(|cells| *cells < 1.0) {
            let rule = "`bbox` is [west, south, east, north], at least one `resolution` each way";
            mistake!("bbox" => "the grid is empty: {rule}");
        }
        let frame = frame([west, resolution, 0.0, south, 0.0, resolution], size, Some(Crs::Wgs84))?;
        Ok(Self { frame, anchor, is_rect: true })
    }

    pub fn width(&self) -> i64 {
        self.frame.grid.extent.right.into()
    }

    pub fn height(&self) -> i64 {
        self.frame.grid.extent.bottom.into()
    }

    /// With each cell cut into `factor` by `factor`.
    pub fn finer(&self, factor: i64) -> Checked<Self> {
        let mut transform = self.frame.grid.geotransform();
        // All but the origin's two coordinates.
        for step in [1, 2, 4, 5] {
            transform[step] /= factor as f64;
        }
        let size = [self.width(), self.height()].map(|cells| cells as f64 * factor as f64);
        Ok(Self { frame: frame(transform, size, self.frame.crs.clone())?, ..*self })
    }

    /// In the sheet's own CRS.
    fn point(&self, row: i32, col: i32) -> Coord {
        self.frame.grid.point(Coord { x: f64::from(col) + self.anchor, y: f64::from(row) + self.anchor })
    }

    fn latitudes_longitudes(&self, cells: &[(i32, i32)]) -> Vec<[f64; 2]> {
        if !self.frame.is_graticule() {
            return by_patch(cells, |patch| self.frame.longitudes_latitudes(patch))
                .into_iter()
                .map(|[x, y]| [y, x])
                .collect();
        }
        let wraps = self.frame.wraps() && !self.is_rect;
        let points = cells.iter().map(|&(row, col)| self.point(row, col));
        points.map(|at| [at.y, if wraps { longitude_near(at.x, 0.0) } else { at.x }]).collect()
    }

    fn areas_ha(&self, cells: &[(i32, i32)]) -> Vec<[f64; 1]> {
        if !self.frame.is_graticule() {
            return by_patch(cells, |patch| self.frame.areas_ha(patch)).into_iter().map(|area| [area]).collect();
        }
        let runs = cells.chunk_by(|a, b| a.0 == b.0);
        runs.flat_map(|run| std::iter::repeat_n([self.frame.row_area_ha(run[0].0)], run.len())).collect()
    }
}

fn frame(transform: [f64; 6], [width, height]: [f64; 2], crs: Option<Crs>) -> Checked<Arc<Frame>> {
    let grid = (width.max(height) <= f64::from(MAX_INDEX))
        .then(|| Grid::from_geotransform(transform, width as i32, height as i32));
    let Some(grid) = grid.flatten() else {
        mistake!("a grid of {width} by {height} cells is over the limit of {MAX_INDEX} a side");
    };
    Frame::new(grid, crs, &Gdal).map(Arc::new).map_err(Mistake::new)
}

fn finite_or_null(values: Vec<f64>, valid: Option<&NullBuffer>) -> ArrayRef {
    // Unlike `all`, a fold does not stop early, and so is vectorised.
    let are_all_finite = values.iter().fold(true, |all, value| all & value.is_finite());
    let finite = (!are_all_finite).then(|| values.iter().map(|value| value.is_finite()).collect());
    array(Float64Array::new(values.into(), NullBuffer::union(valid, finite.as_ref())))
}

/// Picks cells from the values of rectangles around them. A frame interpolates those, far faster than it projects.
fn by_patch<T: Copy + Default>(cells: &[(i32, i32)], values_in: impl Fn(Rect) -> Vec<T>) -> Vec<T> {
    let mut patches = HashMap::<_, Vec<usize>>::new();
    for (patch, run) in &(0..cells.len()).chunk_by(|&index| (cells[index].0 / PATCH.0, cells[index].1 / PATCH.1)) {
        patches.entry(patch).or_default().extend(run);
    }
    let mut values = vec![T::default(); cells.len()];
    for members in patches.values() {
        let rects = members.iter().map(|&index| cells[index]).map(|(row, col)| Rect::new(col..col + 1, row..row + 1));
        let Some(rect) = rects.reduce(Rect::union) else { continue };
        let found = values_in(rect);
        for &index in members {
            let (row, col) = cells[index];
            values[index] = found[(row - rect.top) as usize * rect.width() + (col - rect.left) as usize];
        }
    }
    values
}

impl Lattice {
    /// The hidden columns of a grid.
    pub const COLUMNS: [&str; 5] = ["row", "col", "x", "y", "area__ha"];

    /// Makes this the stream's grid, and gives each row its cell's number as `id` and its cell's point.
    pub fn place_rows(self, plan: &mut Plan, id: Option<Term>) -> Checked<()> {
        let number = self.row.expr.clone() * lit(self.sheet.width()) + self.col.expr.clone();
        let id = plan.compute(id.unwrap_or(Term { expr: number, kind: DataType::Int64 }))?;
        let [lat, lon] = self.measure(plan, Sheet::latitudes_longitudes)?;
        plan.set_place([id, lat, lon])?;
        self.adopt(plan)
    }

    /// Makes this the stream's grid.
    pub fn adopt(self, plan: &mut Plan) -> Checked<()> {
        let [x, y] =
            self.measure(plan, |sheet, cells| cells.iter().map(|&(row, col)| sheet.point(row, col).into()).collect())?;
        let [area] = self.measure(plan, Sheet::areas_ha)?;
        for (name, term) in Self::COLUMNS.into_iter().zip([self.row.clone(), self.col.clone(), x, y, area]) {
            plan.columns.set_hidden(name, term);
        }
        plan.lattice = Some(self);
        Ok(())
    }

    /// Columns that are functions of the cell. They are null for one that is off the grid or the globe.
    fn measure<const N: usize>(&self, plan: &mut Plan, measure: Measure<N>) -> Checked<[Term; N]> {
        let (sheet, row, col) = (self.sheet.clone(), plan.formula(&self.row)?, plan.formula(&self.col)?);
        let results = [(); N].map(|()| plan.slot(DataType::Float64));
        let slots = results.each_ref().map(|(slot, _)| *slot);
        plan.each_batch(Formula::all_reads([&row, &col]), slots.into(), move |rows| {
            let (row, col) = (row.evaluate(rows)?, col.evaluate(rows)?);
            let cells = row.as_primitive::<Int64Type>().values().iter().zip(col.as_primitive::<Int64Type>().values());
            let measures = measure(&sheet, &cells.map(|(&row, &col)| (row as i32, col as i32)).collect_vec());
            for (index, slot) in slots.into_iter().enumerate() {
                let values = measures.iter().map(|measures| measures[index]).collect_vec();
                rows.set(slot, finite_or_null(values, row.nulls()));
            }
            Ok(())
        });
        Ok(results.map(|(_, term)| term))
    }
}
