//! Parquet and GeoParquet.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{LargeBinaryBuilder, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;
use futures::TryStreamExt;
use geo_types::Geometry;
use serde_json::json;

use super::geometry::Geometries;
use super::{GEOMETRY_ROWS, converted};
use crate::error::refuse;
use crate::query::{About, Rows};
use crate::{Answer, Error, Result};

const GEOMETRY: &str = "geometry";
const ROW_GROUP_BYTES: usize = 32 << 20;

pub(super) async fn write(answer: Answer, has_geometry: bool, out: &mut (dyn Write + Send)) -> Result<()> {
    let geometries = has_geometry.then(|| Geometries::new(&answer.about)).transpose()?;
    let mut fields: Vec<_> = answer
        .about
        .schema
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), plain(field.data_type()), true))
        .collect();
    // Coercing names the items of a list as the format's specification does.
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true);
    if has_geometry {
        if fields.iter().any(|field| field.name() == GEOMETRY) {
            refuse!("GeoParquet needs the name {GEOMETRY} for itself; give that column an alias");
        }
        fields.push(Field::new(GEOMETRY, DataType::LargeBinary, true));
        let column = json!({"encoding": "WKB", "geometry_types": []});
        let geo = json!({"version": "1.1.0", "primary_column": GEOMETRY, "columns": {GEOMETRY: column}});
        properties = properties.set_key_value_metadata(Some(vec![KeyValue::new("geo".into(), geo.to_string())]));
    }
    let schema = Arc::new(Schema::new(fields));
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(out, Arc::clone(&schema), options)?;

    let convert = move |about: &About, rows: &Rows| {
        let mut columns = Vec::new();
        for (column, field) in rows.batch.columns().iter().zip(schema.fields()).take(about.schema.fields().len()) {
            let too_large =
                |_| Error::Request(format!("{} is too large for a 64-bit integer; multiply it by 1.0", field.name()));
            columns.push(
                cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..Default::default() })
                    .map_err(too_large)?,
            );
        }
        if let Some(geometries) = &geometries {
            let mut shapes = LargeBinaryBuilder::new();
            geometries.for_each(about, rows, write_wkb, |_, shape| shapes.append_option(shape))?;
            columns.push(Arc::new(shapes.finish()));
        }
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
    };
    let mut batches = converted(answer, if has_geometry { GEOMETRY_ROWS } else { usize::MAX }, convert);
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush()?;
        }
    }
    writer.close()?;
    Ok(())
}

/// Sums are held in 128 bits so that they cannot overflow, but readers take a decimal for money.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Decimal128(_, 0) => DataType::Int64,
        other => other.clone(),
    }
}

pub fn write_wkb(geometry: &Geometry, out: &mut Vec<u8>) -> Result<()> {
    wkb::writer::write_geometry(out, geometry, &wkb::writer::WriteOptions::default())
        .map_err(|error| Error::Other(error.to_string()))
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(inner) => {
                inner.downcast().map_or_else(|other| Self::Other(other.to_string()), |io| Self::Output(*io))
            }
            other => Self::Other(other.to_string()),
        }
    }
}
