//! Parses a statement, and lifts out each SELECT that stands directly on pixels.

use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Distinct, Expr, GroupByExpr, Ident, LimitClause, ObjectNamePart, OrderBy, OrderByExpr, OrderByKind, Query,
    SelectItem, SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use super::syntax;
use super::tokens::tokenize;
use crate::catalog::Meaning;
use crate::error::refuse;
use crate::sql::{self, syntax_error};
use crate::{Catalog, Error, Result};

/// A SELECT over pixels, with every clause that the dialect has.
#[derive(Debug)]
pub struct PixelSelect {
    pub is_outermost: bool,
    pub is_distinct: bool,
    pub items: Vec<(Expr, Option<String>)>,
    pub from: String,
    pub condition: Option<Expr>,
    /// `None` is GROUP BY ALL.
    pub keys: Option<Vec<Expr>>,
    pub having: Option<Expr>,
    pub order: Vec<OrderByExpr>,
    pub limit: Option<usize>,
    pub offset: usize,
}

impl PixelSelect {
    /// The names that it reads. An alias is not one: it must not change the grid or switch coverage on.
    fn names(&self, catalog: &Catalog) -> Vec<String> {
        let aliases = self.items.iter().filter_map(|(_, alias)| alias.as_deref()).collect_vec();
        let key_aliases = aliases.iter().copied().filter(|alias| !catalog.is_defined(alias)).collect_vec();
        let mut names = vec![self.from.clone()];
        for expr in self.items.iter().map(|(expr, _)| expr).chain(&self.condition) {
            syntax::collect_names(expr, &[], &mut names);
        }
        for key in self.keys.iter().flatten() {
            syntax::collect_names(key, if syntax::name(key).is_some() { &key_aliases } else { &[] }, &mut names);
        }
        for expr in self.having.iter().chain(self.order.iter().map(|key| &key.expr)) {
            syntax::collect_names(expr, &aliases, &mut names);
        }
        names
    }
}

/// A parsed query.
#[derive(Debug)]
pub struct Statement {
    /// Standard SQL, in which the table `#N` stands for the Nth of `selects`.
    pub(super) outer: ast::Statement,
    pub(super) selects: Vec<PixelSelect>,
    /// Every name in those that may be a layer or a column, with each one's table first.
    pub names: Vec<String>,
}

impl Statement {
    pub fn parse(sql: &str, catalog: &Catalog) -> Result<Self> {
        let mut outer = sql::select_of(tokenize(sql, catalog)?)?;
        let mut lifter = Lifter::default();
        if let ControlFlow::Break(error) = outer.visit(&mut lifter) {
            return Err(error);
        }
        if lifter.selects.is_empty() {
            refuse!("The query needs FROM, with the name of a layer or `data`");
        }
        let names = lifter.selects.iter().flat_map(|select| select.names(catalog)).unique().collect();
        Ok(Self { outer, selects: lifter.selects, names })
    }
}

/// The tables that one query's WITH defines. Each is seen only after its own definition.
struct Scope {
    tables: Vec<String>,
    defined: usize,
}

#[derive(Default)]
struct Lifter {
    scopes: Vec<Scope>,
    selects: Vec<PixelSelect>,
}

