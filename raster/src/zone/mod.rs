//! Zones, and the pixels that they hold.

mod centres;
mod coverage;
mod outline;
mod reproject;
#[cfg(test)]
mod tests;

use geo_traits::to_geo::ToGeoGeometry;
use geo_types::{Coord, Geometry, LineString, MultiPolygon, Point, Polygon};

pub(crate) use self::outline::Outline;
pub use self::reproject::Reprojection;
use crate::crs::is_finite;
use crate::geodesy::Frame;
use crate::grid::Rect;

/// The most vertices that one zone may have.
pub const MAX_VERTICES: usize = 20_000_000;

/// Why a geometry is no zone.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ZoneError {
    /// The geometry is null or has no rings.
    #[error("geometry is missing or empty")]
    Empty,
    /// The geometry is of this type, which holds no pixels.
    #[error("geometry must be a Polygon or a MultiPolygon, not a {0}")]
    NotAnArea(String),
    /// The geometry is sound, but is of this kind, which is no zone. It is kept for callers that have a use for it.
    #[error("geometry must be a Polygon or a MultiPolygon, not a {0}")]
    OtherShape(&'static str, Box<Geometry>),
    /// The geometry could not be parsed, for this reason.
    #[error("geometry is malformed: {0}")]
    Malformed(String),
    /// The geometry is past [`MAX_VERTICES`].
    #[error("geometry has more than the limit of 20 million vertices")]
    TooManyVertices,
    /// This position is off the globe.
    #[error("geometry has the coordinates {0}, {1}, which are not a longitude and latitude")]
    NotDegrees(f64, f64),
    /// Part of the geometry has no place in the raster's CRS.
    #[error("geometry cannot be reprojected to the raster's CRS")]
    Unprojectable,
}

/// A shape to count inside.
#[derive(Clone, Debug, PartialEq)]
pub enum Zone {
    /// The union of polygons, each filled by the even-odd rule.
    Area(Vec<Polygon>),
    /// The pixels that these points fall in.
    Points(Vec<Coord>),
    /// Every pixel of the grid.
    Everywhere,
}

/// Which pixels a zone holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Membership {
    /// Those whose centre is inside.
    Centre,
    /// Those that it covers any part of, each with the covered fraction.
    Coverage,
}

/// Neighbouring pixels of one row that a zone covers equally.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The row.
    pub row: i32,
    /// The first column.
    pub start: i32,
    /// The column after the last.
    pub end: i32,
    /// The covered fraction of each pixel.
    pub coverage: f64,
}

/// A ring of these positions, closed if it is not.
///
/// # Errors
/// If there are fewer than three.
pub fn ring(positions: Vec<Coord>) -> Result<LineString, ZoneError> {
    if positions.len() < 3 {
        return Err(ZoneError::Malformed("a ring has fewer than three positions".into()));
    }
    Ok(LineString(positions))
}

impl TryFrom<Geometry> for Zone {
    type Error = ZoneError;

    fn try_from(geometry: Geometry) -> Result<Self, ZoneError> {
        match geometry {
            Geometry::Polygon(polygon) => Self::area(vec![polygon]),
            Geometry::MultiPolygon(polygons) => Self::area(polygons.0),
            Geometry::Rect(rect) => Self::area(vec![rect.to_polygon()]),
            Geometry::Triangle(triangle) => Self::area(vec![triangle.to_polygon()]),
            Geometry::Point(point) => Self::Points(vec![point.0]).checked(),
            Geometry::MultiPoint(points) => Self::Points(points.iter().map(|point| point.0).collect()).checked(),
            Geometry::GeometryCollection(members) => Self::union(members.into_iter().map(Self::try_from)),
            lines @ (Geometry::Line(_) | Geometry::LineString(_) | Geometry::MultiLineString(_)) => {
                Err(ZoneError::OtherShape("LineString", Box::new(lines)))
            }
        }
    }
}

impl Zone {
    /// Reads well-known binary.
    ///
    /// # Errors
    /// If it is malformed or no zone.
    pub fn from_wkb(bytes: &[u8]) -> Result<Self, ZoneError> {
        let geometry = wkb::reader::read_wkb(bytes).map_err(|error| ZoneError::Malformed(error.to_string()))?;
        geometry.try_to_geometry().ok_or(ZoneError::Empty)?.try_into()
    }

    fn area(mut polygons: Vec<Polygon>) -> Result<Self, ZoneError> {
        polygons.retain(|polygon| !polygon.exterior().0.is_empty());
        Self::Area(polygons).checked()
    }

    fn checked(self) -> Result<Self, ZoneError> {
        match self.vertices().count() {
            0 => Err(ZoneError::Empty),
            count if count > MAX_VERTICES => Err(ZoneError::TooManyVertices),
            _ if !self.vertices().all(is_finite) => Err(ZoneError::Malformed("a coordinate is not finite".into())),
            _ => Ok(self),
        }
    }

