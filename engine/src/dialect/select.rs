//! Plans a SELECT over pixels: its groups, its columns with their names, and its order.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr, cast};
use datafusion::sql::sqlparser::ast::{self, OrderBySort};
use itertools::Itertools;

use super::context::Notes;
use super::statement::PixelSelect;
use super::syntax::{self, ISO_WEEK, ISO_YEAR, function_name, has_aggregate, iso_parts, only_argument};
use super::term::Translator;
use crate::catalog::{Kind, Meaning};
use crate::error::refuse;
use crate::table::PixelColumn;
use crate::{RasterTable, Result};

/// A column of the result.
#[derive(Clone, PartialEq)]
struct Item {
    expr: ast::Expr,
    name: String,
}

impl PixelSelect {
    pub fn plan(&self, table: &RasterTable, context: &mut dyn RelationPlannerContext) -> Result<(LogicalPlan, Notes)> {
        let mut translator = Translator::new(table, context);
        let mut filters = Vec::from_iter(table.layer(&self.from).map(|layer| layer.has_data.clone()));
        filters.extend(self.condition.as_ref().map(|condition| translator.condition(condition)).transpose()?);

        let keys = self.keys(&translator)?;
        let is_grouped =
            !keys.is_empty() || self.having.is_some() || self.items.iter().any(|(expr, _)| has_aggregate(expr));
        let mut group_filters = Vec::new();
        if is_grouped {
            // There is no NULL group. A layer's NULLs are dropped in the scan, where that can save decoding.
            for (key, (of_pixels, of_groups)) in keys.iter().zip(translator.group_by(&keys)?) {
                match syntax::name(key) {
                    Some(_) => filters.push(of_pixels.is_not_null()),
                    None => group_filters.push(of_groups.is_not_null()),
                }
            }
        }
        let (items, key_order) = self.columns(&keys, is_grouped)?;
        let (mut columns, mut notes) = (Vec::new(), Notes::default());
        for item in &items {
            let term = translator.term(&item.expr)?;
            let value = match &term.kind {
                // Outer queries would divide wide integers as decimals of few places.
                Kind::Whole(64..) if !self.is_outermost => cast(term.expr, DataType::Int64),
                Kind::Label(meanings) if meanings.are_mixed() => {
                    notes.mixed_meanings.insert(item.name.clone(), Arc::clone(meanings));
                    term.value()
                }
                _ => term.value(),
            };
            columns.push(value.alias(&item.name));
        }
        if let Some((expr, _)) =
            self.items.iter().find(|(expr, alias)| self.is_outermost && alias.is_none() && lacks_name(expr))
        {
            refuse!("{expr} needs an alias: add AS and a name");
        }
        if let Some(name) = items.iter().map(|item| &item.name).duplicates().next() {
            refuse!("Two columns are named {name}; give one an alias");
        }
        if self.is_outermost && (!is_grouped || translator.groups_are_pixels()) {
            let column =
                |name| items.iter().find(|item| syntax::name(&item.expr) == Some(name)).map(|item| item.name.clone());
            notes.point_columns = column("latitude").zip(column("longitude")).map(Into::into);
        }

        // From here on a name is first a column of the result, and then an aggregate as it is called unaliased.
        let aggregates = items.iter().filter(|item| syntax::aggregate(&item.expr).is_some());
        let unaliased = aggregates.filter_map(|item| Some((default_name(&item.expr)?, item.expr.clone())));
        translator.aliases = items.iter().map(|item| (item.name.clone(), item.expr.clone())).chain(unaliased).collect();
        group_filters.extend(self.having.as_ref().map(|having| translator.condition(having)).transpose()?);
        let mut order = self.order(&mut translator)?;
        translator.aliases.clear();
        for key in &key_order {
            order.push(translator.term(key)?.sort_key().sort(true, false));
        }
        if !is_grouped && (!order.is_empty() || table.is_list()) {
            order.push(PixelColumn::Ordinal.expr().sort(true, false));
        }

        let plan = filtered(table.to_plan()?, filters)?;
        let mut plan = filtered(translator.aggregated(plan)?, group_filters)?;
        for window in translator.windows {
            plan = plan.window([window])?;
        }
        if !order.is_empty() {
            let expr = order.into_iter().unique_by(|key| key.expr.clone()).collect();
            plan = LogicalPlan::Sort(Sort { expr, input: Arc::new(plan.build()?), fetch: None }).into();
        }
        if self.limit.is_some() || self.offset > 0 {
            plan = plan.limit(self.offset, self.limit)?;
        }
        Ok((plan.project(columns)?.build()?, notes))
    }

