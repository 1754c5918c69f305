//! Totals by pixel.

use std::ops::RangeInclusive;

use futures::TryStreamExt;
use quadrat_engine::{Result, refuse};

use super::scan::Scan;
use super::{Filter, Totals};
use crate::geometry::{Area, Bins, curve};
use crate::rows::Rows;
use crate::store::Piece;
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

    /// All of them, in parts of any length.
    pub fn into_parts(self) -> Vec<Vec<Pixel>> {
        self.0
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
        let window = Window::new(tile, size_px, margin_px);
        let bins = Bins::Pixels(window.grid, window.level);
        let scan = Scan::new(self.table_for(bins, &filter), window.runs(), filter, Piece::for_bins(bins));
        match window.grid {
            Grid::Mercator => mercator_pixels(scan, window, bins).await,
            Grid::Geographic => geographic_pixels(scan, window, bins).await,
        }
    }
}

/// Each pixel is one run of the curve, so the chunks' pixels follow one another.
async fn mercator_pixels(scan: Scan, window: Window, bins: Bins) -> Result<Pixels> {
    let mut parts = scan.map(move |chunk, mut selected| {
        // Rows beyond the map are sorted onto its top and bottom edges.
        let [[_, top], [_, bottom]] = curve::square_around(chunk.bounds);
        if top == 0 || bottom == u32::MAX {
            selected.subtract(&chunk.off_map()?);
        }
        let (binning, weights) = (chunk.binning(bins, &selected)?, chunk.weights()?);
        Ok(window.pixels(binning.totals(&selected, &weights).map(|pixel| (pixel.bin, pixel.total))))
    });
    let mut pixels = Pixels::default();
    while let Some(part) = parts.try_next().await? {
        pixels.append(part);
    }
    Ok(pixels)
}

/// A pixel's rows may be anywhere along the curve.
async fn geographic_pixels(scan: Scan, window: Window, bins: Bins) -> Result<Pixels> {
    let parts = scan
        .map(move |chunk, selected| Ok(chunk.binning(bins, &selected)?.totals(&selected, &chunk.weights()?).collect()));
    let totals = Totals::gather(parts, usize::MAX).await?.unwrap_or_default();
    Ok(Pixels(vec![window.pixels(totals.entries().iter().copied())]))
}

/// A tile and its margin, in the pixels of the whole world.
#[derive(Clone, Copy)]
struct Window {
    grid: Grid,
    level: u32,
    /// The tile's top left.
    corner: [u64; 2],
    first: [u64; 2],
    end: [u64; 2],
}

impl Window {
    fn new(tile: Tile, size_px: u32, margin_px: u32) -> Self {
        let (grid, level) = (tile.grid, tile.zoom + size_px.ilog2());
        let (size, margin) = (u64::from(size_px), u64::from(margin_px));
        let corner = tile.position.map(|at| u64::from(at) * size);
        let first = corner.map(|edge| edge.saturating_sub(margin));
        let end = [0, 1].map(|axis| (corner[axis] + size + margin).min(grid.size(level)[axis]));
        Self { grid, level, corner, first, end }
    }

    /// Runs of the curve that hold its rows.
    fn runs(self) -> Vec<RangeInclusive<u64>> {
        if self.grid == Grid::Geographic {
            let [north_west, south_east] = [self.first, self.end].map(|corner| corner.map(|edge| edge as f64));
            return curve::cover(&Area::between(self.grid, self.level, north_west, south_east).rectangles());
        }
        let step = 1 << (32 - self.level);
        curve::cover(&[[self.first.map(|edge| (edge * step) as u32), self.end.map(|edge| (edge * step - 1) as u32)]])
    }

    /// Those that are in it, of some totals by Morton code.
    fn pixels(self, totals: impl ExactSizeIterator<Item = (u64, u64)>) -> Vec<Pixel> {
        let mut pixels = Vec::with_capacity(totals.len());
        for (key, total) in totals {
            let position = curve::position(key).map(u64::from);
            if (0..2).all(|axis| (self.first[axis]..self.end[axis]).contains(&position[axis])) {
                let [x, y] = [0, 1].map(|axis| position[axis].wrapping_sub(self.corner[axis]) as i32);
                pixels.push(Pixel { x, y, total });
            }
        }
        pixels
    }
}
