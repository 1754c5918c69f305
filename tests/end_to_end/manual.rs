//! Runs the examples in `docs/raster-sql.md`, `docs/batch.md` and `docs/layers.md`.

use serde_json::{Value, json};

use crate::kit::{Site, assert_close, band_area_ha, collection, polygon};
use crate::recipes::code_blocks;

const LOSS: &str = "umd_tree_cover_loss__year";
const DENSITY: &str = "umd_tree_cover_density_2000__percent";

/// A degree of 10 by 10 pixels. Its first four columns were lost in year 7, and all but its first are forest.
fn lake() -> Site {
    let site = Site::new();
    site.tile(LOSS, 0, 10, &[], |column, _| if column < 4 { 7u8 } else { 0 });
    site.tile(DENSITY, 0, 10, &[], |column, _| if column == 0 { 30u8 } else { 31 });
    let layer = |name| json!({"name": name, "source_uri": format!("{name}/{{tile_id}}.tif"), "grid": "1/10"});
    site.json("environment.json", &json!([layer(LOSS), layer(DENSITY)]));
    site
}

#[test]
fn the_first_query_sums_the_loss_of_forest() {
    let sql = code_blocks(include_str!("../../docs/raster-sql.md"), "sql").next().unwrap();
    let run = lake().query("--env environment.json --bbox 0,0,1,1", sql);
    run.gives(json!([{LOSS: 7, "area__ha": band_area_ha(0.0, 1.0, 0.3)}]));
}

#[test]
fn the_batch_command_writes_each_plots_loss() {
    let site = lake();
    site.json("plots.geojson", &collection([(json!({"plot": "P1"}), polygon(0.2, 0.0, 1.0, 0.5))]));
    site.tool("ogr2ogr plots.gpkg plots.geojson");
    let words = shlex::split(code_blocks(include_str!("../../docs/batch.md"), "sh").next().unwrap()).unwrap();
    let run = site.run(words.iter().skip(1).map(String::as_str).filter(|word| !word.is_empty()));
    assert_eq!(run.code, 0, "{run:?}");
    let results = serde_json::from_str(&site.read("results/analysis_results.json")).unwrap();
    let rows = json!([{LOSS: 7, "area__ha": band_area_ha(0.0, 0.5, 0.2)}]);
    assert_close(&results, &json!([{"result": rows, "plot": "P1"}]), 1e-9);
}

#[test]
fn the_environment_derives_biomass_from_its_density() {
    let (site, text) = (Site::new(), code_blocks(include_str!("../../docs/layers.md"), "json").next().unwrap());
    let mut layers: Value = serde_json::from_str(text).unwrap();
    // A tile of the default grid has 1.6 billion pixels.
    layers[1]["grid"] = json!("1/10");
    site.json("environment.json", &layers);
    site.tile("biomass", 0, 10, &[], |_, _| 3u8);
    let run = site.query("--env environment.json --bbox 0,0,1,1", "SELECT SUM(biomass__Mg) FROM data");
    run.gives(json!([{"biomass__Mg": 3.0 * band_area_ha(0.0, 1.0, 1.0)}]));
}
