//! Expressions over pixels and over groups of them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::datetime::date_part;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, ident, lit};
use datafusion::sql::sqlparser::ast::{self, Ident, UnaryOperator};

use super::aggregate::Grouping;
use super::arithmetic::{arithmetic, arithmetic_operator, with_vectors};
use super::syntax::{self, ISO_WEEK, ISO_YEAR, for_each_child, function_name, only_argument};
use crate::catalog::{Kind, Layer, Meaning};
use crate::error::refuse;
use crate::functions::{self, Numpy, inside_finite};
use crate::{Error, RasterTable, Result};

/// A translated expression.
#[derive(Clone, Debug)]
pub struct Term {
    pub expr: Expr,
    pub kind: Kind,
    /// The layer whose values it has, which decides the literals that it may be compared with.
    pub layer: Option<Arc<Layer>>,
    /// Whether it is that layer's value at a pixel, rather than an aggregate of those.
    pub is_pixel: bool,
}

impl Term {
    pub fn new(expr: Expr, kind: Kind) -> Self {
        Self { expr, kind, layer: None, is_pixel: false }
    }

    /// What results and DataFusion's functions see: for a label, its meaning.
    pub fn value(self) -> Expr {
        match self.kind {
            Kind::Label(meanings) => meanings.value(self.expr),
            _ => self.expr,
        }
    }

    pub fn sort_key(self) -> Expr {
        match self.kind {
            Kind::Label(meanings) => meanings.sort_position(self.expr),
            _ => self.expr,
        }
    }

    /// The term as a number, where booleans are 1 and 0. `source` is what messages call it.
    pub fn number(self, source: &ast::Expr) -> Result<Self> {
        let one_or_zero = match &self.kind {
            Kind::Whole(_) | Kind::Real => return Ok(self),
            Kind::Label(meanings) => meanings.one_or_zero(self.expr),
            Kind::Other(DataType::Boolean | DataType::Null) => Some(cast(self.expr, DataType::Int64)),
            Kind::Date | Kind::Other(_) => None,
        };
        one_or_zero
            .map(|expr| Self::new(expr, Kind::Whole(1)))
            .ok_or_else(|| Error::Request(format!("{source} is not numeric")))
    }

    pub fn cast(self, to: &DataType) -> Expr {
        match &self.expr {
            _ if self.kind.data_type() == *to => self.expr,
            Expr::Literal(value, _) if let Ok(value) = value.cast_to(to) => lit(value),
            _ => cast(self.expr, to.clone()),
        }
    }

    /// A term of a type that DataFusion chose.
    pub fn of_type(expr: Expr, data_type: DataType) -> Self {
        let kind = match &data_type {
            whole if whole.is_integer() => Kind::Whole(63),
            real if real.is_numeric() => Kind::Real,
            DataType::Date32 => Kind::Date,
            _ => Kind::Other(data_type.clone()),
        };
        let expr = Self::new(expr, Kind::Other(data_type)).cast(&kind.data_type());
        Self::new(expr, kind).tidied()
    }

    /// Makes NaN and infinity NULL, and -0 plain 0, so that they neither compare nor count as values of their own.
    pub fn tidied(self) -> Self {
        match self.kind {
            Kind::Real if inside_finite(&self.expr).is_none() => {
                Self { expr: functions::finite(self.expr, None), ..self }
            }
            _ => self,
        }
    }
}

/// Translates the expressions of one SELECT.
pub struct Translator<'a> {
    pub table: &'a RasterTable,
    context: &'a mut dyn RelationPlannerContext,
    /// Present while expressions are over groups. Inside an aggregate they are over pixels again.
    pub grouping: Option<Grouping>,
    /// Names that stand for other expressions, outside aggregates.
    pub aliases: Vec<(String, ast::Expr)>,
    pub windows: Vec<Expr>,
}

impl<'a> Translator<'a> {
    pub fn new(table: &'a RasterTable, context: &'a mut dyn RelationPlannerContext) -> Self {
        Self { table, context, grouping: None, aliases: Vec::new(), windows: Vec::new() }
    }

    pub fn is_column(&self, name: &str) -> bool {
        self.table.layer(name).is_some() || self.table.named_column(name).is_some()
    }

    /// Whether this is a name that stands for nothing.
    pub fn is_unknown(&self, expr: &ast::Expr) -> bool {
        syntax::name(expr)
            .is_some_and(|name| !self.is_column(name) && self.aliases.iter().all(|(alias, _)| alias != name))
    }

