//! The columns that leave a query, and which of them it only passes through.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use crate::columns::{Columns, Origin};
use crate::expression::type_name;
use crate::mistake::{Checked, mistake};
use crate::plan::Plan;
use crate::rows::Slot;
use crate::widening::widened_type;

/// Makes the result's columns the stream's, and returns their slots and types.
pub fn set_columns(plan: &mut Plan, query: &LogicalPlan, before: &Columns) -> Checked<Vec<(Slot, DataType)>> {
    plan.columns = Columns::default();
    let mut outputs = Vec::new();
    for (index, field) in query.schema().fields().iter().enumerate() {
        let (name, mut kind) = (field.name(), widened_type(field.data_type()));
        if plan.columns.visible.iter().any(|column| column.name == *name) {
            mistake!("two columns of the result are named `{name}`; give one an alias");
        }
        if ["lat", "lon"].contains(&name.as_str()) {
            if !kind.is_numeric() {
                mistake!("`{name}` must be a number, not {}", type_name(&kind));
            }
            kind = DataType::Float64;
        }
        let source = source_of(query, index).and_then(|source| before.find(&source));
        let is_bookkeeping = ["id", "lat", "lon", "parent_id", "h3_distance"].contains(&name.as_str());
        let origin = match source {
            _ if is_bookkeeping => Origin::Other,
            Some(source) if source.name == *name => source.origin,
            _ => Origin::Step,
        };
        let (slot, term) = plan.slot(kind.clone());
        // The hidden `value` lives on while its band does.
        if source.zip(before.find("value")).is_some_and(|(source, value)| source.term.expr == value.term.expr) {
            plan.columns.set_hidden("value", term.clone());
        }
        plan.columns.set(name, term, origin);
        outputs.push((slot, kind));
    }
    Ok(outputs)
}

/// The column of the stream that a plan's column is, if it is only passed through.
fn source_of(plan: &LogicalPlan, index: usize) -> Option<String> {
    let through = |expr: &Expr, input: &LogicalPlan| {
        source_of(input, input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?)?)
    };
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan.projected_schema.field(index).name().clone()),
        LogicalPlan::Projection(node) => through(node.expr.get(index)?, &node.input),
        LogicalPlan::Aggregate(node) => through(node.group_expr.get(index)?, &node.input),
        LogicalPlan::SubqueryAlias(node) => source_of(&node.input, index),
        LogicalPlan::Union(node) => node.inputs.iter().map(|input| source_of(input, index)).all_equal_value().ok()?,
        _ => {
            let column = Expr::from(plan.schema().qualified_field(index));
            plan.inputs().into_iter().find_map(|input| through(&column, input))
        }
    }
}
