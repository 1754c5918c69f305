//! Areas on the WGS84 ellipsoid.

use geo_types::Coord;

const SEMI_MAJOR_M: f64 = 6_378_137.0;
const FLATTENING: f64 = 1.0 / 298.257_223_563;
const ECCENTRICITY_SQUARED: f64 = FLATTENING * (2.0 - FLATTENING);
const M2_PER_HA: f64 = 10_000.0;

/// The area between two parallels and two meridians, given in degrees by its middle latitude and size.
///
/// The closed form subtracts two nearly equal numbers and loses digits on small cells. Three-point Gauss
/// quadrature over strips of at most a degree is exact to rounding at any size.
pub fn cell_area_ha(latitude: f64, height: f64, width: f64) -> f64 {
    let past_north = (latitude + height / 2.0 - 90.0).max(0.0);
    let past_south = (-90.0 - latitude + height / 2.0).max(0.0);
    let (south, height) = (latitude - height / 2.0 + past_south, (height - past_north - past_south).max(0.0));
    let strips = height.ceil().max(1.0);
    let strip = height / strips;
    let reach = strip / 2.0 * 0.6f64.sqrt();
    let mean_element = |index: u32| {
        let middle = south + (f64::from(index) + 0.5) * strip;
        (5.0 * area_element(middle - reach) + 8.0 * area_element(middle) + 5.0 * area_element(middle + reach)) / 18.0
    };
    (0..strips as u32).map(mean_element).sum::<f64>() * strip.to_radians() * width.to_radians() / M2_PER_HA
}

/// Square metres per square radian.
fn area_element(latitude: f64) -> f64 {
    let (sin, cos) = latitude.to_radians().sin_cos();
    SEMI_MAJOR_M.powi(2) * (1.0 - ECCENTRICITY_SQUARED) * cos / (1.0 - ECCENTRICITY_SQUARED * sin * sin).powi(2)
}

/// The area of a quadrilateral of longitudes and latitudes that is small enough to be flat.
pub fn flat_area_ha(corners: &[Coord; 4]) -> f64 {
    let [a, b, c, d] = corners.map(geocentric_m);
    let (p, q) = ([0, 1, 2].map(|i| c[i] - a[i]), [0, 1, 2].map(|i| d[i] - b[i]));
    let cross = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| p[i] * q[j] - p[j] * q[i]);
    cross.iter().map(|part| part * part).sum::<f64>().sqrt() / 2.0 / M2_PER_HA
}

fn geocentric_m(point: Coord) -> [f64; 3] {
    let (sin_longitude, cos_longitude) = point.x.to_radians().sin_cos();
    let (sin, cos) = point.y.to_radians().sin_cos();
    let normal = SEMI_MAJOR_M / (1.0 - ECCENTRICITY_SQUARED * sin * sin).sqrt();
    [normal * cos * cos_longitude, normal * cos * sin_longitude, normal * (1.0 - ECCENTRICITY_SQUARED) * sin]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_world_has_the_closed_form_area() {
        let e = ECCENTRICITY_SQUARED.sqrt();
        let exact = 2.0 * std::f64::consts::PI * SEMI_MAJOR_M.powi(2) * (1.0 + (1.0 - e * e) * e.atanh() / e) / 1e4;
        assert!((cell_area_ha(0.0, 180.0, 360.0) / exact - 1.0).abs() < 1e-13);
        assert!((cell_area_ha(0.0, 200.0, 360.0) / exact - 1.0).abs() < 1e-13, "nothing lies past a pole");
    }

    #[test]
    fn a_small_cell_is_flat() {
        let corners = [(20.0, 60.0), (20.001, 60.0), (20.001, 60.001), (20.0, 60.001)].map(Coord::from);
        assert!((flat_area_ha(&corners) / cell_area_ha(60.0005, 0.001, 0.001) - 1.0).abs() < 1e-9);
    }
}
