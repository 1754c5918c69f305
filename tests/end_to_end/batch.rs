//! `quadrat batch`, and plan, shard and reduce under it.

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use quadrat_engine::batch::{self, Folder};
use quadrat_engine::catalog::Prefixes;
use quadrat_engine::{Options, Query, Zones};
use serde_json::{Value, json};

use crate::kit::{Run, Site, assert_close, collection, polygon};

const BLOCKS: [&str; 4] = ["TILED=YES", "BLOCKXSIZE=128", "BLOCKYSIZE=128", "COMPRESS=DEFLATE"];

/// Two tiles of different types, and plots: one over both tiles and a missing third, two specks, and one far away.
fn lake() -> Site {
    let site = Site::new();
    site.tile("v", 0, 300, &BLOCKS, |x, y| ((x * 7 + y * 13) % 50) as u8);
    site.tile("v", 1, 300, &BLOCKS, |x, y| ((x * y) % 900) as u16);
    site.json("env.json", &json!([{"name": "v", "source_uri": site.path("v/{tile_id}.tif"), "grid": "1/300"}]));
    let plots = [
        polygon(0.2, 0.3, 2.4, 0.8),
        polygon(0.1, 0.1, 0.12, 0.12),
        polygon(40.0, 0.0, 41.0, 1.0),
        polygon(1.9, 0.9, 1.95, 0.95),
    ];
    site.json("plots.geojson", &collection((10..).zip(plots).map(|(id, plot)| (json!({"plot": id}), plot))));
    site
}

fn run(site: &Site, sql: &str) -> Run {
    let flags = "batch --env env.json --features plots.geojson --id-field plot --out out --shard-blocks 2 --sql";
    site.run(flags.split(' ').chain([sql]))
}

fn document(site: &Site, name: &str) -> Value {
    serde_json::from_str(&site.read(&format!("out/{name}"))).unwrap()
}

/// `analysis_results.json` as `query --features` should give it.
fn expected(site: &Site, sql: &str, ids: &[u64]) -> Value {
    let rows = site.query("--env env.json --features plots.geojson --id-field plot", sql).json()["data"].take();
    let entry = |id: &u64| {
        let own = rows.as_array().unwrap().iter().filter(|row| row["plot"] == *id);
        let without_id = own.map(|row| Value::from_iter(row.as_object().unwrap().clone().into_iter().skip(1)));
        json!({"result": Vec::from_iter(without_id), "plot": id.to_string()})
    };
    ids.iter().map(entry).collect()
}

fn parts(site: &Site) -> Vec<(std::path::PathBuf, std::time::SystemTime)> {
    let files = site.path("out/work/parts").read_dir().unwrap().map(Result::unwrap);
    let mut parts = Vec::from_iter(files.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())));
    parts.sort();
    parts
}

#[test]
fn every_kind_of_query_is_right_when_a_zone_spans_shards() {
    let site = lake();
    let queries = [
        "SELECT COUNT(*), AVG(v), MEDIAN(v), STDDEV(v), COUNT(DISTINCT v) AS kinds, SUM(area__ha * coverage) FROM data",
        "SELECT floor(v / 20) AS bin, SUM(v) FROM v GROUP BY bin ORDER BY 2 DESC LIMIT 3",
        "SELECT latitude, longitude, v FROM v WHERE v % 47 = 1 LIMIT 700",
        "SELECT CORR(v, latitude) FROM v",
        "SELECT v FROM v LIMIT 0",
    ];
    for sql in queries {
        assert_eq!(run(&site, sql).code, 0, "{sql}");
        let results = document(&site, "analysis_results.json");
        assert_close(&results, &expected(&site, sql, &[10, 11, 12, 13]), 1e-9);
        let file = std::fs::File::open(site.path("out/results.parquet")).unwrap();
        let rows: usize =
            ParquetRecordBatchReader::try_new(file, 1024).unwrap().map(|batch| batch.unwrap().num_rows()).sum();
        assert_eq!(
            rows,
            results.as_array().unwrap().iter().map(|entry| entry["result"].as_array().unwrap().len()).sum::<usize>()
        );
        assert!(!site.path("out/failed_geometries.json").exists());
    }
}

