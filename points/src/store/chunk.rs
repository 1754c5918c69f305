//! Reads the columns of one row group, through the cache.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetStatisticsPolicy;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use itertools::Itertools;
use quadrat_engine::{Error, Result};

use super::manifest::{CHUNK_ROWS, Roles};
use super::{Cache, Decoded, Object, Piece, unreadable};

/// A parquet file of an index.
#[derive(Debug)]
pub struct File {
    /// Names it in the cache.
    id: u64,
    pub object: Arc<Object>,
    roles: Roles,
    cache: Cache,
}

impl File {
    pub fn new(object: Object, roles: Roles, cache: Cache) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { id: OPENED.fetch_add(1, Ordering::Relaxed), object: Arc::new(object), roles, cache }
    }

    pub fn footer(&self) -> Result<ArrowReaderMetadata> {
        let load = || {
            let options = ArrowReaderOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
            ArrowReaderMetadata::load(&self.with(Vec::new()), options)
        };
        self.cache.footers.try_get_with(self.id, load).map_err(|cause| unreadable(&self.object.location, cause))
    }

    fn with(&self, ranges: Vec<(u64, Bytes)>) -> Fetched {
        Fetched { object: Arc::clone(&self.object), ranges }
    }
}

impl Drop for File {
    /// A replaced index must not keep its successor out of the cache.
    fn drop(&mut self) {
        self.cache.footers.invalidate(&self.id);
        self.cache
            .pieces
            .iter()
            .filter(|(key, _)| key.0 == self.id)
            .for_each(|(key, _)| self.cache.pieces.invalidate(&*key));
    }
}

/// A row group, and whatever of its stored bytes has been fetched ahead.
pub struct Chunk<'a> {
    file: &'a File,
    group: usize,
    ahead: Vec<(u64, Bytes)>,
}

impl<'a> Chunk<'a> {
    pub fn new(file: &'a File, group: usize) -> Self {
        Self { file, group, ahead: Vec::new() }
    }

    pub fn is_weighted(&self) -> bool {
        self.file.roles.weight.is_some()
    }

    pub fn is_cached(&self, piece: &Piece) -> bool {
        self.file.cache.pieces.contains_key(&(self.file.id, self.group, piece.clone()))
    }

    /// Fetches at once all that these pieces lack, since round trips to a store cost more than bytes.
    pub fn fetch_ahead(&mut self, pieces: &[Piece]) -> Result<()> {
        let missing = pieces.iter().filter(|piece| !self.is_cached(piece));
        let names = missing.flat_map(|piece| piece.columns(&self.file.roles)).unique().collect_vec();
        if !names.is_empty() {
            let footer = self.file.footer()?;
            self.ahead = self.fetch(&footer, &names).map_err(|cause| self.error(cause))?;
        }
        Ok(())
    }

    pub fn piece(&self, piece: &Piece) -> Result<Decoded> {
        let decode = || {
            let columns = self.read(&self.file.footer()?, &piece.columns(&self.file.roles));
            piece.decode(&columns.map_err(|cause| self.error(cause))?)
        };
        let cached = self.file.cache.pieces.try_get_with((self.file.id, self.group, piece.clone()), decode);
        cached.map_err(|error: Arc<Error>| Error::Other(error.to_string()))
    }

    fn fetch(&self, footer: &ArrowReaderMetadata, names: &[&str]) -> ParquetResult<Vec<(u64, Bytes)>> {
        let group =
            footer.metadata().row_groups().get(self.group).filter(|group| group.num_rows() <= CHUNK_ROWS as i64);
        let columns = group.ok_or_else(mismatch)?.columns().iter();
        let wanted = columns.filter(|column| names.contains(&column.column_path().parts()[0].as_str()));
        let ranges = wanted.map(|column| column.byte_range()).map(|(start, length)| start..start + length);
        let joined = |a: Range<u64>, b: Range<u64>| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) };
        let ranges = ranges.coalesce(joined).collect_vec();
        Ok(ranges.iter().map(|range| range.start).zip(self.file.object.read(&ranges)?).collect())
    }

    /// The named columns, in their stored order.
    fn read(&self, footer: &ArrowReaderMetadata, names: &[&str]) -> ParquetResult<Vec<ArrayRef>> {
        let ranges = if self.ahead.is_empty() { self.fetch(footer, names)? } else { self.ahead.clone() };
        let roots: Vec<_> = names.iter().map(|name| footer.schema().index_of(name)).try_collect()?;
        let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.with(ranges), footer.clone())
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots))
            .with_row_groups(vec![self.group])
            .with_batch_size(CHUNK_ROWS)
            .build()?;
        Ok(batches.next().ok_or_else(mismatch)??.columns().to_vec())
    }

    fn error(&self, cause: ParquetError) -> Error {
        unreadable(&self.file.object.location, cause)
    }
}

fn mismatch() -> ParquetError {
    ParquetError::General("it is not the file that the index describes".into())
}

/// A file of which some ranges are at hand. Any other is read when it is asked for.
struct Fetched {
    object: Arc<Object>,
    ranges: Vec<(u64, Bytes)>,
}

impl Fetched {
    fn rest_from(&self, position: u64) -> Option<Bytes> {
        let (start, bytes) =
            self.ranges.iter().find(|(start, bytes)| (*start..start + bytes.len() as u64).contains(&position))?;
        Some(bytes.slice((position - start) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.object.version.size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    /// Only the header of a page, and the last bytes of the file, are read this way.
    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        let header = || self.object.read_one(start..self.len().min(start + (16 << 10)));
        Ok(self.rest_from(start).map_or_else(header, Ok)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        match self.rest_from(start) {
            Some(rest) if rest.len() >= length => Ok(rest.slice(..length)),
            _ => Ok(self.object.read_one(start..start + length as u64)?),
        }
    }
}
