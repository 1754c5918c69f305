//! A column to filter by, as its distinct values and a code for each row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt8Array, UInt16Array};
use datafusion::arrow::compute::{sort_to_indices, take};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;
use quadrat_engine::Result;

pub struct Coded {
    /// Sorted, unless they are nested. So a value is found by halving, and a range of values is a range of codes.
    pub values: ArrayRef,
    /// Each row's position in `values`, unless there is only one.
    pub codes: Option<ArrayRef>,
}

impl Coded {
    pub fn new(column: &ArrayRef) -> Result<Self> {
        let schema = Schema::new([Arc::new(Field::new("", column.data_type().clone(), true))]);
        let (mut distinct, mut codes) = (new_group_values(schema.into(), &GroupClustering::None)?, Vec::new());
        distinct.intern(std::slice::from_ref(column), &mut codes)?;
        let mut values = distinct.emit(EmitTo::All)?.remove(0);
        if !values.data_type().is_nested() {
            let (order, mut ranks) = (sort_to_indices(&values, None, None)?, vec![0; values.len()]);
            order.values().iter().enumerate().for_each(|(rank, &code)| ranks[code as usize] = rank);
            codes.iter_mut().for_each(|code| *code = ranks[*code]);
            values = take(&values, &order, None)?;
        }
        values.shrink_to_fit();
        let codes: Option<ArrayRef> = match values.len() {
            ..=1 => None,
            2..=256 => Some(Arc::new(UInt8Array::from_iter_values(codes.iter().map(|&code| code as u8)))),
            _ => Some(Arc::new(UInt16Array::from_iter_values(codes.iter().map(|&code| code as u16)))),
        };
        Ok(Self { values, codes })
    }

    /// The value in each row.
    pub fn expanded(&self, row_count: usize) -> Result<ArrayRef> {
        let codes = self.codes.clone().unwrap_or_else(|| Arc::new(UInt8Array::from_value(0, row_count)));
        Ok(take(&self.values, &codes, None)?)
    }

    pub fn memory_bytes(&self) -> usize {
        self.values.get_array_memory_size() + self.codes.as_ref().map_or(0, Array::get_array_memory_size)
    }
}
