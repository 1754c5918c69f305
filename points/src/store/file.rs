//! A parquet file of an index, as the parquet reader needs to see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetStatisticsPolicy;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use quadrat_engine::Result;

use super::manifest::Roles;
use super::{Cache, Object, unreadable};

#[derive(Debug)]
pub struct File {
    /// Names it in the cache.
    pub(super) id: u64,
    pub object: Arc<Object>,
    pub(super) roles: Roles,
    pub(super) cache: Cache,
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

    pub(super) fn with(&self, ranges: Vec<(u64, Bytes)>) -> Fetched {
        Fetched { object: Arc::clone(&self.object), ranges }
    }
}

/// A file of which some ranges are at hand. Any other is read when it is asked for.
pub(super) struct Fetched {
    object: Arc<Object>,
    ranges: Vec<(u64, Bytes)>,
}

/// The bytes from a position to the end of the range that holds it.
pub(super) fn rest_from(ranges: &[(u64, Bytes)], position: u64) -> Option<Bytes> {
    let (start, bytes) =
        ranges.iter().find(|(start, bytes)| (*start..start + bytes.len() as u64).contains(&position))?;
    Some(bytes.slice((position - start) as usize..))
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
        Ok(rest_from(&self.ranges, start).map_or_else(header, Ok)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        match rest_from(&self.ranges, start) {
            Some(rest) if rest.len() >= length => Ok(rest.slice(..length)),
            _ => Ok(self.object.read_one(start..start + length as u64)?),
        }
    }
}