impl VisitorMut for Lifter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.value.clone());
        self.scopes.push(Scope { tables: tables.collect(), defined: 0 });
        enclose_operands(&mut query.body, false).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let lifted = self.lift(query);
        self.scopes.pop();
        if let Some(parent) = self.scopes.last_mut() {
            parent.defined += 1;
        }
        lifted.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    /// Writes each expression one way, so that equal trees mean equal expressions.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Identifier(name) => name.quote_style = None,
            Expr::Function(function) => {
                if let [ObjectNamePart::Identifier(name)] = &mut function.name.0[..] {
                    *name = Ident::new(name.value.to_lowercase());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn select_all_from(table: usize) -> Result<Box<Query>> {
    let parser = Parser::new(&GenericDialect).try_with_sql(&format!("SELECT * FROM \"#{table}\""));
    parser.and_then(|mut parser| parser.parse_query()).map_err(syntax_error)
}

/// Makes each SELECT of a union a query of its own.
fn enclose_operands(body: &mut Box<SetExpr>, is_operand: bool) -> Result<()> {
    match &mut **body {
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().try_for_each(|side| enclose_operands(side, true))
        }
        SetExpr::Select(select) if select.into.is_some() => refuse!("The query may only read"),
        SetExpr::Select(_) if is_operand => {
            let mut query = select_all_from(0)?;
            std::mem::swap(&mut query.body, body);
            **body = SetExpr::Query(query);
            Ok(())
        }
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        _ => refuse!("The query must be one SELECT statement"),
    }
}

impl Lifter {
    fn lift(&mut self, query: &mut Query) -> Result<()> {
        let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
        let [TableWithJoins { relation: relation @ TableFactor::Table { .. }, joins }] = &mut select.from[..] else {
            return Ok(());
        };
        let written = relation.to_string();
        let TableFactor::Table { name, alias, .. } = relation else { return Ok(()) };
        let from = name.0.iter().filter_map(ObjectNamePart::as_ident).map(|part| &part.value).join(".");
        if !joins.is_empty() || self.scopes.iter().any(|scope| scope.tables.iter().take(scope.defined).contains(&from))
        {
            return Ok(());
        }
        let is_plain = name.0.iter().filter_map(ObjectNamePart::as_ident).all(|part| part.quote_style != Some('\''))
            && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
            && written == alias.as_ref().map_or(name.to_string(), |alias| format!("{name} {alias}"));
        if !is_plain {
            refuse!("FROM takes the name of a layer, not {written}");
        }
        let qualifier = alias.as_ref().map_or(from.clone(), |alias| alias.name.value.clone());

        let mut rest = replace(query, *select_all_from(self.selects.len())?);
        query.with = rest.with.take();
        let _ = visit_expressions_mut(&mut rest, |expr| {
            if let Expr::CompoundIdentifier(parts) = expr
                && let [table, column] = &parts[..]
                && table.value == qualifier
            {
                *expr = Expr::Identifier(Ident::new(&column.value));
            }
            ControlFlow::<()>::Continue(())
        });
        self.selects.push(clauses(rest, from, self.scopes.len() == 1)?);
        Ok(())
    }
}

/// Takes a SELECT apart. Whatever is left over is refused, so that no clause is ever ignored.
fn clauses(mut query: Query, from: String, is_outermost: bool) -> Result<PixelSelect> {
    let order = match query
        .order_by
        .take_if(|order| matches!(order, OrderBy { kind: OrderByKind::Expressions(_), interpolate: None }))
    {
        Some(OrderBy { kind: OrderByKind::Expressions(order), .. }) => order,
        _ => Vec::new(),
    };
    let (limit, offset) = match query
        .limit_clause
        .take_if(|clause| !matches!(clause, LimitClause::LimitOffset { limit_by, .. } if !limit_by.is_empty()))
    {
        Some(LimitClause::LimitOffset { limit, offset, .. }) => (limit, offset.map(|offset| offset.value)),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        None => (None, None),
    };
    let row_count = |count: Expr| match syntax::literal(&count) {
        Some(Some(Meaning::Whole(rows @ 0..))) => Ok((rows as usize).min(usize::MAX / 4)),
        _ => refuse!("LIMIT and OFFSET take a whole number, not {count}"),
    };
    let SetExpr::Select(select) = &mut *query.body else { refuse!("The query must be a SELECT") };
    let item = |item| match item {
        SelectItem::UnnamedExpr(expr) => Ok((expr, None)),
        SelectItem::ExprWithAlias { expr, alias } => Ok((expr, Some(alias.value))),
        other => refuse!("SELECT {other} is not supported over pixels; name the layers that you want"),
    };
    let keys = match replace(&mut select.group_by, GroupByExpr::Expressions(Vec::new(), Vec::new())) {
        GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => Some(keys),
        GroupByExpr::All(modifiers) if modifiers.is_empty() => None,
        other => refuse!("{other} is not supported over pixels"),
    };
    select.from.clear();
    let lifted = PixelSelect {
        is_outermost,
        is_distinct: select.distinct.take_if(|distinct| !matches!(distinct, Distinct::On(_)))
            == Some(Distinct::Distinct),
        items: take(&mut select.projection).into_iter().map(item).try_collect()?,
        from,
        condition: select.selection.take(),
        keys,
        having: select.having.take(),
        order,
        limit: limit.map(row_count).transpose()?,
        offset: offset.map(row_count).transpose()?.unwrap_or(0),
    };
    match query.to_string().replacen("SELECT", "", 1).trim() {
        _ if lifted.items.is_empty() => refuse!("SELECT needs at least one column"),
        "" => Ok(lifted),
        rest => refuse!("{rest} is not supported directly over pixels"),
    }
}
