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
        let parts = scan.map(move |rows| {
            let found = add_up(rows, resolution);
            let is_inside = |&(.., row): &(_, _, u32)| interior.holds(rows.coordinates(row));
            let are_inside: Vec<_> = found.iter().map(is_inside).collect();
            let own = found
                .iter()
                .zip(are_inside)
                .filter(|((cell, ..), is_inside)| *is_inside || membership.holds(*cell, tile));
            own.map(|(&(cell, total, _), _)| (cell.into(), total)).collect()
        });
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

/// Each cell in order, with its total and one of its rows.
pub fn add_up(rows: &Rows, resolution: Resolution) -> Vec<(CellIndex, u64, u32)> {
    let (locator, positions) = (Locator::new(resolution), rows.selected.positions());
    let mut addresses: Vec<_> = positions.iter().map(|&row| rows.cells[row as usize]).collect();
    // Apart from the look-up, more of those reads are in flight at once.
    addresses.iter_mut().for_each(|finest| *finest = locator.guess(*finest));
    for (address, &row) in addresses.iter_mut().zip(&positions).filter(|(address, _)| Locator::is_unsure(**address)) {
        *address = locator.settle(rows.cells[row as usize], || rows.coordinates(row));
    }
    let stretches = rows.stretches(&positions, addresses);
    let mut by_address =
        HashMap::<u64, (u64, u32)>::with_capacity_and_hasher(stretches.len().min(1 << 12), Default::default());
    for stretch in stretches {
        by_address.entry(stretch.bin).or_insert((0, stretch.row)).0 += stretch.total;
    }
    let resolved =
        by_address.into_iter().filter_map(|(address, (total, row))| Some((Locator::cell(address)?, total, row)));
    let mut found: Vec<_> = resolved.collect();
    found.sort_unstable_by_key(|(cell, ..)| u64::from(*cell));
    found.dedup_by(|(cell, more, _), (kept, total, _)| {
        *total += if cell == kept { *more } else { 0 };
        cell == kept
    });
    found
}
