//! Typed expressions over slots, and their evaluation.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Expr, cast, ident, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;
use quadrat_engine::output::Cells;
use quadrat_engine::{Error, Result};

use super::kernels;
use crate::mistake::{Checked, mistake};
use crate::rows::{Rows, Slot};

/// The functions that stop the run on some values, by DataFusion's names for them.
const FALLIBLE: [&str; 8] = ["add", "subtract", "multiply", "abs", "int", "bounded", "range", "extract"];

/// An expression whose type is Null, Boolean, Int64, Float64, Utf8 or a list.
#[derive(Clone, Debug)]
pub struct Term {
    pub expr: Expr,
    pub kind: DataType,
}

pub fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// What a workload's author calls a type.
pub fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Null => "null".into(),
        DataType::Boolean => "bool".into(),
        DataType::Int64 => "int".into(),
        DataType::Float64 => "float".into(),
        DataType::List(item) => format!("list of {}", type_name(item.data_type())),
        _ => "text".into(),
    }
}

impl Term {
    pub fn slot(slot: Slot, kind: DataType) -> Self {
        Self { expr: ident(slot.to_string()), kind }
    }

    pub fn literal(value: ScalarValue) -> Self {
        Self { kind: value.data_type(), expr: lit(value) }
    }

    /// Whether it needs no computing.
    pub fn is_plain(&self) -> bool {
        matches!(self.expr, Expr::Column(_) | Expr::Literal(..))
    }

    pub fn can_fail(&self) -> bool {
        let is_fallible =
            |expr: &Expr| Ok(matches!(expr, Expr::ScalarFunction(call) if FALLIBLE.contains(&call.name())));
        self.expr.exists(is_fallible).unwrap_or(true)
    }

    /// Its value, if it reads no column and does not fail.
    pub fn constant(&self) -> Option<ScalarValue> {
        match &self.expr {
            Expr::Literal(value, _) => Some(value.clone()),
            expr if expr.any_column_refs() => None,
            _ => {
                let values =
                    Formula::new(self, &[], &"".into()).and_then(|formula| formula.evaluate(&Rows::at(&(0..1))));
                ScalarValue::try_from_array(&values.ok()?, 0).ok()
            }
        }
    }

    pub fn folded(self) -> Self {
        self.constant().map_or(self, Self::literal)
    }

    /// As a type that [`super::operators::common_type`] has found to hold it.
    pub fn widened(self, kind: &DataType) -> Self {
        if self.kind == *kind {
            self
        } else {
            Self { expr: cast(self.expr, kind.clone()), kind: kind.clone() }.folded()
        }
    }

    /// As this type, which only null and, for a float, an integer become by themselves. `what` is for the message.
    pub fn into_type(self, kind: &DataType, what: &str) -> Checked<Self> {
        if super::operators::common_type(&self.kind, kind).as_ref() != Some(kind) {
            let wanted = if *kind == DataType::Float64 { "a number".into() } else { type_name(kind) };
            mistake!("{what} must be {wanted}, not {}", type_name(&self.kind));
        }
        Ok(self.widened(kind))
    }

    /// An integer within bounds. A constant outside them is a mistake now, and any other value stops the run.
    pub fn into_whole(self, bounds: RangeInclusive<i64>, what: &str) -> Checked<Self> {
        let term = self.into_type(&DataType::Int64, what)?.folded();
        match term.expr.as_literal() {
            Some(ScalarValue::Int64(Some(number))) if !bounds.contains(number) => {
                Err(kernels::out_of_bounds(what, &bounds, *number).into())
            }
            Some(_) => Ok(term),
            None => Ok(kernels::bounded(term, bounds, what)),
        }
    }

    /// As a hole shows it, but null stays null.
    pub fn into_text(self) -> Self {
        if self.kind == DataType::Utf8 { self } else { kernels::joined(vec![self], true) }
    }
}

/// A term that is ready to be evaluated on batches.
#[derive(Clone, Debug)]
pub struct Formula {
    pub reads: Vec<Slot>,
    pub kind: DataType,
    schema: SchemaRef,
    physical: Arc<dyn PhysicalExpr>,
    /// The step that an error names.
    label: Arc<str>,
}

impl Formula {
    /// `slots` has the type of each slot.
    pub fn new(term: &Term, slots: &[DataType], label: &Arc<str>) -> Result<Self> {
        let reads =
            term.expr.column_refs().into_iter().filter_map(|column| column.name.parse::<Slot>().ok()).collect_vec();
        let fields = reads.iter().map(|&slot| Field::new(slot.to_string(), slots[slot].clone(), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let physical = create_physical_expr(
            &term.expr,
            &DFSchema::try_from(Arc::clone(&schema))?,
            &ExecutionProps::new(),
            &Default::default(),
        )?;
        Ok(Self { reads, kind: term.kind.clone(), schema, physical, label: Arc::clone(label) })
    }

    /// The slots that any of these read.
    pub fn all_reads<'a>(formulas: impl IntoIterator<Item = &'a Self>) -> Vec<Slot> {
        formulas.into_iter().flat_map(|formula| formula.reads.iter().copied()).collect()
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        if rows.len == 0 {
            return Ok(new_empty_array(&self.kind));
        }
        let columns = self.reads.iter().map(|&slot| rows.get(slot).cloned()).collect::<Result<_>>()?;
        let size = RecordBatchOptions::new().with_row_count(Some(rows.len));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &size)?;
        let values = self.physical.evaluate(&batch).and_then(|values| {
            if let ColumnarValue::Scalar(value) = &values {
                kernels::check_size(value.size().saturating_mul(rows.len))?;
            }
            values.into_array(rows.len)
        });
        values.map_err(|error| Error::Other(format!("{}: {}", self.label, Error::from(error))))
    }

    /// The values, to be read one by one.
    pub fn cells(&self, rows: &Rows) -> Result<Cells> {
        Cells::of(&self.evaluate(rows)?)
    }
}
