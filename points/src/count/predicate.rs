//! A filter as it runs. DataFusion tests each distinct value of a chunk once, and the rows' codes do the rest.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, make_comparator,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortOptions, prep_null_mask_filter, sort};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee, collect_columns};
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use quadrat_raster::kernel::{CodeSet, Codes, Mask};

use crate::rows::{Coded, every_row};
use crate::store::{Chunk, Piece};

/// The length of an expression times the rows that it is given at once. What it can allocate grows with both.
const BATCH_BUDGET: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Predicate {
    Test(Test),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
}

/// A condition that is not split further.
#[derive(Clone, Debug)]
pub struct Test {
    condition: Arc<dyn PhysicalExpr>,
    /// The columns that it reads.
    read: SchemaRef,
    names: Vec<Arc<str>>,
    /// The only values that can pass, in order, if it reads one column and names them.
    candidates: Option<ArrayRef>,
    batch_rows: usize,
}

/// The rows of a chunk for which a predicate is true.
pub enum Passed {
    All,
    Some(Mask),
    None,
}

impl Passed {
    /// `rows` is called only if the truths are mixed.
    fn new(truths: &BooleanBuffer, rows: impl FnOnce() -> Mask) -> Self {
        match truths.count_set_bits() {
            0 => Self::None,
            count if count == truths.len() => Self::All,
            _ => Self::Some(rows()),
        }
    }
}

impl Predicate {
    /// Splits a condition at its ANDs and ORs until each part reads one column, where that can be done.
    pub fn new(condition: &Expr, schema: &Schema, session: &SessionState) -> Result<Self> {
        let operator = match condition {
            Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => Some(both.op),
            _ => None,
        };
        let Some(operator) = operator.filter(|_| columns_of(condition).len() > 1) else {
            return Test::new(condition, schema, session).map(Self::Test);
        };
        let by_columns = split_binary(condition, operator).into_iter().cloned().into_group_map_by(columns_of);
        let mut parts = Vec::new();
        // Parts that read one column are the cheapest, and those that read the same one are tested together.
        for (columns, group) in by_columns.into_iter().sorted_by_key(|(columns, _)| (columns.len(), columns.clone())) {
            match columns.len() {
                0 | 1 => parts.extend(group.into_iter().tree_reduce(|a, b| binary_expr(a, operator, b))),
                _ => parts.extend(group),
            }
        }
        let parts = parts.iter().map(|part| Self::new(part, schema, session)).try_collect()?;
        Ok(if operator == Operator::And { Self::All(parts) } else { Self::Any(parts) })
    }

    pub fn pieces(&self) -> Vec<Piece> {
        match self {
            Self::Test(test) => test.names.iter().cloned().map(Piece::Coded).collect(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::pieces).collect(),
        }
    }

    pub fn test(&self, chunk: &Chunk) -> Result<Passed> {
        let (parts, is_all) = match self {
            Self::Test(test) => return test.run(chunk),
            Self::All(parts) => (parts, true),
            Self::Any(parts) => (parts, false),
        };
        let mut passed = if is_all { Passed::All } else { Passed::None };
        for part in parts {
            match (part.test(chunk)?, &mut passed) {
                (Passed::None, _) if is_all => return Ok(Passed::None),
                (Passed::All, _) if !is_all => return Ok(Passed::All),
                (Passed::All | Passed::None, _) => {}
                (Passed::Some(more), Passed::Some(mask)) if is_all => mask.intersect(&more),
                (Passed::Some(more), Passed::Some(mask)) => mask.unite(&more),
                (first, _) => passed = first,
            }
        }
        Ok(passed)
    }
}

fn columns_of(expr: &Expr) -> Vec<String> {
    expr.column_refs().into_iter().map(|column| column.name.clone()).sorted().collect()
}

