//! Tiles of four bytes to a pixel.
//!
//! Such a tile is megabytes, nearly all zeros. So only its other pixels are kept, and the bytes are laid out a band at
//! a time as they are sent, in a buffer that stays in the processor's cache.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use quadrat_points::Pixels;

const BAND_PIXELS: usize = 1 << 16;
static EMPTY_BAND: [u8; 4 * BAND_PIXELS] = [0; 4 * BAND_PIXELS];

/// A pixel's position in its band, and its bytes.
type Entry = (u16, [u8; 4]);

#[derive(Clone)]
pub struct RawTile(Arc<[Vec<Entry>]>);

impl RawTile {
    /// The size is at least 256, so that there is a whole number of bands.
    pub fn new(pixels: &Pixels, size_px: u32, mut bytes_of: impl FnMut(u64) -> [u8; 4]) -> Self {
        let mut bands = vec![Vec::new(); (size_px as usize).pow(2) / BAND_PIXELS];
        pixels.iter().for_each(|pixel| {
            let position = pixel.y as usize * size_px as usize + pixel.x as usize;
            bands[position / BAND_PIXELS].push((position as u16, bytes_of(pixel.total)));
        });
        Self(bands.into())
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.iter().map(|band| band.capacity() * size_of::<Entry>()).sum()
    }

    pub fn body_bytes(&self) -> usize {
        self.0.len() * EMPTY_BAND.len()
    }

    pub fn into_body(self) -> Body {
        let bands = (0..self.0.len()).map(move |band| {
            if self.0[band].is_empty() {
                return Bytes::from_static(&EMPTY_BAND);
            }
            let mut bytes = vec![0; EMPTY_BAND.len()];
            let pixels = bytes.as_chunks_mut().0;
            self.0[band].iter().for_each(|&(position, value)| pixels[usize::from(position)] = value);
            bytes.into()
        });
        Body::from_stream(futures::stream::iter(bands.map(Ok::<_, Infallible>)))
    }
}
