//! A raster file that a user brings: any format, any CRS, several bands.

use std::sync::Arc;

use futures::future::{try_join, try_join_all};

use crate::ReadError;
use crate::crs::{Crs, CrsError, Projector};
use crate::grid::Grid;
use crate::image::Image;
use crate::store::Location;
use crate::tiff::{GeoKeys, Tiff};

/// What a file with no geotransform gets: coordinates that count pixels.
pub const PIXEL_COORDINATES: [f64; 6] = [0.0, 1.0, 0.0, 0.0, 0.0, 1.0];

/// One band of a file.
#[derive(Clone, Debug)]
pub struct Band {
    /// The stored values.
    pub image: Arc<dyn Image>,
    /// Zero where the band has no data.
    pub mask: Option<Arc<dyn Image>>,
    /// The stored value that means no data.
    pub nodata: Option<f64>,
    /// The value is the stored one times `scale`, plus `offset`.
    pub scale: f64,
    /// See `scale`.
    pub offset: f64,
    /// What the file calls it.
    pub description: Option<String>,
}

/// An open raster file.
#[derive(Debug)]
pub struct Dataset {
    /// Its pixels.
    pub grid: Grid,
    /// Its CRS, if it declares one.
    pub crs: Option<Crs>,
    /// Whether it says where it is. Otherwise its coordinates only count pixels.
    pub is_placed: bool,
    /// At least one band.
    pub bands: Vec<Band>,
}

/// Reads what the GeoTIFF block path cannot.
pub trait RasterFormats: Projector {
    /// Opens a raster in any format.
    ///
    /// # Errors
    /// If it is missing or no raster.
    fn open_raster(&self, address: &str) -> Result<Dataset, ReadError>;

    /// The CRS of a GeoTIFF held in memory.
    ///
    /// # Errors
    /// If the bytes are no GeoTIFF.
    fn geotiff_crs(&self, file: Vec<u8>) -> Result<Option<Crs>, CrsError>;
}

impl Dataset {
    /// Describes a file from its parts.
    ///
    /// # Errors
    /// If it has no bands, or its pixels have no area.
    pub fn new(geotransform: [f64; 6], crs: Option<Crs>, bands: Vec<Band>) -> Result<Self, ReadError> {
        let layout = bands.first().ok_or_else(|| ReadError::Unsupported("it has no bands".into()))?.image.layout();
        let grid = Grid::from_geotransform(geotransform, layout.width, layout.height)
            .ok_or_else(|| ReadError::damaged("its geotransform gives pixels no area"))?;
        Ok(Self { grid, is_placed: crs.is_some() || geotransform != PIXEL_COORDINATES, crs, bands })
    }

    /// Opens a file, on the block path if it is a GeoTIFF that the path handles.
    ///
    /// # Errors
    /// If the file is missing, unreadable or no raster.
    pub async fn open(address: &str, formats: &dyn RasterFormats) -> Result<Self, ReadError> {
        let opened = async {
            let tiff = Tiff::open(Location::parse(address)?).await?;
            Ok((tiff.bands().await?, tiff))
        };
        let ((bands, tiff), has_sidecar) = match try_join(opened, has_sidecar(address)).await {
            Ok(opened) => opened,
            Err(ReadError::Unsupported(_)) => return formats.open_raster(address),
            // GDAL also opens folders, and names such as `NETCDF:file.nc:rain`.
            Err(ReadError::Missing) if !address.contains("://") => return formats.open_raster(address),
            Err(error) => return Err(error),
        };
        if has_sidecar || !tiff.is_self_describing() {
            let mut dataset = formats.open_raster(address)?;
            dataset.bands.iter_mut().zip(bands).for_each(|(described, own)| described.image = own.image);
            return Ok(dataset);
        }
        let crs = match tiff.geo_keys() {
            GeoKeys::Absent => None,
            GeoKeys::Wgs84 => Some(Crs::Wgs84),
            GeoKeys::Other(file) => formats.geotiff_crs(file).map_err(|error| ReadError::Damaged(error.0))?,
        };
        Self::new(tiff.geotransform().unwrap_or(PIXEL_COORDINATES), crs, bands)
    }
}

/// Whether a file beside this one may override its place, nodata or mask.
async fn has_sidecar(address: &str) -> Result<bool, ReadError> {
    let exists = async |suffix| match Location::parse(&format!("{address}{suffix}"))? {
        // A signature is for one file.
        sidecar if sidecar.is_signed => Ok(false),
        sidecar => sidecar.exists().await,
    };
    Ok(try_join_all([".aux.xml", ".msk"].map(exists)).await?.contains(&true))
}
