//! Sweeps all the zones down the grid, and cuts their spans into windows.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::window::columns_of;
use super::{Input, Piece, Scan, Window};
use crate::grid::{Rect, Tiling};
use crate::zone::{Outline, Span, Zone};

/// Fewer zones than this are not worth handing to another thread.
const ZONES_PER_JOB: usize = 16;

/// Yields the windows of each band of rows that holds any pixel.
pub struct Sweep {
    scan: Arc<Scan>,
    /// The rows of each zone that the sweep has not reached, the nearest last.
    waiting: Vec<(Range<i32>, u32)>,
    active: Vec<(Range<i32>, u32, Outline)>,
    row: i32,
    /// Progress is counted in rows of zones.
    rows_done: usize,
    rows_in_all: usize,
}

impl Sweep {
    pub fn new(scan: Arc<Scan>) -> Self {
        let rows = |(index, zone): (usize, &Zone)| {
            Some((zone.footprint(&scan.frame).into_iter().reduce(Rect::union)?.rows(), index as u32))
        };
        let mut waiting: Vec<_> =
            scan.zones.par_iter().enumerate().with_min_len(ZONES_PER_JOB).filter_map(rows).collect();
        waiting.sort_unstable_by_key(|(rows, _)| Reverse(rows.start));
        let rows_in_all = waiting.iter().map(|(rows, _)| rows.len()).sum();
        Self { scan, waiting, active: Vec::new(), row: i32::MIN, rows_done: 0, rows_in_all }
    }

    fn activate(&mut self, bottom: i32) {
        let Scan { zones, frame, membership, .. } = &*self.scan;
        let reached = self.waiting.partition_point(|(rows, _)| rows.start >= bottom);
        let outline =
            |(rows, zone): (Range<i32>, u32)| (rows, zone, Outline::new(&zones[zone as usize], frame, *membership));
        self.active.par_extend(self.waiting.par_drain(reached..).with_min_len(ZONES_PER_JOB).map(outline));
    }
}

impl Iterator for Sweep {
    type Item = Vec<Window>;

    fn next(&mut self) -> Option<Vec<Window>> {
        let scan = &*Arc::clone(&self.scan);
        let grid = &scan.frame.grid;
        let starts = self.active.iter().filter_map(|(.., outline)| outline.next_row(self.row));
        let rows = scan.windows.rows.block_at(starts.chain(self.waiting.last().map(|(rows, _)| rows.start)).min()?);
        self.row = rows.end;
        self.activate(rows.end);

        let band = Rect::new(grid.extent.columns(), rows.clone());
        let cut_zone = |(_, zone, outline): &mut (_, u32, Outline)| cut(scan, *zone, &outline.spans(grid, band), &rows);
        let mut pieces: Vec<_> =
            self.active.par_iter_mut().with_min_len(ZONES_PER_JOB).flat_map_iter(cut_zone).collect();
        pieces.sort_unstable_by_key(|(columns, _, piece)| (columns.start, piece.zone));
        let before = self.rows_done as f64;
        self.rows_done +=
            self.active.iter().map(|(own, ..)| (own.start.max(rows.start)..own.end.min(rows.end)).len()).sum::<usize>();
        self.active.retain(|(.., outline)| outline.next_row(rows.end).is_some());

        let rows = rows.start..rows.start + scan.windows.rows.block;
        let row_areas_ha = Arc::default();
        let share = (self.rows_done as f64 - before) / pieces.len() as f64;
        let mut windows = Vec::<Window>::new();
        for ((columns, needed, piece), count) in pieces.into_iter().zip(1..) {
            let progress = (before + share * f64::from(count)) / self.rows_in_all as f64;
            match windows.last_mut() {
                Some(window) if window.rect.left == columns.start => {
                    window.needed = window.needed.union(needed);
                    window.pieces.push(piece);
                }
                _ => windows.push(Window {
                    rect: Rect::new(
                        columns.start..columns.end.max(columns.start + scan.windows.columns.block),
                        rows.clone(),
                    ),
                    pieces: vec![piece],
                    row_areas_ha: Arc::clone(&row_areas_ha),
                    progress,
                    needed,
                    mosaics: Vec::new(),
                }),
            }
        }
        Some(windows)
    }
}

/// One zone's spans in a band, parted by window: each window's columns, the bounds of the spans in it, and those.
fn cut(scan: &Scan, zone: u32, spans: &[Span], rows: &Range<i32>) -> Vec<(Range<i32>, Rect, Piece)> {
    let Some(columns) = columns_of(spans) else { return Vec::new() };
    let mut pieces =
        window_columns(scan, columns, rows).map(|columns| (columns, Piece { zone, spans: Vec::new() })).collect_vec();
    for span in spans {
        let first = pieces.partition_point(|(columns, _)| columns.end <= span.start);
        for (columns, piece) in pieces[first..].iter_mut().take_while(|(columns, _)| columns.start < span.end) {
            // Most rows have a span in a window that has any. Between the parts of a zone, many have none.
            if piece.spans.is_empty() {
                piece.spans.reserve_exact(spans.len().min(rows.len()));
            }
            piece.spans.push(Span { start: span.start.max(columns.start), end: span.end.min(columns.end), ..*span });
        }
    }
    pieces.into_iter().filter_map(|(columns, piece)| Some((columns, piece.bounds()?, piece))).collect()
}

/// The windows across these columns, less those of tiles where a required layer has no file.
fn window_columns(scan: &Scan, columns: Range<i32>, rows: &Range<i32>) -> impl Iterator<Item = Range<i32>> {
    let tiling = scan.windows.columns;
    let cover = move |within: Range<i32>, at: fn(Tiling, i32) -> Range<i32>| {
        std::iter::successors(Some(at(tiling, within.start)), move |last| {
            (last.end < within.end).then(|| at(tiling, last.end))
        })
    };
    cover(columns.clone(), Tiling::tile_at).flat_map(move |tile| {
        let has_files = |input: &Input| input.source.may_have_files(&scan.frame, Rect::new(tile.clone(), rows.clone()));
        let is_wanted = scan.inputs.iter().filter(|input| input.is_required).all(has_files);
        let is_blank = scan.summarises && !scan.inputs.iter().any(has_files);
        let at = if is_blank { Tiling::tile_at } else { Tiling::block_at };
        cover(tile.start.max(columns.start)..tile.end.min(columns.end), at).take_while(move |_| is_wanted)
    })
}
