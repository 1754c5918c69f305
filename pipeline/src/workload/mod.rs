//! What a workload may say. These types read it, and their comments are the descriptions in its JSON Schema.

mod document;
mod lines;
mod schema;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::document::{Document, parse};
pub use self::schema::schema;

/// Arguments by column, in the order that they are written.
pub type Entries = Map<String, Value>;

#[derive(Debug)]
pub struct Workload {
    pub domain: Domain,
    pub sample_size: Option<usize>,
    pub steps: Vec<Step>,
    pub sinks: Vec<(String, Output)>,
}

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub on_error: OnError,
    pub action: Action,
    /// Its type and arguments, as JSON.
    pub definition: String,
}

/// What a row that fails does to the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// The row is dropped, and the run ends with exit code 3.
    #[default]
    Continue,
    /// The row is dropped.
    Skip,
    /// The run stops.
    Abort,
}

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

/// What a step does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "args", rename_all = "snake_case")]
pub enum Action {
    /// Adds or replaces columns.
    Map(Entries),
    /// Keeps the rows where an expression is true.
    Filter(Value),
    /// Drops a list of columns, or each column whose condition is false.
    Unset(Value),
    /// Checks an expression, and discards it.
    Void(Value),
    /// Prints each row on stderr.
    Display(Display),
    /// Renders a Tera template for each row.
    Template(Template),
    /// Runs a program for each row.
    Cmd(Box<Cmd>),
    /// Reads rasters at each row's point.
    Sample(#[schemars(with = "HashMap<String, SampleSource>")] Entries),
    /// Makes a row for each combination of the items of some lists.
    Explode(Entries),
    /// Cuts each cell of a grid into smaller ones.
    Subdivide(Subdivide),
    /// Makes a row for each cell around a cell of a grid.
    Neighbours(Neighbours),
    /// Makes a row for each descendant of an H3 cell.
    H3Children(H3Children),
    /// Makes a row for each H3 cell within some steps of one.
    H3Ring(H3Ring),
    /// Runs one SELECT over the stream, as the table `data`.
    Sql(String),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Display {
    /// What starts each line. By default the step's name.
    pub label: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// The template itself.
    pub template: Option<String>,
    /// The path of the template.
    pub template_file: Option<Value>,
    /// The file to write for each row.
    pub output_file: Option<Value>,
    /// The column to put the text in.
    pub output: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^env\\.": {}}))]
pub struct Cmd {
    /// The program and its arguments, as text or as a list of words. No shell is started.
    pub cmd: Value,
    /// The folder to run in, which is created if it is missing.
    pub cwd: Option<Value>,
    /// Whether the command sees Quadrat's own environment variables, as it does by default.
    pub inherit_env: Option<Value>,
    /// Environment variables to set.
    #[serde(default)]
    pub env: Entries,
    /// Text to pipe in.
    pub stdin: Option<Value>,
    /// A file to pipe in.
    pub stdin_file: Option<Value>,
    /// The column to capture standard output into.
    pub stdout: Option<String>,
    /// The file to write standard output to.
    pub stdout_file: Option<Value>,
    /// The column to capture standard error into.
    pub stderr: Option<String>,
    /// The file to write standard error to.
    pub stderr_file: Option<Value>,
    /// The column for the exit code, which is -1 for a signal.
    pub exit_code_key: Option<String>,
    /// Whether a non-zero exit code fails the row. By default it does not.
    pub fail_non_zero: Option<Value>,
    /// Columns to take from a JSON object on the last line of output, with their types.
    #[schemars(with = "Option<HashMap<String, JsonType>>")]
    pub stdout_json: Option<Entries>,
    /// Seconds for each attempt.
    pub timeout: Option<Value>,
    /// Further attempts after a failure.
    pub retries: Option<Value>,
    /// Seconds between attempts.
    pub retry_delay: Option<Value>,
    /// The most commands to run at once. By default as many as there are threads.
    pub parallelism: Option<Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JsonType {
    Int,
    Float,
    Text,
    Bool,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "for the schema: serde says nothing useful of an untagged value that is wrong")]
enum SampleSource {
    Path(String),
    Options(Sample),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    /// A path or URL.
    pub file: Value,
    /// Counted from 1.
    pub band: Option<Value>,
    /// By default `nearest`.
    pub method: Option<Method>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Nearest,
    Bilinear,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subdivide {
    /// Children to a side.
    pub factor: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Neighbours {
    /// Cells each way. By default 1.
    pub radius: Option<Value>,
    /// Whether the cell is among its neighbours. By default it is not.
    pub include_self: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct H3Children {
    /// The parent, as hex text.
    pub cell: Value,
    /// That of the descendants, up to 15.
    pub resolution: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct H3Ring {
    /// The middle, as hex text.
    pub cell: Value,
    /// The most steps from it.
    pub k: Value,
}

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
