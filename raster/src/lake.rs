//! Layers stored as Global Forest Watch stores them: square GeoTIFF tiles named after their place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::DataType;
use futures::StreamExt;
use futures::executor::block_on;
use geo_types::Coord;

use crate::grid::{Grid, MAX_INDEX, Rect};
use crate::image::Image;
use crate::source::{Source, Tile};
use crate::store::{Location, without_secrets};
use crate::tiff::Tiff;
use crate::{ReadError, TileError, cpu};

/// What a layer's address holds in place of each tile's name.
pub const TILE_ID: &str = "{tile_id}";
const HEADERS_AT_ONCE: usize = 64;
/// One page of S3's.
const FILES_PER_LISTING: usize = 1000;

/// Tiles of `degrees` and of `pixels` a side, from 0°, 0°. It is written `10/40000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileGrid {
    degrees: u32,
    pixels: u32,
}

impl Default for TileGrid {
    fn default() -> Self {
        Self { degrees: 10, pixels: 40_000 }
    }
}

/// Text that is no [`TileGrid`].
#[derive(Debug, thiserror::Error)]
#[error("the grid {0} is not DEGREES/PIXELS, such as 10/40000")]
pub struct BadGrid(String);

impl FromStr for TileGrid {
    type Err = BadGrid;

    fn from_str(text: &str) -> Result<Self, BadGrid> {
        let numbers = text.split_once('/').and_then(|(degrees, pixels)| degrees.parse().ok().zip(pixels.parse().ok()));
        match numbers {
            Some((degrees @ 1..=360, pixels @ 1..))
                if u64::from(pixels) * 720 / u64::from(degrees) < MAX_INDEX as u64 =>
            {
                Ok(Self { degrees, pixels })
            }
            _ => Err(BadGrid(text.into())),
        }
    }
}

impl fmt::Display for TileGrid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.degrees, self.pixels)
    }
}

impl TileGrid {
    /// Its pixels, over the whole world.
    pub fn grid(self) -> Grid {
        Grid::world(self.degrees, self.pixels)
    }

    /// Pixels to the side of a tile.
    pub fn tile_side(self) -> i32 {
        self.pixels as i32
    }

    /// The column and row of each tile under some pixels.
    fn places_under(self, pixels: Rect) -> impl Iterator<Item = (i32, i32)> {
        let tiles = pixels.tiles((self.tile_side(), self.tile_side()));
        itertools::iproduct!(tiles.columns(), tiles.rows())
    }
}

/// How tiles are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TileScheme {
    /// North and west: `10S_060W`.
    #[default]
    Corner,
    /// West, south, east and north: `060W_20S_050W_10S`.
    Bounds,
}

/// Where the tiles of one layer are.
#[derive(Clone, Debug)]
pub struct TileSet {
    /// A path or URL that holds [`TILE_ID`].
    pub address: String,
    /// The size of tiles and pixels.
    pub grid: TileGrid,
    /// How tiles are named.
    pub scheme: TileScheme,
}

impl TileSet {
    /// Opens the tiles under these rectangles of the set's own pixels. `known_type` is for a part of a job whose
    /// plan has already checked the address and fixed the type.
    ///
    /// # Errors
    /// If no such tile exists and neither does their folder: a mistyped address must not read as an empty layer.
    pub async fn open(
        &self,
        layer: &str,
        wanted: impl IntoIterator<Item = Rect>,
        absent_is_zero: bool,
        known_type: Option<DataType>,
    ) -> Result<Source, TileError> {
        let (grid, side) = (self.grid.grid(), self.grid.tile_side());
        let rects = wanted.into_iter().filter_map(|rect| rect.intersection(grid.extent));
        let places: BTreeSet<_> = rects.flat_map(|rect| self.grid.places_under(rect)).collect();
        let opening = futures::stream::iter(places).map(|place| async move {
            let address = self.address.replace(TILE_ID, &self.tile_id(place));
            let opening = Self::open_tile(self.grid, address.clone(), place);
            // On the pool, a local file is read at once instead of through another thread for each read.
            let opened = if address.contains("://") { opening.await } else { cpu::spawn(|| block_on(opening)).await };
            match opened {
                Err(ReadError::Missing) => None,
                image => Some((place, Arc::new(Tile { name: without_secrets(&address), image }))),
            }
        });
        let tiles: BTreeMap<_, _> =
            opening.buffer_unordered(HEADERS_AT_ONCE).filter_map(std::future::ready).collect().await;
        if tiles.is_empty() && known_type.is_none() {
            self.check_folder(layer).await?;
        }
        Ok(Source::new(layer, grid, (side, side), tiles, absent_is_zero, known_type))
    }