    pub fn term(&mut self, source: &ast::Expr) -> Result<Term> {
        if let Some((_, aliased)) = self.aliases.iter().find(|(alias, _)| Some(alias.as_str()) == syntax::name(source))
        {
            let (aliased, aliases) = (aliased.clone(), std::mem::take(&mut self.aliases));
            let term = self.term(&aliased);
            self.aliases = aliases;
            return term;
        }
        if let Some(key) = self.grouping.as_ref().and_then(|grouping| grouping.key(source)) {
            return Ok(key);
        }
        if let Some(literal) = syntax::literal(source) {
            return Ok(constant(literal));
        }
        if let Some(call) = syntax::aggregate(source) {
            return self.aggregate(call, source);
        }
        if let Some(condition) = self.known_condition(source)? {
            return Ok(Term::new(condition, Kind::Other(DataType::Boolean)));
        }
        match source {
            ast::Expr::Identifier(name) => {
                let term = self.column(&name.value)?;
                self.of_group(term, source)
            }
            ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr } => self.number(expr),
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                Ok(arithmetic(constant(Some(Meaning::Whole(0))), Operator::Minus, self.number(expr)?))
            }
            ast::Expr::BinaryOp { left, op, right } if let Some(operator) = arithmetic_operator(op) => {
                Ok(arithmetic(self.number(left)?, operator, self.number(right)?))
            }
            ast::Expr::Function(call) if matches!(function_name(call), ISO_YEAR | ISO_WEEK | "isoweek") => {
                self.iso_part(call)
            }
            ast::Expr::Function(call) if let Some(suggestion) = functions::unknown(function_name(call)) => {
                refuse!("There is no function {}{suggestion}", call.name)
            }
            // DataFusion's would stop the query at the first negative pixel.
            ast::Expr::Function(call)
                if function_name(call) == "sqrt"
                    && let Some(Some(argument)) = only_argument(call) =>
            {
                Ok(Term::new(Numpy::SquareRoot.call(vec![self.number(argument)?.cast(&DataType::Float64)]), Kind::Real)
                    .tidied())
            }
            _ => {
                let (expr, data_type) = self.standard(source, |translator, child| translator.term(child))?;
                if !matches!(expr.clone().unalias(), Expr::WindowFunction(_)) {
                    return Ok(Term::of_type(with_vectors(expr, &data_type), data_type));
                }
                let name = format!("#window{}", self.windows.len());
                self.windows.push(expr.unalias().alias(&name));
                Ok(Term::of_type(ident(name), data_type))
            }
        }
    }

    pub fn number(&mut self, source: &ast::Expr) -> Result<Term> {
        self.term(source)?.number(source)
    }

    fn column(&self, name: &str) -> Result<Term> {
        if let Some(layer) = self.table.layer(name) {
            return Ok(Term {
                expr: layer.key.clone(),
                kind: layer.kind.clone(),
                layer: Some(Arc::clone(layer)),
                is_pixel: true,
            });
        }
        match self.table.named_column(name) {
            Some(column) => Ok(Term::new(column.expr(), Kind::Real)),
            None => refuse!("Layer {name} is invalid{}", self.table.suggestion(name)),
        }
    }

    fn iso_part(&mut self, call: &ast::Function) -> Result<Term> {
        let part = match function_name(call) {
            ISO_YEAR => "isoyear",
            ISO_WEEK => "week",
            _ => refuse!("isoweek gives two columns, so it cannot be part of an expression"),
        };
        let Some(Some(argument)) = only_argument(call).filter(|_| call.filter.is_none() && call.over.is_none()) else {
            refuse!("isoweek takes one date layer");
        };
        match self.term(argument)? {
            Term { expr, kind: Kind::Date, .. } => {
                Ok(Term::new(cast(date_part().call(vec![lit(part), expr]), DataType::Int64), Kind::Whole(32)))
            }
            _ => refuse!("isoweek needs a date layer, and {argument} is not one"),
        }
    }

    /// Has DataFusion plan a node that the dialect has no rule for, with the nodes inside it from `child`.
    pub fn standard(
        &mut self,
        source: &ast::Expr,
        mut child: impl FnMut(&mut Self, &ast::Expr) -> Result<Term>,
    ) -> Result<(Expr, DataType)> {
        let (mut node, mut fields, mut children) = (source.clone(), Vec::new(), Vec::new());
        for_each_child(&mut node, |inner| {
            if syntax::literal(inner).is_none() {
                let term = child(self, inner)?;
                let data_type = match &term.kind {
                    Kind::Label(meanings) => meanings.value_type(),
                    Kind::Whole(64..) => DataType::Float64,
                    kind => kind.data_type(),
                };
                let name = format!("#{}", children.len());
                children.push(if matches!(term.kind, Kind::Label(_)) { term.value() } else { term.cast(&data_type) });
                *inner = ast::Expr::Identifier(Ident::new(&name));
                fields.push(Field::new(name, data_type, true));
            }
            Ok(())
        })?;
        let schema = DFSchema::try_from(Schema::new(fields))?;
        let planned = self.context.sql_to_expr(node, &schema).map_err(Error::of_planning)?;
        let data_type =
            planned.get_type(&schema).map_err(|error| Error::Request(format!("{source}: {}", Error::from(error))))?;
        let filled = planned.transform_up(|expr| match &expr {
            Expr::Column(column) => Ok(Transformed::yes(children[schema.index_of_column(column)?].clone())),
            _ => Ok(Transformed::no(expr)),
        })?;
        Ok((filled.data, data_type))
    }
}

pub fn constant(literal: Option<Meaning>) -> Term {
    match literal {
        None => Term::new(lit(ScalarValue::Null), Kind::Other(DataType::Null)),
        Some(Meaning::Boolean(truth)) => Term::new(lit(truth), Kind::Other(DataType::Boolean)),
        Some(Meaning::Whole(number)) => {
            Term::new(lit(number), Kind::Whole(u64::BITS - number.unsigned_abs().leading_zeros()))
        }
        Some(Meaning::Real(number)) => Term::new(lit(number), Kind::Real),
        Some(Meaning::Text(text)) => Term::new(lit(text), Kind::Other(DataType::Utf8)),
    }
}
