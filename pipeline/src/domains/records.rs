//! What the domains that are not grids share: typed fields, of which two or three give each row its place.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{and, is_not_null};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use quadrat_engine::text::suggestion;
use quadrat_engine::{Result, refuse};
use quadrat_raster::features::position_of;

use crate::columns::{Origin, PLACE};
use crate::mistake::{Checked, mistake};
use crate::plan::Plan;
use crate::rows::{Batches, Rows, Slot, array, pending};
use crate::widening::{widen, widened_type};

/// An open source of rows.
pub struct Records {
    pub fields: Vec<Field>,
    /// Which fields are the latitude and the longitude.
    pub point: [usize; 2],
    /// Which is the id, if it is not the row's position.
    pub id: Option<usize>,
    pub count: Option<usize>,
    pub start: Box<dyn FnOnce() -> BoxStream<'static, Chunk> + Send>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: DataType,
}

impl Field {
    pub fn all_of(schema: &Schema) -> Vec<Self> {
        let own = |field: &FieldRef| Self { name: field.name().clone(), kind: field.data_type().clone() };
        schema.fields().iter().map(own).collect()
    }
}

/// Some rows, and the work that gives each field's values for them.
pub struct Chunk {
    len: usize,
    read: Box<dyn FnOnce() -> Result<Vec<ArrayRef>> + Send>,
}

impl Chunk {
    pub fn new(len: usize, read: impl FnOnce() -> Result<Vec<ArrayRef>> + Send + 'static) -> Self {
        Self { len, read: Box::new(read) }
    }

    pub fn ready(batch: Result<RecordBatch>) -> Self {
        Self::new(batch.as_ref().map_or(0, RecordBatch::num_rows), || Ok(batch?.columns().to_vec()))
    }
}

/// The field that a key names.
pub fn field_named<S: AsRef<str>>(key: &str, names: &[S]) -> Checked<usize> {
    match position_of(key, names) {
        Some(index) => Ok(index),
        None => {
            let known = names.iter().take(40).map(AsRef::as_ref).join(", ");
            mistake!("there is no field `{key}` (there are: {known}){}", suggestion(key, names))
        }
    }
}

/// The field that `unit_id_key` names, or by default `ID`.
pub fn id_field<S: AsRef<str>>(key: Option<&str>, names: &[S]) -> Checked<Option<usize>> {
    key.map_or(Ok(names.iter().position(|name| name.as_ref() == "ID")), |key| field_named(key, names).map(Some))
}

pub fn check_degrees(lat: f64, lon: f64) -> Result<()> {
    if lat.abs() > 90.0 + 1e-9 || lon.abs() > 360.0 {
        refuse!("latitude {lat} and longitude {lon} are not WGS84 degrees");
    }
    Ok(())
}

impl Records {
    pub fn add(self, plan: &mut Plan, limit: Option<usize>) -> Checked<()> {
        let Self { mut fields, point, id, count, start } = self;
        if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
            mistake!("two fields are named `{name}`");
        }
        for (index, field) in fields.iter_mut().enumerate() {
            field.kind = if point.contains(&index) { DataType::Float64 } else { widened_type(&field.kind) };
        }
        let (slots, terms): (Vec<_>, Vec<_>) = fields.iter().map(|field| plan.slot(field.kind.clone())).unzip();
        let (position_slot, position) = plan.slot(DataType::Int64);

        let targets = slots.iter().zip(&fields).map(|(slot, field)| (*slot, field.kind.clone())).collect_vec();
        plan.source(move |live| {
            let wanted = targets.into_iter().map(|target| live.contains(&target.0).then_some(target));
            batches_of(start(), wanted.collect(), position_slot)
        });
        skip_unplaced(plan, point.map(|index| slots[index]));
        super::count_rows(plan, count, limit);

        let [lat, lon] = point.map(|index| terms[index].clone());
        plan.set_place([id.map_or(position, |index| terms[index].clone()), lat, lon])?;
        for (index, (Field { name, .. }, term)) in fields.iter().zip(terms).enumerate() {
            let gives_place = point.contains(&index) || id == Some(index);
            if !gives_place {
                plan.columns.set(&column_name(name, &fields), term, Origin::Other);
            } else if !PLACE.contains(&name.as_str()) {
                plan.columns.set_hidden(name, term);
            }
        }
        Ok(())
    }
}

/// `targets` has the slot and type of each field that is read.
fn batches_of(
    chunks: BoxStream<'static, Chunk>,
    targets: Arc<[Option<(Slot, DataType)>]>,
    position_slot: Slot,
) -> Batches {
    let mut next_position = 0;
    let batch = move |Chunk { len, read }| {
        let (targets, positions) = (Arc::clone(&targets), next_position..next_position + len);
        next_position += len;
        pending(move || {
            let mut rows = Rows::at(&positions);
            for (values, target) in read()?.iter().zip(targets.iter()) {
                if let Some((slot, kind)) = target {
                    rows.set(*slot, widen(values, kind)?);
                }
            }
            rows.set(position_slot, array(Int64Array::from_iter_values(positions.map(|at| at as i64))));
            Ok(rows)
        })
    };
    chunks.map(batch).boxed()
}

/// Drops and counts the rows that lack a coordinate. One that is off the globe stops the run.
fn skip_unplaced(plan: &mut Plan, [lat, lon]: [Slot; 2]) {
    let monitor = Arc::clone(&plan.monitor);
    plan.each_batch(vec![lat, lon], Vec::new(), move |rows| {
        let (lat, lon) = (rows.get(lat)?, rows.get(lon)?);
        let points = lat.as_primitive::<Float64Type>().iter().zip(lon.as_primitive::<Float64Type>());
        points.filter_map(|(lat, lon)| lat.zip(lon)).try_for_each(|(lat, lon)| check_degrees(lat, lon))?;
        let placed = rows.filter(&and(&is_not_null(lat)?, &is_not_null(lon)?)?)?;
        monitor.skipped.fetch_add((rows.len - placed.len) as u64, Relaxed);
        *rows = placed;
        Ok(())
    });
}

/// A field called `id`, `lat` or `lon` becomes `src_id` and so on, with the prefix repeated until the name is free.
fn column_name(field_name: &str, fields: &[Field]) -> String {
    if !PLACE.contains(&field_name) {
        return field_name.into();
    }
    let mut name = format!("src_{field_name}");
    while fields.iter().any(|field| field.name == name) {
        name.insert_str(0, "src_");
    }
    name
}
