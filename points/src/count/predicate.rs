//! A filter as it runs. DataFusion tests each distinct value of a chunk once, and the rows' codes do the rest.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, NotExpr};
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use quadrat_raster::kernel::{CodeSet, Codes, Mask};

use crate::store::manifest::OFF_MAP;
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
    batch_rows: usize,
}

/// The rows of a chunk for which a predicate is true.
pub enum Passed {
    All,
    Some(Mask),
    None,
}

impl Predicate {
    /// Splits a condition at its ANDs and ORs until each part reads one column, where that can be done.
    pub fn new(condition: &Expr, schema: &Schema, session: &SessionState) -> Result<Self> {
        let columns_of =
            |expr: &Expr| expr.column_refs().into_iter().map(|column| column.name.clone()).sorted().collect_vec();
        let columns = columns_of(condition);
        match condition {
            Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) && columns.len() > 1 => {
                let groups = split_binary(condition, both.op).into_iter().into_group_map_by(|part| columns_of(part));
                let mut parts = Vec::new();
                for (columns, group) in
                    groups.into_iter().sorted_by_key(|(columns, _)| (columns.len(), columns.clone()))
                {
                    let joined = group.chunks(if columns.len() > 1 { 1 } else { group.len() });
                    let join =
                        |group: &[&Expr]| group.iter().copied().cloned().tree_reduce(|a, b| binary_expr(a, both.op, b));
                    for part in joined.filter_map(join) {
                        parts.push(Self::new(&part, schema, session)?);
                    }
                }
                Ok(if both.op == Operator::And { Self::All(parts) } else { Self::Any(parts) })
            }
            _ => {
                let read =
                    schema.project(&columns.iter().map(|name| schema.index_of(name)).try_collect::<_, Vec<_>, _>()?)?;
                let test = session.create_physical_expr(condition.clone(), &DFSchema::try_from(read.clone())?);
                Ok(Self::Test(Test::new(test.map_err(Error::of_planning)?, read)))
            }
        }
    }

    /// Only those of its rows that the Mercator map reaches.
    pub fn on_the_map(self) -> Self {
        let read = Schema::new([Arc::new(Field::new(OFF_MAP, DataType::Boolean, true))]);
        Self::All(vec![self, Self::Test(Test::new(Arc::new(NotExpr::new(Arc::new(Column::new(OFF_MAP, 0)))), read))])
    }

    pub fn pieces(&self) -> Vec<Piece> {
        match self {
            Self::Test(test) => test.pieces().collect(),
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

impl Test {
    fn new(condition: Arc<dyn PhysicalExpr>, read: Schema) -> Self {
        Self {
            batch_rows: (BATCH_BUDGET / condition.to_string().len()).clamp(16, 1 << 14),
            condition,
            read: read.into(),
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.read.fields().iter().map(|field| Piece::Coded(field.name().as_str().into()))
    }

    fn run(&self, chunk: &Chunk) -> Result<Passed> {
        let columns: Vec<_> = self.pieces().map(|piece| chunk.piece(&piece)).try_collect()?;
        let (truths, codes) = if let [only] = &columns[..] {
            (self.evaluate(vec![Arc::clone(&only.values)], only.values.len())?, only.codes.as_ref())
        } else {
            // Where no column has codes, each is the same in every row, and one row stands for all.
            let length = columns.iter().find_map(|column| column.codes.as_ref()).map_or(1, Array::len);
            (self.evaluate(columns.iter().map(|column| column.expanded(length)).try_collect()?, length)?, None)
        };
        Ok(match (truths.count_set_bits(), codes) {
            (0, _) => Passed::None,
            (count, _) if count == truths.len() => Passed::All,
            (_, None) => Passed::Some(Mask::from_bits(&truths)),
            (_, Some(codes)) => Passed::Some(Mask::from_bits(&CodeSet::new(&truths).test(&Codes::new(codes)))),
        })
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

/// Where a condition is true. What fails here, such as a cast, is the fault of whoever wrote it.
pub fn truths_of(test: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let truths = test.evaluate(batch).and_then(|truths| truths.into_array(batch.num_rows()));
    let truths = truths.map_err(|error| Error::Request(format!("where: {}", Error::from(error))))?;
    Ok(match truths.as_boolean() {
        truths if truths.null_count() > 0 => prep_null_mask_filter(truths).into_parts().0,
        truths => truths.values().clone(),
    })
}
