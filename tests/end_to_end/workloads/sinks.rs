//! What sinks write, as GDAL reads it.

use serde_json::{Value, json};

use super::{SIXTEEN, THREE};
use crate::kit::Site;

fn geotiff(arguments: &str) -> String {
    format!("geotiff, args: {{output_file: out.tif, {arguments}}}")
}

fn info(site: &Site) -> Value {
    serde_json::from_str(&site.tool("gdalinfo -json out.tif")).unwrap()
}

#[test]
fn a_rect_is_written_north_up_in_each_type_and_compression() {
    let (site, domain) = (Site::new(), "{type: rect, bbox: [10, 20, 12, 22], resolution: 1}");
    let steps = ["map, args: {n: '$={if(id == 3, null, id + 0.5)}'}"];
    for (dtype, compress) in [
        ("uint8", "none"),
        ("int8", "lzw"),
        ("uint16", "zstd"),
        ("int16", "deflate"),
        ("uint32", "lzw"),
        ("int32", "zstd"),
    ] {
        site.workload(domain, &steps, &[&geotiff(&format!("dtype: {dtype}, nodata: 99, compress: {compress}"))])
            .ends(0, "");
        assert_eq!(site.pixels("out.tif"), "3 99 1 2");
        let found = &info(&site)["metadata"]["IMAGE_STRUCTURE"]["COMPRESSION"];
        assert_eq!(found.as_str().unwrap_or("NONE"), compress.to_uppercase());
    }
    assert_eq!(info(&site)["geoTransform"], json!([10.0, 1.0, 0.0, 22.0, 0.0, -1.0]));
    site.workload(domain, &["map, args: {n: '$={id * 100}'}"], &[&geotiff("dtype: uint8, nodata: 9")])
        .ends(1, "300 of `n` does not fit uint8");
    assert!(site.pixels("out.tif") == "3 99 1 2" && !site.has_unfinished_files());
}

#[test]
fn points_land_on_another_grid_and_are_reduced_there() {
    let (site, domain) = (Site::with_sixteen(), "{type: table, file: t.csv}");
    site.write("t.csv", "lat,lon,n\n3.5,0.5,\n3.2,0.1,4\n3.9,0.9,1\n3.1,0.4,7\n3.5,0.5,2\n3.5,1.5,\n50,50,9\n");
    for (reduce, value) in
        [("first", "4"), ("last", "2"), ("min", "1"), ("max", "7"), ("sum", "14"), ("mean", "3.5"), ("count", "4")]
    {
        site.workload(domain, &[], &[&geotiff(&format!("like: v.tif, columns: [n], nodata: 0, reduce: {reduce}"))])
            .ends(0, "1 row outside");
        assert_eq!(site.pixels("out.tif"), format!("{value}{}", " 0".repeat(15)));
    }
    site.workload(
        domain,
        &[],
        &[&geotiff("bbox: [0, 0, 4, 4], resolution: 2, columns: [id], nodata: 0, reduce: count")],
    )
    .ends(0, "");
    assert_eq!(site.pixels("out.tif"), "6 0 0 0");
    site.workload(domain, &[], &[&geotiff("like: v.tif, columns: [n]")]).ends(1, "set `reduce`");
}

#[test]
fn the_default_bands_are_what_steps_computed_even_through_sql() {
    let site = Site::with_sixteen();
    let bands = |steps: &[&str]| {
        site.workload(SIXTEEN, steps, &[&geotiff("reduce: max")]).ends(0, "");
        json!(Vec::from_iter(info(&site)["bands"].as_array().unwrap().iter().map(|band| &band["description"])))
    };
    assert_eq!(bands(&["neighbours", "map, args: {t: text}"]), json!(["v"]));
    assert_eq!(bands(&["map, args: {b: 1, gone: 2, v: 3}", "unset, args: [gone]"]), json!(["v", "b"]));
    assert_eq!(bands(&["sql, args: 'SELECT *, 17 - v AS w FROM data ORDER BY v DESC'"]), json!(["w"]));
    assert_eq!(site.pixels("out.tif"), "16 15 14 13 12 11 10 9 8 7 6 5 4 3 2 1");
}

