//! Raster files as analysts bring them.

use quadrat_formats::{GdalType, GeoTiff};
use serde_json::json;

use crate::kit::{Site, assert_close, band_area_ha, crs, degrees, polygon};

const TOTALS: &str = "SELECT COUNT(*), SUM(v) FROM v";

/// GDAL writes the file, and the sum weighted by position shows that each value of the last band is in its place.
fn round_trip<T: GdalType + Copy>(bands: usize, options: &str, convert: impl Fn(u32) -> T, modulus: u32) {
    let (site, options, (width, height)) = (Site::new(), Vec::from_iter(options.split_whitespace()), (75, 53));
    let value = |band: usize, column: usize, row: usize| {
        ((column / 3 * 7919 + row * 104_729 + band) as u32).wrapping_mul(40_503) % modulus
    };
    site.raster("v.tif", &GeoTiff { bands, options: &options, ..degrees(width, height) }, |band, x, y| {
        convert(value(band, x, y))
    });
    let weighted = |at: usize| {
        u64::from(value(bands - 1, at % width, at / width)) * ((at % width) + 100 * (height - 1 - at / width)) as u64
    };
    let sql = format!("SELECT SUM(CAST(v_{bands} * (floor(longitude) + 100 * floor(latitude)) AS BIGINT)) FROM data");
    let rows = site.query("--raster v=v.tif", &sql).rows();
    assert_eq!(rows[0]["sum"].as_u64(), Some((0..width * height).map(weighted).sum()), "{options:?}");
}

#[test]
fn every_layout_and_codec_gives_the_pixels_that_were_written() {
    let tiles = "TILED=YES BLOCKXSIZE=32 BLOCKYSIZE=16";
    for codec in ["NONE", "DEFLATE", "LZW", "ZSTD", "PACKBITS", "LERC"] {
        round_trip(1, &format!("COMPRESS={codec} {tiles}"), |n| n as u8, 256);
        round_trip(3, &format!("COMPRESS={codec} BLOCKYSIZE=7 BIGTIFF=YES"), |n| n as i16, 30_000);
    }
    for layout in ["ENDIANNESS=BIG", "INTERLEAVE=BAND", tiles] {
        round_trip(2, &format!("COMPRESS=DEFLATE PREDICTOR=2 {layout}"), |n| n, 4_000_000_000);
        // Debian 12's libtiff garbles this predictor in big-endian files, and cannot read them back itself.
        round_trip(
            2,
            &format!("COMPRESS=LZW PREDICTOR=3 {}", layout.replace("=BIG", "=LITTLE")),
            |n| n as f32,
            1 << 20,
        );
        round_trip(2, &format!("COMPRESS=ZSTD {layout}"), f64::from, 1 << 30);
    }
}

#[test]
fn packed_samples_give_the_pixels_that_were_written() {
    round_trip(1, "NBITS=1 COMPRESS=CCITTFAX4 TILED=YES BLOCKXSIZE=48 BLOCKYSIZE=16", |n| n as u8, 2);
    round_trip(1, "NBITS=1 COMPRESS=CCITTFAX4", |n| n as u8, 2);
    round_trip(2, "NBITS=5 COMPRESS=DEFLATE", |n| n as u8, 32);
    round_trip(1, "NBITS=11", |n| n as u16, 1 << 11);
    for bits in [17, 24, 31] {
        round_trip(1, &format!("NBITS={bits}"), |n| n, 1 << bits);
    }
    round_trip(1, "NBITS=16 COMPRESS=DEFLATE", |n| n as f32, 2048);
}

#[test]
fn one_huge_strip_is_read_in_parts() {
    let site = Site::new();
    for codec in ["COMPRESS=NONE", "COMPRESS=DEFLATE"] {
        let file = GeoTiff {
            geotransform: [0.0, 0.01, 0.0, 21.0, 0.0, -0.01],
            options: &["BLOCKYSIZE=2100", codec],
            ..degrees(2100, 2100)
        };
        site.raster("v.tif", &file, |_, column, row| (column / 100 + row / 100) as u8);
        // Columns 20 and rows 2 to 4, in hundreds.
        site.query("--raster v=v.tif --bbox 20,16,21,19", TOTALS)
            .gives(json!([{"count": 30_000, "v": 10_000 * (22 + 23 + 24)}]));
    }
}

#[test]
fn nan_and_rounded_nodata_are_missing() {
    let site = Site::new();
    site.raster("v.tif", &GeoTiff { nodata: Some(-3.4e38), ..degrees(4, 1) }, |_, column, _| {
        [f32::NAN, -3.4e38, 0.0, 2.5][column]
    });
    site.query("--raster v=v.tif", TOTALS).gives(json!([{"count": 2, "v": 2.5}]));
}

