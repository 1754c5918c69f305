//! Standard SQL over one ordinary table, with Raster SQL's functions and limits but none of its habits.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, VisitMut, VisitorMut, WildcardAdditionalOptions, visit_expressions,
};
use itertools::Itertools;

use super::context::Context;
use crate::{Error, Result};

/// One SELECT, parsed.
#[derive(Debug)]
pub struct StandardSql(datafusion::sql::sqlparser::ast::Statement);

impl StandardSql {
    /// Reads a query.
    ///
    /// # Errors
    /// If it is not one SELECT, or is past the limits on SQL.
    pub fn parse(sql: &str) -> Result<Self> {
        crate::sql::parse_select(sql).map(Self)
    }

    /// The names in its expressions, without their qualifiers.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        let _ = visit_expressions(&self.0, |expr| {
            match expr {
                Expr::Identifier(name) => names.push(name.value.clone()),
                Expr::CompoundIdentifier(parts) => names.extend(parts.last().map(|name| name.value.clone())),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        names
    }

    /// Plans it over `table`, which it calls `name`. The session's scalar functions and planners add to the usual ones.
    /// The `hidden` columns can be read, but are not part of `*`.
    ///
    /// # Errors
    /// If it names anything else, or its types do not fit.
    pub fn plan(
        mut self,
        session: &SessionState,
        (name, table): (&str, Arc<dyn TableProvider>),
        hidden: &[String],
    ) -> Result<LogicalPlan> {
        if !hidden.is_empty() {
            let _ = VisitMut::visit(&mut self.0, &mut Hider { table: name, hidden });
        }
        let context = Context::over_table(session, name, provider_as_source(table));
        SqlToRel::new(&context).sql_statement_to_plan(self.0).map_err(Error::of_planning)
    }
}

struct Hider<'a> {
    table: &'a str,
    hidden: &'a [String],
}

impl Hider<'_> {
    /// What the query calls a relation, and whether it is the table.
    fn identify(&self, relation: &TableFactor) -> (Option<Ident>, bool) {
        match relation {
            TableFactor::Table { name, alias, .. } => {
                let own = name.0.last().and_then(|part| part.as_ident());
                (
                    alias.as_ref().map(|alias| &alias.name).or(own).cloned(),
                    own.is_some_and(|own| own.value == self.table),
                )
            }
            TableFactor::Derived { alias, .. } => (alias.as_ref().map(|alias| alias.name.clone()), false),
            _ => (None, false),
        }
    }

    fn hide(&self, options: &mut WildcardAdditionalOptions) {
        let mut names = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        names.extend(self.hidden.iter().map(|name| ObjectName::from(vec![Ident::new(name)])));
        options.opt_exclude = Some(ExcludeSelectItem::Multiple(names.into_iter().unique().collect()));
    }
}

/// The columns of a join's right side that `*` leaves out, if it is a kind of join for which that is plain.
fn shared_columns(join: &Join) -> Option<&[ObjectName]> {
    use JoinOperator::{CrossJoin, Inner, Left, LeftOuter};
    match &join.join_operator {
        JoinOperator::Join(on) | Inner(on) | Left(on) | LeftOuter(on) | CrossJoin(on) => match on {
            JoinConstraint::Using(columns) => Some(columns),
            JoinConstraint::Natural => None,
            _ => Some(&[]),
        },
        _ => None,
    }
}

impl VisitorMut for Hider<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut relations = Vec::new();
        for from in &select.from {
            relations.push((self.identify(&from.relation), Some(&[][..])));
            relations.extend(from.joins.iter().map(|join| (self.identify(&join.relation), shared_columns(join))));
        }
        let names = relations.iter().filter(|((_, is_table), _)| *is_table);
        let names = names.filter_map(|((name, _), _)| Some(name.as_ref()?.value.clone())).collect_vec();
        // Another relation may have a column of a hidden one's name, so `*` becomes a star for each.
        let star = |((name, _), shared): &((Option<Ident>, bool), Option<&[ObjectName]>)| {
            let opt_exclude = Some(ExcludeSelectItem::Multiple((*shared)?.into())).filter(|_| *shared != Some(&[]));
            let name = SelectItemQualifiedWildcardKind::ObjectName(vec![name.clone()?].into());
            Some(SelectItem::QualifiedWildcard(name, WildcardAdditionalOptions { opt_exclude, ..Default::default() }))
        };
        if relations.len() > 1
            && let Some(stars) = relations.iter().map(star).collect::<Option<Vec<_>>>()
        {
            let expand = |item: SelectItem| if item.to_string() == "*" { stars.clone() } else { vec![item] };
            select.projection = std::mem::take(&mut select.projection).into_iter().flat_map(expand).collect();
        }
        for item in &mut select.projection {
            match item {
                SelectItem::Wildcard(options) if !names.is_empty() => self.hide(options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
                    if name.0.iter().filter_map(|part| part.as_ident()).any(|part| names.contains(&part.value)) =>
                {
                    self.hide(options);
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}
