//! Decides which rows to keep, and gives each its place on the curve.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, UInt64Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;
use quadrat_engine::delimited::decimal;
use quadrat_engine::{Error, Result, refuse, text};

use super::input::{Inputs, USUAL_WEIGHT};
use super::{Options, Report};
use crate::count::truths_of;
use crate::geometry::curve;
use crate::store::manifest::{CELL, MERCATOR, OFF_MAP, Roles};
use crate::{Limits, Sql};

const STATUS: &str = "occurrencestatus";
const ISSUES: &str = "hasgeospatialissues";
/// The Morton code, which is the last column until the rows are written.
pub const KEY: &str = "_key";

pub struct Preparer {
    /// The columns to read.
    pub wanted: SchemaRef,
    /// The columns to sort: those that are kept, and the key.
    pub schema: SchemaRef,
    pub roles: Roles,
    condition: Option<Arc<dyn PhysicalExpr>>,
    keep_all: bool,
    report: Mutex<Report>,
}

impl Preparer {
    pub fn new(inputs: &Inputs, options: &Options) -> Result<Self> {
        let (mut all, mut roles) = (inputs.schema.fields().to_vec(), inputs.roles.clone());
        // Merged rows need somewhere to add up.
        if options.columns.is_some() && roles.weight.is_none() {
            roles.weight = Some(USUAL_WEIGHT.into());
            all.push(Arc::new(Field::new(USUAL_WEIGHT, DataType::Int64, true)));
        }
        let names = all.iter().map(|field| field.name()).collect_vec();
        let chosen =
            options.columns.as_ref().map(|names| names.iter().map(|name| name.trim().to_lowercase()).collect_vec());
        if let Some(name) = chosen.iter().flatten().find(|name| !names.contains(name)) {
            refuse!("--columns: there is no column {name}{}", text::suggestion(name, &names));
        }
        let is_ours = |name: &str| MERCATOR.contains(&name) || [CELL, OFF_MAP, KEY].contains(&name);
        let essential = [&roles.longitude, &roles.latitude].into_iter().chain(&roles.weight).collect_vec();
        if let Some(name) = essential.iter().find(|name| is_ours(name)) {
            refuse!("The index makes its own column {name}; rename the input's");
        }
        let is_kept = |name: &String| {
            !is_ours(name) && (essential.contains(&name) || chosen.as_ref().is_none_or(|chosen| chosen.contains(name)))
        };

        let sql = Sql::new(Limits::default());
        let condition = options.condition.as_ref().map(|text| sql.condition(text, &inputs.schema)).transpose()?;
        let is_tested = |name: &str| {
            [STATUS, ISSUES].contains(&name)
                || condition.iter().flat_map(|test| test.column_refs()).any(|column| column.name == name)
        };
        let wanted = Schema::new(
            all.iter().filter(|field| is_kept(field.name()) || is_tested(field.name())).cloned().collect_vec(),
        );
        let condition =
            condition.map(|test| sql.session().create_physical_expr(test, &DFSchema::try_from(wanted.clone())?));
        let kept = all.iter().filter(|field| is_kept(field.name())).cloned();
        Ok(Self {
            schema: Arc::new(Schema::new(
                kept.chain([Arc::new(Field::new(KEY, DataType::UInt64, false))]).collect_vec(),
            )),
            wanted: wanted.into(),
            condition: condition.transpose().map_err(Error::of_planning)?,
            roles,
            keep_all: options.keep_all,
            report: Mutex::default(),
        })
    }

