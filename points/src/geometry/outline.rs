//! An H3 cell's polygon in a Mercator tile.

use h3o::{CellIndex, LatLng};
use itertools::Itertools;

use super::{Tile, curve};

/// A polygon's corners, in tile widths from the tile's top left.
pub type Ring = Vec<[f64; 2]>;

/// An edge is an arc of a great circle. It is drawn as a straight line only if it is this short, in tile widths.
const LONGEST_EDGE: f64 = 1.0 / 8.0;
/// Mercator never reaches the poles, so lines stop here, well outside the map.
const POLAR_LATITUDE: f64 = 89.0;

/// The parts of a cell that are within `buffer` tile widths of a tile. The antimeridian may cut it in two.
pub fn outline(cell: CellIndex, tile: Tile, buffer: f64) -> Vec<Ring> {
    let (world, [column, row]) = (f64::from(1 << tile.zoom), tile.position.map(f64::from));
    let place = |point: LatLng| {
        let latitude = point.lat().clamp(-POLAR_LATITUDE, POLAR_LATITUDE);
        [curve::across(point.lng()) * world - column, curve::down(latitude) * world - row]
    };
    let beside = |[x, y]: [f64; 2], near: f64| [x - ((x - near) / world).round() * world, y];

    let boundary = cell.boundary();
    let (mut from, mut ring) = (boundary[0], vec![beside(place(boundary[0]), 0.5)]);
    let mut ahead = [boundary[0]].into_iter().chain(boundary[1..].iter().rev().copied()).collect_vec();
    while let Some(&to) = ahead.last() {
        let start = ring[ring.len() - 1];
        let end = beside(place(to), start[0]);
        let length = (end[0] - start[0]).hypot(end[1] - start[1]);
        let [x, y] = beside(start, 0.5);
        let is_near = (x - 0.5).abs().max((y - 0.5).abs()) < 1.0 + 2.0 * length;
        if length > LONGEST_EDGE && is_near && ahead.len() < 64 {
            ahead.push(halfway(from, to));
        } else {
            ring.push(end);
            from = ahead.pop().unwrap_or(to);
        }
    }
    // A ring that ends a world away from its start has gone around a pole, and is closed over that.
    let (start, end) = (ring[0], ring[ring.len() - 1]);
    if (end[0] - start[0]).abs() > world / 2.0 {
        let pole = curve::down(POLAR_LATITUDE.copysign(from.lat())) * world - row;
        ring.extend([[end[0], pole], [start[0], pole]]);
    } else {
        ring.pop();
    }
    let (west, east) = ring.iter().fold((f64::MAX, f64::MIN), |(west, east), [x, _]| (west.min(*x), east.max(*x)));
    let turns = [-world, 0.0, world].into_iter().filter(|turn| west + turn < 1.0 + buffer && east + turn > -buffer);
    let copies = turns.map(|turn| clip(ring.iter().map(|[x, y]| [x + turn, *y]).collect(), buffer));
    copies.filter(|ring| ring.len() >= 3).collect()
}

fn halfway(a: LatLng, b: LatLng) -> LatLng {
    let vector = |point: LatLng| {
        let (latitude, longitude) = (point.lat_radians(), point.lng_radians());
        [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()]
    };
    let (u, v) = (vector(a), vector(b));
    let [x, y, z] = [0, 1, 2].map(|axis| u[axis] + v[axis]);
    LatLng::from_radians(z.atan2(x.hypot(y)), y.atan2(x)).unwrap_or(a)
}

/// Sutherland and Hodgman's clipping, against each side in turn.
fn clip(mut ring: Ring, buffer: f64) -> Ring {
    for (axis, edge, inward) in [(0, -buffer, 1.0), (0, 1.0 + buffer, -1.0), (1, -buffer, 1.0), (1, 1.0 + buffer, -1.0)]
    {
        let is_inside = |point: &[f64; 2]| (point[axis] - edge) * inward >= 0.0;
        if ring.iter().all(is_inside) {
            continue;
        }
        let mut kept = Vec::new();
        for (a, b) in ring.iter().circular_tuple_windows() {
            kept.extend(is_inside(a).then_some(*a));
            if is_inside(a) != is_inside(b) {
                let share = (edge - a[axis]) / (b[axis] - a[axis]);
                kept.push([0, 1].map(|axis| a[axis] + share * (b[axis] - a[axis])));
            }
        }
        ring = kept;
    }
    ring
}
