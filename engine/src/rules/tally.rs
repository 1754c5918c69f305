//! Splits an aggregate over pixels into tallies, which the scan's workers add up, and a merge above them.
//!
//! It runs after type coercion and before the optimizer rewrites sums and common subexpressions. What it does not
//! take goes the plain path, as pixel rows, which defines every answer.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::optimizer::AnalyzerRule;

use super::merge::Splitter;
use crate::RasterTable;
use crate::functions::needs_simplifying;
use crate::table::{TallyTable, is_self_contained};

/// The analyzer rule that has the scan add up an aggregate over a [`RasterTable`], instead of making pixel rows.
#[derive(Debug)]
pub struct TallyPixels;

impl AnalyzerRule for TallyPixels {
    fn name(&self) -> &str {
        "tally_pixels"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |plan: LogicalPlan| {
            let tallied = if let LogicalPlan::Aggregate(aggregate) = &plan { tallied(aggregate)? } else { None };
            Ok(tallied.map_or(Transformed::no(plan), Transformed::yes))
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// Whether a plan merges the tallies of one zone, then only filters, projects and sorts, and can run as it is.
pub fn only_merges_tallies(plan: &LogicalPlan) -> bool {
    let needs_rewriting = |expr: &Expr| {
        Ok(match expr {
            Expr::Literal(..) => false,
            Expr::AggregateFunction(call) => call.params.distinct,
            // Some functions take a constant only once it has been folded into a literal.
            _ => needs_simplifying(expr) || !expr.any_column_refs(),
        })
    };
    let runs_as_it_is = |expr: &Expr| is_self_contained(expr) && matches!(expr.exists(needs_rewriting), Ok(false));
    let is_merge = match (plan, &plan.inputs()[..]) {
        (LogicalPlan::Aggregate(_), [LogicalPlan::TableScan(scan)]) => source_as_provider(&scan.source)
            .is_ok_and(|table| table.downcast_ref::<TallyTable>().is_some_and(|tallies| !tallies.is_list())),
        (LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::Sort(_), [input]) => {
            only_merges_tallies(input)
        }
        _ => false,
    };
    is_merge && plan.expressions().iter().all(runs_as_it_is)
}

/// Filters and projections of the table of pixels, as expressions over the table itself.
struct PixelView {
    table: RasterTable,
    filters: Vec<Expr>,
    columns: Vec<Expr>,
}

impl PixelView {
    fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        if let LogicalPlan::TableScan(scan) = plan {
            let table = source_as_provider(&scan.source)
                .ok()
                .and_then(|provider| provider.downcast_ref::<RasterTable>().cloned());
            let columns = plan.schema().fields().iter().map(|field| ident(field.name())).collect();
            let filters = scan.filters.iter().cloned().map(unnormalize_col).collect();
            return Ok(table.filter(|_| scan.fetch.is_none()).map(|table| Self { table, filters, columns }));
        }
        let input = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => plan.inputs()[0],
            _ => return Ok(None),
        };
        let Some(mut view) = Self::of(input)? else { return Ok(None) };
        let Some(exprs) = view.inline(plan.expressions(), input.schema())? else { return Ok(None) };
        match plan {
            LogicalPlan::Projection(_) => view.columns = exprs,
            _ => view.filters.extend(exprs.into_iter().flat_map(split_conjunction_owned)),
        }
        Ok(Some(view))
    }

    /// Expressions over the view as expressions over the table, if the scan can evaluate them all.
    fn inline(&self, exprs: Vec<Expr>, schema: &DFSchema) -> Result<Option<Vec<Expr>>> {
        if !exprs.iter().all(is_self_contained) {
            return Ok(None);
        }
        let replace = |expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(self.columns[schema.index_of_column(&column)?].clone())),
            Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
            other => Ok(Transformed::no(other)),
        };
        exprs.into_iter().map(|expr| Ok(Some(expr.transform_up(replace)?.data))).collect()
    }
}

fn tallied(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some(view) = PixelView::of(&aggregate.input)? else { return Ok(None) };
    let exprs = [&aggregate.group_expr[..], &aggregate.aggr_expr].concat();
    let Some(mut keys) = view.inline(exprs, aggregate.input.schema())? else { return Ok(None) };
    let aggregates = keys.split_off(aggregate.group_expr.len());

    let mut splitter = Splitter::new(&view.table, view.filters, &aggregates)?;
    let (mut groups, mut results) = (Vec::new(), Vec::new());
    for (index, key) in keys.into_iter().enumerate() {
        let Some(key) = splitter.key(key)? else { return Ok(None) };
        groups.push(key.alias(format!("#group{index}")));
        results.push(ident(format!("#group{index}")));
    }
    for expr in aggregates {
        let Expr::AggregateFunction(call) = expr else { return Ok(None) };
        let Some(result) = splitter.aggregate(call)? else { return Ok(None) };
        results.push(result);
    }

    let (spec, merges) = splitter.finish();
    let tallies = provider_as_source(Arc::new(TallyTable::new(view.table, spec)?));
    let merged = LogicalPlanBuilder::scan("tallies", tallies, None)?.aggregate(groups, merges)?;
    let restore = |(result, (qualifier, field)): (Expr, (_, &FieldRef))| {
        let Column { relation, name, .. } = Column::from((qualifier, field));
        Ok(result.cast_to(field.data_type(), merged.schema())?.alias_qualified(relation, name))
    };
    let columns = results.into_iter().zip(aggregate.schema.iter()).map(restore).collect::<Result<Vec<_>>>()?;
    merged.project(columns)?.build().map(Some)
}
