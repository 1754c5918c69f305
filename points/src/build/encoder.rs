//! Turns sorted rows into a row group of the index, and learns from them what the manifest says.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use h3o::Resolution;
use itertools::Itertools;
use quadrat_engine::Result;

use super::overview::Overviews;
use super::prepare::{KEY, coordinates};
use super::staging::Contents;
use crate::count::YEAR;
use crate::geometry::{cell, curve};
use crate::rows::{Unwritten, every_row};
use crate::store::manifest::{CELL, CHUNK_ROWS, MERCATOR, OFF_MAP, Roles};
use crate::{Column, Summary};

/// What is learnt of rows while they are written.
pub struct Digest {
    pub columns: Vec<Column>,
    pub summary: Summary,
    pub overviews: Overviews,
}

/// A row group.
pub struct Encoded {
    pub columns: Vec<ArrowColumnChunk>,
    /// The first and last Morton code.
    pub keys: [u64; 2],
    pub rows: u64,
    pub digests: Vec<Digest>,
}

pub fn open<W: std::io::Write + Send>(
    out: W,
    schema: &SchemaRef,
    roles: &Roles,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(CHUNK_ROWS)
        .set_write_batch_size(1 << 13);
    // Neighbours on the curve differ little, and seldom repeat enough for a dictionary.
    for name in MERCATOR.into_iter().chain([CELL]) {
        properties = properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    for name in MERCATOR.into_iter().chain([CELL, &roles.longitude, &roles.latitude]) {
        properties = properties.set_column_dictionary_enabled(name.into(), false);
    }
    Ok(ArrowWriter::try_new(out, Arc::clone(schema), Some(properties.build()))?.into_serialized_writer()?)
}

pub struct Encoder {
    pub schema: SchemaRef,
    roles: Roles,
    factory: ArrowRowGroupWriterFactory,
    contents: Contents,
}

/// How many columns an index adds to its input's.
const ADDED: usize = 4;

impl Encoder {
    pub fn new(sorted: &Schema, roles: Roles, contents: Contents) -> Result<Self> {
        let added: [_; ADDED] = [
            (MERCATOR[0], DataType::UInt32),
            (MERCATOR[1], DataType::UInt32),
            (OFF_MAP, DataType::Boolean),
            (CELL, DataType::UInt64),
        ];
        let added = added.map(|(name, data_type)| Arc::new(Field::new(name, data_type, false)));
        let schema = Arc::new(Schema::new([&sorted.fields()[..sorted.fields().len() - 1], &added].concat()));
        Ok(Self { factory: open(std::io::sink(), &schema, &roles)?.1, schema, roles, contents })
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
        let (mut writers, mut digests) = (self.factory.create_column_writers(0)?, Vec::new());
        let keys = batches.iter().map(|batch| batch[KEY].as_primitive::<UInt64Type>()).collect_vec();
        for batch in batches {
            let (batch, mut next) = (self.with_places(batch)?, writers.iter_mut());
            for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
                compute_leaves(field, column)?
                    .iter()
                    .zip(&mut next)
                    .try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
            if self.contents == Contents::Points {
                digests.push(self.digest(&batch)?);
            }
        }
        let last = keys[keys.len() - 1];
        Ok(Encoded {
            columns: writers.into_iter().map(ArrowColumnWriter::close).try_collect()?,
            keys: [keys[0].value(0), last.value(last.len() - 1)],
            rows: keys.iter().map(|keys| keys.len() as u64).sum(),
            digests,
        })
    }

    /// Swaps the Morton code for the columns that the index adds.
    fn with_places(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, [longitudes, latitudes]) =
            (batch[KEY].as_primitive::<UInt64Type>(), coordinates(batch, &self.roles));
        let [x, y] =
            [0, 1].map(|axis| Arc::new(UInt32Array::from_unary(keys, |key| curve::position(key)[axis])) as ArrayRef);
        let off_map = BooleanArray::from_unary(latitudes, |latitude| latitude.abs() > curve::MAX_LATITUDE);
        // Sorting has brought the rows of one place together, so each place is projected once.
        let places = longitudes.values().iter().zip(latitudes.values()).dedup_with_count();
        let cells = places.flat_map(|(rows, (&longitude, &latitude))| {
            std::iter::repeat_n(cell::at(longitude, latitude, Resolution::Fifteen), rows)
        });
        let added = [x, y, Arc::new(off_map), Arc::new(UInt64Array::from_iter_values(cells.collect_vec()))];
        Ok(RecordBatch::try_new(
            Arc::clone(&self.schema),
            [&batch.columns()[..batch.num_columns() - 1], &added].concat(),
        )?)
    }

    pub fn digest(&self, batch: &RecordBatch) -> Result<Digest> {
        let (rows, all) = (Unwritten::new(batch, &self.roles)?, every_row(batch.num_rows()));
        let own = self.schema.fields().iter().zip(batch.columns()).take(batch.num_columns() - ADDED);
        let columns = own.map(|(field, values)| Column::of(field.name(), values)).try_collect()?;
        Ok(Digest {
            columns,
            summary: Summary::of(&rows, &all, batch.column_by_name(YEAR))?,
            overviews: Overviews::of(&rows, &all)?,
        })
    }
}

impl Digest {
    pub fn add(&mut self, other: Self) {
        self.columns.iter_mut().zip(other.columns).for_each(|(column, more)| column.add(more));
        self.summary.add(other.summary);
        self.overviews.add(other.overviews);
    }
}
