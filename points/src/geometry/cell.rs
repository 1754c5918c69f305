//! A point's H3 cell at any resolution, from its cell at the finest.
//!
//! A cell's descendants do not fill it exactly, so the ancestor is the wrong cell for about one point in fifteen.
//! But the digits below the ancestor are steps on a flat lattice, and their sum is where the point lies from the
//! ancestor's centre. That says whether it is in the ancestor or in which neighbour, with no trigonometry. Only a
//! point too near an edge to tell is projected again.

use std::sync::LazyLock;

use h3o::{CellIndex, DirectedEdgeIndex, LatLng, Resolution};

const FINEST: u32 = 15;
const DIGIT_BITS: u32 = 3;
const RESOLUTION_SHIFT: u32 = 52;
/// Where a directed edge keeps its direction. A cell has zeros there.
const DIRECTION_SHIFT: u32 = 56;
/// Added to a cell's bits, it gives the mode of a directed edge.
const CELL_TO_EDGE: u64 = 1 << 59;

/// This many digits are looked up at once, which settles 98% of points.
const TABLE_DIGITS: u32 = 5;
/// The direction that no digit has.
const UNSURE: u8 = 7;

const HALF_ROOT_3: f64 = 0.866_025_403_784_438_6;
/// The step that each digit stands for, where neighbouring centres are 1 apart.
const STEPS: [[f64; 2]; 7] = [
    [0.0, 0.0],
    [-0.5, -HALF_ROOT_3],
    [-0.5, HALF_ROOT_3],
    [-1.0, 0.0],
    [1.0, 0.0],
    [0.5, -HALF_ROOT_3],
    [0.5, HALF_ROOT_3],
];
/// No point of a cell's descendants is farther from its centre: the sum of 7^(-n/2), and a little.
const REACH: f64 = 0.61;

/// The directions that the next digits give, below an even and an odd resolution.
static TABLES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let entries = 0..1 << (DIGIT_BITS * TABLE_DIGITS);
    [0, 1].map(|resolution| entries.clone().map(|digits| direction(resolution, digits, TABLE_DIGITS)).collect())
});

/// The cell of a point whose coordinates are finite.
pub fn at(longitude: f64, latitude: f64, resolution: Resolution) -> u64 {
    LatLng::new(latitude, longitude).map_or(0, |point| point.to_cell(resolution).into())
}

/// An arc that is longer than any from a cell's centre to its corners.
pub fn radius_radians(resolution: Resolution) -> f64 {
    0.23 / 7f64.sqrt().powi(u8::from(resolution).into())
}

/// Finds cells at one resolution. A cell is first named by an *address*: an ancestor and a direction from it.
pub struct Locator {
    resolution: Resolution,
    /// The digits below the resolution.
    digits: u32,
    table: &'static [u8],
}

impl Locator {
    pub fn new(resolution: Resolution) -> Self {
        let digits = FINEST - u32::from(u8::from(resolution));
        let table = if digits >= TABLE_DIGITS { &TABLES[usize::from(resolution) % 2][..] } else { &[] };
        Self { resolution, digits, table }
    }

    /// The address of a point, given its finest cell and, if need be, its longitude and latitude.
    #[inline]
    pub fn address(&self, finest: u64, coordinates: impl FnOnce() -> [f64; 2]) -> u64 {
        let below = (1 << (DIGIT_BITS * self.digits)) - 1;
        let ancestor = finest.wrapping_sub(u64::from(self.digits) << RESOLUTION_SHIFT) | below;
        let next_digits = (finest & below) >> (DIGIT_BITS * self.digits.saturating_sub(TABLE_DIGITS));
        let mut toward = self.table.get(next_digits as usize).copied().unwrap_or(UNSURE);
        if toward == UNSURE {
            toward = direction(FINEST - self.digits, finest & below, self.digits);
        }
        // Only a cell whose own digits are all zero can be a pentagon, where the lattice has a gap.
        let is_central = finest & ((1 << (DIGIT_BITS * FINEST)) - 1) & !below == 0;
        if toward == UNSURE || (is_central && toward != 0 && is_pentagon(ancestor)) {
            let [longitude, latitude] = coordinates();
            return at(longitude, latitude, self.resolution);
        }
        ancestor | u64::from(toward) << DIRECTION_SHIFT
    }

    /// The cell at an address.
    pub fn cell(address: u64) -> Option<CellIndex> {
        match address >> DIRECTION_SHIFT & 7 {
            0 => CellIndex::try_from(address).ok(),
            _ => DirectedEdgeIndex::try_from(address.wrapping_add(CELL_TO_EDGE)).ok().map(|edge| edge.destination()),
        }
    }
}

fn is_pentagon(cell: u64) -> bool {
    CellIndex::try_from(cell).is_ok_and(CellIndex::is_pentagon)
}

/// Which neighbour of a cell holds all of the descendant that `count` digits lead to. 0 is the cell itself.
fn direction(resolution: u32, digits: u64, count: u32) -> u8 {
    if count == 0 {
        return 0;
    }
    let times = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a * c - b * d, a * d + b * c];
    let (mut offset, mut unit, mut doubt) = ([0.0, 0.0], [1.0, 0.0], REACH);
    for depth in 1..=count {
        // Each lattice is √7 times finer than the last, and turned 19° one way or the other.
        let turn = if (resolution + depth) % 2 == 1 { HALF_ROOT_3 } else { -HALF_ROOT_3 };
        unit = times(unit, [2.5 / 7.0, turn / 7.0]);
        doubt *= 7f64.sqrt().recip();
        let Some(&step) = STEPS.get((digits >> (DIGIT_BITS * (count - depth)) & 7) as usize) else { return UNSURE };
        let [x, y] = times(unit, step);
        offset = [offset[0] + x, offset[1] + y];
    }
    let holds = |centre: &[f64; 2]| {
        let (x, y) = ((offset[0] - centre[0]).abs(), (offset[1] - centre[1]).abs());
        x.max(0.5 * x + HALF_ROOT_3 * y) + doubt < 0.5
    };
    STEPS.iter().position(holds).map_or(UNSURE, |digit| digit as u8)
}
