//! Tiles, and the boxes of degrees around them.

use quadrat_engine::{Result, refuse};
use serde::{Deserialize, Serialize};

use super::curve::{self, Rectangle};

/// The deepest zoom, at which a pixel of the largest tile is one step of the 32-bit coordinates.
pub const MAX_ZOOM: u32 = 22;

/// A way to cut the world into tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grid {
    /// EPSG:3857, with one tile at zoom 0.
    Mercator,
    /// EPSG:4326, with two tiles side by side at zoom 0.
    Geographic,
}

impl Grid {
    /// The columns and rows of a grid that has been halved `level` times.
    pub fn size(self, level: u32) -> [u64; 2] {
        [1 << (level + u32::from(self == Self::Geographic)), 1 << level]
    }

    /// The column and row of a longitude and latitude in such a geographic grid.
    #[inline]
    pub(crate) fn geographic_pixel(level: u32, [longitude, latitude]: [f64; 2]) -> [u32; 2] {
        let ([columns, rows], scale) = (Self::Geographic.size(level), (1u64 << level) as f64);
        let along = |degrees: f64, count: u64| ((degrees * scale / 180.0) as u32).min((count - 1) as u32);
        [along(longitude + 180.0, columns), along(90.0 - latitude, rows)]
    }

    /// The longitude and latitude at a column and row of such a grid.
    pub(crate) fn degrees(self, level: u32, [x, y]: [f64; 2]) -> [f64; 2] {
        let [columns, rows] = self.size(level).map(|count| count as f64);
        let latitude = match self {
            Self::Mercator => curve::latitude_at(y / rows),
            Self::Geographic => 90.0 - 180.0 * y / rows,
        };
        [360.0 * x / columns - 180.0, latitude]
    }
}

/// A tile that exists.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub(crate) grid: Grid,
    pub(crate) zoom: u32,
    pub(crate) position: [u32; 2],
}

impl Tile {
    /// The tile in column `x` and row `y`, counted from the north-west.
    ///
    /// # Errors
    /// If the grid has no such tile.
    pub fn new(grid: Grid, zoom: u64, x: u64, y: u64) -> Result<Self> {
        if zoom > MAX_ZOOM.into() {
            refuse!("z is from 0 to {MAX_ZOOM}, not {zoom}");
        }
        for (name, value, count) in itertools::izip!(["x", "y"], [x, y], grid.size(zoom as u32)) {
            if value >= count {
                refuse!("{name} is from 0 to {} at zoom {zoom}, not {value}", count - 1);
            }
        }
        Ok(Self { grid, zoom: zoom as u32, position: [x as u32, y as u32] })
    }

    /// Its zoom.
    pub fn zoom(self) -> u32 {
        self.zoom
    }

    /// Its column and row.
    pub fn position(self) -> [u32; 2] {
        self.position
    }

    /// The longitude and latitude at some shares of its width and height, from its top left.
    pub fn degrees_at(self, shares: [f64; 2]) -> [f64; 2] {
        self.grid.degrees(self.zoom, [0, 1].map(|axis| f64::from(self.position[axis]) + shares[axis]))
    }

    pub(crate) fn area(self) -> Area {
        let first = self.position.map(f64::from);
        Area::between(self.grid, self.zoom, first, first.map(|edge| edge + 1.0))
    }
}

/// A box of degrees. Its longitudes may run past the antimeridian.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    west: f64,
    south: f64,
    east: f64,
    north: f64,
}

impl Area {
    pub fn between(grid: Grid, level: u32, north_west: [f64; 2], south_east: [f64; 2]) -> Self {
        let ([west, north], [east, south]) = (grid.degrees(level, north_west), grid.degrees(level, south_east));
        Self { west, south, east, north }
    }

    /// Wider by at least an arc on every side, or narrower by at least that if it is negative.
    pub fn padded(self, radians: f64) -> Self {
        let farthest = (self.north.max(-self.south).to_radians() + radians.abs()).min(std::f64::consts::FRAC_PI_2);
        let sine = radians.sin() / farthest.cos();
        let sideways = if sine.abs() < 1.0 { sine.asin().to_degrees() } else { 360f64.copysign(radians) };
        let upwards = radians.to_degrees();
        Self {
            west: self.west - sideways,
            south: self.south - upwards,
            east: self.east + sideways,
            north: self.north + upwards,
        }
    }

    /// Its north-west and south-east corners on the Mercator map.
    pub fn corners(self) -> Rectangle {
        let corners = [(self.west, self.north), (self.east, self.south)];
        corners.map(|(longitude, latitude)| curve::project(longitude, latitude.clamp(-90.0, 90.0)))
    }

    /// Rectangles of the Mercator map that hold every point in it.
    pub fn rectangles(self) -> Vec<Rectangle> {
        let turned = [-360.0, 0.0, 360.0].map(|turn| Self { west: self.west + turn, east: self.east + turn, ..self });
        let rectangle = |area: Self| {
            let [first, last] = area.corners();
            // One step more on each side absorbs any rounding.
            [first.map(|edge| edge.saturating_sub(1)), last.map(|edge| edge.saturating_add(1))]
        };
        let on_the_map = turned.into_iter().filter(|area| area.west <= 180.0 && area.east >= -180.0);
        on_the_map.map(rectangle).collect()
    }
}
