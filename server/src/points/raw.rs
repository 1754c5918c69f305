//! Tiles of four bytes to a pixel.
//!
//! Such a tile is megabytes, nearly all zeros. So only its other pixels are kept, and the bytes are laid out a band at
//! a time as they are sent, in a buffer that stays in the processor's cache.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use quadrat_points::{Pixel, Pixels};

use super::style::Style;

const BAND_PIXELS: usize = 1 << 16;
static EMPTY_BAND: [u8; 4 * BAND_PIXELS] = [0; 4 * BAND_PIXELS];

pub struct RawTile {
    /// Each total is sent as a little-endian 32-bit number.
    parts: Vec<Vec<Pixel>>,
    /// For each band, the parts and the ranges of them that hold its pixels.
    bands: Vec<Vec<(usize, Range<usize>)>>,
    size_px: usize,
}

impl RawTile {
    pub fn of_counts(pixels: Pixels, size_px: u32) -> Arc<Self> {
        Self::new(pixels.into_parts(), size_px as usize)
    }

    pub fn of_colours(pixels: Pixels, size_px: u32, style: Style) -> Arc<Self> {
        let (mut parts, mut palette) = (pixels.into_parts(), style.palette());
        for pixel in parts.iter_mut().flatten() {
            pixel.total = u32::from_le_bytes(palette(pixel.total)).into();
        }
        Self::new(parts, size_px as usize)
    }

    /// The size is at least 256, so that there is a whole number of bands.
    fn new(parts: Vec<Vec<Pixel>>, size_px: usize) -> Arc<Self> {
        let band_rows = BAND_PIXELS / size_px;
        let mut bands = vec![Vec::new(); size_px / band_rows];
        // A band is a row of squares, and in Morton order each square's pixels come together.
        let square_of = |pixel: &Pixel| [pixel.x, pixel.y].map(|at| at as usize >> band_rows.ilog2());
        for (number, part) in parts.iter().enumerate() {
            let mut start = 0;
            while let Some(square @ [_, band]) = part.get(start).map(square_of) {
                let end = start + part[start..].partition_point(|pixel| square_of(pixel) == square);
                bands[band].push((number, start..end));
                start = end;
            }
        }
        Arc::new(Self { parts, bands, size_px })
    }

    pub fn memory_bytes(&self) -> usize {
        let pixels: usize = self.parts.iter().map(|part| part.capacity() * size_of::<Pixel>()).sum();
        pixels + self.bands.iter().map(|band| size_of_val(&band[..])).sum::<usize>()
    }

    pub fn body_bytes(&self) -> usize {
        self.bands.len() * EMPTY_BAND.len()
    }

    pub fn into_body(self: Arc<Self>) -> Body {
        let bands = (0..self.bands.len()).map(move |band| self.lay_out(band));
        Body::from_stream(futures::stream::iter(bands.map(Ok::<_, Infallible>)))
    }

    fn lay_out(&self, band: usize) -> Bytes {
        if self.bands[band].is_empty() {
            return Bytes::from_static(&EMPTY_BAND);
        }
        let mut bytes = vec![0; EMPTY_BAND.len()];
        let words = bytes.as_chunks_mut().0;
        for (part, range) in &self.bands[band] {
            for pixel in &self.parts[*part][range.clone()] {
                let position = pixel.y as usize * self.size_px + pixel.x as usize;
                words[position % BAND_PIXELS] = u32::try_from(pixel.total).unwrap_or(u32::MAX).to_le_bytes();
            }
        }
        bytes.into()
    }
}
