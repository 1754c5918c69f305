//! The routes: filters, statuses and headers.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::encoded;
use crate::kit::Site;

#[tokio::test]
async fn pixels_are_where_the_formulae_put_them_and_take_their_colours() {
    let site = Site::new();
    site.write(
        "a.csv",
        "lat,lon,occcount\n0,0,10\n0,90,11\n85.05,180,5000000000\n85.06,-180,1\n-85.0511287798066,-180,1\n",
    );
    site.index("a.csv --out a").counted("records");
    let server = site.serve("--points a=a");
    let expected = [(255, u32::MAX.into()), (128 * 256 + 128, 10), (128 * 256 + 192, 11), (255 * 256, 1)];
    assert_eq!(server.get("/points/a/0/0/0.counts?size=256").await.pixels(), BTreeMap::from(expected));
    assert_eq!(server.get("/points/a/22/2097152/2097152.counts?size=1024").await.pixels(), BTreeMap::from([(0, 10)]));

    let colours = async |style: &str| {
        let reply = server.get(&format!("/points/a/0/0/0.rgba?size=256{style}")).await;
        [0, 255, 128 * 256 + 128, 128 * 256 + 192].map(|pixel| u32::from_be_bytes(reply.body.as_chunks().0[pixel]))
    };
    // With t = 10 / 30000, 255 t^(1/10) is 114.504 and 255 t^(1/7) is 81.2.
    assert_eq!(colours("").await, [0, 0xffff_ffff, 0xff73_7351, 0xff74_7452]);
    assert_eq!(colours("&max=10").await, [0, 0xffff_ffff, 0xffff_ffff, 0xffff_ffff]);
    assert_eq!(colours("&style=classic.point").await, [0, 0xc200_2dff, 0xffff_00ff, 0xffcc_00ff]);
    assert_eq!(colours("&style=fire.point").await, [0, 0xf2f7_f0ff, 0x5e07_00ff, 0xef47_12ff]);

    let empty = server.get("/points/a/5/3/3.counts").await;
    assert!(empty.pixels().is_empty() && empty.body.len() == 4 * 512 * 512);
    assert_eq!(server.get("/points/a/h3/5/3/3.json").await.json(), json!({"res": 5, "cells": []}));
    for (path, status) in [("5/3/3.png", 200), ("5/3/3.mvt", 204), ("h3/5/3/3.mvt", 204), ("h3/0/0/0.mvt", 200)] {
        assert_eq!(server.get(&format!("/points/a/{path}")).await.status, status);
    }
}

#[tokio::test]
async fn a_raw_tile_has_every_pixel_in_its_place_at_each_size() {
    // A point in the middle of one pixel in twelve of the largest tile makes two row groups.
    let places = Vec::from_iter((0..1024).step_by(3).flat_map(|y| (y % 4..1024).step_by(4).map(move |x| (x, y))));
    let line = |&(x, y): &(usize, usize)| {
        let [across, down] = [x, y].map(|at| (at as f64 + 0.5) / 1024.0);
        let latitude = (std::f64::consts::PI * (1.0 - 2.0 * down)).sinh().atan().to_degrees();
        format!("{latitude},{},{}\n", 360.0 * across - 180.0, x + 1)
    };
    let site = Site::new();
    site.write("a.csv", format!("lat,lon,occcount\n{}", String::from_iter(places.iter().map(line))));
    assert!(site.index("a.csv --out a").counted("rows indexed") > 1 << 16);
    let server = site.serve("--points a=a");
    for size in [256, 512, 1024] {
        let mut expected = BTreeMap::new();
        for (x, y) in &places {
            *expected.entry(y * size / 1024 * size + x * size / 1024).or_default() += *x as u64 + 1;
        }
        assert!(server.get(&format!("/points/a/0/0/0.counts?size={size}")).await.pixels() == expected, "{size}");
    }
}

