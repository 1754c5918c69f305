//! Parquet as an input.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use itertools::Itertools;
use quadrat_engine::Result;

use super::input::{Sink, Survey, column_names, malformed};
use crate::store::Reader;

/// A file is cut into at most this many sections, since each reads the footer again.
const MAX_SECTIONS: usize = 8;

pub fn survey(reader: &Reader) -> Result<Survey> {
    let (footer, names) = open(reader)?;
    let fields = footer
        .schema()
        .fields()
        .iter()
        .zip(names)
        .map(|(field, name)| Field::new(name, plain(field.data_type()), true));
    let bytes = |column: &ColumnChunkMetaData| match column.unencoded_byte_array_data_bytes() {
        Some(text) => text,
        None => column.uncompressed_size().max(column.num_values().saturating_mul(4)),
    };
    let row_bytes = |group: &RowGroupMetaData| {
        group.columns().iter().map(bytes).fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let groups = footer.metadata().row_groups();
    let row_bytes = groups.iter().map(row_bytes).max().unwrap_or(0).max(0) as usize;
    Ok(Survey { fields: fields.collect(), row_bytes, sections: groups.len().min(MAX_SECTIONS), strays: Vec::new() })
}

pub fn read(reader: Reader, section: usize, wanted: &Schema, batch_rows: usize, sink: Sink) -> Result<()> {
    let (footer, names) = open(&reader)?;
    let groups = footer.metadata().num_row_groups();
    let start = |section| groups * section / groups.clamp(1, MAX_SECTIONS);
    let roots = names.iter().positions(|name| wanted.index_of(name).is_ok()).collect_vec();
    let renamed = roots.iter().map(|&root| footer.schema().field(root).clone().with_name(&names[root]));
    let schema = Arc::new(Schema::new(renamed.collect_vec()));
    let projection = ProjectionMask::roots(footer.parquet_schema(), roots);
    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(reader, footer)
        .with_projection(projection)
        .with_row_groups((start(section)..start(section + 1)).collect())
        .with_batch_size(batch_rows);
    for batch in batches.build().map_err(malformed)? {
        if !sink(RecordBatch::try_new(Arc::clone(&schema), batch.map_err(malformed)?.columns().to_vec())?)? {
            break;
        }
    }
    Ok(())
}

fn open(reader: &Reader) -> Result<(ArrowReaderMetadata, Vec<String>)> {
    // The file's own types are plainer than those that its writer may suggest, such as dictionaries.
    let mut footer = ArrowReaderMetadata::load(reader, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
        .map_err(malformed)?;
    // Hive's timestamps would be read as nanoseconds, in which a specimen from before 1677 overflows.
    let stored = footer.parquet_schema().root_schema().get_fields();
    let fields = footer.schema().fields().iter().zip(stored).map(|(field, stored)| {
        let is_hives =
            stored.is_primitive() && stored.get_physical_type() == Type::INT96 && !field.data_type().is_nested();
        let data_type = if is_hives { &DataType::Timestamp(TimeUnit::Microsecond, None) } else { field.data_type() };
        field.as_ref().clone().with_data_type(data_type.clone())
    });
    let schema = Schema::new(fields.collect_vec());
    if schema.fields() != footer.schema().fields() {
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options).map_err(malformed)?;
    }
    let names = column_names(footer.schema().fields().iter().map(|field| field.name().as_str()))?;
    Ok((footer, names))
}

/// Writers differ in what they call a list's items.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::List(item) if item.data_type().is_null() => DataType::new_list(DataType::Utf8, true),
        DataType::List(item) => DataType::new_list(plain(item.data_type()), true),
        DataType::Float16 => DataType::Float32,
        other => other.clone(),
    }
}
