//! `std::vector`: a row for each feature, read by the same code as `--features`.

use std::ffi::OsStr;
use std::path::Path;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use futures::StreamExt;
use geo_types::Coord;
use itertools::Itertools;
use quadrat_engine::text::suggestion;
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Error, Result};
use quadrat_formats::Gdal;
use quadrat_raster::crs::{Crs, Projector};
use quadrat_raster::features::{Features, position_of};
use quadrat_raster::store::without_secrets;
use rayon::prelude::*;

use super::records::{Records, check_degrees, chunk_of, id_field, widen, widened_type};
use super::surface::point_on_surface;
use crate::expression::common_type;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rasters::no_crs;
use crate::rows::{BATCH_ROWS, array, ranges};
use crate::workload::Vector;

struct Layer {
    points: Vec<Option<Coord>>,
    fields: Vec<(String, ArrayRef)>,
}

pub async fn open(plan: &mut Plan, domain: &Vector) -> Checked<Records> {
    let file = VectorFile { address: &domain.input_file, layer: None, crs: None, formats: Some(&Gdal) };
    let (key, mut layers) = (domain.unit_id_key.as_deref(), Vec::new());
    let mut names = file.layers().within("input_file")?;
    // As GDAL has it, the one layer of a GeoJSON, CSV or Parquet file is named after the file.
    let stem = Path::new(&domain.input_file).file_stem().and_then(OsStr::to_str);
    if let Some(wanted) = domain.layer.as_deref().filter(|wanted| names != [None] || stem != Some(wanted)) {
        let known = names.iter().flatten().collect_vec();
        let Some(index) = position_of(wanted, &known) else {
            let listed = if known.is_empty() { "none".into() } else { known.iter().join(", ") };
            mistake!("layer" => "there is no layer `{wanted}` (there are: {listed}){}", suggestion(wanted, known));
        };
        names = vec![names.swap_remove(index)];
    }
    for name in &names {
        layers.push(Layer::read(plan, VectorFile { layer: name.as_deref(), ..file }, key).await.within("input_file")?);
    }
    plan.inputs.push(domain.input_file.clone());

    let mut names = layers.iter().flat_map(|layer| &layer.fields).map(|(name, _)| name.clone()).unique().collect_vec();
    let id = id_field(key, &names).within("unit_id_key")?;
    let mut columns: Vec<_> = names.iter().map(|name| united(&layers, name)).try_collect()?;
    let points = || layers.iter().flat_map(|layer| &layer.points);
    let (point, count) = ([names.len(), names.len() + 1], points().count());
    columns.push(array(Float64Array::from_iter(points().map(|point| point.map(|at| at.y)))));
    columns.push(array(Float64Array::from_iter(points().map(|point| point.map(|at| at.x)))));
    // No field has these names, and none is made from them.
    names.extend(["\0lat", "\0lon"].map(String::from));
    let fields = names.into_iter().zip(columns.iter().map(|column| column.data_type().clone())).collect();
    let chunks = ranges(count, BATCH_ROWS)
        .map(move |rows| chunk_of(Ok(columns.iter().map(|column| column.slice(rows.start, rows.len())).collect())));
    Ok(Records { fields, point, id, count: Some(count), start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}

impl Layer {
    async fn read(plan: &mut Plan, file: VectorFile<'_>, key: Option<&str>) -> Result<Self> {
        let (Features { zones, columns, names, crs }, shown) = (file.read(None).await?, without_secrets(file.address));
        let mut fields =
            names.iter().zip(columns).filter_map(|(name, column)| Some((name.clone(), column?))).collect_vec();
        // A GeoPackage's `fid` and a GeoJSON feature's `id` are read only on request.
        if let Some(key) = key.filter(|key| position_of(key, &names).is_none()) {
            fields.extend(
                file.read(Some(&[key.into()])).await?.columns.into_iter().flatten().map(|ids| (key.into(), ids)),
            );
        }
        plan.warnings.extend((crs.is_none() && !file.implies_wgs84()).then(|| no_crs(&shown)));

        let at_fault = |position: usize, cause: &dyn std::fmt::Display| {
            Error::Request(format!("{shown}: feature {position}: {cause}"))
        };
        let found: Vec<_> = zones.into_par_iter().map(point_on_surface).collect();
        let mut points: Vec<_> = found
            .into_iter()
            .enumerate()
            .map(|(at, point)| point.map_err(|cause| at_fault(at, &cause)))
            .try_collect()?;
        if let Some(transform) = Gdal.transform(&crs.unwrap_or_default(), &Crs::Wgs84)? {
            let mut placed = points.iter().flatten().copied().collect_vec();
            placed.par_chunks_mut(BATCH_ROWS).for_each(|points| transform.apply(points));
            points.iter_mut().flatten().zip(placed).for_each(|(point, placed)| *point = placed);
        }
        for (position, point) in points.iter().enumerate() {
            match point {
                Some(at) if !(at.x + at.y).is_finite() => return Err(at_fault(position, &"it has no place in WGS84")),
                Some(at) => check_degrees(at.y, at.x).map_err(|cause| at_fault(position, &cause))?,
                None => {}
            }
        }
        Ok(Self { points, fields })
    }
}

/// One field of all the layers, in a type that holds the values of each.
fn united(layers: &[Layer], name: &str) -> Result<ArrayRef> {
    // A reader types a field by its values, so one that is always null says nothing of its type.
    let values_in = |layer: &'_ Layer| {
        layer
            .fields
            .iter()
            .find(|(own, values)| own == name && values.null_count() < values.len())
            .map(|(_, values)| values.clone())
    };
    let mut kinds = layers.iter().filter_map(values_in).map(|values| widened_type(values.data_type()));
    let kind = kinds.try_fold(DataType::Null, |a, b| common_type(&a, &b)).unwrap_or(DataType::Utf8);
    let part =
        |layer| values_in(layer).map_or(Ok(new_null_array(&kind, layer.points.len())), |values| widen(&values, &kind));
    let parts: Vec<_> = layers.iter().map(part).try_collect()?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
}
