//! Groups and aggregates.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit, when};
use datafusion::sql::sqlparser::ast::{self, DuplicateTreatment, FunctionArguments};

use super::arithmetic::arithmetic_operator;
use super::syntax::{self, function_name, only_argument};
use super::term::{Term, Translator, constant};
use crate::catalog::{Kind, Meaning, whole_type};
use crate::error::refuse;
use crate::functions::{self, HistogramStatistic};
use crate::{Result, position_or_push};

/// No query sees 2^44 pixels: the world has fewer at 10 m.
const PIXEL_COUNT_BITS: u32 = 44;

/// The keys and aggregates of a SELECT. Above them, each is a column with a name of its own.
#[derive(Default)]
pub struct Grouping {
    /// Each key as it was written, and as a column of the groups.
    keys: Vec<(ast::Expr, Term)>,
    key_exprs: Vec<Expr>,
    aggregates: Vec<Expr>,
}

impl Grouping {
    pub fn key(&self, source: &ast::Expr) -> Option<Term> {
        self.keys.iter().find(|(key, _)| key == source).map(|(_, term)| term.clone())
    }

    fn column_of(&mut self, aggregate: Expr) -> Expr {
        ident(format!("#aggregate{}", position_or_push(&mut self.aggregates, aggregate)))
    }
}

