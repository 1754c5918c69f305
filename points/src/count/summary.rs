//! How many points there are, where and when.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type};
use futures::TryStreamExt;
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::kernel::Mask;
use serde::{Deserialize, Serialize};

use super::Filter;
use super::scan::Scan;
use crate::Index;
use crate::rows::{Basic, Rows};
use crate::store::Piece;

pub const YEAR: &str = "year";

/// The extent of some points.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The sum of their weights.
    pub total: u64,
    /// West, south, east and north, never across the antimeridian.
    pub bounds: Option<[f64; 4]>,
    /// The first and last known value of the column `year`.
    pub years: Option<[i32; 2]>,
    /// The longitudes that occur: 2n stands for n degrees, and 2n + 1 for all between that and the next.
    meridians: BTreeSet<i16>,
}

impl Summary {
    pub(crate) fn of(rows: &impl Rows, selected: &Mask, years: Option<&ArrayRef>) -> Result<Self> {
        let (mut bounds, mut occurs) = ([f64::MAX, f64::MAX, f64::MIN, f64::MIN], [false; 721]);
        let (positions, coordinates) = (selected.positions(), rows.coordinates()?);
        for &row in &positions {
            let [longitude, latitude] = coordinates(row);
            bounds = widened(bounds, [longitude, latitude, longitude, latitude]);
            let whole = longitude as i16;
            let meridian = 2 * whole + i16::from(longitude > whole.into()) - i16::from(longitude < whole.into());
            occurs[(meridian + 360).clamp(0, 720) as usize] = true;
        }
        let years = years.and_then(|years| cast(years, &DataType::Int32).ok());
        let years = years.as_ref().map(AsArray::as_primitive::<Int32Type>).and_then(|years| {
            let known = positions.iter().map(|&row| row as usize).filter(|&row| years.is_valid(row));
            known.map(|row| [years.value(row); 2]).reduce(spanning)
        });
        Ok(Self {
            total: rows.weights()?.of(&positions).iter().sum(),
            bounds: (!positions.is_empty()).then_some(bounds),
            years,
            meridians: (-360..).zip(occurs).filter_map(|(meridian, occurs)| occurs.then_some(meridian)).collect(),
        })
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.total += other.total;
        self.bounds = self.bounds.into_iter().chain(other.bounds).reduce(widened);
        self.years = self.years.into_iter().chain(other.years).reduce(spanning);
        self.meridians.extend(other.meridians);
    }

    /// The narrowest span of whole degrees that holds every longitude. Across the antimeridian it ends above 180.
    pub fn longitudes(&self) -> Option<[i16; 2]> {
        let span = |west: i16, east: i16| [west.div_euclid(2), (east + 1).div_euclid(2)];
        let plain = span(*self.meridians.first()?, *self.meridians.last()?);
        let wrapped = self.meridians.iter().tuple_windows().map(|(east, west)| span(*west, east + 720));
        [plain].into_iter().chain(wrapped).min_by_key(|[west, east]| east - west)
    }
}

fn widened(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

fn spanning(a: [i32; 2], b: [i32; 2]) -> [i32; 2] {
    [a[0].min(b[0]), a[1].max(b[1])]
}

impl Index {
    /// The extent of the rows that pass a filter, including those that the Mercator map does not reach.
    ///
    /// # Errors
    /// If the filter fails on a value, or a file cannot be read.
    pub async fn summary(&self, filter: Filter) -> Result<Summary> {
        if filter.keeps_all() {
            return Ok(self.summary.clone());
        }
        let year = self.schema.field_with_name(YEAR).is_ok().then(|| Arc::<str>::from(YEAR));
        let mut pieces = Piece::basics(&[Basic::Longitudes, Basic::Latitudes]);
        pieces.extend(year.clone().map(Piece::Coded));
        let mut parts = Scan::new(&self.rows, vec![0..=u64::MAX], filter, pieces).map(move |chunk, selected| {
            let years = year.as_ref().map(|name| chunk.coded(name)?.expanded(chunk.keys()?.len())).transpose()?;
            Summary::of(chunk, &selected, years.as_ref())
        });
        let mut all = Summary::default();
        while let Some(part) = parts.try_next().await? {
            all.add(part);
        }
        Ok(all)
    }
}
