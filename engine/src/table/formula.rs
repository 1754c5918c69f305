//! An expression that the scan's workers evaluate, by table lookup wherever it reads one small layer.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use quadrat_raster::image::{array_of, bytes_of};
use quadrat_raster::kernel::{CodeSet, CodeTable, Codes, Mask, all_codes};

use super::rows::Rows;
use super::{PixelColumn, RasterTable};
use crate::position_or_push;

#[derive(Debug)]
pub struct Formula {
    expr: Arc<dyn PhysicalExpr>,
    /// The columns that it reads.
    pub columns: Vec<PixelColumn>,
    schema: SchemaRef,
    /// If it reads one small layer: its results for codes of 8 bits, of 9, and so on, each made when first needed.
    /// There is no table if some code makes the expression fail, since the raster may not hold that code.
    tables: Option<Box<[OnceLock<Option<Table>>; 9]>>,
    /// If it reads a small layer among other columns.
    split: Option<Split>,
}

/// A formula as its greatest parts that read one small layer each, and what joins them.
#[derive(Debug)]
struct Split {
    parts: Vec<Formula>,
    joined: Arc<dyn PhysicalExpr>,
    /// The formula's columns, and then one for each part.
    schema: SchemaRef,
}

#[derive(Debug)]
struct Table {
    results: CodeTable,
    /// The codes whose result is true, if results are booleans.
    true_codes: Option<CodeSet>,
    of_null: ArrayRef,
    /// Whether each result that is not NULL is its code, in a wider type.
    only_widens: bool,
}

impl Formula {
    pub fn new(table: &RasterTable, session: &dyn Session, expr: &Expr) -> Result<Self> {
        let names = expr.column_refs().into_iter().map(|column| &column.name);
        let indices: Vec<_> = names.unique().sorted().map(|name| table.0.schema.index_of(name)).try_collect()?;
        let schema = Arc::new(table.0.schema.project(&indices)?);
        let logical_schema = DFSchema::try_from(Arc::clone(&schema))?;
        let mut expr = unnormalize_col(expr.clone());
        if expr.exists(|expr| Ok(crate::functions::needs_simplifying(expr)))? {
            let context = SimplifyContext::builder()
                .with_schema(Arc::new(logical_schema.clone()))
                .with_query_execution_start_time(session.execution_props().query_execution_start_time);
            expr = ExprSimplifier::new(context.build()).simplify(expr)?;
        }
        let columns = indices.iter().map(|&index| table.0.columns[index]).collect_vec();
        Self::planned(table, session.create_physical_expr(expr, &logical_schema)?, columns, schema)
    }

    fn planned(
        table: &RasterTable,
        expr: Arc<dyn PhysicalExpr>,
        columns: Vec<PixelColumn>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let mut formula = Self { expr, columns, schema, tables: None, split: None };
        if formula.columns.iter().any(|&column| table.is_small(column)) {
            match formula.columns.len() {
                1 => formula.tables = Some(Box::default()),
                _ => formula.split = Some(Split::new(table, &formula)?),
            }
        }
        Ok(formula)
    }

    /// All that it makes of small layers, as formulas of one layer each.
    pub fn parts(&self) -> &[Self] {
        match (&self.tables, &self.split) {
            (Some(_), _) => std::slice::from_ref(self),
            (None, Some(split)) => &split.parts,
            (None, None) => &[],
        }
    }

    /// The result for each of `codes`, if the formula reads one layer.
    pub fn of_codes(&self, codes: &ArrayRef) -> Result<ArrayRef> {
        compute(&self.expr, &self.schema, vec![Arc::clone(codes)], codes.len())
    }

    /// The layer, if the formula reads one and nothing else.
    pub fn only_layer(&self) -> Option<usize> {
        match self.columns[..] {
            [PixelColumn::Layer(layer)] => Some(layer),
            _ => None,
        }
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        let columns: Vec<_> = self.columns.iter().map(|&column| rows.column(column)).try_collect()?;
        if self.expr.downcast_ref::<Column>().is_none()
            && let [column] = &columns[..]
            && let Some((codes, table)) = self.table_for(column)
            && (column.null_count() == 0 || table.of_null.is_null(0))
        {
            return Ok(match &table.true_codes {
                Some(true_codes) => {
                    Arc::new(BooleanArray::new(true_codes.test(&codes), table.results.nulls(&codes, column.nulls())))
                }
                None => table.results.look_up(&codes, column.nulls())?,
            });
        }
        // A part may fail on rows that the whole would never ask it for, as in a branch of CASE.
        if let Some(Split { parts, joined, schema }) = &self.split
            && let Ok(results) = parts.iter().map(|part| part.evaluate(rows)).collect::<Result<Vec<_>>>()
        {
            return compute(joined, schema, [columns, results].concat(), rows.len());
        }
        compute(&self.expr, &self.schema, columns, rows.len())
    }

