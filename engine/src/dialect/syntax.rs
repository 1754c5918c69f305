//! Small questions about, and changes to, the parser's syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, UnaryOperator, Value, VisitMut,
    VisitorMut,
};

use crate::catalog::Meaning;
use crate::{Error, Result, functions};

/// The two halves of `isoweek(x)`, under names that no query can spell.
pub const ISO_YEAR: &str = "ISO year";
pub const ISO_WEEK: &str = "ISO week";

pub fn name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        _ => None,
    }
}

/// A literal, where NULL is `Some(None)`.
pub fn literal(expr: &Expr) -> Option<Option<Meaning>> {
    let number = |text: &str| text.parse().map(Meaning::Whole).or_else(|_| text.parse().map(Meaning::Real)).ok();
    match expr {
        Expr::Value(value) => match &value.value {
            Value::Null => Some(None),
            Value::Boolean(truth) => Some(Some(Meaning::Boolean(*truth))),
            Value::Number(text, _) => number(text).map(Some),
            Value::SingleQuotedString(text) => Some(Some(Meaning::Text(text.clone()))),
            _ => None,
        },
        Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
            let factor = if *sign == UnaryOperator::Minus { -1 } else { 1 };
            match literal(expr)?? {
                Meaning::Whole(number) => Some(Some(Meaning::Whole(number * factor))),
                Meaning::Real(number) => Some(Some(Meaning::Real(number * factor as f64 + 0.0))),
                _ => None,
            }
        }
        _ => None,
    }
}

/// A call's name, which is already in lower case.
pub fn function_name(function: &Function) -> &str {
    match &function.name.0[..] {
        [part] => part.as_ident().map_or("", |name| &name.value),
        _ => "",
    }
}

/// The argument of a call that has just one and no clauses in its parentheses. `*` is `Some(None)`.
pub fn only_argument(function: &Function) -> Option<Option<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return None };
    match &list.args[..] {
        _ if !list.clauses.is_empty() || !function.within_group.is_empty() || function.null_treatment.is_some() => None,
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] => Some(Some(argument)),
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => Some(None),
        _ => None,
    }
}

/// The call, if the expression is an aggregate.
pub fn aggregate(expr: &Expr) -> Option<&Function> {
    let Expr::Function(function @ Function { over: None, .. }) = expr else { return None };
    let name = function_name(function);
    let is_aggregate = matches!(name, "count" | "sum" | "avg" | "min" | "max")
        || (!matches!(name, "isoweek" | ISO_YEAR | ISO_WEEK) && functions::aggregate(name).is_some());
    is_aggregate.then_some(function)
}

pub fn has_aggregate(expr: &Expr) -> bool {
    aggregate(expr).is_some() || children(expr).iter().any(has_aggregate)
}

/// Adds the names in an expression, less those that are `aliases` outside an aggregate.
pub fn collect_names(expr: &Expr, aliases: &[&str], names: &mut Vec<String>) {
    names.extend(name(expr).filter(|name| !aliases.contains(name)).map(String::from));
    let aliases = if aliases.is_empty() || aggregate(expr).is_some() { &[] } else { aliases };
    children(expr).iter().for_each(|child| collect_names(child, aliases, names));
}

fn children(expr: &Expr) -> Vec<Expr> {
    let mut children = Vec::new();
    let collected = for_each_child(&mut expr.clone(), |child| {
        children.push(std::mem::replace(child, Expr::value(Value::Null)));
        Ok(())
    });
    collected.map_or(Vec::new(), |()| children)
}

/// The year and week that `isoweek(x)` stands for, if the expression is that.
pub fn iso_parts(expr: &Expr) -> Option<[Expr; 2]> {
    let Expr::Function(function) = expr else { return None };
    let part = |name| Expr::Function(Function { name: vec![Ident::new(name)].into(), ..function.clone() });
    (function_name(function) == "isoweek").then(|| [ISO_YEAR, ISO_WEEK].map(part))
}

/// Calls `visit` on each expression directly inside this one, but on none inside a subquery.
pub fn for_each_child(expr: &mut Expr, visit: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    struct Children<F> {
        depth: usize,
        visit: F,
    }
    impl<F: FnMut(&mut Expr) -> Result<()>> VisitorMut for Children<F> {
        type Break = Error;

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
            self.depth += 1;
            match if self.depth == 2 { (self.visit)(expr) } else { Ok(()) } {
                Ok(()) => ControlFlow::Continue(()),
                Err(error) => ControlFlow::Break(error),
            }
        }

        fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }
    }
    expr.visit(&mut Children { depth: 0, visit }).break_value().map_or(Ok(()), Err)
}
