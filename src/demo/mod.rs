//! `quadrat demo`.

mod birds;
mod landscape;
mod noise;

use std::io::Write;
use std::path::{Path, PathBuf};

use quadrat_engine::output::{Destination, OutputFile};
use quadrat_engine::{Error, Result};
use quadrat_formats::{GdalType, GeoTiff};
use quadrat_points::Options;
use quadrat_raster::crs::Crs;
use rayon::prelude::*;
use serde_json::{Value, json};

use self::landscape::{HEIGHT, Pixel, WIDTH};
use crate::Exit;

/// Tiles of one degree, with the 30 m pixels of Global Forest Watch's.
const TILE_PIXELS: usize = 4000;
/// The landscape lies astride this meridian, so that it takes two tiles, and just south of this parallel.
const MIDDLE_LONGITUDE: i32 = -60;
const NORTH: i32 = -10;

const LOSS: &str = "umd_tree_cover_loss__year";
const DENSITY: &str = "umd_tree_cover_density_2000__percent";
const PRIMARY: &str = "is__umd_regional_primary_forest_2001";
const BIOMASS: &str = "whrc_aboveground_biomass_stock_2000__Mg_ha-1";
const ALERTS: &str = "gfw_integrated_alerts__date_conf";
/// It marks a folder as one that may be written over.
const NOTE: (&str, &str) =
    ("README.txt", "Written by `quadrat demo`. The layers have real names, but every pixel is made up.\n");

/// Write a made-up lake, zones, points and a workload to try Quadrat on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat demo demo")]
pub struct Arguments {
    /// A new or empty folder, or an earlier demo
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let folder = &self.folder;
        let is_demo = std::fs::read_to_string(folder.join(NOTE.0)).is_ok_and(|note| note == NOTE.1);
        if !is_demo && folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::Request(format!("{} holds other files; name a new or empty folder", folder.display())));
        }
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(NOTE.0), NOTE.1)?;
        let pixels: Vec<_> =
            (0..WIDTH * HEIGHT).into_par_iter().map(|index| Pixel::at(index % WIDTH, index / WIDTH)).collect();
        write_layer(folder, LOSS, &pixels, |pixel| pixel.loss_year)?;
        write_layer(folder, DENSITY, &pixels, |pixel| pixel.tree_cover_percent)?;
        write_layer(folder, PRIMARY, &pixels, |pixel| u8::from(pixel.is_primary))?;
        write_layer(folder, BIOMASS, &pixels, |pixel| pixel.biomass_mg_ha)?;
        write_layer(folder, ALERTS, &pixels, |pixel| pixel.alert)?;
        for (name, document) in
            [("environment.json", environment()), ("concession.geojson", concession()), ("plots.geojson", plots())]
        {
            write_file(&folder.join(name), |out| writeln!(out, "{document:#}"))?;
        }
        write_file(&folder.join("workload.yml"), |out| out.write_all(include_bytes!("workload.yml")))?;
        write_file(&folder.join("birds.csv"), birds::write)?;
        let [csv, out] = ["birds.csv", "birds"].map(|name| folder.join(name).to_string_lossy().into_owned());
        quadrat_points::build(Options { inputs: vec![csv], out, ..Options::default() }).await?;
        write!(std::io::stdout(), "{}", commands(&folder.to_string_lossy()))?;
        Ok(Exit::Done)
    }
}

fn commands(name: &str) -> String {
    let folder = shlex::try_quote(name).unwrap_or_default();
    format!(
        r#"Wrote a made-up forest and its birds to {name}. Try:

  # Look at it, and draw a shape to ask about
  quadrat serve --env {folder}/environment.json --points birds={folder}/birds

  # Ask from the command line
  quadrat layers --env {folder}/environment.json
  quadrat query --env {folder}/environment.json --geometry {folder}/concession.geojson \
    --sql "SELECT SUM(area__ha) FROM data GROUP BY {LOSS}"
  quadrat query --env {folder}/environment.json --features {folder}/plots.geojson --id-field plot \
    --sql "SELECT SUM(area__ha) FROM data WHERE {LOSS} > 2020"

  # Index points, and run a pipeline
  quadrat index {folder}/birds.csv --out {folder}/recent_birds --where "year >= 2020"
  (cd {folder} && quadrat run workload.yml)
"#
    )
}

fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> std::io::Result<()> {
    let mut file = OutputFile::create(Destination::File(path))?;
    write(file.writer())?;
    file.commit()
}

fn write_layer<T: GdalType + Copy>(
    folder: &Path,
    name: &str,
    pixels: &[Pixel],
    code: impl Fn(&Pixel) -> T,
) -> std::io::Result<()> {
    const HALF: usize = WIDTH / 2;
    std::fs::create_dir_all(folder.join(name))?;
    for (west, columns, first_column) in
        [(MIDDLE_LONGITUDE - 1, 0..HALF, TILE_PIXELS - HALF), (MIDDLE_LONGITUDE, HALF..WIDTH, 0)]
    {
        let step = 1.0 / TILE_PIXELS as f64;
        let tile = GeoTiff {
            size: (TILE_PIXELS, TILE_PIXELS),
            bands: 1,
            geotransform: [west.into(), step, 0.0, NORTH.into(), 0.0, -step],
            crs: Some(Crs::Wgs84),
            nodata: Some(0.0),
            options: &["TILED=YES", "BLOCKXSIZE=400", "BLOCKYSIZE=400", "COMPRESS=DEFLATE", "SPARSE_OK=YES"],
        };
        let mut writer = tile.create(&folder.join(name).join(format!("{}S_{:03}W.tif", -NORTH, -west)))?;
        writer.write(
            1,
            (first_column, 0),
            HALF,
            pixels.chunks(WIDTH).flat_map(|row| &row[columns.clone()]).map(&code).collect(),
        )?;
        writer.finish()?;
    }
    Ok(())
}

fn environment() -> Value {
    let stored = |name: &str, table: Value| {
        let (address, grid) = (format!("{name}/{{tile_id}}.tif"), format!("1/{TILE_PIXELS}"));
        json!({"name": name, "source_uri": address, "grid": grid, "raster_table": table})
    };
    let row = |(value, meaning): (u8, Value)| json!({"value": value, "meaning": meaning});
    let table = |rows: Vec<_>| json!({"rows": Vec::from_iter(rows.into_iter().map(row))});
    json!([
        stored(LOSS, table((1..=landscape::LAST_YEAR).map(|code| (code, json!(2000 + u32::from(code)))).collect())),
        stored(DENSITY, Value::Null),
        stored(PRIMARY, table(vec![(0, json!("false")), (1, json!("true"))])),
        stored(BIOMASS, Value::Null),
        stored(ALERTS, Value::Null),
        {"name": "whrc_aboveground_co2_emissions__Mg", "source_layer": BIOMASS, "calc": "A * area * (0.5 * 44 / 12)"},
        {
            "name": "gfw_integrated_alerts__date", "source_layer": ALERTS, "calc": "A % 10000",
            "decode_expression": "(A + 16435).astype('datetime64[D]').astype(str)",
        },
        {
            "name": "gfw_integrated_alerts__confidence", "source_layer": ALERTS, "calc": "floor(A / 10000)",
            "raster_table": table(vec![(2, json!("nominal")), (3, json!("high")), (4, json!("highest"))]),
        },
    ])
}

fn polygon(outline: Vec<(f64, f64)>) -> Value {
    let degrees = |pixels: f64| (pixels / TILE_PIXELS as f64 * 1e6).round();
    let position = |&(column, row): &(f64, f64)| {
        [
            (f64::from(MIDDLE_LONGITUDE) * 1e6 + degrees(column - WIDTH as f64 / 2.0)) / 1e6,
            (f64::from(NORTH) * 1e6 - degrees(row)) / 1e6,
        ]
    };
    json!({"type": "Polygon", "coordinates": [Vec::from_iter(outline.iter().chain(outline.first()).map(position))]})
}

fn concession() -> Value {
    json!({"type": "Feature", "properties": {}, "geometry": polygon(landscape::concession())})
}

fn plots() -> Value {
    let feature = |(number, outline): (usize, _)| {
        let properties =
            json!({"plot": format!("P{:03}", number + 1), "crop": (["cocoa", "coffee", "soy"][number % 3])});
        json!({"type": "Feature", "properties": properties, "geometry": polygon(outline)})
    };
    json!({"type": "FeatureCollection", "features": Vec::from_iter(landscape::plots().enumerate().map(feature))})
}
