//! Scattered pixels of a layer, grouped by file and block so that each block is decoded once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, concat, not, nullif, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Pixel;
use crate::image::{Image, Pixels};
use crate::source::{Source, Tile};
use crate::store::Stored;
use crate::{ReadError, TileError, cpu};

const FILES_AT_ONCE: usize = 32;
const BLOCKS_TO_A_JOB: usize = 16;
/// Costs are counted in compressed bytes. This one is for a request to a remote store.
const REQUEST_COST: usize = 512 << 10;
/// For finding that a block is constant.
const LOOK_COST: usize = 1 << 10;

pub struct Picks<'a> {
    source: &'a Source,
    files: Vec<FilePicks>,
    count: usize,
}

struct FilePicks {
    tile: Arc<Tile>,
    /// The file's image, or an overview of it.
    image: Arc<dyn Image>,
    /// Sorted by block.
    picks: Arc<[Pick]>,
}

#[derive(Clone, Copy)]
struct Pick {
    block: u64,
    /// The pixel's place in its block.
    offset: u32,
    /// Its place in the result.
    slot: u32,
}

impl<'a> Picks<'a> {
    /// Takes each pixel from the coarsest overview that still has a pixel every `spacing` of the layer's.
    pub async fn new(source: &'a Source, pixels: &[Option<Pixel>], spacing: f64) -> Result<Self, TileError> {
        let (width, height) = source.tile_size;
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        let present = pixels.iter().zip(0..).filter_map(|(pixel, slot)| Some(((*pixel)?, slot)));
        for (place, run) in &present.chunk_by(|((x, y), _)| (x.div_euclid(width), y.div_euclid(height))) {
            let within = |((x, y), slot): (Pixel, u32)| ((x.rem_euclid(width), y.rem_euclid(height)), slot);
            by_place.entry(place).or_default().extend(run.map(within));
        }
        let opening = by_place.into_iter().filter_map(|(place, pixels)| {
            let tile = source.tiles.get(&place)?;
            Some(async move { FilePicks::new(tile, pixels, spacing).await.map_err(|cause| source.error(tile, cause)) })
        });
        Ok(Self { source, files: all(opening.collect()).await?, count: pixels.len() })
    }

    /// About as much work as inflating this many bytes.
    pub async fn cost(&self) -> Result<usize, TileError> {
        let costs = self.files.iter().map(|file| self.blame(file, file.cost()));
        Ok(all(costs.collect()).await?.into_iter().sum())
    }

    /// The pixels' codes, which are NULL where `mask` is 0.
    pub async fn read_through(self, mask: Option<Self>) -> Result<ArrayRef, TileError> {
        let codes = self.read().await?;
        let Some(mask) = mask else { return Ok(codes) };
        let is_shown = cast(&mask.read().await?, &DataType::Boolean);
        is_shown.and_then(|is_shown| nullif(&codes, &not(is_shown.as_boolean())?)).map_err(|error| self.broken(&error))
    }

    async fn read(&self) -> Result<ArrayRef, TileError> {
        let reads = self.files.iter().map(|file| self.blame(file, file.read(&self.source.data_type)));
        let parts = all(reads.collect()).await?;
        let mut positions = vec![None; self.count];
        for (pick, position) in self.files.iter().flat_map(|file| file.picks.iter()).zip(0..) {
            positions[pick.slot as usize] = Some(position);
        }
        let parts = parts.iter().flatten().chain([self.source.absent()]).map(AsRef::as_ref).collect_vec();
        concat(&parts)
            .and_then(|codes| take(&codes, &UInt32Array::from(positions), None))
            .map_err(|it| self.broken(&it))
    }

