//! `/layers`: the list, legends and tiles, and the files of the page.

use std::f64::consts::PI;

use quadrat_formats::GeoTiff;
use serde_json::{Value, json};

use crate::kit::{Site, assert_close, crs, degrees};
use crate::server_kit::{Reply, Server};

/// The colour of each pixel as CSS writes it, or nothing where it is transparent.
fn colours(reply: &Reply) -> Vec<Option<String>> {
    assert_eq!(reply.header("content-type"), Some("image/png"), "{}", reply.text());
    let mut rgba = vec![0; 256 * 256 * 4];
    png::Decoder::new(std::io::Cursor::new(&reply.body)).read_info().unwrap().next_frame(&mut rgba).unwrap();
    rgba.chunks(4).map(|pixel| (pixel[3] > 0).then(|| format!("#{}", hex::encode(&pixel[..3])))).collect()
}

/// The tile that holds a place, and the pixel in it.
fn tile_at(zoom: u32, longitude: f64, latitude: f64) -> ([u32; 3], usize) {
    let shares = [longitude / 360.0 + 0.5, 0.5 - latitude.to_radians().tan().asinh() / (2.0 * PI)];
    let [x, y] = shares.map(|share| (share * f64::from(256 << zoom)) as u32);
    ([zoom, x / 256, y / 256], (y % 256 * 256 + x % 256) as usize)
}

async fn tile(server: &Server, layer: &str, [z, x, y]: [u32; 3], query: &str) -> Reply {
    server.get(&format!("/layers/{layer}/{z}/{x}/{y}.png{query}")).await
}

async fn colour_at(server: &Server, layer: &str, zoom: u32, (longitude, latitude): (f64, f64)) -> Value {
    let (place, pixel) = tile_at(zoom, longitude, latitude);
    json!(colours(&tile(server, layer, place, "").await)[pixel])
}

async fn legend(server: &Server, layer: &str) -> Value {
    server.get(&format!("/layers/{layer}.json")).await.json()["legend"].take()
}

/// Two tiles with a gap between them. Their quarters hold nodata, 1, 2 and 3.
fn lake() -> Site {
    let site = Site::new();
    for west in [0, 2] {
        site.tile("codes", west, 64, &["TILED=YES", "BLOCKXSIZE=16", "BLOCKYSIZE=16"], |column, row| {
            (column / 32 + 2 * (row / 32)) as u8
        });
    }
    let table = |meanings: [Value; 4]| json!({"rows": Vec::from_iter(meanings.iter().zip(0..).map(|(it, code)| json!({"value": code, "meaning": it})))});
    let derived =
        |name: &str, key: &str, value: Value| json!({"name": name, "source_layer": "codes", "calc": "A", key: value});
    let layers = json!([
        {"name": "codes", "source_uri": "codes/{tile_id}.tif", "grid": "1/64"},
        derived("cover", "raster_table", table(["none", "<b>forest", "crop", "<b>forest"].map(Value::from))),
        derived("year", "raster_table", table([Value::Null, json!(2001), json!(2002), json!(2003)])),
        derived("date", "decode_expression", json!("(A + 16435).astype('datetime64[D]').astype(str)")),
        {"name": "tonnes", "source_layer": "codes", "calc": "A * area"},
        {"name": "broken"},
        {"name": "mistyped", "source_uri": "cdoes/{tile_id}.tif"},
    ]);
    site.json("env.json", &layers);
    site
}

