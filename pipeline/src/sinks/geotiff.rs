//! `std::geotiff`.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::logical_expr::{lit, when};
use futures::executor::block_on_stream;
use itertools::Itertools;
use quadrat_engine::output::OutputFile;
use quadrat_engine::{Error, Result};
use quadrat_formats::{GdalType, GeoTiff};
use quadrat_raster::cpu;
use serde_json::Value;

use super::tiles::{SIDE, Tile, Tiles};
use super::{Batches, Sink, named_columns};
use crate::Monitor;
use crate::columns::{Column, Origin};
use crate::expression::{Term, type_name};
use crate::lattice::{Lattice, Sheet};
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::monitor::counted;
use crate::plan::Plan;
use crate::rasters::{RasterFile, locate};
use crate::workload::{Compress, Dtype, Geotiff, Reduce};

/// GDAL holds the offset of every tile in memory.
const MAX_TILES: i64 = 1 << 24;
/// A row of tiles is complete all at once. Storing a few with each batch keeps the other sinks from waiting.
const TILES_AT_ONCE: usize = 2;

struct Image {
    label: Arc<str>,
    sheet: Sheet,
    lag: Option<i64>,
    bands: Vec<String>,
    dtype: Dtype,
    nodata: f64,
    compress: Compress,
    reduce: Option<Reduce>,
    monitor: Arc<Monitor>,
}

pub async fn compile(plan: &mut Plan, arguments: &Geotiff) -> Checked<Sink> {
    let (dtype, reduce) = (arguments.dtype.unwrap_or(Dtype::Float64), arguments.reduce);
    let nodata = nodata(arguments.nodata.as_ref(), dtype).within("nodata")?;
    let columns = match &arguments.columns {
        Some(names) => named_columns(plan, names)?,
        None => default_columns(plan)?,
    };
    let band = |(name, term): (String, Term)| match term.kind {
        DataType::Int64 | DataType::Float64 | DataType::Null => Ok((name, term.widened(&DataType::Float64))),
        _ if reduce == Some(Reduce::Count) => Ok((
            name,
            Term {
                expr: when(term.expr.is_not_null(), lit(1.0)).end().map_err(Mistake::new)?,
                kind: DataType::Float64,
            },
        )),
        _ => mistake!("columns" => "a band holds numbers, and `{name}` is {}", type_name(&term.kind)),
    };
    let columns: Vec<_> = columns.into_iter().map(band).try_collect()?;
    let Lattice { sheet, row, col, lag } = lattice(plan, arguments).await?;
    if (sheet.width() / SIDE + 1) * (sheet.height() / SIDE + 1) * columns.len() as i64 > MAX_TILES {
        mistake!("a GeoTIFF of {} by {} cells is over the limit of {MAX_TILES} tiles", sheet.width(), sheet.height());
    }
    let image = Image {
        label: plan.label.clone(),
        sheet,
        lag,
        bands: columns.iter().map(|(name, _)| name.clone()).collect(),
        dtype,
        nodata,
        compress: arguments.compress.unwrap_or(Compress::Deflate),
        reduce,
        monitor: Arc::clone(&plan.monitor),
    };
    let write = move |batches, out: &mut OutputFile| {
        image.write(
            batches,
            out.temporary_path().ok_or_else(|| Error::Other("a GeoTIFF needs an ordinary file".into()))?,
        )
    };
    Sink::new(plan, &arguments.output_file, columns, vec![(String::new(), row), (String::new(), col)], Box::new(write))
}

/// What the steps computed, or else what the domain read.
fn default_columns(plan: &Plan) -> Checked<Vec<(String, Term)>> {
    let from = |columns: &[Column], origin| {
        let numeric = columns.iter().filter(|column| column.origin == origin && column.term.kind.is_numeric());
        Some(numeric.map(|column| (column.name.clone(), column.term.clone())).collect_vec())
            .filter(|found| !found.is_empty())
    };
    let (visible, hidden) = (&plan.columns.visible, &plan.columns.hidden);
    match from(visible, Origin::Step).or_else(|| from(visible, Origin::Band)).or_else(|| from(hidden, Origin::Band)) {
        Some(columns) => Ok(columns),
        None => mistake!("no step makes a numeric column and the domain has no bands, so name the bands in `columns`"),
    }
}

