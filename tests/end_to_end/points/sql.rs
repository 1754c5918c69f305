//! `/sql` and its limits.

use std::time::Duration;

use datafusion::arrow::ipc::reader::StreamReader;
use reqwest::Method;
use serde_json::json;

use super::encoded;
use crate::kit::Site;

/// 4^20 rows, made from few.
fn endless() -> String {
    let tables = Vec::from_iter((0..20).map(|number| format!("birds AS t{number}")));
    let sum = Vec::from_iter((0..20).map(|number| format!("t{number}.lat")));
    format!("SELECT max({}) FROM {}", sum.join(" + "), tables.join(", "))
}

#[tokio::test]
async fn a_select_comes_as_json_csv_or_arrow() {
    let site = Site::with_birds();
    let server = site.serve("--points Birds=birds");
    let sql = "SELECT Species, mercator_x, mercator_y FROM Birds WHERE lon = 0";
    assert_eq!(
        server.select(sql).await,
        json!([{"species": "=1+1", "mercator_x": 1u64 << 31, "mercator_y": 1u64 << 31}])
    );
    let get = async |format: &str| server.get(&format!("/sql?format={format}&q={}", encoded(sql))).await;
    assert_eq!(get("csv").await.text(), "species,mercator_x,mercator_y\n'=1+1,2147483648,2147483648\n");
    let stream = get("arrow").await.body;
    assert_eq!(
        StreamReader::try_new(&stream[..], None).unwrap().map(|batch| batch.unwrap().num_rows()).sum::<usize>(),
        1
    );
    assert_eq!(server.select("SELECT * FROM birds WHERE false").await, json!([]));
    let cell = "SELECT h3(lat, lon, 5) AS cell, round(h3_latitude(h3(lat, lon, 12)), 2) AS lat, \
        lpad(replace(species, ',', ''), 10, '.') AS name FROM birds WHERE year = 1990";
    assert_eq!(server.select(cell).await, json!([{"cell": "851f0583fffffff", "lat": 55.67, "name": ".Pica pica"}]));
}

#[tokio::test]
async fn sql_only_reads_and_only_its_tables() {
    let site = Site::with_birds();
    let server = site.serve("--points birds=birds --max-rows 3 --max-sql-bytes 1000 --max-query-memory 20MB");
    let refused = [
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("DROP TABLE birds", "one SELECT"),
        ("SET datafusion.execution.batch_size = 1", "one SELECT"),
        ("COPY birds TO 'out.csv'", "one SELECT"),
        ("SELECT * INTO copied FROM birds", "only read"),
        ("WITH a AS (SELECT 1) DELETE FROM birds", ""),
        ("SELECT * FROM 'birds.csv'", "birds.csv"),
        ("SELECT * FROM read_csv('birds.csv')", "read_csv"),
        ("SELECT _h3 FROM birds", "_h3"),
        ("SELECT year * 9000000000000000000 FROM birds LIMIT 2", "verflow"),
        ("SELECT * FROM birds", "limit of 3 rows"),
        (&format!("SELECT 1{}", " ".repeat(1000)), "limit of 1000 B"),
        ("SELECT rpad('a', 1000000000)", "memory"),
        (&endless().replace("max(", "array_agg("), "memory"),
    ];
    for (sql, cause) in refused {
        server.post("/sql", sql).await.fails(400, cause);
    }
    server.get("/sql").await.fails(400, "one query");
    server.get("/sql?q=SELECT+1&year=2000").await.fails(400, "year");
    assert_eq!(server.select("SELECT year FROM birds LIMIT 3").await.as_array().unwrap().len(), 3);
    assert!(!site.path("out.csv").exists());
}

#[tokio::test]
async fn a_long_query_holds_up_no_tile_and_stops_when_its_time_is_up_or_its_caller_leaves() {
    let site = Site::with_birds();
    site.serve("--points birds=birds --max-seconds 0.3").post("/sql", endless()).await.fails(504, "0.3 seconds");

    let server = site.serve("--points birds=birds --max-queries 1 --max-seconds 1000");
    let until = async |status: u16| {
        for _ in 0..600 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if server.post("/sql", "SELECT 1").await.status == status {
                return;
            }
        }
        panic!("the status never became {status}");
    };
    let request = server.request(Method::POST, "/sql").body(endless());
    // It may itself be turned away by a probe.
    let long = tokio::spawn(async move { while request.try_clone().unwrap().send().await.is_ok() {} });
    until(429).await;
    assert_eq!(server.get("/points/birds/0/0/0.counts").await.pixels().len(), 3);
    long.abort();
    until(200).await;
}
