//! Every shortcut gives the counts of a full scan.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fmt::Write;

use h3o::{CellIndex, LatLng, Resolution};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use quadrat_points::{Cache, Filter, Grid, Index, Limits, Membership, Options, Sql, Tile};

use crate::kit::Site;

const MAX_LATITUDE: f64 = 85.051_128_779_806_6;

#[derive(Clone, Copy)]
struct Point {
    latitude: f64,
    longitude: f64,
    year: Option<u32>,
    taxon: u32,
    weight: u64,
}

type Test = fn(&Point) -> bool;
const FILTERS: [(&[(&str, &str)], Test); 5] = [
    (&[], |_| true),
    (&[("YEAR", "1995,2005")], |point| point.year.is_some_and(|year| (1995..=2005).contains(&year))),
    (&[("taxon", "3"), ("taxon", "700"), ("year", "2000,")], |point| {
        [3, 700].contains(&point.taxon) && point.year >= Some(2000)
    }),
    (&[("where", "taxonkey % 3 = 0 OR NOT (year < 2015)")], |point| point.taxon % 3 == 0 || point.year >= Some(2015)),
    (&[("where", "year - 1990 > taxonkey")], |point| point.year.is_some_and(|year| year - 1990 > point.taxon)),
];

fn mercator(latitude: f64, longitude: f64) -> Option<[u64; 2]> {
    let shares = [(longitude + 180.0) / 360.0, 0.5 - latitude.to_radians().tan().asinh() / TAU];
    (latitude.abs() <= MAX_LATITUDE)
        .then(|| shares.map(|share| (share * 2f64.powi(32)).floor().clamp(0.0, u32::MAX.into()) as u64))
}

/// Crowds at every scale around the hardest places: pentagons, poles, the antimeridian and the corners of tiles.
fn points(count: usize, places: usize) -> Vec<Point> {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut unit = move || f64::from(random.next_u32()) / 2f64.powi(32);
    let pentagons = Resolution::Zero.pentagons().map(LatLng::from).map(|centre| (centre.lat(), centre.lng()));
    let edges = [
        (0.0, 0.0),
        (45.0, 90.0),
        (-16.8, 180.0),
        (-16.8, -180.0),
        (90.0, 0.0),
        (-90.0, 9.0),
        (MAX_LATITUDE, 10.0),
        (-85.06, 10.0),
    ];
    let centres = Vec::from_iter(pentagons.chain(edges));
    let place = |number: usize| {
        let (latitude, longitude) = centres[number % centres.len()];
        let spread = if number < centres.len() { 0.0 } else { 10f64.powf(1.7 - 7.0 * unit()) };
        let [north, east] = [unit(), unit()].map(|share| (2.0 * share - 1.0) * spread);
        let wrapped = if east == 0.0 { longitude } else { (longitude + east + 540.0) % 360.0 - 180.0 };
        ((latitude + north).clamp(-90.0, 90.0), wrapped)
    };
    let places = Vec::from_iter((0..places).map(place));
    let point = |(number, &(latitude, longitude)): (usize, _)| Point {
        latitude,
        longitude,
        year: (number % 11 > 0).then(|| 1990 + (unit() * 30.0) as u32),
        taxon: (unit().powi(3) * 2000.0) as u32,
        weight: if number == 5 { 1 << 33 } else { (unit() * 4.0) as u64 },
    };
    places.iter().cycle().take(count).enumerate().map(point).collect()
}

async fn index(site: &Site, points: &[Point], memory: u64) -> Index {
    let mut text = String::from("lat,lon,year,taxonkey,occcount\n");
    for Point { latitude, longitude, year, taxon, weight } in points {
        let year = year.map_or(String::new(), |year| year.to_string());
        writeln!(text, "{latitude},{longitude},{year},{taxon},{weight}").unwrap();
    }
    site.write("points.csv", text);
    let [input, out] = ["points.csv", "index"].map(|name| site.path(name).display().to_string());
    quadrat_points::build(Options { inputs: vec![input], out: out.clone(), ..Options::default() }).await.unwrap();
    Index::open(&out, &Cache::new(memory)).await.unwrap()
}

fn filter(index: &Index, pairs: &[(&str, &str)]) -> Filter {
    let pairs = Vec::from_iter(pairs.iter().map(|&(name, value)| (name.into(), value.into())));
    Filter::new(index, &pairs, &Sql::new(Limits::default())).unwrap()
}

