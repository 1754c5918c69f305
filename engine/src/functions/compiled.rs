//! An expression that a plan sees as one call.
//!
//! Whenever DataFusion wants an expression's type it names each node, and a name spells out all the nodes below. For
//! the deep trees of derived layers, that would be half the time of planning.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, ident,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;
use quadrat_raster::kernel::{CodeTable, Codes, all_codes, is_small};

use super::numpy;

/// After this many rows, a table of all 16-bit codes is cheaper than going on without one.
const ROWS_BEFORE_TABLE: usize = 1 << 17;

#[derive(Debug)]
pub struct Compiled {
    name: String,
    expr: Expr,
    data_type: DataType,
    /// The columns that the expression reads, which are the call's arguments.
    schema: SchemaRef,
    signature: Signature,
    physical: OnceLock<Result<Arc<dyn PhysicalExpr>, Arc<DataFusionError>>>,
    rows_seen: AtomicUsize,
    /// The result for each code, if the expression computes with one small layer. Only widening it needs no table.
    table: Option<OnceLock<Option<CodeTable>>>,
}

impl Compiled {
    /// A call that gives `expr`, which is of `data_type`, reads some of `columns` and needs no coercion.
    pub fn call(name: String, expr: Expr, data_type: DataType, columns: &[Field]) -> Expr {
        let is_read = |field: &&Field| expr.column_refs().iter().any(|column| column.name == *field.name());
        let schema = Arc::new(Schema::new(columns.iter().filter(is_read).cloned().collect_vec()));
        let arguments = schema.fields().iter().map(|field| ident(field.name())).collect();
        let computes = expr.exists(|node| Ok(numpy::is_operation(node))).unwrap_or(false);
        let takes_table = computes && matches!(&schema.fields()[..], [only] if is_small(only.data_type()));
        ScalarUDF::from(Self {
            name,
            expr,
            data_type,
            schema,
            signature: Signature::variadic_any(Volatility::Immutable),
            physical: OnceLock::new(),
            rows_seen: AtomicUsize::new(0),
            table: takes_table.then(OnceLock::new),
        })
        .call(arguments)
    }

    fn evaluate(&self, columns: Vec<ArrayRef>, options: &Arc<ConfigOptions>) -> Result<ArrayRef> {
        let physical = self.physical.get_or_init(|| {
            let mut properties = ExecutionProps::new();
            properties.config_options = Some(Arc::clone(options));
            let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
            Ok(create_physical_expr(&self.expr, &schema, &properties, &Default::default())?)
        });
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        physical.as_ref()?.evaluate(&batch)?.into_array(batch.num_rows())
    }

    fn table(&self, codes: &ArrayRef, options: &Arc<ConfigOptions>) -> Option<&CodeTable> {
        let table = self.table.as_ref()?;
        if self.rows_seen.fetch_add(codes.len(), Ordering::Relaxed) < ROWS_BEFORE_TABLE {
            return None;
        }
        let every = || all_codes(codes.data_type(), 1 << Codes::new(codes).bits());
        table.get_or_init(|| self.evaluate(vec![every()], options).ok().map(CodeTable::new)).as_ref()
    }
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.expr == other.expr
    }
}

impl Eq for Compiled {}

impl Hash for Compiled {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl ScalarUDFImpl for Compiled {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer may try a condition on untyped NULLs.
        let column = |(value, field): (&ColumnarValue, &Arc<Field>)| {
            Result::<_>::Ok(cast(&value.to_array(call.number_rows)?, field.data_type())?)
        };
        let columns: Vec<_> = call.args.iter().zip(self.schema.fields()).map(column).try_collect()?;
        if let [only] = &columns[..]
            && only.null_count() == 0
            && let Some(table) = self.table(only, &call.config_options)
        {
            return Ok(table.look_up(&Codes::new(only), None)?.into());
        }
        Ok(self.evaluate(columns, &call.config_options)?.into())
    }
}
