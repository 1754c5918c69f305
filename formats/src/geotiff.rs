//! Writes GeoTIFF.

use std::marker::PhantomData;
use std::path::Path;

use gdal::errors::GdalError;
use gdal::raster::{Buffer, GdalType, RasterCreationOptions};
use gdal::{Dataset, DriverManager, Metadata};
use quadrat_raster::crs::Crs;

use crate::crs::reference_of;
use crate::library::reason;

/// GDAL could not write a file.
#[derive(Debug)]
pub struct WriteError(GdalError);

impl From<WriteError> for std::io::Error {
    fn from(error: WriteError) -> Self {
        Self::other(reason(&error.0))
    }
}

/// The shape and place of a file to write.
#[derive(Clone, Debug)]
pub struct GeoTiff<'a> {
    /// Columns and rows.
    pub size: (usize, usize),
    /// The number of bands.
    pub bands: usize,
    /// GDAL's geotransform.
    pub geotransform: [f64; 6],
    /// The CRS, if any.
    pub crs: Option<Crs>,
    /// The value that means no data.
    pub nodata: Option<f64>,
    /// GDAL's creation options, such as `COMPRESS=DEFLATE`.
    pub options: &'a [&'a str],
}

/// A GeoTIFF of pixels of type `T` that is being written.
#[derive(Debug)]
pub struct GeoTiffWriter<T> {
    file: Dataset,
    pixel: PhantomData<T>,
}

impl GeoTiff<'_> {
    /// Starts the file.
    ///
    /// # Errors
    /// If it cannot be created, or GDAL refuses an option.
    pub fn create<T: GdalType>(&self, path: &Path) -> Result<GeoTiffWriter<T>, WriteError> {
        crate::library::start();
        let create = || {
            let options = RasterCreationOptions::from_iter(self.options.iter().copied());
            let driver = DriverManager::get_driver_by_name("GTiff")?;
            let mut file = driver.create_with_band_type_with_options::<T, _>(
                path,
                self.size.0,
                self.size.1,
                self.bands,
                &options,
            )?;
            file.set_geo_transform(&self.geotransform)?;
            if let Some(crs) = &self.crs {
                file.set_spatial_ref(&reference_of(crs)?)?;
            }
            for band in file.rasterbands().filter(|_| self.nodata.is_some()) {
                band?.set_no_data_value(self.nodata)?;
            }
            Ok(GeoTiffWriter { file, pixel: PhantomData })
        };
        create().map_err(WriteError)
    }
}

impl<T: GdalType + Copy> GeoTiffWriter<T> {
    /// Writes rows of `width` pixels to a band, counted from 1, with the first pixel at a column and row.
    ///
    /// # Errors
    /// If they do not fit, or the disk is full.
    pub fn write(
        &mut self,
        band: usize,
        (column, row): (usize, usize),
        width: usize,
        pixels: Vec<T>,
    ) -> Result<(), WriteError> {
        let size = (width, pixels.len() / width);
        let mut band = self.file.rasterband(band).map_err(WriteError)?;
        band.write((column as isize, row as isize), size, &mut Buffer::new(size, pixels)).map_err(WriteError)
    }

    /// Writes one whole tile of a band, counted from 1. It bypasses GDAL's cache, so memory does not grow.
    ///
    /// # Errors
    /// If it is not the size of a tile, or the disk is full.
    pub fn write_tile(
        &mut self,
        band: usize,
        across_and_down: (usize, usize),
        pixels: Vec<T>,
    ) -> Result<(), WriteError> {
        let mut band = self.file.rasterband(band).map_err(WriteError)?;
        let size = band.block_size();
        if pixels.len() != size.0 * size.1 {
            return Err(WriteError(GdalError::BufferSizeMismatch(pixels.len(), size)));
        }
        crate::library::take_failure();
        band.write_block(across_and_down, &mut Buffer::new(size, pixels)).map_err(WriteError)?;
        // With several threads, a tile is stored during a later call, which does not fail if that does.
        reported_failure()
    }

    /// Describes a band, counted from 1.
    ///
    /// # Errors
    /// If there is no such band.
    pub fn describe(&mut self, band: usize, description: &str) -> Result<(), WriteError> {
        self.file.rasterband(band).and_then(|mut band| band.set_description(description)).map_err(WriteError)
    }

    /// Completes the file.
    ///
    /// # Errors
    /// If the disk is full.
    pub fn finish(self) -> Result<(), WriteError> {
        crate::library::take_failure();
        self.file.close().map_err(WriteError)?;
        reported_failure()
    }
}

fn reported_failure() -> Result<(), WriteError> {
    let failure = |msg| WriteError(GdalError::CplError { class: 3, number: 1, msg });
    crate::library::take_failure().map(failure).map_or(Ok(()), Err)
}
