//! PNG encoding, for speed rather than size: a tile is drawn for each request.

use png::{BitDepth, ColorType, Compression, Encoder, Filter};
use quadrat_engine::{Error, Result};

/// Red, green, blue and alpha.
pub type Colour = [u8; 4];

/// The colour that is written `0xRRGGBB`.
pub const fn opaque(rgb: u32) -> Colour {
    (rgb << 8 | 0xFF).to_be_bytes()
}

/// A square image from its pixels, row by row.
pub fn encode(pixels: &[Colour], side_px: u32) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, side_px, side_px);
    encoder.set_color(ColorType::Rgba);
    encoder.set_depth(BitDepth::Eight);
    // This compressor shortens only runs of zeros: empty pixels as they are, and flat colour once filtered.
    encoder.set_compression(Compression::Fastest);
    encoder.set_filter(Filter::Adaptive);
    let rgba = pixels.as_flattened();
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(rgba).and(writer.finish()));
    written.map_err(|error| Error::Other(format!("cannot encode a PNG: {error}")))?;
    Ok(file)
}
