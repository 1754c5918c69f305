//! The values of a result, in the few types that text formats tell apart.

use std::io::Write;
use std::sync::Arc;

use chrono::Datelike;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, RecordBatch,
    StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;
use crate::catalog::{Meaning, Meanings};
use crate::query::About;

/// One value.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the types of text formats")]
pub enum Cell<'a> {
    /// Also NaN and infinity.
    Null,
    Boolean(bool),
    Whole(i128),
    Real(f64),
    Date(chrono::NaiveDate),
    Text(&'a str),
    /// A list or a struct, as JSON.
    Nested(&'a str),
}

impl Cell<'_> {
    /// The plain text of a value that is not NULL.
    pub fn to_text(self) -> Option<String> {
        let mut text = Vec::new();
        self.write_to(&mut text);
        (!matches!(self, Self::Null)).then(|| String::from_utf8_lossy(&text).into_owned())
    }

    /// Appends the plain text of the value. A whole number has no fraction, and no other is rounded.
    #[inline]
    pub fn write_to(self, out: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        let _ = match self {
            Self::Null => Ok(()),
            Self::Boolean(truth) => write!(out, "{truth}"),
            Self::Whole(number) => match i64::try_from(number) {
                Ok(number) => out.write_all(itoa::Buffer::new().format(number).as_bytes()),
                Err(_) => write!(out, "{number}"),
            },
            Self::Real(number) if number.abs() < 1e18 && number == (number as i64) as f64 => {
                return Self::Whole(number as i64 as i128).write_to(out);
            }
            Self::Real(number) if number.abs() >= 1e18 => write!(out, "{number:.0}"),
            Self::Real(number) => out.write_all(zmij::Buffer::new().format_finite(number).as_bytes()),
            Self::Date(date) if let year @ 0..=9999 = date.year() as u32 => {
                let digit = |number: u32, unit: u32| b'0' + (number / unit % 10) as u8;
                let (month, day) = (date.month(), date.day());
                out.extend([1000, 100, 10, 1].map(|unit| digit(year, unit)));
                out.write_all(&[b'-', digit(month, 10), digit(month, 1), b'-', digit(day, 10), digit(day, 1)])
            }
            Self::Date(date) => write!(out, "{date}"),
            Self::Text(text) | Self::Nested(text) => out.write_all(text.as_bytes()),
        };
    }
}

/// A column of values.
#[derive(Debug)]
#[expect(missing_docs, reason = "as in Cell")]
pub enum Cells {
    Boolean(BooleanArray),
    Whole(Int64Array),
    Wide(Decimal128Array),
    Real(Float64Array),
    Date(Date32Array),
    /// With the meanings that the text stands for, if they are of several types.
    Text(StringArray, Option<Arc<Meanings>>),
    Nested(StringArray),
}

impl Cells {
    pub(crate) fn of_batch(about: &About, batch: &RecordBatch) -> Result<Vec<Self>> {
        let names = about.schema.fields().iter().map(|field| field.name());
        batch
            .columns()
            .iter()
            .zip(names)
            .map(|(array, name)| Self::new(array, about.mixed_meanings.get(name).cloned()))
            .collect()
    }

    /// The columns of a batch that holds no layer's meanings.
    pub(crate) fn of_plain_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        batch.columns().iter().map(Self::of).collect()
    }

    /// The values of an array of any type.
    ///
    /// # Errors
    /// If Arrow cannot show that type.
    pub fn of(array: &ArrayRef) -> Result<Self> {
        Self::new(array, None)
    }

    pub(crate) fn new(array: &ArrayRef, meanings: Option<Arc<Meanings>>) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().clone()),
            DataType::Date32 => Self::Date(array.as_primitive().clone()),
            DataType::Utf8 => Self::Text(array.as_string().clone(), meanings),
            DataType::UInt64 | DataType::Decimal128(_, 0) => {
                Self::Wide(cast(array, &DataType::Decimal128(38, 0))?.as_primitive().clone())
            }
            whole if whole.is_integer() => Self::Whole(cast(array, &DataType::Int64)?.as_primitive().clone()),
            real if real.is_numeric() => Self::Real(cast(array, &DataType::Float64)?.as_primitive().clone()),
            nested if nested.is_nested() => Self::Nested(as_json(array)?),
            _ => {
                let (formatter, valid) =
                    (ArrayFormatter::try_new(array, &FormatOptions::new())?, array.logical_nulls());
                let text = |row| {
                    valid.as_ref().is_none_or(|valid| valid.is_valid(row)).then(|| formatter.value(row).to_string())
                };
                Self::Text((0..array.len()).map(text).collect(), meanings)
            }
        })
    }

    /// The value in a row.
    #[inline]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Boolean(array) if array.is_valid(row) => Cell::Boolean(array.value(row)),
            Self::Whole(array) if array.is_valid(row) => Cell::Whole(array.value(row).into()),
            Self::Wide(array) if array.is_valid(row) => Cell::Whole(array.value(row)),
            Self::Real(array) if array.is_valid(row) && array.value(row).is_finite() => Cell::Real(array.value(row)),
            Self::Date(array) if array.is_valid(row) => {
                chrono::NaiveDate::from_epoch_days(array.value(row)).map_or(Cell::Null, Cell::Date)
            }
            Self::Text(array, meanings) if array.is_valid(row) => {
                let text = array.value(row);
                match meanings.as_ref().and_then(|meanings| Some(&meanings.ranked[meanings.rank_of(text)?])) {
                    Some(Meaning::Boolean(truth)) => Cell::Boolean(*truth),
                    Some(Meaning::Whole(number)) => Cell::Whole((*number).into()),
                    Some(Meaning::Real(number)) => Cell::Real(*number),
                    Some(Meaning::Text(_)) | None => Cell::Text(text),
                }
            }
            Self::Nested(array) if array.is_valid(row) => Cell::Nested(array.value(row)),
            _ => Cell::Null,
        }
    }
}

fn as_json(array: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let (mut encoder, mut text) = (make_encoder(&field, array, &options)?, Vec::new());
    let json = |row| {
        (!encoder.is_null(row)).then(|| {
            text.clear();
            encoder.encode(row, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        })
    };
    Ok((0..array.len()).map(json).collect())
}
