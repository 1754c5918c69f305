//! Seeded properties of the scan, on a lake with constant, sparse and missing blocks and three layouts.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Options, Query, Zones};
use serde_json::{Value, json};

use crate::kit::{self, Site, assert_close, band_area_ha, collection, polygon};

const SIDE: usize = 300;

fn noise(column: usize, row: usize) -> usize {
    (column * 7919 + row * 104_729).wrapping_mul(2_654_435_761) >> 7 & 0xFFFF
}

fn class(column: usize, row: usize) -> u8 {
    match (column / 128, row / 128) {
        (0, 0) => 2,
        (1, 1) => 0,
        _ => (noise(column / 5, row / 3) % 4) as u8,
    }
}

fn height(column: usize, row: usize) -> i16 {
    if row < 128 { 70 } else { (noise(column, row) % 900) as i16 - 50 }
}

/// Two tiles side by side. `height` has only the first.
fn lake() -> Site {
    let site = Site::new();
    let blocks = ["TILED=YES", "BLOCKXSIZE=128", "BLOCKYSIZE=128", "COMPRESS=DEFLATE", "SPARSE_OK=YES"];
    for west in [0, 1] {
        site.tile("class", west, SIDE, &blocks, class);
        site.tile("rain", west, SIDE, &["COMPRESS=LZW"], |x, y| {
            if noise(x, y).is_multiple_of(9) { f32::NAN } else { noise(x / 2, y) as f32 / 64.0 }
        });
        site.tile("region", west, SIDE / 3, &[], |x, y| (x / 30 + y / 40) as i32 * 100_000);
    }
    site.tile("height", 0, SIDE, &blocks, height);
    let layer = |name: &str, side: usize| json!({"name": name, "source_uri": format!("{name}/{{tile_id}}.tif"), "grid": format!("1/{side}")});
    let volume = json!({"name": "volume", "source_layer": "height", "calc": "A * area * 3"});
    site.json(
        "env.json",
        &json!([layer("class", SIDE), layer("rain", SIDE), layer("height", SIDE), layer("region", SIDE / 3), volume]),
    );
    site
}

fn any_zone() -> impl Strategy<Value = Value> {
    let around = |((x, y), offsets): ((f64, f64), Vec<(f64, f64)>)| json!({"type": "Polygon", "coordinates": [Vec::from_iter(offsets.iter().map(|(dx, dy)| [x + dx, y + dy]))]});
    ((0.0..2.0, 0.0..1.0), prop::collection::vec((-0.25..0.25, -0.25..0.25), 3..7)).prop_map(around)
}

fn any_aggregate_query() -> impl Strategy<Value = String> {
    let aggregates = vec![
        "COUNT(*)",
        "COUNT(rain)",
        "COUNT(volume)",
        "SUM(area__ha)",
        "SUM(height)",
        "SUM(volume)",
        "SUM(class * area__ha)",
        "SUM(region)",
        "AVG(rain)",
        "AVG(height)",
        "MIN(height)",
        "MAX(rain)",
        "SUM(rain * coverage * area__ha / 2)",
        "SUM(height * class)",
        "STDDEV(rain)",
        "VAR_POP(height)",
        "MEDIAN(height)",
        "QUANTILE_CONT(rain, 0.3) FILTER (WHERE class = 1)",
        "MODE(class)",
        "COUNT(DISTINCT region)",
        "MAX(longitude)",
        "SUM(area__ha) FILTER (WHERE height > 100)",
        "AVG(latitude)",
        "SUM(coverage)",
        "SUM(CASE WHEN class > 1 AND height > 100 THEN area__ha ELSE 0 END)",
        "AVG(CASE WHEN class = 1 THEN height WHEN height < 0 THEN rain ELSE 1 END)",
        "SUM(2) FILTER (WHERE NOT (class = 1 OR height > 400))",
        "MODE(height) + MAX(height % 9) + SUM(volume) + STDDEV(height) FILTER (WHERE rain > 500)",
    ];
    let aggregates = subsequence(aggregates, 1..5);
    let keys = subsequence(
        vec![
            "class",
            "region",
            "floor(height / 100)",
            "coalesce(height > 300, class = 1)",
            "floor(rain / 300)",
            "h3(latitude, longitude, 4)",
        ],
        0..3,
    );
    let conditions = subsequence(
        vec![
            "class > 1",
            "height % 7 = 0",
            "(class = 2 OR height < 0)",
            "rain > 200",
            "height IS NULL",
            "height < rain",
            "longitude < 1.2",
        ],
        0..3,
    );
    (aggregates, keys, conditions, select(vec!["data", "class", "height", "rain"])).prop_map(
        |(aggregates, keys, conditions, from)| {
            let items = Vec::from_iter(
                keys.iter().chain(&aggregates).enumerate().map(|(index, item)| format!("{item} AS c{index}")),
            );
            let group = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
            // Naming `class` keeps every query on the fine grid.
            let conditions = [&["(class > 0 OR class IS NULL)"], &conditions[..]].concat().join(" AND ");
            format!("SELECT {} FROM {from} WHERE {conditions}{group}", items.join(", "))
        },
    )
}

pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl AsyncFn(S::Value)) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        runtime.block_on(property(case));
        Ok(())
    });
    outcome.unwrap();
}

async fn zones(site: &Site, geometries: &[Value], is_list: bool) -> Zones {
    site.json("zones.geojson", &collection(geometries.iter().map(|geometry| (json!({}), geometry.clone()))));
    let path = site.path("zones.geojson");
    let file = VectorFile { address: path.to_str().unwrap(), layer: None, crs: None, formats: None };
    if is_list { Zones::list_of(&file, None, &[]).await } else { Zones::union_of(&file).await }.unwrap()
}

#[test]
fn tallies_agree_with_pixel_rows() {
    let (site, whole) = (lake(), polygon(0.3, 0.5, 1.1, 0.75));
    let catalog = site.catalog("env.json");
    check(120, (any_aggregate_query(), prop_oneof![3 => any_zone(), 1 => Just(whole)]), async |(sql, zone)| {
        let zones = zones(&site, &[zone], false).await;
        let plan = Query::plan(&sql, &catalog, zones.clone(), Options::default()).await.unwrap().explain();
        assert!(plan.contains("RasterScanExec: tallies"), "{plan}");
        assert!(plan.contains("CooperativeExec"), "{plan}");
        let plain = kit::rows(&sql, &catalog, zones.clone(), true).await.unwrap();
        assert_close(&kit::rows(&sql, &catalog, zones, false).await.unwrap(), &plain, 1e-9);
    });
}

#[test]
fn groups_over_several_noisy_layers_count_each_pixel_once() {
    let (site, tile) = (lake(), polygon(0.0, 0.0, 1.0, 1.0));
    site.json("zone.geojson", &tile);
    let pixels = || (0..SIDE * SIDE).map(|at| (i64::from(class(at % SIDE, at / SIDE)), height(at % SIDE, at / SIDE)));
    type Key = fn(i64, i64) -> i64;
    let keys: [(&str, Key); 3] = [
        ("CASE WHEN class > 1 AND height > 500 THEN 2 WHEN height < 0 THEN 1 ELSE 0 END", |class, height| {
            if class > 1 && height > 500 { 2 } else { i64::from(height < 0) }
        }),
        ("class * 100 + floor(height / 100)", |class, height| class * 100 + height.div_euclid(100)),
        ("class * height", |class, height| class * height),
    ];
    for (sql, key) in keys {
        let mut counts = BTreeMap::<i64, u64>::new();
        for (class, height) in pixels().filter(|&(class, height)| class != 0 && height != 0) {
            *counts.entry(key(class, height.into())).or_default() += 1;
        }
        let sql = format!("SELECT {sql} AS k, COUNT(*) FROM class WHERE height IS NOT NULL GROUP BY k");
        let expected = Value::from_iter(counts.iter().map(|(key, count)| json!({"k": key, "count": count})));
        assert_eq!(site.query("--env env.json --geometry zone.geojson", &sql).rows(), expected, "{sql}");
    }
}

