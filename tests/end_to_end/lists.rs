//! `--features`: ids, kept properties, and features that fail alone.

use serde_json::{Value, json};

use crate::kit::{Site, collection, polygon};

const SUM: &str = "SELECT SUM(v) FROM v";

#[test]
fn features_keep_their_order_ids_and_properties() {
    let site = Site::with_sixteen();
    let features = [
        (json!({"plot": "b", "crop": "soy"}), polygon(0.0, 0.0, 1.0, 1.0)),
        (json!({"plot": "a"}), polygon(0.0, 0.0, 2.0, 1.0)),
        (json!({"plot": "b", "crop": "oats"}), polygon(50.0, 0.0, 51.0, 1.0)),
        (json!({"plot": "on a corner", "crop": null}), json!({"type": "Point", "coordinates": [1, 3]})),
    ];
    site.json("plots.geojson", &collection(features));
    site.query("--raster v=v.tif --features plots.geojson --id-field plot --keep crop", SUM).gives(json!([
        {"plot": "b", "crop": "soy", "v": 13},
        {"plot": "a", "crop": null, "v": 27},
        {"plot": "b", "crop": "oats", "v": 0},
        {"plot": "on a corner", "crop": null, "v": 6},
    ]));
    site.query("--raster v=v.tif --features plots.geojson --id-field plto", SUM).fails(2, "Did you mean plot?");
    site.query("--raster v=v.tif --features plots.geojson", "SELECT SUM(v) AS feature FROM v").fails(2, "Two columns");
    site.query("--raster v=v.tif --features plots.geojson", "SELECT v FROM v UNION SELECT v FROM v")
        .fails(2, "list of features");
}

#[test]
fn a_bad_feature_fails_alone() {
    let site = Site::with_sixteen();
    let square = polygon(0.0, 0.0, 1.0, 1.0);
    let features = [
        (json!({"id": 7}), Value::Null),
        (json!({"id": 8}), square.clone()),
        (json!({}), square),
        (json!({"id": 10}), json!({"type": "LineString", "coordinates": [[0, 0], [1, 1]]})),
        (json!({"id": 11}), polygon(0.0, 0.0, 1.0, 500.0)),
    ];
    site.json("plots.geojson", &collection(features));
    let run = site.query("--raster v=v.tif --features plots.geojson --id-field id", SUM);
    assert_eq!(
        (run.code, &run.json()["status"], &run.json()["data"]),
        (3, &json!("partial_success"), &json!([{"id": 8, "v": 13}]))
    );
    let failed = Vec::from_iter(
        run.json()["failed"].as_array().unwrap().iter().map(|failure| json!([failure["feature"], failure["id"]])),
    );
    assert_eq!(json!(failed), json!([[0, 7], [2, null], [3, 10], [4, 11]]));
    assert!(
        run.stderr.contains("feature 0 (\"7\"): geometry is missing") && run.stderr.contains("feature 2: it has no id"),
        "{run:?}"
    );
}

#[test]
fn an_unreadable_tile_fails_only_the_features_on_it() {
    let site = Site::new();
    site.tile("v", 0, 4, &[], |_, _| 1u8);
    site.write("v/01N_001E.tif", "not a tile");
    site.json("env.json", &json!([{"name": "v", "source_uri": "v/{tile_id}.tif", "grid": "1/4"}]));
    site.json(
        "plots.geojson",
        &collection([polygon(0.5, 0.0, 1.5, 1.0), polygon(0.5, 0.0, 1.0, 1.0)].map(|zone| (json!({}), zone))),
    );
    let run = site.query("--env env.json --features plots.geojson", SUM);
    assert_eq!((run.code, &run.json()["data"]), (3, &json!([{"feature": 1, "v": 8}])));
    assert!(run.json()["failed"][0]["detail"].as_str().unwrap().contains("01N_001E"), "{run:?}");
}
