//! The SQL of `where`.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Visit, Visitor};
use quadrat_engine::{Error, Result, refuse, sql};

use super::Sql;

impl Sql {
    /// A condition on one row, which always has the same answer.
    pub(crate) fn condition(&self, text: &str, schema: &SchemaRef) -> Result<Expr> {
        let plan = || {
            self.check_length(text)?;
            let (expr, schema) = (sql::parse_expression(text)?, Arc::new(DFSchema::try_from(Arc::clone(schema))?));
            if expr.visit(&mut FindQuery).is_break() {
                refuse!("a subquery is not allowed");
            }
            let expr = self.session.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &schema)?;
            expr.apply(|part| match part {
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) => {
                    Err(Error::Request(format!("{part} is not allowed: it is no value of one row")).into())
                }
                Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
                    Err(Error::Request(format!("{}() is not allowed: its value changes", call.name())).into())
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })?;
            let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(&schema)).build());
            let expr = simplifier.coerce(expr, &schema)?;
            match expr.get_type(&schema)? {
                DataType::Boolean => Ok(simplifier.simplify(expr)?),
                other => refuse!("it must be true or false, not {other}"),
            }
        };
        plan().map_err(|error: Error| Error::Request(format!("where: {error}")))
    }
}

struct FindQuery;

impl Visitor for FindQuery {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        ControlFlow::Break(())
    }
}
