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

/// Below an even and an odd resolution.
static LATTICES: LazyLock<[Lattice; 2]> = LazyLock::new(|| [0, 1].map(Lattice::below));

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
    lattice: &'static Lattice,
}

impl Locator {
    pub fn new(resolution: Resolution) -> Self {
        let digits = FINEST - u32::from(u8::from(resolution));
        Self { resolution, digits, lattice: &LATTICES[usize::from(resolution) % 2] }
    }

    /// A cell's ancestor, and the digits below that.
    #[inline]
    fn split(&self, finest: u64) -> (u64, u64) {
        let below = (1 << (DIGIT_BITS * self.digits)) - 1;
        (finest.wrapping_sub(u64::from(self.digits) << RESOLUTION_SHIFT) | below, finest & below)
    }

    /// The addresses of some rows, given every row's finest cell and a way to its longitude and latitude.
    pub fn addresses(&self, rows: &[u32], finest: &[u64], coordinates: impl Fn(u32) -> [f64; 2]) -> Vec<u64> {
        let mut addresses: Vec<_> = rows.iter().map(|&row| finest[row as usize]).collect();
        // Apart from the look-up, more of those reads are in flight at once.
        addresses.iter_mut().for_each(|address| *address = self.guess(*address));
        for (address, &row) in addresses.iter_mut().zip(rows) {
            if direction_of(*address) == UNSURE {
                *address = self.settle(finest[row as usize], || coordinates(row));
            }
        }
        addresses
    }

    /// The address of a point from its finest cell, by one look-up and no branch. It may be unsure.
    #[inline]
    fn guess(&self, finest: u64) -> u64 {
        let (ancestor, digits) = self.split(finest);
        let toward = self.lattice.table[(digits >> (DIGIT_BITS * self.digits.saturating_sub(TABLE_DIGITS))) as usize];
        // Only a cell whose own digits are all zero can be a pentagon, where the lattice has a gap.
        let is_central = finest & ((1 << (DIGIT_BITS * FINEST)) - 1) == digits;
        let is_unsure = (self.digits < TABLE_DIGITS) | (is_central & (toward != 0));
        ancestor | u64::from(toward | (UNSURE * u8::from(is_unsure))) << DIRECTION_SHIFT
    }

    /// The address of any point, from all its digits or, if need be, its longitude and latitude.
    fn settle(&self, finest: u64, coordinates: impl FnOnce() -> [f64; 2]) -> u64 {
        let (ancestor, digits) = self.split(finest);
        match self.lattice.direction(digits, self.digits) {
            0 => ancestor,
            toward if toward != UNSURE && !is_pentagon(ancestor) => ancestor | u64::from(toward) << DIRECTION_SHIFT,
            _ => {
                let [longitude, latitude] = coordinates();
                at(longitude, latitude, self.resolution)
            }
        }
    }

    /// The cell at an address.
    pub fn cell(address: u64) -> u64 {
        if direction_of(address) == 0 {
            return address;
        }
        DirectedEdgeIndex::try_from(address.wrapping_add(CELL_TO_EDGE)).map_or(0, |edge| edge.destination().into())
    }
}

#[inline]
fn direction_of(address: u64) -> u8 {
    (address >> DIRECTION_SHIFT & 7) as u8
}

fn is_pentagon(cell: u64) -> bool {
    CellIndex::try_from(cell).is_ok_and(CellIndex::is_pentagon)
}

/// The ever finer lattices below a cell.
struct Lattice {
    /// At each depth, the step that each digit stands for, and how far a point may be from where the steps end.
    depths: Vec<([[f64; 2]; 8], f64)>,
    /// The direction that each run of the first few digits gives.
    table: Vec<u8>,
}

impl Lattice {
    fn below(resolution: u32) -> Self {
        let times = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a * c - b * d, a * d + b * c];
        let mut unit = [1.0, 0.0];
        let depth = |depth: u32| {
            // Each lattice is √7 times finer than the last, and turned 19° one way or the other.
            let turn = if (resolution + depth) % 2 == 1 { HALF_ROOT_3 } else { -HALF_ROOT_3 };
            unit = times(unit, [2.5 / 7.0, turn / 7.0]);
            (std::array::from_fn(|digit| times(unit, STEPS[digit % 7])), REACH * unit[0].hypot(unit[1]))
        };
        let lattice = Self { depths: (1..=FINEST).map(depth).collect(), table: Vec::new() };
        let table = (0..1 << (DIGIT_BITS * TABLE_DIGITS)).map(|digits| lattice.direction(digits, TABLE_DIGITS));
        Self { table: table.collect(), ..lattice }
    }

    /// Which neighbour of the cell holds all of the descendant that `count` digits lead to. 0 is the cell itself.
    fn direction(&self, digits: u64, count: u32) -> u8 {
        let Some((_, doubt)) = self.depths[..count as usize].last() else { return 0 };
        let steps = self
            .depths
            .iter()
            .zip((0..count).rev())
            .map(|((steps, _), place)| steps[(digits >> (DIGIT_BITS * place) & 7) as usize]);
        let offset = steps.fold([0.0, 0.0], |[x, y], [across, up]| [x + across, y + up]);
        let holds = |centre: &[f64; 2]| {
            let (x, y) = ((offset[0] - centre[0]).abs(), (offset[1] - centre[1]).abs());
            x.max(0.5 * x + HALF_ROOT_3 * y) + doubt < 0.5
        };
        STEPS.iter().position(holds).map_or(UNSURE, |digit| digit as u8)
    }
}
