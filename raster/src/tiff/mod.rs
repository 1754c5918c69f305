//! The block path for tiled and stripped GeoTIFF.

mod band;
mod blocks;
mod codec;
mod directory;
mod file;
mod geotags;
mod samples;

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use moka::future::Cache;

use self::band::Band;
use self::blocks::Blocks;
use self::directory::{Directory, Encoding, tag};
use self::file::{File, START_BYTES};
pub use self::geotags::GeoKeys;
use crate::ReadError;
use crate::dataset;
use crate::image::Image;
use crate::store::Location;

const HEADER_CACHE_BYTES: u64 = 64 << 20;
const SUBFILE_OVERVIEW: u64 = 1;
const SUBFILE_MASK: u64 = 4;

/// The headers of remote files, weighed by the size of their offset tables once wholly read.
static HEADERS: LazyLock<Cache<String, Arc<Tiff>>> = LazyLock::new(|| {
    let bytes = |tiff: &Tiff| START_BYTES + 16 * tiff.blocks.layout.blocks() * tiff.blocks.bands as u64;
    let weigher = move |_: &String, tiff: &Arc<Tiff>| bytes(tiff).try_into().unwrap_or(u32::MAX);
    Cache::builder().max_capacity(HEADER_CACHE_BYTES).weigher(weigher).build()
});

/// One version of a GeoTIFF file.
#[derive(Debug)]
pub struct Tiff {
    file: Arc<File>,
    directory: Directory,
    blocks: Arc<Blocks>,
}

impl Tiff {
    /// Reads the header, or confirms that the cached one is current.
    ///
    /// # Errors
    /// If the file is missing, unreadable, damaged, or of a kind that only GDAL reads.
    pub async fn open(location: Location) -> Result<Arc<Self>, ReadError> {
        let key = (location.is_remote() && !location.is_signed).then(|| location.to_string());
        let cached = match &key {
            Some(key) => HEADERS.get(key).await,
            None => None,
        };
        let known = cached.as_ref().map(|tiff| &tiff.file.version);
        let Some((version, start)) = location.read_start(START_BYTES, known).await? else {
            return cached
                .inspect(|tiff| tiff.file.forget_failure())
                .ok_or_else(|| ReadError::Store("the store sent no bytes".into()));
        };
        let (encoding, offset) = Encoding::detect(&start)?;
        let file = Arc::new(File::new(location, version, &start));
        let directory = Directory::read(&file, encoding, offset).await?;
        let blocks = Arc::new(Blocks::new(&file, &directory)?);
        let tiff = Arc::new(Self { file, directory, blocks });
        if let Some(key) = key {
            HEADERS.insert(key, Arc::clone(&tiff)).await;
        }
        Ok(tiff)
    }

    /// The first band.
    pub fn first_band(&self) -> Arc<dyn Image> {
        Band::image(&self.blocks, 0)
    }

    /// GDAL's geotransform, if the file has one.
    pub fn geotransform(&self) -> Option<[f64; 6]> {
        self.directory.geotransform()
    }

    /// Whether the tags that this reader knows say all that there is about the file's place and values.
    pub fn is_self_describing(&self) -> bool {
        self.directory.is_self_describing()
    }

    /// The CRS that the file declares.
    pub fn geo_keys(&self) -> GeoKeys {
        self.directory.geo_keys()
    }

    /// Every band, with its mask, nodata, scale and offset.
    ///
    /// # Errors
    /// If the directories that may hold a mask cannot be read.
    pub async fn bands(&self) -> Result<Vec<dataset::Band>, ReadError> {
        let (directory, count) = (&self.directory, self.blocks.bands);
        let nodata = directory.nodata();
        let mask = self.mask().await?;
        // GDAL's rule for when an alpha band is a mask.
        let has_alpha = matches!(count, 2 | 4)
            && nodata.is_none()
            && matches!(directory.integers(tag::EXTRA_SAMPLES).last(), Some(1 | 2))
            && matches!(self.blocks.layout.data_type, DataType::UInt8 | DataType::UInt16);
        let band = |index| dataset::Band {
            image: Band::image(&self.blocks, index),
            mask: match &mask {
                Some(mask) => Some(Band::image(mask, index.min(mask.bands - 1))),
                None => (has_alpha && index < count - 1).then(|| Band::image(&self.blocks, count - 1)),
            },
            nodata,
            scale: directory.band_number(index, "scale").unwrap_or(1.0),
            offset: directory.band_number(index, "offset").unwrap_or(0.0),
            description: directory.band_item(index, "description"),
        };
        Ok((0..count).map(band).collect())
    }

    async fn mask(&self) -> Result<Option<Arc<Blocks>>, ReadError> {
        let own = &self.directory;
        let is_mask = |other: &&Directory| {
            other.integer(tag::SUBFILE_TYPE).unwrap_or(0) & (SUBFILE_MASK | SUBFILE_OVERVIEW) == SUBFILE_MASK
                && [tag::WIDTH, tag::HEIGHT].iter().all(|&id| other.integer(id) == own.integer(id))
        };
        let others = Directory::read_chain(&self.file, own.encoding, own.next).await?;
        others.iter().find(is_mask).map(|mask| Blocks::new(&self.file, mask).map(Arc::new)).transpose()
    }
}
