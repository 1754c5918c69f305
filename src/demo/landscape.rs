//! A made-up forest: a river, a highway, and clearings that spread along its side roads year by year.

use std::f64::consts::TAU;

use super::noise::{random, smooth};

pub const WIDTH: usize = 2400;
pub const HEIGHT: usize = 1400;
/// The code of the last year of loss, counted from 2000.
pub const LAST_YEAR: u8 = 24;
/// Pixels between side roads, and along the front of a farm.
const ROAD_SPACING: f64 = 150.0;
const FARM_FRONT: f64 = 14.0;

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
        let (broad, middling, fine) =
            (smooth(1, x / 330.0, y / 330.0), smooth(2, x / 83.0 + y / 300.0, y / 83.0), smooth(3, x / 17.0, y / 17.0));
        // Bending x by y lets the river's loops lean over.
        let along_river = x + 45.0 * (y / 47.0).sin();
        let below_river = y - 120.0 - 0.07 * x - 62.0 * (along_river / 61.0).sin() - 50.0 * (x / 233.0).cos();
        if below_river.abs() < 10.0 + 6.0 * middling {
            return Self::default();
        }
        let bank = (below_river.abs() / 70.0).min(1.0);
        let canopy =
            (0.3 + 0.12 * bank + 0.4 * broad + 0.2 * middling + 0.08 * fine).min(0.97) + 0.03 * random(4, column, row);
        let cleared = clearing(x, y, broad, fine).filter(|_| below_river > 45.0);
        let alert = |(year, confidence): (f64, u16)| confidence * 10_000 + ((year - 15.0) * 365.25) as u16 + 1;
        Self {
            tree_cover_percent: (100.0 * canopy) as u8,
            is_primary: canopy > 0.75,
            biomass_mg_ha: (canopy * canopy * 330.0) as u16,
            loss_year: cleared.map_or(0, |(year, _)| year as u8),
            alert: cleared.filter(|(year, _)| *year >= 21.0).map_or(0, alert),
        }
    }
}

/// When a place was cleared, and how sure its alert is. Farms are strips along the side roads, and each is cleared
/// from its front, a field at a time.
fn clearing(x: f64, y: f64, broad: f64, fine: f64) -> Option<(f64, u16)> {
    let (along, across) = (x + 0.22 * y + 30.0 * broad, y - 0.2 * x + 50.0 * (x / 410.0).sin() + 900.0);
    let (road, from_highway) = ((along / ROAD_SPACING) as usize, (across - 1500.0).abs());
    let from_road = along % ROAD_SPACING - ROAD_SPACING / 2.0;
    let (side, farm) = (2 * road + usize::from(from_road > 0.0), (across / FARM_FRONT) as usize);
    let field = ((from_road.abs() + 5.0 * fine) / (8.0 + 12.0 * random(5, side, farm))) as usize;
    let opened = 1.0 + from_highway / (22.0 + 26.0 * random(6, road, 0)) + x / 380.0;
    let year = if from_highway < 3.0 {
        1.0
    } else if from_road.abs() < 1.5 {
        opened
    } else if random(7, side, farm) < 0.22 {
        return None;
    } else {
        opened + field as f64 * (1.5 + 9.0 * random(8, side, farm)) + 5.0 * random(9, 16 * side + field, farm)
    };
    (year < f64::from(LAST_YEAR) + 1.0).then(|| (year, 2 + (3.0 * random(10, 16 * side + field, farm)) as u16))
}

/// An outline in columns and rows.
pub fn concession() -> Vec<(f64, f64)> {
    let vertex = |index: usize| {
        let (angle, reach) = (TAU * index as f64 / 24.0, 0.8 + 0.2 * random(11, index, 0));
        (1200.0 + 900.0 * reach * angle.cos(), 760.0 - 560.0 * reach * angle.sin())
    };
    (0..24).map(vertex).collect()
}

/// Outlines in columns and rows.
pub fn plots() -> impl Iterator<Item = Vec<(f64, f64)>> {
    (0..30).map(|number| {
        let (x, y) = (50.0 + 2300.0 * random(12, number, 0), 450.0 + 900.0 * random(12, number, 1));
        let corner = move |(index, (across, down)): (usize, (f64, f64))| {
            (x + across * (6.0 + 9.0 * random(13, number, index)), y + down * (5.0 + 6.0 * random(14, number, index)))
        };
        [(-1.0, 1.0), (1.0, 1.0), (1.0, -1.0), (-1.0, -1.0)].into_iter().enumerate().map(corner).collect()
    })
}