impl Translator<'_> {
    /// Makes expressions range over groups from here on. Returns each key over pixels, and over groups.
    pub fn group_by(&mut self, keys: &[ast::Expr]) -> Result<Vec<(Expr, Expr)>> {
        let (mut grouping, mut both) = (Grouping::default(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            let (term, name) = (self.term(key)?, format!("#key{index}"));
            both.push((term.expr.clone(), ident(&name)));
            grouping.key_exprs.push(term.expr.clone().alias(&name));
            grouping.keys.push((key.clone(), Term { expr: ident(name), ..term }));
        }
        self.grouping = Some(grouping);
        Ok(both)
    }

    /// Puts the grouping, if there is one, on top of a plan of pixels.
    pub fn aggregated(&mut self, pixels: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
        let Some(Grouping { key_exprs, mut aggregates, .. }) = self.grouping.take() else { return Ok(pixels) };
        if key_exprs.is_empty() && aggregates.is_empty() {
            aggregates.push(count_udaf().call(vec![lit(1i64)]));
        }
        let named = aggregates.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("#aggregate{index}")));
        Ok(pixels.aggregate(key_exprs, named)?)
    }

    pub fn groups_are_pixels(&self) -> bool {
        let is_key = |name| {
            self.grouping.iter().flat_map(|grouping| &grouping.keys).any(|(key, _)| syntax::name(key) == Some(name))
        };
        is_key("latitude") && is_key("longitude")
    }

    /// A column that is no key, which a group has only if it is one pixel.
    pub fn of_group(&mut self, term: Term, source: &ast::Expr) -> Result<Term> {
        if self.grouping.is_some() && !self.groups_are_pixels() {
            refuse!("{source} must be in GROUP BY or inside an aggregate");
        }
        Ok(self.of_any_pixel(term))
    }

    /// A term over pixels that is the same throughout each group.
    pub fn of_any_pixel(&mut self, term: Term) -> Term {
        match &mut self.grouping {
            Some(grouping) => Term { expr: grouping.column_of(max_udaf().call(vec![term.expr])), ..term },
            None => term,
        }
    }

    pub fn aggregate(&mut self, call: &ast::Function, source: &ast::Expr) -> Result<Term> {
        let Some(mut grouping) = self.grouping.take() else {
            refuse!("{source} is an aggregate, which is not allowed here")
        };
        let aliases = std::mem::take(&mut self.aliases);
        let term = match function_name(call) {
            "count" | "sum" | "avg" | "min" | "max" => self.basic_aggregate(call, source),
            _ => self.statistic(call, source),
        };
        self.aliases = aliases;
        let Term { expr, kind, layer, .. } = term?;
        let mut expr = grouping.column_of(expr);
        self.grouping = Some(grouping);
        if function_name(call) == "sum" {
            expr = when(expr.clone().is_null(), kind.zero()).otherwise(expr)?;
        }
        Ok(match kind {
            Kind::Other(data_type) => Term::of_type(expr, data_type),
            kind if matches!(function_name(call), "sum" | "avg") => Term::new(expr, kind).tidied(),
            kind => Term { expr, kind, layer, is_pixel: false },
        })
    }

    fn basic_aggregate(&mut self, call: &ast::Function, source: &ast::Expr) -> Result<Term> {
        let name = function_name(call);
        let is_distinct = match &call.args {
            FunctionArguments::List(list) => list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            _ => false,
        };
        let argument = match (name, only_argument(call)) {
            ("count", Some(argument)) => argument.filter(|argument| is_distinct || !self.is_unknown(argument)),
            (_, Some(Some(argument))) => Some(argument),
            _ => refuse!("{source} is not valid: {} takes one value", name.to_uppercase()),
        };
        let (term, condition) = match argument {
            Some(argument) if let Some((term, condition)) = self.only_branch(name, argument)? => {
                (term, Some(condition))
            }
            Some(argument) => (self.term(argument)?, None),
            None => (constant(Some(Meaning::Whole(1))), None),
        };
        let (function, argument, result) = match (name, argument) {
            ("sum", Some(argument)) => {
                let term = term.number(argument)?;
                let kind = match term.kind {
                    Kind::Whole(bits) if whole_type(bits + PIXEL_COUNT_BITS).is_some() => {
                        Kind::Whole(bits + PIXEL_COUNT_BITS)
                    }
                    _ => Kind::Real,
                };
                (sum_udaf(), term.cast(&kind.data_type()), Term::new(lit(0), kind))
            }
            ("avg", Some(argument)) => {
                (avg_udaf(), term.number(argument)?.cast(&DataType::Float64), Term::new(lit(0), Kind::Real))
            }
            ("count", _) => (count_udaf(), term.expr, Term::new(lit(0), Kind::Whole(PIXEL_COUNT_BITS))),
            _ => (if name == "min" { min_udaf() } else { max_udaf() }, term.expr.clone(), term),
        };
        let filter = call.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let filter = conjunction(filter.into_iter().chain(condition)).map(Box::new);
        let expr = AggregateFunction::new_udf(function, vec![argument], is_distinct, filter, Vec::new(), None);
        Ok(Term { expr: Expr::AggregateFunction(expr), ..result })
    }

    /// The `x` and `c` of `CASE WHEN c THEN x END`, where the aggregate is that of `x` with `FILTER (WHERE c)`. The scan
    /// applies a filter to runs of pixels, but would evaluate a CASE for each one.
    fn only_branch(&mut self, aggregate: &str, argument: &ast::Expr) -> Result<Option<(Term, Expr)>> {
        let ast::Expr::Case { operand: None, conditions, else_result, .. } = argument else { return Ok(None) };
        let [ast::CaseWhen { condition, result }] = &conditions[..] else { return Ok(None) };
        let is_real = match (aggregate, else_result.as_deref().map_or(Some(None), syntax::literal)) {
            ("count" | "sum" | "avg", Some(None)) | ("sum", Some(Some(Meaning::Whole(0)))) => false,
            ("sum", Some(Some(Meaning::Real(0.0)))) => true,
            _ => return Ok(None),
        };
        if !self.cannot_fail(result) {
            return Ok(None);
        }
        let Some(condition) = self.known_condition(condition)? else { return Ok(None) };
        let term = match is_real {
            true => Term::new(self.number(result)?.cast(&DataType::Float64), Kind::Real),
            false => self.term(result)?,
        };
        Ok(Some((term.tidied(), condition)))
    }

    /// Whether an expression is only arithmetic on columns and literals. Anything else may need its CASE as a guard.
    fn cannot_fail(&self, expr: &ast::Expr) -> bool {
        match expr {
            ast::Expr::BinaryOp { left, op, right } => {
                arithmetic_operator(op).is_some() && self.cannot_fail(left) && self.cannot_fail(right)
            }
            _ => syntax::literal(expr).is_some() || syntax::name(expr).is_some_and(|name| self.is_column(name)),
        }
    }

    /// Any other aggregate. One that picks a value, as MODE does, gives a value of its layer.
    fn statistic(&mut self, call: &ast::Function, source: &ast::Expr) -> Result<Term> {
        let function = functions::aggregate(function_name(call));
        let histogram = function.as_ref().and_then(|function| function.inner().downcast_ref::<HistogramStatistic>());
        let picks_a_value = histogram.is_some_and(HistogramStatistic::picks_a_value);
        let needs_numbers = !picks_a_value
            && (histogram.is_some()
                || function.as_ref().is_some_and(|f| f.name().starts_with("var") || f.name().starts_with("stddev")));
        let mut picked = None;
        let (expr, data_type) = self.standard(source, |translator, child| {
            let term = translator.term(child)?;
            match &term.kind {
                _ if call.filter.as_deref() == Some(child) => Ok(term),
                _ if needs_numbers => term.number(child),
                Kind::Label(_) if picks_a_value => {
                    picked = Some((term.kind, term.layer.as_ref().map(Arc::clone)));
                    Ok(Term::new(term.expr, Kind::Whole(32)))
                }
                _ => Ok(term),
            }
        })?;
        let (kind, layer) = picked.unwrap_or((Kind::Other(data_type), None));
        Ok(Term { expr: expr.unalias(), kind, layer, is_pixel: false })
    }
}
