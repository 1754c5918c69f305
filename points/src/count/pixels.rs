//! Totals by pixel.

use quadrat_engine::{Result, refuse};

use super::scan::Scan;
use super::{Filter, Rows, Totals};
use crate::geometry::{Area, curve};
use crate::store::Piece;
use crate::store::manifest::Bins;
use crate::{Grid, Index, Tile};

/// A pixel that is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pixel {
    /// From the tile's left edge. It is negative in the margin.
    pub x: i32,
    /// From the tile's top edge.
    pub y: i32,
    /// The sum of its rows' weights.
    pub total: u64,
}

impl Index {
    /// The pixels of a tile that is `size_px` wide, and of a margin around it, in Morton order.
    ///
    /// # Errors
    /// If the size is no power of two or makes the world over 2³² pixels wide, the filter fails on a value, or a file
    /// cannot be read.
    pub async fn pixels(&self, tile: Tile, size_px: u32, margin_px: u32, filter: Filter) -> Result<Vec<Pixel>> {
        if !size_px.is_power_of_two() || tile.grid.size(tile.zoom + size_px.ilog2().min(32))[0] > 1 << 32 {
            refuse!("A tile at zoom {} cannot be {size_px} pixels wide", tile.zoom);
        }
        let (grid, level) = (tile.grid, tile.zoom + size_px.ilog2());
        let corner = tile.position.map(|at| u64::from(at) * u64::from(size_px));
        let first = corner.map(|edge| edge.saturating_sub(margin_px.into()));
        let end =
            [0, 1].map(|axis| (corner[axis] + u64::from(size_px) + u64::from(margin_px)).min(grid.size(level)[axis]));
        let table = if filter.keeps_all() { self.overview(Bins::Pixels(grid, level)) } else { &self.rows }.clone();
        let scan = match grid {
            Grid::Mercator => {
                let step = 1 << (32 - level);
                let rectangle = [first.map(|edge| (edge * step) as u32), end.map(|edge| (edge * step - 1) as u32)];
                Scan {
                    table,
                    runs: curve::cover(&[rectangle]),
                    predicate: filter.into_predicate().on_the_map(),
                    pieces: vec![],
                }
            }
            Grid::Geographic => {
                let runs =
                    Area::between(grid, level, first.map(|edge| edge as f64), end.map(|edge| edge as f64)).runs();
                Scan {
                    table,
                    runs,
                    predicate: filter.into_predicate(),
                    pieces: vec![Piece::Longitudes, Piece::Latitudes],
                }
            }
        };
        let is_wanted = move |key| {
            let position = curve::position(key);
            (0..2).all(|axis| (first[axis]..end[axis]).contains(&position[axis].into()))
        };
        let parts = scan.map(move |rows| add_up(rows, grid, level, is_wanted));
        let totals = Totals::gather(parts, usize::MAX).await?.unwrap_or_default();
        let pixel = |&(key, total): &(u64, u64)| {
            let position = curve::position(key);
            let [x, y] = [0, 1].map(|axis| position[axis].wrapping_sub(corner[axis] as u32) as i32);
            Pixel { x, y, total }
        };
        Ok(totals.entries().iter().map(pixel).collect())
    }
}

/// Totals by the Morton code of the pixel, in a grid that has been halved `level` times.
pub fn add_up(rows: &Rows, grid: Grid, level: u32, is_wanted: impl Fn(u64) -> bool) -> Totals {
    let mut totals = Totals::default();
    let mut add = |key, stretch: &[u32]| {
        if is_wanted(key) {
            totals.add(key, rows.weigh(stretch));
        }
    };
    if grid == Grid::Geographic {
        let ([columns, lines], scale) = (grid.size(level), (1u64 << level) as f64);
        let along = |degrees: f64, count: u64| ((degrees * scale / 180.0) as u32).min((count - 1) as u32);
        let pixel_of = |row| {
            let [longitude, latitude] = rows.coordinates(row);
            u64::from(along(longitude + 180.0, columns)) << 32 | u64::from(along(90.0 - latitude, lines))
        };
        rows.for_each_stretch(pixel_of, |pixel, stretch| {
            add(curve::key([(pixel >> 32) as u32, pixel as u32]), stretch)
        });
        return totals.merge();
    }
    // A Mercator pixel is one stretch of rows, whose end is found by doubling and then halving.
    let pixel_of = |row: &u32| rows.keys[*row as usize].unbounded_shr(2 * (32 - level));
    let mut rest = &rows.positions[..];
    while let Some(pixel) = rest.first().map(pixel_of) {
        let mut bound = 1;
        while rest.get(bound).is_some_and(|row| pixel_of(row) == pixel) {
            bound *= 2;
        }
        let known = bound / 2 + 1;
        let length = known + rest[known..bound.min(rest.len())].partition_point(|row| pixel_of(row) == pixel);
        add(pixel, &rest[..length]);
        rest = &rest[length..];
    }
    totals
}
