//! Each domain's rows, ids and columns.

use quadrat_formats::GeoTiff;
use serde_json::json;

use super::{SIXTEEN, THREE, workload};
use crate::kit::{Site, assert_close, band_area_ha, collection, crs, degrees, polygon};

#[test]
fn pixels_come_row_by_row_whatever_the_layout_and_the_threads() {
    let (site, (width, height)) = (Site::new(), (700, 300));
    let pixel =
        |column: usize, row: usize| if column < 256 && row < 256 { 0 } else { ((column * 7 + row * 13) % 50) as u16 };
    let cells = (0..width * height).map(|id| (id, pixel(id % width, id / width))).filter(|(_, value)| *value != 0);
    let expected = String::from_iter(cells.map(|(id, value)| format!("{id},{}\n", f64::from(value) * 0.5 + 1.0)));
    site.write(
        "w.yml",
        workload("{type: raster, file: a.tif}", &[], &["csv, args: {output_file: out.csv, columns: [id, value]}"]),
    );
    let geotransform = [0.0, 0.01, 0.0, 0.0, 0.0, 0.01];
    site.raster(
        "plain.tif",
        &GeoTiff { nodata: Some(0.0), geotransform, ..degrees(width, height) },
        |_, column, row| pixel(column, row),
    );
    for (options, threads) in [
        ("-co TILED=YES -co COMPRESS=DEFLATE", "1"),
        ("-co BLOCKYSIZE=7", "3"),
        ("-co TILED=YES -co BLOCKXSIZE=16 -co BLOCKYSIZE=16", "0"),
        ("-co COMPRESS=LZMA", "2"),
    ] {
        site.tool(&format!("gdal_translate -q -a_scale 0.5 -a_offset 1 {options} plain.tif a.tif"));
        site.run(["run", "w.yml", "-t", threads]).ends(0, "");
        assert!(site.read("out.csv") == format!("id,value\n{expected}"), "{options}");
    }
}

#[test]
fn a_rotated_projected_raster_is_placed_as_gdal_places_it() {
    let site = Site::new();
    let geotransform = [500_000.0, 30.0, 4.0, 4_000_000.0, 3.0, -30.0];
    site.raster("a.tif", &GeoTiff { geotransform, crs: crs("EPSG:32633"), ..degrees(3, 2) }, |_, _, _| 1u8);
    site.write("centre.txt", "2.5 1.5");
    let placed = site
        .command("sh")
        .args(["-c", "gdaltransform -t_srs EPSG:4326 -output_xy a.tif < centre.txt"])
        .output()
        .unwrap();
    let [lon, lat] = Vec::from_iter(
        String::from_utf8(placed.stdout).unwrap().split_whitespace().map(|text| text.parse::<f64>().unwrap()),
    )[..] else {
        panic!()
    };
    let rows = site.values("{type: raster, file: a.tif}", &[], "id, row, col, x, y, lng, latitude");
    assert_close(&rows[5], &json!([5, 1, 2, 500_081.0, 3_999_962.5, lon, lat]), 1e-11);
}

#[test]
fn a_band_answers_to_its_files_name_or_supplies_the_id() {
    let (site, unnamed) = (Site::with_sixteen(), "{type: raster, file: v.tif, sample_size: 1}");
    site.table(unnamed, &["display", "sql, args: 'SELECT base_v + value AS n FROM data'"], "")
        .ends(0, "| base_v=1\n")
        .ends(0, "note: reading `base_v`");
    assert_eq!(site.read("out.csv"), "n\n2\n");
    site.table(unnamed, &["map, args: {a: '$={v + old_v}'}"], "").ends(2, "`old_v` is not defined");
    site.table(unnamed, &["void, args: '$={v}'", "map, args: {v: 1}"], "").ends(2, "add `bands: [...]`");
    assert_eq!(
        site.lines("{type: raster, args: {file: v.tif, unit_id_key: value, sample_size: 2}}", &[], ""),
        "id,lat,lon 1,3.5,0.5 2,3.5,1.5"
    );
    assert_close(&site.values(SIXTEEN, &[], "area__ha")[0], &json!([band_area_ha(3.0, 4.0, 1.0)]), 1e-9);
}

#[test]
fn a_rect_counts_from_the_south_west_and_a_limit_stops_a_huge_one() {
    let site = Site::new();
    assert_eq!(
        site.lines(
            "{type: rect, bbox: [179, 0, 182.5, 2], resolution: 1, anchor: center, sample_size: 4}",
            &[],
            "id, lat, lon"
        ),
        "0,0.5,179.5 1,0.5,180.5 2,0.5,181.5 3,1.5,179.5"
    );
    site.write(
        "w.yml",
        workload("{type: rect, bbox: [-180, -90, 180, 90], resolution: 0.000001, sample_size: 9}", &[], &[]),
    );
    site.run(["run", "w.yml", "--limit", "2"]).ends(0, "2 rows read");
}

