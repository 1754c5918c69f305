//! Any raster that GDAL opens, behind the same trait as a GeoTIFF's bands.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use async_trait::async_trait;
use bytes::Bytes;
use gdal::errors::GdalError;
use gdal::raster::{GdalType, RasterBand};
use gdal::{GdalOpenFlags, Metadata};
use itertools::Itertools;
use quadrat_raster::ReadError;
use quadrat_raster::crs::{Crs, CrsError};
use quadrat_raster::dataset::{Band, Dataset, PIXEL_COORDINATES, RasterFormats};
use quadrat_raster::grid::MAX_INDEX;
use quadrat_raster::image::{Image, Layout, Pixels, array_of};
use quadrat_raster::store::{Stored, without_secrets};

use crate::Gdal;
use crate::crs::crs_of;
use crate::library::{self, reason};

/// GDAL is asked for about this many pixels at a time, in whole blocks of its own where those are smaller.
const READ_PIXELS: usize = 1 << 17;
const MAX_READ_SIDE: usize = 2048;

impl RasterFormats for Gdal {
    fn open_raster(&self, address: &str) -> Result<Dataset, ReadError> {
        let file = Handles::open(address)?;
        // HDF5 reads one call at a time anyway, and prints notes on each file that a worker opens.
        let is_serial = ["netCDF", "HDF5Image"].contains(&file.driver().short_name().as_str());
        let handles =
            Arc::new(Handles { address: address.into(), idle: Mutex::default(), turn: is_serial.then(Mutex::default) });
        if file.raster_count() == 0 {
            let entries = file.metadata_domain("SUBDATASETS").unwrap_or_default();
            let mut names = entries.iter().filter_map(|entry| Some(entry.split_once("_NAME=")?.1));
            return Err(ReadError::Unsupported(format!(
                "it holds several rasters; name one of {}",
                without_secrets(&names.join(", "))
            )));
        }
        let band = |(number, band): (usize, Result<RasterBand, GdalError>)| {
            let band = band.map_err(damaged)?;
            let (layout, flags) = (layout_of(&band)?, band.mask_flags().map_err(damaged)?);
            let image =
                |layout, is_mask| Arc::new(GdalImage { handles: Arc::clone(&handles), number, is_mask, layout }) as _;
            let has_mask = flags.is_per_dataset() || !(flags.is_all_valid() || flags.is_nodata());
            Ok(Band {
                mask: has_mask.then(|| image(Layout { data_type: DataType::UInt8, ..layout.clone() }, true)),
                image: image(layout, false),
                nodata: band.no_data_value(),
                scale: band.scale().unwrap_or(1.0),
                offset: band.offset().unwrap_or(0.0),
                description: band.description().ok().filter(|text| !text.is_empty()),
            })
        };
        let bands = (1..).zip(file.rasterbands()).map(band).try_collect::<_, _, ReadError>()?;
        let (geotransform, crs) = (file.geo_transform(), file.spatial_ref().ok().as_ref().and_then(crs_of));
        handles.idle.lock().unwrap_or_else(PoisonError::into_inner).push(file);
        Dataset::new(geotransform.unwrap_or(PIXEL_COORDINATES), crs, bands)
    }

    fn geotiff_crs(&self, mut file: Vec<u8>) -> Result<Option<Crs>, CrsError> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let path = format!("/vsimem/keys{}.tif", OPENED.fetch_add(1, Ordering::Relaxed));
        // The bytes are only lent: given them, GDAL would free them with another allocator than ours.
        let _lent = gdal::vsi::create_mem_file_from_ref(&path, &mut file).map_err(|error| CrsError(reason(&error)))?;
        let crs = library::open(&path, GdalOpenFlags::GDAL_OF_RASTER)
            .map(|file| file.spatial_ref().ok().as_ref().and_then(crs_of));

        crs.map_err(|error| CrsError(format!("its CRS cannot be read: {error}")))
    }
}

fn damaged(error: GdalError) -> ReadError {
    ReadError::Damaged(reason(&error))
}