#[tokio::test]
async fn tiles_have_the_colours_of_their_legend() {
    let site = lake();
    let server = site.serve("--env env.json");
    let (nodata, one, two, three, gap) = ((2.25, 0.75), (0.75, 0.75), (2.25, 0.25), (2.75, 0.25), (1.75, 0.25));
    let list = server.get("/layers").await;
    let kinds = Vec::from_iter(list.json().as_array().unwrap().iter().map(|layer| layer["kind"].clone()));
    assert_eq!(json!(kinds), json!(["numbers", "classes", "steps", "dates", "numbers", null, "numbers"]));
    assert!(!list.text().contains(".tif"));

    let classes = legend(&server, "cover").await["classes"].take();
    assert_eq!(
        [&classes[0]["name"], &classes[1]["name"], &classes[2]],
        [&json!("<b>forest"), &json!("crop"), &Value::Null]
    );
    for zoom in [3, 7, 22] {
        let (forest, crop) = (&classes[0]["colour"], &classes[1]["colour"]);
        for (place, expected) in
            [(one, forest), (two, crop), (three, forest), (nodata, &Value::Null), (gap, &Value::Null)]
        {
            assert_eq!(&colour_at(&server, "cover", zoom, place).await, expected, "{zoom} {place:?}");
        }
    }
    for (layer, ends) in [("year", json!([2001.0, 2003.0])), ("date", json!(["2015-01-01", "2015-01-03"]))] {
        let legend = legend(&server, layer).await;
        assert_eq!(json!([legend["min"], legend["max"]]), ends);
        assert_eq!(colour_at(&server, layer, 7, one).await, legend["colours"][0]);
        assert_eq!(colour_at(&server, layer, 7, three).await, legend["colours"][4]);
    }
    // Three times a pixel of 300.5 hectares, rounded up.
    assert_eq!(legend(&server, "tonnes").await["max"], 910.0);

    let description = server.get("/layers/codes.json?min=2&max=9").await.json();
    assert_eq!(description["tiles"][0], format!("{}/layers/codes/{{z}}/{{x}}/{{y}}.png?min=2&max=9", server.url));
    assert_close(&description["bounds"], &json!([0.0, 0.0, 3.0, 1.0]), 1e-9);
    let (place, pixel) = tile_at(7, two.0, two.1);
    let restyled = colours(&tile(&server, "codes", place, "?min=2&max=9").await);
    assert_eq!(json!(restyled[pixel]), description["legend"]["colours"][0]);
}

#[tokio::test]
async fn a_wrong_request_or_layer_is_named() {
    let site = lake();
    let server = site.serve("--env env.json");
    server.get("/layers/covre.json").await.fails(404, "Did you mean cover?");
    server.get("/layers/broken/0/0/0.png").await.fails(500, "badly defined");
    server.get("/layers/mistyped/0/0/0.png").await.fails(500, "cdoes");
    for (place, cause) in [("23/0/0", "not 23"), ("2/4/0", "x is"), ("2/0/-1", "-1"), ("a/b/c", "z is")] {
        server.get(&format!("/layers/cover/{place}.png")).await.fails(400, cause);
    }
    for (query, cause) in [("mni=1", "mni"), ("min=NaN", "NaN"), ("min=5&max=1", "above")] {
        server.get(&format!("/layers/codes/0/0/0.png?{query}")).await.fails(400, cause);
    }
}

#[tokio::test]
async fn any_grid_lands_where_gdalwarp_puts_it() {
    let site = Site::new();
    let placed = |geotransform, code| GeoTiff { geotransform, crs: crs(code), nodata: Some(0.0), ..degrees(60, 50) };
    let cases = [
        (placed([400e3, 2e3, 0.0, 5600e3, 0.0, -2e3], "EPSG:32633"), (7, 14.5, 50.1)),
        (placed([10.0, 0.02, 0.005, 49.0, 0.004, 0.02], "EPSG:4326"), (7, 10.5, 49.5)),
        (placed([170.0, 0.4, 0.0, -10.0, 0.0, -0.3], "EPSG:4326"), (3, -175.0, -15.0)),
        (placed([700e3, 5e3, 0.0, 8200e3, 0.0, -5e3], "EPSG:32760"), (6, -179.5, -17.0)),
        (placed([-3e6, 1e5, 0.0, 2.5e6, 0.0, -1e5], "EPSG:3031"), (1, -90.0, -75.0)),
    ];
    for (file, (zoom, longitude, latitude)) in cases {
        site.raster("v.tif", &file, |_, column, row| ((column / 3 + row / 5) % 3) as u8);
        let (server, (place @ [_, x, y], _)) = (site.serve("--raster v=v.tif"), tile_at(zoom, longitude, latitude));
        let edge = |index: u32| (f64::from(index) / f64::from(1 << zoom) * 2.0 - 1.0) * PI * 6_378_137.0;
        let extent = [edge(x), -edge(y + 1), edge(x + 1), -edge(y)].map(|metres| metres.to_string()).join(" ");
        site.tool(&format!(
            "gdalwarp -overwrite -et 0 -t_srs EPSG:3857 -te {extent} -ts 256 256 -of ENVI v.tif warped"
        ));
        let ramp = legend(&server, "v").await["colours"].take();
        let palette = [None, ramp[0].as_str(), ramp[4].as_str()];
        let expected = std::fs::read(site.path("warped")).unwrap().into_iter().map(|code| palette[usize::from(code)]);
        let found = colours(&tile(&server, "v", place, "?min=1&max=2").await);
        assert!(found.iter().flatten().count() > 1000, "{file:?}");
        assert_eq!(found.iter().zip(expected).filter(|(a, b)| a.as_deref() != *b).count(), 0, "{file:?}");
    }
}