/// More rows than the writer holds in memory reach each tile twice, long after each other.
#[test]
fn rows_in_any_order_make_the_same_image_as_rows_in_order() {
    let (site, domain) = (Site::new(), "{type: rect, bbox: [0, 0, 3, 6], resolution: 0.01}");
    let bands = String::from_iter((1..16).map(|band| format!(", b{band}: {band}")));
    let check = |steps: &[&str], sum: &str| {
        site.workload(domain, steps, &[&geotiff("reduce: sum, compress: none")]).ends(0, "");
        let wrong = format!("filter, args: '$={{coalesce(n != {sum}, true)}}'");
        assert_eq!(
            site.lines(
                "{type: rect, bbox: [0, 0, 3, 6], resolution: 0.01, anchor: center}",
                &["sample, args: {n: out.tif}", &wrong],
                "id"
            ),
            ""
        );
    };
    check(
        &[
            &format!("map, args: {{n: '$={{id}}'{bands}}}"),
            "sql, args: 'SELECT * FROM data UNION ALL SELECT * FROM data'",
        ],
        "2 * id",
    );
    check(&["neighbours", "map, args: {n: 1}"], "if(row % 599 == 0, 2, 3) * if(col % 299 == 0, 2, 3) - 1");
}

/// All the rows fall in one tile, and are more than the writer holds in memory.
#[test]
fn a_fine_grid_is_reduced_to_a_coarse_one() {
    let (site, domain) = (Site::new(), "{type: rect, bbox: [0, 0, 8, 4], resolution: 0.01, anchor: center}");
    let bands = String::from_iter((1..16).map(|band| format!(", b{band}: {band}")));
    let step = format!("map, args: {{n: '$={{row}}'{bands}}}");
    for (reduce, expected) in [("mean", "199.5 199.5"), ("first", "0 0"), ("last", "399 399")] {
        let sink = geotiff(&format!("bbox: [0, 0, 8, 4], resolution: 4, reduce: {reduce}"));
        site.workload(domain, &[&step], &[&sink]).ends(0, "");
        assert_eq!(site.pixels("out.tif"), expected);
    }
}

#[test]
fn csv_text_stays_text_and_no_rows_still_make_valid_files() {
    let (site, sinks) = (
        Site::new(),
        [
            "csv, args: {output_file: a/b/out.csv, delimiter: ';', columns: [t, u, lon]}",
            "geojson, args: {output_file: out.json}",
            "parquet, args: {output_file: out.parquet}",
        ],
    );
    site.workload(THREE, &["filter, args: '$={id == 1}'", "map, args: {t: '=1;\"', u: '-5'}"], &sinks).ends(0, "");
    assert_eq!(site.read("a/b/out.csv"), "t;u;lon\n\"'=1;\"\"\";-5;1\n");
    site.workload(THREE, &["filter, args: false", "map, args: {t: 1, u: 2}"], &sinks).ends(0, "0 rows written");
    assert_eq!(site.read("a/b/out.csv"), "t;u;lon\n");
    assert_eq!(serde_json::from_str::<Value>(&site.read("out.json")).unwrap()["features"], json!([]));
    assert_eq!(site.lines("{type: table, file: out.parquet}", &[], ""), "id,lat,lon,src_id,t,u");
}

#[test]
#[cfg(target_os = "linux")]
fn one_sink_on_a_full_disk_keeps_every_sink_from_appearing() {
    let site = Site::new();
    site.workload(THREE, &[], &["csv, args: {output_file: out.csv}", "csv, args: {output_file: /dev/full}"])
        .ends(1, "sink `out2`: cannot write");
    assert!(!site.path("out.csv").exists() && !site.has_unfinished_files());
}
