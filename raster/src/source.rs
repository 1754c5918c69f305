//! The files of one layer that a query may read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::MutableBuffer;
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::dataset::{Band, Dataset};
use crate::grid::{Grid, Rect};
use crate::image::{Image, Layout, array_of, pixel_bytes};
use crate::{ReadError, TileError};

/// One file of a layer. One that cannot be opened fails only the pixels that need it.
#[derive(Debug)]
pub struct Tile {
    /// Its address, without credentials.
    pub name: String,
    /// Its pixels, or why they cannot be read.
    pub image: Result<Arc<dyn Image>, ReadError>,
}

/// A layer's stored pixels: files of one size, laid side by side on a grid from its origin.
#[derive(Debug)]
pub struct Source {
    /// The layer's name.
    pub name: String,
    /// The pixels of all the tiles.
    pub grid: Grid,
    /// A type that holds the values of every tile.
    pub data_type: DataType,
    pub(crate) tile_size: (i32, i32),
    /// By column and row.
    pub(crate) tiles: BTreeMap<(i32, i32), Arc<Tile>>,
    /// The value where there is no tile: NULL or zero.
    pub(crate) absent: ArrayRef,
    pub(crate) mask: Option<Arc<Source>>,
}

impl Source {
    pub(crate) fn new(
        name: &str,
        grid: Grid,
        tile_size: (i32, i32),
        tiles: BTreeMap<(i32, i32), Arc<Tile>>,
        absent_is_zero: bool,
        data_type: Option<DataType>,
    ) -> Self {
        let images = tiles.values().filter_map(|tile| tile.image.as_ref().ok());
        let found = || images.map(|image| image.layout().data_type.clone()).reduce(common_type);
        let data_type = data_type.or_else(found).unwrap_or(DataType::UInt8);
        let absent = if absent_is_zero {
            array_of(&data_type, MutableBuffer::from_len_zeroed(pixel_bytes(&data_type)).into(), None)
        } else {
            new_null_array(&data_type, 1)
        };
        Self { name: name.into(), grid, data_type, tile_size, tiles, absent, mask: None }
    }

    /// One band of one file, which messages call `file`.
    pub fn of_band(name: &str, file: &str, dataset: &Dataset, band: &Band) -> Self {
        let single = |image: &Arc<dyn Image>| {
            let tile = Arc::new(Tile { name: file.into(), image: Ok(Arc::clone(image)) });
            let size = (dataset.grid.extent.right, dataset.grid.extent.bottom);
            Self::new(name, dataset.grid.clone(), size, [((0, 0), tile)].into(), false, None)
        };
        Self { mask: band.mask.as_ref().map(single).map(Arc::new), ..single(&band.image) }
    }

    /// The value of a pixel that no file holds, as an array of one.
    pub fn absent(&self) -> &ArrayRef {
        &self.absent
    }

    /// The tiles that exist among those that `rect` touches.
    pub fn tiles_in(&self, rect: Rect) -> impl Iterator<Item = &Arc<Tile>> {
        let places = rect.tiles(self.tile_size);
        let in_columns = self.tiles.range((places.left, places.top)..=(places.right - 1, places.bottom - 1));
        in_columns.filter(move |((_, row), _)| places.rows().contains(row)).map(|(_, tile)| tile)
    }

    /// The layout of the first readable tile. The others usually share it.
    pub(crate) fn layout(&self) -> Option<&Layout> {
        self.images().next().map(|image| image.layout())
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.images().next().is_some_and(|image| image.is_remote())
    }

    fn images(&self) -> impl Iterator<Item = &Arc<dyn Image>> {
        self.tiles.values().filter_map(|tile| tile.image.as_ref().ok())
    }

    pub(crate) fn error(&self, tile: &Tile, cause: ReadError) -> TileError {
        TileError { layer: self.name.clone(), tile: tile.name.clone(), cause }
    }
}

fn common_type(a: DataType, b: DataType) -> DataType {
    let types = [a, b];
    let widest = types.iter().max_by_key(|data_type| pixel_bytes(data_type));
    match widest {
        Some(widest) if types.iter().map(|t| (t.is_floating(), t.is_signed_integer())).all_equal() => widest.clone(),
        _ if types.iter().all(DataType::is_integer) => DataType::Int64,
        _ => DataType::Float64,
    }
}
