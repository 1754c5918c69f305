//! Reads the columns of one row group, through the cache.

use std::any::Any;
use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use quadrat_raster::kernel::Mask;

use super::file::rest_from;
use super::manifest::CHUNK_ROWS;
use super::{File, Piece, unreadable};
use crate::geometry::Bins;
use crate::rows::{Basic, Binning, Coded, Rows, every_row};

/// A row group, and whatever of its stored bytes has been fetched ahead.
pub struct Chunk<'a> {
    file: &'a File,
    group: usize,
    /// The first and last Morton code.
    pub bounds: [u64; 2],
    ahead: Vec<(u64, Bytes)>,
    /// A full cache may drop a column between two uses of it.
    basics: [OnceCell<ArrayRef>; Basic::ALL.len()],
}

impl Rows for Chunk<'_> {
    fn column(&self, column: Basic) -> Result<ArrayRef> {
        let held = &self.basics[column as usize];
        if let Some(values) = held.get() {
            return Ok(Arc::clone(values));
        }
        let decode = || column.decode(&self.read(&column.stored(&self.file.roles))?);
        let values = self.cached(Piece::Basic(column), decode, |values| values.get_array_memory_size())?;
        Ok(Arc::clone(held.get_or_init(|| Arc::unwrap_or_clone(values))))
    }
}

impl<'a> Chunk<'a> {
    pub fn new(file: &'a File, group: usize, bounds: [u64; 2]) -> Self {
        Self { file, group, bounds, ahead: Vec::new(), basics: Default::default() }
    }

    pub fn coded(&self, name: &Arc<str>) -> Result<Arc<Coded>> {
        self.cached(Piece::Coded(Arc::clone(name)), || Coded::new(&self.read(&[name])?[0]), Coded::memory_bytes)
    }

    /// Places at least the selected rows in bins.
    pub fn binning(&self, bins: Bins, selected: &Mask) -> Result<Arc<Binning>> {
        if bins.are_coarse() { self.whole_binning(bins) } else { Binning::new(self, selected, bins).map(Arc::new) }
    }

    fn whole_binning(&self, bins: Bins) -> Result<Arc<Binning>> {
        let place = || Binning::new(self, &every_row(self.keys()?.len()), bins);
        self.cached(Piece::Binning(bins), place, Binning::memory_bytes)
    }

    /// Puts pieces in the cache.
    pub fn load(&self, pieces: &[Piece]) -> Result<()> {
        pieces.iter().try_for_each(|piece| match piece {
            Piece::Basic(column) => self.column(*column).map(drop),
            Piece::Coded(name) => self.coded(name).map(drop),
            Piece::Binning(bins) => self.whole_binning(*bins).map(drop),
        })
    }

    pub fn is_cached(&self, piece: &Piece) -> bool {
        self.file.cache.holds(&(self.file.id, self.group, piece.clone()))
    }

    fn cached<T: Any + Send + Sync>(
        &self,
        piece: Piece,
        decode: impl FnOnce() -> Result<T>,
        memory_bytes: fn(&T) -> usize,
    ) -> Result<Arc<T>> {
        self.file.cache.get_or_decode((self.file.id, self.group, piece), decode, memory_bytes)
    }

    /// Fetches at once all that these pieces lack, since round trips to a store cost more than bytes.
    pub fn fetch_ahead(&mut self, pieces: &[Piece]) -> Result<()> {
        let names = pieces.iter().flat_map(|piece| self.columns_to_read(piece)).collect_vec();
        if !names.is_empty() {
            let names = names.iter().map(String::as_str).collect_vec();
            self.ahead = self.fetch(&self.file.footer()?, &names).map_err(|cause| self.error(cause))?;
        }
        Ok(())
    }

    fn columns_to_read(&self, piece: &Piece) -> Vec<String> {
        match piece {
            _ if self.is_cached(piece) => Vec::new(),
            Piece::Basic(column) => column.stored(&self.file.roles).into_iter().map(String::from).collect(),
            Piece::Coded(name) => vec![name.to_string()],
            Piece::Binning(bins) => {
                Piece::basics(Binning::sources(*bins)).iter().flat_map(|source| self.columns_to_read(source)).collect()
            }
        }
    }

    /// The bytes that were fetched ahead, and any more that the named columns need.
    fn fetch(&self, footer: &ArrowReaderMetadata, names: &[&str]) -> ParquetResult<Vec<(u64, Bytes)>> {
        let group =
            footer.metadata().row_groups().get(self.group).filter(|group| group.num_rows() <= CHUNK_ROWS as i64);
        let columns = group.ok_or_else(mismatch)?.columns().iter();
        let wanted = columns.filter(|column| names.contains(&column.column_path().parts()[0].as_str()));
        let ranges = wanted.map(|column| column.byte_range()).map(|(start, length)| start..start + length);
        let missing = ranges.filter(|range| rest_from(&self.ahead, range.start).is_none());
        let joined = |a: Range<u64>, b: Range<u64>| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) };
        let missing = missing.coalesce(joined).collect_vec();
        let fetched = missing.iter().map(|range| range.start).zip(self.file.object.read(&missing)?);
        Ok(fetched.chain(self.ahead.iter().cloned()).collect())
    }

    /// The named columns, in their stored order.
    fn read(&self, names: &[&str]) -> Result<Vec<ArrayRef>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let footer = self.file.footer()?;
        let decode = || {
            let roots: Vec<_> = names.iter().map(|name| footer.schema().index_of(name)).try_collect()?;
            let file = self.file.with(self.fetch(&footer, names)?);
            let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
                .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots))
                .with_row_groups(vec![self.group])
                .with_batch_size(CHUNK_ROWS)
                .build()?;
            Ok(batches.next().ok_or_else(mismatch)??.columns().to_vec())
        };
        decode().map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: ParquetError) -> Error {
        unreadable(&self.file.object.location, cause)
    }
}

fn mismatch() -> ParquetError {
    ParquetError::General("it is not the file that the index describes".into())
}
