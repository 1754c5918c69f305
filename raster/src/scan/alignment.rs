//! Which pixel of a layer lies at the centre of each pixel of the query's grid.

use std::sync::Arc;

use geo_types::Coord;
use itertools::Itertools;

use crate::crs::{CrsError, Projector, Transform, is_finite, longitude_near};
use crate::geodesy::{Frame, Tolerance, sample};
use crate::grid::{Grid, Rect, index_at};
use crate::source::Source;

/// How a layer's grid lies against a frame.
#[derive(Clone, Debug)]
pub struct Alignment {
    grid: Grid,
    /// The layer's middle longitude, if its x wraps.
    middle: Option<f64>,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    /// The same pixels, numbered from elsewhere.
    Shifted(i32, i32),
    /// Columns follow columns, and rows follow rows.
    Parallel,
    /// Rotated, or in another CRS.
    Warped(Option<Arc<dyn Transform>>),
}

/// The layer's pixels for a rectangle of the frame.
pub enum Lookup {
    /// The layer's column for each column, and its row for each row.
    Axes(Vec<i32>, Vec<i32>),
    /// The layer's column and row for each pixel, row by row.
    Pixels(Vec<(i32, i32)>),
}

/// A layer's files, and how they lie against a frame.
#[derive(Clone, Debug)]
pub struct AlignedSource {
    /// The files.
    pub source: Arc<Source>,
    /// Their place.
    pub alignment: Alignment,
}

impl AlignedSource {
    pub(super) fn may_have_files(&self, frame: &Frame, rect: Rect) -> bool {
        matches!(self.alignment.kind, Kind::Warped(_))
            || self.alignment.footprint(frame, rect).into_iter().any(|rect| self.source.tiles_in(rect).next().is_some())
    }
}

impl Alignment {
    /// Relates a layer's own frame to the query's. A layer with no CRS is taken to share the query's.
    ///
    /// # Errors
    /// If no transform joins the two.
    pub fn new(frame: &Frame, layer: &Frame, projector: &dyn Projector) -> Result<Self, CrsError> {
        let grid = layer.grid.clone();
        let middle = layer.wraps().then(|| grid.middle().x);
        let transform = match (&frame.crs, &layer.crs) {
            (Some(from), Some(to)) if from != to => projector.transform(from, to)?,
            _ => None,
        };
        let sides = [frame.grid.extent.left, frame.grid.extent.right - 1].map(|column| frame.grid.x.centre(column));
        let must_wrap = middle.is_some_and(|middle| sides.iter().any(|&x| longitude_near(x, middle) != x));
        let kind = match frame.grid.shift_to(&grid) {
            Some((columns, rows)) if transform.is_none() && !must_wrap => Kind::Shifted(columns, rows),
            _ if transform.is_none() && !grid.is_rotated() && !frame.grid.is_rotated() => Kind::Parallel,
            _ => Kind::Warped(transform),
        };
        Ok(Self { grid, middle, kind })
    }

    /// Whether the layer's pixels are the frame's, with the same numbers.
    pub fn is_identity(&self) -> bool {
        matches!(self.kind, Kind::Shifted(0, 0))
    }

    /// Rectangles of the layer that hold every pixel that `rect` of the frame may read.
    pub fn footprint(&self, frame: &Frame, rect: Rect) -> Vec<Rect> {
        let rects = match &self.kind {
            Kind::Shifted(..) => self.shifted(rect).into_iter().collect(),
            Kind::Parallel => {
                let corners = [(rect.left, rect.top), (rect.right - 1, rect.bottom - 1)];
                let centres =
                    corners.map(|(column, row)| Coord { x: frame.grid.x.centre(column), y: frame.grid.y.centre(row) });
                let shifts: &[f64] = if self.middle.is_some() { &[0.0, -360.0, 360.0] } else { &[0.0] };
                let around = |&x: &f64| Rect::around(centres.map(|centre| self.position(centre + Coord { x, y: 0.0 })));
                shifts.iter().filter_map(around).collect()
            }
            Kind::Warped(_) => {
                let positions = self.warp(frame, &rect.samples(16).collect_vec());
                // The samples miss a pole or a limb between them by far less than the margin.
                let padded = |rect: Rect| rect.grown(2 + (rect.width().max(rect.height()) / 4) as i32);
                let is_whole = positions.iter().copied().all(is_finite);
                vec![Rect::around(positions).filter(|_| is_whole).map_or(self.grid.extent, padded)]
            }
        };
        rects.into_iter().filter_map(|rect: Rect| rect.intersection(self.grid.extent)).collect()
    }

    /// The same pixels in the layer's numbers, if they are the layer's pixels.
    pub(super) fn shifted(&self, rect: Rect) -> Option<Rect> {
        let Kind::Shifted(x, y) = self.kind else { return None };
        Some(Rect::new(rect.left + x..rect.right + x, rect.top + y..rect.bottom + y))
    }

    /// Whether the layer is rotated or in another CRS, which makes each look at it costly.
    pub fn is_warped(&self) -> bool {
        matches!(self.kind, Kind::Warped(_))
    }

    pub(super) fn lookup(&self, frame: &Frame, rect: Rect) -> Lookup {
        if let Some(shifted) = self.shifted(rect) {
            return Lookup::Axes(shifted.columns().collect(), shifted.rows().collect());
        }
        if self.is_warped() {
            let tolerance = Tolerance { relative: 0.0, absolute: 1e-6 };
            let exact = |centres: &[Coord]| self.warp(frame, centres).into_iter().map(Into::into).collect();
            let positions = sample(rect, frame.node_spacing(), tolerance, exact);
            return Lookup::Pixels(positions.into_iter().map(|[x, y]| (index_at(x), index_at(y))).collect());
        }
        let column = |column| index_at(self.grid.x.reading_position(self.wrapped(frame.grid.x.centre(column))));
        let row = |row| index_at(self.grid.y.reading_position(frame.grid.y.centre(row)));
        Lookup::Axes(rect.columns().map(column).collect(), rect.rows().map(row).collect())
    }

    fn wrapped(&self, x: f64) -> f64 {
        self.middle.map_or(x, |middle| longitude_near(x, middle))
    }

    fn position(&self, point: Coord) -> Coord {
        let Coord { x, y } = self.grid.upright(point);
        Coord { x: self.grid.x.reading_position(x), y: self.grid.y.reading_position(y) }
    }

    fn warp(&self, frame: &Frame, positions: &[Coord]) -> Vec<Coord> {
        let mut points = positions.iter().map(|&position| frame.grid.point(position)).collect_vec();
        if let Kind::Warped(Some(transform)) = &self.kind {
            transform.apply(&mut points);
        }
        points.into_iter().map(|point| self.position(Coord { x: self.wrapped(point.x), ..point })).collect()
    }
}
