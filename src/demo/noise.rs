//! Chance that comes out the same on every machine and in every run.

/// From 0 up to 1, and always the same for the same arguments.
pub fn random(stream: u64, x: usize, y: usize) -> f64 {
    let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(stream << 48 | (x as u64) << 24 | y as u64))) >> 11) as f64 / (1u64 << 53) as f64
}

/// Noise from 0 to 1 that varies over distances of about 1, for coordinates that are not negative.
pub fn smooth(stream: u64, x: f64, y: f64) -> f64 {
    let (column, row) = (x as usize, y as usize);
    let blend = |from: f64, to: f64, t: f64| from + (to - from) * t * t * (3.0 - 2.0 * t);
    let along = |row| blend(random(stream, column, row), random(stream, column + 1, row), x - column as f64);
    blend(along(row), along(row + 1), y - row as f64)
}
