//! The types of sink, and their arguments.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Where the rows go.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "args", rename_all = "snake_case")]
pub enum Output {
    /// A CSV file.
    Csv(Csv),
    /// A band for each column, on the stream's grid or another.
    Geotiff(Geotiff),
    /// A Parquet file.
    Parquet(File),
    /// A Parquet file with a column of points.
    Geoparquet(File),
    /// A collection of point features.
    Geojson(File),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub output_file: String,
    /// By default, all that are not hidden.
    pub columns: Option<Vec<String>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Csv {
    pub output_file: String,
    /// By default, all that are not hidden.
    pub columns: Option<Vec<String>>,
    /// One character. By default a comma.
    pub delimiter: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Geotiff {
    pub output_file: String,
    /// By default the numeric columns that steps made, or else the domain's bands.
    pub columns: Option<Vec<String>>,
    /// By default `float64`.
    pub dtype: Option<Dtype>,
    /// By default NaN. An integer type needs one.
    pub nodata: Option<Value>,
    /// By default `deflate`.
    pub compress: Option<Compress>,
    /// What to make of rows that share a cell. By default they stop the run.
    pub reduce: Option<Reduce>,
    /// A raster whose grid to use.
    pub like: Option<String>,
    /// With `resolution`, a grid in degrees: west, south, east and north.
    pub bbox: Option<[f64; 4]>,
    /// The side of a cell, in degrees.
    pub resolution: Option<f64>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    Uint8,
    Int8,
    Uint16,
    Int16,
    Uint32,
    Int32,
    Float32,
    Float64,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compress {
    Deflate,
    Zstd,
    Lzw,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reduce {
    First,
    Last,
    Min,
    Max,
    Sum,
    Mean,
    Count,
}