    /// The column and row of each tile that exists, or `None` if the store cannot be listed.
    pub(crate) async fn list(&self, layer: &str) -> Result<Option<BTreeSet<(i32, i32)>>, TileError> {
        let (folder, name) = self.folder_and_name();
        let names = async { Location::parse(folder)?.names().await }.await;
        let Some(names) = names.map_err(|cause| self.folder_error(layer, cause))? else { return Ok(None) };
        // The id may name a folder that holds the file.
        let name = name.split('/').next().unwrap_or_default();
        let places = self.grid.places_under(self.grid.grid().extent);
        let places: BTreeSet<_> =
            places.filter(|place| names.contains(&name.replace(TILE_ID, &self.tile_id(*place)))).collect();
        if places.is_empty() {
            self.check_folder(layer).await?;
        }
        Ok(Some(places))
    }

    fn folder_and_name(&self) -> (&str, &str) {
        let before = self.address.split(TILE_ID).next().unwrap_or_default();
        before.rfind('/').map_or((".", &self.address), |end| self.address.split_at(end + 1))
    }

    fn folder_error(&self, layer: &str, cause: ReadError) -> TileError {
        TileError {
            layer: layer.into(),
            tile: format!("the folder {}", without_secrets(self.folder_and_name().0)),
            cause,
        }
    }

    fn tile_id(&self, (column, row): (i32, i32)) -> String {
        let degrees = self.grid.degrees as i32;
        let longitude = |column: i32| format!("{:03}{}", (column * degrees).abs(), if column < 0 { 'W' } else { 'E' });
        let latitude = |row: i32| format!("{:02}{}", (row * degrees).abs(), if row > 0 { 'S' } else { 'N' });
        match self.scheme {
            TileScheme::Corner => format!("{}_{}", latitude(row), longitude(column)),
            TileScheme::Bounds => {
                [longitude(column), latitude(row + 1), longitude(column + 1), latitude(row)].join("_")
            }
        }
    }

    async fn open_tile(
        grid: TileGrid,
        address: String,
        (column, row): (i32, i32),
    ) -> Result<Arc<dyn Image>, ReadError> {
        let tiff = Tiff::open(Location::parse(&address)?).await?;
        let (image, side) = (tiff.first_band(), grid.tile_side());
        let contradiction = |fact: String| ReadError::Unsupported(format!("{fact}, which contradicts the grid {grid}"));
        let (width, height) = (image.layout().width, image.layout().height);
        if (width, height) != (side, side) {
            return Err(contradiction(format!("it has {width} by {height} pixels")));
        }
        if let Some(transform) = tiff.geotransform() {
            let own = Grid::from_geotransform(transform, side, side);
            if own.as_ref().and_then(|own| own.shift_to(&grid.grid())) != Some((column * side, row * side)) {
                let Coord { x, y } = own.map_or(Coord::zero(), |own| own.point(Coord::zero()));
                return Err(contradiction(format!("it starts at {x}, {y} with pixels of {}", transform[1])));
            }
        }
        Ok(image)
    }

    /// Tells a layer that has no tiles here from one whose address is mistyped.
    async fn check_folder(&self, layer: &str) -> Result<(), TileError> {
        let ((folder, name), error) = (self.folder_and_name(), |cause| self.folder_error(layer, cause));
        let files = async { Location::parse(folder)?.first_files(FILES_PER_LISTING).await }.await.map_err(error)?;
        let Some(files) = files else {
            tracing::warn!("layer {layer} has no tile here; check its address if it should");
            return Ok(());
        };
        let wanted = pattern(&name.replace(TILE_ID, &self.tile_id((0, 0))));
        let is_tile = |file: &&String| ["00N_000E", "000E_00N"].iter().any(|id| pattern(file).contains(id));
        match files.iter().find(is_tile).and_then(|file| file.rsplit('/').next()) {
            Some(other)
                if files.len() < FILES_PER_LISTING && !files.iter().any(|file| pattern(file).ends_with(&wanted)) =>
            {
                Err(error(ReadError::Store(format!(
                    "it holds tiles such as {other:?}, but none is named like {name:?}"
                ))))
            }
            _ => Ok(()),
        }
    }
}

/// A name with whatever differs between tiles made the same.
fn pattern(name: &str) -> String {
    name.replace(|letter: char| letter.is_ascii_digit(), "0").replace('S', "N").replace('W', "E")
}
