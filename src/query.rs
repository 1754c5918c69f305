//! `quadrat query`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quadrat_engine::output::{Destination, Format, OutputFile};
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Error, Options, Query, Result, Zones};
use quadrat_formats::Gdal;
use quadrat_raster::crs::Projector;

use crate::sources::Sources;
use crate::{Exit, exit, progress, stop};

/// Run Raster SQL over one zone or a list of them
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  quadrat query --raster rain=rain.tif --features districts.gpkg --id-field name \\\n    \
    --sql \"SELECT AVG(rain) FROM rain\" --out rain.csv"
)]
pub struct Arguments {
    /// The query
    #[arg(long, allow_hyphen_values = true)]
    sql: String,
    #[command(flatten)]
    sources: Sources,
    /// By default what --out's extension says, or table on a terminal, or else json
    #[arg(long, value_parser = format_names())]
    format: Option<Format>,
    /// Write to this file, which appears whole or not at all
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the plan instead of running it
    #[arg(long)]
    explain: bool,
    /// Sorts and groups spill to disk beyond this, and a median that needs more is refused
    #[arg(long, value_name = "SIZE", default_value = "4GiB")]
    memory: ByteSize,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Zones (by default, the rasters' extent)")]
struct Place {
    /// A vector file, all of it as one zone
    #[arg(long, value_name = "FILE", group = "zone")]
    geometry: Option<String>,
    /// A vector file, each feature with its own rows
    #[arg(long, value_name = "FILE", group = "zone")]
    features: Option<String>,
    /// A box
    #[arg(long, value_name = "W,S,E,N", group = "zone", allow_hyphen_values = true, value_parser = corners)]
    bbox: Option<[f64; 4]>,
    /// The property that names each feature [default: its position, as `feature`]
    #[arg(long, value_name = "NAME", requires = "features", conflicts_with_all = ["geometry", "bbox"])]
    id_field: Option<String>,
    /// Properties to carry into the result, separated by commas
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    #[arg(requires = "features", conflicts_with_all = ["geometry", "bbox"])]
    keep: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

/// How to read a file of zones.
#[derive(clap::Args)]
pub struct Reading {
    /// The layer of a vector file that has several
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    /// The CRS of the zones' coordinates, such as EPSG:32633, whatever their file says
    #[arg(long, value_name = "CRS")]
    zone_crs: Option<String>,
}

impl Reading {
    pub fn file<'a>(&'a self, address: &'a str) -> VectorFile<'a> {
        VectorFile { address, layer: self.layer.as_deref(), crs: self.zone_crs.as_deref(), formats: Some(&Gdal) }
    }
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let format = self.format()?;
        let (catalog, zones) = (self.sources.open().await?, self.place.zones().await?);
        let query = Query::plan(
            &self.sql,
            &catalog,
            zones,
            Options { progress: progress::bar(), memory_bytes: Some(self.memory.as_u64() as usize), plain: false },
        )
        .await?;
        if self.explain {
            std::io::stdout().write_all(query.explain().as_bytes())?;
            return Ok(Exit::Done);
        }
        let mut out = match (&self.out, format) {
            (Some(path), _) => OutputFile::create(Destination::File(path))
                .map_err(|error| Error::Request(format!("cannot write {}: {}", path.display(), error.kind())))?,
            (None, Format::Csv | Format::Table) => OutputFile::create(Destination::Stream)?,
            (None, _) => OutputFile::create(Destination::HeldBack)?,
        };
        let unfinished = out.temporary_path().map(PathBuf::from);
        stop::on_signal(|| {
            let _ = unfinished.map(std::fs::remove_file);
            Exit::Interrupted.now()
        })?;
        let failures = format.write(query.execute()?, out.writer()).await?;
        out.commit()?;
        exit::report(&failures)
    }

    fn format(&self) -> Result<Format> {
        let is_terminal = std::io::stdout().is_terminal();
        let extension =
            self.out.as_ref().and_then(|path| path.extension()).map(|extension| extension.to_string_lossy());
        match (self.format, extension) {
            (Some(Format::Parquet | Format::GeoParquet), _) if is_terminal && self.out.is_none() => {
                Err(Error::Request("Parquet is not for a terminal; give --out".into()))
            }
            (Some(format), _) => Ok(format),
            (None, Some(extension)) => Format::named(&extension).ok_or_else(|| {
                let known = ".csv, .json, .parquet, .geojson or .geoparquet";
                Error::Request(format!("--out cannot write .{extension}; use {known}, or give --format"))
            }),
            (None, None) => Ok(if is_terminal && self.out.is_none() { Format::Table } else { Format::Json }),
        }
    }
}

impl Place {
    async fn zones(&self) -> Result<Zones> {
        let keep: Vec<_> = self.keep.iter().map(|name| name.trim().to_owned()).collect();
        match (&self.geometry, &self.features, self.bbox) {
            (Some(address), ..) => Zones::union_of(&self.reading.file(address)).await,
            (_, Some(address), _) => Zones::list_of(&self.reading.file(address), self.id_field.as_deref(), &keep).await,
            _ if self.reading.layer.is_some() => Err(Error::Request("--layer needs --geometry or --features".into())),
            (.., Some(bbox)) => Zones::bbox(
                bbox,
                self.reading.zone_crs.as_deref().map(|crs| Gdal.parse(crs)).transpose()?.unwrap_or_default(),
            ),
            _ if self.reading.zone_crs.is_some() => Err(Error::Request("--zone-crs needs a zone".into())),
            _ => Ok(Zones::extent()),
        }
    }
}

fn format_names() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::NAMES.map(|(name, _)| name)).try_map(|name| Format::named(&name).ok_or(name))
}

fn corners(text: &str) -> Result<[f64; 4], &'static str> {
    let numbers: Option<Vec<f64>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or("give four numbers: west, south, east, north")
}
