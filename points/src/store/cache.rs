//! Decoded columns, kept within a budget of bytes.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt8Array, UInt16Array, UInt64Array};
use datafusion::arrow::compute::{cast, max, sort_to_indices, take};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt32Type};
use datafusion::logical_expr::EmitTo;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;
use quadrat_engine::Result;

use super::manifest::{CELL, MERCATOR, Roles};
use crate::geometry::curve;

/// What an entry costs beside its arrays.
const ENTRY_BYTES: usize = 512;

/// The memory that all of a process's indexes share.
#[derive(Clone, Debug)]
pub struct Cache {
    /// By file, row group and piece.
    pub(super) pieces: moka::sync::Cache<(u64, usize, Piece), Decoded>,
    pub(super) footers: moka::sync::Cache<u64, ArrowReaderMetadata>,
}

impl Cache {
    /// A cache that holds at most `bytes`.
    pub fn new(bytes: u64) -> Self {
        let weight = |bytes: usize| u32::try_from(bytes + ENTRY_BYTES).unwrap_or(u32::MAX);
        let pieces = moka::sync::Cache::builder().weigher(move |_, piece: &Decoded| weight(piece.bytes()));
        let footers = moka::sync::Cache::builder()
            .weigher(move |_, footer: &ArrowReaderMetadata| weight(footer.metadata().memory_size()));
        Self {
            pieces: pieces.max_capacity(bytes - bytes / 16).build(),
            footers: footers.max_capacity(bytes / 16).build(),
        }
    }

    /// How many more bytes fit before anything is evicted.
    pub(super) fn room(&self) -> u64 {
        self.pieces.run_pending_tasks();
        self.pieces.policy().max_capacity().unwrap_or(0).saturating_sub(self.pieces.weighted_size())
    }
}

/// A column of a row group, in the form that its use needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    /// The Morton codes.
    Keys,
    Weights,
    /// The H3 cells at the finest resolution.
    Cells,
    Longitudes,
    Latitudes,
    /// A column to filter by, as its distinct values and a code for each row.
    Coded(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Decoded {
    pub values: ArrayRef,
    /// Of a coded column, each row's position in `values`, unless there is only one. Of keys, how many levels of the
    /// curve each row shares with the next.
    pub codes: Option<ArrayRef>,
}

impl Decoded {
    pub fn of_keys(keys: UInt64Array) -> Self {
        let mut depths = Vec::with_capacity(keys.len());
        depths.extend(keys.values().array_windows().map(|[key, next]| (key ^ next).leading_zeros() as u8 / 2));
        depths.resize(keys.len(), 0);
        Self { values: Arc::new(keys), codes: Some(Arc::new(UInt8Array::from(depths))) }
    }

    fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + self.codes.as_ref().map_or(0, Array::get_array_memory_size)
    }

    /// The value in each row of a coded column.
    pub fn expanded(&self, rows: usize) -> Result<ArrayRef> {
        let codes = self.codes.clone().unwrap_or_else(|| Arc::new(UInt8Array::from_value(0, rows)));
        Ok(take(&self.values, &codes, None)?)
    }
}

impl Piece {
    /// The stored columns that it is made from.
    pub fn columns<'a>(&'a self, roles: &'a Roles) -> Vec<&'a str> {
        match self {
            Self::Keys => MERCATOR.into(),
            Self::Weights => Vec::from_iter(roles.weight.as_deref()),
            Self::Cells => vec![CELL],
            Self::Longitudes => vec![&roles.longitude],
            Self::Latitudes => vec![&roles.latitude],
            Self::Coded(name) => vec![name],
        }
    }

    pub fn decode(&self, columns: &[ArrayRef]) -> Result<Decoded> {
        let values: ArrayRef = match self {
            Self::Keys => {
                let [x, y] = [0, 1].map(|axis| columns[axis].as_primitive::<UInt32Type>().values());
                return Ok(Decoded::of_keys(
                    x.iter().zip(y).map(|(&x, &y)| curve::key([x, y])).collect::<Vec<_>>().into(),
                ));
            }
            // Narrow weights are a quarter of the memory to read.
            Self::Weights if max(columns[0].as_primitive::<Int64Type>()) <= Some(u16::MAX.into()) => {
                Arc::new(UInt16Array::from_unary(columns[0].as_primitive::<Int64Type>(), |weight| weight as u16))
            }
            Self::Weights => cast(&columns[0], &DataType::UInt64)?,
            Self::Cells | Self::Longitudes | Self::Latitudes => Arc::clone(&columns[0]),
            Self::Coded(_) => return coded(&columns[0]),
        };
        Ok(Decoded { values, codes: None })
    }
}

fn coded(column: &ArrayRef) -> Result<Decoded> {
    let schema = Schema::new([Arc::new(Field::new("", column.data_type().clone(), true))]);
    let (mut distinct, mut codes) = (new_group_values(schema.into(), &GroupClustering::None)?, Vec::new());
    distinct.intern(std::slice::from_ref(column), &mut codes)?;
    let mut values = distinct.emit(EmitTo::All)?.remove(0);
    // In sorted order, a range of values is a range of codes, which vector instructions can test.
    if values.len() <= 1 << 10 && !values.data_type().is_nested() {
        let (order, mut ranks) = (sort_to_indices(&values, None, None)?, vec![0; values.len()]);
        order.values().iter().enumerate().for_each(|(rank, &code)| ranks[code as usize] = rank);
        codes.iter_mut().for_each(|code| *code = ranks[*code]);
        values = take(&values, &order, None)?;
    }
    values.shrink_to_fit();
    let codes: Option<ArrayRef> = match values.len() {
        ..=1 => None,
        2..=256 => Some(Arc::new(UInt8Array::from_iter_values(codes.iter().map(|&code| code as u8)))),
        _ => Some(Arc::new(UInt16Array::from_iter_values(codes.iter().map(|&code| code as u16)))),
    };
    Ok(Decoded { values, codes })
}
