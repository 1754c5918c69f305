//! The ways to divide the world for counting.

use serde::{Deserialize, Serialize};

use super::Grid;

/// The level of the smallest tile at zoom 0.
const FIRST_LEVEL: u32 = 8;
/// Finer pixels and cells hold few rows each, and so do the tiles that ask for them.
const LAST_COARSE_LEVEL: u32 = 14;
const LAST_COARSE_RESOLUTION: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bins {
    /// The pixels of a grid that has been halved this many times.
    Pixels(Grid, u32),
    /// The H3 cells of a resolution.
    Cells(u8),
}

impl Bins {
    /// Whether each of `other` is a union of these.
    pub fn make_up(self, other: Self) -> bool {
        match (self, other) {
            (Self::Pixels(grid, level), Self::Pixels(wanted, coarser)) => grid == wanted && coarser <= level,
            _ => self == other,
        }
    }

    /// Whether they are so large that it pays to remember which one each row is in.
    pub fn are_coarse(self) -> bool {
        match self {
            Self::Pixels(_, level) => level <= LAST_COARSE_LEVEL,
            Self::Cells(resolution) => resolution <= LAST_COARSE_RESOLUTION,
        }
    }

    /// All the coarse ones of Mercator tiles.
    pub fn usual() -> impl Iterator<Item = Self> {
        let pixels = (FIRST_LEVEL..=LAST_COARSE_LEVEL).map(|level| Self::Pixels(Grid::Mercator, level));
        pixels.chain((0..=LAST_COARSE_RESOLUTION).map(Self::Cells))
    }
}