    /// The keys, with aliases and positions replaced by what they stand for.
    fn keys(&self, translator: &Translator) -> Result<Vec<ast::Expr>> {
        let plain_items = || self.items.iter().map(|(expr, _)| expr).filter(|expr| !has_aggregate(expr)).collect_vec();
        let keys = match &self.keys {
            None => plain_items(),
            Some(keys) if keys.is_empty() && self.is_distinct && plain_items().len() == self.items.len() => {
                plain_items()
            }
            Some(keys) => {
                let aliased =
                    |name| self.items.iter().find(|(_, alias)| alias.as_deref() == Some(name)).map(|(expr, _)| expr);
                let resolve = |key| match syntax::name(key).filter(|name| !translator.is_column(name)).and_then(aliased)
                {
                    Some(expr) => Ok(expr),
                    None => self.at_position(key),
                };
                keys.iter().map(resolve).try_collect()?
            }
        };
        Ok(weeks_last(keys.into_iter().unique().map(|key| (key.clone(), None))).map(|(key, _)| key).collect())
    }

    /// The item that a number stands for, or any other expression itself.
    fn at_position<'a>(&'a self, expr: &'a ast::Expr) -> Result<&'a ast::Expr> {
        match syntax::literal(expr) {
            None => Ok(expr),
            Some(Some(Meaning::Whole(position @ 1..))) if position as usize <= self.items.len() => {
                Ok(&self.items[position as usize - 1].0)
            }
            Some(_) => refuse!("There is no column {expr} in the SELECT list"),
        }
    }

    /// The result's columns, and the keys in the order in which groups are sorted by them.
    fn columns(&self, keys: &[ast::Expr], is_grouped: bool) -> Result<(Vec<Item>, Vec<ast::Expr>)> {
        let item = |(expr, alias): (ast::Expr, Option<String>)| Item {
            name: alias.or_else(|| default_name(&expr)).unwrap_or_else(|| expr.to_string()),
            expr,
        };
        let mut selected = Vec::new();
        for item in weeks_last(self.items.iter().cloned()).map(item) {
            if !selected.contains(&item) {
                selected.push(item);
            }
        }
        let mut items = Vec::new();
        for key in keys {
            match selected.iter().position(|item| item.expr == *key) {
                Some(position) => items.push(selected.remove(position)),
                None if default_name(key).is_some() => items.push(item((key.clone(), None))),
                None if self.is_distinct => refuse!("With DISTINCT, the key {key} must be selected"),
                None => {}
            }
        }
        let key_order = items.iter().map(|item| &item.expr).chain(keys).unique().cloned().collect();
        if !is_grouped {
            let place =
                |item: &Item| ["latitude", "longitude"].iter().position(|name| syntax::name(&item.expr) == Some(name));
            selected.sort_by_key(|item| place(item).unwrap_or(usize::MAX));
        }
        items.extend(selected);
        Ok((items, key_order))
    }

    fn order(&self, translator: &mut Translator) -> Result<Vec<SortExpr>> {
        let mut order = Vec::new();
        for key in &self.order {
            let is_ascending = match (&key.options.sort, &key.with_fill) {
                (None | Some(OrderBySort::Asc), None) => true,
                (Some(OrderBySort::Desc), None) => false,
                _ => refuse!("ORDER BY {key} is not supported"),
            };
            let expr = self.at_position(&key.expr)?;
            // The names in a selected item are layers, even where an alias hides one.
            let hidden = if *expr == key.expr { Vec::new() } else { std::mem::take(&mut translator.aliases) };
            for (part, _) in weeks_last([(expr.clone(), None)]) {
                order.push(
                    translator.term(&part)?.sort_key().sort(is_ascending, key.options.nulls_first.unwrap_or(false)),
                );
            }
            translator.aliases.extend(hidden);
        }
        Ok(order)
    }
}

fn filtered(plan: LogicalPlanBuilder, filters: Vec<Expr>) -> Result<LogicalPlanBuilder> {
    Ok(match conjunction(filters.into_iter().unique()) {
        Some(filter) => plan.filter(filter)?,
        None => plan,
    })
}

/// Replaces each `isoweek(x)` by its year and week, after the other items.
fn weeks_last(
    items: impl IntoIterator<Item = (ast::Expr, Option<String>)>,
) -> impl Iterator<Item = (ast::Expr, Option<String>)> {
    let (weeks, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|(expr, _)| iso_parts(expr).is_some());
    others
        .into_iter()
        .chain(weeks.into_iter().filter_map(|(expr, _)| iso_parts(&expr)).flatten().map(|part| (part, None)))
}

fn lacks_name(expr: &ast::Expr) -> bool {
    default_name(expr).is_none() && iso_parts(expr).is_none()
}

/// What a column is called without an alias, if it may go without one.
fn default_name(expr: &ast::Expr) -> Option<String> {
    let ast::Expr::Function(function) = expr else { return syntax::name(expr).map(String::from) };
    let layer = only_argument(function).flatten().and_then(syntax::name);
    match (function_name(function), layer) {
        (part @ (ISO_YEAR | ISO_WEEK), layer) => {
            let (head, tail) = layer.map_or(("", ""), |layer| layer.rsplit_once("date").unwrap_or(("", layer)));
            Some(format!("{head}{}{tail}", if part == ISO_YEAR { "year" } else { "isoweek" }))
        }
        ("sum" | "avg" | "min" | "max", Some(layer)) if function.over.is_none() => Some(layer.into()),
        (name, _) => syntax::aggregate(expr).map(|_| name.into()),
    }
}
