//! `std::geotiff`: which bands it has, and on which grid.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{lit, when};
use itertools::Itertools;
use quadrat_engine::Error;
use quadrat_engine::output::OutputFile;

use super::dtype::nodata;
use super::image::Image;
use super::tiles::SIDE;
use super::{Sink, named_columns};
use crate::columns::{Column, Origin};
use crate::expression::{Term, type_name};
use crate::lattice::{Lattice, Sheet};
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::rasters::{RasterFile, locate};
use crate::workload::{Compress, Dtype, Geotiff, Reduce};

/// GDAL holds the offset of every tile in memory.
const MAX_TILES: i64 = 1 << 24;

pub async fn compile(plan: &mut Plan, arguments: &Geotiff) -> Checked<Sink> {
    let (dtype, reduce) = (arguments.dtype.unwrap_or(Dtype::Float64), arguments.reduce);
    let nodata = nodata(arguments.nodata.as_ref(), dtype).within("nodata")?;
    let columns = match &arguments.columns {
        Some(names) => named_columns(plan, names)?,
        None => default_columns(plan)?,
    };
    let columns: Vec<_> = columns.into_iter().map(|(name, term)| band(name, term, reduce)).try_collect()?;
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
        let path = out.temporary_path().ok_or_else(|| Error::Other("a GeoTIFF needs an ordinary file".into()))?;
        image.write(batches, path)
    };
    Sink::new(plan, &arguments.output_file, columns, vec![(String::new(), row), (String::new(), col)], Box::new(write))
}

/// A column as floats. One of any type can be counted.
fn band(name: String, term: Term, reduce: Option<Reduce>) -> Checked<(String, Term)> {
    match term.kind {
        DataType::Int64 | DataType::Float64 | DataType::Null => Ok((name, term.widened(&DataType::Float64))),
        _ if reduce == Some(Reduce::Count) => {
            let expr = when(term.expr.is_not_null(), lit(1.0)).end().map_err(Mistake::new)?;
            Ok((name, Term { expr, kind: DataType::Float64 }))
        }
        _ => mistake!("columns" => "a band holds numbers, and `{name}` is {}", type_name(&term.kind)),
    }
}

/// What the steps computed, or else what the domain read.
fn default_columns(plan: &Plan) -> Checked<Vec<(String, Term)>> {
    let from = |columns: &[Column], origin| {
        let numeric = columns.iter().filter(|column| column.origin == origin && column.term.kind.is_numeric());
        let found = numeric.map(|column| (column.name.clone(), column.term.clone())).collect_vec();
        (!found.is_empty()).then_some(found)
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
