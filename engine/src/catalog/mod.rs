//! The layers that a query may name: an environment's, and the bands of raster files.

mod calc;
mod environment;
mod layer;
mod meanings;
mod numpy;
mod prefixes;

use std::sync::Arc;

use futures::future::try_join_all;
use itertools::Itertools;
use quadrat_raster::crs::{Projector, Wgs84Only};
use quadrat_raster::dataset::{Dataset, RasterFormats};
use quadrat_raster::lake::TileSet;
use quadrat_raster::store::without_secrets;
use quadrat_raster::{ReadError, TileError};

use self::calc::{Calc, Decoding};
pub use self::environment::Environment;
pub(crate) use self::layer::{Kind, Layer, whole_type};
pub(crate) use self::meanings::{Meaning, Meanings};
pub use self::prefixes::Prefixes;
use crate::error::refuse;
use crate::table::PixelColumn;
use crate::{Error, Result};

/// Derived layers may stand on each other this deep. A cycle ends here too.
const MAX_DERIVATIONS: usize = 16;

/// A raster file under the name that the user gave it.
#[derive(Debug)]
pub(crate) struct RasterFile {
    name: String,
    /// Its address, without credentials.
    pub shown: String,
    pub dataset: Dataset,
}

/// Where a layer's stored values are.
#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Tiles(TileSet),
    Band(Arc<RasterFile>, usize),
}

#[derive(Debug)]
pub(crate) enum Origin {
    Stored(Storage),
    Derived(Box<Definition>, Calc),
    /// The pixel's area where this layer is above 0.
    AreaOf(Box<Definition>),
}

/// A layer whose definition has been checked.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: String,
    origin: Origin,
    pub nodata: Option<f64>,
    decoding: Decoding,
}

impl Definition {
    /// The stored layer that this one comes from, which may be itself.
    pub fn stored(&self) -> (&Self, &Storage) {
        match &self.origin {
            Origin::Stored(storage) => (self, storage),
            Origin::Derived(source, _) | Origin::AreaOf(source) => source.stored(),
        }
    }
}

/// One line of the list of layers.
#[derive(Debug)]
pub struct Description {
    /// What SQL calls it.
    pub name: String,
    /// What its values are, or why it cannot be used.
    pub values: String,
    /// Its grid.
    pub grid: String,
    /// Its nodata code.
    pub nodata: Option<String>,
    /// Its files, or the layer that it is derived from.
    pub source: String,
}

/// Every layer that a query may name.
#[derive(Debug)]
pub struct Catalog {
    pub(crate) environment: Environment,
    files: Vec<Arc<RasterFile>>,
    pub(crate) projector: Arc<dyn Projector>,
}

impl From<Environment> for Catalog {
    fn from(environment: Environment) -> Self {
        Self { environment, files: Vec::new(), projector: Arc::new(Wgs84Only) }
    }
}

impl Catalog {
    /// An environment's layers, and raster files by name and address. A file hides a layer of the same name.
    ///
    /// # Errors
    /// If a name is reserved or repeated, or a file cannot be opened.
    pub async fn open(
        environment: Environment,
        rasters: &[(String, String)],
        formats: Arc<dyn RasterFormats>,
    ) -> Result<Self> {
        if let Some(name) = rasters.iter().map(|(name, _)| name).duplicates().next() {
            refuse!("Two rasters are named {name}");
        }
        if let Some((name, _)) = rasters.iter().find(|(name, _)| PixelColumn::named(name).is_some()) {
            refuse!("{name} is a column of every query, so give the raster another name");
        }
        let files = try_join_all(rasters.iter().map(|(name, address)| open_file(name, address, &*formats))).await?;
        Ok(Self { environment, files, projector: formats })
    }

