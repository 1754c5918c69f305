//! `std::table`: the rows of a Parquet or CSV file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use datafusion::arrow::array::RecordBatchReader;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::object_store::ObjectStoreExt;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use futures::StreamExt;
use itertools::Itertools;
use quadrat_engine::Error;
use quadrat_raster::store::{Location, without_secrets};

use super::delimited;
use super::records::{Chunk, Field, Records, field_named, id_field};
use crate::expression::type_name;
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::rows::BATCH_ROWS;
use crate::widening::widened_type;
use crate::workload::Table;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl Table {
    /// Which of these are the latitude and the longitude.
    pub(super) fn point_fields<S: AsRef<str>>(&self, names: &[S]) -> Checked<[usize; 2]> {
        let find = |key: &Option<String>, default, argument| {
            let explain = |mistake: Mistake| format!("`{argument}`: {}", mistake.message);
            field_named(key.as_deref().unwrap_or(default), names).map_err(explain).within(argument)
        };
        Ok([find(&self.lat_key, "lat", "lat_key")?, find(&self.lon_key, "lon", "lon_key")?])
    }
}

pub async fn open(plan: &mut Plan, domain: &Table) -> Checked<Records> {
    let shown = without_secrets(&domain.input_file);
    let file = local_copy(&domain.input_file)
        .await
        .map_err(|cause| format!("cannot read {shown}: {cause}"))
        .within("input_file")?;
    plan.inputs.push(domain.input_file.clone());
    let mut magic = [0; 4];
    let is_parquet = file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"PAR1";
    let records = if is_parquet { open_parquet(domain, file) } else { delimited::open(domain, file).await };
    records.map_err(|mistake| Mistake { message: format!("{shown}: {}", mistake.message), ..mistake })
}

/// A table is read twice, so a pipe or a remote one is copied first.
async fn local_copy(address: &str) -> Result<File, AnyError> {
    if address.contains("://") {
        return download(&Location::parse(address)?).await;
    }
    let mut file = File::open(address)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

async fn download(location: &Location) -> Result<File, AnyError> {
    let (store, path) = location.object();
    let mut parts = store.get(path).await.map_err(|error| location.explain(&error))?.into_stream();
    let mut copy = tempfile::tempfile()?;
    while let Some(part) = parts.next().await {
        copy.write_all(&part.map_err(|error| location.explain(&error))?)?;
    }
    Ok(copy)
}

fn open_parquet(domain: &Table, file: File) -> Checked<Records> {
    let unreadable = |error| format!("it is not valid Parquet: {error}");
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).map_err(unreadable)?;
    let count = usize::try_from(builder.metadata().file_metadata().num_rows()).ok();
    // GeoParquet's column of shapes is no value to compute with, and a sink of that format needs its name.
    let is_shapes = |field: &FieldRef| field.name() == "geometry" && field.data_type().is_binary();
    let kept = builder.schema().fields().iter().positions(|field| !is_shapes(field));
    let projection = ProjectionMask::roots(builder.parquet_schema(), kept);
    let reader = builder.with_projection(projection).with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;

    let fields = Field::all_of(&reader.schema());
    let names = fields.iter().map(|field| &field.name).collect_vec();
    let point = domain.point_fields(&names)?;
    let id = id_field(domain.unit_id_key.as_deref(), &names).within("unit_id_key")?;
    if let Some(Field { name, kind }) = point.iter().map(|&index| &fields[index]).find(|field| !field.kind.is_numeric())
    {
        mistake!("`{name}` must hold numbers, not {}", type_name(&widened_type(kind)));
    }
    let shown = without_secrets(&domain.input_file);
    let failed = move |error| Error::Other(format!("cannot read {shown}: {error}"));
    let chunks = reader.map(move |batch| Chunk::ready(batch.map_err(&failed)));
    Ok(Records { fields, point, id, count, start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}
