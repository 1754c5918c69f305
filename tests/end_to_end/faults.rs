//! Inputs that could give a wrong number without a word, and outputs that cannot be written.

use std::process::Stdio;

use quadrat_formats::GeoTiff;
use serde_json::{Value, json};

use crate::kit::{Run, Site, degrees};

const SUM: &str = "SELECT SUM(v) FROM v";

fn sum_with(site: &Site, layer: Value) -> Run {
    site.json("env.json", &json!([layer]));
    site.query("--env env.json --bbox 0,0,1,1", SUM)
}

#[test]
fn the_greatest_float_is_nodata_however_few_digits_name_it() {
    let site = Site::new();
    for nodata in [-3.40282e38, -3.402_823e38, -3.4e38] {
        site.raster("v.tif", &GeoTiff { nodata: Some(nodata), ..degrees(3, 1) }, |_, at, _| [1.5, f32::MIN, 2.0][at]);
        site.query("--raster v=v.tif", SUM).gives(json!([{"v": 3.5}]));
    }
}

#[test]
fn what_gdal_knows_of_a_tiff_beyond_its_plain_tags_is_used() {
    let site = Site::with_sixteen();
    site.tool("gdal_translate -a_srs EPSG:4326+5773 -a_scale 0.5 -a_offset 3 v.tif heights.tif");
    site.query("--raster v=heights.tif", SUM).gives(json!([{"v": 136.0 / 2.0 + 3.0 * 16.0}]));

    site.tool("gdal_translate -a_nodata 16 -ot Float32 v.tif comma.tif");
    let mut bytes = std::fs::read(site.path("comma.tif")).unwrap();
    let at = bytes.windows(3).position(|text| text == b"16\0").unwrap();
    bytes[at..at + 2].copy_from_slice(b"9,");
    site.write("comma.tif", bytes);
    site.query("--raster v=comma.tif", SUM).gives(json!([{"v": 136 - 9}]));

    site.write(
        "v.tif.aux.xml",
        r#"<PAMDataset><PAMRasterBand band="1"><NoDataValue>16</NoDataValue></PAMRasterBand></PAMDataset>"#,
    );
    site.query(&format!("--raster v=file://{}", site.path("v.tif").display()), SUM).gives(json!([{"v": 120}]));
}

#[test]
fn a_raster_that_is_placed_nowhere_takes_no_zone_in_degrees() {
    let site = Site::with_sixteen();
    site.tool("gdal_translate -co PROFILE=BASELINE --config GDAL_PAM_ENABLED NO v.tif bare.tif");
    site.tool("gdal_translate -gcp 0 0 0 4 -gcp 4 0 4 4 -gcp 0 4 0 0 -a_srs EPSG:4326 v.tif points.tif");
    for file in ["bare.tif", "points.tif"] {
        site.query(&format!("--raster v={file} --bbox 0,0,1,1"), SUM).fails(2, "no geotransform");
        site.query(&format!("--raster v={file}"), SUM).gives(json!([{"v": 136}]));
    }
    site.write("bare.tiffw", "1\n0\n0\n-1\n0.5\n3.5\n");
    std::fs::rename(site.path("bare.tif"), site.path("bare.tiff")).unwrap();
    site.query("--raster v=bare.tiff --bbox 0,0,1,1", SUM).gives(json!([{"v": 13}]));
}

#[test]
fn a_slip_in_a_layer_is_an_error_and_not_an_empty_forest() {
    let site = Site::new();
    site.tile("v", 5, 2, &[], |_, _| 1u8);
    let layer =
        |address: &str, key: &str, value: Value| json!({"name": "v", "source_uri": address, "grid": "1/2", key: value});
    sum_with(&site, layer("v/{tile_id}.tif", "pixel_meaning", json!("year"))).gives(json!([{"v": 0}]));
    for address in ["v/{tile_id}.tiff", "v/{tile_id}.tif ", "v/x{tile_id}.tif", "v\\{tile_id}.tif"] {
        sum_with(&site, layer(address, "note", json!(""))).fails(1, "such as \"01N_005E.tif\"");
    }
    let with = |key, value| sum_with(&site, layer("v/{tile_id}.tif", key, value));
    with("tile_scheme", json!("nwse")).fails(1, "none is named like");
    with("NoData", json!(255)).fails(2, "NoData must be written no_data");
    with("raster_table", json!({"rows": [{"value": 1, "Meaning": 2}]})).fails(2, "must be written meaning");
    with("raster_table", json!({"rows": [{"value": "one"}]})).fails(2, "raster_table.rows[0].value");
}

