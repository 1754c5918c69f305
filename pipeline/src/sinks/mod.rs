//! Where rows go. Tables are written by the engine's writers, and GeoTIFF by [`geotiff`].

mod dtype;
mod geotiff;
mod image;
mod paths;
mod tiles;
mod writers;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::executor::block_on;
use futures::stream::BoxStream;
use itertools::Itertools;
use quadrat_engine::output::{Format, OutputFile, write_csv};
use quadrat_engine::{Answer, Result};

use self::paths::check_path;
pub use self::paths::create_folder_of;
pub use self::writers::Writers;
use crate::expression::Term;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rows::Slot;
use crate::selection::{Selection, schema_of};
use crate::workload::{File, Output};

type Batches = BoxStream<'static, Result<RecordBatch>>;
/// Writes a whole file, on a thread of its own.
type Write = Box<dyn FnOnce(Batches, &mut OutputFile) -> Result<()> + Send>;

/// A sink that has been checked.
pub struct Sink {
    label: Arc<str>,
    path: PathBuf,
    /// How many of the inputs are written as columns. The rest say where each row is.
    column_count: usize,
    inputs: Selection,
    write: Write,
}

impl Sink {
    /// `place` follows the columns in each batch.
    fn new(
        plan: &Plan,
        path: &str,
        columns: Vec<(String, Term)>,
        place: Vec<(String, Term)>,
        write: Write,
    ) -> Checked<Self> {
        let column_count = columns.len();
        let inputs = Selection::new(plan, &[columns, place].concat())?;
        Ok(Self { label: plan.label.clone(), path: path.into(), column_count, inputs, write })
    }

    pub fn reads(&self) -> Vec<Slot> {
        self.inputs.reads()
    }
}

impl fmt::Display for Sink {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = self.inputs.schema.fields()[..self.column_count].iter().map(|field| field.name());
        write!(formatter, "{}: {} to {}", self.label, names.format(", "), self.path.display())
    }
}

pub async fn compile(plan: &mut Plan, outputs: &[(String, Output)]) -> Checked<Vec<Sink>> {
    let mut sinks = Vec::new();
    for (index, (name, output)) in outputs.iter().enumerate() {
        plan.label = format!("sink `{name}`").into();
        let sink = match output {
            Output::Csv(csv) => {
                let file = File { output_file: csv.output_file.clone(), columns: csv.columns.clone() };
                delimiter(csv.delimiter.as_deref()).and_then(|delimiter| table(plan, &file, Format::Csv, delimiter))
            }
            Output::Parquet(file) => table(plan, file, Format::Parquet, 0),
            Output::Geoparquet(file) => table(plan, file, Format::GeoParquet, 0),
            Output::Geojson(file) => table(plan, file, Format::GeoJson, 0),
            Output::Geotiff(arguments) => geotiff::compile(plan, arguments).await,
        };
        sinks.push(sink.within("args").within(index)?);
    }
    for (index, sink) in sinks.iter().enumerate() {
        check_path(&sink.path, &sinks[..index], &plan.inputs).within("output_file").within("args").within(index)?;
    }
    Ok(sinks)
}

fn delimiter(written: Option<&str>) -> Checked<u8> {
    match written.unwrap_or(",").as_bytes() {
        b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => mistake!("delimiter" => "`delimiter` must be one ASCII character, and not a quote or a line end"),
    }
}

fn table(plan: &Plan, file: &File, format: Format, delimiter: u8) -> Checked<Sink> {
    let columns = match &file.columns {
        Some(names) => named_columns(plan, names)?,
        None => plan.columns.visible.iter().map(|column| (column.name.clone(), column.term.clone())).collect(),
    };
    if format == Format::GeoParquet && columns.iter().any(|(name, _)| name == "geometry") {
        mistake!("GeoParquet needs the name `geometry` for itself; leave that column out, or copy it to another name");
    }
    // The writers find the point by these names, which no column has.
    let point = matches!(format, Format::GeoParquet | Format::GeoJson).then(|| ["\0lat", "\0lon"].map(String::from));
    let place = match point.clone() {
        Some([lat, lon]) => vec![(lat, plan.columns.need("lat")?), (lon, plan.columns.need("lon")?)],
        None => Vec::new(),
    };
    let schema = schema_of(&columns);
    let write = move |batches, out: &mut OutputFile| {
        let answer = Answer::of_batches(schema, point, batches);
        match format {
            Format::Csv => block_on(write_csv(answer, delimiter, out.writer())),
            _ => block_on(format.write(answer, out.writer())).map(drop),
        }
    };
    Sink::new(plan, &file.output_file, columns, place, Box::new(write))
}

fn named_columns(plan: &Plan, names: &[String]) -> Checked<Vec<(String, Term)>> {
    if names.is_empty() {
        mistake!("columns" => "`columns` is empty");
    }
    if let Some(name) = names.iter().duplicates().next() {
        mistake!("columns" => "`columns` lists `{name}` twice");
    }
    let column = |(index, name): (usize, &String)| Ok((name.clone(), plan.columns.get(name).within(index)?));
    names.iter().enumerate().map(column).collect::<Checked<_>>().within("columns")
}
