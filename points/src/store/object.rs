//! One version of a file, here or in a store, for code that reads synchronously.

use std::fmt::Display;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use moka::policy::EvictionPolicy;
use object_store::{ObjectMeta, ObjectStoreExt};
use quadrat_engine::{Error, Result};
use quadrat_raster::ReadError;
use quadrat_raster::store::Location;
use tokio::runtime::Handle;

/// A [`Reader`] fetches a remote file in blocks of this size.
const BLOCK_BYTES: u64 = 4 << 20;
/// Parquet is read at one place for each column, and this many blocks are kept for that.
const BLOCKS: u64 = 48;

pub fn unreadable(file: impl Display, cause: impl Display) -> Error {
    Error::Other(format!("cannot read {file}: {cause}"))
}

pub async fn version_of(file: &Location) -> Result<ObjectMeta, ReadError> {
    let (store, path) = file.object();
    store.head(path).await.map_err(|error| file.explain(&error))
}

#[derive(Debug)]
pub struct Object {
    pub location: Location,
    pub version: ObjectMeta,
    /// A local file stays open, and so stays readable when a newer index replaces it.
    local: Option<std::fs::File>,
    runtime: Handle,
}

impl Object {
    pub async fn open(location: Location, version: ObjectMeta) -> Result<Self> {
        let local = location.open_local(&version).await.map_err(|cause| unreadable(&location, cause))?;
        Ok(Self { location, version, local, runtime: Handle::current() })
    }

    /// Reads ranges, all at once if the file is remote. It blocks the thread.
    pub fn read(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.version.size) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged or cut short"));
        }
        let Some(file) = &self.local else {
            let reads = ranges.iter().map(|range| self.location.read_range(range.clone(), &self.version));
            return self.runtime.block_on(futures::future::try_join_all(reads)).map_err(io::Error::other);
        };
        let read = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
        };
        ranges.iter().map(read).collect()
    }

    pub fn read_one(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read(&[range])?.remove(0))
    }
}

/// A cursor in an object.
#[derive(Clone)]
pub struct Reader {
    object: Arc<Object>,
    position: u64,
    blocks: moka::sync::Cache<u64, Bytes>,
    /// Counts the bytes that have been read, for a progress bar.
    meter: Arc<AtomicU64>,
}

impl Reader {
    pub fn new(object: Object, meter: Arc<AtomicU64>) -> Self {
        let blocks = moka::sync::Cache::builder().max_capacity(BLOCKS).eviction_policy(EvictionPolicy::lru()).build();
        Self { object: Arc::new(object), position: 0, blocks, meter }
    }

    fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    fn block(&self, number: u64) -> io::Result<Bytes> {
        if let Some(block) = self.blocks.get(&number) {
            return Ok(block);
        }
        let block = self.object.read_one(number * BLOCK_BYTES..self.len().min((number + 1) * BLOCK_BYTES))?;
        self.blocks.insert(number, block.clone());
        self.blocks.run_pending_tasks();
        Ok(block)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &self.object.local {
            _ if self.position >= self.len() => 0,
            Some(file) => file.read_at(buffer, self.position)?,
            None => {
                (&self.block(self.position / BLOCK_BYTES)?[(self.position % BLOCK_BYTES) as usize..]).read(buffer)?
            }
        };
        self.position += length as u64;
        self.meter.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for Reader {
    fn len(&self) -> u64 {
        self.object.version.size
    }
}

impl ChunkReader for Reader {
    type T = BufReader<Self>;

    /// Only the header of a page is read this way.
    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(1 << 10, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        // A damaged length must fail the read, not the allocation.
        let mut bytes = vec![0; length.min(self.len() as usize + 1)];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
