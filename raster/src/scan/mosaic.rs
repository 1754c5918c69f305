//! Puts a window's pixels of one layer together from the blocks under it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, new_null_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::ArrowNativeType;
use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use super::Window;
use super::alignment::{AlignedSource, Lookup};
use super::blocks::{Block, BlockCache};
use super::placement::{Pairs, Placement, Run, split};
use crate::geodesy::Frame;
use crate::grid::Rect;
use crate::image::{Image, Layout, Pixels, array_of, bytes_of, pixel_bytes, with_word};
use crate::kernel::has_data;
use crate::source::{Source, Tile};
use crate::{ReadError, TileError};

/// One block's share of a window. `B` is first the block's number, and then the block.
#[derive(Debug)]
struct Patch<B> {
    tile: Arc<Tile>,
    block: Result<(Arc<dyn Image>, B), ReadError>,
    placement: Placement,
}

#[derive(Debug)]
pub struct Mosaic<B = Arc<Block>> {
    source: Arc<Source>,
    patches: Vec<Patch<B>>,
    /// Whether the patches hold every pixel that a span needs.
    is_complete: bool,
    mask: Option<Box<Self>>,
}

impl<B> Mosaic<B> {
    /// Each readable block, with its image.
    pub fn blocks(&self) -> impl Iterator<Item = &(Arc<dyn Image>, B)> {
        self.patches.iter().flat_map(|patch| &patch.block)
    }
}

impl Mosaic<u64> {
    /// Finds the blocks under each window's spans.
    pub fn drafts(aligned: &AlignedSource, frame: &Frame, windows: &[Window]) -> Vec<Self> {
        let draft = |window: &Window| Self::draft(aligned, &aligned.source, frame, window);
        if aligned.alignment.is_warped() {
            windows.par_iter().map(draft).collect()
        } else {
            windows.iter().map(draft).collect()
        }
    }

    fn draft(aligned: &AlignedSource, source: &Arc<Source>, frame: &Frame, window: &Window) -> Self {
        let mask = source.mask.as_ref().map(|mask| Box::new(Self::draft(aligned, mask, frame, window)));
        let mut mosaic = Self { source: Arc::clone(source), patches: Vec::new(), is_complete: true, mask };
        let (alignment, needed) = (&aligned.alignment, window.needed);
        let shifted = alignment.shifted(window.rect).zip(alignment.shifted(needed));
        if let Some(patch) = shifted.and_then(|(rect, needed)| whole_block(source, rect, needed)) {
            mosaic.patches.push(patch);
        } else if aligned.may_have_files(frame, needed) {
            match alignment.lookup(frame, needed) {
                Lookup::Axes(columns, rows) => mosaic.add_grids(window, needed, &columns, &rows),
                Lookup::Pixels(pixels) => mosaic.add_scattered(window, needed, &pixels),
            }
        }
        mosaic
    }

    fn add_grids(&mut self, window: &Window, needed: Rect, columns: &[i32], rows: &[i32]) {
        let (tile_width, tile_height) = self.source.tile_size;
        let columns = ((needed.left - window.rect.left) as u32..).zip(columns).map(|(to, &from)| Run::one(to, from));
        let rows = needed
            .rows()
            .zip(rows)
            .map(|(row, &from)| Run::one(window.rect.offset(row, window.rect.left) as u32, from));
        let (by_column, by_row) = (split(columns.coalesce(Run::join), tile_width), split(rows, tile_height));
        for ((&tile_column, columns), (&tile_row, rows)) in iproduct!(&by_column, &by_row) {
            let Some((tile, image)) = self.image((tile_column, tile_row)) else { continue };
            let Layout { block_width, block_height, .. } = *image.layout();
            let within = |runs: &[Run], size| split(runs.iter().copied(), size).into_iter();
            let columns = within(columns, block_width).map(|(index, runs)| (index, Arc::new(runs))).collect_vec();
            for (block_row, rows) in within(rows, block_height) {
                let rows = Arc::new(rows.iter().map(|row| (row.to, (row.from * block_width) as u32)).collect_vec());
                self.patches.extend(columns.iter().map(|(block_column, columns)| Patch {
                    tile: Arc::clone(&tile),
                    block: Ok((
                        Arc::clone(&image),
                        block_row as u64 * image.layout().blocks_across() + *block_column as u64,
                    )),
                    placement: Placement::Grid { columns: Arc::clone(columns), rows: Arc::clone(&rows) },
                }));
            }
        }
    }

