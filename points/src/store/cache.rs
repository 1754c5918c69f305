//! Decoded columns, kept within a budget of bytes.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use quadrat_engine::{Error, Result};

use crate::geometry::Bins;
use crate::rows::{Basic, Binning};

/// What an entry costs beside its arrays.
const ENTRY_BYTES: usize = 512;

/// Something of a row group that is decoded once and kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Basic(Basic),
    Coded(Arc<str>),
    Binning(Bins),
}

impl Piece {
    /// What it takes to place rows in these bins.
    pub fn for_bins(bins: Bins) -> Vec<Self> {
        if bins.are_coarse() { vec![Self::Binning(bins)] } else { Self::basics(Binning::sources(bins)) }
    }

    pub fn basics(columns: &[Basic]) -> Vec<Self> {
        columns.iter().copied().map(Self::Basic).collect()
    }
}

/// A file, a row group in it, and a piece of that.
type Key = (u64, usize, Piece);
/// A decoded piece, and its size in bytes.
type Entry = (Arc<dyn Any + Send + Sync>, usize);

/// The memory that all of a process's indexes share.
#[derive(Clone, Debug)]
pub struct Cache {
    pieces: moka::sync::Cache<Key, Entry>,
    pub(super) footers: moka::sync::Cache<u64, ArrowReaderMetadata>,
}

impl Cache {
    /// A cache that holds at most `bytes`.
    pub fn new(bytes: u64) -> Self {
        let weight = |bytes: usize| u32::try_from(bytes + ENTRY_BYTES).unwrap_or(u32::MAX);
        let pieces = moka::sync::Cache::builder().weigher(move |_, (_, bytes): &Entry| weight(*bytes));
        let footers = moka::sync::Cache::builder()
            .weigher(move |_, footer: &ArrowReaderMetadata| weight(footer.metadata().memory_size()));
        Self {
            pieces: pieces.max_capacity(bytes - bytes / 16).build(),
            footers: footers.max_capacity(bytes / 16).build(),
        }
    }

    pub(super) fn holds(&self, key: &Key) -> bool {
        self.pieces.contains_key(key)
    }

    /// Callers that want the same piece at once share one decoding.
    pub(super) fn get_or_decode<T: Any + Send + Sync>(
        &self,
        key: Key,
        decode: impl FnOnce() -> Result<T>,
        memory_bytes: fn(&T) -> usize,
    ) -> Result<Arc<T>> {
        let entry = || -> Result<Entry> {
            let piece = decode()?;
            let bytes = memory_bytes(&piece);
            Ok((Arc::new(piece), bytes))
        };
        let (piece, _) = self.pieces.try_get_with(key, entry).map_err(|error| Error::Other(error.to_string()))?;
        Ok(piece.downcast().expect("each kind of piece is decoded to one type"))
    }

    pub(super) fn forget(&self, files: &HashSet<u64>) {
        files.iter().for_each(|file| self.footers.invalidate(file));
        self.pieces.iter().filter(|(key, _)| files.contains(&key.0)).for_each(|(key, _)| self.pieces.invalidate(&*key));
    }

    /// How many more bytes fit before anything is evicted.
    pub(super) fn room(&self) -> u64 {
        self.pieces.run_pending_tasks();
        self.pieces.policy().max_capacity().unwrap_or(0).saturating_sub(self.pieces.weighted_size())
    }
}
