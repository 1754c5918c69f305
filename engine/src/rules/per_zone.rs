//! Rewrites a plan for one zone into one that gives each zone of a list the rows that it would get alone.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::{Column, JoinType, Result, plan_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, SortExpr,
    ident, lit, when,
};

use crate::table::PixelColumn;

/// The rewritten plan has the zone's position as its first column, and is sorted by it.
pub fn per_zone(plan: &LogicalPlan, zones: usize) -> Result<LogicalPlan> {
    let Zoned { plan: zoned, order } = Rewriter { zones, hidden_columns: 0 }.rewrite(plan)?;
    let order = [zone().sort(true, false)].into_iter().chain(order).collect::<Vec<_>>();
    zoned.sort(order)?.project([zone()].into_iter().chain(columns(plan)))?.build()
}

/// A plan that has the zone's column. Its order is not applied yet, but carried in hidden columns.
struct Zoned {
    plan: LogicalPlanBuilder,
    order: Vec<SortExpr>,
}

struct Rewriter {
    zones: usize,
    hidden_columns: usize,
}

fn zone() -> Expr {
    PixelColumn::Zone.expr()
}

fn columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    plan.schema().columns().into_iter().map(Expr::Column)
}

impl Rewriter {
    fn rewrite(&mut self, node: &LogicalPlan) -> Result<Zoned> {
        let unsupported = |what: &str| {
            plan_err!("{what} cannot be used with a list of features; use --geometry, or query the result")
        };
        let mut has_subquery = false;
        node.apply_subqueries(|_| {
            has_subquery = true;
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Stop)
        })?;
        let input = match (node, &node.inputs()[..]) {
            _ if has_subquery => return unsupported("A subquery in an expression"),
            (LogicalPlan::TableScan(_), _) => return Ok(Zoned { plan: node.clone().into(), order: Vec::new() }),
            (_, [input]) => *input,
            _ => return unsupported("A join, a union or VALUES"),
        };
        let Zoned { plan, mut order } = self.rewrite(input)?;
        let plan = match node {
            LogicalPlan::Filter(filter) => plan.filter(filter.predicate.clone())?,
            LogicalPlan::SubqueryAlias(alias) => plan.alias(alias.alias.clone())?,
            LogicalPlan::Projection(projection) => {
                let hidden = order.iter().map(|key| key.expr.clone());
                plan.project(projection.expr.iter().cloned().chain([zone()]).chain(hidden))?
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let mut exprs: Vec<_> = columns(plan.plan()).collect();
                let mut hide = |key: &SortExpr| {
                    let name = self.hidden_name();
                    exprs.push(key.expr.clone().alias(&name));
                    key.with_expr(ident(name))
                };
                // The earlier order breaks ties.
                order = sort.expr.iter().map(&mut hide).chain(order).collect();
                plan.project(exprs)?
            }
            LogicalPlan::Limit(limit) => self.limit(limit, plan, &order)?,
            LogicalPlan::Distinct(Distinct::All(_)) => {
                order.clear();
                plan.project(columns(input).chain([zone()]))?.distinct()?
            }
            LogicalPlan::Aggregate(aggregate)
                if !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) =>
            {
                order.clear();
                self.aggregate(aggregate, plan)?
            }
            LogicalPlan::Window(_) => return unsupported("A window function"),
            other => return unsupported(&other.display().to_string()),
        };
        Ok(Zoned { plan, order })
    }

    fn hidden_name(&mut self) -> String {
        self.hidden_columns += 1;
        format!("#order{}", self.hidden_columns)
    }

    fn limit(&mut self, limit: &Limit, plan: LogicalPlanBuilder, order: &[SortExpr]) -> Result<LogicalPlanBuilder> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return plan_err!("LIMIT and OFFSET take a whole number");
        };
        let name = self.hidden_name();
        let order = if order.is_empty() { vec![zone().sort(true, false)] } else { order.to_vec() };
        let number = row_number().partition_by(vec![zone()]).order_by(order).build()?.alias(&name);
        let last = fetch.map_or(u64::MAX, |fetch| (skip as u64).saturating_add(fetch as u64));
        plan.window([number])?.filter(ident(&name).gt(lit(skip as u64)).and(ident(&name).lt_eq(lit(last))))
    }

    fn aggregate(&self, aggregate: &Aggregate, plan: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
        let keys = [zone()].into_iter().chain(aggregate.group_expr.iter().cloned());
        let grouped = plan.aggregate(keys, aggregate.aggr_expr.clone())?;
        if !aggregate.group_expr.is_empty() {
            return Ok(grouped);
        }
        // Without keys there is always one row, so a zone with no pixels needs one too.
        const EVERY_ZONE: &str = "#every_zone";
        let positions = RecordBatch::try_from_iter([(
            EVERY_ZONE,
            Arc::new(UInt32Array::from_iter_values(0..self.zones as u32)) as _,
        )])?;
        let every_zone = provider_as_source(Arc::new(MemTable::try_new(positions.schema(), vec![vec![positions]])?));
        let keys = (vec![Column::from_name(EVERY_ZONE)], vec![Column::from_name(PixelColumn::ZONE)]);
        let joined =
            LogicalPlanBuilder::scan("zones", every_zone, None)?.join(grouped.build()?, JoinType::Left, keys, None)?;
        let mut results = vec![ident(EVERY_ZONE).alias(PixelColumn::ZONE)];
        for (expr, field) in aggregate.aggr_expr.iter().zip(aggregate.schema.fields()) {
            let mut result = ident(field.name());
            if let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data
                && let of_nothing = call.func.default_value(field.data_type())?
                && !of_nothing.is_null()
            {
                result = when(result.clone().is_null(), lit(of_nothing)).otherwise(result)?.alias(field.name());
            }
            results.push(result);
        }
        joined.project(results)
    }
}
