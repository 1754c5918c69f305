//! GBIF's squares and hexagons, which are drawn on the screen and not on the Earth.

use std::collections::BTreeMap;
use std::ops::Range;

use quadrat_points::{Pixels, Tile};

use super::mvt::{self, EXTENT};
use super::style::{Canvas, OUTLINE, Style};

/// Bins are made of the pixels of a tile this wide.
pub const GRID_PX: u32 = 512;
const TILE: f64 = EXTENT as f64;
const PIXEL: f64 = TILE / GRID_PX as f64;
const ROOT_3: f64 = 1.732_050_807_568_877_2;
/// A narrower bin would be all outline, and is drawn without.
const MIN_OUTLINED_PX: f64 = 4.0;

/// One lattice across all the tiles of a zoom. Lengths are in 4096ths of a tile.
#[derive(Clone, Copy, Debug)]
pub enum Lattice {
    /// With the length of a side.
    Squares(f64),
    /// Flat-topped, with the length of a side. One is centred on the world's top left.
    Hexagons(f64),
}

/// A bin that is not empty.
pub struct Bin {
    /// From the tile's top left.
    centre: [f64; 2],
    total: u64,
}

impl Lattice {
    pub fn hexagons(per_tile: u32) -> Self {
        Self::Hexagons(TILE / (0.75 * f64::from(per_tile + 1)) / 2.0)
    }

    /// How far beyond a tile the pixels of its bins may be.
    pub fn margin_px(self) -> u32 {
        match self {
            Self::Squares(side) if TILE % side == 0.0 => 0,
            _ => (2.0 * self.reach()[0] / PIXEL).ceil() as u32,
        }
    }

    /// Half of a bin's width and height.
    fn reach(self) -> [f64; 2] {
        match self {
            Self::Squares(side) => [side / 2.0; 2],
            Self::Hexagons(side) => [side, side * ROOT_3 / 2.0],
        }
    }

    /// Half of a bin's width at some distance above or below its centre.
    fn half_width(self, distance: f64) -> f64 {
        match self {
            Self::Squares(side) => side / 2.0,
            Self::Hexagons(side) => side - distance.abs() / ROOT_3,
        }
    }

    fn centre(self, [column, row]: [i64; 2]) -> [f64; 2] {
        match self {
            Self::Squares(side) => [column, row].map(|number| (number as f64 + 0.5) * side),
            Self::Hexagons(side) => {
                [1.5 * side * column as f64, ROOT_3 * side * (row as f64 + (column & 1) as f64 / 2.0)]
            }
        }
    }

    /// The column and row of the bin at a place in the world.
    fn bin_at(self, [x, y]: [f64; 2]) -> [i64; 2] {
        match self {
            Self::Squares(side) => [(x / side) as i64, (y / side) as i64],
            Self::Hexagons(side) => {
                let left = (x / (1.5 * side)) as i64;
                let [a, b] =
                    [left, left + 1].map(|column| [column, (y / (ROOT_3 * side) + (!column & 1) as f64 / 2.0) as i64]);
                let [to_a, to_b] =
                    [a, b].map(|bin| self.centre(bin)).map(|centre| (centre[0] - x).powi(2) + (centre[1] - y).powi(2));
                if to_a <= to_b { a } else { b }
            }
        }
    }

    /// Adds up pixels by where their centres are, and keeps the bins that reach into the tile.
    pub fn bins(self, tile: Tile, pixels: &Pixels) -> Vec<Bin> {
        let (corner, mut totals) = (tile.position().map(|at| f64::from(at) * TILE), BTreeMap::new());
        for pixel in pixels.iter() {
            let place =
                [(pixel.x, corner[0]), (pixel.y, corner[1])].map(|(at, edge)| edge + (f64::from(at) + 0.5) * PIXEL);
            *totals.entry(self.bin_at(place)).or_default() += pixel.total;
        }
        let bins = totals
            .into_iter()
            .map(|(bin, total)| Bin { centre: [0, 1].map(|axis| self.centre(bin)[axis] - corner[axis]), total });
        let is_in_tile = |bin: &Bin| {
            (0..2).all(|axis| (bin.centre[axis] - TILE / 2.0).abs() < TILE / 2.0 + self.reach()[axis] - 1e-6)
        };
        bins.filter(is_in_tile).collect()
    }

    pub fn to_mvt(self, bins: &[Bin]) -> Vec<u8> {
        let ([wide, high], mut layer) = (self.reach(), mvt::Layer::default());
        let top = self.half_width(high);
        let mut corners = vec![[-top, -high], [top, -high], [wide, 0.0], [top, high], [-top, high], [-wide, 0.0]];
        corners.retain(|[_, y]| *y != 0.0 || matches!(self, Self::Hexagons(_)));
        for Bin { centre, total } in bins {
            let ring = corners.iter().map(|corner| [0, 1].map(|axis| (centre[axis] + corner[axis]) / TILE));
            layer.add_polygon(&[ring.collect()], *total, None);
        }
        layer.finish(EXTENT)
    }

    pub fn paint(self, bins: &[Bin], style: Style, side_px: u32) -> Canvas {
        let (mut canvas, scale) = (Canvas::new(side_px), f64::from(side_px) / TILE);
        // The pixels whose centres are within `half` of `middle`, and at least one.
        let span = |middle: f64, half: f64| -> Range<i64> {
            let [start, end] = [middle - half, middle + half].map(|edge| (edge * scale - 0.5).ceil() as i64);
            start..end.max(start + 1)
        };
        let rows = |bin: &Bin| span(bin.centre[1], self.reach()[1]);
        let columns =
            |bin: &Bin, row: i64| span(bin.centre[0], self.half_width((row as f64 + 0.5) / scale - bin.centre[1]));
        for bin in bins {
            let colour = style.colour(bin.total);
            rows(bin).for_each(|row| canvas.fill(row, columns(bin, row), colour));
        }
        let has_outline = matches!(style, Style::Bins { has_outline: true, .. });
        // A line lies on a bin's first pixels and just past its last, so that neighbours share it.
        for bin in bins.iter().filter(|_| has_outline && 2.0 * self.reach()[1] * scale >= MIN_OUTLINED_PX) {
            let Range { start: top, end: bottom } = rows(bin);
            for row in top..=bottom {
                let Range { start, end } = columns(bin, row);
                let parts = if row == top || row == bottom {
                    [start..end, end..end + 1]
                } else {
                    [start..start + 1, end..end + 1]
                };
                parts.into_iter().for_each(|part| canvas.fill(row, part, OUTLINE));
            }
        }
        canvas
    }
}
