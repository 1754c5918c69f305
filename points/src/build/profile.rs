//! The range or the few values of each column, for filter controls.

use std::collections::BTreeSet;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::HashSet;
use quadrat_engine::Result;
use serde_json::Number;

use crate::{Column, Kind};

/// Enough for every country.
const MAX_VALUES: usize = 300;
const MAX_VALUE_BYTES: usize = 200;

impl Column {
    pub(super) fn of(name: &str, values: &ArrayRef) -> Result<Self> {
        let kind = Kind::from(values.data_type());
        let mut column = Self { name: name.into(), kind, min: None, max: None, values: None };
        match kind {
            Kind::Integer => {
                let numbers = cast(values, &DataType::Int64)?;
                let numbers = numbers.as_primitive::<Int64Type>();
                (column.min, column.max) = (min(numbers).map(Number::from), max(numbers).map(Number::from));
            }
            Kind::Float => {
                let numbers = cast(values, &DataType::Float64)?;
                let finite = numbers.as_primitive::<Float64Type>().iter().flatten().filter(|number| number.is_finite());
                let (least, most) =
                    finite.fold((f64::NAN, f64::NAN), |(least, most), number| (number.min(least), number.max(most)));
                (column.min, column.max) = (Number::from_f64(least), Number::from_f64(most));
            }
            Kind::Text => column.values = few_values(values),
            Kind::List => {
                let lists = values.as_list::<i32>();
                let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
                column.values =
                    cast(&lists.values().slice(first, end - first), &DataType::Utf8).ok().as_ref().and_then(few_values);
            }
            _ => {}
        }
        Ok(column)
    }

    /// Takes in what more rows of the same column showed.
    pub(super) fn add(&mut self, other: Self) {
        let order = |a: &Number, b: &Number| {
            a.as_i64().cmp(&b.as_i64()).then_with(|| a.as_f64().unwrap_or(0.0).total_cmp(&b.as_f64().unwrap_or(0.0)))
        };
        self.min = self.min.take().into_iter().chain(other.min).min_by(order);
        self.max = self.max.take().into_iter().chain(other.max).max_by(order);
        let both = self.values.take().zip(other.values).map(|(mut values, more)| {
            values.extend(more);
            values
        });
        self.values = both.filter(|values| values.len() <= MAX_VALUES);
    }
}

fn few_values(texts: &ArrayRef) -> Option<BTreeSet<String>> {
    let (mut values, mut last) = (HashSet::<&str>::default(), None);
    for text in texts.as_string::<i32>().iter().flatten() {
        if last.replace(text) != Some(text)
            && values.insert(text)
            && (values.len() > MAX_VALUES || text.len() > MAX_VALUE_BYTES)
        {
            return None;
        }
    }
    Some(values.into_iter().map(String::from).collect())
}