#[tokio::test]
async fn a_low_zoom_reads_overviews_and_keeps_the_mask() {
    let site = Site::new();
    let file = GeoTiff { geotransform: [0.0, 0.01, 0.0, 10.24, 0.0, -0.01], bands: 2, ..degrees(1024, 1024) };
    // Its east is masked. The overviews say 1, and then the image itself is made to say 9.
    site.raster("two.tif", &file, |band, column, _| [1u8, if column < 512 { 255 } else { 0 }][band]);
    site.tool("gdal_translate -b 1 -mask 2 -co TILED=YES --config GDAL_TIFF_INTERNAL_MASK YES two.tif v.tif");
    site.tool("gdaladdo v.tif 2 4 8");
    site.json("all.json", &crate::kit::polygon(-1.0, -1.0, 11.0, 11.0));
    site.tool("gdal_rasterize -burn 9 all.json v.tif");
    let server = site.serve("--raster v=v.tif");
    let ramp = legend(&server, "v").await["colours"].take();
    for (zoom, longitude, expected) in
        [(3, 2.0, &ramp[0]), (8, 2.0, &ramp[4]), (3, 8.0, &Value::Null), (8, 8.0, &Value::Null)]
    {
        let (place, pixel) = tile_at(zoom, longitude, 5.0);
        assert_eq!(
            &json!(colours(&tile(&server, "v", place, "?min=1&max=9").await)[pixel]),
            expected,
            "{zoom} {longitude}"
        );
    }
}

#[tokio::test]
async fn a_tile_over_too_many_files_is_thinned_and_still_true() {
    let site = Site::new();
    // 3,600 files, which are links to one that has no place of its own.
    site.tile("one", 0, 4, &[], |_, _| 7u8);
    site.tool("gdal_translate -co PROFILE=BASELINE one/01N_000E.tif one.tif");
    std::fs::create_dir(site.path("a")).unwrap();
    for (north, west) in (1..=60).flat_map(|north| (0..60).map(move |west| (north, west))) {
        std::fs::hard_link(site.path("one.tif"), site.path(format!("a/{north:02}N_{west:03}E.tif"))).unwrap();
    }
    site.json("env.json", &json!([{"name": "a", "source_uri": "a/{tile_id}.tif", "grid": "1/4"}]));
    let server = site.serve("--env env.json");
    let reply = tile(&server, "a", [2, 2, 1], "").await;
    assert!(reply.header("quadrat-stride").unwrap().parse::<u32>().unwrap() > 1);
    let is_drawn = |longitude, latitude| colours(&reply)[tile_at(2, longitude, latitude).1].is_some();
    assert_eq!(
        [is_drawn(30.0, 30.0), is_drawn(55.0, 57.0), is_drawn(70.0, 30.0), is_drawn(30.0, 64.0)],
        [true, true, false, false]
    );
    assert_eq!(tile(&server, "a", [5, 17, 14], "").await.header("quadrat-stride"), Some("1"));
}

#[tokio::test]
async fn the_page_has_its_files_and_allows_no_other_script() {
    let site = Site::with_sixteen();
    let server = site.serve("--raster v=v.tif");
    let page = server.get_with("/", &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")]).await;
    let policy = page.header("content-security-policy").unwrap();
    assert!(page.text().contains("page.min.js") && policy.starts_with("default-src 'self'") && !policy.contains('*'));
    assert_eq!(server.get("/page.min.js").await.header("content-type"), Some("text/javascript; charset=utf-8"));
    let is_embedded = server.get("/page.json").await.json()["libraries"] == "vendor/";
    for line in include_str!("../../server/page/vendor/files.txt").lines() {
        let reply = server.get(&format!("/vendor/{}", line.split(' ').next().unwrap())).await;
        assert_eq!(reply.status, if is_embedded { 200 } else { 404 }, "{line}");
    }
}