#[test]
fn a_mosaic_that_cannot_read_its_source_shows_no_credentials() {
    let site = Site::with_sixteen();
    site.tool("gdalbuildvrt v.vrt v.tif");
    let source = r#""0">/vsicurl/http://me:secret@127.0.0.1:9/v.tif?signature=secret"#;
    site.write("v.vrt", site.read("v.vrt").replace(r#""1">v.tif"#, source));
    let run = site.query("--raster v=v.vrt", SUM);
    assert!(run.code != 0 && run.stderr.contains("v.vrt") && !run.stderr.contains("secret"), "{run:?}");
}

#[test]
fn past_its_memory_a_sort_spills_and_a_median_is_refused() {
    let site = Site::new();
    let file =
        GeoTiff { geotransform: [0.0, 0.001, 0.0, 1.0, 0.0, -0.001], options: &["TILED=YES"], ..degrees(1000, 1000) };
    site.raster("v.tif", &file, |_, column, row| (column * 1000 + row) as f32);
    site.query("--raster v=v.tif --memory 8MB", "SELECT MEDIAN(v) FROM v").fails(2, "memory");
    let sorted = site.query("--raster v=v.tif --memory 24MB --format csv", "SELECT v FROM v ORDER BY v");
    assert!(
        sorted.stdout.lines().skip(1).map(|line| line.parse::<u32>().unwrap()).eq(0..1_000_000),
        "{}",
        sorted.stderr
    );
}

#[test]
fn a_full_disk_keeps_the_earlier_file_and_a_closed_pipe_is_no_error() {
    let site = Site::new();
    site.raster(
        "v.tif",
        &GeoTiff { geotransform: [0.0, 0.01, 0.0, 1.0, 0.0, -0.01], ..degrees(300, 100) },
        |_, _, _| 1u8,
    );
    let pull = ["query", "--raster", "v=v.tif", "--sql", "SELECT latitude, longitude FROM v", "--format", "csv"];
    let quadrat = env!("CARGO_BIN_EXE_quadrat");

    // A limit on the size of files fails a write as a full disk does.
    site.write("out.csv", "earlier");
    let limited = ["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\" --out out.csv", "sh", quadrat];
    assert_eq!(site.command("sh").args(limited).args(pull).output().unwrap().status.code(), Some(1));
    assert_eq!((site.read("out.csv").as_str(), site.path("").read_dir().unwrap().count()), ("earlier", 2));

    let mut child = site.command(quadrat).args(pull).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn a_stopped_query_takes_its_unfinished_file_with_it() {
    let site = Site::new();
    site.write("env.json", "[]");
    site.write("out.csv", "earlier");
    let files = || site.path("").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    for signal in ["INT", "TERM"] {
        let mut command = site.command(env!("CARGO_BIN_EXE_quadrat"));
        command.args("query --env env.json --bbox 0,0,10,10 --out out.csv --sql".split(' '));
        let mut endless = command.arg("SELECT latitude, longitude FROM data").spawn().unwrap();
        while files().sum::<u64>() < 1000 {
            assert_eq!(endless.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        site.tool(&format!("kill -{signal} {}", endless.id()));
        assert_eq!(endless.wait().unwrap().code(), Some(130));
        assert_eq!((site.read("out.csv").as_str(), files().count()), ("earlier", 2));
    }
}

#[test]
fn a_row_of_totals_is_no_point_in_any_job() {
    let site = Site::new();
    site.write("w.yml", "domain: {type: table, input_file: p.csv}");
    for command in ["run w.yml", "index p.csv --out index"] {
        site.write("p.csv", "name,lon,lat\na,1.5,1\nb,2,-3\nTotal,3.5,-2\n");
        site.run(command.split(' ')).fails(2, "line 4 adds up the others");
        site.write("p.csv", "name,lon,lat\nTotal,1.5,1\nTotal,2,-3\nc,3.5,-2\nTotal,4,4\n");
        assert_eq!(site.run(command.split(' ')).code, 0);
    }
}
