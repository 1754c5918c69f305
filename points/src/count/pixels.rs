//! Totals by pixel.

use futures::TryStreamExt;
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

/// A tile's pixels, in Morton order. They stay in the parts that the workers made, since joining those would take as
/// long as counting did.
#[derive(Clone, Debug, Default)]
pub struct Pixels(Vec<Vec<Pixel>>);

impl Pixels {
    /// Each of them once.
    pub fn iter(&self) -> impl Iterator<Item = Pixel> {
        self.0.iter().flatten().copied()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    /// Adds the next chunk's pixels, of which the first may have begun in the last chunk.
    fn append(&mut self, mut part: Vec<Pixel>) {
        let Some(first) = part.first_mut() else { return };
        let begun = self.0.last_mut().and_then(|last| last.pop_if(|pixel| (pixel.x, pixel.y) == (first.x, first.y)));
        first.total += begun.map_or(0, |pixel| pixel.total);
        self.0.push(part);
    }
}

impl Index {
    /// The pixels of a tile that is `size_px` wide, and of a margin around it.
    ///
    /// # Errors
    /// If the size is no power of two or makes the world over 2³² pixels wide, the filter fails on a value, or a file
    /// cannot be read.
    pub async fn pixels(&self, tile: Tile, size_px: u32, margin_px: u32, filter: Filter) -> Result<Pixels> {
        if !size_px.is_power_of_two() || tile.grid.size(tile.zoom + size_px.ilog2().min(32))[0] > 1 << 32 {
            refuse!("A tile at zoom {} cannot be {size_px} pixels wide", tile.zoom);
        }
        let (grid, level) = (tile.grid, tile.zoom + size_px.ilog2());
        let corner = tile.position.map(|at| u64::from(at) * u64::from(size_px));
        let first = corner.map(|edge| edge.saturating_sub(margin_px.into()));
        let end =
            [0, 1].map(|axis| (corner[axis] + u64::from(size_px) + u64::from(margin_px)).min(grid.size(level)[axis]));
        let table = if filter.keeps_all() { self.overview(Bins::Pixels(grid, level)) } else { &self.rows }.clone();
        let pixel = move |(key, total): (u64, u64)| {
            let position = curve::position(key);
            let is_wanted = (0..2).all(|axis| (first[axis]..end[axis]).contains(&position[axis].into()));
            let [x, y] = [0, 1].map(|axis| position[axis].wrapping_sub(corner[axis] as u32) as i32);
            (is_wanted && total > 0).then_some(Pixel { x, y, total })
        };
        if grid == Grid::Geographic {
            let runs = Area::between(grid, level, first.map(|edge| edge as f64), end.map(|edge| edge as f64)).runs();
            let pieces = vec![Piece::Longitudes, Piece::Latitudes];
            let scan = Scan { table, runs, predicate: filter.into_predicate(), pieces };
            let totals = Totals::gather(scan.map(move |rows| add_up(rows, grid, level)), usize::MAX).await?;
            return Ok(Pixels(vec![totals.iter().flat_map(Totals::entries).copied().filter_map(pixel).collect()]));
        }
        let step = 1 << (32 - level);
        let runs = curve::cover(&[[first.map(|edge| (edge * step) as u32), end.map(|edge| (edge * step - 1) as u32)]]);
        let scan = Scan { table, runs, predicate: filter.into_predicate().on_the_map(), pieces: Vec::new() };
        let mut parts = scan.map(move |rows| {
            let squares = rows.squares(level);
            let mut pixels = Vec::with_capacity(squares.len());
            pixels.extend(squares.iter().filter_map(|square| pixel((square.bin, square.total))));
            pixels
        });
        let mut pixels = Pixels::default();
        while let Some(parts) = parts.try_next().await? {
            parts.into_iter().for_each(|part| pixels.append(part));
        }
        Ok(pixels)
    }
}

/// Totals by the Morton code of the pixel, in a grid that has been halved `level` times.
pub fn add_up(rows: &Rows, grid: Grid, level: u32) -> Totals {
    if grid == Grid::Mercator {
        return rows.squares(level).iter().map(|square| (square.bin, square.total)).collect();
    }
    let ([columns, lines], scale) = (grid.size(level), (1u64 << level) as f64);
    let along = |degrees: f64, count: u64| ((degrees * scale / 180.0) as u32).min((count - 1) as u32);
    let pixel_of = |&row: &u32| {
        let [longitude, latitude] = rows.coordinates(row);
        u64::from(along(longitude + 180.0, columns)) << 32 | u64::from(along(90.0 - latitude, lines))
    };
    let positions = rows.selected.positions();
    let stretches = rows.stretches(&positions, positions.iter().map(pixel_of).collect());
    let key = |pixel: u64| curve::key([(pixel >> 32) as u32, pixel as u32]);
    Totals::from_iter(stretches.iter().map(|stretch| (key(stretch.bin), stretch.total))).merge()
}
