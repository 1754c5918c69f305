//! Turns a column of text cells into Arrow values.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, NullBuilder, StringBuilder,
};
use datafusion::arrow::datatypes::DataType;

use super::forms::{boolean, decimal, whole};

/// Collects a column whose type [`Forms`](super::Forms) has found. A cell that is empty, or not of that type, is null.
pub struct ColumnBuilder(Values);

enum Values {
    Null(NullBuilder),
    Boolean(BooleanBuilder),
    Whole(Int64Builder),
    Real(Float64Builder),
    List(ListBuilder<StringBuilder>),
    Text(StringBuilder),
}

impl ColumnBuilder {
    /// A list's items are texts, parted by semicolons. A type that a cell cannot have gives text.
    pub fn new(data_type: &DataType) -> Self {
        Self(match data_type {
            DataType::Null => Values::Null(NullBuilder::new()),
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Values::Whole(Int64Builder::new()),
            DataType::Float64 => Values::Real(Float64Builder::new()),
            DataType::List(_) => Values::List(ListBuilder::new(StringBuilder::new())),
            _ => Values::Text(StringBuilder::new()),
        })
    }

    /// Adds a cell, which must be trimmed unless it is text.
    #[inline]
    pub fn push(&mut self, cell: &str) {
        let cell = Some(cell).filter(|cell| !cell.is_empty());
        match &mut self.0 {
            Values::Null(values) => values.append_null(),
            Values::Boolean(values) => values.append_option(cell.and_then(boolean)),
            Values::Whole(values) => values.append_option(cell.and_then(whole)),
            Values::Real(values) => values.append_option(cell.and_then(decimal)),
            Values::List(lists) => lists.append_option(cell.map(|list| list.split(';').map(|item| Some(item.trim())))),
            Values::Text(values) => values.append_option(cell),
        }
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.0 {
            Values::Null(values) => Arc::new(std::mem::take(values).finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Whole(values) => Arc::new(values.finish()),
            Values::Real(values) => Arc::new(values.finish()),
            Values::List(lists) => Arc::new(lists.finish()),
            Values::Text(values) => Arc::new(values.finish()),
        }
    }
}
