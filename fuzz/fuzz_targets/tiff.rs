//! Any bytes, opened as a GeoTIFF and decoded, give pixels of the promised shape or an error.
#![no_main]

use std::error::Error;
use std::sync::LazyLock;

use quadrat_raster::grid::Grid;
use quadrat_raster::image::{Image, Pixels};
use quadrat_raster::store::Location;
use quadrat_raster::tiff::Tiff;
use tempfile::NamedTempFile;

/// Larger blocks are legal, and only slow the search.
const MAX_DECODED_BYTES: usize = 1 << 20;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().expect("a temporary file"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).expect("room for the input");
    let _ = futures::executor::block_on(read());
});

async fn read() -> Result<(), Box<dyn Error>> {
    let tiff = Tiff::open(Location::parse(&FILE.path().to_string_lossy())?).await?;
    let (layout, _) = (tiff.first_band().layout().clone(), tiff.geo_keys());
    let _ = tiff.geotransform().map(|transform| Grid::from_geotransform(transform, layout.width, layout.height));
    let bands = tiff.bands().await?;
    for band in bands.first().into_iter().chain(bands.last()) {
        for image in band.mask.iter().chain([&band.image]) {
            if image.layout().block_bytes().saturating_mul(bands.len()) <= MAX_DECODED_BYTES {
                decode(&**image).await?;
            }
        }
    }
    Ok(())
}

async fn decode(image: &dyn Image) -> Result<(), Box<dyn Error>> {
    let (layout, blocks) = (image.layout(), [0, image.layout().blocks() - 1]);
    for (block, stored) in blocks.into_iter().zip(image.fetch(&blocks).await?) {
        let pixels = image.decode(block, &stored)?;
        let length = if matches!(pixels, Pixels::Constant(_)) { 1 } else { layout.block_pixels() };
        assert_eq!((pixels.array().len(), pixels.array().data_type()), (length, &layout.data_type));
    }
    Ok(())
}