#[test]
fn every_feature_of_every_layer_gives_a_point_on_it() {
    let site = Site::new();
    let u_shape = json!({"type": "Polygon", "coordinates": [[[0, 0], [5, 0], [5, 8], [4, 8], [4, 1], [2, 1], [2, 8], [0, 8], [0, 0]]]});
    let line = json!({"type": "LineString", "coordinates": [[0, 0], [3, 1], [4, 4]]});
    site.json(
        "a.geojson",
        &collection([(json!({"z": 1, "id": "a"}), u_shape), (json!({}), json!(null)), (json!({"lat": 9}), line)]),
    );
    site.json(
        "b.geojson",
        &collection([(json!({"z": 0.5, "new": "x"}), json!({"type": "Point", "coordinates": [15, 0]}))]),
    );
    site.table("{type: vector, file: a.geojson}", &[], "").ends(0, "skipped 1 feature");
    assert_eq!(site.read("out.csv"), "id,lat,lon,z,src_id,src_lat\n0,4.5,1,1,a,\n2,1,3,,,9\n");

    site.tool("ogr2ogr -nln a -select z all.gpkg a.geojson");
    site.tool("ogr2ogr -update -nln b -t_srs EPSG:32633 all.gpkg b.geojson");
    let rows = site.values("{type: vector, file: all.gpkg}", &[], "id, lon, z, new");
    assert_close(&rows, &json!([[0, 1, 1, null], [2, 3, null, null], [3, 15.0, 0.5, "x"]]), 1e-9);
    assert_eq!(site.lines("{type: vector, file: all.gpkg, layer: b, unit_id_key: new}", &[], "id, z"), "x,0.5");
    site.table("{type: vector, file: all.gpkg, layer: c}", &[], "").ends(2, "there are: a, b");
    site.table("{type: vector, file: all.gpkg, unit_id_key: neww}", &[], "").ends(2, "Did you mean new?");
}

#[test]
fn an_attribute_that_a_feature_lacks_is_null_in_every_format() {
    let site = Site::new();
    let point = json!({"type": "Point", "coordinates": [1, 1]});
    let properties = [json!({"n": 5, "x": 0.5, "t": "a"}), json!({"n": 0, "x": 0.0}), json!({})];
    site.json("a.geojson", &collection(properties.map(|properties| (properties, point.clone()))));
    for conversion in ["a.fgb -lco SPATIAL_INDEX=NO", "a.gpkg", "a.shp", "a.gml"] {
        let (file, options) = conversion.split_once(' ').unwrap_or((conversion, "-q"));
        site.tool(&format!("ogr2ogr {file} a.geojson {options}"));
        let rows = site.values(&format!("{{type: vector, file: {file}}}"), &[], "n, x, t");
        assert_eq!(rows, json!([[5, 0.5, "a"], [0, 0, null], [null, null, null]]), "{file}");
    }
    site.tool("ogr2ogr none.gpkg a.geojson -where n=9");
    assert_eq!(
        site.lines("{type: vector, file: none.gpkg}", &["map, args: {m: '$={n * 2}'}"], ""),
        "id,lat,lon,n,x,t,m"
    );
}

#[test]
fn a_vector_file_of_many_batches_keeps_its_order_and_one_type_for_each_field() {
    let (site, count) = (Site::new(), 20_000);
    // `late` is null until the last feature.
    let feature = |n: i32| {
        let properties = json!({"n": n, "late": (n == count - 1).then_some("x")});
        (properties, json!({"type": "Point", "coordinates": [f64::from(n) / 1000.0, 1]}))
    };
    site.json("a.geojson", &collection((0..count).map(feature)));
    site.tool("ogr2ogr a.gpkg a.geojson");
    let odd = "filter, args: '$={id != n or lon != n / 1000 or late == \"x\"}'";
    for file in ["a.geojson", "a.gpkg"] {
        site.table(&format!("{{type: vector, file: {file}}}"), &[odd], "").ends(0, "20000 rows read");
        assert_eq!(site.read("out.csv"), "id,lat,lon,n,late\n19999,1,19.999,19999,x\n");
    }
    assert_eq!(site.lines("{type: vector, file: a.gpkg, unit_id_key: fid, sample_size: 2}", &[], "id, n"), "1,0 2,1");
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let (site, domain) = (Site::new(), "{type: table, file: t.csv}");
    let clean = "ID,lat,lon,code,mm,ok\n7,1.5,2,007,2.50,true\n8,,,1,1,false\n9,-3,4.25,12,NA,\n";
    let utf16 = [0xfeff]
        .into_iter()
        .chain(clean.replace(',', "\t").encode_utf16().collect::<Vec<_>>())
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        clean.into(),
        format!("\u{feff}Survey\r\n\r\n{}", clean.replace('\n', ",\r\n,,\r\n")).into_bytes(),
        clean.replace(',', ";").replace('.', ",").replace("lat", "Lat").replace("true", "TRUE").into_bytes(),
        clean.replace(',', ", ").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace("NA,", "NA").into_bytes(),
        utf16,
    ] {
        site.write("t.csv", bytes);
        let rows = site.values(domain, &["map, args: {mm: '$={mm * 2}'}"], "id, lat, lon, code, mm, ok");
        assert_eq!(rows, json!([[7, 1.5, 2, "007", 5, true], [9, -3, 4.25, "12", null, null]]));
    }
    for (text, said) in [
        ("lat,lon\n1,2\n1,east\n", "line 3"),
        ("lat,lon,a\r\n1,2,\"x\r\ny\"\r\n\r\n1,east,\r\n", "line 5"),
        ("lat,lon,a\r1,2,\"x\ny\"\r1,east,\r", "line 3"),
        ("lat,lon,a\n1,2,x\n1,2,\"y", "line 3 opens a quote"),
        ("lat,lon\n4000000,5\n", "not WGS84"),
        ("latt,lon\n1,2\n", "Did you mean latt?"),
        ("lat,lon\n1,2,3\n", "3 cells"),
    ] {
        site.write("t.csv", text);
        site.table(domain, &[], "").ends(2, said);
    }
}