impl Test {
    fn new(condition: &Expr, schema: &Schema, session: &SessionState) -> Result<Self> {
        let names = columns_of(condition);
        let positions: Vec<_> = names.iter().map(|name| schema.index_of(name)).try_collect()?;
        let read = Arc::new(schema.project(&positions)?);
        let condition = session.create_physical_expr(condition.clone(), &DFSchema::try_from(Arc::clone(&read))?);
        let condition = condition.map_err(Error::of_planning)?;
        let candidates = match &read.fields()[..] {
            [only] => candidates(&condition, only.data_type()),
            _ => None,
        };
        let batch_rows = (BATCH_BUDGET / condition.to_string().len()).clamp(16, 1 << 14);
        Ok(Self { condition, read, names: names.into_iter().map(Arc::from).collect(), candidates, batch_rows })
    }

    fn run(&self, chunk: &Chunk) -> Result<Passed> {
        let columns: Vec<_> = self.names.iter().map(|name| chunk.coded(name)).try_collect()?;
        if let [only] = &columns[..] {
            return self.run_on_values(only);
        }
        // Where no column has codes, each is the same in every row, and one row stands for all.
        let length = columns.iter().find_map(|column| column.codes.as_ref()).map_or(1, Array::len);
        let truths = self.evaluate(columns.iter().map(|column| column.expanded(length)).try_collect()?, length)?;
        Ok(Passed::new(&truths, || Mask::from_bits(&truths)))
    }

    fn run_on_values(&self, Coded { values, codes }: &Coded) -> Result<Passed> {
        let tried = self.candidates.as_ref().map_or(Ok(0..values.len()), |candidates| span_of(candidates, values))?;
        if tried.is_empty() {
            return Ok(Passed::None);
        }
        let mut truths = BooleanBufferBuilder::new(values.len());
        truths.append_n(tried.start, false);
        truths.append_buffer(&self.evaluate(vec![values.slice(tried.start, tried.len())], tried.len())?);
        truths.append_n(values.len() - tried.end, false);
        let truths = truths.finish();
        let Some(codes) = codes else { return Ok(if truths.value(0) { Passed::All } else { Passed::None }) };
        Ok(Passed::new(&truths, || {
            let mut rows = every_row(codes.len());
            CodeSet::new(&truths).filter(&Codes::new(codes), &mut rows);
            rows
        }))
    }

    fn evaluate(&self, columns: Vec<ArrayRef>, length: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.read), columns, &options)?;
        let mut truths = BooleanBufferBuilder::new(length);
        for start in (0..length).step_by(self.batch_rows) {
            let rows = batch.slice(start, self.batch_rows.min(length - start));
            truths.append_buffer(&truths_of(&self.condition, &rows)?);
        }
        Ok(truths.finish())
    }
}

/// The values that a condition on one column names as the only ones that can pass, in order.
fn candidates(condition: &Arc<dyn PhysicalExpr>, data_type: &DataType) -> Option<ArrayRef> {
    // The two zeros of a float are equal but sort apart, and nested values are not sorted.
    if data_type.is_floating() || data_type.is_nested() {
        return None;
    }
    let named = LiteralGuarantee::analyze(condition).into_iter().find(|found| found.guarantee == Guarantee::In)?;
    let values = ScalarValue::iter_to_array(named.literals).ok().filter(|values| values.data_type() == data_type)?;
    sort(&values, None).ok()
}

/// The positions in sorted values from the least of some candidates to the greatest.
fn span_of(candidates: &ArrayRef, values: &ArrayRef) -> Result<Range<usize>> {
    let compare = make_comparator(values, candidates, SortOptions::default())?;
    let start = partition_point(0..values.len(), |value| compare(value, 0).is_lt());
    Ok(start..partition_point(start..values.len(), |value| compare(value, candidates.len() - 1).is_le()))
}

/// As a slice has, for positions in an array of any type.
fn partition_point(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}

/// Where a condition is true. What fails here, such as a cast, is the fault of whoever wrote it.
pub fn truths_of(test: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let truths = test.evaluate(batch).and_then(|truths| truths.into_array(batch.num_rows()));
    let truths = truths.map_err(|error| {
        let columns = collect_columns(test).iter().map(|column| format!(" {}", column.name())).sorted().join(",");
        let on = if columns.is_empty() { "" } else { ", on" };
        Error::Request(format!("where{on}{columns}: {}", Error::from(error)))
    })?;
    Ok(match truths.as_boolean() {
        truths if truths.null_count() > 0 => prep_null_mask_filter(truths).into_parts().0,
        truths => truths.values().clone(),
    })
}
