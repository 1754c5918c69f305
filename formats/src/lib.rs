//! All of Quadrat's use of GDAL: other raster and vector formats, reprojection, and writing GeoTIFF.
//!
//! [`Gdal`] implements the traits that `quadrat-raster` leaves open, and the command line hands it to the engine. So
//! a program that needs only GeoTIFF in WGS84, as the Lambda does, never links GDAL.

mod crs;
mod geotiff;
mod library;
mod raster;
mod vector;

pub use gdal::raster::GdalType;
pub use geotiff::{GeoTiff, GeoTiffWriter, WriteError};

/// GDAL and PROJ. They start only when first used.
#[derive(Clone, Copy, Debug)]
pub struct Gdal;
