//! Zones in each format, and as people save them.

use serde_json::{Value, json};

use crate::kit::{Run, Site, collection, polygon};

fn plots() -> Site {
    let site = Site::with_sixteen();
    let features =
        [(json!({"Name": "São"}), polygon(0.1, 0.1, 0.9, 0.9)), (json!({"Name": "007"}), polygon(2.1, 3.1, 3.9, 3.9))];
    site.json("plots.geojson", &collection(features));
    site
}

fn sums(site: &Site, file: &str) -> Run {
    site.query(&format!("--raster v=v.tif --id-field Name --features {file}"), "SELECT SUM(v) FROM v")
}

fn expected() -> Value {
    json!([{"Name": "São", "v": 13}, {"Name": "007", "v": 7}])
}

#[test]
fn every_format_and_crs_gives_the_same_rows() {
    let site = plots();
    let conversions = [
        "plots.shp -lco ENCODING=UTF-8 -dim XYZ",
        "zipped.shp.zip -lco ENCODING=UTF-8",
        "plots.gpkg -t_srs EPSG:32631 -nlt MULTISURFACE",
        "plots.fgb -lco SPATIAL_INDEX=NO",
        "plots.kml",
        "plots.geojsonl",
        "plots.csv -lco GEOMETRY=AS_WKT",
        "mercator.geojson -t_srs EPSG:3857",
    ];
    for conversion in conversions {
        let (file, options) = conversion.split_once(' ').unwrap_or((conversion, "-q"));
        site.tool(&format!("ogr2ogr {file} plots.geojson {options}"));
        sums(&site, file).gives(expected());
    }
    site.query(
        "--raster v=v.tif --id-field Name --features plots.gpkg --out plots.geoparquet",
        "SELECT COUNT(*) FROM v",
    );
    sums(&site, "plots.geoparquet").gives(expected());
}

#[test]
fn csv_as_spreadsheets_save_it_gives_the_same_rows() {
    let site = plots();
    let (first, second) = ("POLYGON ((0 0,1 0,1 1,0 1,0 0))", "MULTIPOLYGON Z (((2 3 9,4 3 9,4 4 9,2 4 9,2 3 9)))");
    let point = format!("0101000000{}", hex::encode([0.5f64.to_le_bytes(); 2].concat()));
    let files = [
        format!("\u{feff}Name,WKT\r\nSão,\"{first}\"\r\n,\r\n007,\"{second}\"\r\n"),
        format!("Plots of 2024\n\nname ; Geometry\nSão;{first}\n007;{second}\n"),
        format!("geom\tName\n{point}\tSão\nSRID=4326;{second}\t007\n"),
    ];
    for text in files {
        site.write("plots.csv", &text);
        sums(&site, "plots.csv").gives(expected());
        site.write(
            "plots.csv",
            Vec::from_iter(
                format!("\u{feff}{}", text.trim_start_matches('\u{feff}')).encode_utf16().flat_map(u16::to_le_bytes),
            ),
        );
        sums(&site, "plots.csv").gives(expected());
    }
    site.write("points.csv", "Name;Lat;Lon\nx;3,5;2,5\n");
    sums(&site, "points.csv").gives(json!([{"Name": "x", "v": 3}]));
    site.write("bare.csv", format!("WKT,Name\n{first},x\n"));
    sums(&site, "bare.csv").fails(2, "line 2");
    site.write("latin.csv", b"Name,WKT\nS\xE3o,POINT(0 0)\n");
    sums(&site, "latin.csv").fails(2, "line 2 is not UTF-8");
}

#[test]
fn metres_are_refused_until_their_crs_is_named() {
    let site = plots();
    site.tool("ogr2ogr metres.csv plots.geojson -t_srs EPSG:3857 -lco GEOMETRY=AS_WKT");
    sums(&site, "metres.csv").fails(2, "--zone-crs");
    sums(&site, "metres.csv --zone-crs EPSG:3857").gives(expected());
    sums(&site, "metres.csv --zone-crs EPSG:0").fails(2, "not a known CRS");
}

#[test]
fn a_file_of_several_layers_needs_one_named() {
    let site = plots();
    site.tool("ogr2ogr both.gpkg plots.geojson -nln first -limit 1");
    site.tool("ogr2ogr -update both.gpkg plots.geojson -nln second");
    sums(&site, "both.gpkg").fails(2, "--layer: first, second");
    sums(&site, "both.gpkg --layer second").gives(expected());
}

#[test]
fn a_file_that_is_cut_short_or_empty_is_refused() {
    let site = plots();
    site.tool("ogr2ogr plots.shp plots.geojson");
    for file in ["plots.shp", "plots.geojson"] {
        let whole = std::fs::read(site.path(file)).unwrap();
        site.write(file, &whole[..whole.len() - 40]);
        sums(&site, file).fails(2, file);
    }
    site.json("none.geojson", &collection([(json!({}), Value::Null)]));
    site.query("--raster v=v.tif --geometry none.geojson", "SELECT SUM(v) FROM v").fails(2, "missing or empty");
}

