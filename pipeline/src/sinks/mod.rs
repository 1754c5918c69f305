//! Where rows go. Tables are written by the engine's writers, and GeoTIFF by [`geotiff`].

mod geotiff;
mod tiles;
mod writers;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use futures::executor::block_on;
use futures::stream::BoxStream;
use itertools::Itertools;
use quadrat_engine::output::{Format, OutputFile, write_csv};
use quadrat_engine::{Answer, Result};

pub use self::writers::Writers;
use crate::expression::{Formula, Term};
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rows::{Rows, Slot};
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
    inputs: Inputs,
    write: Write,
}

/// What a sink takes from each row.
struct Inputs {
    formulas: Vec<Formula>,
    schema: SchemaRef,
}

impl Inputs {
    fn batch(&self, rows: &Rows) -> Result<RecordBatch> {
        let columns = self.formulas.iter().map(|formula| formula.evaluate(rows)).try_collect()?;
        let size = RecordBatchOptions::new().with_row_count(Some(rows.len));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &size)?)
    }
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
        let all = || columns.iter().chain(&place);
        let inputs =
            Inputs { formulas: all().map(|(_, term)| plan.formula(term)).try_collect()?, schema: schema_of(all()) };
        Ok(Self { label: plan.label.clone(), path: path.into(), column_count: columns.len(), inputs, write })
    }

    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.formulas.iter().flat_map(|formula| formula.reads.iter().copied())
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
    // No column has these names.
    let point = matches!(format, Format::GeoParquet | Format::GeoJson).then(|| ["\0lat", "\0lon"].map(String::from));
    let place = point
        .iter()
        .flatten()
        .map(|name| Ok((name.clone(), plan.columns.need(&name[1..])?)))
        .collect::<Checked<_>>()?;
    let schema = schema_of(columns.iter());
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

fn schema_of<'a>(columns: impl Iterator<Item = &'a (String, Term)>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(columns.map(|(name, term)| Field::new(name, term.kind.clone(), true)))))
}

fn check_path(path: &Path, earlier: &[Sink], inputs: &[String]) -> Checked<()> {
    let (own, shown, written) = (resolved(path), path.display(), path.to_string_lossy());
    if written.contains("://") {
        mistake!("`output_file` must be a path on this machine");
    }
    if path.is_dir() || written.is_empty() || written.ends_with('/') {
        mistake!("`output_file` must name a file, and `{shown}` is a folder");
    }
    if let Some(file) = own.ancestors().skip(1).find(|folder| folder.exists() && !folder.is_dir()) {
        mistake!("{shown} cannot be written, because {} is not a folder", file.display());
    }
    if let Some(other) = earlier.iter().find(|other| resolved(&other.path) == own) {
        mistake!("{} writes {shown} too", other.label);
    }
    if inputs.iter().any(|input| resolved(input.strip_prefix("file://").unwrap_or(input).as_ref()) == own) {
        mistake!("{shown} is an input of the workload, and would be replaced");
    }
    Ok(())
}

/// Where a path leads, whether or not its folders exist yet.
fn resolved(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
            whole = whole.canonicalize().unwrap_or(whole);
        }
    }
    whole
}

pub fn create_folder_of(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)
}
