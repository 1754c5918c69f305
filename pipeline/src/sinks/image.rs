//! Writes a stream of cells to a GeoTIFF, each tile as soon as no more rows can fall in it.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use futures::executor::block_on_stream;
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use quadrat_formats::{GdalType, GeoTiff, GeoTiffWriter, WriteError};
use quadrat_raster::cpu;

use super::Batches;
use super::tiles::{PaintError, Tile, Tiles};
use crate::Monitor;
use crate::lattice::Sheet;
use crate::monitor::counted;
use crate::workload::{Compress, Dtype, Reduce};

/// A row of tiles is complete all at once. Storing a few with each batch keeps the other sinks from waiting.
const TILES_AT_ONCE: usize = 2;
/// The levels are the lightest: harder ones take several times as long, and gain little on computed values.
const OPTIONS: [&str; 6] =
    ["TILED=YES", "INTERLEAVE=BAND", "PHOTOMETRIC=MINISBLACK", "BIGTIFF=IF_SAFER", "ZLEVEL=1", "ZSTD_LEVEL=1"];

pub struct Image {
    pub label: Arc<str>,
    pub sheet: Sheet,
    /// As in [`Lattice`](crate::lattice::Lattice).
    pub lag: Option<i64>,
    pub bands: Vec<String>,
    pub dtype: Dtype,
    pub nodata: f64,
    pub compress: Compress,
    pub reduce: Option<Reduce>,
    pub monitor: Arc<Monitor>,
}

impl Image {
    /// Each batch has the bands, and then the row and the column of each cell.
    pub fn write(&self, batches: Batches, path: &Path) -> Result<()> {
        match self.dtype {
            Dtype::Uint8 => self.write_as(batches, path, |value| value as u8),
            Dtype::Int8 => self.write_as(batches, path, |value| (value as i8).cast_unsigned()),
            Dtype::Uint16 => self.write_as(batches, path, |value| value as u16),
            Dtype::Int16 => self.write_as(batches, path, |value| value as i16),
            Dtype::Uint32 => self.write_as(batches, path, |value| value as u32),
            Dtype::Int32 => self.write_as(batches, path, |value| value as i32),
            Dtype::Float32 => self.write_as(batches, path, |value| value as f32),
            Dtype::Float64 => self.write_as(batches, path, |value| value),
        }
    }

    fn write_as<T: GdalType + Copy>(&self, batches: Batches, path: &Path, narrow: impl Fn(f64) -> T) -> Result<()> {
        let mut file = self.create(path).map_err(write_failed)?;
        let mut store =
            |tile: Result<Tile, PaintError>| self.store(tile.map_err(|error| self.explain(error))?, &mut file, &narrow);
        let mut tiles = Tiles::new(self.bands.len(), self.reduce, path);
        let (mut furthest_row, mut outside) = (0, 0);
        for batch in block_on_stream(batches) {
            let batch = batch?;
            let (bands, place) = batch.columns().split_at(self.bands.len());
            let (rows, cols) = (place[0].as_primitive::<Int64Type>(), place[1].as_primitive::<Int64Type>());
            let cells = rows.iter().zip(cols).map(|(row, col)| Some((self.file_row(row?), col?)));
            tiles.add(cells, &bands.iter().map(AsArray::as_primitive::<Float64Type>).collect_vec())?;
            outside += place[0].null_count() as u64;
            if let Some(lag) = self.lag {
                furthest_row = rows.values().last().map_or(furthest_row, |&last| last.max(furthest_row));
                let done = (furthest_row - lag).max(0);
                let file_rows = if self.sheet.is_rect { self.sheet.height() - done..i64::MAX } else { 0..done };
                tiles.take_rows(file_rows).take(TILES_AT_ONCE).try_for_each(&mut store)?;
            }
        }
        tiles.take_rows(0..i64::MAX).try_for_each(&mut store)?;
        if outside > 0 {
            tracing::warn!("{}: left out {} outside the grid", self.label, counted(outside, "row"));
        }
        file.finish().map_err(write_failed)
    }

    fn create<T: GdalType + Copy>(&self, path: &Path) -> Result<GeoTiffWriter<T>, WriteError> {
        let (frame, height) = (&self.sheet.frame, self.sheet.height());
        let mut geotransform = frame.grid.geotransform();
        if self.sheet.is_rect {
            geotransform[3] = frame.grid.y.coordinate(height as f64);
            geotransform[5] = -geotransform[5];
        }
        let compress = format!("COMPRESS={:?}", self.compress).to_uppercase();
        let threads = format!("NUM_THREADS={}", cpu::threads());
        let mut options = [&OPTIONS[..], &[&compress, &threads]].concat();
        if matches!(self.dtype, Dtype::Int8) {
            options.push("PIXELTYPE=SIGNEDBYTE");
        }
        let header = GeoTiff {
            size: (self.sheet.width() as usize, height as usize),
            bands: self.bands.len(),
            geotransform,
            crs: Some(frame.crs.clone().unwrap_or_default()),
            nodata: Some(self.nodata),
            options: &options,
        };
        let mut file = header.create(path)?;
        self.bands.iter().zip(1..).try_for_each(|(name, band)| file.describe(band, name))?;
        Ok(file)
    }

    fn store<T: GdalType + Copy>(
        &self,
        tile: Tile,
        file: &mut GeoTiffWriter<T>,
        narrow: impl Fn(f64) -> T,
    ) -> Result<()> {
        if self.monitor.is_stopped() {
            return Err(Error::Other("the run has stopped".into()));
        }
        for (index, (name, values)) in self.bands.iter().zip(tile.bands).enumerate() {
            if let Some(value) = values.iter().find(|value| !value.is_nan() && self.dtype.fit(**value).is_none()) {
                return Err(Error::Other(format!("the value {value} of `{name}` does not fit {}", self.dtype)));
            }
            let stored = |value: f64| if value.is_nan() { self.nodata } else { self.dtype.fit(value).unwrap_or(value) };
            let pixels = values.into_iter().map(stored).map(&narrow).collect();
            file.write_tile(index + 1, tile.across_and_down, pixels).map_err(write_failed)?;
        }
        Ok(())
    }

    /// A rect's rows count from the south, and a file's from the north. The mapping is its own inverse.
    fn file_row(&self, row: i64) -> i64 {
        if self.sheet.is_rect { self.sheet.height() - 1 - row } else { row }
    }

    fn explain(&self, error: PaintError) -> Error {
        match error {
            PaintError::Spill(cause) => cause.into(),
            PaintError::SharedCell { row, col } => Error::Other(format!(
                "several rows share the cell at row {}, col {col}; set `reduce` to first, last, min, max, sum, mean or \
                 count",
                self.file_row(row)
            )),
        }
    }
}

fn write_failed(error: WriteError) -> Error {
    Error::Output(error.into())
}
