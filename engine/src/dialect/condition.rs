//! Conditions, and the rules by which a literal is compared with a layer.

use chrono::NaiveDate;
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use itertools::{Itertools, MinMaxResult};

use super::syntax;
use super::term::{Term, Translator, constant};
use crate::catalog::{Kind, Meaning};
use crate::error::refuse;
use crate::{Error, Result, text};

/// What comparing a term with a literal comes down to.
enum Test {
    IsNull,
    Truth(bool),
    /// A comparison with this value, in the term's own terms.
    Value(Term),
}

impl Translator<'_> {
    pub fn condition(&mut self, source: &ast::Expr) -> Result<Expr> {
        match self.term(source)? {
            term @ Term { kind: Kind::Other(DataType::Boolean | DataType::Null), .. } => {
                Ok(term.cast(&DataType::Boolean))
            }
            _ => refuse!("{source} is not a condition; compare it with a value"),
        }
    }

    /// Translates the expression if it is a condition that the dialect has a rule for.
    pub fn known_condition(&mut self, source: &ast::Expr) -> Result<Option<Expr>> {
        let unless = |negated: bool, condition: Expr| if negated { !condition } else { condition };
        Ok(Some(match source {
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.condition(left)?.and(self.condition(right)?)
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                self.condition(left)?.or(self.condition(right)?)
            }
            ast::Expr::BinaryOp { left, op, right } if let Some(operator) = comparison_operator(op) => {
                self.compare(left, operator, right)?
            }
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => !self.condition(expr)?,
            ast::Expr::IsNull(inner) => self.term(inner)?.expr.is_null(),
            ast::Expr::IsNotNull(inner) => self.term(inner)?.expr.is_not_null(),
            ast::Expr::Between { expr, negated, low, high } => unless(
                *negated,
                self.compare(expr, Operator::GtEq, low)?.and(self.compare(expr, Operator::LtEq, high)?),
            ),
            ast::Expr::InList { expr, list, negated } => unless(*negated, self.is_among(expr, list)?),
            _ => return Ok(None),
        }))
    }

    /// A literal, or a name that is no layer and so is text.
    fn right_literal(&self, source: &ast::Expr) -> Option<Option<Meaning>> {
        let word = syntax::name(source).filter(|_| self.is_unknown(source));
        syntax::literal(source).or_else(|| word.map(|word| Some(Meaning::Text(word.into()))))
    }

    fn compare(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        if syntax::literal(left).is_some() && syntax::literal(right).is_none() {
            return self.compare(right, operator.swap().unwrap_or(operator), left);
        }
        let term = self.term(left)?;
        let Some(literal) = self.right_literal(right) else {
            let other = self.term(right)?;
            return Ok(match (&term.kind, &other.kind) {
                (Kind::Date, Kind::Date) | (Kind::Other(_), _) | (_, Kind::Other(_)) => {
                    binary_expr(term.value(), operator, other.value())
                }
                _ => compare_values(term.number(left)?, operator, other.number(right)?),
            });
        };
        let test = test(&term, left, operator, literal).map_err(|error| {
            match syntax::name(right).map(|name| self.table.suggestion(name)) {
                Some(suggestion) if !error.to_string().ends_with('?') => Error::Request(format!("{error}{suggestion}")),
                _ => error,
            }
        })?;
        Ok(match (test, &term.layer) {
            (Test::IsNull, _) if operator == Operator::Eq => term.expr.is_null(),
            (Test::IsNull, _) => term.expr.is_not_null(),
            (Test::Truth(wanted), Some(layer)) => {
                let truth = self.of_any_pixel(Term::new(layer.truth.clone(), Kind::Other(DataType::Boolean))).expr;
                if wanted == (operator == Operator::Eq) { truth } else { !truth }
            }
            (Test::Truth(wanted), None) => binary_expr(term.expr, operator, lit(wanted)),
            (Test::Value(value), _) => compare_values(term, operator, value),
        })
    }

    /// IN is shorthand for comparisons. Those with plain values stay one list, which is quick to search.
    fn is_among(&mut self, source: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        let (term, mut values, mut comparisons) = (self.term(source)?, Vec::new(), Vec::new());
        for member in list {
            match self.right_literal(member).map(|literal| test(&term, source, Operator::Eq, literal)) {
                Some(Ok(Test::Value(value))) => values.push(value),
                _ => comparisons.push(self.compare(source, Operator::Eq, member)?),
            }
        }
        if !values.is_empty() {
            let data_type = common_type(values.iter().chain([&term]));
            let values = values.into_iter().map(|value| converted(value, data_type.as_ref())).collect();
            comparisons.push(converted(term, data_type.as_ref()).in_list(values, false));
        }
        // A balanced tree stays shallow however long the list is.
        Ok(comparisons.into_iter().tree_reduce(Expr::or).unwrap_or(lit(false)))
    }
}

fn comparison_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

