//! The exact fraction of each pixel that a zone covers.
//!
//! Edges are cut into pieces, one for each pixel that they pass through. A row is then read from left to right,
//! carrying the heights at which the current pixel's left side enters and leaves each polygon. A pixel with no
//! pieces is covered by as much as its side. In a pixel with pieces, the covered width is linear in height between
//! their ends and crossings, so a few slabs give the area. The even-odd rule and the union of parts are applied
//! slab by slab, so shapes that cross or overlap need no repair, and nothing is rounded.

use super::Span;
use super::outline::Edge;
use crate::grid::{Rect, index_at};

/// A coverage this close to 0 or 1 is rounding.
const NOISE: f64 = 1e-14;

/// The part of an edge in one pixel, in coordinates from 0 to 1, with `top < bottom`.
#[derive(Clone, Copy)]
struct Piece {
    row: i32,
    column: i32,
    part: u32,
    top: f64,
    bottom: f64,
    top_x: f64,
    bottom_x: f64,
}

impl Piece {
    fn x_at(&self, y: f64) -> f64 {
        self.top_x + (y - self.top) * (self.bottom_x - self.top_x) / (self.bottom - self.top)
    }
}

/// The spans of edges given in pixel coordinates.
pub fn spans(edges: &[Edge], band: Rect) -> Vec<Span> {
    let mut pieces = Vec::new();
    for edge in edges {
        edge.rows_in(band).for_each(|row| cut(edge, row, band, &mut pieces));
    }
    pieces.sort_unstable_by_key(|piece| ((piece.row - band.top) as u64) << 32 | (piece.column - band.left + 1) as u64);

    let (mut spans, mut side) = (Vec::<Span>::new(), Side::default());
    for line in pieces.chunk_by(|a, b| a.row == b.row) {
        let row = line[0].row;
        let mut emit = |start: i32, end: i32, coverage: f64| {
            let coverage = if coverage > 1.0 - NOISE { 1.0 } else { coverage };
            match spans.last_mut() {
                _ if start >= end || coverage < NOISE => {}
                Some(last) if (last.row, last.end, last.coverage) == (row, start, coverage) => last.end = end,
                _ => spans.push(Span { row, start, end, coverage }),
            }
        };
        side.toggles.clear();
        let mut next = band.left;
        for pixel in line.chunk_by(|a, b| a.column == b.column) {
            let column = pixel[0].column;
            if column > next {
                emit(next, column, side.area(&[]));
            }
            if column >= band.left {
                emit(column, column + 1, side.area(pixel));
            }
            side.step_over(pixel);
            next = column + 1;
        }
        emit(next, band.right, side.area(&[]));
    }
    spans
}

/// Cuts an edge's stretch of one row at each column. What lies left of the band is one piece, in the column before.
fn cut(edge: &Edge, row: i32, band: Rect, pieces: &mut Vec<Piece>) {
    let end_at = |y: f64| (if y == edge.to.y { edge.to.x } else { edge.x_at(y) }, y - f64::from(row));
    let (top, bottom) = (end_at(edge.from.y.max(row.into())), end_at(edge.to.y.min(f64::from(row) + 1.0)));
    let (left, right) = if top.0 <= bottom.0 { (top, bottom) } else { (bottom, top) };
    let mut from = left;
    for column in index_at(left.0).max(band.left - 1)..band.right {
        let boundary = f64::from(column) + 1.0;
        let is_last = right.0 <= boundary;
        let to = if is_last {
            right
        } else {
            let y = left.1 + (boundary - left.0) * (right.1 - left.1) / (right.0 - left.0);
            (boundary, y.clamp(top.1, bottom.1))
        };
        let (upper, lower) = if from.1 < to.1 { (from, to) } else { (to, from) };
        if upper.1 < lower.1 {
            let (top_x, bottom_x) = (upper.0 - f64::from(column), lower.0 - f64::from(column));
            pieces.push(Piece { row, column, part: edge.part, top: upper.1, bottom: lower.1, top_x, bottom_x });
        }
        if is_last {
            break;
        }
        from = to;
    }
}

/// The left side of the current pixel, and scratch space.
#[derive(Default)]
struct Side {
    /// By part, the heights at which the side passes in or out of that part, in order.
    toggles: Vec<(u32, f64)>,
    pieces: Vec<Piece>,
    heights: Vec<f64>,
    slab: Slab,
}

impl Side {
    /// Moves to the next pixel. Ends that two pieces share cancel.
    fn step_over(&mut self, pixel: &[Piece]) {
        for toggle in pixel.iter().flat_map(|piece| [(piece.part, piece.top), (piece.part, piece.bottom)]) {
            let place = self.toggles.partition_point(|other| *other < toggle);
            if self.toggles.get(place) == Some(&toggle) {
                self.toggles.remove(place);
            } else {
                self.toggles.insert(place, toggle);
            }
        }
    }