fn totals<K: Ord>(entries: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut totals = BTreeMap::new();
    entries.filter(|(_, weight)| *weight > 0).for_each(|(key, weight)| *totals.entry(key).or_default() += weight);
    totals
}

#[tokio::test(flavor = "multi_thread")]
async fn pixels_match_a_full_scan_over_several_row_groups_in_little_memory() {
    let (site, points) = (Site::new(), points(140_000, 9_000));
    let index = index(&site, &points, 4 << 20).await;
    assert!(site.read("index/_index.json").contains("_overview-"));
    for grid in [Grid::Mercator, Grid::Geographic] {
        for (case, zoom) in [0, 0, 1, 2, 3, 3, 5, 9, 14, 16, 22].into_iter().enumerate() {
            let size = if grid == Grid::Mercator { [1024u32, 256][case % 2] } else { 512 };
            let margin = case as i64 % 3 * 20;
            let level = zoom + size.ilog2();
            let pixel_of = |point: &Point| match grid {
                Grid::Mercator => {
                    mercator(point.latitude, point.longitude).map(|at| at.map(|at| (at >> (32 - level)) as i64))
                }
                Grid::Geographic => {
                    Some([(point.longitude + 180.0, 2), (90.0 - point.latitude, 1)].map(|(degrees, worlds)| {
                        ((degrees * 512.0 * 2f64.powi(zoom as i32) / 180.0).floor() as i64).min((worlds << level) - 1)
                    }))
                }
            };
            let [x, y] = points[8 + case..].iter().find_map(pixel_of).unwrap().map(|at| at / i64::from(size));
            let (tile, side) = (Tile::new(grid, zoom.into(), x as u64, y as u64).unwrap(), i64::from(size));
            for (pairs, test) in [FILTERS[0], FILTERS[1 + case % 4]] {
                let placed = points
                    .iter()
                    .filter(|point| test(point))
                    .filter_map(|point| Some((pixel_of(point)?, point.weight)));
                let near = placed.map(|(at, weight)| ([at[0] - x * side, at[1] - y * side], weight));
                let expected = totals(near.filter(|(at, _)| at.iter().all(|at| (-margin..side + margin).contains(at))));
                let found = index.pixels(tile, size, margin as u32, filter(&index, pairs)).await.unwrap();
                assert!(
                    found.len() == expected.len() && (!found.is_empty() || !pairs.is_empty()),
                    "{tile:?} {pairs:?}"
                );
                assert!(
                    found.iter().all(|pixel| expected[&[pixel.x.into(), pixel.y.into()]] == pixel.total),
                    "{tile:?} {pairs:?}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_point_is_in_its_own_cell_at_every_resolution_and_each_cell_in_one_tile() {
    let (site, points) = (Site::new(), points(70_000, 35_000));
    let index = index(&site, &points, 1 << 30).await;
    for resolution in Resolution::range(Resolution::Zero, Resolution::Fifteen) {
        let number = usize::from(resolution);
        let cell_of = |point: &Point| LatLng::new(point.latitude, point.longitude).unwrap().to_cell(resolution);
        let cells = Vec::from_iter(points[..35_000].iter().map(cell_of));
        let centre = |cell: CellIndex| Some(LatLng::from(cell)).and_then(|centre| mercator(centre.lat(), centre.lng()));
        for (pairs, test) in [FILTERS[0], FILTERS[1 + number % 4]] {
            let passing = points.iter().zip(cells.iter().cycle()).filter(|(point, _)| test(point));
            let all = totals(passing.map(|(point, cell)| (*cell, point.weight)));
            let placed = Vec::from_iter(all.into_iter().filter_map(|(cell, total)| Some((centre(cell)?, cell, total))));
            // The world, and tiles from far larger than a cell to far smaller, beside the antimeridian and elsewhere.
            for (zoom, under) in
                [(0, 0), (3, 14), (number + 2, 15), (number * 7 / 5 + 1, 13), (22, 12), (number + 4, 2)]
            {
                let [x, y] = centre(cells[under]).unwrap().map(|at| at >> (32 - zoom));
                let inside = placed.iter().filter(|(at, ..)| at.map(|at| at >> (32 - zoom)) == [x, y]);
                let tile = Tile::new(Grid::Mercator, zoom as u64, x, y).unwrap();
                let mut found = index.cells(tile, resolution, Membership::Centre, filter(&index, pairs)).await.unwrap();
                found.sort();
                assert!(
                    found == Vec::from_iter(inside.map(|&(_, cell, total)| (cell, total))),
                    "{resolution} {tile:?} {pairs:?}"
                );
            }
        }
    }
}
