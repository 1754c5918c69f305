//! Brings the types of any source to the few that expressions have.

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use quadrat_engine::Result;
use quadrat_engine::output::Cells;

use crate::expression::list_of;
use crate::rows::array;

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
    let values = cast_with_options(values, kind, &exact)?;
    Ok(match values.as_primitive_opt::<Float64Type>() {
        Some(reals) if reals.values().iter().any(|real| real.is_nan()) => {
            array(reals.unary_opt::<_, Float64Type>(|real| (!real.is_nan()).then_some(real)))
        }
        _ => values,
    })
}
