//! Coordinate reference systems, and the seam behind which PROJ works.

use std::fmt::Debug;
use std::sync::Arc;

use geo_types::Coord;

/// A coordinate reference system. Coordinates are always x (east) before y (north).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Crs {
    /// Longitude and latitude on WGS84.
    #[default]
    Wgs84,
    /// Any other.
    Other {
        /// Its definition.
        wkt: Arc<str>,
        /// Whether its coordinates are degrees of longitude and latitude.
        geographic: bool,
    },
}

impl Crs {
    /// Whether coordinates are degrees, so that x wraps every 360.
    pub fn is_geographic(&self) -> bool {
        matches!(self, Self::Wgs84 | Self::Other { geographic: true, .. })
    }
}

/// Carries coordinates from one CRS to another.
pub trait Transform: Debug + Send + Sync {
    /// Transforms in place. A point with no image becomes non-finite.
    fn apply(&self, points: &mut [Coord]);
}

/// A CRS is unknown, or no transform joins two of them.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CrsError(pub String);

/// Knows coordinate reference systems.
pub trait Projector: Debug + Send + Sync {
    /// Reads an authority code such as `EPSG:32633`, WKT, PROJJSON or a PROJ string.
    ///
    /// # Errors
    /// If the text defines no CRS.
    fn parse(&self, definition: &str) -> Result<Crs, CrsError>;

    /// The transform between two systems, or `None` if they are the same.
    ///
    /// # Errors
    /// If no transform is known.
    fn transform(&self, from: &Crs, to: &Crs) -> Result<Option<Arc<dyn Transform>>, CrsError>;
}

/// The projector of a program without PROJ: it knows WGS84 alone.
#[derive(Debug)]
pub struct Wgs84Only;

impl Projector for Wgs84Only {
    fn parse(&self, definition: &str) -> Result<Crs, CrsError> {
        if names_wgs84(definition) {
            return Ok(Crs::Wgs84);
        }
        Err(CrsError(format!("coordinates must be WGS84 longitude and latitude here, not {definition}")))
    }

    fn transform(&self, from: &Crs, to: &Crs) -> Result<Option<Arc<dyn Transform>>, CrsError> {
        if from == to { Ok(None) } else { Err(CrsError("coordinates cannot be reprojected here".into())) }
    }
}

/// Whether this is one of the usual codes of WGS84, which need no lookup.
pub fn names_wgs84(definition: &str) -> bool {
    let name = definition.trim().to_ascii_uppercase();
    let code = name.rsplit(':').next().unwrap_or_default();
    (name.contains("EPSG:") && code == "4326") || (name.contains("OGC:") && code == "CRS84")
}

/// The longitude equal to `longitude` that lies within 180 degrees of `middle`.
#[inline]
pub fn longitude_near(longitude: f64, middle: f64) -> f64 {
    if (middle - 180.0..middle + 180.0).contains(&longitude) {
        return longitude;
    }
    longitude - 360.0 * ((longitude - middle + 180.0) / 360.0).floor()
}

pub(crate) fn is_finite(point: Coord) -> bool {
    point.x.is_finite() && point.y.is_finite()
}
