//! What plan, shard and reduce need of a table: its parts, and what makes every part of a job plan alike.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use futures::stream::BoxStream;
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::{Rect, Tiling};
use quadrat_raster::scan::{AlignedSource, Shard, Windows};
use quadrat_raster::source::Tile;
use quadrat_raster::zone::Zone;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::RasterTable;
use crate::Result;

/// What a table learns from its tiles. A shard sees only some of them, and a reduce none, so both are told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The stored type of each source.
    types: Vec<String>,
    /// The sizes of a tile and of a window, across and then down.
    windows: [[i32; 2]; 2],
}

impl Layout {
    pub(super) fn stored_type(&self, source: usize) -> Result<Option<DataType>> {
        Ok(self.types.get(source).map(|name| name.parse()).transpose()?)
    }

    pub(super) fn windows(&self) -> Windows {
        let [columns, rows] = self.windows.map(|[tile, block]| Tiling { tile, block });
        Windows { columns, rows }
    }
}

/// The part of a job that a table is opened for. By default it is the whole.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub layout: Option<&'a Layout>,
    pub bounds: Option<Rect>,
}

/// Rectangles that hold every pixel of each zone, by zone.
pub fn footprints(zones: &[Zone], frame: &Frame, bounds: Option<Rect>) -> Vec<(u32, Rect)> {
    let of_zone = |(index, zone): (usize, &Zone)| {
        zone.footprint(frame)
            .into_iter()
            .filter_map(move |rect| Some((index as u32, rect.intersection(bounds.unwrap_or(rect))?)))
    };
    zones.par_iter().enumerate().with_min_len(1024).flat_map_iter(of_zone).collect()
}

impl RasterTable {
    pub(crate) fn layout(&self) -> Layout {
        let types = self.0.sources.iter().map(|aligned| aligned.source.data_type.to_string()).collect();
        Layout {
            types,
            windows: [self.0.windows.columns, self.0.windows.rows].map(|tiling| [tiling.tile, tiling.block]),
        }
    }

    /// The zones in the grid's CRS.
    pub(crate) fn zones(&self) -> &[Zone] {
        &self.0.zones
    }

    /// At most how many windows the scan reads.
    pub(crate) fn window_count(&self) -> usize {
        let footprints = footprints(&self.0.zones, &self.0.frame, None);
        self.0
            .windows
            .count(footprints.iter().map(|(_, rect)| *rect).filter(|&rect| self.tiles_under(rect).next().is_some()))
    }

    pub(crate) fn shards(&self, most_windows: usize) -> Vec<Shard> {
        let footprints = footprints(&self.0.zones, &self.0.frame, None);
        self.0.windows.shards(&footprints, most_windows, |rect| self.tiles_under(rect).next().is_some())
    }

    /// The version of each tile that some zones may read within `bounds`, by address.
    pub(crate) fn tile_versions<'a>(
        &self,
        zones: impl Iterator<Item = &'a Zone>,
        bounds: Rect,
    ) -> BTreeMap<&str, String> {
        let mut versions = BTreeMap::new();
        let rects = zones.flat_map(|zone| zone.footprint(&self.0.frame)).filter_map(|rect| rect.intersection(bounds));
        for tile in rects.flat_map(|rect| self.tiles_under(rect)) {
            versions
                .entry(&*tile.name)
                .or_insert_with(|| tile.image.as_ref().map_or("unreadable".into(), |image| image.version()));
        }
        versions
    }

    fn tiles_under(&self, rect: Rect) -> impl Iterator<Item = &Tile> {
        self.0.sources.iter().flat_map(move |AlignedSource { source, alignment }| {
            alignment
                .footprint(&self.0.frame, rect)
                .into_iter()
                .flat_map(|rect| source.tiles_in(rect).map(AsRef::as_ref))
        })
    }

    /// Makes the next scan give these batches instead of reading pixels.
    pub(crate) fn replay(&self, batches: BoxStream<'static, datafusion::common::Result<RecordBatch>>) {
        *self.0.replay.lock().unwrap_or_else(PoisonError::into_inner) = Some(batches);
    }
}
