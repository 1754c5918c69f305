//! Runs the examples in `docs/recipes.md`.

use std::path::Path;

use serde_json::{Value, json};

use crate::kit::{Site, assert_close, degrees, polygon};

const RECIPES: &str = include_str!("../../docs/recipes.md");

fn section(title: &str) -> &'static str {
    RECIPES.split("\n## ").find(|section| section.starts_with(title)).unwrap()
}

pub fn code_blocks(text: &'static str, language: &'static str) -> impl Iterator<Item = &'static str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// The page's worked example. Its answers are arithmetic on six pixels.
fn example() -> Site {
    let site = Site::new();
    site.raster("v.tif", &quadrat_formats::GeoTiff { nodata: Some(0.0), ..degrees(6, 1) }, |_, column, _| {
        [1u8, 2, 2, 0, 5, 9][column]
    });
    site.raster("w.tif", &degrees(6, 1), |_, column, _| [4u8, 1, 1, 1, 2, 5][column]);
    site.json("zone.geojson", &polygon(0.0, 0.0, 5.25, 1.0));
    site
}

#[test]
fn each_statistic_gives_the_answer_beside_it() {
    let (site, mut checked) = (example(), 0);
    for row in RECIPES.lines().filter(|line| line.contains("| `SELECT")) {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().trim_matches('`')));
        let rows = site.query("--raster v=v.tif --raster w=w.tif --geometry zone.geojson", cells[2]).rows();
        let found = rows.as_array().unwrap().iter().flat_map(|row| row.as_object().unwrap().values().cloned());
        let expected: Value = serde_json::from_str(&format!("[{}]", cells[3].replace(';', ","))).unwrap();
        assert_close(&found.collect(), &expected, 1e-4);
        checked += 1;
    }
    assert!(checked >= 30);
}

#[test]
fn the_other_queries_run() {
    let site = example();
    let counts = code_blocks(section("Bins"), "sql")
        .map(|sql| site.query("--raster v=v.tif", sql).rows().as_array().unwrap().len());
    assert_eq!(Vec::from_iter(counts), [2, 5, 2]);
}

#[test]
fn the_screening_runs_from_start_to_end() {
    let site = Site::new();
    let programs = Path::new(env!("CARGO_BIN_EXE_quadrat")).parent().unwrap();
    let script = String::from_iter(code_blocks(section("Screening"), "sh"));
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let output = site.command("sh").args(["-ec", &script]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let screening = site.read("screening.csv");
    let rows = Vec::from_iter(screening.lines().skip(1).map(|line| Vec::from_iter(line.split(','))));
    let at_risk = Vec::from_iter(rows.iter().filter(|row| row[4] == "true").map(|row| json!(row[0])));
    let map: Value = serde_json::from_str(&site.read("at_risk.geojson")).unwrap();
    let mapped =
        Vec::from_iter(map["features"].as_array().unwrap().iter().map(|feature| feature["properties"]["plot"].clone()));
    assert!(rows.len() == 30 && (1..30).contains(&at_risk.len()), "{screening}");
    assert_eq!(mapped, at_risk);
}
