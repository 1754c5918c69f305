//! Cuts sorted rows into row groups, encodes those on every core, and appends them to files.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use futures::{Stream, StreamExt, TryStreamExt};
use h3o::Resolution;
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;

use super::overview::Overviews;
use super::prepare::{KEY, coordinates};
use super::staging::{Contents, Stage};
use crate::count::YEAR;
use crate::geometry::{cell, curve};
use crate::rows::{Unwritten, every_row};
use crate::store::manifest::{CELL, CHUNK_ROWS, MERCATOR, OFF_MAP, Part, Roles};
use crate::{Column, Summary};

/// A row group of wide rows ends early, at about this size in memory.
const CHUNK_BYTES: usize = 48 << 20;
const MAX_CHUNKS_AT_ONCE: usize = 8;
/// A file's footer describes each column of each row group, and is read whole. This many keep it small.
const FILE_COLUMN_CHUNKS: usize = 6000;

/// What is learnt of rows while they are written.
pub struct Digest {
    pub columns: Vec<Column>,
    pub summary: Summary,
    pub overviews: Overviews,
}

struct Encoded {
    columns: Vec<ArrowColumnChunk>,
    keys: [u64; 2],
    rows: u64,
    digests: Vec<Digest>,
}

/// Writes a table's files. Even a table without rows has one, for its schema.
pub async fn write(
    rows: SendableRecordBatchStream,
    roles: &Roles,
    stage: &Stage,
    contents: Contents,
    tell: impl Fn(u64),
) -> Result<(Vec<Part>, Digest)> {
    let encoder = Arc::new(Encoder::new(&rows.schema(), roles.clone(), contents)?);
    let mut digest = encoder.digest(&RecordBatch::new_empty(Arc::clone(&encoder.schema)))?;
    let start = |batches: Result<Vec<RecordBatch>>| {
        let encoder = Arc::clone(&encoder);
        cpu::spawn(move || encoder.encode(&batches?))
    };
    let mut chunks =
        in_chunks(rows).map(start).buffered((cpu::threads() + 1).min(MAX_CHUNKS_AT_ONCE)).boxed().peekable();
    let (mut parts, mut written) = (Vec::new(), 0);
    while parts.is_empty() || std::pin::Pin::new(&mut chunks).peek().await.is_some() {
        let mut part = Part { name: stage.file_name(contents, parts.len()), rows: 0, chunks: Vec::new() };
        let (mut file, _) = open(File::create(stage.folder.join(&part.name))?, &encoder.schema, roles)?;
        while part.chunks.len() < (FILE_COLUMN_CHUNKS / encoder.schema.fields().len()).max(32)
            && let Some(chunk) = chunks.try_next().await?
        {
            let mut group = file.next_row_group()?;
            chunk.columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
            group.close()?;
            chunk.digests.into_iter().for_each(|more| digest.add(more));
            part.chunks.push(chunk.keys);
            (part.rows, written) = (part.rows + chunk.rows, written + chunk.rows);
            tell(written);
        }
        // The previous index is deleted once this one is in place, so this one must be on the disk by then.
        file.into_inner()?.sync_all()?;
        parts.push(part);
    }
    Ok((parts, digest))
}

fn in_chunks(batches: SendableRecordBatchStream) -> impl Stream<Item = Result<Vec<RecordBatch>>> {
    futures::stream::try_unfold((batches.fuse(), None::<RecordBatch>), |(mut batches, mut rest)| async move {
        let (mut chunk, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < CHUNK_ROWS && bytes < CHUNK_BYTES {
            let Some(batch) = (if rest.is_some() { rest.take() } else { batches.try_next().await.map_err(explain)? })
            else {
                break;
            };
            let length = batch.num_rows().min(CHUNK_ROWS - rows);
            rest = (length < batch.num_rows()).then(|| batch.slice(length, batch.num_rows() - length));
            chunk.extend((length > 0).then(|| batch.slice(0, length)));
            (rows, bytes) = (rows + length, bytes + batch.get_array_memory_size() / batch.num_rows().max(1) * length);
        }
        Ok((rows > 0).then_some((chunk, (batches, rest))))
    })
}

fn explain(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(_) => error.into(),
        _ => Error::Other(format!("cannot sort the rows: {}", Error::from(error))),
    }
}

fn open<W: std::io::Write + Send>(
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

struct Encoder {
    schema: SchemaRef,
    roles: Roles,
    factory: ArrowRowGroupWriterFactory,
    contents: Contents,
}

/// How many columns an index adds to its input's.
const ADDED: usize = 4;

impl Encoder {
    fn new(sorted: &Schema, roles: Roles, contents: Contents) -> Result<Self> {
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

    fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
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

    fn digest(&self, batch: &RecordBatch) -> Result<Digest> {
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
    fn add(&mut self, other: Self) {
        self.columns.iter_mut().zip(other.columns).for_each(|(column, more)| column.add(more));
        self.summary.add(other.summary);
        self.overviews.add(other.overviews);
    }
}
