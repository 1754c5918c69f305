//! Web Mercator in 32 bits, and the Morton curve through it.

use std::f64::consts::{PI, TAU};
use std::ops::RangeInclusive;

/// The latitude at which the square map ends.
pub const MAX_LATITUDE: f64 = 85.051_128_779_806_6;
const SIDE: f64 = (1u64 << 32) as f64;

/// How far across the map a longitude is, from 0 to 1.
pub fn across(longitude: f64) -> f64 {
    (longitude + 180.0) / 360.0
}

/// How far down the map a latitude is. It is beyond 0 to 1 near the poles.
pub fn down(latitude: f64) -> f64 {
    0.5 - libm::asinh(latitude.to_radians().tan()) / TAU
}

/// The inverse of [`down`].
pub fn latitude_at(down: f64) -> f64 {
    (PI * (1.0 - 2.0 * down)).sinh().atan().to_degrees()
}

/// A point's column and row. Casting rounds down and clamps.
pub fn project(longitude: f64, latitude: f64) -> [u32; 2] {
    [(across(longitude) * SIDE) as u32, (down(latitude) * SIDE) as u32]
}

/// The Morton code, with the column in the even bits.
#[inline]
pub fn key([x, y]: [u32; 2]) -> u64 {
    let spread = |half: u32| {
        let mut bits = u64::from(half);
        bits = (bits | bits << 16) & 0x0000_ffff_0000_ffff;
        bits = (bits | bits << 8) & 0x00ff_00ff_00ff_00ff;
        bits = (bits | bits << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        bits = (bits | bits << 2) & 0x3333_3333_3333_3333;
        (bits | bits << 1) & 0x5555_5555_5555_5555
    };
    spread(x) | spread(y) << 1
}

/// The inverse of [`key`].
#[inline]
pub fn position(key: u64) -> [u32; 2] {
    [key, key >> 1].map(|mut bits| {
        bits &= 0x5555_5555_5555_5555;
        bits = (bits | bits >> 1) & 0x3333_3333_3333_3333;
        bits = (bits | bits >> 2) & 0x0f0f_0f0f_0f0f_0f0f;
        bits = (bits | bits >> 4) & 0x00ff_00ff_00ff_00ff;
        bits = (bits | bits >> 8) & 0x0000_ffff_0000_ffff;
        (bits | bits >> 16) as u32
    })
}

/// A rectangle, as its first and last corner.
pub type Rectangle = [[u32; 2]; 2];

/// The smallest square of the curve that holds two codes, and so all between them.
pub fn square_around([first, last]: [u64; 2]) -> Rectangle {
    let within = u64::MAX.unbounded_shr((first ^ last).leading_zeros() & !1);
    [first & !within, first | within].map(position)
}

/// Runs of the curve, in order, that hold the rectangles and little else. A tile is exactly one run.
pub fn cover(rectangles: &[Rectangle]) -> Vec<RangeInclusive<u64>> {
    /// Squares stop being split at this share of the longest side.
    const FINENESS: u32 = 32;
    let longest = rectangles.iter().flat_map(|[first, last]| [last[0] - first[0], last[1] - first[1]]).max();
    let finest = longest.unwrap_or(0) / FINENESS;
    let (mut runs, mut squares) = (Vec::<RangeInclusive<u64>>::new(), vec![([0, 0], u32::MAX)]);
    while let Some((first @ [x, y], span)) = squares.pop() {
        let last = [x + span, y + span];
        let meets = |[from, to]: &Rectangle| (0..2).all(|axis| first[axis] <= to[axis] && from[axis] <= last[axis]);
        let holds = |[from, to]: &Rectangle| (0..2).all(|axis| from[axis] <= first[axis] && last[axis] <= to[axis]);
        if !rectangles.iter().any(meets) {
            continue;
        }
        if span <= finest || rectangles.iter().any(holds) {
            let joined = runs.pop_if(|run| run.end() + 1 == key(first));
            runs.push(joined.map_or(key(first), |run| *run.start())..=key(last));
        } else {
            let half = span / 2 + 1;
            squares
                .extend([[x + half, y + half], [x, y + half], [x + half, y], first].map(|corner| (corner, span / 2)));
        }
    }
    runs
}