#[tokio::test]
async fn filters_keep_the_rows_that_they_name() {
    let site = Site::with_birds();
    let server = site.serve("--points birds=birds");
    let chain = Vec::from_iter((1001..=2000).map(|year| format!("year={year}"))).join(" OR ");
    let cases = [
        ("", 4123),
        ("SPECIES=Kea", 20),
        ("species=kea", 0),
        ("species=Pica,+pica", 3),
        ("species=Kea&Species=Fox", 4020),
        ("year=1990,2000", 23),
        ("year=,1999.5", 3),
        ("year=2000,&classkey=212", 20),
        ("year=1990&year=2005,", 4003),
        ("year=99999999999999999999", 0),
        ("height=0.1", 3),
        ("height=0,", 103),
        ("taxon=212", 123),
        ("taxon=9&taxon=8", 4020),
        ("where=year+IS+NULL&where=Lat>80", 4100),
        ("where=NOT+(year=2000)", 4003),
        ("where=coalesce(classkey,taxonkey)=212+AND+species+LIKE+'%25a'", 23),
        ("where=1=0", 0),
        ("species=A&species=Kea&species=Z", 20),
        ("species=A&species=G", 0),
        ("where=year+IN+(1990,NULL,2010,1,2)", 4003),
        ("where=year=1990+AND+year=2000", 0),
        ("where=year=2000+OR+year+IS+NULL", 120),
        ("where=year=2000+OR+year>2005", 4020),
        (&format!("where={}", encoded(&chain)), 23),
    ];
    for (filter, total) in cases {
        assert_eq!(server.get(&format!("/points/birds.json?{filter}")).await.json()["total"], total, "{filter}");
    }
}

#[tokio::test]
async fn a_mistake_is_named_and_never_drawn() {
    let site = Site::with_birds();
    let server = site.serve("--points birds=birds");
    let mistakes = [
        ("yeer=1", "yeer"),
        ("year=", "year"),
        ("year=,", "year"),
        ("year=1,2,3", "1,2,3"),
        ("year=1990.5", "1990.5"),
        ("height=nan", "nan"),
        ("taxon=4QHKG", "4QHKG"),
        ("_h3=1", "_h3"),
        ("size=300", "300"),
        ("size=256&size=512", "size"),
        ("res=16", "16"),
        ("max=0", "max"),
        ("style=clasic.point", "classic.point"),
        ("format=tiff", "tiff"),
        ("where=", "where"),
        ("where=year", "true or false"),
        ("where=yeer=1", "yeer"),
        ("where=year=1+ORDER+BY+1", "ORDER"),
        ("where=year+IN+(SELECT+1)", "subquery"),
        ("where=sum(year)>1", "sum"),
        ("where=random()<2", "random"),
        ("where=CAST(species+AS+INT)=1", "where, on species: "),
        ("where=length(repeat(species,2000000000))>1", "memory"),
    ];
    for (filter, cause) in mistakes {
        for route in ["/0/0/0.png", "/h3/0/0/0.json", ".json"] {
            server.get(&format!("/points/birds{route}?{filter}")).await.fails(400, cause);
        }
    }
    for (path, cause) in [
        ("23/0/0.png", "z is"),
        ("2/4/0.png", "x is"),
        ("h3/2/0/4.mvt", "y is"),
        ("2/-1/0.png", "-1"),
        ("0/0/0.gif", "gif"),
        ("0/%FF/0.png", "UTF-8"),
    ] {
        server.get(&format!("/points/birds/{path}")).await.fails(400, cause);
    }
    server.get("/points/bird/0/0/0.png").await.fails(404, "bird");
    server.get("/points/bird.json").await.fails(404, "bird");
}

#[tokio::test]
async fn tile_json_carries_the_filters_and_describes_the_columns() {
    let site = Site::with_birds();
    let server = site.serve("--points birds=birds");
    let document = server.get("/points/birds.json?year=,2000&format=h3&res=3").await.json();
    assert_eq!(
        document["tiles"],
        json!([format!("{}/points/birds/h3/{{z}}/{{x}}/{{y}}.mvt?year=,2000&res=3", server.url)])
    );
    assert_eq!((&document["tilejson"], &document["bounds"]), (&json!("3.0.0"), &json!([12.57, -42.94, 171.56, 55.67])));
    assert_eq!(
        document["columns"][0],
        json!({"name": "species", "type": "text", "values": ["=1+1", "Fox", "Kea", "Pica, pica"]})
    );
    assert_eq!(document["columns"][1], json!({"name": "year", "type": "integer", "min": 1990, "max": 2010}));
    assert_eq!(document["columns"][7], json!({"name": "height", "type": "float", "min": 0.1, "max": 2.5}));
}

