//! Arithmetic on terms: exact on whole numbers, and NULL where it has no finite result.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::term::Term;
use crate::catalog::{Kind, whole_type};
use crate::functions::{Numpy, inside_finite, without_nodata};

pub fn arithmetic_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        _ => return None,
    })
}

/// Whole numbers get a type wide enough that they cannot overflow. `/` never truncates, and a zero divisor gives NULL.
pub fn arithmetic(left: Term, operator: Operator, right: Term) -> Term {
    let bits = match (&left.kind, operator, &right.kind) {
        (Kind::Whole(a), Operator::Plus | Operator::Minus, Kind::Whole(b)) => Some(a.max(b) + 1),
        (Kind::Whole(a), Operator::Multiply, Kind::Whole(b)) => Some(a + b),
        (Kind::Whole(a @ ..64), Operator::Modulo, Kind::Whole(b @ ..64)) => Some(*a.max(b)),
        _ => None,
    };
    let kind = bits.filter(|&bits| whole_type(bits).is_some()).map_or(Kind::Real, Kind::Whole);
    let (left, right) = (left.cast(&kind.data_type()), right.cast(&kind.data_type()));
    // Only a divisor can be infinite and leave the result finite.
    let right = match operator {
        Operator::Divide | Operator::Modulo if matches!(right, Expr::Literal(..)) && right != kind.zero() => right,
        Operator::Divide | Operator::Modulo => without_nodata(right, Some(0.0)),
        _ => untested(right),
    };
    Term::new(binary_expr(untested(left), operator, right), kind).tidied()
}

/// DataFusion's `floor` and `ceil`, which make bins, call the C library for each value.
pub fn with_vectors(expr: Expr, data_type: &DataType) -> Expr {
    let Expr::ScalarFunction(call) = &expr else { return expr };
    let (operation, operand) = match (call.name(), &call.args[..], data_type) {
        ("floor", [operand], DataType::Float64) => (Numpy::Floor, operand),
        ("ceil", [operand], DataType::Float64) => (Numpy::Ceil, operand),
        _ => return expr,
    };
    operation.call(vec![cast(untested(operand.clone()), DataType::Float64)])
}

/// An operand without its test for being finite, where the same test of the result is enough.
fn untested(operand: Expr) -> Expr {
    inside_finite(&operand).cloned().unwrap_or(operand)
}
