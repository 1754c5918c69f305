use std::collections::BTreeMap;

use geo::{Area, BooleanOps, Contains, Distance, Euclidean};
use geo_types::{Coord, LineString, Point, Polygon};
use itertools::iproduct;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Membership, Outline, Zone};
use crate::crs::{Crs, Wgs84Only};
use crate::geodesy::Frame;
use crate::grid::{Grid, Rect};

const SIDE: i32 = 12;

fn frame(south_up: bool) -> Frame {
    let transform = if south_up { [0.0, 1.0, 0.0, 0.0, 0.0, 1.0] } else { [0.0, 1.0, 0.0, 12.0, 0.0, -1.0] };
    Frame::new(Grid::from_geotransform(transform, SIDE, SIDE).unwrap(), None, &Wgs84Only).unwrap()
}

/// Coverage by row and column, swept in bands of five rows.
fn pixels(zone: &Zone, frame: &Frame, membership: Membership) -> BTreeMap<(i32, i32), f64> {
    let (mut outline, extent, mut pixels) = (Outline::new(zone, frame, membership), frame.grid.extent, BTreeMap::new());
    for top in extent.rows().step_by(5) {
        for span in outline.spans(&frame.grid, Rect::new(extent.columns(), top..top + 5)) {
            for column in span.start..span.end {
                assert!(pixels.insert((span.row, column), span.coverage).is_none(), "spans overlap");
            }
        }
    }
    pixels
}

fn polygon(points: impl IntoIterator<Item = (f64, f64)>) -> Polygon {
    Polygon::new(points.into_iter().collect::<LineString>(), Vec::new())
}

/// Any ring, so most cross themselves, and many leave the grid.
fn any_polygon() -> impl Strategy<Value = Polygon> {
    prop::collection::vec((-3.0..15.0, -3.0..15.0), 3..9).prop_map(polygon)
}

proptest! {
    #![proptest_config(Config {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn spans_agree_with_point_in_polygon(
        parts in prop::collection::vec(prop::collection::vec(1.0..9.0, 4..24), 1..4),
        middles in prop::array::uniform3((0.0..12.0, 0.0..12.0)),
        south_up: bool,
    ) {
        let star = |(reaches, (x, y)): (&Vec<f64>, (f64, f64))| {
            let angle = |index: usize| std::f64::consts::TAU * index as f64 / reaches.len() as f64;
            let vertex = |(i, reach): (usize, &f64)| (x + reach * angle(i).cos(), y + reach * angle(i).sin());
            polygon(reaches.iter().enumerate().map(vertex))
        };
        let (frame, parts) = (frame(south_up), parts.iter().zip(middles).map(star).collect::<Vec<_>>());
        let found = pixels(&Zone::Area(parts.clone()), &frame, Membership::Centre);
        for (row, column) in iproduct!(0..SIDE, 0..SIDE) {
            let centre = Point::new(frame.grid.x.centre(column), frame.grid.y.centre(row));
            if parts.iter().all(|part| Euclidean.distance(&centre, part.exterior()) > 1e-9) {
                prop_assert_eq!(found.contains_key(&(row, column)), parts.iter().any(|part| part.contains(&centre)));
            }
        }
    }

    #[test]
    fn coverage_agrees_with_clipping(parts in prop::collection::vec(any_polygon(), 1..4), south_up: bool) {
        let frame = frame(south_up);
        let whole = parts.iter().fold(geo::MultiPolygon::empty(), |whole, part| whole.union(part));
        let found = pixels(&Zone::Area(parts), &frame, Membership::Coverage);
        for (row, column) in iproduct!(0..SIDE, 0..SIDE) {
            let corner = |step: f64| frame.grid.point(Coord { x: f64::from(column) + step, y: f64::from(row) + step });
            let expected = whole.intersection(&geo::Rect::new(corner(0.0), corner(1.0)).to_polygon()).unsigned_area();
            prop_assert!((found.get(&(row, column)).unwrap_or(&0.0) - expected).abs() < 1e-6, "{row} {column}");
        }
    }

    /// The vertices are on a half-pixel lattice, so edges run through centres all the time.
    #[test]
    fn zones_that_tile_an_area_hold_each_pixel_once(x in 1..24, y in 1..24, cuts in prop::array::uniform4(0..=24)) {
        let half = |n: i32| f64::from(n) / 2.0;
        let [a, b, c, d] = cuts.map(half);
        let rim =
            [(0.0, 0.0), (a, 0.0), (12.0, 0.0), (12.0, b), (12.0, 12.0), (c, 12.0), (0.0, 12.0), (0.0, d), (0.0, 0.0)];
        for membership in [Membership::Centre, Membership::Coverage] {
            let mut totals = BTreeMap::new();
            for &[from, to] in rim.array_windows() {
                let wedge = Zone::Area(vec![polygon([from, to, (half(x), half(y))])]);
                for (pixel, share) in pixels(&wedge, &frame(false), membership) {
                    *totals.entry(pixel).or_insert(0.0) += share;
                }
            }
            prop_assert_eq!(totals.len(), 144);
            prop_assert!(totals.values().all(|total: &f64| (total - 1.0).abs() < 1e-12));
        }
    }
}

#[test]
fn west_and_north_edges_are_in() {
    let zone = Zone::Area(vec![polygon([(1.5, 9.5), (3.5, 9.5), (3.5, 10.5), (1.5, 10.5)])]);
    let held = |south_up| pixels(&zone, &frame(south_up), Membership::Centre).into_keys().collect::<Vec<_>>();
    assert_eq!(held(false), [(1, 1), (1, 2)]);
    assert_eq!(held(true), [(10, 1), (10, 2)]);
}

#[test]
fn longitudes_wrap_and_count_once() {
    let world = Frame::new(Grid::world(10, 1), Some(Crs::Wgs84), &Wgs84Only).unwrap();
    let band = |west, east| Zone::Area(vec![polygon([(west, 0.0), (east, 0.0), (east, 10.0), (west, 10.0)])]);
    let held: Vec<_> = pixels(&band(170.0, 200.0), &world, Membership::Centre).into_keys().collect();
    assert_eq!(held, [(-1, -18), (-1, -17), (-1, 17)]);
    assert_eq!(pixels(&band(-360.0, 360.0), &world, Membership::Coverage).values().sum::<f64>(), 36.0);
}

#[test]
fn an_edge_on_a_pixel_boundary_covers_no_sliver() {
    let grid = Grid::from_geotransform([100.1, 0.1, 0.0, 0.7, 0.0, -0.1], SIDE, SIDE).unwrap();
    let frame = Frame::new(grid, Some(Crs::Wgs84), &Wgs84Only).unwrap();
    let zone = Zone::Area(vec![polygon([(100.3, 0.1), (100.6, 0.1), (100.6, 0.4), (100.3, 0.4)])]);
    assert_eq!(pixels(&zone, &frame, Membership::Coverage).into_values().collect::<Vec<_>>(), [1.0; 9]);
}
