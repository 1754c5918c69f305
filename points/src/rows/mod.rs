//! A row group's columns, in the forms that they take in memory.

mod binning;
mod coded;
mod weights;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, NullArray, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{Float64Type, UInt32Type, UInt64Type};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::kernel::Mask;

pub use self::binning::{BinTotal, Binning};
pub use self::coded::Coded;
pub use self::weights::Weights;
use crate::geometry::curve;
use crate::store::manifest::{CELL, MERCATOR, OFF_MAP, Roles};

/// A column that every index has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basic {
    /// The Morton codes.
    Keys,
    Weights,
    /// The H3 cells at the finest resolution.
    Cells,
    Longitudes,
    Latitudes,
    OffMap,
}

impl Basic {
    pub const ALL: [Self; 6] =
        [Self::Keys, Self::Weights, Self::Cells, Self::Longitudes, Self::Latitudes, Self::OffMap];

    /// The stored columns that it is made from.
    pub fn stored(self, roles: &Roles) -> Vec<&str> {
        match self {
            Self::Keys => MERCATOR.into(),
            Self::Weights => Vec::from_iter(roles.weight.as_deref()),
            Self::Cells => vec![CELL],
            Self::Longitudes => vec![&roles.longitude],
            Self::Latitudes => vec![&roles.latitude],
            Self::OffMap => vec![OFF_MAP],
        }
    }

    pub fn decode(self, stored: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(match (self, stored) {
            (_, []) => Arc::new(NullArray::new(0)),
            (Self::Keys, [x, y]) => {
                let [x, y] = [x, y].map(|axis| axis.as_primitive::<UInt32Type>().values());
                Arc::new(UInt64Array::from(x.iter().zip(y).map(|(&x, &y)| curve::key([x, y])).collect_vec()))
            }
            (Self::Weights, [weights]) => Weights::narrowest(weights)?,
            (_, [column, ..]) => Arc::clone(column),
        })
    }
}

/// Up to 65,536 rows in the order of the curve.
pub trait Rows {
    fn column(&self, column: Basic) -> Result<ArrayRef>;

    fn keys(&self) -> Result<ScalarBuffer<u64>> {
        Ok(self.column(Basic::Keys)?.as_primitive::<UInt64Type>().values().clone())
    }

    fn weights(&self) -> Result<Weights> {
        Ok(Weights::new(&self.column(Basic::Weights)?))
    }

    fn cells(&self) -> Result<ScalarBuffer<u64>> {
        Ok(self.column(Basic::Cells)?.as_primitive::<UInt64Type>().values().clone())
    }

    /// Gives a row's longitude and latitude.
    fn coordinates(&self) -> Result<impl Fn(u32) -> [f64; 2]> {
        let degrees = |column: ArrayRef| column.as_primitive::<Float64Type>().values().clone();
        let longitudes = degrees(self.column(Basic::Longitudes)?);
        let latitudes = degrees(self.column(Basic::Latitudes)?);
        Ok(move |row: u32| [longitudes[row as usize], latitudes[row as usize]])
    }

    /// Those that the Mercator map does not reach.
    fn off_map(&self) -> Result<Mask> {
        Ok(Mask::from_bits(self.column(Basic::OffMap)?.as_boolean().values()))
    }
}

/// Rows that are about to be written.
pub struct Unwritten(Vec<ArrayRef>);

impl Unwritten {
    pub fn new(batch: &RecordBatch, roles: &Roles) -> Result<Self> {
        let decode = |column: Basic| {
            let stored = column.stored(roles).into_iter().map(|name| Arc::clone(&batch[name]));
            column.decode(&stored.collect_vec())
        };
        Basic::ALL.into_iter().map(decode).try_collect().map(Self)
    }
}

impl Rows for Unwritten {
    fn column(&self, column: Basic) -> Result<ArrayRef> {
        Ok(Arc::clone(&self.0[column as usize]))
    }
}

/// Selects each of `count` rows.
pub fn every_row(count: usize) -> Mask {
    let mut all = Mask::none(count);
    all.insert(0..count);
    all
}
