//! Sweeps a zone from its first row to its last, a band of rows at a time.

use std::cmp::Reverse;
use std::ops::Range;

use geo_types::Coord;
use itertools::Itertools;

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
                let mut edges = Vec::with_capacity(polygons.iter().flat_map(rings).map(|ring| ring.0.len()).sum());
                for ((polygon, shift), part) in parts.zip(0..) {
                    let place = |at: &Coord| frame.grid.upright(*at) + Coord { x: shift, y: 0.0 };
                    for ring in rings(polygon) {
                        let vertices = ring.coords().map(|at| Vertex::new(&frame.grid, membership, place(at)));
                        edges.extend(vertices.tuple_windows().filter_map(|(a, b)| edge(&frame.grid, a, b, part)));
                    }
                }
                Self::of_edges(edges, membership)
            }
            Zone::Points(_) | Zone::Everywhere => {
                let sides = zone.footprint(frame).into_iter().zip(0..).flat_map(|(rect, part)| {
                    let corner = |column: i32, row: i32| {
                        let (x, y) = (frame.grid.x.coordinate(column.into()), frame.grid.y.coordinate(row.into()));
                        Vertex::new(&frame.grid, Membership::Centre, Coord { x, y })
                    };
                    [rect.left, rect.right]
                        .map(|x| edge(&frame.grid, corner(x, rect.top), corner(x, rect.bottom), part))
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

#[derive(Clone, Copy)]
struct Vertex {
    at: Coord,
    /// The rows of an edge start here if this is its upper end,
    first_row: i32,
    /// and end here if it is its lower.
    end_row: i32,
}

impl Vertex {
    /// Centres are tested in the CRS's coordinates, where ties are defined. Coverage is measured in pixels.
    #[inline]
    fn new(grid: &Grid, membership: Membership, at: Coord) -> Self {
        match membership {
            Membership::Centre => {
                let cut = grid.cut_rows(at.y);
                Self { at, first_row: cut, end_row: cut }
            }
            Membership::Coverage => {
                let at = Coord { x: grid.x.snapped_position(at.x), y: grid.y.snapped_position(at.y) };
                Self { at, first_row: index_at(at.y), end_row: -index_at(-at.y) }
            }
        }
    }
}

#[inline]
fn edge(grid: &Grid, a: Vertex, b: Vertex, part: u32) -> Option<Edge> {
    let rows = a.first_row.min(b.first_row).max(grid.extent.top)..a.end_row.max(b.end_row).min(grid.extent.bottom);
    let (from, to) = if a.at.y < b.at.y { (a.at, b.at) } else { (b.at, a.at) };
    (from.y < to.y && !rows.is_empty()).then_some(Edge { from, to, rows, part })
}
