//! Totals by H3 cell.

use h3o::{CellIndex, LatLng, Resolution};
use itertools::Itertools;
use quadrat_engine::{Result, refuse};

use super::scan::Scan;
use super::{Filter, Totals};
use crate::geometry::curve::{self, Rectangle};
use crate::geometry::{Bins, cell};
use crate::rows::{BinTotal, Rows};
use crate::store::{Chunk, Piece};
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

/// Decides which cells are a tile's. Any one point of a cell settles most, with no geometry worked out.
struct Boundary {
    tile: Tile,
    membership: Membership,
    /// A cell with a point strictly inside this is the tile's.
    interior: Rectangle,
    /// A cell with a point outside these is not.
    surroundings: Vec<Rectangle>,
}

impl Boundary {
    fn new(tile: Tile, resolution: Resolution, membership: Membership) -> Self {
        let radius = cell::radius_radians(resolution);
        let reach = if membership == Membership::Touch { 2.0 * radius } else { radius };
        let (interior, surroundings) = (tile.area().padded(-radius).corners(), tile.area().padded(reach).rectangles());
        Self { tile, membership, interior, surroundings }
    }

    fn is_interior(&self, at: [u32; 2]) -> bool {
        let [first, last] = self.interior;
        (0..2).all(|axis| first[axis] < at[axis] && at[axis] < last[axis])
    }

    fn is_near(&self, at: [u32; 2]) -> bool {
        self.surroundings.iter().any(|[first, last]| (0..2).all(|axis| (first[axis]..=last[axis]).contains(&at[axis])))
    }

    fn holds(&self, cell: u64) -> bool {
        let Ok(cell) = CellIndex::try_from(cell) else { return false };
        if self.membership == Membership::Touch {
            return !outline(cell, self.tile, 0.0).is_empty();
        }
        let centre = LatLng::from(cell);
        let position = curve::project(centre.lng(), centre.lat()).map(|at| at.unbounded_shr(32 - self.tile.zoom));
        centre.lat().abs() <= MAX_LATITUDE && position == self.tile.position
    }

    /// The tile's own, of some cells of a chunk.
    fn own(&self, chunk: &Chunk, cells: impl Iterator<Item = BinTotal>) -> Result<Totals> {
        if curve::square_around(chunk.bounds).into_iter().all(|corner| self.is_interior(corner)) {
            return Ok(cells.collect());
        }
        let (cells, keys) = (cells.collect_vec(), chunk.keys()?);
        // Apart from the tests, more of these reads are in flight at once.
        let examples = cells.iter().map(|cell| keys[cell.row as usize]).collect_vec();
        let placed = cells.into_iter().zip(examples.into_iter().map(curve::position));
        let own = placed.filter(|&(ref cell, at)| self.is_interior(at) || (self.is_near(at) && self.holds(cell.bin)));
        Ok(own.map(|(cell, _)| cell).collect())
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
        let (boundary, bins) = (Boundary::new(tile, resolution, membership), Bins::Cells(resolution.into()));
        let runs = curve::cover(&boundary.surroundings);
        let scan = Scan::new(self.table_for(bins, &filter), runs, filter, Piece::for_bins(bins));
        let parts = scan.map(move |chunk, selected| {
            boundary.own(chunk, chunk.binning(bins, &selected)?.totals(&selected, &chunk.weights()?))
        });
        let Some(totals) = Totals::gather(parts, MAX_CELLS).await? else {
            refuse!("This tile has more than {MAX_CELLS} cells at res {resolution}; lower res, zoom in, or filter");
        };
        let named = |&(cell, total): &(u64, u64)| Some((CellIndex::try_from(cell).ok()?, total));
        Ok(totals.entries().iter().filter_map(named).collect())
    }
}
