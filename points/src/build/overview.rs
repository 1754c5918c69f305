//! Totals for the lowest zooms, so that the first sight of a map reads few rows however many there are.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::{sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use h3o::{CellIndex, LatLng};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::kernel::Mask;

use super::prepare::{KEY, keyed};
use super::staging::{Contents, Stage};
use super::writer;
use crate::Grid;
use crate::count::Totals;
use crate::geometry::{Bins, curve};
use crate::rows::{Binning, Rows};
use crate::store::manifest::{CHUNK_ROWS, Overview, Roles};

/// The coarsest first.
const BINS: [Bins; 8] = [
    Bins::Pixels(Grid::Mercator, 10),
    Bins::Pixels(Grid::Mercator, 12),
    Bins::Pixels(Grid::Geographic, 10),
    Bins::Cells(0),
    Bins::Cells(1),
    Bins::Cells(2),
    Bins::Cells(3),
    Bins::Cells(4),
];
/// An overview is kept only if it has this many times fewer rows than the index.
const MIN_GAIN: u64 = 4;
/// One with more bins than this is given up, which bounds the memory that they take.
const MAX_BINS: usize = 6 << 20;

/// The totals so far in each of [`BINS`] that has not been given up.
pub struct Overviews(Vec<Option<Totals>>);

impl Overviews {
    pub fn of(rows: &impl Rows, all: &Mask) -> Result<Self> {
        let (mut on_map, weights) = (all.clone(), rows.weights()?);
        on_map.subtract(&rows.off_map()?);
        let totals = |bins| {
            let selected = if matches!(bins, Bins::Pixels(Grid::Mercator, _)) { &on_map } else { all };
            Ok(Some(Binning::new(rows, selected, bins)?.totals(selected, &weights).collect()))
        };
        BINS.into_iter().map(totals).collect::<Result<_>>().map(Self)
    }

    pub fn add(&mut self, other: Self) {
        for (totals, more) in self.0.iter_mut().zip(other.0) {
            if totals.as_mut().zip(more).is_some_and(|(totals, more)| totals.append(more)) {
                *totals = totals.take().map(Totals::merge).filter(|totals| totals.entries().len() <= MAX_BINS);
            }
        }
    }

    pub async fn write(self, index_rows: u64, stage: &Stage) -> Result<Vec<Overview>> {
        let mut overviews = Vec::new();
        let roles = Roles { longitude: "longitude".into(), latitude: "latitude".into(), weight: Some("total".into()) };
        let most = if index_rows > CHUNK_ROWS as u64 { MAX_BINS.min((index_rows / MIN_GAIN) as usize) } else { 0 };
        for (number, (bins, totals)) in BINS.into_iter().zip(self.0).enumerate() {
            let totals = totals.map(Totals::merge).filter(|totals| (1..=most).contains(&totals.entries().len()));
            let Some(totals) = totals else { continue };
            let points = centres(bins, &totals, &roles)?;
            let points = RecordBatchStreamAdapter::new(points.schema(), futures::stream::iter([Ok(points)]));
            let (parts, _) = writer::write(Box::pin(points), &roles, stage, Contents::Overview(number), |_| ()).await?;
            overviews.push(Overview { bins, roles: roles.clone(), parts });
        }
        Ok(overviews)
    }
}

/// One weighted point at the centre of each bin, in the order of the curve.
fn centres(bins: Bins, totals: &Totals, roles: &Roles) -> Result<RecordBatch> {
    let centre = |&(key, _): &(u64, u64)| match bins {
        Bins::Pixels(grid, level) => grid.degrees(level, curve::position(key).map(|edge| f64::from(edge) + 0.5)).into(),
        Bins::Cells(_) => {
            CellIndex::try_from(key).map(LatLng::from).map_or((0.0, 0.0), |point| (point.lng(), point.lat()))
        }
    };
    let (longitudes, latitudes): (Vec<f64>, Vec<f64>) = totals.entries().iter().map(centre).unzip();
    let weights = Int64Array::from_iter_values(totals.entries().iter().map(|(_, total)| *total as i64));
    let columns: [ArrayRef; 3] =
        [Arc::new(Float64Array::from(longitudes)), Arc::new(Float64Array::from(latitudes)), Arc::new(weights)];
    let points =
        RecordBatch::try_from_iter([&roles.longitude, &roles.latitude].into_iter().chain(&roles.weight).zip(columns))?;
    let fields =
        points.schema_ref().fields().iter().cloned().chain([Arc::new(Field::new(KEY, DataType::UInt64, false))]);
    let points = keyed(&points, roles, &Arc::new(Schema::new(fields.collect_vec())))?;
    Ok(take_record_batch(&points, &sort_to_indices(&points[KEY], None, None)?)?)
}
