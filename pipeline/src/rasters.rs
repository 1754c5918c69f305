//! Raster files, as the domain, `std::sample` and `like` all use them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::{cast, lit};
use geo_types::Coord;
use quadrat_engine::Result;
use quadrat_engine::functions::without_nodata;
use quadrat_formats::Gdal;
use quadrat_raster::crs::{Crs, Projector, Transform};
use quadrat_raster::dataset::{Band, Dataset};
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::index_at;
use quadrat_raster::store::without_secrets;

use crate::expression::{Formula, Term};
use crate::lattice::{Lattice, Sheet};
use crate::mistake::{Checked, Mistake};
use crate::plan::Plan;
use crate::rows::{Rows, Slot, array};

/// An open raster.
pub struct RasterFile {
    /// Its address, without credentials.
    pub shown: String,
    pub dataset: Dataset,
    pub sheet: Sheet,
}

impl RasterFile {
    pub async fn open(plan: &mut Plan, address: &str) -> Checked<Self> {
        let shown = without_secrets(address);
        let dataset = Dataset::open(address, &Gdal).await.map_err(|cause| format!("cannot open {shown}: {cause}"))?;
        let frame = Frame::new(dataset.grid.clone(), dataset.crs.clone(), &Gdal);
        let sheet = Sheet::of_raster(frame.map_err(|cause| format!("{shown}: {cause}"))?);
        plan.inputs.push(address.into());
        plan.warnings.extend(dataset.crs.is_none().then(|| no_crs(&shown)));
        Ok(Self { shown, dataset, sheet })
    }
}

pub fn no_crs(file: &str) -> String {
    format!("{file} has no CRS, so its coordinates are taken as WGS84 degrees")
}

/// A band's values from its stored ones: widened, scaled, and null where it has no data.
pub fn band_values(band: &Band, stored: Term) -> Term {
    let values = without_nodata(stored.expr, band.nodata);
    match stored.kind {
        _ if (band.scale, band.offset) != (1.0, 0.0) => {
            Term { expr: cast(values, DataType::Float64) * lit(band.scale) + lit(band.offset), kind: DataType::Float64 }
        }
        whole if whole.is_integer() => Term { expr: cast(values, DataType::Int64), kind: DataType::Int64 },
        _ => Term { expr: values, kind: DataType::Float64 },
    }
}

/// Finds where each row's point is on a grid.
pub struct Locator {
    frame: Arc<Frame>,
    from_wgs84: Option<Arc<dyn Transform>>,
    lat: Formula,
    lon: Formula,
}

impl Locator {
    pub fn new(plan: &Plan, sheet: &Sheet) -> Checked<Self> {
        let from_wgs84 = sheet.frame.crs.as_ref().map(|crs| Gdal.transform(&Crs::Wgs84, crs)).transpose();
        Ok(Self {
            frame: Arc::clone(&sheet.frame),
            from_wgs84: from_wgs84.map_err(Mistake::new)?.flatten(),
            lat: plan.formula(&plan.columns.need("lat")?)?,
            lon: plan.formula(&plan.columns.need("lon")?)?,
        })
    }

    pub fn reads(&self) -> Vec<Slot> {
        Formula::all_reads([&self.lat, &self.lon])
    }

    /// Each row's fractional position, which is not finite if it has none.
    pub fn positions(&self, rows: &Rows) -> Result<Vec<Coord>> {
        let (lat, lon) = (self.lat.evaluate(rows)?, self.lon.evaluate(rows)?);
        let points = lon.as_primitive::<Float64Type>().iter().zip(lat.as_primitive::<Float64Type>());
        let mut points =
            Vec::from_iter(points.map(|(x, y)| Coord { x: x.unwrap_or(f64::NAN), y: y.unwrap_or(f64::NAN) }));
        if let Some(transform) = &self.from_wgs84 {
            transform.apply(&mut points);
        }
        Ok(points.into_iter().map(|point| self.frame.position(point)).collect())
    }

    /// The column and row of the pixel at a position, if the grid has one there.
    pub fn pixel(&self, position: Coord) -> Option<(i32, i32)> {
        let (extent, col, row) = (self.frame.grid.extent, index_at(position.x), index_at(position.y));
        (extent.columns().contains(&col) && extent.rows().contains(&row)).then_some((col, row))
    }
}

/// The cell of `sheet` that each row's point is in, which is null outside it.
pub fn locate(plan: &mut Plan, sheet: Sheet) -> Checked<Lattice> {
    let locator = Locator::new(plan, &sheet)?;
    let ((row_slot, row), (col_slot, col)) = (plan.slot(DataType::Int64), plan.slot(DataType::Int64));
    plan.each_batch(locator.reads(), vec![row_slot, col_slot], move |rows| {
        let pixels = Vec::from_iter(locator.positions(rows)?.into_iter().map(|position| locator.pixel(position)));
        let side = |pick: fn((i32, i32)) -> i32| -> ArrayRef {
            array(Int64Array::from_iter(pixels.iter().map(|pixel| pixel.map(pick).map(i64::from))))
        };
        rows.set(row_slot, side(|(_, row)| row));
        rows.set(col_slot, side(|(col, _)| col));
        Ok(())
    });
    Ok(Lattice { sheet, row, col, lag: None })
}
