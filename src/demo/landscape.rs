//! A made-up forest: a river, a road, and clearings that spread from the road year by year.

use std::f64::consts::TAU;

pub const WIDTH: usize = 1600;
pub const HEIGHT: usize = 800;
/// The code of the last year of loss, counted from 2000.
pub const LAST_YEAR: u8 = 24;

#[derive(Default)]
pub struct Pixel {
    pub tree_cover_percent: u8,
    pub is_primary: bool,
    pub biomass_mg_ha: u16,
    pub loss_year: u8,
    /// The confidence times 10,000, plus days since 2014-12-31.
    pub alert: u16,
}

impl Pixel {
    pub fn at(column: usize, row: usize) -> Self {
        let (x, y) = (column as f64, row as f64);
        let from_river = (y - 130.0 - 60.0 * (x / 110.0).sin() - 25.0 * (x / 37.0).cos()).abs();
        if from_river < 7.0 {
            return Self::default();
        }
        let canopy = (0.15 + 1.1 * smooth(1, x / 170.0, y / 170.0) + 0.25 * smooth(2, x / 19.0, y / 19.0)).min(1.0);
        // Farms are strips along side roads, and each is cleared at its own time.
        let farm = (column / 22, row / 11);
        let (from_road, from_side_road) = ((farm.1 as f64 * 11.0 - 480.0).abs(), (farm.0 % 7).abs_diff(3) as f64);
        let year = 1.0 + from_road / 18.0 + 4.5 * from_side_road + 14.0 * (random(3, farm.0, farm.1) - 0.3);
        let is_cleared = (1.0..f64::from(LAST_YEAR) + 1.0).contains(&year) && random(4, farm.0, farm.1) < 0.7;
        let alert = (2.0 + 3.0 * random(5, farm.0, farm.1)) as u16 * 10_000 + ((year - 15.0) * 365.25) as u16 + 1;
        Self {
            tree_cover_percent: (100.0 * canopy) as u8,
            is_primary: canopy > 0.8,
            biomass_mg_ha: (canopy * canopy * (280.0 + 40.0 * random(6, column, row))) as u16,
            loss_year: if is_cleared { year as u8 } else { 0 },
            alert: if is_cleared && year >= 21.0 { alert } else { 0 },
        }
    }
}

/// An outline in columns and rows.
pub fn concession() -> Vec<(f64, f64)> {
    let vertex = |index: usize| {
        let (angle, reach) = (TAU * index as f64 / 24.0, 0.8 + 0.2 * random(7, index, 0));
        (800.0 + 700.0 * reach * angle.cos(), 410.0 - 370.0 * reach * angle.sin())
    };
    (0..24).map(vertex).collect()
}

/// Outlines in columns and rows.
pub fn plots() -> impl Iterator<Item = Vec<(f64, f64)>> {
    (0..30).map(|number| {
        let (x, y) = (50.0 + 1500.0 * random(8, number, 0), 260.0 + 500.0 * random(8, number, 1));
        let corner = move |(index, (across, down)): (usize, (f64, f64))| {
            (x + across * (6.0 + 9.0 * random(9, number, index)), y + down * (5.0 + 6.0 * random(10, number, index)))
        };
        [(-1.0, 1.0), (1.0, 1.0), (1.0, -1.0), (-1.0, -1.0)].into_iter().enumerate().map(corner).collect()
    })
}

/// From 0 up to 1, and always the same for the same arguments.
fn random(stream: u64, x: usize, y: usize) -> f64 {
    let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(stream << 48 | (x as u64) << 24 | y as u64))) >> 11) as f64 / (1u64 << 53) as f64
}

/// Noise that varies over distances of about 1.
fn smooth(stream: u64, x: f64, y: f64) -> f64 {
    let (column, row) = (x as usize, y as usize);
    let blend = |from: f64, to: f64, t: f64| from + (to - from) * t * t * (3.0 - 2.0 * t);
    let along = |row| blend(random(stream, column, row), random(stream, column + 1, row), x.fract());
    blend(along(row), along(row + 1), y.fract())
}
