//! Runs the examples of `docs/pipelines.md` and `examples/workloads/`, and reads the schemas.

use serde_json::{Value, json};

use super::THREE;
use crate::kit::{Site, assert_close};
use crate::recipes::code_blocks;

const MANUAL: &str = include_str!("../../../docs/pipelines.md");

fn example(site: &Site, name: &str) {
    site.run(["run", &format!("{}/examples/workloads/{name}.yml", env!("CARGO_MANIFEST_DIR"))]).ends(0, "written");
}

#[test]
fn the_manuals_workload_and_functions_give_what_it_says() {
    let (site, block) = (Site::new(), |language| code_blocks(MANUAL, language).next().unwrap());
    site.write("w.yml", block("yaml\n"));
    site.run(["run", "w.yml"]).ends(0, "");
    assert_eq!(site.read("output/sites.csv"), block("csv\n"));

    let table = MANUAL
        .split("| Function | Example | Result |")
        .nth(1)
        .unwrap()
        .lines()
        .skip(2)
        .take_while(|line| !line.is_empty());
    let cases = Vec::from_iter(
        table.map(|row| Vec::from_iter(row.rsplit('|').skip(1).map(|cell| cell.trim().trim_matches('`')))),
    );
    for case in &cases {
        let step = format!("map, args: {}", json!({"v": format!("${{{}}}", case[1])}));
        assert_eq!(site.values(THREE, &[&step], "v")[0][0], case[0]);
    }
    assert!(cases.len() > 10);
}

#[test]
fn the_crop_model_runs_every_scenario_at_every_site() {
    let site = Site::new();
    example(&site, "crop_model");
    assert!(site.read("output/yields.csv").ends_with("5,0,2022,1500\n5,80,2021,2460\n5,80,2022,2460\n"));
    assert_eq!(site.pixels("output/yield.tif"), "1780 1880 1980 1480 1580 1680");
    assert_eq!(site.read("runs/0_75S_36_25E/n80_2021/field.txt"), "SITE 0\nYEAR 2021\nFERT 80\n");
}

#[test]
fn the_demos_workloads_agree_with_raster_sql() {
    let site = Site::new();
    site.run(["demo", "demo"]).ends(0, "");
    let total = |domain, column| {
        site.lines(domain, &[&format!("sql, args: 'SELECT sum({column}) AS n FROM data'")], "n").parse::<f64>().unwrap()
    };
    example(&site, "carbon_map");
    let rasters = "--raster b=demo/whrc_aboveground_biomass_stock_2000__Mg_ha-1/10S_060W.tif \
        --raster c=demo/umd_tree_cover_density_2000__percent/10S_060W.tif";
    let expected = site.query(rasters, "SELECT SUM(b * area__ha * 0.5) AS n FROM b WHERE c > 30").rows();
    assert_close(&json!([{"n": total("{type: table, file: output/carbon.parquet}", "carbon_Mg")}]), &expected, 1e-9);
    assert_close(&json!([{"n": total("{type: raster, file: output/carbon.tif}", "carbon_Mg")}]), &expected, 1e-6);

    example(&site, "loss_hexagons");
    let sql = "SELECT SUM(area__ha) AS n FROM data WHERE umd_tree_cover_loss__year > 2020";
    site.query("--env demo/environment.json --geometry demo/concession.geojson", sql)
        .gives(json!([{"n": total("{type: vector, file: output/hotspots.geojson}", "loss_ha")}]));
}

#[test]
fn the_schemas_hold_every_type_and_spelling() {
    let site = Site::new();
    let schema = site.run(["schema", "workload"]).json();
    let variant = |variants: &Value, name: &str| {
        let is_named =
            |variant: &&Value| variant["properties"]["type"]["enum"].as_array().unwrap().contains(&json!(name));
        variants.as_array().unwrap().iter().find(is_named).unwrap().clone()
    };
    let (domains, steps) =
        (&schema["properties"]["domain"]["anyOf"], &schema["properties"]["pipeline"]["items"]["oneOf"]);
    assert_eq!(variant(domains, "std:raster")["oneOf"], json!([{"required": ["input_file"]}, {"required": ["file"]}]));
    assert_eq!(variant(domains, "rect")["required"], json!(["bbox", "resolution", "type"]));
    assert_eq!(variant(steps, "std::upscale")["properties"]["args"]["required"], json!(["factor"]));
    assert_eq!(variant(steps, "display")["required"], json!(["name", "type"]));
    assert_eq!(variant(steps, "cmd")["properties"]["args"]["additionalProperties"], false);
    assert!(steps.as_array().unwrap().len() == 14 && !schema.to_string().contains("$ref"));

    let layers = site.run(["schema", "environment"]).json();
    assert_eq!((&layers["type"], &layers["$defs"]["Layer"]["required"]), (&json!("array"), &json!(["name"])));
}