async fn lattice(plan: &mut Plan, arguments: &Geotiff) -> Checked<Lattice> {
    let sheet = match (&arguments.like, arguments.bbox, arguments.resolution, &plan.lattice) {
        (None, None, None, Some(own)) => return Ok(own.clone()),
        (Some(address), None, None, _) => RasterFile::open(plan, address).await.within("like")?.sheet,
        (None, Some(bbox), Some(resolution), _) => Sheet::of_box(bbox, resolution, 0.5)?,
        (None, None, None, None) => {
            plan.columns.need("lat").and(plan.columns.need("lon"))?;
            mistake!("the stream is not a grid here, so give `like: other.tif`, or `bbox` and `resolution`")
        }
        _ => mistake!("give either `like`, or both `bbox` and `resolution`"),
    };
    locate(plan, sheet)
}

fn nodata(written: Option<&Value>, dtype: Dtype) -> Checked<f64> {
    let number = match written {
        None if dtype.is_whole() => mistake!("an integer `dtype` needs `nodata`"),
        None => Some(f64::NAN),
        // YAML's `.nan` and `-.inf` arrive as text.
        Some(Value::String(text)) => text.replace(".nan", "nan").replace(".inf", "inf").parse().ok(),
        Some(other) => other.as_f64(),
    };
    match number.and_then(|number| Some((number, dtype.fit(number)?))) {
        Some((number, stored)) if !dtype.is_whole() || number == stored => Ok(stored),
        _ => mistake!("`nodata` must be a number that {dtype} holds, not {}", written.unwrap_or_default()),
    }
}

impl Dtype {
    fn is_whole(self) -> bool {
        !matches!(self, Self::Float32 | Self::Float64)
    }

