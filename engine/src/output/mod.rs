//! Writes an answer as a table, JSON, CSV, parquet, GeoJSON or GeoParquet.

mod analysis;
mod cells;
mod csv;
mod file;
mod geometry;
mod json;
mod parquet;
mod sheet;
mod table;

use std::io::Write;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt};
use quadrat_raster::cpu;

pub(crate) use self::analysis::{Analysis, failed_geometries};
pub use self::cells::{Cell, Cells};
pub(crate) use self::csv::write_contract_csv;
pub use self::csv::{csv_header, csv_lines, write_csv};
pub use self::file::{Destination, OutputFile};
pub(crate) use self::json::write_json_rows;
pub use self::json::{json_objects, list_status};
pub(crate) use self::parquet::write_wkb;
pub use self::table::render_table;
use crate::query::{About, Rows};
use crate::zones::Failure;
use crate::{Answer, Result};

/// Rows of text to a worker's job.
const TEXT_ROWS: usize = 1 << 14;
/// A geometry may be megabytes, so rows that carry one are converted a few at a time.
const GEOMETRY_ROWS: usize = 256;

/// A way to write a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Aligned columns, for people.
    Table,
    /// `{"status": ..., "data": [...]}`.
    Json,
    /// With a header and every digit, and safe to open in a spreadsheet.
    Csv,
    /// Plain types that any reader takes.
    Parquet,
    /// A feature for each row, with its zone's geometry or its pixel's centre.
    GeoJson,
    /// As GeoJSON, in parquet.
    GeoParquet,
}

impl Format {
    /// Every format, by name.
    pub const NAMES: [(&str, Self); 6] = [
        ("table", Self::Table),
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("parquet", Self::Parquet),
        ("geojson", Self::GeoJson),
        ("geoparquet", Self::GeoParquet),
    ];

    /// The format with this name or file extension.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, format)| *format)
    }

    /// Runs a query to its end and writes its rows. Returns the features of a list that failed.
    ///
    /// # Errors
    /// If the query or the writing fails, which leaves `out` incomplete.
    pub async fn write(self, answer: Answer, out: &mut (dyn Write + Send)) -> Result<Vec<Failure>> {
        let about = Arc::clone(&answer.about);
        match self {
            Self::Table => table::write(answer, out).await?,
            Self::Json => json::write_document(answer, out).await?,
            Self::Csv => csv::write_csv(answer, b',', out).await?,
            Self::Parquet => parquet::write(answer, false, out).await?,
            Self::GeoJson => json::write_geojson(answer, out).await?,
            Self::GeoParquet => parquet::write(answer, true, out).await?,
        }
        about.failures()
    }
}

/// Converts an answer's rows on every core, at most `rows_at_once` to a call, and yields the results in order.
fn converted<T: Send + 'static>(
    answer: Answer,
    rows_at_once: usize,
    convert: impl Fn(&About, &Rows) -> Result<T> + Send + Sync + 'static,
) -> impl Stream<Item = Result<T>> + Unpin + Send {
    let (about, convert) = (answer.about, Arc::new(convert));
    let slices = move |Rows { batch, zones }| {
        futures::stream::iter((0..batch.num_rows()).step_by(rows_at_once).map(move |start| {
            let length = rows_at_once.min(batch.num_rows() - start);
            Result::Ok(Rows {
                batch: batch.slice(start, length),
                zones: zones.as_ref().map(|zones| zones.slice(start, length)),
            })
        }))
    };
    let start = move |rows: Result<Rows>| {
        let (about, convert) = (Arc::clone(&about), Arc::clone(&convert));
        cpu::spawn(move || convert(&about, &rows?))
    };
    answer.rows.map_ok(slices).try_flatten().map(start).buffered(4 * cpu::threads()).boxed()
}
