//! Inputs for tests, and ways to run the program on them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use quadrat_engine::catalog::Environment;
use quadrat_engine::output::Format;
use quadrat_engine::{Catalog, Options, Query, Zones};
use quadrat_formats::{Gdal, GdalType, GeoTiff};
use quadrat_raster::crs::{Crs, Projector};
use serde_json::{Value, json};

/// A temporary folder in which the program runs.
pub struct Site {
    folder: tempfile::TempDir,
    pub variables: Vec<(&'static str, String)>,
}

/// A finished run of the program.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A single-band raster of one-degree pixels whose north-west corner is at 0°, `height`°.
pub fn degrees(width: usize, height: usize) -> GeoTiff<'static> {
    let geotransform = [0.0, 1.0, 0.0, height as f64, 0.0, -1.0];
    GeoTiff { size: (width, height), bands: 1, geotransform, crs: Some(Crs::Wgs84), nodata: None, options: &[] }
}

pub fn crs(definition: &str) -> Option<Crs> {
    Some(Gdal.parse(definition).unwrap())
}

pub fn polygon(west: f64, south: f64, east: f64, north: f64) -> Value {
    json!({"type": "Polygon", "coordinates": [[[west, south], [east, south], [east, north], [west, north], [west, south]]]})
}

pub fn collection(features: impl IntoIterator<Item = (Value, Value)>) -> Value {
    let feature = |(properties, geometry)| json!({"type": "Feature", "properties": properties, "geometry": geometry});
    json!({"type": "FeatureCollection", "features": Vec::from_iter(features.into_iter().map(feature))})
}

/// The closed form of the WGS84 area between two parallels, over `width` degrees.
pub fn band_area_ha(south: f64, north: f64, width: f64) -> f64 {
    let (a, f) = (6_378_137.0_f64, 1.0 / 298.257_223_563_f64);
    let e = (f * (2.0 - f)).sqrt();
    let q = |sin: f64| sin / (1.0 - e * e * sin * sin) + (e * sin).atanh() / e;
    a * a * (1.0 - e * e) / 2.0 * (q(north.to_radians().sin()) - q(south.to_radians().sin())) * width.to_radians() / 1e4
}

/// Integers, text, keys and their order must be equal, and other numbers within a relative `tolerance`.
#[track_caller]
pub fn assert_close(found: &Value, expected: &Value, tolerance: f64) {
    fn is_close(a: &Value, b: &Value, tolerance: f64) -> bool {
        match (a, b) {
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_close(a, b, tolerance))
            }
            (Value::Object(a), Value::Object(b)) => {
                a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_close(a, b, tolerance))
            }
            (Value::Number(x), Value::Number(y)) if x.is_f64() || y.is_f64() => {
                let (x, y) = (x.as_f64().unwrap(), y.as_f64().unwrap());
                (x - y).abs() <= tolerance * y.abs().max(1e-3)
            }
            _ => a == b,
        }
    }
    assert!(is_close(found, expected, tolerance), "found {found}\nexpected {expected}");
}

/// Runs a query through the library, and returns its JSON rows.
pub async fn rows(sql: &str, catalog: &Arc<Catalog>, zones: Zones, plain: bool) -> quadrat_engine::Result<Value> {
    let (query, mut text) =
        (Query::plan(sql, catalog, zones, Options { plain, ..Options::default() }).await?, Vec::new());
    Format::Json.write(query.execute()?, &mut text).await?;
    Ok(serde_json::from_slice::<Value>(&text).unwrap()["data"].take())
}

impl Site {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    /// A site with `v.tif`: 4 by 4 degrees, holding 1 to 16 row by row from the north.
    pub fn with_sixteen() -> Self {
        let site = Self::new();
        site.raster("v.tif", &degrees(4, 4), |_, column, row| (1 + column + 4 * row) as u8);
        site
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn json(&self, name: &str, document: &Value) {
        self.write(name, document.to_string());
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a GeoTIFF whose pixels are a function of the band (from 0), column and row.
    pub fn raster<T: GdalType + Copy>(&self, name: &str, file: &GeoTiff, pixel: impl Fn(usize, usize, usize) -> T) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let (mut writer, (width, height)) = (file.create(&self.path(name)).unwrap(), file.size);
        for band in 0..file.bands {
            writer
                .write(
                    band + 1,
                    (0, 0),
                    width,
                    (0..width * height).map(|at| pixel(band, at % width, at / width)).collect(),
                )
                .unwrap();
        }
        writer.finish().unwrap();
    }

    /// Writes the tile of a `1/side` grid whose north-west corner is at `west`°E, 1°N.
    pub fn tile<T: GdalType + Copy>(
        &self,
        layer: &str,
        west: u8,
        side: usize,
        options: &[&str],
        pixel: impl Fn(usize, usize) -> T,
    ) {
        let step = 1.0 / side as f64;
        let file = GeoTiff { geotransform: [west.into(), step, 0.0, 1.0, 0.0, -step], options, ..degrees(side, side) };
        self.raster(&format!("{layer}/01N_{west:03}E.tif"), &file, |_, column, row| pixel(column, row));
    }

    pub fn catalog(&self, environment: &str) -> Arc<Catalog> {
        Arc::new(Environment::read(&self.path(environment)).unwrap().into())
    }

    /// A program to run here, which can reach no real AWS account or grid server.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_remove("AWS_PROFILE").env_remove("AWS_SESSION_TOKEN").envs([
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
            ("AWS_ALLOW_HTTP", "true"),
            ("PROJ_NETWORK", "OFF"),
        ]);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs one of GDAL's tools, with words parted by spaces.
    pub fn tool(&self, line: &str) -> String {
        let mut words = line.split(' ');
        let output = self.command(words.next().unwrap()).args(words).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Run {
        Run::of(self.command(env!("CARGO_BIN_EXE_quadrat")).args(arguments))
    }

    /// Runs `quadrat query`, with flags parted by spaces.
    pub fn query(&self, flags: &str, sql: &str) -> Run {
        self.run(["query", "--sql", sql].into_iter().chain(flags.split(' ')))
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn rows(&self) -> Value {
        assert_eq!((self.code, &self.json()["status"]), (0, &json!("success")), "{self:?}");
        self.json()["data"].take()
    }

    #[track_caller]
    pub fn gives(&self, rows: Value) {
        assert_close(&self.rows(), &rows, 1e-9);
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.stderr.contains(cause) && self.stdout.is_empty(), "{self:?}");
    }
}