#[test]
fn parquet_keeps_types_through_a_sink_and_a_table() {
    let (site, steps) = (
        Site::with_sixteen(),
        ["map, args: {ID: '#${id}', half: '$={v / 2}', odd: '$={v % 2 == 1}', pair: [1, '$={v}'], none: null}"],
    );
    site.workload(SIXTEEN, &steps, &["geoparquet, args: {output_file: t.parquet}"]).ends(0, "16 rows written");
    let rows =
        site.values("{type: table, file: t.parquet, sample_size: 1}", &[], "id, lat, src_id, half, odd, pair, none");
    assert_eq!(rows, json!([["#0", 3.5, 0, 0.5, true, [1, 1], null]]));
    assert_eq!(site.lines("{type: vector, file: t.parquet, sample_size: 1}", &[], "id, lat, lon"), "#0,3.5,0.5");
}

#[test]
fn a_table_may_be_a_url() {
    let site = Site::new();
    site.write("t.csv", "lat,lon\n1,2\n");
    site.workload(THREE, &[], &["parquet, args: {output_file: t.parquet, columns: [lat, lon]}"]).ends(0, "");
    let domain = |name: &str| format!("{{type: table, file: 'file://{}'}}", site.path(name).display());
    assert_eq!(site.lines(&domain("t.csv"), &[], "lon"), "2");
    assert_eq!(site.lines(&domain("t.parquet"), &[], "lon"), "0 1 2");
    site.table(&domain("none.csv"), &[], "").ends(2, "does not exist");
}

#[test]
fn raster_sql_gives_its_rows_with_inputs_inline_or_by_path() {
    let site = Site::new();
    site.tile("n", 0, 4, &[], |column, row| (1 + column + 4 * row) as u8);
    let (environment, zone) =
        (json!([{"name": "n", "source_uri": "n/{tile_id}.tif", "grid": "1/4"}]), polygon(0.0, 0.5, 0.5, 1.0));
    site.json("env.json", &environment);
    site.json("zone.geojson", &zone);
    let inline = json!({"type": "raster_sql", "sql": "SELECT longitude, latitude, n FROM data WHERE n > 1", "environment": environment, "geometry": zone});
    assert_eq!(
        site.lines(&inline.to_string(), &[], ""),
        "id,lat,lon,n 0,0.875,0.375,2 1,0.625,0.125,5 2,0.625,0.375,6"
    );
    let by_path = |sql| {
        format!(
            "{{type: raster_sql, data_environment: env.json, geometry: zone.geojson, sample_size: 1, sql: '{sql}'}}"
        )
    };
    assert_eq!(
        site.lines(&by_path("SELECT n AS id, latitude, longitude FROM data"), &[], ""),
        "id,lat,lon 1,0.875,0.125"
    );
    site.table(&by_path("SELECT n FROM data"), &[], "").ends(2, "must select `latitude`");
}

#[test]
fn an_unreadable_block_stops_the_run_and_leaves_the_earlier_output() {
    let site = Site::new();
    site.raster(
        "v.tif",
        &GeoTiff {
            options: &["COMPRESS=DEFLATE"],
            geotransform: [0.0, 0.01, 0.0, 9.0, 0.0, -0.01],
            ..degrees(500, 500)
        },
        |_, column, row| (column * row) as u8,
    );
    let mut bytes = std::fs::read(site.path("v.tif")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 64].fill(0xff);
    site.write("v.tif", bytes);
    site.write("out.csv", "earlier");
    site.table(SIXTEEN, &[], "").ends(1, "cannot read v.tif");
    assert!(site.read("out.csv") == "earlier" && !site.has_unfinished_files());
}