#[tokio::test]
async fn a_tag_stands_for_one_request() {
    let site = Site::with_birds();
    let (server, path) = (site.serve("--points birds=birds"), "/points/birds/0/0/0.counts");
    let first = server.get(path).await;
    assert_eq!(first.header("cache-control"), Some("public, max-age=600"));
    assert_eq!(server.get_with(path, &[("cache-control", "no-cache")]).await.body, first.body);
    let known = format!("\"other\", {}", first.header("etag").unwrap());
    let again = server.get_with(path, &[("if-none-match", &known)]).await;
    assert_eq!((again.status, again.header("etag")), (304, first.header("etag")));
    assert_eq!(server.get_with(&format!("{path}?year=2000"), &[("if-none-match", &known)]).await.pixels().len(), 1);
    let compressed = server.get_with(path, &[("accept-encoding", "zstd")]).await;
    assert_eq!([first.header("content-encoding"), compressed.header("content-encoding")], [None, Some("zstd")]);
}

#[tokio::test]
async fn gbifs_api_ignores_what_it_does_not_know_and_spans_the_antimeridian() {
    let site = Site::new();
    site.write("a.csv", "lat,lon,year,countryCode\n-16.5,177.2,1990,FJ\n-13.5,-171.9,,WS\n10,-170,2001,US\n");
    site.index("a.csv --out a").counted("records");
    let server = site.serve("--points a=a");
    let get = async |path: &str| server.get(&format!("/v2/map/occurrence/{path}")).await;
    let extent = async |filter: &str| {
        let document = get(&format!("density/capabilities.json?{filter}")).await.json();
        json!(["minLat", "maxLat", "minLng", "maxLng", "minYear", "maxYear", "total"].map(|key| &document[key]))
    };
    assert_eq!(extent("taxonKey=&colour=red").await, json!([-17, 10, 177, 190, 1990, 2001, 3]));
    assert_eq!(extent("country=WS&country=US").await, json!([-14, 10, -172, -170, 2001, 2001, 2]));
    assert_eq!(extent("year=,1900").await, json!([-90, 90, -180, 180, null, null, 0]));

    for (path, status, content_type) in [
        ("adhoc/0/1/0@1x.png?style=unknown", 200, "image/png"),
        ("adhoc/0/1/0@1x.png?country=WS", 204, "image/png"),
        ("density/1/1/0.mvt?bin=hex&hexPerTile=", 204, "application/x-protobuf"),
    ] {
        let reply = get(path).await;
        assert_eq!((reply.status, reply.header("content-type")), (status, Some(content_type)), "{path}");
    }
    for (path, cause) in [
        ("0/1/0.mvt", "x is"),
        ("17/0/0.mvt", "16"),
        ("0/0/0.mvt?srs=EPSG:3575", "EPSG:3575"),
        ("0/0/0.mvt?networkKey=a", "networkKey"),
        ("0/0/0.mvt?year=then", "then"),
        ("0/0/0.mvt?bin=square&squareSize=0", "squareSize"),
    ] {
        get(&format!("density/{path}")).await.fails(400, cause);
    }
}

#[tokio::test]
async fn the_manuals_example_gives_the_replies_beside_it() {
    const MANUAL: &str = include_str!("../../../docs/maps.md");
    let (site, example) = (Site::new(), MANUAL.split("\n## ").next().unwrap());
    let programs = Path::new(env!("CARGO_BIN_EXE_quadrat")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let script = String::from_iter(crate::recipes::code_blocks(example, "sh"));
    assert!(site.command("sh").args(["-ec", &script]).env("PATH", path).output().unwrap().status.success());
    let server = site.serve("--points birds=birds");
    let rows = Vec::from_iter(
        example.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix("` |")?.split_once("` | `")),
    );
    assert_eq!(rows.len(), 5);
    for (path, reply) in rows {
        assert_eq!(server.get(path).await.text(), reply);
    }
}