    fn add_scattered(&mut self, window: &Window, needed: Rect, pixels: &[(i32, i32)]) {
        let (tile_width, tile_height) = self.source.tile_size;
        let offsets =
            iproduct!(needed.rows(), needed.columns()).map(|(row, column)| window.rect.offset(row, column) as u32);
        let mut patches = BTreeMap::new();
        let mut rest = offsets.zip(pixels.iter().copied()).peekable();
        // Neighbours mostly share a block, so it is looked up once for each run of them.
        while let Some(&(_, (column, row))) = rest.peek() {
            let place = (column.div_euclid(tile_width), row.div_euclid(tile_height));
            let (x, y) = (column.rem_euclid(tile_width), row.rem_euclid(tile_height));
            let image = self.image(place);
            let (width, height) = image.as_ref().map_or((tile_width, tile_height), |(_, image)| {
                (image.layout().block_width, image.layout().block_height)
            });
            let side = |at: i32, within: i32, block: i32, tile: i32| -> Range<i32> {
                let start = within - within % block;
                at - within + start..(at - within).saturating_add(tile.min(start + block))
            };
            let block = Rect::new(side(column, x, width, tile_width), side(row, y, height, tile_height));
            let inside =
                |(_, (column, row)): &(u32, (i32, i32))| block.columns().contains(column) && block.rows().contains(row);
            let run = std::iter::from_fn(|| rest.next_if(inside));
            let Some((tile, image)) = image else {
                run.for_each(drop);
                continue;
            };
            let index = (y / height) as u64 * image.layout().blocks_across() + (x / width) as u64;
            let (.., pairs) = patches.entry((place, index)).or_insert((tile, image, Pairs::new()));
            pairs.extend(run.map(|(to, (column, row))| (to, ((row - block.top) * width + column - block.left) as u32)));
        }
        self.patches.extend(patches.into_iter().map(|((_, index), (tile, image, pairs))| Patch {
            tile,
            block: Ok((image, index)),
            placement: Placement::Scattered(pairs),
        }));
    }

    /// The readable image at a place. A missing one leaves a gap, and an unreadable one a patch that fails.
    fn image(&mut self, place: (i32, i32)) -> Option<(Arc<Tile>, Arc<dyn Image>)> {
        let Some(tile) = self.source.tiles.get(&place).cloned() else {
            self.is_complete = false;
            return None;
        };
        match tile.image.clone() {
            Ok(image) => Some((tile, image)),
            Err(error) => {
                self.patches.push(Patch { tile, block: Err(error), placement: Placement::Whole });
                None
            }
        }
    }

    /// Claims the blocks from the cache.
    pub fn resolve(self, cache: &mut BlockCache) -> Mosaic {
        let claim = |Patch { tile, block, placement }| {
            let block = block.map(|(image, index)| {
                let block = cache.block(&image, index, !placement.takes_all_of(image.layout()));
                (image, block)
            });
            Patch { tile, block, placement }
        };
        let patches = self.patches.into_iter().map(claim).collect();
        let mask = self.mask.map(|mask| Box::new(mask.resolve(cache)));
        Mosaic { source: self.source, patches, is_complete: self.is_complete, mask }
    }
}