#[test]
fn sums_of_wide_integers_are_exact() {
    let site = Site::new();
    site.raster("v.tif", &degrees(3, 1), |_, column, _| [i64::MAX, i64::MAX, 1][column]);
    assert_eq!(
        site.query("--raster v=v.tif --format csv", "SELECT SUM(v) FROM v").stdout,
        format!("v\n{}\n", u64::MAX)
    );
}

#[test]
fn masks_alpha_scale_and_sidecars_apply() {
    let site = Site::with_sixteen();
    site.raster("two.tif", &GeoTiff { bands: 2, options: &["ALPHA=YES"], ..degrees(4, 1) }, |band, x, _| {
        [[1u8, 2, 3, 4], [255, 0, 0, 255]][band][x]
    });
    site.tool("gdal_translate --config GDAL_TIFF_INTERNAL_MASK YES -b 1 -mask 2 two.tif inside.tif");
    site.tool("gdal_translate --config GDAL_TIFF_INTERNAL_MASK NO -b 1 -mask 2 two.tif beside.tif");
    for file in ["two", "inside", "beside"] {
        site.query(&format!("--raster v={file}.tif"), TOTALS).gives(json!([{"count": 2, "v": 5}]));
    }
    for profile in ["GDALGeoTIFF", "BASELINE"] {
        site.tool(&format!(
            "gdal_translate -a_scale 0.5 -a_offset -10 -a_nodata 16 -co PROFILE={profile} v.tif {profile}.tif"
        ));
        site.query(&format!("--raster v={profile}.tif --bbox 0,0,4,1"), TOTALS)
            .gives(json!([{"count": 3, "v": (13 + 14 + 15) / 2 - 30}]));
    }
}

#[test]
fn other_formats_are_read_through_gdal() {
    let site = Site::with_sixteen();
    for file in ["v.nc", "v.vrt", "v.img", "v.asc", "-of JP2OpenJPEG -co REVERSIBLE=YES -co QUALITY=100 v.jp2"] {
        site.tool(&format!("gdal_translate v.tif {file}"));
        let flags = format!("--raster v={} --bbox 0,2,3,4", file.rsplit(' ').next().unwrap());
        site.query(&flags, TOTALS).gives(json!([{"count": 6, "v": 1 + 2 + 3 + 5 + 6 + 7}]));
    }
    std::fs::remove_file(site.path("v.tif")).unwrap();
    site.query("--raster v=v.vrt", TOTALS).fails(1, "v.tif");
    site.query("--raster v=v.tif", TOTALS).fails(2, "v.tif: it does not exist");
}

#[test]
fn south_up_and_rotated_rasters_are_placed() {
    let site = Site::new();
    // Columns run north and rows run east in the second.
    for (geotransform, north_west) in [([0.0, 1.0, 0.0, 0.0, 0.0, 1.0], 13), ([0.0, 0.0, 1.0, 0.0, 1.0, 0.0], 4)] {
        site.raster("v.tif", &GeoTiff { geotransform, ..degrees(4, 4) }, |_, column, row| (1 + column + 4 * row) as u8);
        let rows =
            site.query("--raster v=v.tif --bbox 0,3,1,4", "SELECT latitude, longitude, v, area__ha FROM v").rows();
        assert_close(
            &rows,
            &json!([{"latitude": 3.5, "longitude": 0.5, "v": north_west, "area__ha": band_area_ha(3.0, 4.0, 1.0)}]),
            1e-8,
        );
    }
}

#[test]
fn longitudes_wrap_between_zones_and_rasters() {
    let site = Site::new();
    let world =
        |west: f64, columns| GeoTiff { geotransform: [west, 10.0, 0.0, 10.0, 0.0, -10.0], ..degrees(columns, 1) };
    site.raster("v.tif", &world(0.0, 36), |_, column, _| column as u8);
    site.raster("w.tif", &world(-180.0, 36), |_, column, _| column as u8);
    site.raster("closed.tif", &world(-185.0, 37), |_, _, _| 1u8);
    let rows = json!([{"longitude": -5, "v": 35, "w": 17}, {"longitude": 5, "v": 0, "w": 18}]);
    site.query(
        "--raster v=v.tif --raster w=w.tif --bbox -10,0,10,10",
        "SELECT longitude, v, w FROM v ORDER BY longitude",
    )
    .gives(rows);
    site.query("--raster v=w.tif --bbox 160,0,-170,10", TOTALS).gives(json!([{"count": 3, "v": 34 + 35}]));
    site.query("--raster v=closed.tif --bbox -180,0,180,10", TOTALS).gives(json!([{"count": 36, "v": 36}]));
}