    /// The value as this type stores it, if it can.
    #[inline]
    fn fit(self, value: f64) -> Option<f64> {
        let within =
            |least: i32, most: u32| Some(value.round()).filter(|whole| (least.into()..=most.into()).contains(whole));
        match self {
            Self::Uint8 => within(0, u8::MAX.into()),
            Self::Int8 => within(i8::MIN.into(), i8::MAX as u32),
            Self::Uint16 => within(0, u16::MAX.into()),
            Self::Int16 => within(i16::MIN.into(), i16::MAX as u32),
            Self::Uint32 => within(0, u32::MAX),
            Self::Int32 => within(i32::MIN, i32::MAX as u32),
            Self::Float32 => Some(f64::from(value as f32)).filter(|single| single.is_finite() == value.is_finite()),
            Self::Float64 => Some(value),
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Image {
    fn write(&self, batches: Batches, path: &Path) -> Result<()> {
        match self.dtype {
            Dtype::Uint8 => self.write_as(batches, path, |value| value as u8),
            Dtype::Int8 => self.write_as(batches, path, |value| (value as i8).cast_unsigned()),
            Dtype::Uint16 => self.write_as(batches, path, |value| value as u16),
            Dtype::Int16 => self.write_as(batches, path, |value| value as i16),
            Dtype::Uint32 => self.write_as(batches, path, |value| value as u32),
            Dtype::Int32 => self.write_as(batches, path, |value| value as i32),
            Dtype::Float32 => self.write_as(batches, path, |value| value as f32),
            Dtype::Float64 => self.write_as(batches, path, |value| value),
        }
    }

    fn write_as<T: GdalType + Copy>(&self, batches: Batches, path: &Path, narrow: impl Fn(f64) -> T) -> Result<()> {
        let (frame, height) = (&self.sheet.frame, self.sheet.height());
        let mut geotransform = frame.grid.geotransform();
        if self.sheet.is_rect {
            (geotransform[3], geotransform[5]) = (frame.grid.y.coordinate(height as f64), -geotransform[5]);
        }
        let compress = format!("COMPRESS={:?}", self.compress).to_uppercase();
        let threads = format!("NUM_THREADS={}", cpu::threads());
        // The lightest levels: harder ones take several times as long, and gain little on computed values.
        let mut options = vec![
            "TILED=YES",
            "INTERLEAVE=BAND",
            "PHOTOMETRIC=MINISBLACK",
            "BIGTIFF=IF_SAFER",
            "ZLEVEL=1",
            "ZSTD_LEVEL=1",
        ];
        options.extend(
            [&*compress, &*threads]
                .into_iter()
                .chain(matches!(self.dtype, Dtype::Int8).then_some("PIXELTYPE=SIGNEDBYTE")),
        );
        let (size, crs) = ((self.sheet.width() as usize, height as usize), Some(frame.crs.clone().unwrap_or_default()));
        let header =
            GeoTiff { size, bands: self.bands.len(), geotransform, crs, nodata: Some(self.nodata), options: &options };
        let io = |error: quadrat_formats::WriteError| Error::Output(error.into());
        let mut file = header.create::<T>(path).map_err(io)?;
        self.bands.iter().zip(1..).try_for_each(|(name, band)| file.describe(band, name)).map_err(io)?;

        let mut store = |tile: Result<Tile>| {
            let tile = tile.and_then(|tile| {
                if self.monitor.is_stopped() { Err(Error::Other("the run has stopped".into())) } else { Ok(tile) }
            })?;
            for (band, name) in self.bands.iter().enumerate() {
                let values = tile.paint(band, self.reduce).map_err(|cell| self.shared_cell(cell))?;
                if let Some(value) = values.iter().find(|value| !value.is_nan() && self.dtype.fit(**value).is_none()) {
                    return Err(Error::Other(format!("the value {value} of `{name}` does not fit {}", self.dtype)));
                }
                let stored = |value: f64| {
                    narrow(if value.is_nan() { self.nodata } else { self.dtype.fit(value).unwrap_or(value) })
                };
                file.write_tile(band + 1, tile.across_and_down(), values.into_iter().map(stored).collect())
                    .map_err(io)?;
            }
            Ok(())
        };
        let (mut tiles, mut furthest, mut outside) = (Tiles::new(self.bands.len(), path), 0, 0);
        for batch in block_on_stream(batches) {
            let batch = batch?;
            let (bands, place) = batch.columns().split_at(self.bands.len());
            let (rows, cols) = (place[0].as_primitive::<Int64Type>(), place[1].as_primitive::<Int64Type>());
            let cells = rows.iter().zip(cols).map(|(row, col)| Some((self.file_row(row?), col?)));
            tiles.add(cells, &bands.iter().map(AsArray::as_primitive::<Float64Type>).collect_vec())?;
            outside += place[0].null_count() as u64;
            if let Some(lag) = self.lag {
                furthest = rows.values().last().map_or(furthest, |&last| last.max(furthest));
                let done = (furthest - lag).max(0);
                let complete = tiles.take_rows(if self.sheet.is_rect { height - done..i64::MAX } else { 0..done });
                complete.take(TILES_AT_ONCE).try_for_each(&mut store)?;
            }
        }
        tiles.take_rows(0..i64::MAX).try_for_each(&mut store)?;
        if outside > 0 {
            tracing::warn!("{}: left out {} outside the grid", self.label, counted(outside, "row"));
        }
        file.finish().map_err(io)
    }

    /// A rect's rows count from the south, and a file's from the north. The mapping is its own inverse.
    fn file_row(&self, row: i64) -> i64 {
        if self.sheet.is_rect { self.sheet.height() - 1 - row } else { row }
    }

    fn shared_cell(&self, (row, col): (i64, i64)) -> Error {
        Error::Other(format!(
            "several rows share the cell at row {}, col {col}; set `reduce` to first, last, min, max, sum, mean or count",
            self.file_row(row)
        ))
    }
}
