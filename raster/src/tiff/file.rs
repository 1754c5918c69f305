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

/// The header, offset tables included, is read in pages of this size: 8,192 blocks' worth of one table.
pub const PAGE_BYTES: u64 = 32 << 10;
/// Ranges this close are read as one, since a request costs more than the bytes between them.
const MERGE_GAP_BYTES: u64 = 16 << 10;

#[derive(Debug)]
pub struct File {
    pub location: Location,
    pub version: ObjectMeta,
    pages: Mutex<HashMap<u64, Arc<OnceCell<Bytes>>>>,
    /// Once the store has given up on one read, the thousands behind it must not each wait as long.
    failure: Mutex<Option<ReadError>>,
}

impl File {
    pub fn new(location: Location, version: ObjectMeta, first_page: Bytes) -> Self {
        let pages = HashMap::from([(0, Arc::new(OnceCell::from(first_page)))]);
        Self { location, version, pages: Mutex::new(pages), failure: Mutex::default() }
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
        let merged = wanted
            .coalesce(
                |a, b| if b.start <= a.end + MERGE_GAP_BYTES { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) },
            )
            .collect_vec();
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
