//! Builds an index.
//!
//! [`listing`] finds the files, [`input`] reads them, [`prepare`] judges each row and gives it a Morton code, [`sort`]
//! has DataFusion order them, [`writer`] cuts them into row groups, and [`staging`] puts the files in place at the end.

mod cell_types;
mod delimited;
mod encoder;
mod input;
mod listing;
mod overview;
mod parquet;
mod prepare;
mod profile;
mod schema;
mod sort;
mod staging;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quadrat_engine::{Progress, Result};

use self::input::Inputs;
use self::prepare::Preparer;
use self::staging::{Contents, Stage, Staging};
use crate::store::manifest::{FORMAT, Manifest};
use crate::workers;

/// The share of the time that reading takes. Merging and writing take the rest.
const READING_SHARE: f64 = 0.55;

/// What to index, and how.
#[derive(Clone, Default)]
pub struct Options {
    /// Files, folders and URLs.
    pub inputs: Vec<String>,
    /// A folder or an `s3://` URL.
    pub out: String,
    /// The column of latitudes, if its name is not a usual one.
    pub latitude: Option<String>,
    /// The column of longitudes, likewise.
    pub longitude: Option<String>,
    /// The column that says how many records a row stands for. By default it is `occcount`, if there is one.
    pub weight: Option<String>,
    /// The only columns to keep beside coordinates and weights. Rows that are then identical merge.
    pub columns: Option<Vec<String>>,
    /// A SQL condition that a row must meet.
    pub condition: Option<String>,
    /// Keeps absences, and rows with geospatial issues.
    pub keep_all: bool,
    /// Told how far the work is.
    pub progress: Option<Progress>,
}

/// What became of the input's rows. Each row that is left out counts under its first reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Rows in the input.
    pub read: u64,
    /// Left out because a coordinate is null.
    pub no_coordinates: u64,
    /// Left out because a coordinate is not finite, or is out of range.
    pub bad_coordinates: u64,
    /// Left out because `occurrencestatus` is ABSENT.
    pub absent: u64,
    /// Left out because `hasgeospatialissues` is true.
    pub geospatial_issues: u64,
    /// Left out by the condition.
    pub unmatched: u64,
    /// Rows that were indexed.
    pub kept: u64,
    /// What they came to once identical ones had merged.
    pub written: u64,
    /// The sum of their weights.
    pub total: u64,
    /// Each column of mostly numbers that was indexed as text, and a cell that made it so.
    pub strays: BTreeMap<String, String>,
}

impl Report {
    /// Adds the counts of more input.
    fn add(&mut self, more: &Self) {
        self.read += more.read;
        self.no_coordinates += more.no_coordinates;
        self.bad_coordinates += more.bad_coordinates;
        self.absent += more.absent;
        self.geospatial_issues += more.geospatial_issues;
        self.unmatched += more.unmatched;
        self.kept += more.kept;
        self.total = self.total.saturating_add(more.total);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let lines = [
            (self.read, "rows read", true),
            (self.no_coordinates, "left out: no coordinates", true),
            (self.bad_coordinates, "left out: coordinates out of range or not finite", true),
            (self.absent, "left out: absent", true),
            (self.geospatial_issues, "left out: geospatial issues", true),
            (self.unmatched, "left out: not matching --where", self.unmatched > 0),
            (self.kept, "rows indexed", true),
            (self.written, "rows once identical ones are merged", self.written != self.kept),
            (self.total, "records in all", true),
        ];
        let width = self.read.max(self.total).to_string().len();
        for (count, what, _) in lines.iter().filter(|(.., is_shown)| *is_shown) {
            writeln!(formatter, "{count:>width$} {what}")?;
        }
        let mut strays = self.strays.iter();
        strays.try_for_each(|(column, cell)| writeln!(formatter, "{column} is text, not numbers: it holds {cell}"))
    }
}

/// Sorts points into an index, in bounded memory. Until it has finished, any previous index there stays as it was.
///
/// # Errors
/// [`Error::Request`](quadrat_engine::Error::Request) if an option or an input is wrong, and others if a disk or a
/// store fails.
pub async fn build(options: Options) -> Result<Report> {
    let staging = Staging::open(&options.out)?;
    let (stage, options) = (staging.stage(), Arc::new(options));
    let (manifest, report) = workers::spawn(&workers::BUILDS, write_files(options, stage)).await?;
    staging.publish(&manifest).await?;
    Ok(report)
}

async fn write_files(options: Arc<Options>, stage: Stage) -> Result<(Manifest, Report)> {
    let meter = Meter { progress: options.progress.clone(), ..Meter::default() };
    let inputs = Arc::new(Inputs::open(&options, &stage, meter.clone()).await?);
    let preparer = Arc::new(Preparer::new(&inputs, &options)?);
    let sorted = sort::sorted(&inputs, &preparer, options.columns.is_some(), &stage.folder)?;
    let tell = |written: u64| meter.tell_written(written as f64 / (preparer.report().kept + 1) as f64);
    let (rows, digest) = writer::write(sorted, &preparer.roles, &stage, Contents::Points, tell).await?;

    let strays = inputs.files.iter().flat_map(|file| file.survey.strays.iter().cloned());
    let strays = strays.filter(|(name, _)| preparer.schema.index_of(name).is_ok()).collect();
    let report = Report { written: rows.iter().map(|part| part.rows).sum(), strays, ..preparer.report() };
    let overviews = digest.overviews.write(report.written, &stage).await?;
    meter.tell(1.0);
    let (build, roles, columns, summary) = (stage.build, preparer.roles.clone(), digest.columns, digest.summary);
    Ok((Manifest { format: FORMAT, build, roles, columns, summary, rows, overviews }, report))
}

/// Turns bytes read and rows written into progress.
#[derive(Clone, Default)]
struct Meter {
    progress: Option<Progress>,
    read: Arc<AtomicU64>,
    expected: Arc<AtomicU64>,
}

impl Meter {
    fn tell(&self, share: f64) {
        self.progress.iter().for_each(|progress| progress(share));
    }

    fn tell_written(&self, share: f64) {
        self.tell(READING_SHARE + (1.0 - READING_SHARE) * share);
    }

    fn tell_read(&self) {
        let [read, expected] = [&self.read, &self.expected].map(|bytes| bytes.load(Ordering::Relaxed) as f64);
        self.tell(READING_SHARE * (read / expected).min(1.0));
    }
}
