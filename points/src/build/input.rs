//! The files to index, and one schema for them all.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStoreExt};
use quadrat_engine::delimited::point_columns;
use quadrat_engine::{Error, Result, refuse, text};
use quadrat_raster::store::{Location, without_secrets};
use quadrat_raster::{ReadError, cpu};
use tokio::runtime::Handle;

use super::staging::Stage;
use super::{Meter, Options, delimited, parquet};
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
    pub meter: Meter,
    options: Arc<Options>,
}

/// Takes each batch of a file, and says whether to go on.
pub type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<bool>;

impl Inputs {
    pub async fn open(options: &Arc<Options>, stage: &Stage, meter: Meter) -> Result<Self> {
        let mut found = Vec::new();
        for address in &options.inputs {
            found.extend(files_at(address, stage).await?);
        }
        if let Some((twice, _)) = found
            .iter()
            .duplicates_by(|(file, version)| (file.is_remote().then(|| file.to_string()), version.location.clone()))
            .next()
        {
            refuse!("{twice} is given twice, and its rows would count twice");
        }
        meter.expected.store(found.iter().map(|(_, version)| version.size).sum(), Ordering::Relaxed);
        let at_once = if found.iter().any(|(location, _)| location.is_remote()) { 16 } else { cpu::threads() };
        let look = |(location, version)| {
            let (options, meter) = (Arc::clone(options), meter.clone());
            workers::block(move || Input::survey(location, version, &options, &meter))
        };
        let files: Vec<_> = futures::stream::iter(found).map(look).buffered(at_once).boxed().try_collect().await?;
        let (schema, roles) = unite(&files, options)?;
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

fn in_file(file: impl Display, error: Error) -> Error {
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

/// The file at an address, or all those under it.
async fn files_at(address: &str, stage: &Stage) -> Result<Vec<(Location, ObjectMeta)>> {
    let refused = |cause| match cause {
        ReadError::Missing | ReadError::Unsupported(_) => {
            Error::Request(format!("{}: {cause}", without_secrets(address)))
        }
        cause => unreadable(without_secrets(address), cause),
    };
    let location = Location::parse(address).map_err(refused)?;
    let (store, path) = location.object();
    if std::fs::metadata(address).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        refuse!("{address} is a pipe or a device, and an input is read more than once; save it to a file");
    }
    match store.head(path).await {
        _ if address.ends_with('/') => {}
        Ok(version) if version.size == 0 => return Ok(Vec::new()),
        Ok(version) => return Ok(vec![(location, version)]),
        Err(object_store::Error::NotFound { .. }) if !address.starts_with("http") || !location.is_remote() => {}
        Err(error) => return Err(refused(location.explain(&error))),
    }
    let listed: Vec<_> =
        store.list(Some(path)).try_collect().await.map_err(|error| refused(location.explain(&error)))?;
    if listed.is_empty() && !std::path::Path::new(address).is_dir() {
        return Err(refused(ReadError::Missing));
    }
    let name_of = |file: &ObjectMeta| {
        file.location.parts().skip(path.parts().count()).map(|part| part.as_ref().to_owned()).join("/")
    };
    let is_archive =
        ["meta.xml", delimited::OCCURRENCES].iter().all(|name| listed.iter().any(|file| name_of(file) == *name));
    let is_data = |file: &ObjectMeta| match name_of(file) {
        name if is_archive => name == delimited::OCCURRENCES,
        name => file.size > 0 && !is_hidden(&name) && !stage.replaces(file),
    };
    let files = listed.into_iter().filter(is_data).sorted_by(|a, b| a.location.cmp(&b.location));
    Ok(files.map(|file| (location.listed(&file), file)).collect())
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

/// Every file's columns, by name. A file that lacks one has nulls there.
fn unite(files: &[Input], options: &Options) -> Result<(SchemaRef, Roles)> {
    let (mut fields, mut positions, mut shared) = (Vec::<Field>::new(), HashMap::new(), None::<Roles>);
    for file in files {
        let names = file.survey.fields.iter().map(Field::name).collect_vec();
        let own = roles_among(&names, options).map_err(|error| in_file(&file.location, error))?;
        let roles = shared.get_or_insert_with(|| own.clone());
        if (&own.longitude, &own.latitude) != (&roles.longitude, &roles.latitude) {
            refuse!(
                "{}: its coordinates are not named {} and {}, as in {}",
                file.location,
                roles.latitude,
                roles.longitude,
                files[0].location
            );
        }
        roles.weight = roles.weight.take().or(own.weight);
        for field in &file.survey.fields {
            let position = *positions.entry(field.name()).or_insert(fields.len());
            match fields.get_mut(position) {
                Some(known) => known.set_data_type(common_type(known.data_type(), field.data_type())),
                None => fields.push(field.clone()),
            }
        }
    }
    let Some(roles) = shared else { refuse!("There is nothing to index: every input is empty") };
    let typed = |field: Field| match field.name() {
        name if *name == roles.longitude || *name == roles.latitude => field.with_data_type(DataType::Float64),
        name if Some(name) == roles.weight.as_ref() => field.with_data_type(DataType::Int64),
        _ if field.data_type().is_null() => field.with_data_type(DataType::Utf8),
        _ => field,
    };
    Ok((Arc::new(Schema::new(fields.into_iter().map(typed).collect_vec())), roles))
}

/// A type that holds the values of two. GBIF's keys were numbers and are now text, and some texts became lists.
fn common_type(a: &DataType, b: &DataType) -> DataType {
    match (a, b) {
        _ if a == b => a.clone(),
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (DataType::List(a), DataType::List(b)) => DataType::new_list(common_type(a.data_type(), b.data_type()), true),
        (DataType::List(item), other) | (other, DataType::List(item)) => {
            DataType::new_list(common_type(item.data_type(), other), true)
        }
        _ if a.is_integer() && b.is_integer() => DataType::Int64,
        _ if a.is_numeric() && b.is_numeric() => DataType::Float64,
        _ => DataType::Utf8,
    }
}
