//! `std::vector`: a row for each feature, read by the same code as `--features`.
//!
//! A field's type, and any bad geometry, must be known before the first row. So the file is read when it is opened, and
//! each feature's point and attributes wait on disk.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{Array, Float64Array, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::DataType;
use futures::StreamExt;
use geo_types::Coord;
use itertools::Itertools;
use quadrat_engine::text::suggestion;
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Error, Result};
use quadrat_formats::Gdal;
use quadrat_raster::crs::{Crs, Projector, Transform};
use quadrat_raster::features::{Features, position_of};
use quadrat_raster::store::without_secrets;
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;

use super::records::{Chunk, Field, Records, check_degrees, id_field};
use super::surface::point_on_surface;
use crate::expression::common_type;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rasters::no_crs;
use crate::rows::{BATCH_ROWS, array, ranges};
use crate::spool::Spool;
use crate::widening::widened_type;
use crate::workload::Vector;

/// Geometries are held for this many features at a time.
const BATCH_FEATURES: usize = 4096;
/// What the coordinates are called among the fields. No attribute has these names.
const POINT_FIELDS: [&str; 2] = ["\0lat", "\0lon"];

pub async fn open(plan: &mut Plan, domain: &Vector) -> Checked<Records> {
    let file = VectorFile { address: &domain.input_file, layer: None, crs: None, formats: Some(&Gdal) };
    let key = domain.unit_id_key.as_deref();
    let mut stored = StoredRows::new(without_secrets(file.address))?;
    for layer in layers(&file, domain.layer.as_deref())? {
        stored.read_layer(VectorFile { layer: layer.as_deref(), ..file }, key).await.within("input_file")?;
    }
    plan.inputs.push(domain.input_file.clone());
    if stored.lacks_crs && !file.implies_wgs84() {
        plan.warnings.push(no_crs(&stored.shown));
    }

    let StoredRows { spool, batch_lens, mut fields, .. } = stored;
    let id = id_field(key, &fields.iter().map(|field| &field.name).collect_vec()).within("unit_id_key")?;
    let point = [fields.len(), fields.len() + 1];
    fields.extend(POINT_FIELDS.map(|name| Field { name: name.into(), kind: DataType::Float64 }));
    let (count, shared) = (batch_lens.iter().sum(), Arc::new((spool, fields.clone())));
    let chunks = batch_lens.into_iter().enumerate().map(move |(index, len)| {
        let shared = Arc::clone(&shared);
        Chunk::new(len, move || {
            let (spool, fields) = &*shared;
            let batch = spool.read(index)?;
            let values = |field: &Field| batch.column_by_name(&field.name).cloned();
            Ok(fields.iter().map(|field| values(field).unwrap_or_else(|| new_null_array(&field.kind, len))).collect())
        })
    });
    Ok(Records { fields, point, id, count: Some(count), start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}

/// The layer that is wanted, or else all. A format that has no layers has one with no name.
fn layers(file: &VectorFile, wanted: Option<&str>) -> Checked<Vec<Option<String>>> {
    let layers = file.layers().within("input_file")?;
    let Some(wanted) = wanted else { return Ok(layers) };
    // As GDAL has it, the one layer of a GeoJSON, CSV or Parquet file is named after the file.
    if layers == [None] && Path::new(file.address).file_stem() == Some(OsStr::new(wanted)) {
        return Ok(layers);
    }
    let known = layers.into_iter().flatten().collect_vec();
    let Some(index) = position_of(wanted, &known) else {
        let listed = if known.is_empty() { "none".into() } else { known.join(", ") };
        mistake!("layer" => "there is no layer `{wanted}` (there are: {listed}){}", suggestion(wanted, known));
    };
    Ok(vec![Some(known[index].clone())])
}

/// The features that have been read, as points and attributes.
struct StoredRows {
    /// The file's address, without credentials.
    shown: String,
    spool: Spool,
    batch_lens: Vec<usize>,
    /// The attributes of all the layers, each in a type that holds all its values.
    fields: Vec<Field>,
    lacks_crs: bool,
    /// The CRS of the latest features, and the way from it to WGS84.
    projection: (Crs, Option<Arc<dyn Transform>>),
}

impl StoredRows {
    fn new(shown: String) -> Result<Self> {
        let (spool, projection) = (Spool::new()?, (Crs::Wgs84, None));
        Ok(Self { shown, spool, batch_lens: Vec::new(), fields: Vec::new(), lacks_crs: false, projection })
    }

    async fn read_layer(&mut self, file: VectorFile<'_>, key: Option<&str>) -> Result<()> {
        // Only the formats that GDAL reads have named layers, and only it can hand features over in batches.
        if file.layer.is_none() {
            let mut features = file.read(None).await?;
            if let Some(key) = key_beside(&features.names, key) {
                features.columns.extend(file.read(Some(&[key])).await?.columns);
            }
            return self.add(features, key);
        }
        let pick = |names: &[String]| names.iter().cloned().chain(key_beside(names, key)).collect();
        let add = |features| self.add(features, key).map_or_else(ControlFlow::Break, ControlFlow::Continue);
        match Gdal.read_features_in_batches(file.address, file.layer, pick, BATCH_FEATURES, add) {
            Ok(flow) => flow.break_value().map_or(Ok(()), Err),
            Err(cause) => Err(Error::Request(format!("{}: {cause}", self.shown))),
        }
    }

    /// The features have a column for each of their names, and then one for [`key_beside`] those.
    fn add(&mut self, Features { zones, columns, names, crs }: Features, key: Option<&str>) -> Result<()> {
        let points = self.points(zones, crs)?;
        let lat = array(Float64Array::from_iter(points.iter().map(|point| point.map(|at| at.y))));
        let lon = array(Float64Array::from_iter(points.iter().map(|point| point.map(|at| at.x))));
        let mut stored = Vec::from_iter(POINT_FIELDS.map(String::from).into_iter().zip([lat, lon]));
        for (name, values) in names.iter().cloned().chain(key_beside(&names, key)).zip(columns) {
            let Some(values) = values else { continue };
            // A reader types a field by its values, so one that is always null says nothing of its type.
            let has_values = values.logical_null_count() < values.len();
            self.unite(&name, if has_values { widened_type(values.data_type()) } else { DataType::Null });
            stored.extend(has_values.then_some((name, values)));
        }
        let batch = RecordBatch::try_from_iter(stored)?;
        for rows in ranges(batch.num_rows(), BATCH_ROWS) {
            self.spool.push(&batch.slice(rows.start, rows.len()))?;
            self.batch_lens.push(rows.len());
        }
        Ok(())
    }

    /// Adds a field, or makes its type hold this one too.
    fn unite(&mut self, name: &str, kind: DataType) {
        match self.fields.iter_mut().find(|field| field.name == name) {
            Some(field) => field.kind = common_type(&field.kind, &kind).unwrap_or(DataType::Utf8),
            None => self.fields.push(Field { name: name.into(), kind }),
        }
    }

    /// Each feature's point in WGS84, if it has a geometry.
    fn points(&mut self, zones: Vec<Result<Zone, ZoneError>>, crs: Option<Crs>) -> Result<Vec<Option<Coord>>> {
        self.lacks_crs |= crs.is_none();
        let crs = crs.unwrap_or_default();
        if crs != self.projection.0 {
            self.projection = (crs.clone(), Gdal.transform(&crs, &Crs::Wgs84)?);
        }
        let first_position: usize = self.batch_lens.iter().sum();
        let at_fault = |index: usize, cause: &dyn Display| {
            Error::Request(format!("{}: feature {}: {cause}", self.shown, first_position + index))
        };

        let found: Vec<_> = zones.into_par_iter().with_min_len(16).map(point_on_surface).collect();
        let mut points = Vec::with_capacity(found.len());
        for (index, point) in found.into_iter().enumerate() {
            points.push(point.map_err(|cause| at_fault(index, &cause))?);
        }
        if let Some(transform) = &self.projection.1 {
            let mut placed = points.iter().flatten().copied().collect_vec();
            placed.par_chunks_mut(BATCH_FEATURES / 4).for_each(|points| transform.apply(points));
            points.iter_mut().flatten().zip(placed).for_each(|(point, placed)| *point = placed);
        }
        for (index, point) in points.iter().enumerate() {
            match point {
                Some(at) if !(at.x + at.y).is_finite() => return Err(at_fault(index, &"it has no place in WGS84")),
                Some(at) => check_degrees(at.y, at.x).map_err(|cause| at_fault(index, &cause))?,
                None => {}
            }
        }
        Ok(points)
    }
}

/// The id's key, if it is no attribute. A GeoPackage's `fid` and a GeoJSON feature's `id` are read only on request.
fn key_beside(names: &[String], key: Option<&str>) -> Option<String> {
    key.filter(|key| position_of(key, names).is_none()).map(String::from)
}