fn layout_of(band: &RasterBand) -> Result<Layout, ReadError> {
    let is_signed_byte = band.metadata_item("PIXELTYPE", "IMAGE_STRUCTURE").is_some_and(|kind| kind == "SIGNEDBYTE");
    let data_type = match band.band_type().name().as_str() {
        "Byte" if is_signed_byte => DataType::Int8,
        "Byte" => DataType::UInt8,
        "UInt16" => DataType::UInt16,
        "Int8" | "Int16" => DataType::Int16,
        "UInt32" => DataType::UInt32,
        "Int32" => DataType::Int32,
        "UInt64" => DataType::UInt64,
        "Int64" => DataType::Int64,
        "Float32" => DataType::Float32,
        "Float64" => DataType::Float64,
        _ => return Err(ReadError::Unsupported("its pixels are not plain numbers".into())),
    };
    let ((width, height), (block_width, block_height)) = (band.size(), band.block_size());
    if width.max(height) >= MAX_INDEX as usize {
        return Err(ReadError::Unsupported(format!("it is over the limit of {MAX_INDEX} pixels a side")));
    }
    let block_width = block_width.clamp(1, READ_PIXELS).min(width);
    let block_height = block_height.clamp(1, MAX_READ_SIDE.min((MAX_READ_SIDE * MAX_READ_SIDE / block_width).max(1)));
    let block_height = (block_height * (READ_PIXELS / (block_width * block_height)).max(1)).min(height);
    Ok(Layout {
        width: width as i32,
        height: height as i32,
        block_width: block_width as i32,
        block_height: block_height as i32,
        data_type,
    })
}

/// A handle cannot be shared between threads, so each worker borrows one of its own.
#[derive(Debug)]
struct Handles {
    address: String,
    idle: Mutex<Vec<gdal::Dataset>>,
    /// Present if workers take turns with a single handle.
    turn: Option<Mutex<()>>,
}

impl Handles {
    fn open(address: &str) -> Result<gdal::Dataset, ReadError> {
        library::open(&library::path_of(address), GdalOpenFlags::GDAL_OF_RASTER)
    }

    fn with<T>(&self, call: impl FnOnce(&gdal::Dataset) -> Result<T, GdalError>) -> Result<T, ReadError> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let _turn = self.turn.as_ref().map(Mutex::lock);
        let borrowed = idle().pop();
        let handle = borrowed.map_or_else(|| Self::open(&self.address), Ok)?;
        library::take_failure();
        let result = call(&handle).map_err(damaged)?;
        // A mosaic whose source is missing reports that, and then reads as empty.
        if let Some(failure) = library::take_failure() {
            return Err(ReadError::Damaged(failure));
        }
        idle().push(handle);
        Ok(result)
    }
}

#[derive(Debug)]
struct GdalImage {
    handles: Arc<Handles>,
    number: usize,
    is_mask: bool,
    layout: Layout,
}

impl GdalImage {
    fn read<T: GdalType + ArrowNativeType>(&self, block: u64) -> Result<Buffer, ReadError> {
        let (layout, across) = (&self.layout, self.layout.blocks_across());
        let (left, top) = ((block % across) as i32 * layout.block_width, (block / across) as i32 * layout.block_height);
        let size = (
            layout.block_width.min(layout.width - left) as usize,
            layout.block_height.min(layout.height - top) as usize,
        );
        let mut values = vec![T::default(); layout.block_pixels()];
        self.handles.with(|file| {
            let band = file.rasterband(self.number)?;
            let mask = self.is_mask.then(|| band.open_mask_band()).transpose()?;
            mask.as_ref().unwrap_or(&band).read_into_slice(
                (left as isize, top as isize),
                size,
                size,
                &mut values[..size.0 * size.1],
                None,
            )
        })?;
        // A block at the right edge is read narrow, and its rows are then moved apart.
        for row in (1..size.1).rev().take_while(|_| size.0 < layout.block_width as usize) {
            values.copy_within(row * size.0..(row + 1) * size.0, row * layout.block_width as usize);
        }
        Ok(Buffer::from_vec(values))
    }
}

#[async_trait]
impl Image for GdalImage {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn version(&self) -> String {
        format!("{:?}", std::fs::metadata(&self.handles.address).map(|file| (file.len(), file.modified().ok())).ok())
    }

    fn is_remote(&self) -> bool {
        false
    }

    /// GDAL does its own reading as it decodes.
    async fn fetch(&self, blocks: &[u64]) -> Result<Vec<Stored>, ReadError> {
        Ok(vec![Stored::Fetched(Bytes::new()); blocks.len()])
    }

    fn cost(&self, _: &Stored) -> usize {
        self.layout.block_bytes()
    }

    fn decode(&self, block: u64, _: &Stored) -> Result<Pixels, ReadError> {
        let values = match self.layout.data_type {
            DataType::UInt8 | DataType::Int8 => self.read::<u8>(block),
            DataType::UInt16 => self.read::<u16>(block),
            DataType::Int16 => self.read::<i16>(block),
            DataType::UInt32 => self.read::<u32>(block),
            DataType::Int32 => self.read::<i32>(block),
            DataType::UInt64 => self.read::<u64>(block),
            DataType::Int64 => self.read::<i64>(block),
            DataType::Float32 => self.read::<f32>(block),
            _ => self.read::<f64>(block),
        };
        Ok(Pixels::Varied(array_of(&self.layout.data_type, values?, None)))
    }
}
