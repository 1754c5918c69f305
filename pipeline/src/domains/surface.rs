//! A point on a feature's surface.

use geo::InteriorPoint;
use geo_types::{Coord, Geometry, Polygon};
use itertools::Itertools;
use quadrat_raster::zone::{Zone, ZoneError};

/// The point, unless the feature has no geometry.
pub fn point_on_surface(zone: Result<Zone, ZoneError>) -> Result<Option<Coord>, ZoneError> {
    let geometry = match zone {
        Ok(zone) => zone.to_geometry(),
        Err(ZoneError::OtherShape(_, geometry)) => Some(*geometry),
        Err(ZoneError::Empty) => None,
        Err(error) => return Err(error),
    };
    Ok(geometry.and_then(|geometry| match geometry {
        Geometry::Polygon(polygon) => inside(&[polygon]),
        Geometry::MultiPolygon(polygons) => inside(&polygons.0),
        other => other.interior_point().map(|point| point.0),
    }))
}

/// The middle of the widest stretch inside, along a line across each polygon's middle. It is the point that GEOS, and
/// so QGIS and PostGIS, give. `geo`'s takes far more than linear time on a large, jagged polygon.
fn inside(polygons: &[Polygon]) -> Option<Coord> {
    let widest = polygons.iter().flat_map(stretches).reduce(|best, next| if next.0 > best.0 { next } else { best });
    widest.map(|(_, middle)| middle).or_else(|| polygons.first()?.exterior().0.first().copied())
}

/// The width and the middle of each.
fn stretches(polygon: &Polygon) -> Vec<(f64, Coord)> {
    let rings = || [polygon.exterior()].into_iter().chain(polygon.interiors());
    let heights = || rings().flatten().map(|vertex| vertex.y);
    let Some((low, high)) = heights().minmax().into_option() else { return Vec::new() };
    // The line passes between vertices, so that it crosses every edge that it meets.
    let middle = low.midpoint(high);
    let below = heights().filter(|y| *y <= middle).fold(low, f64::max);
    let y = below.midpoint(heights().filter(|y| *y > middle).fold(high, f64::min));
    let crossed = rings().flat_map(|ring| ring.lines()).filter(|edge| (edge.start.y > y) != (edge.end.y > y));
    let crossings =
        crossed.map(|edge| edge.start.x + (y - edge.start.y) / edge.dy() * edge.dx()).sorted_by(f64::total_cmp);
    crossings.tuples().map(|(west, east)| (east - west, Coord { x: west.midpoint(east), y })).collect()
}
