//! The formats of a result, and files that appear whole or not at all.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use quadrat_formats::GeoTiff;
use serde_json::{Value, json};

use crate::kit::{Site, collection, degrees, polygon};

#[test]
fn csv_keeps_every_digit_and_disarms_formulas() {
    let site = Site::with_sixteen();
    let features = ["=1+1", "-5", "@a,\"b\""].map(|name| (json!({"name": name}), polygon(0.0, 3.0, 1.0, 4.0)));
    site.json("plots.geojson", &collection(features));
    let flags = "--raster v=v.tif --features plots.geojson --id-field name --format csv";
    let third = "-0.3333333333333333";
    let expected = format!("name,'+x\n'=1+1,{third}\n-5,{third}\n\"'@a,\"\"b\"\"\",{third}\n");
    assert_eq!(site.query(flags, "SELECT -v / 3 AS \"+x\" FROM v").stdout, expected);
    assert_eq!(site.query(flags, "SELECT v FROM v WHERE v > 99").stdout, "name,v\n");
}

#[test]
fn parquet_has_plain_types() {
    let site = Site::new();
    site.raster("v.tif", &degrees(2, 1), |_, _, _| u32::MAX);
    assert_eq!(site.query("--raster v=v.tif --out sums.parquet", "SELECT SUM(v), AVG(v) AS mean FROM v").code, 0);
    let file = std::fs::File::open(site.path("sums.parquet")).unwrap();
    let batch = ParquetRecordBatchReader::try_new(file, 8).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.column(0).as_primitive::<Int64Type>().values(), &[2 * i64::from(u32::MAX)]);
    assert_eq!(batch.column(1).as_primitive::<Float64Type>().values(), &[f64::from(u32::MAX)]);
}

#[test]
fn geojson_has_each_zone_or_each_pixels_centre() {
    let site = Site::with_sixteen();
    let zone = polygon(0.25, 3.25, 1.75, 3.75);
    site.json("plots.geojson", &collection([(json!({}), zone.clone())]));
    let run = |sql| site.query("--raster v=v.tif --features plots.geojson --format geojson", sql).json();
    assert_eq!(run("SELECT SUM(v) FROM v"), collection([(json!({"feature": 0, "v": 3}), zone)]));
    let pulled: Value = run("SELECT latitude, longitude FROM v WHERE v = 2");
    assert_eq!(pulled["features"][0]["geometry"], json!({"type": "Point", "coordinates": [1.5, 3.5]}));
}

#[test]
fn a_failed_query_leaves_the_earlier_file() {
    let site = Site::new();
    site.write("v/01N_000E.tif", "not a tile");
    site.json("env.json", &json!([{"name": "v", "source_uri": "v/{tile_id}.tif", "grid": "1/4"}]));
    site.write("out/rows.csv", "earlier");
    site.query("--env env.json --bbox 0,0,1,1 --out out/rows.csv", "SELECT v FROM v").fails(1, "01N_000E");
    assert_eq!((site.read("out/rows.csv"), site.path("out").read_dir().unwrap().count()), ("earlier".into(), 1));
    site.query("--env env.json --bbox 0,0,1,1 --out rows.xlsx", "SELECT v FROM v").fails(2, "cannot write .xlsx");
}

#[test]
fn tables_plans_and_layers_are_printed() {
    let site = Site::with_sixteen();
    assert_eq!(
        site.query("--raster v=v.tif --format table", "SELECT SUM(v) FROM v").stdout,
        "+-----+\n| v   |\n+-----+\n| 136 |\n+-----+\n"
    );
    let plan = site.query("--raster v=v.tif --explain", "SELECT latitude FROM v WHERE v > 3 LIMIT 2").stdout;
    assert!(
        plan.contains("pixels, columns=[latitude]") && plan.contains("limit=2") && !plan.contains("FilterExec"),
        "{plan}"
    );
    assert!(site.run(["layers", "--raster", "v=v.tif"]).stdout.contains("| v     | numbers (UInt8) | 4 x 4 |"));
}

