//! Reads ranges of one version of a file: cached pages for its header, merged requests for its blocks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use object_store::ObjectMeta;
use tokio::sync::OnceCell;

use crate::ReadError;
use crate::store::{Location, Stored, turn};

/// The header, offset tables included, is read in pages of this size: 4,096 blocks' worth of one table.
const PAGE_BYTES: u64 = 16 << 10;
/// The first read holds the whole header of a file of 10,000 blocks. GDAL writes the file's place after its tables, so
/// a shorter read would be followed by two more round trips.
pub const START_BYTES: u64 = 6 * PAGE_BYTES;
/// Ranges this close are read as one, since a request costs more than the bytes between them.
const MERGE_GAP_BYTES: u64 = 16 << 10;
/// A store sends several replies faster than one long one.
const MAX_MERGED_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct File {
    pub location: Location,
    pub version: ObjectMeta,
    pages: Mutex<HashMap<u64, Arc<OnceCell<Bytes>>>>,
    /// Once the store has given up on one read, the thousands behind it must not each wait as long.
    failure: Mutex<Option<ReadError>>,
}

impl File {
    pub fn new(location: Location, version: ObjectMeta, start: &Bytes) -> Self {
        let pages = start.chunks(PAGE_BYTES as usize).map(|page| Arc::new(OnceCell::from(start.slice_ref(page))));
        Self { location, version, pages: Mutex::new((0..).zip(pages).collect()), failure: Mutex::default() }
    }

    /// Notes that the store is answering again.
    pub fn forget_failure(&self) {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes, ReadError> {
        let (_turn, failure) = (turn().await, || self.failure.lock().unwrap_or_else(PoisonError::into_inner));
        failure().clone().map_or(Ok(()), Err)?;
        self.location.read_range(range, &self.version).await.inspect_err(|error| {
            *failure() = self.location.is_remote().then(|| error.clone());
        })
    }

    /// The range of `length` bytes at `offset`, if the file is long enough.
    pub fn range(&self, offset: u64, length: u64, what: &str) -> Result<Range<u64>, ReadError> {
        match offset.checked_add(length) {
            Some(end) if end <= self.version.size => Ok(offset..end),
            _ => Err(ReadError::damaged(format!("{what} lies past the end of the file"))),
        }
    }

    /// Bytes of the header, through the cache of pages.
    pub async fn header(&self, range: Range<u64>) -> Result<Bytes, ReadError> {
        let first = range.start / PAGE_BYTES;
        let mut pages = try_join_all((first..range.end.div_ceil(PAGE_BYTES)).map(|index| self.page(index))).await?;
        let bytes = if pages.len() == 1 { pages.remove(0) } else { pages.concat().into() };
        let within = (range.start - first * PAGE_BYTES) as usize..(range.end - first * PAGE_BYTES) as usize;
        bytes.get(within.clone()).ok_or_else(|| ReadError::damaged("its header is cut short"))?;
        Ok(bytes.slice(within))
    }

    async fn page(&self, index: u64) -> Result<Bytes, ReadError> {
        let page = Arc::clone(self.pages.lock().unwrap_or_else(PoisonError::into_inner).entry(index).or_default());
        let range = index * PAGE_BYTES..((index + 1) * PAGE_BYTES).min(self.version.size);
        page.get_or_try_init(|| self.read(range)).await.cloned()
    }

    /// The bytes of each range, with neighbours merged and all requests in flight at once.
    pub async fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Stored>, ReadError> {
        if let Some(file) = self.location.open_local(&self.version).await?.map(Arc::new) {
            return Ok(ranges.iter().map(|range| Stored::InFile(Arc::clone(&file), range.clone())).collect());
        }
        let wanted = ranges.iter().filter(|range| !range.is_empty()).cloned().sorted_by_key(|range| range.start);
        let merged = wanted.coalesce(merge).collect_vec();
        let replies = try_join_all(merged.iter().map(|range| self.read(range.clone()))).await?;
        let cut = |range: &Range<u64>| {
            if range.is_empty() {
                return Bytes::new();
            }
            let request = merged.partition_point(|request| request.start <= range.start) - 1;
            let start = merged[request].start;
            replies[request].slice((range.start - start) as usize..(range.end - start) as usize)
        };
        Ok(ranges.iter().map(cut).map(Stored::Fetched).collect())
    }
}

/// One range for two, if that makes a better request. Ranges that overlap must be one.
fn merge(first: Range<u64>, next: Range<u64>) -> Result<Range<u64>, (Range<u64>, Range<u64>)> {
    let both = first.start..first.end.max(next.end);
    let is_worthwhile = next.start <= first.end + MERGE_GAP_BYTES && both.end - both.start <= MAX_MERGED_BYTES;
    if is_worthwhile || next.start < first.end { Ok(both) } else { Err((first, next)) }
}