    /// One zone of several areas, or of several sets of points. Empty members add nothing.
    ///
    /// # Errors
    /// If a member is no zone, areas and points are mixed, or nothing is left.
    pub fn union(members: impl IntoIterator<Item = Result<Self, ZoneError>>) -> Result<Self, ZoneError> {
        let (mut polygons, mut points) = (Vec::new(), Vec::new());
        for member in members {
            match member {
                Ok(Self::Area(more)) => polygons.extend(more),
                Ok(Self::Points(more)) => points.extend(more),
                Ok(Self::Everywhere) => return member,
                Err(ZoneError::Empty) => {}
                Err(error) => return Err(error),
            }
        }
        match (polygons.is_empty(), points.is_empty()) {
            (_, true) => Self::Area(polygons).checked(),
            (true, false) => Self::Points(points).checked(),
            (false, false) => {
                Err(ZoneError::OtherShape("mixture of polygons and points", Box::new(MultiPolygon(polygons).into())))
            }
        }
    }

    /// Every position.
    pub fn vertices(&self) -> impl Iterator<Item = Coord> {
        let (polygons, points): (&[Polygon], &[Coord]) = match self {
            Self::Area(polygons) => (polygons, &[]),
            Self::Points(points) => (&[], points),
            Self::Everywhere => (&[], &[]),
        };
        polygons.iter().flat_map(rings).flatten().chain(points).copied()
    }

    /// Checks that the positions can be longitudes and latitudes.
    ///
    /// # Errors
    /// With the first that cannot.
    pub fn check_degrees(&self) -> Result<(), ZoneError> {
        // Files written from single precision overshoot the poles by a rounding error.
        let stray = self.vertices().find(|at| at.x.abs() > 360.0 || at.y.abs() > 90.0 + 1e-9);
        stray.map_or(Ok(()), |at| Err(ZoneError::NotDegrees(at.x, at.y)))
    }

    /// The zone as a geometry, unless it is everywhere.
    pub fn to_geometry(&self) -> Option<Geometry> {
        Some(match self {
            Self::Area(polygons) if polygons.len() == 1 => polygons[0].clone().into(),
            Self::Area(polygons) => MultiPolygon(polygons.clone()).into(),
            Self::Points(points) if points.len() == 1 => Point(points[0]).into(),
            Self::Points(points) => Geometry::MultiPoint(points.iter().copied().collect()),
            Self::Everywhere => return None,
        })
    }

    /// Rectangles that together hold every pixel of the zone. The zone is in the frame's CRS.
    pub fn footprint(&self, frame: &Frame) -> Vec<Rect> {
        let grid = &frame.grid;
        match self {
            Self::Area(polygons) => {
                polygons.iter().flat_map(|part| copies(part, frame)).map(|(_, rect)| rect).collect()
            }
            Self::Points(points) => {
                let pixel = |point: &Coord| Rect::around([frame.position(*point)])?.intersection(grid.extent);
                points.iter().filter_map(pixel).collect()
            }
            Self::Everywhere => vec![grid.extent],
        }
    }
}

fn rings(polygon: &Polygon) -> impl Iterator<Item = &LineString> {
    std::iter::once(polygon.exterior()).chain(polygon.interiors())
}

/// The shifts of longitude that put some of a polygon on the grid, each with the pixels that it may then touch.
fn copies(polygon: &Polygon, frame: &Frame) -> impl Iterator<Item = (f64, Rect)> {
    let grid = &frame.grid;
    let (mut low, mut high) = (Coord::from((f64::MAX, f64::MAX)), Coord::from((f64::MIN, f64::MIN)));
    // Unlike `f64::min` and `max`, which look for NaN, each of these is one instruction.
    let (least, greatest) = (|a: f64, b: f64| if b < a { b } else { a }, |a: f64, b: f64| if b > a { b } else { a });
    rings(polygon).flatten().map(|vertex| grid.upright(*vertex)).for_each(|vertex| {
        low = Coord { x: least(low.x, vertex.x), y: least(low.y, vertex.y) };
        high = Coord { x: greatest(high.x, vertex.x), y: greatest(high.y, vertex.y) };
    });
    let shifts: &[f64] = if frame.wraps() { &[0.0, -360.0, 360.0, -720.0, 720.0] } else { &[0.0] };
    shifts.iter().filter_map(move |&shift| {
        let position = |at: Coord| Coord { x: grid.x.position(at.x + shift), y: grid.y.position(at.y) };
        Some((shift, Rect::around([low, high].map(position))?.intersection(grid.extent)?))
    })
}
