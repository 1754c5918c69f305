//! The files to index: a first look at each, and the reading of its rows.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::ObjectMeta;
use quadrat_engine::delimited::point_columns;
use quadrat_engine::{Error, Result, refuse, text};
use quadrat_raster::store::Location;
use quadrat_raster::{ReadError, cpu};
use tokio::runtime::Handle;

use super::staging::Stage;
use super::{Meter, Options, delimited, listing, parquet, schema};
use crate::store::manifest::Roles;
use crate::store::{Object, Reader, unreadable};
use crate::workers;

/// The column of weights in GBIF's summaries.
pub const USUAL_WEIGHT: &str = "occcount";
/// With its position, the name of a column that has none.
pub const UNNAMED: &str = "column_";
/// Rows are read, sorted and merged in batches of about this size.
const BATCH_BYTES: usize = 4 << 20;
const MAX_COLUMNS: usize = 2000;

/// What a first look at a file found.
pub struct Survey {
    /// With the names as they are in the index.
    pub fields: Vec<Field>,
    /// About how many bytes a row takes in memory.
    pub row_bytes: usize,
    /// How many stretches of it can be read side by side.
    pub sections: usize,
    /// Each column that is text only because of a few cells, and one of those.
    pub strays: Vec<(String, String)>,
}

pub struct Input {
    pub location: Location,
    version: ObjectMeta,
    is_parquet: bool,
    pub survey: Survey,
}

pub struct Inputs {
    pub files: Vec<Input>,
    pub schema: SchemaRef,
    pub roles: Roles,
    pub batch_rows: usize,
    meter: Meter,
    options: Arc<Options>,
}

/// Takes each batch of a file, and says whether to go on.
pub type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<bool>;

impl Inputs {
    pub async fn open(options: &Arc<Options>, stage: &Stage, meter: Meter) -> Result<Self> {
        let found = listing::files(&options.inputs, stage).await?;
        meter.expected.store(found.iter().map(|(_, version)| version.size).sum(), Ordering::Relaxed);
        let at_once = if found.iter().any(|(location, _)| location.is_remote()) { 16 } else { cpu::threads() };
        let look = |(location, version)| {
            let (options, meter) = (Arc::clone(options), meter.clone());
            workers::block(move || Input::survey(location, version, &options, &meter))
        };
        let files: Vec<_> = futures::stream::iter(found).map(look).buffered(at_once).boxed().try_collect().await?;
        let (schema, roles) = schema::unite(&files, options)?;
        let row_bytes = files.iter().map(|file| file.survey.row_bytes).max().unwrap_or(0) + 4 * schema.fields().len();
        let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, 1 << 15).next_power_of_two();
        Ok(Self { files, schema, roles, batch_rows, meter, options: Arc::clone(options) })
    }

    /// Reads those of `wanted` that one section of a file has. It blocks the thread.
    pub fn read(&self, file: &Input, section: usize, wanted: &Schema, sink: Sink) -> Result<()> {
        let reader = open(&file.location, &file.version, &self.meter)?;
        let sink = &mut |batch| {
            self.meter.tell_read();
            sink(batch)
        };
        let read = if file.is_parquet {
            parquet::read(reader, section, wanted, self.batch_rows, sink)
        } else {
            delimited::read(reader, &self.options, wanted, self.batch_rows, sink)
        };
        read.map_err(|error| in_file(&file.location, error))
    }
}

impl Input {
    fn survey(location: Location, version: ObjectMeta, options: &Options, meter: &Meter) -> Result<Self> {
        let (reader, mut magic) = (open(&location, &version, meter)?, Vec::new());
        reader.clone().take(4).read_to_end(&mut magic).map_err(|cause| unreadable(&location, cause))?;
        let is_parquet = magic == b"PAR1";
        let survey = if is_parquet {
            parquet::survey(&reader)
        } else {
            // Text is read twice.
            meter.expected.fetch_add(version.size, Ordering::Relaxed);
            delimited::survey(reader, options, meter)
        };
        Ok(Self { survey: survey.map_err(|error| in_file(&location, error))?, location, version, is_parquet })
    }
}

fn open(location: &Location, version: &ObjectMeta, meter: &Meter) -> Result<Reader> {
    let object = Handle::current().block_on(Object::open(location.clone(), version.clone()))?;
    Ok(Reader::new(object, Arc::clone(&meter.read)))
}

pub fn in_file(file: impl Display, error: Error) -> Error {
    match error {
        Error::Request(message) => Error::Request(format!("{file}: {message}")),
        error => unreadable(file, error),
    }
}

/// Blames the file's content for a failure to decode it, unless it was the reading that failed.
pub fn malformed(error: impl std::error::Error + 'static) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let is_reading =
        |io: &std::io::Error| io.raw_os_error().is_some() || io.get_ref().is_some_and(|inner| inner.is::<ReadError>());
    let could_not_read = causes.any(|cause| cause.downcast_ref().is_some_and(is_reading));
    if could_not_read { Error::Other(error.to_string()) } else { Error::Request(format!("it is damaged: {error}")) }
}

/// Such as `_SUCCESS` and `.DS_Store`.
pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with(['.', '_']))
}

/// A header's names as they are in the index.
pub fn column_names<'a>(header: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
    let name = |(position, name): (usize, &str)| match name.trim() {
        "" => format!("{UNNAMED}{}", position + 1),
        name => name.to_lowercase(),
    };
    let names = header.into_iter().enumerate().map(name).collect_vec();
    if names.len() > MAX_COLUMNS {
        refuse!("it has {} columns, over the limit of {MAX_COLUMNS}", names.len());
    }
    if let Some(name) = names.iter().duplicates().next() {
        refuse!("two columns are named {name}");
    }
    Ok(names)
}

/// Finds the columns that place and weigh a row among names in lower case.
pub fn roles_among(names: &[impl AsRef<str>], options: &Options) -> Result<Roles> {
    let named = |flag: &str, wanted: &String| match wanted.trim().to_lowercase() {
        wanted if names.iter().any(|name| name.as_ref() == wanted) => Ok(wanted),
        wanted => refuse!("it has no column {wanted} for {flag}{}", text::suggestion(&wanted, names)),
    };
    let [longitude, latitude] = match (&options.longitude, &options.latitude, point_columns(names)) {
        (Some(longitude), Some(latitude), _) => [named("--lon", longitude)?, named("--lat", latitude)?],
        (None, None, Some(usual)) => usual.map(|position| names[position].as_ref().to_owned()),
        (None, None, None) => refuse!("it has no columns named latitude and longitude; name them with --lat and --lon"),
        _ => refuse!("give both --lat and --lon"),
    };
    let weight = match &options.weight {
        Some(name) => Some(named("--weight", name)?),
        None => named("", &USUAL_WEIGHT.into()).ok(),
    };
    if let Some(name) = [&longitude, &latitude].into_iter().chain(&weight).duplicates().next() {
        refuse!("the column {name} cannot be two of --lat, --lon and --weight");
    }
    Ok(Roles { longitude, latitude, weight })
}