    /// The name of each layer that is defined.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let bands = self.files.iter().flat_map(|file| {
            (1..=file.dataset.bands.len())
                .map(|band| if band == 1 { file.name.clone() } else { format!("{}_{band}", file.name) })
        });
        bands.chain(self.environment.names().map(String::from)).unique()
    }

    /// Describes each layer without reading a tile.
    pub fn describe(&self) -> Vec<Description> {
        let describe = |name: String| match self.definition(&name) {
            Ok(Some(definition)) => definition.describe(),
            problem => {
                let values = problem.err().map(|error| error.to_string()).unwrap_or_default();
                Description { name, values, grid: String::new(), nodata: None, source: String::new() }
            }
        };
        self.names().map(describe).collect()
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub(crate) fn is_defined(&self, name: &str) -> bool {
        self.band(name).is_some() || self.environment.has(name)
    }

    /// The first band of each raster file, if the catalog holds nothing else.
    pub(crate) fn only_files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|_| self.environment.names().next().is_none()).map(|file| file.name.as_str())
    }

    /// The layer that a name stands for, if any.
    pub(crate) fn definition(&self, name: &str) -> Result<Option<Definition>> {
        let Some(stem) = name.strip_suffix("__ha").filter(|_| !self.is_defined(name)) else {
            return self.defined(name, 0);
        };
        let (prefix, suffix) = (format!("{stem}__"), format!("__{stem}"));
        let source = self.names().find(|other| other.starts_with(&prefix) || other.ends_with(&suffix));
        let source = source.map(|source| self.defined(&source, 0)).transpose()?.flatten();
        let area_of = |source| Origin::AreaOf(Box::new(source));
        Ok(source.map(|source| Definition {
            name: name.into(),
            origin: area_of(source),
            nodata: None,
            decoding: Decoding::None,
        }))
    }

    fn defined(&self, name: &str, depth: usize) -> Result<Option<Definition>> {
        if let Some((file, band)) = self.band(name) {
            let (origin, nodata) =
                (Origin::Stored(Storage::Band(Arc::clone(file), band)), file.dataset.bands[band].nodata);
            return Ok(Some(Definition { name: name.into(), origin, nodata, decoding: Decoding::None }));
        }
        let source = |source: &str| match depth {
            MAX_DERIVATIONS => Err("its source layers run in a circle".into()),
            _ => match self.defined(source, depth + 1) {
                Ok(definition) => {
                    definition.ok_or_else(|| format!("its source layer {source} is not in the environment"))
                }
                Err(Error::Layer { reason, .. }) if depth > 0 => Err(reason),
                Err(error) => Err(error.to_string()),
            },
        };
        self.environment.definition(name, source).map_err(|reason| Error::Layer { name: name.into(), reason })
    }

    fn band(&self, name: &str) -> Option<(&Arc<RasterFile>, usize)> {
        let file = |name: &str| self.files.iter().find(|file| file.name == name);
        file(name).map(|file| (file, 0)).or_else(|| {
            let (name, number) = name.rsplit_once('_')?;
            let (file, number) = (file(name)?, number.parse::<usize>().ok()?);
            (1..=file.dataset.bands.len()).contains(&number).then(|| (file, number - 1))
        })
    }
}

async fn open_file(name: &str, address: &str, formats: &dyn RasterFormats) -> Result<Arc<RasterFile>> {
    let shown = without_secrets(address);
    match Dataset::open(address, formats).await {
        Ok(dataset) => Ok(Arc::new(RasterFile { name: name.into(), shown, dataset })),
        Err(cause @ (ReadError::Missing | ReadError::Unsupported(_))) => {
            refuse!("Layer {name}: cannot open {shown}: {cause}")
        }
        Err(cause) => Err(TileError { layer: name.into(), tile: shown, cause }.into()),
    }
}

impl Definition {
    fn describe(&self) -> Description {
        let (grid, source, stored_type) = match self.stored().1 {
            Storage::Tiles(tiles) => (tiles.grid.to_string(), without_secrets(&tiles.address), String::new()),
            Storage::Band(file, band) => {
                let layout = file.dataset.bands[*band].image.layout();
                (
                    format!("{} x {}", layout.width, layout.height),
                    file.shown.clone(),
                    format!(" ({})", layout.data_type),
                )
            }
        };
        let source = match &self.origin {
            Origin::Stored(_) => source,
            Origin::Derived(source, _) | Origin::AreaOf(source) => source.name.clone(),
        };
        let values = match &self.decoding {
            Decoding::Table(meanings) => meanings.summary(),
            Decoding::Date { .. } => "dates".into(),
            Decoding::None | Decoding::Arithmetic(_) => format!("numbers{stored_type}"),
        };
        Description { name: self.name.clone(), values, grid, nodata: self.nodata.map(|code| code.to_string()), source }
    }
}
