//! Windows: the rectangles of the grid that a scan hands to its workers.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::mosaic::Mosaic;
use crate::TileError;
use crate::geodesy::Frame;
use crate::grid::{Rect, Tiling};
use crate::image::Pixels;
use crate::source::Source;
use crate::zone::Span;

/// How the grid is cut into windows: along the blocks of the layer that defines it, so that they need no copying.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// The cuts between columns.
    pub columns: Tiling,
    /// The cuts between rows.
    pub rows: Tiling,
}

impl Windows {
    const DEFAULT_SIDE: i32 = 400;

    /// Windows of the usual size in square tiles of this side.
    pub fn in_tiles(side: i32) -> Self {
        let tiling = Tiling { tile: side, block: Self::DEFAULT_SIDE.min(side) };
        Self { columns: tiling, rows: tiling }
    }

    /// Windows that follow a source's blocks. Thin strips are stacked, and huge ones are cut.
    pub fn along(source: &Source) -> Self {
        const SMALL: usize = 1 << 14;
        const USUAL: usize = 1 << 17;
        const HUGE: usize = 1 << 22;
        let (width, height) = match source.layout() {
            None => (Self::DEFAULT_SIDE, Self::DEFAULT_SIDE),
            Some(layout) if layout.block_pixels() > HUGE => {
                (layout.block_width.min(2048), layout.block_height.min(256))
            }
            Some(layout) if layout.block_pixels() >= SMALL && layout.block_height >= 16 => {
                (layout.block_width, layout.block_height)
            }
            Some(layout) => {
                let across = (256 / layout.block_width).max(1);
                let down = (USUAL / layout.block_pixels() / across as usize).max(1) as i32;
                ((layout.block_width * across).min(layout.width), (layout.block_height * down).min(layout.height))
            }
        };
        let (tile_width, tile_height) = source.tile_size;
        Self { columns: Tiling { tile: tile_width, block: width }, rows: Tiling { tile: tile_height, block: height } }
    }

    /// A number for the first pixel of a window. With each pixel's offset added, numbers rise in the scan's order.
    pub fn first_ordinal(&self, extent: Rect, window: Rect) -> i64 {
        let across = self.columns.block_number(extent.right) - self.columns.block_number(extent.left) + 1;
        let number = self.rows.block_number(window.top) * across + self.columns.block_number(window.left);
        number * i64::from(self.columns.block) * i64::from(self.rows.block)
    }
}

/// One zone's spans in one window.
#[derive(Debug)]
pub struct Piece {
    /// The zone's position in the list.
    pub zone: u32,
    /// By row and column.
    pub spans: Vec<Span>,
}

impl Piece {
    pub(super) fn bounds(&self) -> Option<Rect> {
        let (first, last) = self.spans.first().zip(self.spans.last())?;
        Some(Rect::new(columns_of(&self.spans)?, first.row..last.row + 1))
    }
}

/// From the first column of any span to the last.
pub(super) fn columns_of(spans: &[Span]) -> Option<Range<i32>> {
    spans.iter().map(|span| span.start..span.end).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// A rectangle of the grid, with the zones in it and its layers fetched.
#[derive(Debug)]
pub struct Window {
    /// The pixels that its arrays hold. It may overhang its tile.
    pub rect: Rect,
    /// By zone.
    pub pieces: Vec<Piece>,
    /// The share of the scan that is done when this window is.
    pub progress: f64,
    /// The bounds of the spans.
    pub(super) needed: Rect,
    /// The windows of a band share these.
    pub(super) row_areas_ha: Arc<OnceLock<Vec<f64>>>,
    pub(super) mosaics: Vec<Mosaic>,
}

impl Window {
    /// One with no zones or layers yet.
    pub(super) fn empty(rect: Rect) -> Self {
        Self {
            rect,
            pieces: Vec::new(),
            progress: 0.0,
            needed: rect,
            row_areas_ha: Arc::default(),
            mosaics: Vec::new(),
        }
    }

    /// Decodes an input's pixels.
    ///
    /// # Errors
    /// If a tile under the window's spans cannot be read.
    pub fn decode(&self, input: usize) -> Result<Pixels, TileError> {
        self.mosaics[input].decode(self.rect)
    }

    /// On a graticule, the area of each pixel in one of its rows.
    #[inline]
    pub fn row_area_ha(&self, frame: &Frame, row: i32) -> f64 {
        let areas = self.row_areas_ha.get_or_init(|| self.rect.rows().map(|row| frame.row_area_ha(row)).collect());
        areas[(row - self.rect.top) as usize]
    }

    /// The compressed size of an input's pixels, which is a fair guide to the cost of decoding them.
    pub fn stored_bytes(&self, input: usize) -> usize {
        self.mosaics[input].stored_bytes()
    }
}