    async fn blame<T>(
        &self,
        file: &FilePicks,
        work: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<T, TileError> {
        work.await.map_err(|cause| self.source.error(&file.tile, cause))
    }

    fn broken(&self, error: &ArrowError) -> TileError {
        TileError { layer: self.source.name.clone(), tile: "its pixels".into(), cause: unreadable(error) }
    }
}

impl FilePicks {
    async fn new(tile: &Arc<Tile>, pixels: Vec<(Pixel, u32)>, spacing: f64) -> Result<Self, ReadError> {
        let full = tile.image.clone()?;
        let (width, height) = (full.layout().width, full.layout().height);
        let overviews = if spacing >= 2.0 { full.overviews().await? } else { Vec::new() };
        let is_fine = |image: &Arc<dyn Image>| f64::from(image.layout().width + 1) * spacing >= f64::from(width);
        let image = overviews.into_iter().filter(is_fine).min_by_key(|image| image.layout().width).unwrap_or(full);
        let layout = image.layout();
        let scale =
            |index: i32, from: i32, to: i32| ((f64::from(index) + 0.5) * (f64::from(to) / f64::from(from))) as i32;
        let across = layout.blocks_across();
        let pick = |((x, y), slot): (Pixel, u32)| {
            let (x, y) = (scale(x, width, layout.width), scale(y, height, layout.height));
            let block = (y / layout.block_height) as u64 * across + (x / layout.block_width) as u64;
            Pick { block, offset: (y % layout.block_height * layout.block_width + x % layout.block_width) as u32, slot }
        };
        let picks = pixels.into_iter().map(pick).sorted_by_key(|pick| pick.block).collect();
        Ok(Self { tile: Arc::clone(tile), image, picks })
    }

    fn blocks(&self) -> Vec<u64> {
        self.picks.iter().map(|pick| pick.block).dedup().collect()
    }

    async fn cost(&self) -> Result<usize, ReadError> {
        if self.image.is_remote() {
            return Ok(self.blocks().len() * REQUEST_COST);
        }
        // Writing a pixel is some twenty times cheaper than inflating a byte, and only a constant block shrinks so far.
        let decoded = self.image.layout().block_bytes();
        let cost = |bytes: usize| if bytes < decoded / 500 { LOOK_COST } else { bytes + decoded / 20 };
        Ok(self.image.fetch(&self.blocks()).await?.iter().map(|stored| cost(self.image.cost(stored))).sum())
    }

    /// The codes of the picks, in their order and in several parts.
    async fn read(&self, data_type: &DataType) -> Result<Vec<ArrayRef>, ReadError> {
        let stored = self.image.fetch(&self.blocks()).await?;
        let lengths = self.picks.chunk_by(|a, b| a.block == b.block).map(<[Pick]>::len).collect_vec();
        let mut end = 0;
        let jobs = stored.chunks(BLOCKS_TO_A_JOB).zip(lengths.chunks(BLOCKS_TO_A_JOB)).map(|(stored, lengths)| {
            let range = end..end + lengths.iter().sum::<usize>();
            end = range.end;
            let (image, picks, stored) = (Arc::clone(&self.image), Arc::clone(&self.picks), stored.to_vec());
            let data_type = data_type.clone();
            cpu::spawn(move || decode(&*image, &picks[range], &stored, &data_type))
        });
        try_join_all(jobs.collect_vec()).await
    }
}

fn decode(image: &dyn Image, picks: &[Pick], stored: &[Stored], data_type: &DataType) -> Result<ArrayRef, ReadError> {
    let mut parts = Vec::new();
    for (picks, stored) in picks.chunk_by(|a, b| a.block == b.block).zip(stored) {
        let pixels = image.decode(picks[0].block, stored)?;
        let offset = |pick: &Pick| if matches!(pixels, Pixels::Varied(_)) { pick.offset } else { 0 };
        let offsets = UInt32Array::from_iter_values(picks.iter().map(offset));
        parts.push(take(pixels.array(), &offsets, None).map_err(|error| unreadable(&error))?);
    }
    let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    concat(&parts).and_then(|codes| cast(&codes, data_type)).map_err(|error| unreadable(&error))
}

fn unreadable(error: &ArrowError) -> ReadError {
    ReadError::Unsupported(error.to_string())
}

/// In order, and few enough at once that local files do not use up the process's handles.
async fn all<T>(work: Vec<impl Future<Output = Result<T, TileError>>>) -> Result<Vec<T>, TileError> {
    stream::iter(work).buffered(FILES_AT_ONCE).try_collect().await
}