    pub fn report(&self) -> Report {
        self.report.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn prepare(&self, read: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.wanted.fields().iter().map(|field| self.conformed(field, read)).try_collect()?;
        let batch = RecordBatch::try_new(Arc::clone(&self.wanted), columns)?;
        let (kept, mut counts) = self.judge(&batch)?;

        let names = self.schema.fields().iter().map(|field| field.name());
        let batch = batch.project(&names.filter_map(|name| self.wanted.index_of(name).ok()).collect_vec())?;
        let batch = filter_record_batch(&batch, &BooleanArray::new(kept, None))?;
        counts.total = match &self.roles.weight {
            Some(name) => {
                let weights = batch[name].as_primitive::<Int64Type>().values();
                weights.iter().map(|&weight| weight as u64).fold(0, u64::saturating_add)
            }
            None => counts.kept,
        };
        self.count(&counts)?;
        keyed(&batch, &self.roles, &self.schema)
    }

    /// Which rows to keep, and how many each reason leaves out.
    fn judge(&self, batch: &RecordBatch) -> Result<(BooleanBuffer, Report)> {
        let [longitudes, latitudes] = coordinates(batch, &self.roles);
        let each = |test: &dyn Fn(usize) -> bool| BooleanBuffer::collect_bool(batch.num_rows(), test);
        let mut kept = BooleanBuffer::new_set(batch.num_rows());
        let mut keep_only = |passing: BooleanBuffer| {
            let before = kept.count_set_bits();
            kept = &kept & &passing;
            (before - kept.count_set_bits()) as u64
        };
        let mut counts = Report { read: batch.num_rows() as u64, ..Report::default() };
        for valid in [longitudes, latitudes].into_iter().filter_map(Array::nulls) {
            counts.no_coordinates += keep_only(valid.inner().clone());
        }
        counts.bad_coordinates =
            keep_only(each(&|row| longitudes.value(row).abs() <= 180.0 && latitudes.value(row).abs() <= 90.0));
        for (name, word, count) in
            [(STATUS, "absent", &mut counts.absent), (ISSUES, "true", &mut counts.geospatial_issues)]
        {
            let Some(column) = batch.column_by_name(name).filter(|_| !self.keep_all) else { continue };
            let words = cast(column, &DataType::Utf8)?;
            let words = words.as_string::<i32>();
            *count = keep_only(each(&|row| words.is_null(row) || !words.value(row).trim().eq_ignore_ascii_case(word)));
        }
        if let Some(condition) = &self.condition {
            counts.unmatched = keep_only(truths_of(condition, batch)?);
        }
        counts.kept = kept.count_set_bits() as u64;
        Ok((kept, counts))
    }

    fn count(&self, more: &Report) -> Result<()> {
        let mut report = self.report.lock().unwrap_or_else(PoisonError::into_inner);
        report.add(more);
        if report.total >= i64::MAX as u64 {
            refuse!("the weights add up to more than the limit of 2^63");
        }
        Ok(())
    }

    /// A column in the type that all files share.
    fn conformed(&self, field: &Field, batch: &RecordBatch) -> Result<ArrayRef> {
        let name = field.name();
        let column =
            batch.column_by_name(name).cloned().unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()));
        let failed = |error| Error::Request(format!("column {name}: {error}"));
        if let Some(texts) = column.as_string_opt::<i32>().filter(|_| *field.data_type() == DataType::Float64) {
            let number =
                |text| decimal(text).ok_or_else(|| Error::Request(format!("{name} is \"{text}\", not a number")));
            let numbers =
                texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()).map(number).transpose());
            return Ok(Arc::new(numbers.collect::<Result<Float64Array>>()?));
        }
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let typed = cast_with_options(&column, field.data_type(), &strictly).map_err(failed)?;
        if Some(name) != self.roles.weight.as_ref() {
            return Ok(typed);
        }
        let exact = cast(&column, &DataType::Float64).map_err(failed)?;
        let is_unfit = |&weight: &f64| weight < 0.0 || weight != weight as i64 as f64;
        if let Some(weight) = exact.as_primitive::<Float64Type>().iter().flatten().find(is_unfit) {
            refuse!("{name} is {weight}, not a whole number from 0 up");
        }
        let weights = typed.as_primitive::<Int64Type>().iter().map(|weight| weight.unwrap_or(1));
        Ok(Arc::new(Int64Array::from_iter_values(weights)))
    }
}

pub fn coordinates<'a>(batch: &'a RecordBatch, roles: &Roles) -> [&'a Float64Array; 2] {
    [&roles.longitude, &roles.latitude].map(|name| batch[name].as_primitive())
}

/// The batch with its Morton codes as a last column.
pub fn keyed(batch: &RecordBatch, roles: &Roles, schema: &SchemaRef) -> Result<RecordBatch> {
    let [longitudes, latitudes] = coordinates(batch, roles).map(Float64Array::values);
    let keys =
        longitudes.iter().zip(latitudes).map(|(&longitude, &latitude)| curve::key(curve::project(longitude, latitude)));
    let keys: ArrayRef = Arc::new(UInt64Array::from_iter_values(keys));
    Ok(RecordBatch::try_new(Arc::clone(schema), [batch.columns(), &[keys]].concat())?)
}
