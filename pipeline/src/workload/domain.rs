//! The types of domain, and their arguments.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Where the rows come from.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "args", rename_all = "snake_case")]
pub enum Domain {
    /// A row for each pixel that has data.
    Raster(Raster),
    /// A row for each feature.
    Vector(Vector),
    /// A row for each cell of a grid in degrees.
    Rect(Rect),
    /// The rows of a Raster SQL query.
    RasterSql(RasterSql),
    /// The rows of a CSV or Parquet file.
    Table(Table),
}

impl Domain {
    pub fn has_unnamed_bands(&self) -> bool {
        matches!(self, Self::Raster(Raster { bands: None, .. }))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Raster {
    /// A path or URL.
    pub input_file: String,
    /// The band, from 0, that decides which pixels are rows.
    #[serde(default)]
    pub layer_index: usize,
    /// A column name for each band.
    pub bands: Option<Vec<String>>,
    /// The band whose value is the id. By default the id is the pixel's number.
    pub unit_id_key: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Vector {
    /// A path or URL.
    pub input_file: String,
    /// The field that is the id. By default `ID`, or else the feature's position.
    pub unit_id_key: Option<String>,
    /// By default, all layers in order.
    pub layer: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rect {
    /// West, south, east and north.
    pub bbox: [f64; 4],
    /// The side of a cell, in degrees.
    pub resolution: f64,
    /// Which point stands for a cell. By default its south-west corner.
    pub anchor: Option<Anchor>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Anchor {
    Corner,
    Center,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RasterSql {
    /// A query that selects `latitude` and `longitude`.
    pub sql: String,
    /// A list of layers, or the path of one.
    pub environment: Value,
    /// GeoJSON, or the path of a vector file.
    pub geometry: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Table {
    /// A path or URL.
    pub input_file: String,
    /// The column of latitudes. By default `lat`.
    pub lat_key: Option<String>,
    /// The column of longitudes. By default `lon`.
    pub lon_key: Option<String>,
    /// The column that is the id. By default `ID`, or else the row's position.
    pub unit_id_key: Option<String>,
}
