//! Finds the H3 cells of points that come in runs of neighbours, as pixels do.
//!
//! Finding a cell costs a hundred times more than decoding a pixel. A cell's sides are arcs of great circles, so a
//! point that is inside them all is in the cell, and so is any point nearer to it than the nearest side. Only points
//! that pass neither test go to h3o.

use h3o::{CellIndex, LatLng, Resolution};
use itertools::Itertools;

/// A point this near a side, about 6 mm, is left to h3o, so that rounding cannot make the two differ.
const MARGIN_RADIANS: f64 = 1e-9;
/// An outline costs as much as finding a cell this many times, so a cell gets one after so many points in a row.
const POINTS_PER_OUTLINE: u32 = 4;
/// The next row of a window passes through the same cells as this one.
const MAX_OUTLINES: usize = 48;

type Vector = [f64; 3];

struct Outline {
    cell: CellIndex,
    /// For each side, the unit normal of its plane that points into the cell.
    normals: Vec<Vector>,
}

#[derive(Default)]
pub struct Locator {
    /// The latest last.
    outlines: Vec<Outline>,
    /// A cell, a position in it, and the degrees around that position that are in it too.
    known: Option<(CellIndex, [f64; 2], f64)>,
    /// The cell that h3o gave last, and how many times in a row.
    streak: Option<(CellIndex, u32)>,
}

impl Locator {
    /// The cell of a position in degrees, if it is on Earth.
    #[inline]
    pub fn cell(&mut self, latitude: f64, longitude: f64, resolution: Resolution) -> Option<CellIndex> {
        match self.known {
            _ if latitude.abs() > 90.0 => None,
            // The sum is never less than the distance on the sphere.
            Some((cell, [y, x], reach))
                if (latitude - y).abs() + (longitude - x).abs() < reach && cell.resolution() == resolution =>
            {
                Some(cell)
            }
            _ => Some(self.search(LatLng::new(latitude, longitude).ok()?, [latitude, longitude], resolution)),
        }
    }

    fn search(&mut self, point: LatLng, degrees: [f64; 2], resolution: Resolution) -> CellIndex {
        if !self.outlines.is_empty() {
            let at = vector(point);
            let mut outlines = self.outlines.iter().rev().filter(|outline| outline.cell.resolution() == resolution);
            if let Some((cell, clearance)) = outlines.find_map(|outline| Some((outline.cell, outline.clearance(at)?))) {
                self.known = Some((cell, degrees, clearance.to_degrees()));
                return cell;
            }
        }
        let cell = point.to_cell(resolution);
        let count = 1 + self.streak.filter(|(last, _)| *last == cell).map_or(0, |(_, count)| count);
        self.streak = Some((cell, count));
        if count == POINTS_PER_OUTLINE {
            self.outlines.drain(..self.outlines.len().saturating_sub(MAX_OUTLINES - 1));
            self.outlines.push(Outline::new(cell));
        }
        cell
    }
}

impl Outline {
    fn new(cell: CellIndex) -> Self {
        let corners = cell.boundary().iter().copied().map(vector).collect_vec();
        // Corners run anticlockwise. Crossing with the short side instead of its far end keeps a small cell's digits.
        let normal = |(a, b): (&Vector, &Vector)| {
            let [x, y, z] = [0, 1, 2].map(|axis| b[axis] - a[axis]);
            let normal = [a[1] * z - a[2] * y, a[2] * x - a[0] * z, a[0] * y - a[1] * x];
            normal.map(|part| part / dot(normal, normal).sqrt())
        };
        Self { cell, normals: corners.iter().circular_tuple_windows().map(normal).collect() }
    }

    /// No more than the radians from a point to the nearest side, if it is safely inside.
    fn clearance(&self, point: Vector) -> Option<f64> {
        self.normals.iter().try_fold(f64::MAX, |least, &normal| {
            let distance = dot(normal, point) - MARGIN_RADIANS;
            (distance > 0.0).then(|| least.min(distance))
        })
    }
}

fn vector(point: LatLng) -> Vector {
    let ((sin_y, cos_y), (sin_x, cos_x)) = (point.lat_radians().sin_cos(), point.lng_radians().sin_cos());
    [cos_y * cos_x, cos_y * sin_x, sin_y]
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