#[test]
fn a_rerun_reuses_parts_only_while_their_inputs_stand() {
    let (site, sql) = (lake(), "SELECT SUM(v) FROM v");
    run(&site, sql);
    let first = parts(&site);
    assert!(first.len() > 4);
    std::fs::remove_file(&first[0].0).unwrap();
    run(&site, sql);
    assert_eq!((parts(&site).len(), &parts(&site)[1..]), (first.len(), &first[1..]));

    site.tile("v", 1, 300, &BLOCKS, |_, _| 1u16);
    run(&site, sql);
    let kept = parts(&site).iter().filter(|part| first.contains(part)).count();
    assert!((1..first.len() - 1).contains(&kept), "{kept}");
    assert_eq!(document(&site, "analysis_results.json")[3], json!({"result": [{"v": 15 * 15}], "plot": "13"}));

    run(&site, "SELECT SUM(v) FROM v WHERE v > 1");
    assert!(parts(&site).iter().all(|part| !first.contains(part)));
    assert_eq!(document(&site, "analysis_results.json")[3]["result"], json!([{"v": 0}]));
}

#[test]
fn an_unreadable_tile_fails_its_features_until_it_is_mended() {
    let (site, sql) = (lake(), "SELECT SUM(v) FROM v");
    let sound = std::fs::read(site.path("v/01N_001E.tif")).unwrap();
    site.write("v/01N_001E.tif", "not a tile");
    assert_eq!(run(&site, sql).code, 3);
    assert_close(&document(&site, "analysis_results.json"), &expected(&site, sql, &[11, 12]), 0.0);
    let failed = document(&site, "failed_geometries.json");
    assert_eq!([&failed[0]["plot"], &failed[1]["plot"], &failed[2]], [&json!("10"), &json!("13"), &Value::Null]);
    assert!(failed[0]["detail"].as_str().unwrap().contains("01N_001E"));

    site.write("v/01N_001E.tif", sound);
    assert_eq!((run(&site, sql).code, site.path("out/failed_geometries.json").exists()), (0, false));
    run(&site, "SELECT SUM(w) FROM v").fails(2, "Layer w is invalid");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_that_never_finishes_fails_its_features() {
    let site = lake();
    let zones = Zones::list_of_geojson(&site.read("plots.geojson"), "plot").unwrap();
    let sql = "SELECT latitude, longitude, v FROM data";
    let query = Query::plan(sql, &site.catalog("env.json"), zones, Options::default()).await.unwrap();
    let folder = Folder::open(site.path("out").to_str().unwrap()).unwrap();
    let shards = batch::plan(&query, &folder, 2).await.unwrap();
    // The shards are in order from west to east, so the last holds only the far plot.
    let (last, others) = shards.split_last().unwrap();
    for shard in others {
        shard.run(&folder, None).await.unwrap();
    }
    assert!(last.run(&folder, Some(Prefixes::parse("s3://elsewhere"))).await.is_err());

    // The first plot's 99,000 rows must be sorted within this, of which DataFusion reserves 10 MiB.
    let (_, outcome) = batch::reduce(&folder, 12 << 20).await.unwrap();
    assert_eq!((outcome.succeeded, outcome.failures[0].id.as_deref()), (3, Some("12")));
    assert!(outcome.failures[0].detail.contains("not under a prefix"));
    assert_eq!(document(&site, "analysis_results.json")[0]["result"].as_array().unwrap().len(), 660 * 150);
}

#[test]
fn an_address_cannot_leave_its_prefix() {
    let prefixes = Prefixes::parse("s3://lake, https://tiles.example/v1/");
    assert!(prefixes.hold("s3://lake/a/{tile_id}.tif") && prefixes.hold("https://tiles.example/v1/a..b.tif?x=1"));
    let outside = [
        "s3://lake-private/a",
        "/etc/a",
        "https://tiles.example/v1/../a",
        "https://tiles.example/v1/%2E%2e/a",
        "https://tiles.example/v1/.\t./a",
    ];
    assert_eq!(outside.map(|address| prefixes.hold(address)), [false; 5]);
    assert!(!Prefixes::parse("").hold("s3://lake/a"));
}
