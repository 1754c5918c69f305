//! Cuts a scan into rectangles of whole windows, so that no block is decoded by two of them.
//!
//! The zones' bounds are split along their longer side again and again, as in a k-d tree. Many small zones that lie
//! near each other share a shard, and a huge zone spans several.

use itertools::Itertools;

use super::Windows;
use crate::grid::Rect;

/// A shard holds its zones in memory, so a crowd of them is split even if it lies on few blocks.
const MAX_FOOTPRINTS: usize = 50_000;

/// A part of a scan.
#[derive(Debug)]
pub struct Shard {
    /// The pixels that it visits.
    pub bounds: Rect,
    /// Each zone that may have pixels there, in order.
    pub zones: Vec<u32>,
}

impl Windows {
    /// Shards of at most `most_windows` each, for zones with these footprints. `has_files` says whether a rectangle
    /// of pixels has anything to read: one that has not is cheap at any size.
    pub fn shards(
        &self,
        footprints: &[(u32, Rect)],
        most_windows: usize,
        has_files: impl Fn(Rect) -> bool,
    ) -> Vec<Shard> {
        let mut pending = vec![footprints.iter().map(|&(zone, rect)| (zone, self.numbers(rect))).collect_vec()];
        let mut shards = Vec::new();
        while let Some(members) = pending.pop() {
            let Some(hull) = members.iter().map(|(_, rect)| *rect).reduce(Rect::union) else { continue };
            let parts = estimate(members.iter().map(|(_, rect)| *rect))
                .div_ceil(most_windows)
                .max(members.len().div_ceil(MAX_FOOTPRINTS));
            let length = hull.width().max(hull.height());
            if parts == 1 || length == 1 || (members.len() <= MAX_FOOTPRINTS && !has_files(self.pixels(hull))) {
                shards.push(Shard {
                    bounds: self.pixels(hull),
                    zones: members.iter().map(|(zone, _)| *zone).dedup().collect(),
                });
                continue;
            }
            let cut = (length as u128 * (parts / 2) as u128 / parts as u128).max(1) as i32;
            let halves = if hull.width() == length {
                [Rect { left: hull.left + cut, ..hull }, Rect { right: hull.left + cut, ..hull }]
            } else {
                [Rect { top: hull.top + cut, ..hull }, Rect { bottom: hull.top + cut, ..hull }]
            };
            let within =
                |half| members.iter().filter_map(|&(zone, rect)| Some((zone, rect.intersection(half)?))).collect();
            pending.extend(halves.map(within));
        }
        shards
    }

    /// At most how many windows lie under these rectangles of pixels.
    pub fn count(&self, rects: impl Iterator<Item = Rect> + Clone) -> usize {
        estimate(rects.map(|rect| self.numbers(rect)))
    }

    fn numbers(&self, pixels: Rect) -> Rect {
        let range = |tiling: crate::grid::Tiling, from, to: i32| {
            tiling.block_number(from) as i32..tiling.block_number(to - 1) as i32 + 1
        };
        Rect::new(range(self.columns, pixels.left, pixels.right), range(self.rows, pixels.top, pixels.bottom))
    }

    fn pixels(&self, numbers: Rect) -> Rect {
        let (columns, rows) = (self.columns, self.rows);
        Rect::new(
            columns.block_start(numbers.left)..columns.block_start(numbers.right),
            rows.block_start(numbers.top)..rows.block_start(numbers.bottom),
        )
    }
}

/// No more than the rectangles' areas together, nor than the area of their bounds.
fn estimate(rects: impl Iterator<Item = Rect> + Clone) -> usize {
    let area = |rect: Rect| rect.width() * rect.height();
    rects.clone().map(area).fold(0, usize::saturating_add).min(rects.reduce(Rect::union).map_or(0, area))
}
