//! The pixels whose centres are inside a zone.

use super::Span;
use super::outline::Edge;
use crate::grid::{Grid, Rect};

/// Pairs the crossings of each part with each row's line of centres, and merges the parts.
pub fn spans(edges: &mut [Edge], grid: &Grid, band: Rect) -> Vec<Span> {
    edges.sort_unstable_by_key(|edge| edge.part);
    let (mut spans, mut crossings) = (Vec::new(), Vec::new());
    for part in edges.chunk_by(|a, b| a.part == b.part) {
        crossings.clear();
        for edge in part {
            crossings.extend(edge.rows_in(band).map(|row| {
                let column = grid.cut_columns(edge.x_at(grid.y.centre(row))).clamp(band.left, band.right);
                // One integer sorts faster than a pair.
                ((row - band.top) as u64) << 32 | (column - band.left) as u64
            }));
        }
        crossings.sort_unstable();
        spans.extend(crossings.as_chunks().0.iter().filter(|[enter, leave]| enter != leave).map(|&[enter, leave]| {
            Span {
                row: band.top + (enter >> 32) as i32,
                start: band.left + enter as i32,
                end: band.left + leave as i32,
                coverage: 1.0,
            }
        }));
    }
    spans.sort_by_key(|span| (span.row, span.start));
    spans.dedup_by(|next, span| {
        let joins = next.row == span.row && next.start <= span.end;
        if joins {
            span.end = span.end.max(next.end);
        }
        joins
    });
    spans
}
