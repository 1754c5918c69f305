//! Totals by H3 cell.

use h3o::{CellIndex, LatLng, Resolution};
use quadrat_engine::{Result, refuse};

use super::scan::Scan;
use super::{Filter, Totals};
use crate::geometry::{Bins, cell, curve};
use crate::rows::{BinTotal, Rows};
use crate::store::Piece;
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
    fn holds(self, cell: u64, tile: Tile) -> bool {
        let Ok(cell) = CellIndex::try_from(cell) else { return false };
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
        let bins = Bins::Cells(resolution.into());
        let scan =
            Scan::new(self.table_for(bins, &filter), tile.area().padded(reach).runs(), filter, Piece::for_bins(bins));
        // A cell with a point this far inside the tile is its own, and needs no geometry worked out.
        let [north_west, south_east] = tile.area().padded(-radius).corners();
        let is_interior =
            move |at: [u32; 2]| (0..2).all(|axis| north_west[axis] < at[axis] && at[axis] < south_east[axis]);
        let parts = scan.map(move |chunk, selected| {
            let (keys, weights) = (chunk.keys()?, chunk.weights()?);
            let is_all_interior = curve::square_around(chunk.bounds).into_iter().all(is_interior);
            let is_own = |cell: &BinTotal| {
                is_all_interior
                    || is_interior(curve::position(keys[cell.row as usize]))
                    || membership.holds(cell.bin, tile)
            };
            Ok(chunk.binning(bins, &selected)?.totals(&selected, &weights).filter(is_own).collect())
        });
        let Some(totals) = Totals::gather(parts, MAX_CELLS).await? else {
            refuse!("This tile has more than {MAX_CELLS} cells at res {resolution}; lower res, zoom in, or filter");
        };
        let named = |&(cell, total): &(u64, u64)| Some((CellIndex::try_from(cell).ok()?, total));
        Ok(totals.entries().iter().filter_map(named).collect())
    }
}