/// The patch of the one block that is exactly `rect`, if there is one and no `needed` pixel is in its padding.
fn whole_block(source: &Source, rect: Rect, needed: Rect) -> Option<Patch<u64>> {
    let (tile_width, tile_height) = source.tile_size;
    let tile = source.tiles.get(&(rect.left.div_euclid(tile_width), rect.top.div_euclid(tile_height)))?;
    let image = tile.image.as_ref().ok()?;
    let (x, y, layout) = (rect.left.rem_euclid(tile_width), rect.top.rem_euclid(tile_height), image.layout());
    let (width, height) = (layout.block_width, layout.block_height);
    let is_block =
        (rect.width(), rect.height()) == (width as usize, height as usize) && x % width == 0 && y % height == 0;
    let index = (y / height) as u64 * layout.blocks_across() + (x / width) as u64;
    let is_inside = x + needed.right - rect.left <= tile_width && y + needed.bottom - rect.top <= tile_height;
    (is_block && is_inside).then(|| Patch {
        tile: Arc::clone(tile),
        block: Ok((Arc::clone(image), index)),
        placement: Placement::Whole,
    })
}

impl Mosaic {
    pub fn stored_bytes(&self) -> usize {
        self.blocks().map(|(_, block)| block.stored_bytes()).sum()
    }

    pub fn decode(&self, window: Rect) -> Result<Pixels, TileError> {
        let length = window.width() * window.height();
        let valid = match self.mask.as_ref().map(|mask| mask.decode(window)).transpose()? {
            Some(Pixels::Varied(mask)) => NullBuffer::union(mask.nulls(), Some(&NullBuffer::new(has_data(&mask, 0.0))))
                .filter(|valid| valid.null_count() > 0),
            Some(Pixels::Constant(mask)) if !has_data(&mask, 0.0).value(0) => {
                return Ok(Pixels::Constant(new_null_array(&self.source.data_type, 1)));
            }
            _ => None,
        };
        let blocks: Vec<_> = self.patches.iter().map(|patch| self.decode_patch(patch)).try_collect()?;
        Ok(match (&self.patches[..], &blocks[..], valid) {
            ([], _, None) => Pixels::Constant(Arc::clone(&self.source.absent)),
            ([Patch { placement: Placement::Whole, .. }], [pixels], None) => pixels.clone(),
            (_, [first @ Pixels::Constant(value), rest @ ..], None)
                if self.is_complete
                    && rest.iter().all(|other| matches!(other, Pixels::Constant(same) if same == value)) =>
            {
                first.clone()
            }
            (.., valid) => {
                let values =
                    with_word!(pixel_bytes(&self.source.data_type), Word => self.paste::<Word>(&blocks, length));
                let valid = NullBuffer::union(valid.as_ref(), self.gaps(length).as_ref());
                Pixels::Varied(array_of(&self.source.data_type, values, valid))
            }
        })
    }

    fn decode_patch(&self, patch: &Patch<Arc<Block>>) -> Result<Pixels, TileError> {
        let widen = |pixels: ArrayRef| {
            cast(&pixels, &self.source.data_type).map_err(|error| ReadError::damaged(error.to_string()))
        };
        let pixels = patch.block.as_ref().map_err(Clone::clone).and_then(|(_, block)| block.decode()?.try_map(widen));
        pixels.map_err(|cause| self.source.error(&patch.tile, cause))
    }

    fn paste<T: ArrowNativeType>(&self, blocks: &[Pixels], length: usize) -> Buffer {
        let mut window = vec![T::default(); length];
        for (patch, pixels) in self.patches.iter().zip(blocks) {
            let bytes = bytes_of(pixels.array());
            let block = bytes.typed_data::<T>();
            match pixels {
                Pixels::Constant(_) => {
                    patch.placement.for_each_run(length, |to, _, count| window[to..to + count].fill(block[0]))
                }
                Pixels::Varied(_) => patch.placement.for_each_run(length, |to, from, count| match count {
                    1 => window[to] = block[from],
                    _ => window[to..to + count].copy_from_slice(&block[from..from + count]),
                }),
            }
        }
        Buffer::from_vec(window)
    }

    /// NULL where no patch lies, unless such pixels are zero or there are none.
    fn gaps(&self, length: usize) -> Option<NullBuffer> {
        if self.is_complete || self.source.absent.is_valid(0) {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(length);
        valid.append_n(length, false);
        for patch in &self.patches {
            patch
                .placement
                .for_each_run(length, |to, _, count| (to..to + count).for_each(|pixel| valid.set_bit(pixel, true)));
        }
        Some(NullBuffer::new(valid.finish()))
    }
}