#[test]
fn csv_that_would_lose_or_invent_a_feature_is_refused() {
    let (site, square) = (plots(), "POLYGON ((0 0,1 0,1 1,0 1,0 0))");
    let cases = [
        ("Name,lon,lat,note\na,1,1,\"6 inch\nb,2,2,\n".into(), 2, "line 2 opens a quote"),
        ("Name,lon,lat\na,0.5,1.5\nb,1,1\nTotal,1.5,2.5\n".into(), 2, "adds up the others"),
        ("Name,lon,lat,lat\na,1,1,2\n".into(), 2, "two columns named lat"),
        (format!("Name;WKT\na;{square},{square}\n"), 3, "text follows"),
    ];
    for (text, code, cause) in cases {
        site.write("plots.csv", text);
        let run = sums(&site, "plots.csv");
        assert!(run.code == code && run.stderr.contains(cause), "{run:?}");
    }
}

#[test]
fn a_point_is_found_under_each_usual_spelling() {
    let site = plots();
    // 2.5 and 3.5 degrees, in web Mercator's metres.
    let [x, y] = [278_298.7f64, 389_860.8];
    let ewkb = format!("0101000020110F0000{}", hex::encode([x, y].map(f64::to_le_bytes).concat()));
    let own_crs = json!({"type": "Point", "coordinates": [x, y], "crs": {"properties": {"name": "EPSG:3857"}}});
    let files = [
        ("p.csv", "Name,x,y,lon,Latitude (deg)\nTotal,0.5,0.5,\u{2212}357.5,3.5".into()),
        ("p.csv", "Name,WKT\nTotal,POINT (2.5 3.5 120)".into()),
        ("p.csv", format!("Name,WKT\nTotal,srid=3857;POINT({x} {y})")),
        ("p.csv", format!("Name,geom\nTotal,{ewkb}")),
        ("p.geojson", json!({"type": "Feature", "properties": {"Name": "Total"}, "Geometry": own_crs}).to_string()),
    ];
    for (file, text) in files {
        site.write(file, text);
        sums(&site, file).gives(json!([{"Name": "Total", "v": 3}]));
    }
    site.json("bare.geojson", &json!({"type": "FeatureCollection", "features": [polygon(0.0, 0.0, 1.0, 1.0)]}));
    site.query("--raster v=v.tif --geometry bare.geojson", "SELECT SUM(v) FROM v").fails(2, "not in a Feature");
}

#[test]
fn a_property_that_is_named_like_coordinates_keeps_its_text() {
    let site = Site::with_sixteen();
    let properties =
        json!({"coordinates": [[1, 2], [3]], "more": {"coordinates": ["é", [4]]}, "note": "\"coordinates\":[5]"});
    let features = collection([(properties, polygon(0.1, 0.1, 0.9, 0.9)), (json!({}), polygon(2.1, 3.1, 3.9, 3.9))]);
    let flags = "--raster v=v.tif --features plots.geojson --keep coordinates,more,note";
    for text in [features.to_string(), format!("{features:#}")] {
        site.write("plots.geojson", text);
        let rows = site.query(flags, "SELECT SUM(v) FROM v").rows();
        let kept = |name: &str| rows[0][name].as_str().unwrap().split_whitespace().collect::<String>();
        assert_eq!(
            ["coordinates", "more", "note"].map(kept),
            ["[[1,2],[3]]", r#"{"coordinates":["é",[4]]}"#, r#""coordinates":[5]"#]
        );
        assert_eq!([&rows[0]["v"], &rows[1]["v"]], [13, 7]);
    }
}

#[test]
fn a_slip_in_coordinates_fails_its_feature_and_one_elsewhere_is_placed() {
    let site = Site::with_sixteen();
    let feature = |kind: &str, coordinates: &str| {
        let geometry = format!(r#"{{"coordinates" : {coordinates} , "type": "{kind}"}}"#);
        format!(r#"{{"type": "Feature", "properties": {{"Name": "a"}}, "geometry": {geometry}}}"#)
    };
    let sound = feature("Polygon", "[[[0,0,null],\n[1e0,0,5],\n[1.0,1],\n[-0,1]]]");
    let slips = [
        ("Polygon", "[[[0,0],[1,0][1,1]]]"),
        ("Polygon", "[[[0,0],[1,0],[1,1],]]"),
        ("Polygon", "[[[0,0],[1 0],[1,1]]]"),
        ("Polygon", "[[[0,0],[1,0.5.5],[1,1]]]"),
        ("Polygon", "[[[0,0],[1,NaN],[1,1]]]"),
        ("Polygon", "[[[0,0],[1,1e999],[1,1]]]"),
        ("Polygon", r#"[[[0,0],[1,"0"],[1,1]]]"#),
        ("Point", "[0.5,0.5],[2.5,3.5]"),
        ("Point", "[0.5,0.5,[2.5,3.5]]"),
    ];
    for (kind, slip) in slips {
        site.write("plots.geojsonl", format!("{}\n{sound}", feature(kind, slip)));
        let run = sums(&site, "plots.geojsonl");
        assert!(run.code == 3 && run.stderr.contains("feature 0 (\"a\"): geometry is malformed"), "{slip}: {run:?}");
        assert_eq!(run.json()["data"], json!([{"Name": "a", "v": 13}]));
    }
    site.write("plots.geojsonl", format!("{sound}\n{{oops}}"));
    sums(&site, "plots.geojsonl").fails(2, "line 5 column 2");
}