    /// As [`Self::evaluate`], but codes that it would only widen stay narrow, which makes them quicker to add up.
    pub fn summands(&self, rows: &Rows) -> Result<ArrayRef> {
        if let Some(layer) = self.only_layer()
            && let column = rows.column(PixelColumn::Layer(layer))?
            && let Some((codes, table @ Table { only_widens: true, .. })) = self.table_for(&column)
            && (column.null_count() == 0 || table.of_null.is_null(0))
        {
            return Ok(array_of(column.data_type(), bytes_of(&column), table.results.nulls(&codes, column.nulls())));
        }
        self.evaluate(rows)
    }

    /// The rows in which a condition is true.
    pub fn holds(&self, rows: &Rows) -> Result<BooleanBuffer> {
        Ok(true_bits(&self.evaluate(rows)?))
    }

    /// Whether a condition on one layer is true of the one value in `value`.
    pub fn holds_for(&self, value: &ArrayRef) -> Result<bool> {
        Ok(true_bits(&self.of_codes(value)?).value(0))
    }

    /// Keeps in `mask` the pixels of a whole window at which a condition on one small layer is true.
    pub fn filter(&self, pixels: &ArrayRef, mask: &mut Mask) -> Result<()> {
        // Once there is a table of every code, it spares a pass to find the greatest.
        let full = self.tables.as_ref().and_then(|tables| tables.last()?.get()?.as_ref());
        let table = full.map(|table| (Codes::new(pixels), table)).or_else(|| self.table_for(pixels));
        let Some((codes, Table { true_codes: Some(true_codes), of_null, .. })) = table else {
            mask.intersect(&Mask::from_bits(&true_bits(&self.of_codes(pixels)?)));
            return Ok(());
        };
        let Some(valid) = pixels.nulls().map(|valid| Mask::from_bits(valid.inner())) else {
            true_codes.filter(&codes, mask);
            return Ok(());
        };
        let mut nulls = mask.clone();
        nulls.subtract(&valid);
        mask.intersect(&valid);
        true_codes.filter(&codes, mask);
        if true_bits(of_null).value(0) {
            mask.unite(&nulls);
        }
        Ok(())
    }

    fn table_for(&self, column: &ArrayRef) -> Option<(Codes, &Table)> {
        let tables = self.tables.as_ref()?;
        let (codes, data_type) = (Codes::new(column), column.data_type());
        let bits = codes.used_bits();
        let table = tables[bits as usize - 8].get_or_init(|| {
            let every = all_codes(data_type, 1 << bits);
            let results = self.of_codes(&every).ok()?;
            let are_codes = || cmp::eq(&cast(&every, results.data_type()).ok()?, &results).ok();
            Some(Table {
                true_codes: (*results.data_type() == DataType::Boolean).then(|| CodeSet::new(&true_bits(&results))),
                only_widens: matches!(results.data_type(), DataType::Int64 | DataType::Float64)
                    && are_codes().is_some_and(|same| same.false_count() == 0),
                of_null: self.of_codes(&new_null_array(data_type, 1)).ok()?,
                results: CodeTable::new(results),
            })
        });
        Some((codes, table.as_ref()?))
    }
}

impl Split {
    fn new(table: &RasterTable, whole: &Formula) -> Result<Self> {
        let name = |position: usize| format!("#part{position}");
        let mut taken = Vec::new();
        let take_out = |node: Arc<dyn PhysicalExpr>| {
            let only = collect_columns(&node).iter().map(Column::index).exactly_one().ok();
            let Some(index) = only.filter(|&index| table.is_small(whole.columns[index])) else {
                return Ok(Transformed::no(node));
            };
            let position = position_or_push(&mut taken, (index, node));
            let result = Column::new(&name(position), whole.columns.len() + position);
            Ok(Transformed::new(Arc::new(result) as _, true, TreeNodeRecursion::Jump))
        };
        let joined = Arc::clone(&whole.expr).transform_down(take_out)?.data;

        let (mut parts, mut fields) = (Vec::new(), whole.schema.fields().to_vec());
        for (index, node) in taken {
            let (column, schema) = (whole.columns[index], Arc::new(whole.schema.project(&[index])?));
            fields.push(Arc::new(Field::new(name(parts.len()), node.data_type(&whole.schema)?, true)));
            parts.push(Formula::planned(table, reassign_expr_columns(node, &schema)?, vec![column], schema)?);
        }
        Ok(Self { parts, joined, schema: Arc::new(Schema::new(fields)) })
    }
}

fn compute(
    expr: &Arc<dyn PhysicalExpr>,
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    length: usize,
) -> Result<ArrayRef> {
    let options = RecordBatchOptions::new().with_row_count(Some(length));
    expr.evaluate(&RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)?.into_array(length)
}

/// An untyped NULL is not true either.
pub fn true_bits(verdicts: &ArrayRef) -> BooleanBuffer {
    match verdicts.as_boolean_opt().map(|verdicts| (verdicts.values(), verdicts.nulls())) {
        Some((bits, Some(valid))) => bits & valid.inner(),
        Some((bits, None)) => bits.clone(),
        None => BooleanBuffer::new_unset(verdicts.len()),
    }
}