#[test]
fn rows_are_the_finest_pixels_over_every_layers_extent() {
    let site = Site::with_sixteen();
    site.raster("fine.tif", &GeoTiff { geotransform: [1.0, 0.5, 0.0, 4.0, 0.0, -0.5], ..degrees(2, 2) }, |_, _, _| {
        10u8
    });
    let sql = "SELECT COUNT(*), COUNT(fine) AS both_layers, SUM(v * fine) FROM v";
    site.query("--raster v=v.tif --raster fine=fine.tif", sql)
        .gives(json!([{"count": 64, "both_layers": 4, "sum": 80}]));
    site.query("--raster v=v.tif --bbox 0,10,4,12", "SELECT COUNT(*), AVG(v) FROM v")
        .gives(json!([{"count": 0, "v": null}]));
}

/// Web Mercator's pixels lie between parallels and meridians, which its formula gives.
#[test]
fn a_projected_raster_has_true_areas_and_positions() {
    const RADIUS: f64 = 6_378_137.0;
    let site = Site::new();
    let (latitude, longitude) = (|y: f64| (y / RADIUS).sinh().atan().to_degrees(), |x: f64| (x / RADIUS).to_degrees());
    for step in [30.0, 1000.0, 20_000.0] {
        let file =
            GeoTiff { geotransform: [1e6, step, 0.0, 9e6, 0.0, -step], crs: crs("EPSG:3857"), ..degrees(100, 100) };
        site.raster("v.tif", &file, |_, _, _| 2u8);
        let hectares = band_area_ha(latitude(9e6 - 100.0 * step), latitude(9e6), longitude(100.0 * step));
        let rows =
            site.query("--raster v=v.tif", "SELECT SUM(v * area__ha), MAX(latitude), MIN(longitude) FROM v").rows();
        let expected = json!([{"sum": 2.0 * hectares, "latitude": latitude(9e6 - step / 2.0), "longitude": longitude(1e6 + step / 2.0)}]);
        assert_close(&rows, &expected, 1e-8);
    }
}

#[test]
fn zones_are_bent_into_the_rasters_crs() {
    let site = Site::new();
    let polar = GeoTiff { geotransform: [-2e6, 1e4, 0.0, 2e6, 0.0, -1e4], crs: crs("EPSG:6931"), ..degrees(400, 400) };
    site.raster("polar.tif", &polar, |_, _, _| 1u8);
    let world = GeoTiff {
        geotransform: [-20_037_508.342_789, 100_187.541_713_945, 0.0, 2e6, 0.0, -1e5],
        crs: crs("EPSG:3857"),
        ..degrees(400, 40)
    };
    site.raster("world.tif", &world, |_, _, _| 1u8);
    let cases = [
        ("polar", "-180,80,180,90", band_area_ha(80.0, 90.0, 360.0)),
        ("world", "170,-5,-175,5", band_area_ha(-5.0, 5.0, 15.0)),
    ];
    for (file, bbox, hectares) in cases {
        let rows = site
            .query(&format!("--raster v={file}.tif --bbox {bbox}"), "SELECT SUM(area__ha * coverage) FROM v")
            .rows();
        assert_close(&rows, &json!([{"sum": hectares}]), 1e-4);
    }
    // A zone far larger than a projection can hold still takes the whole raster.
    site.raster(
        "utm.tif",
        &GeoTiff { geotransform: [5e5, 30.0, 0.0, 5e6, 0.0, -30.0], crs: crs("EPSG:32633"), ..degrees(9, 9) },
        |_, _, _| 1u8,
    );
    site.query("--raster v=utm.tif --bbox -180,-90,180,90", TOTALS).gives(json!([{"count": 81, "v": 81}]));
}

#[test]
fn layers_in_different_crs_meet_at_pixel_centres() {
    let site = Site::with_sixteen();
    let fine =
        GeoTiff { geotransform: [0.0, 4000.0, 0.0, 4.4e5, 0.0, -4000.0], crs: crs("EPSG:3857"), ..degrees(110, 110) };
    site.raster("fine.tif", &fine, |_, _, _| 1u8);
    let sql = "SELECT COUNT(*) FROM fine WHERE v = 1 + floor(longitude) + 4 * (3 - floor(latitude))";
    site.query("--raster v=v.tif --raster fine=fine.tif", sql).gives(json!([{"count": 110 * 110}]));
}

