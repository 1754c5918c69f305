//! What an index says about itself. It is written last, so an index is whole or is the previous one.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::Summary;
use crate::geometry::Bins;

/// Readers of parquet folders skip names that start with an underscore.
pub const NAME: &str = "_index.json";
/// The version of the files' layout. It rises when an older release could misread them.
pub const FORMAT: u32 = 1;

/// The columns that the index adds: 32-bit Mercator coordinates, which users see.
pub const MERCATOR: [&str; 2] = ["mercator_x", "mercator_y"];
/// Whether the row is beyond the latitudes of the Mercator map.
pub const OFF_MAP: &str = "_off_map";
/// The row's H3 cell at resolution 15.
pub const CELL: &str = "_h3";

/// A row group has at most this many rows, so that a 16-bit code can stand for any value in it.
pub const CHUNK_ROWS: usize = 1 << 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// Differs between any two runs of the indexer.
    pub build: String,
    pub roles: Roles,
    pub columns: Vec<Column>,
    pub summary: Summary,
    pub rows: Vec<Part>,
    pub overviews: Vec<Overview>,
}

/// The names of the columns that place and weigh a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roles {
    pub longitude: String,
    pub latitude: String,
    /// Without it, every row counts once.
    pub weight: Option<String>,
}

/// A parquet file, with the first and last Morton code in each of its row groups.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub rows: u64,
    pub chunks: Vec<[u64; 2]>,
}

/// The unfiltered totals of some bins, stored as one weighted point at the centre of each.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub bins: Bins,
    pub roles: Roles,
    pub parts: Vec<Part>,
}

/// What a filter control needs to know of a column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    /// In lower case.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The least finite number in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    /// The greatest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    /// All the values of a text or list column that has few.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<BTreeSet<String>>,
}

/// The types of column that filters tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Whole numbers.
    Integer,
    /// Any other numbers.
    Float,
    /// Text.
    Text,
    /// True or false.
    Boolean,
    /// Several values in a row.
    List,
    /// Dates and times.
    Time,
    /// Anything else, which only SQL can reach.
    Other,
}

impl From<&DataType> for Kind {
    fn from(data_type: &DataType) -> Self {
        match data_type {
            DataType::Utf8 => Self::Text,
            DataType::Boolean => Self::Boolean,
            DataType::List(_) => Self::List,
            whole if whole.is_integer() => Self::Integer,
            real if real.is_numeric() => Self::Float,
            time if time.is_temporal() => Self::Time,
            _ => Self::Other,
        }
    }
}