/// The type in which numbers are compared, or `None` if some are not numbers.
fn common_type<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Option<DataType> {
    let widen = |kind, term: &Term| match (kind, &term.kind) {
        (Kind::Whole(a), Kind::Whole(b)) => Some(Kind::Whole(a.max(*b))),
        (_, Kind::Whole(_) | Kind::Real) => Some(Kind::Real),
        _ => None,
    };
    terms.into_iter().try_fold(Kind::Whole(0), widen).map(|kind| kind.data_type())
}

fn converted(term: Term, to: Option<&DataType>) -> Expr {
    match to {
        Some(data_type) => term.cast(data_type),
        None => term.expr,
    }
}

fn compare_values(left: Term, operator: Operator, right: Term) -> Expr {
    let data_type = common_type([&left, &right]);
    binary_expr(converted(left, data_type.as_ref()), operator, converted(right, data_type.as_ref()))
}

/// Applies the first rule that fits the literal.
fn test(term: &Term, source: &ast::Expr, operator: Operator, literal: Option<Meaning>) -> Result<Test> {
    let is_equality = matches!(operator, Operator::Eq | Operator::NotEq);
    let Some(literal) = literal else {
        return if is_equality { Ok(Test::IsNull) } else { refuse!("NULL takes only = and !=, not {operator}") };
    };
    let number = match &literal {
        Meaning::Text(text) => {
            text.trim().parse().map(Meaning::Whole).or_else(|_| text.trim().parse().map(Meaning::Real)).ok()
        }
        other => Some(other.clone()),
    };
    let size = number.as_ref().and_then(Meaning::number).filter(|size| size.is_finite());
    let layer = term.layer.as_deref();
    let is_flag = is_equality && term.is_pixel && layer.is_some_and(|layer| layer.name.starts_with("is__"));
    let flag = size.filter(|&size| is_flag && (size == 0.0 || size == 1.0)).map(|size| size == 1.0);
    match (literal.truth().or(flag), &term.kind) {
        (Some(truth), Kind::Other(DataType::Boolean)) => return Ok(Test::Truth(truth)),
        (_, Kind::Other(_)) => return Ok(Test::Value(constant(Some(literal)))),
        (Some(truth), _) if is_equality && term.is_pixel => return Ok(Test::Truth(truth)),
        (Some(_), Kind::Label(_)) if is_equality => {}
        (Some(_), _) => refuse!("{source} cannot be compared with {literal} by {operator}"),
        (None, _) => {}
    }

    let meanings = layer.and_then(|layer| layer.meanings.as_ref());
    let value = match (&term.kind, size) {
        (Kind::Label(meanings), _) => {
            meanings.rank_of(&literal.to_string()).map(|rank| Term::new(lit(rank as i64), term.kind.clone()))
        }
        (Kind::Date, _) => day(&literal).map(|day| Term::new(lit(ScalarValue::Date32(Some(day))), Kind::Date)),
        (_, None) => None,
        (_, Some(size)) if is_equality && term.is_pixel && layer.is_some_and(|layer| layer.null_code == Some(size)) => {
            return Ok(Test::IsNull);
        }
        (_, Some(size)) => {
            // A threshold between two classes has no honest answer, but one beyond them all has.
            let fits = meanings.is_none_or(|meanings| {
                let sizes = meanings.ranked.iter().filter_map(Meaning::number);
                let is_between =
                    matches!(sizes.clone().minmax(), MinMaxResult::MinMax(least, most) if least < size && size < most);
                sizes.clone().contains(&size) || !(is_equality || is_between)
            });
            fits.then(|| constant(number))
        }
    };
    value.map(Test::Value).ok_or_else(|| {
        let help = match (meanings, &term.kind) {
            (Some(meanings), kind) => {
                let near = matches!(kind, Kind::Label(_))
                    .then(|| text::suggestion(&literal.to_string(), meanings.ranked.iter().map(|m| format!("{m}"))));
                format!("whose values are {}{}", meanings.summary(), near.unwrap_or_default())
            }
            (None, Kind::Date) => "which takes dates as 'YYYY-MM-DD'".into(),
            (None, _) => "which takes numbers".into(),
        };
        Error::Request(format!("'{literal}' is not a value of {source}, {help}"))
    })
}

/// Reads `YYYY`, `YYYY-MM` or `YYYY-MM-DD`, and drops any time after the last.
fn day(literal: &Meaning) -> Option<i32> {
    let Meaning::Text(text) = literal else { return None };
    let date = match (text.len(), text.split_at_checked(10)) {
        (4, _) => format!("{text}-01-01"),
        (7, _) => format!("{text}-01"),
        (_, Some((date, time)))
            if matches!(time.as_bytes(), [] | [b'T' | b' ', b'0'..=b'9', b'0'..=b'9', b':', ..]) =>
        {
            date.into()
        }
        _ => return None,
    };
    let is_padded = date
        .bytes()
        .enumerate()
        .all(|(place, byte)| if place == 4 || place == 7 { byte == b'-' } else { byte.is_ascii_digit() });
    date.parse::<NaiveDate>().ok().filter(|_| is_padded).map(Date32Type::from_naive_date)
}
