//! Sweeps a zone from its first row to its last, a band of rows at a time.

use std::cmp::Reverse;
use std::ops::Range;

use geo_types::Coord;

use super::{Membership, Span, Zone, centres, copies, coverage, rings};
use crate::geodesy::Frame;
use crate::grid::{Grid, Rect, index_at};

/// A side of a polygon, with `from.y < to.y`. Level sides decide nothing and are left out.
#[derive(Debug)]
pub struct Edge {
    pub from: Coord,
    pub to: Coord,
    /// The rows that it bears on.
    pub rows: Range<i32>,
    /// The polygon that it belongs to.
    pub part: u32,
}

impl Edge {
    pub fn x_at(&self, y: f64) -> f64 {
        self.from.x + (y - self.from.y) * (self.to.x - self.from.x) / (self.to.y - self.from.y)
    }

    pub fn rows_in(&self, band: Rect) -> Range<i32> {
        self.rows.start.max(band.top)..self.rows.end.min(band.bottom)
    }
}

/// A zone part of the way through its sweep.
#[derive(Debug)]
pub struct Outline {
    membership: Membership,
    /// Edges that the sweep has not reached, the nearest last.
    waiting: Vec<Edge>,
    active: Vec<Edge>,
}

impl Outline {
    pub fn new(zone: &Zone, frame: &Frame, membership: Membership) -> Self {
        match zone {
            Zone::Area(polygons) => {
                let parts =
                    polygons.iter().flat_map(|polygon| copies(polygon, frame).map(move |(shift, _)| (polygon, shift)));
                let edges = parts.zip(0..).flat_map(|((polygon, shift), part)| {
                    let place = move |vertex: Coord| frame.grid.upright(vertex) + Coord { x: shift, y: 0.0 };
                    let sides = rings(polygon).flat_map(|ring| ring.lines());
                    sides
                        .filter_map(move |side| edge(&frame.grid, membership, place(side.start), place(side.end), part))
                });
                Self::of_edges(edges.collect(), membership)
            }
            Zone::Points(_) | Zone::Everywhere => {
                let sides = zone.footprint(frame).into_iter().zip(0..).flat_map(|(rect, part)| {
                    let corner = |column: i32, row: i32| Coord {
                        x: frame.grid.x.coordinate(column.into()),
                        y: frame.grid.y.coordinate(row.into()),
                    };
                    [rect.left, rect.right].map(|x| {
                        edge(&frame.grid, Membership::Centre, corner(x, rect.top), corner(x, rect.bottom), part)
                    })
                });
                Self::of_edges(sides.flatten().collect(), Membership::Centre)
            }
        }
    }

    fn of_edges(mut waiting: Vec<Edge>, membership: Membership) -> Self {
        waiting.sort_unstable_by_key(|edge| Reverse(edge.rows.start));
        Self { membership, waiting, active: Vec::new() }
    }

    /// The first row from `row` on that may hold pixels.
    pub fn next_row(&self, row: i32) -> Option<i32> {
        if self.active.is_empty() { self.waiting.last().map(|edge| edge.rows.start.max(row)) } else { Some(row) }
    }

    /// The zone's spans in `band`, by row and column. Each band must lie below the one before.
    pub fn spans(&mut self, grid: &Grid, band: Rect) -> Vec<Span> {
        let reached = self.waiting.partition_point(|edge| edge.rows.start >= band.bottom);
        self.active.extend(self.waiting.drain(reached..));
        let spans = match self.membership {
            Membership::Centre => centres::spans(&mut self.active, grid, band),
            Membership::Coverage => coverage::spans(&self.active, band),
        };
        self.active.retain(|edge| edge.rows.end > band.bottom);
        spans
    }
}

/// Centres are tested in the CRS's coordinates, where ties are defined. Coverage is measured in pixels.
fn edge(grid: &Grid, membership: Membership, a: Coord, b: Coord, part: u32) -> Option<Edge> {
    let (a, b, rows) = match membership {
        Membership::Centre => {
            let cuts = (grid.cut_rows(a.y), grid.cut_rows(b.y));
            (a, b, cuts.0.min(cuts.1)..cuts.0.max(cuts.1))
        }
        Membership::Coverage => {
            let [a, b] = [a, b].map(|at| Coord { x: grid.x.snapped_position(at.x), y: grid.y.snapped_position(at.y) });
            (a, b, index_at(a.y.min(b.y))..-index_at(-a.y.max(b.y)))
        }
    };
    let rows = rows.start.max(grid.extent.top)..rows.end.min(grid.extent.bottom);
    let (from, to) = if a.y < b.y { (a, b) } else { (b, a) };
    (from.y < to.y && !rows.is_empty()).then_some(Edge { from, to, rows, part })
}
