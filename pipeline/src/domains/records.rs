//! What the domains that are not grids share: typed fields, of which two or three give each row its place.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use datafusion::arrow::compute::{CastOptions, and, cast_with_options, is_not_null};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use quadrat_engine::output::Cells;
use quadrat_engine::text::suggestion;
use quadrat_engine::{Error, Result, refuse};
use quadrat_raster::features::position_of;

use crate::columns::{Origin, PLACE};
use crate::expression::list_of;
use crate::lattice::set_place;
use crate::mistake::{Checked, mistake};
use crate::plan::Plan;
use crate::rows::{Rows, array, pending};

/// A number of rows, and the work that gives each field's values for them.
pub type Chunk = (usize, Box<dyn FnOnce() -> Result<Vec<ArrayRef>> + Send>);

pub fn chunk_of(columns: Result<Vec<ArrayRef>>) -> Chunk {
    (columns.as_ref().ok().and_then(|columns| columns.first()).map_or(0, Array::len), Box::new(|| columns))
}

/// An open source of rows.
pub struct Records {
    pub fields: Vec<(String, DataType)>,
    /// Which fields are the latitude and the longitude.
    pub point: [usize; 2],
    /// Which is the id, if it is not the row's position.
    pub id: Option<usize>,
    pub count: Option<usize>,
    pub start: Box<dyn FnOnce() -> BoxStream<'static, Chunk> + Send>,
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
        let Self { fields, point, id, count, start } = self;
        if let Some(name) = fields.iter().map(|(name, _)| name).duplicates().next() {
            mistake!("two fields are named `{name}`");
        }
        let kind = |(index, (_, kind)): (usize, &(String, DataType))| {
            if point.contains(&index) { DataType::Float64 } else { widened_type(kind) }
        };
        let kinds: Arc<[_]> = fields.iter().enumerate().map(kind).collect();
        let (slots, terms): (Vec<_>, Vec<_>) = kinds.iter().map(|kind| plan.slot(kind.clone())).unzip();
        let (position_slot, position) = plan.slot(DataType::Int64);
        let (monitor, [lat, lon]) = (Arc::clone(&plan.monitor), point.map(|index| slots[index]));
        plan.source(move |live| {
            let wanted: Arc<[_]> = slots.into_iter().enumerate().filter(|(_, slot)| live.contains(slot)).collect();
            let mut next = 0;
            let batch = move |(len, read): Chunk| {
                let (kinds, wanted, positions) = (Arc::clone(&kinds), Arc::clone(&wanted), next..next + len);
                next += len;
                pending(move || {
                    let (columns, mut rows) = (read()?, Rows::at(&positions));
                    for &(index, slot) in wanted.iter() {
                        rows.set(slot, widen(&columns[index], &kinds[index])?);
                    }
                    rows.set(position_slot, array(Int64Array::from_iter_values(positions.map(|at| at as i64))));
                    Ok(rows)
                })
            };
            start().map(batch).boxed()
        });
        plan.each_batch(vec![lat, lon], Vec::new(), move |rows| {
            let (lat, lon) = (rows.get(lat)?, rows.get(lon)?);
            let points = lat.as_primitive::<Float64Type>().iter().zip(lon.as_primitive::<Float64Type>());
            points.filter_map(|(lat, lon)| lat.zip(lon)).try_for_each(|(lat, lon)| check_degrees(lat, lon))?;
            let placed = rows.filter(&and(&is_not_null(lat)?, &is_not_null(lon)?)?)?;
            monitor.skipped.fetch_add((rows.len - placed.len) as u64, Relaxed);
            *rows = placed;
            Ok(())
        });
        super::count_rows(plan, count, limit);

        set_place(
            plan,
            [id.map_or(position, |id| terms[id].clone()), terms[point[0]].clone(), terms[point[1]].clone()],
        )?;
        for (index, ((name, _), term)) in fields.iter().zip(terms).enumerate() {
            let mut own = name.clone();
            while PLACE.contains(&own.as_str()) || (own != *name && fields.iter().any(|(other, _)| *other == own)) {
                own.insert_str(0, "src_");
            }
            if !(point.contains(&index) || id == Some(index)) {
                plan.columns.set(&own, term, Origin::Other);
            } else if own == *name && !name.starts_with('\0') {
                plan.columns.set_hidden(name, term);
            }
        }
        Ok(())
    }
}

/// The type of expressions that holds a source's values. What they have no type for, such as a date, is text.
pub fn widened_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Null | DataType::Boolean => kind.clone(),
        DataType::Decimal128(_, 0) => DataType::Int64,
        whole if whole.is_integer() => DataType::Int64,
        real if real.is_numeric() => DataType::Float64,
        DataType::Dictionary(_, values) => widened_type(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
            if !item.data_type().is_nested() =>
        {
            list_of(widened_type(item.data_type()))
        }
        DataType::List(item) if matches!(item.data_type(), DataType::List(_)) => {
            list_of(widened_type(item.data_type()))
        }
        _ => DataType::Utf8,
    }
}

/// Values as the type that [`widened_type`] gave. NaN becomes null, as it does in a raster.
pub fn widen(values: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    if *kind == DataType::Utf8 && !values.data_type().is_string() {
        let cells = Cells::of(values)?;
        return Ok(array(StringArray::from_iter((0..values.len()).map(|row| cells.get(row).to_text()))));
    }
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let values = cast_with_options(values, kind, &exact).map_err(|error| Error::Other(error.to_string()))?;
    Ok(match values.as_primitive_opt::<Float64Type>() {
        Some(reals) if reals.values().iter().any(|real| real.is_nan()) => {
            array(reals.unary_opt::<_, Float64Type>(|real| (!real.is_nan()).then_some(real)))
        }
        _ => values,
    })
}
