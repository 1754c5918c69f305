//! `POST /query`: its answers, its limits, and what a request may not bring.

use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use serde_json::{Value, json};

use crate::kit::{Site, assert_close, band_area_ha, polygon};
use crate::server_kit::{Reply, Server};

/// A zone of 300 billion pixels that no file holds, each of which the engine has to make.
fn endless() -> Value {
    json!({"query": "SELECT CORR(latitude, sin(longitude)) FROM data", "geometry": polygon(0.0, -60.0, 170.0, 60.0)})
}

fn event(sql: &str) -> Value {
    json!({"query": sql, "geometry": polygon(0.0, 0.0, 2.0, 4.0)})
}

/// Sends the head of a request and some of its body, and leaves the connection open.
fn start(server: &Server, length: usize, body: &str) -> TcpStream {
    let mut link = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    write!(link, "POST /query HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
    link
}

#[tokio::test]
async fn it_answers_as_the_contract_says() {
    let site = Site::with_sixteen();
    let server = site.serve("--raster v=v.tif");
    // The western half: 1 + 2 + 5 + 6 + 9 + 10 + 13 + 14.
    let reply = server.post("/query", event("SELECT SUM(v), SUM(area__ha) FROM v")).await.json();
    let rows = json!([{"v": 60, "area__ha": band_area_ha(0.0, 4.0, 2.0)}]);
    assert_close(&reply, &json!({"status": "success", "data": rows}), 1e-9);

    let mut thirds = event("SELECT SUM(v) / 180 AS third, '=1+1' AS formula FROM v");
    let file = server.request(Method::POST, "/query").header("accept", "text/csv").body(thirds.to_string());
    assert_eq!(Reply::to(file).await.text(), "third,formula\n0.3333333333333333,'=1+1\n");
    thirds["format"] = json!("csv");
    assert_eq!(server.post("/query", thirds).await.json()["data"], "third,formula\n0.33333,=1+1\n");

    let refusal = server.post("/query", event("SELECT SUM(w) FROM v")).await;
    refusal.fails(400, "Did you mean v?");
    assert_eq!(serde_json::from_slice::<Value>(&refusal.body).unwrap()["status"], "failed");
    server.post("/query", "{").await.fails(400, "not valid");
    server.post("/query", json!({"query": "SELECT SUM(v) FROM v"})).await.fails(400, "geometry");
}

#[tokio::test]
async fn a_request_brings_no_source() {
    let site = Site::with_sixteen();
    site.tile("private", 0, 4, &[], |_, _| 1u8);
    let server = site.serve("--raster v=v.tif");
    for key in ["environment", "data_environment"] {
        let mut event = event("SELECT SUM(p) FROM data");
        event[key] = json!([{"name": "p", "source_uri": site.path("private/{tile_id}.tif"), "grid": "1/4"}]);
        server.post("/query", event).await.fails(400, "may not bring an environment");
    }
}

#[tokio::test]
async fn an_unreadable_tile_is_an_error_and_never_a_number() {
    let site = Site::new();
    site.write("a/01N_000E.tif", "no TIFF");
    site.json("env.json", &json!([{"name": "a", "source_uri": "a/{tile_id}.tif", "grid": "1/4"}]));
    let server = site.serve("--env env.json");
    server.post("/query", event("SELECT SUM(a) FROM data")).await.fails(500, "01N_000E.tif");
    server.get("/layers/a/8/128/127.png").await.fails(500, "01N_000E.tif");
}

#[tokio::test]
async fn limits_are_errors_that_name_them() {
    let site = Site::with_sixteen();
    let server = site.serve("--raster v=v.tif --max-rows 7");
    server.post("/query", event("SELECT v FROM v")).await.fails(400, "limit of 7 rows");
    assert_eq!(server.post("/query", event("SELECT v FROM v LIMIT 7")).await.json()["data"][6]["v"], 13);

    let mut status = [0; 12];
    start(&server, 65 << 20, "{").read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let deep = format!("SELECT COUNT(*) FROM v WHERE {}", vec!["v + latitude = 1.5"; 2500].join(" OR "));
    assert_eq!(server.post("/query", event(&deep)).await.status, 200);
}

#[tokio::test]
async fn a_query_stops_when_its_time_is_up_or_its_caller_leaves() {
    let site = Site::new();
    site.json("env.json", &json!([{"name": "unused", "source_uri": "{tile_id}.tif"}]));
    let small = json!({"query": "SELECT COUNT(*) FROM data", "geometry": polygon(0.0, 0.0, 0.001, 0.001)});

    let hurried = site.serve("--env env.json --max-seconds 0.3");
    hurried.post("/query", endless()).await.fails(504, "limit of 0.3 seconds");

    // There is one turn, which a query keeps until it has stopped.
    let server = site.serve("--env env.json --max-queries 1");
    let body = endless().to_string();
    let callers = Vec::from_iter((0..80).map(|_| start(&server, body.len(), &body)));
    let mut status = [0; 12];
    let turned_away = callers.iter().cycle().find(|link| {
        link.set_nonblocking(true).unwrap();
        link.peek(&mut status).is_ok_and(|length| length == status.len())
    });
    assert!(turned_away.is_some() && &status == b"HTTP/1.1 429");
    assert_eq!(server.get("/health").await.status, 200);
    drop(callers);
    let reply = loop {
        match server.post("/query", &small).await {
            reply if reply.status == 429 => continue,
            reply => break reply,
        }
    };
    assert_eq!(reply.json()["data"], json!([{"count": 16}]));
}
