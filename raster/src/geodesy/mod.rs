//! Where a grid's pixels are on Earth, and how large.

mod ellipsoid;
mod smooth;

use std::sync::Arc;

use geo_types::Coord;
use itertools::Itertools;

pub use self::ellipsoid::cell_area_ha;
pub(crate) use self::smooth::{Tolerance, sample};
use crate::crs::{Crs, CrsError, Projector, Transform, longitude_near};
use crate::grid::{Grid, Rect};

/// A grid in a coordinate reference system.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The pixels.
    pub grid: Grid,
    /// The CRS, if one is known.
    pub crs: Option<Crs>,
    to_wgs84: Option<Arc<dyn Transform>>,
    /// Roughly the side of a pixel on the ground.
    pub pixel_side_m: f64,
}

impl Frame {
    /// Places a grid on Earth.
    ///
    /// # Errors
    /// If the CRS cannot be transformed to WGS84.
    pub fn new(grid: Grid, crs: Option<Crs>, projector: &dyn Projector) -> Result<Self, CrsError> {
        let to_wgs84 = match &crs {
            None | Some(Crs::Wgs84) => None,
            Some(crs) => projector.transform(crs, &Crs::Wgs84)?,
        };
        let metres_per_unit = if crs.as_ref().is_none_or(Crs::is_geographic) { 111_000.0 } else { 1.0 };
        let mut frame = Self { pixel_side_m: grid.pixel_area().sqrt() * metres_per_unit, grid, crs, to_wgs84 };
        // Units may be feet, kilometres or grads, so the guess is replaced by a measurement where one can be made.
        if frame.to_wgs84.is_some() {
            let middle = frame.grid.position(frame.grid.middle());
            let corners = frame.to_earth(square(0.25).map(|corner| middle + corner));
            let side_m = corners.as_chunks().0.iter().map(|half| 200.0 * ellipsoid::flat_area_ha(half).sqrt()).sum();
            frame.pixel_side_m = Some(side_m).filter(|side: &f64| side.is_normal()).unwrap_or(frame.pixel_side_m);
        }
        Ok(frame)
    }

    /// Whether x is a longitude, which wraps every 360 degrees.
    pub fn wraps(&self) -> bool {
        self.crs.as_ref().is_some_and(Crs::is_geographic) && !self.grid.is_rotated()
    }

    /// The fractional position of a point in the frame's CRS. One that misses a pixel's edge only by rounding lands
    /// on it.
    pub fn position(&self, point: Coord) -> Coord {
        let Coord { x, y } = self.grid.upright(point);
        let x = if self.wraps() { longitude_near(x, self.grid.middle().x) } else { x };
        Coord { x: self.grid.x.snapped_position(x), y: self.grid.y.snapped_position(y) }
    }

    /// Whether rows run along parallels, so that a row's pixels share their latitude and area.
    pub fn is_graticule(&self) -> bool {
        self.to_wgs84.is_none() && !self.grid.is_rotated()
    }

    /// On a graticule, the area of each pixel of `row` in hectares on the WGS84 ellipsoid.
    pub fn row_area_ha(&self, row: i32) -> f64 {
        let Grid { x, y, .. } = &self.grid;
        ellipsoid::cell_area_ha(y.centre(row), y.step().abs(), x.step().abs())
    }

    /// On a graticule, the longitude of the centres in `column`, from -180 up to 180.
    #[inline]
    pub fn column_longitude(&self, column: i32) -> f64 {
        longitude_near(self.grid.x.centre(column), 0.0)
    }

    /// The true area in hectares of each pixel of `rect`, row by row. A pixel off the globe has none.
    pub fn areas_ha(&self, rect: Rect) -> Vec<f64> {
        let tolerance = Tolerance { relative: 1e-9, absolute: 0.0 };
        let areas = sample(rect, self.node_spacing(), tolerance, |centres| self.exact_areas_ha(centres));
        areas.into_iter().map(|[area]| if area.is_finite() { area } else { 0.0 }).collect()
    }

    /// The WGS84 longitude and latitude of each centre in `rect`, row by row.
    pub fn longitudes_latitudes(&self, rect: Rect) -> Vec<[f64; 2]> {
        let tolerance = Tolerance { relative: 0.0, absolute: 1e-10 };
        sample(rect, self.node_spacing(), tolerance, |centres| {
            self.to_earth(centres.iter().copied()).into_iter().map(|at| [longitude_near(at.x, 0.0), at.y]).collect()
        })
    }

    /// The true area in hectares of the pixel at a fractional position, and its latitude.
    pub fn area_and_latitude(&self, position: Coord) -> (f64, f64) {
        (self.exact_areas_ha(&[position])[0][0], self.to_earth([position])[0].y)
    }

    /// Pixels between the points at which a projection is evaluated exactly.
    pub(crate) fn node_spacing(&self) -> i32 {
        if self.pixel_side_m <= 100.0 { 64 } else { 16 }
    }

    pub(crate) fn to_earth(&self, positions: impl IntoIterator<Item = Coord>) -> Vec<Coord> {
        let mut points = positions.into_iter().map(|position| self.grid.point(position)).collect_vec();
        if let Some(transform) = &self.to_wgs84 {
            transform.apply(&mut points);
        }
        points
    }

    /// Integrates the ground area per pixel, which a probe some 200 m wide measures: small enough to be flat,
    /// and large enough to stand clear of rounding.
    fn exact_areas_ha(&self, centres: &[Coord]) -> Vec<[f64; 1]> {
        let gauss_nodes = square(0.5 / 3f64.sqrt());
        let nodes = if self.pixel_side_m < 300.0 { &[Coord::zero()][..] } else { &gauss_nodes };
        let reach = 100.0 / self.pixel_side_m;
        let probes = centres.iter().flat_map(|&centre| nodes.iter().map(move |&node| centre + node));
        let corners = self.to_earth(probes.flat_map(|probe| square(reach).map(|corner| probe + corner)));
        let pixels_probed = 4.0 * reach * reach * nodes.len() as f64;
        let probed_ha = |pixel: &[Coord]| pixel.as_chunks().0.iter().map(ellipsoid::flat_area_ha).sum::<f64>();
        corners.chunks(4 * nodes.len()).map(|pixel| [probed_ha(pixel) / pixels_probed]).collect()
    }
}

/// The corners of a square around the origin.
fn square(reach: f64) -> [Coord; 4] {
    [(-reach, -reach), (reach, -reach), (reach, reach), (-reach, reach)].map(Coord::from)
}