#[test]
fn coverage_is_exact_for_specks_holes_and_crossings() {
    let site = Site::with_sixteen();
    let ring = |west, south, east, north| polygon(west, south, east, north)["coordinates"][0].take();
    let cases = [
        (polygon(0.9, 3.2, 1.3, 3.4), json!({"count": 2, "cells": 0.08, "total": 0.02 + 2.0 * 0.06})),
        (
            json!({"type": "Polygon", "coordinates": [ring(0.0, 3.0, 2.0, 4.0), ring(1.25, 3.25, 1.75, 3.75)]}),
            json!({"count": 2, "cells": 1.75, "total": 2.5}),
        ),
        (
            json!({"type": "Polygon", "coordinates": [[[1, 3], [2, 4], [2, 3], [1, 4]]]}),
            json!({"count": 1, "cells": 0.5, "total": 1}),
        ),
        (
            json!({"type": "MultiPolygon", "coordinates": [[ring(0.0, 3.0, 0.6, 4.0)], [ring(0.2, 3.0, 0.8, 4.0)]]}),
            json!({"count": 1, "cells": 0.8, "total": 0.8}),
        ),
    ];
    for (zone, row) in cases {
        site.json("zone.geojson", &zone);
        let sql = "SELECT COUNT(*), SUM(coverage) AS cells, SUM(v * coverage) AS total FROM v";
        site.query("--raster v=v.tif --geometry zone.geojson", sql).gives(json!([row]));
    }
}

#[test]
fn projected_zones_may_span_the_world_or_ring_a_pole() {
    let site = Site::new();
    site.raster(
        "v.tif",
        &GeoTiff { geotransform: [-180.0, 1.0, 0.0, 90.0, 0.0, -1.0], ..degrees(360, 180) },
        |_, _, _| 1u8,
    );
    // 15,000 km of Web Mercator is 134.7 degrees, and 1,113 km is 9.95 degrees of latitude.
    let wide = "--raster v=v.tif --zone-crs EPSG:3857 --bbox -15e6,0,15e6,1113e3";
    site.query(wide, "SELECT COUNT(*) FROM v").gives(json!([{"count": 270 * 10}]));
    // On this projection a degree near the pole is 111.7 km. The two circles start on different meridians, and wind opposite ways.
    let circle = |degrees: f64, start: u32| {
        let vertex = |step: u32| f64::from(step).to_radians().sin_cos();
        Vec::from_iter((start..start + 360).map(vertex).map(|(x, y)| [x, y].map(|unit| unit * degrees * 111_650.0)))
    };
    site.json("ring.geojson", &json!({"type": "Polygon", "coordinates": [circle(6.0, 0), Vec::from_iter(circle(2.0, 350).into_iter().rev())]}));
    let ring = "--raster v=v.tif --zone-crs EPSG:6931 --geometry ring.geojson";
    site.query(ring, "SELECT COUNT(*) FROM v").gives(json!([{"count": 360 * 4}]));
}

#[test]
fn areas_do_not_depend_on_the_unit_of_the_crs() {
    let site = Site::new();
    for (unit, step) in [("m", 30.0), ("km", 0.03), ("ft", 30.0 / 0.3048)] {
        let equal_area = crs(&format!("+proj=laea +lat_0=50 +lon_0=10 +datum=WGS84 +units={unit}"));
        site.raster(
            "v.tif",
            &GeoTiff { geotransform: [0.0, step, 0.0, 0.0, 0.0, -step], crs: equal_area, ..degrees(10, 10) },
            |_, _, _| 1u8,
        );
        assert_close(
            &site.query("--raster v=v.tif", "SELECT SUM(area__ha) FROM v").rows(),
            &json!([{"area__ha": 9.0}]),
            1e-7,
        );
    }
}

#[test]
fn a_discrete_percentile_is_not_thrown_by_rounding() {
    let site = Site::new();
    site.raster("v.tif", &degrees(10, 10), |_, column, row| (1 + column + 10 * row) as u8);
    site.query("--raster v=v.tif", "SELECT QUANTILE_DISC(v, 0.07) AS v FROM v").gives(json!([{"v": 7}]));
}

#[test]
fn a_limit_that_leaves_gdal_at_work_ends_cleanly() {
    let site = Site::new();
    site.raster(
        "v.tif",
        &GeoTiff { geotransform: [0.0, 0.01, 0.0, 20.0, 0.0, -0.01], ..degrees(2000, 2000) },
        |_, _, _| 7u8,
    );
    site.tool("gdal_translate -co FORMAT=NC4 -co COMPRESS=DEFLATE v.tif v.nc");
    for _ in 0..10 {
        let run = site.query("--raster v=v.nc", "SELECT v FROM v LIMIT 1");
        assert_eq!((run.rows(), run.stderr.as_str()), (json!([{"v": 7}]), ""));
    }
}

#[test]
#[cfg(lazy_gdal)]
fn gdal_is_loaded_only_for_the_files_that_need_it() {
    let mut site = Site::with_sixteen();
    site.tool("gdal_translate -q v.tif v.vrt");
    site.write(&format!("broken/{}", env!("GDAL_SONAME")), "no library");
    site.variables.push(("LD_LIBRARY_PATH", "broken".into()));
    site.query("--raster v=v.tif", "SELECT SUM(v) FROM v").gives(json!([{"v": 136}]));
    site.query("--raster v=v.vrt", "SELECT SUM(v) FROM v").fails(1, "this needs GDAL, which cannot be loaded: broken/");
}