#[test]
fn each_feature_of_a_list_gets_the_rows_that_it_gets_alone() {
    let site = lake();
    let catalog = site.catalog("env.json");
    let others = select(vec![
        "SELECT class, COUNT(*) FROM data GROUP BY class ORDER BY count DESC LIMIT 2 OFFSET 1",
        "SELECT latitude, longitude, height FROM height ORDER BY height DESC LIMIT 3",
        "SELECT longitude, rain FROM class LIMIT 4",
        "SELECT COUNT(*) FROM height LIMIT 10",
        "SELECT COUNT(*) FROM height HAVING COUNT(*) < 2000",
        "SELECT COUNT(*) AS kinds, MAX(n) AS most FROM (SELECT class, COUNT(*) AS n FROM height GROUP BY class LIMIT 2)",
        "WITH wet AS (SELECT class, rain FROM rain) SELECT DISTINCT class FROM wet WHERE rain > 900 ORDER BY class DESC",
    ]);
    let queries = prop_oneof![any_aggregate_query(), others.prop_map(String::from)];
    check(40, (queries, prop::collection::vec(any_zone(), 3)), async |(sql, geometries)| {
        let mut expected = Vec::new();
        for (position, geometry) in geometries.iter().enumerate() {
            let alone = kit::rows(&sql, &catalog, zones(&site, std::slice::from_ref(geometry), false).await, false)
                .await
                .unwrap();
            let numbered = |row: &Value| {
                Value::from_iter(
                    [("feature".into(), json!(position))].into_iter().chain(row.as_object().unwrap().clone()),
                )
            };
            expected.extend(alone.as_array().unwrap().iter().map(numbered));
        }
        let found = kit::rows(&sql, &catalog, zones(&site, &geometries, true).await, false).await.unwrap();
        assert_close(&found, &expected.into(), 1e-9);
    });
}

#[test]
fn zones_that_tile_an_area_sum_to_the_whole() {
    let site = lake();
    let catalog = site.catalog("env.json");
    let classes: u64 = (0..SIDE * SIDE).map(|at| 2 * u64::from(class(at % SIDE, at / SIDE))).sum();
    check(10, (1..1200, 1..600, select(vec!["1", "coverage"])), async |(x, y, weight)| {
        // The hub is on a lattice of half pixels, so edges run through centres.
        let (hub, rim) = (
            [f64::from(x) / 600.0, f64::from(y) / 600.0],
            [[0.0, 0.0], [2.0, 0.0], [2.0, 1.0], [0.0, 1.0], [0.0, 0.0]],
        );
        let wedges = Vec::from_iter(
            rim.windows(2).map(|side| json!({"type": "Polygon", "coordinates": [[side[0], side[1], hub]]})),
        );
        let sql = format!("SELECT SUM(area__ha * {weight}) AS ha, SUM(class * {weight}) AS total FROM data");
        let rows = kit::rows(&sql, &catalog, zones(&site, &wedges, true).await, false).await.unwrap();
        let sum = |column: &str| rows.as_array().unwrap().iter().map(|row| row[column].as_f64().unwrap()).sum::<f64>();
        assert_close(&json!([sum("ha"), sum("total")]), &json!([band_area_ha(0.0, 1.0, 2.0), classes]), 1e-10);
    });
}

#[test]
fn the_number_of_threads_changes_no_digit() {
    let site = lake();
    site.json(
        "zones.geojson",
        &collection([polygon(0.01, 0.02, 1.97, 0.93), polygon(0.5, 0.1, 1.5, 0.9)].map(|zone| (json!({}), zone))),
    );
    check(6, any_aggregate_query(), async |sql| {
        let run = |threads| {
            site.query(&format!("--env env.json --features zones.geojson --threads {threads}"), &sql).rows().to_string()
        };
        assert_eq!(run(1), run(7));
    });
}