    fn area(&mut self, pixel: &[Piece]) -> f64 {
        self.simple_area(pixel).unwrap_or_else(|| self.swept_area(pixel))
    }

    /// Most pixels have one part, and at most one piece, which lies wholly inside or outside it on the left.
    fn simple_area(&self, pixel: &[Piece]) -> Option<f64> {
        let part = self.toggles.first().map(|toggle| toggle.0);
        if part != self.toggles.last().map(|toggle| toggle.0) {
            return None;
        }
        let side: f64 = self.toggles.as_chunks().0.iter().map(|[enter, leave]| leave.1 - enter.1).sum();
        let piece = match pixel {
            [] => return Some(side),
            [piece] if part.is_none_or(|part| part == piece.part) => piece,
            _ => return None,
        };
        let above = self.toggles.partition_point(|toggle| toggle.1 <= piece.top);
        let beyond = (piece.bottom - piece.top) * (1.0 - (piece.top_x + piece.bottom_x) / 2.0);
        let is_clear = self.toggles.get(above).is_none_or(|toggle| toggle.1 >= piece.bottom);
        is_clear.then_some(if above % 2 == 1 { side - beyond } else { side + beyond })
    }

    fn swept_area(&mut self, pixel: &[Piece]) -> f64 {
        let Self { toggles, pieces, heights, slab } = self;
        pieces.clear();
        pieces.extend(toggles.as_chunks().0.iter().map(|&[(part, top), (_, bottom)]| Piece {
            row: 0,
            column: 0,
            part,
            top,
            bottom,
            top_x: 0.0,
            bottom_x: 0.0,
        }));
        pieces.extend(pixel);
        pieces.sort_unstable_by(|a, b| a.top.total_cmp(&b.top));
        heights.clear();
        heights.extend(pieces.iter().flat_map(|piece| [piece.top, piece.bottom]));
        heights.sort_unstable_by(f64::total_cmp);
        heights.dedup();

        slab.pieces.clear();
        let mut waiting = pieces.iter().peekable();
        let slab_area = |&[top, bottom]: &[f64; 2]| {
            slab.pieces.retain(|piece| piece.bottom > top);
            slab.pieces.extend(std::iter::from_fn(|| waiting.next_if(|piece| piece.top <= top)));
            slab.area(top, bottom)
        };
        heights.array_windows().map(slab_area).sum()
    }
}

/// The pieces that span a slab of a pixel from its top to its bottom.
#[derive(Default)]
struct Slab {
    pieces: Vec<Piece>,
    /// The parts that a point is inside, on the way across.
    inside: Vec<u32>,
}

impl Slab {
    fn area(&mut self, top: f64, bottom: f64) -> f64 {
        let width = self.width_at((top + bottom) / 2.0);
        let keeps_order = |[a, b]: &[Piece; 2]| [top, bottom].iter().all(|&y| a.x_at(y) <= b.x_at(y) + NOISE);
        if self.pieces.array_windows().all(keeps_order) {
            return width * (bottom - top);
        }
        let mut heights = vec![top, bottom];
        for (index, a) in self.pieces.iter().enumerate() {
            let gaps =
                self.pieces[..index].iter().map(|b| (a.x_at(top) - b.x_at(top), a.x_at(bottom) - b.x_at(bottom)));
            let crossings = gaps.filter(|(upper, lower)| upper * lower < 0.0);
            heights.extend(crossings.map(|(upper, lower)| top + (bottom - top) * upper / (upper - lower)));
        }
        heights.sort_unstable_by(f64::total_cmp);
        heights.array_windows().map(|[top, bottom]| self.width_at((top + bottom) / 2.0) * (bottom - top)).sum()
    }

    /// The covered width at a height. It leaves the pieces in their order there.
    fn width_at(&mut self, y: f64) -> f64 {
        self.pieces.sort_by(|a, b| a.x_at(y).total_cmp(&b.x_at(y)));
        self.inside.clear();
        let (mut width, mut last_x) = (0.0, 0.0);
        for piece in &self.pieces {
            let x = piece.x_at(y);
            if !self.inside.is_empty() {
                width += x - last_x;
            }
            match self.inside.iter().position(|&part| part == piece.part) {
                Some(index) => _ = self.inside.swap_remove(index),
                None => self.inside.push(piece.part),
            }
            last_x = x;
        }
        if self.inside.is_empty() { width } else { width + 1.0 - last_x }
    }
}