#[test]
fn each_subcommand_has_an_example_and_is_completed() {
    let site = Site::new();
    let (help, completions) = (site.run(["--help"]).stdout, site.run(["completions", "fish"]).stdout);
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands = Vec::from_iter(listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
    assert!(commands.contains(&"query") && commands.contains(&"serve"), "{help}");
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        let own = site.run([command, "--help"]).stdout;
        assert!(own.split("Example").nth(1).is_some_and(|text| text.contains(&format!("quadrat {command}"))), "{own}");
        assert!(completions.contains(&format!("-a \"{command}\"")), "{command}");
    }
}

#[test]
fn values_that_come_again_are_written_as_themselves() {
    let (site, width, height) = (Site::new(), 300, 80);
    let value = |column: usize, row: usize| (column * 31 + row * 17) % 5003;
    let file =
        GeoTiff { geotransform: [0.0, 0.25, 0.0, 20.0, 0.0, -0.25], nodata: Some(0.0), ..degrees(width, height) };
    site.raster("v.tif", &file, |_, column, row| value(column, row) as u16);
    let pixel = |at: usize| {
        let (column, row) = (at % width, at / width);
        (19.875 - row as f64 / 4.0, 0.125 + column as f64 / 4.0, Some(value(column, row)).filter(|&value| value > 0))
    };
    let (pixels, sql) = ((0..width * height).map(pixel), "SELECT latitude, longitude, v FROM data");

    let objects = pixels.clone().map(|(y, x, v)| json!({"latitude": y, "longitude": x, "v": v}));
    assert_eq!(site.query("--raster v=v.tif", sql).rows(), Value::from_iter(objects));
    let lines = pixels.map(|(y, x, v)| format!("{y},{x},{}", v.map(|v| v.to_string()).unwrap_or_default()));
    assert!(site.query("--raster v=v.tif --format csv", sql).stdout.lines().skip(1).eq(lines));
}

#[test]
fn cells_of_every_length_are_written_whole() {
    let site = Site::new();
    site.raster("v.tif", &degrees(150, 1), |_, column, _| column as u8);
    let (texts, sql) = ((0..150).map(|length| "x".repeat(length)), "SELECT repeat('x', v) AS text, v FROM data");

    let objects = texts.clone().map(|text| json!({"text": text, "v": text.len()}));
    assert_eq!(site.query("--raster v=v.tif", sql).rows(), Value::from_iter(objects));
    let lines = texts.map(|text| format!("{text},{}", text.len()));
    assert!(site.query("--raster v=v.tif --format csv", sql).stdout.lines().skip(1).eq(lines));
}

#[test]
fn a_long_pull_of_a_derived_layer_is_written_whole_and_in_order() {
    let (site, side) = (Site::new(), 500);
    let code = |at: usize| (at * 7919) as i16;
    site.tile("codes", 0, side, &["BLOCKYSIZE=100"], |column, row| code(row * side + column));
    let environment = json!([
        {"name": "codes", "source_uri": "codes/{tile_id}.tif", "grid": format!("1/{side}")},
        {"name": "remainder__class", "source_layer": "codes", "calc": "A % 100"},
    ]);
    site.json("env.json", &environment);
    let (flags, sql) = ("--env env.json --bbox 0,0,1,1", "SELECT remainder__class FROM data");
    let remainders = (0..side * side).map(|at| Some(code(at).rem_euclid(100)).filter(|&remainder| remainder != 0));

    let objects = remainders.clone().map(|remainder| json!({"remainder__class": remainder}));
    assert!(site.query(flags, sql).rows() == Value::from_iter(objects));
    let lines = remainders.map(|remainder| remainder.map_or("\"\"".into(), |remainder| remainder.to_string()));
    assert!(site.query(&format!("{flags} --format csv"), sql).stdout.lines().skip(1).eq(lines));
}
