//! The types that operators take and give.

use datafusion::arrow::datatypes::DataType::{self, Boolean, Float64, Int64, List, Null};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use quadrat_engine::functions::{checked, without_nodata};

use super::{Term, kernels, list_of, type_name};
use crate::mistake::{Checked, mistake};

/// The type that holds the values of both. Text never converts by itself.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    match (a, b) {
        (Null, other) | (other, Null) => Some(other.clone()),
        (Int64, Float64) | (Float64, Int64) => Some(Float64),
        (List(a), List(b)) => common_type(a.data_type(), b.data_type()).map(list_of),
        _ => (a == b).then(|| a.clone()),
    }
}

/// The terms in one type, and that type. `what` is for the message.
pub fn unified(terms: Vec<Term>, what: &str) -> Checked<(Vec<Term>, DataType)> {
    let mut kind = Null;
    for term in &terms {
        kind = match common_type(&kind, &term.kind) {
            Some(common) => common,
            None => mistake!("{what} must be of one type, not {} and {}", type_name(&kind), type_name(&term.kind)),
        };
    }
    Ok((terms.into_iter().map(|term| term.widened(&kind)).collect(), kind))
}

pub fn list(items: Vec<Term>) -> Checked<Term> {
    let (items, kind) = unified(items, "the items of a list")?;
    Ok(match &items[..] {
        [] => Term::literal(ScalarValue::List(ScalarValue::new_list_nullable(&[], &kind))),
        _ => kernels::list(items, kind).folded(),
    })
}

pub fn prefix(sign: &str, operand: Term) -> Checked<Term> {
    match (sign, &operand.kind) {
        ("-", Float64) => Ok(Term { expr: -operand.expr, kind: Float64 }.folded()),
        ("-", Int64 | Null) => infix("-", Term::literal(0i64.into()), operand).map(Term::folded),
        ("-", other) => mistake!("`-` takes a number, not {}", type_name(other)),
        _ => Ok(Term { expr: !operand.into_type(&Boolean, "the operand of `not`")?.expr, kind: Boolean }),
    }
}

pub fn infix(sign: &str, left: Term, right: Term) -> Checked<Term> {
    let operator = match sign {
        "or" | "||" => Operator::Or,
        "and" | "&&" => Operator::And,
        "==" => Operator::Eq,
        "!=" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "+" => Operator::Plus,
        "-" => Operator::Minus,
        "*" => Operator::Multiply,
        "/" => Operator::Divide,
        _ => Operator::Modulo,
    };
    let (is_logic, is_arithmetic) = (operator.is_logic_operator(), operator.is_numerical_operators());
    let kind = match common_type(&left.kind, &right.kind) {
        Some(Null | Boolean) if is_logic => Boolean,
        Some(Null | Int64 | Float64) if operator == Operator::Divide => Float64,
        Some(Null | Int64) if !is_logic => Int64,
        Some(Float64) if !is_logic => Float64,
        Some(kind @ (Boolean | DataType::Utf8)) if !(is_logic || is_arithmetic) => kind,
        _ => {
            let has_text = !is_logic && [&left.kind, &right.kind].contains(&&DataType::Utf8);
            let hint = if has_text {
                "; convert text with int() or float(), or join it with holes, as in '${a}${b}'"
            } else {
                ""
            };
            mistake!("`{sign}` cannot take {} and {}{hint}", type_name(&left.kind), type_name(&right.kind))
        }
    };
    let (left, right): (Expr, Expr) = (left.widened(&kind).expr, right.widened(&kind).expr);
    let expr = match operator {
        _ if is_arithmetic && kind == Int64 => checked(left, operator, right),
        Operator::Divide | Operator::Modulo => binary_expr(left, operator, without_nodata(right, Some(0.0))),
        _ => binary_expr(left, operator, right),
    };
    Ok(Term { expr, kind: if is_arithmetic { kind } else { Boolean } })
}
