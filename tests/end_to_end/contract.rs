//! `quadrat invoke`, and what missing and damaged tiles do to an answer.

use serde_json::{Value, json};

use crate::kit::{Run, Site, band_area_ha, polygon};

fn lake() -> Site {
    let site = Site::new();
    site.tile("v", 0, 32, &["COMPRESS=DEFLATE"], |column, _| 1 + u8::from(column >= 8));
    site
}

/// A tile whose last DEFLATE block is damaged.
fn with_a_flipped_bit(sound: &[u8]) -> Vec<u8> {
    let mut flipped = sound.to_vec();
    let block = sound.windows(2).rposition(|start| start == [0x78, 0x9C]).unwrap();
    flipped[block + 6] ^= 0x10;
    flipped
}

fn invoke(site: &Site, sql: &str, layer: Value, more: Value) -> Run {
    let mut event = json!({"query": sql, "geometry": polygon(0.0, 0.0, 2.0, 1.0), "environment": [
        {"name": "v", "source_uri": "v/{tile_id}.tif", "grid": "1/32"}, {"name": "unused", "grid": 7},
    ]});
    event["environment"][0].as_object_mut().unwrap().extend(layer.as_object().unwrap().clone());
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    site.json("event.json", &event);
    site.run(["invoke", "event.json"])
}

#[track_caller]
fn assert_ends(run: &Run, code: i32, status: &str, cause: &str) {
    assert!(
        run.code == code && run.json()["status"] == status && run.json()["message"].as_str().unwrap().contains(cause),
        "{run:?}"
    );
}

#[test]
fn a_missing_tile_is_nodata_or_else_zero() {
    let (site, sql) = (lake(), "SELECT COUNT(*), COUNT(v) AS known, SUM(v), SUM(area__ha) FROM data");
    let row = |known| json!([{"count": 2048, "known": known, "v": 32 * (8 + 2 * 24), "area__ha": band_area_ha(0.0, 1.0, 2.0)}]);
    invoke(&site, sql, json!({"no_data": 255}), json!({})).gives(row(1024));
    invoke(&site, sql, json!({"no_data": null}), json!({})).gives(row(2048));
}

#[test]
fn csv_has_five_decimals_and_no_header_without_rows() {
    let (site, csv) = (lake(), json!({"format": "csv"}));
    let table = json!({"raster_table": {"rows": [{"value": 1, "meaning": true}, {"value": 2, "meaning": "=a,b"}]}});
    let run = invoke(&site, "SELECT COUNT(*), COUNT(*) / 3 AS third FROM v GROUP BY v", table, csv.clone());
    run.gives(json!("v,count,third\nTrue,256,85.33333\n\"=a,b\",768,256.00000\n"));
    invoke(&site, "SELECT v FROM v WHERE v > 5", json!({}), csv).gives(json!(""));
}

#[test]
fn a_wrong_request_is_failed() {
    let site = lake();
    let wrong = [
        (json!({"query": 5}), "needs a query"),
        (json!({"format": "xml"}), "xml"),
        (json!({"environment": {}}), "list of layers"),
        (json!({"geometry": null}), "needs a geometry"),
        (json!({"geometry": {"type": "Point", "coordinates": [0, 0]}}), "Polygon"),
        (json!({"geometry": {"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}}), "three positions"),
        (json!({"geometry": {"type": "Polygon", "coordinates": [[0, 0], [1, 1], [0, 1]]}}), "malformed"),
        (json!({"geometry": polygon(0.0, 0.0, 1.0, 91.0)}), "longitude and latitude"),
    ];
    for (event, cause) in wrong {
        assert_ends(&invoke(&site, "SELECT COUNT(*) FROM v", json!({}), event), 2, "failed", cause);
    }
}

#[test]
fn a_wrong_address_or_grid_is_an_error_and_never_an_empty_layer() {
    let site = lake();
    site.tile("small", 0, 16, &[], |_, _| 1u8);
    site.write("moved/01N_001E.tif", std::fs::read(site.path("v/01N_000E.tif")).unwrap());
    for (folder, cause) in [("typo", "the folder typo/"), ("small", "16 by 16"), ("moved", "starts at 0, 1")] {
        let layer = json!({"source_uri": format!("{folder}/{{tile_id}}.tif")});
        assert_ends(&invoke(&site, "SELECT COUNT(*) FROM v", layer, json!({})), 1, "error", cause);
    }
}

#[test]
fn a_damaged_tile_is_an_error_once_the_request_is_sound() {
    let site = lake();
    let sound = std::fs::read(site.path("v/01N_000E.tif")).unwrap();
    let flipped = with_a_flipped_bit(&sound);
    for damaged in [&b""[..], b"<html>", &sound[..6], &sound[..60], &sound[..sound.len() - 5], &flipped] {
        site.write("v/01N_000E.tif", damaged);
        assert_ends(
            &invoke(&site, "SELECT SUM(v) FROM v", json!({}), json!({})),
            1,
            "error",
            "Layer v: cannot read v/01N_000E.tif",
        );
        assert_ends(&invoke(&site, "SELECT SUM(v) FROM v WHERE v = 'x'", json!({}), json!({})), 2, "failed", "'x'");
    }
}

#[test]
fn a_zone_of_billions_of_pixels_is_answered_from_its_spans() {
    let run = invoke(
        &lake(),
        "SELECT COUNT(*), SUM(area__ha) FROM data",
        json!({}),
        json!({"geometry": polygon(-180.0, -90.0, 180.0, -80.0)}),
    );
    run.gives(json!([{"count": 1_440_000_u64 * 40_000, "area__ha": band_area_ha(-90.0, -80.0, 360.0)}]));
}

#[test]
fn a_damaged_block_that_a_filter_spares_fails_no_query() {
    let site = lake();
    site.tile("none", 0, 32, &["COMPRESS=ZSTD", "TILED=YES", "SPARSE_OK=YES"], |_, _| 0u8);
    site.write("v/01N_000E.tif", with_a_flipped_bit(&std::fs::read(site.path("v/01N_000E.tif")).unwrap()));
    let layer = |name: &str| json!({"name": name, "source_uri": format!("{name}/{{tile_id}}.tif"), "grid": "1/32"});
    site.json("env.json", &json!([layer("v"), layer("none")]));
    for threads in [1, 4] {
        let flags = format!("--env env.json --bbox 0,0,1,1 --threads {threads}");
        site.query(&flags, "SELECT SUM(v) FROM data WHERE none > 0").gives(json!([{"v": 0}]));
        site.query(&flags, "SELECT SUM(v) FROM data WHERE none IS NULL").fails(1, "not valid Deflate");
    }
}

#[test]
fn a_calc_of_hundreds_of_terms_is_answered() {
    let environment = json!({"environment": [
        {"name": "v", "source_uri": "v/{tile_id}.tif", "grid": "1/32"},
        {"name": "more", "source_layer": "v", "calc": format!("A{}", "+1".repeat(900))},
    ]});
    let run = invoke(&lake(), "SELECT SUM(more) FROM more", json!({}), environment);
    run.gives(json!([{"more": 32 * (8 * 901 + 24 * 902)}]));
}
