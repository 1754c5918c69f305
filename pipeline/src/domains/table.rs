//! `std::table`: the rows of a Parquet or CSV file.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;

use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use futures::StreamExt;
use itertools::Itertools;
use quadrat_engine::Error;
use quadrat_raster::store::{Location, without_secrets};

use super::delimited;
use super::records::{Records, chunk_of, field_named, id_field};
use crate::expression::type_name;
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::rows::BATCH_ROWS;
use crate::workload::Table;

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
async fn local_copy(address: &str) -> Result<File, Box<dyn std::error::Error + Send + Sync>> {
    let mut copy;
    if address.contains("://") {
        let bytes = Location::parse(address)?.read().await?;
        copy = tempfile::tempfile()?;
        copy.write_all(&bytes)?;
    } else {
        let mut file = File::open(address)?;
        if file.metadata()?.is_file() {
            return Ok(file);
        }
        copy = tempfile::tempfile()?;
        std::io::copy(&mut file, &mut copy)?;
    }
    copy.rewind()?;
    Ok(copy)
}

fn open_parquet(domain: &Table, file: File) -> Checked<Records> {
    let unreadable = |error| format!("it is not valid Parquet: {error}");
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).map_err(unreadable)?;
    // GeoParquet's column of shapes is no value to compute with, and a sink of that format needs its name.
    let all = builder.schema().fields().iter().enumerate();
    let kept = all.filter(|(_, field)| !(field.name() == "geometry" && field.data_type().is_binary())).collect_vec();
    let fields = kept.iter().map(|(_, field)| (field.name().clone(), field.data_type().clone())).collect_vec();
    let projection = ProjectionMask::roots(builder.parquet_schema(), kept.iter().map(|(index, _)| *index));

    let names = fields.iter().map(|(name, _)| name).collect_vec();
    let (point, id) =
        (domain.point_fields(&names)?, id_field(domain.unit_id_key.as_deref(), &names).within("unit_id_key")?);
    if let Some((name, kind)) = point.iter().map(|&index| &fields[index]).find(|(_, kind)| !kind.is_numeric()) {
        mistake!("`{name}` must hold numbers, not {}", type_name(&super::widened_type(kind)));
    }
    let count = usize::try_from(builder.metadata().file_metadata().num_rows()).ok();
    let reader = builder.with_projection(projection).with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;
    let shown = without_secrets(&domain.input_file);
    let chunks = reader.map(move |batch| {
        chunk_of(
            batch
                .map(|batch| batch.columns().to_vec())
                .map_err(|error| Error::Other(format!("cannot read {shown}: {error}"))),
        )
    });
    Ok(Records { fields, point, id, count, start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}
