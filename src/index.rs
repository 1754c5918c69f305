//! `quadrat index`.

use std::io::Write;

use quadrat_engine::Result;
use quadrat_points::Options;

use crate::{Exit, progress, stop};

/// Sort points into an index that `quadrat serve` can draw
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat index 0009886-250127130748423.zip --out birds\n  \
    quadrat serve --points birds=birds")]
pub struct Arguments {
    /// GBIF downloads, parquet or CSV: files, folders or URLs
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// A folder or an s3:// URL. An index that is there is replaced once the new one is whole
    #[arg(long, value_name = "DIR")]
    out: String,
    /// The column of latitudes [default: decimalLatitude, latitude, lat or y]
    #[arg(long, value_name = "COLUMN")]
    lat: Option<String>,
    /// The column of longitudes [default: decimalLongitude, longitude, lon, lng, long or x]
    #[arg(long, value_name = "COLUMN")]
    lon: Option<String>,
    /// The column that says how many records a row stands for [default: occcount, if there is one]
    #[arg(long, value_name = "COLUMN")]
    weight: Option<String>,
    /// Keep only these columns, separated by commas, and merge rows that are then identical
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Index only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Keep absences, and rows with geospatial issues
    #[arg(long)]
    keep_all: bool,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let Self { inputs, out, lat: latitude, lon: longitude, weight, columns, condition, keep_all } = self;
        let progress = progress::bar();
        let options = Options { inputs, out, latitude, longitude, weight, columns, condition, keep_all, progress };
        // Dropping the build removes its unfinished files.
        let report = tokio::select! {
            biased;
            _ = stop::listen()? => return Ok(Exit::Interrupted),
            report = quadrat_points::build(options) => report?,
        };
        write!(std::io::stdout(), "{report}")?;
        Ok(Exit::Done)
    }
}
