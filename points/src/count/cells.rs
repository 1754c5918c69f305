//! Totals by H3 cell.

use datafusion::common::HashMap;
use h3o::{CellIndex, LatLng, Resolution};
use quadrat_engine::{Result, refuse};

use super::scan::Scan;
use super::{Filter, Rows, Totals};
use crate::geometry::cell::{self, Locator};
use crate::geometry::curve;
use crate::store::Piece;
use crate::store::manifest::Bins;
use crate::{Grid, Index, MAX_LATITUDE, Tile, outline};

/// The most cells in one tile.
pub const MAX_CELLS: usize = 1 << 20;

/// Which cells belong to a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// Those whose centre is in it, so that each is in one tile.
    Centre,
    /// Those that cover any of it.
    Touch,
}

impl Membership {
    fn holds(self, cell: CellIndex, tile: Tile) -> bool {
        if self == Self::Touch {
            return !outline(cell, tile, 0.0).is_empty();
        }
        let centre = LatLng::from(cell);
        let position = curve::project(centre.lng(), centre.lat()).map(|at| at.unbounded_shr(32 - tile.zoom));
        centre.lat().abs() <= MAX_LATITUDE && position == tile.position
    }
}

impl Index {
    /// The cells of a Mercator tile that are not empty, each with the total of all its rows, in the tile or not.
    ///
    /// # Errors
    /// If there are over [`MAX_CELLS`], the filter fails on a value, or a file cannot be read.
    pub async fn cells(
        &self,
        tile: Tile,
        resolution: Resolution,
        membership: Membership,
        filter: Filter,
    ) -> Result<Vec<(CellIndex, u64)>> {
        if tile.grid != Grid::Mercator {
            refuse!("H3 cells are served in Mercator tiles only");
        }
        let radius = cell::radius_radians(resolution);
        let reach = if membership == Membership::Touch { 2.0 * radius } else { radius };
        let scan = Scan {
            table: if filter.keeps_all() { self.overview(Bins::Cells(resolution.into())) } else { &self.rows }.clone(),
            runs: tile.area().padded(reach).runs(),
            predicate: filter.into_predicate(),
            pieces: vec![Piece::Cells, Piece::Longitudes, Piece::Latitudes],
        };
        // A cell with a point this far inside the tile is its own, and needs no geometry worked out.
        let interior = tile.area().padded(-radius);
        let is_wanted = move |cell, [longitude, latitude]: [f64; 2]| {
            interior.holds(longitude, latitude) || membership.holds(cell, tile)
        };
        let parts = scan.map(move |rows| add_up(rows, resolution, is_wanted));
        let Some(totals) = Totals::gather(parts, MAX_CELLS).await? else {
            refuse!("This tile has more than {MAX_CELLS} cells at res {resolution}; lower res, zoom in, or filter");
        };
        Ok(totals
            .entries()
            .iter()
            .filter_map(|&(cell, total)| Some((CellIndex::try_from(cell).ok()?, total)))
            .collect())
    }
}

/// Totals by cell. `is_wanted` is given a cell, and the coordinates of a point in it.
pub fn add_up(rows: &Rows, resolution: Resolution, is_wanted: impl Fn(CellIndex, [f64; 2]) -> bool) -> Totals {
    let (locator, mut by_address) = (Locator::new(resolution), HashMap::<u64, (u64, u32)>::default());
    let address_of = |row| locator.address(rows.cells[row as usize], || rows.coordinates(row));
    rows.for_each_stretch(address_of, |address, stretch| {
        by_address.entry(address).or_insert((0, stretch[0])).0 += rows.weigh(stretch);
    });
    let mut found: Vec<_> = by_address
        .into_iter()
        .filter_map(|(address, (total, row))| Some((Locator::cell(address)?, total, row)))
        .collect();
    found.sort_unstable_by_key(|(cell, ..)| u64::from(*cell));
    let mut totals = Totals::default();
    for parts in found.chunk_by(|a, b| a.0 == b.0) {
        let (cell, _, row) = parts[0];
        if is_wanted(cell, rows.coordinates(row)) {
            totals.add(cell.into(), parts.iter().map(|(_, total, _)| total).sum());
        }
    }
    totals
}
