//! `calc` and `decode_expression`, from numpy's notation to DataFusion expressions.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::datatypes::Date32Type;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::meanings::Meanings;
use super::numpy::Node;
use crate::functions::Numpy;

/// How a layer's codes become values.
#[derive(Debug)]
pub enum Decoding {
    None,
    Table(Arc<Meanings>),
    /// Code 0 is this day, counted from 1970.
    Date {
        first_day: i32,
    },
    Arithmetic(Calc),
}

impl Decoding {
    pub fn parse(text: &str) -> Result<Self, String> {
        match Node::parse(text).ok().as_ref().and_then(first_day) {
            Some(first_day) => Ok(Self::Date { first_day }),
            None => Calc::parse(text).map(Self::Arithmetic),
        }
    }
}

/// Recognises `(A + N).astype('datetime64[D]')` and `A.astype('timedelta64[D]') + datetime64(DATE)`, made text.
fn first_day(node: &Node) -> Option<i32> {
    fn cast_to<'a>(node: &'a Node, target: &str) -> Option<&'a Node> {
        let Node::Call(name, arguments) = node else { return None };
        let [value, Node::Name(to) | Node::Text(to)] = &arguments[..] else { return None };
        (name == "astype" && to == target).then_some(value)
    }
    let is_input = |node: &Node| *node == Node::Name("A".into());
    let date = cast_to(node, "str")?;
    let (sum, is_days) = cast_to(date, "datetime64[D]").map_or((date, false), |days| (days, true));
    let Node::Infix("+", terms) = sum else { return None };
    match &**terms {
        [input, Node::Number(days)] if is_days && is_input(input) => days.parse().ok(),
        [input, Node::Call(name, arguments)]
            if name == "datetime64" && cast_to(input, "timedelta64[D]").is_some_and(is_input) =>
        {
            let Node::Text(date) = arguments.first()? else { return None };
            Some(Date32Type::from_naive_date(date.parse::<NaiveDate>().ok()?))
        }
        _ => None,
    }
}

/// An expression of the input `A` and the pixel's `area`.
#[derive(Debug)]
pub struct Calc(Term);

#[derive(Debug)]
enum Term {
    Number { value: f64, is_whole: bool },
    Input,
    Area,
    Apply(Numpy, Vec<Term>),
}

/// What is known of a value before any pixel is read.
#[derive(Clone, Copy, Debug)]
pub struct Magnitude {
    /// No value is larger in size.
    pub bound: f64,
    pub is_whole: bool,
}

impl Magnitude {
    pub const ANY: Self = Self { bound: f64::INFINITY, is_whole: false };
}

impl Calc {
    pub fn parse(text: &str) -> Result<Self, String> {
        let term = Node::parse(text).and_then(|node| Term::new(&node));
        term.map(Self).map_err(|reason| format!("the expression `{text}` is not understood: {reason}"))
    }

    /// The result in doubles. It is NULL where `input` is.
    pub fn to_expr(&self, input: &Expr, area: &Expr) -> Expr {
        let result = self.0.to_expr(input, area);
        if self.0.holds(&|term| matches!(term, Term::Input)) {
            result
        } else {
            Numpy::Second.call(vec![input.clone(), result])
        }
    }

    /// Whether the result is the pixel's area times something that does not depend on it.
    pub fn is_proportional_to_area(&self, input_is: bool) -> bool {
        self.0.degree(input_is.into()) == Some(1)
    }

    /// A result that involves a float or the area is a float, even if it is rounded.
    pub fn magnitude(&self, input: Magnitude) -> Magnitude {
        if input.is_whole && !self.0.holds(&|term| matches!(term, Term::Area)) {
            self.0.magnitude(input)
        } else {
            Magnitude::ANY
        }
    }
}

impl Term {
    fn new(node: &Node) -> Result<Self, String> {
        let apply = |function, nodes: &[Node]| {
            Ok(Self::Apply(function, nodes.iter().map(Self::new).try_collect::<_, _, String>()?))
        };
        match node {
            Node::Number(text) => match text.parse() {
                Ok(value) => Ok(Self::Number { value, is_whole: text.bytes().all(|byte| byte.is_ascii_digit()) }),
                Err(_) => Err(format!("{text} is not a number")),
            },
            Node::Name(name) if name == "A" => Ok(Self::Input),
            Node::Name(name) if name == "area" => Ok(Self::Area),
            Node::Name(word) | Node::Text(word) => Err(format!("{word} is neither A nor area")),
            Node::Prefix(sign, operand) => {
                Self::new(&Node::Infix(sign, Box::new([Node::Number("0".into()), *operand.clone()])))
            }
            Node::Infix(sign, operands) => apply(Numpy::infix(sign).ok_or("an operator is unknown")?, &operands[..]),
            Node::Call(name, arguments) => match (name.as_str(), &arguments[..]) {
                ("floor", [_]) => apply(Numpy::Floor, arguments),
                ("ceil", [_]) => apply(Numpy::Ceil, arguments),
                ("where", [_, _, _]) => apply(Numpy::Where, arguments),
                ("astype", [value, Node::Name(to) | Node::Text(to)]) => {
                    match to.trim_end_matches(|last: char| !last.is_alphabetic()) {
                        "int" | "uint" => apply(Numpy::Truncate, &arguments[..1]),
                        "bool" => apply(Numpy::NotEqual, &[value.clone(), Node::Number("0".into())]),
                        "float" | "double" => apply(Numpy::Multiply, &[value.clone(), Node::Number("1.0".into())]),
                        _ => Err(format!("{to} is not a numeric type")),
                    }
                }
                _ => Err(format!("there is no function {name} of {} values", arguments.len())),
            },
        }
    }

    fn holds(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || matches!(self, Self::Apply(_, operands) if operands.iter().any(|operand| operand.holds(test)))
    }

    fn to_expr(&self, input: &Expr, area: &Expr) -> Expr {
        match self {
            Self::Number { value, .. } => lit(*value),
            Self::Input => input.clone(),
            Self::Area => area.clone(),
            Self::Apply(function, operands) => {
                function.call(operands.iter().map(|term| term.to_expr(input, area)).collect())
            }
        }
    }

    /// The power of the area that the term is proportional to, if there is one.
    fn degree(&self, input: i32) -> Option<i32> {
        let Self::Apply(function, operands) = self else {
            return Some(match self {
                Self::Input => input,
                Self::Area => 1,
                _ => 0,
            });
        };
        let degrees: Vec<i32> = operands.iter().map(|operand| operand.degree(input)).collect::<Option<_>>()?;
        // Zero is proportional to anything.
        let shared = |from: usize| {
            let terms = operands
                .iter()
                .zip(&degrees)
                .skip(from)
                .filter(|(term, _)| !matches!(term, Self::Number { value: 0.0, .. }));
            terms.map(|(_, degree)| *degree).dedup().at_most_one().ok().map(Option::unwrap_or_default)
        };
        match function {
            Numpy::Multiply => Some(degrees[0] + degrees[1]),
            Numpy::Divide => Some(degrees[0] - degrees[1]),
            Numpy::Add | Numpy::Subtract => shared(0),
            Numpy::Where if degrees[0] == 0 => shared(1),
            _ => degrees.iter().all(|&degree| degree == 0).then_some(0),
        }
    }

    fn magnitude(&self, input: Magnitude) -> Magnitude {
        let (function, operands) = match self {
            Self::Number { value, is_whole } => return Magnitude { bound: value.abs(), is_whole: *is_whole },
            Self::Input => return input,
            Self::Area => return Magnitude::ANY,
            Self::Apply(function, operands) => (function, operands),
        };
        let magnitudes = operands.iter().map(|operand| operand.magnitude(input)).collect_vec();
        let (first, last) = (magnitudes[0], magnitudes[magnitudes.len() - 1]);
        let is_constant = matches!(operands.last(), Some(Self::Number { .. }));
        let quotient = first.bound / if is_constant { last.bound } else { f64::from(last.is_whole) };
        let (bound, is_whole) = match function {
            Numpy::Add | Numpy::Subtract => (first.bound + last.bound, first.is_whole && last.is_whole),
            Numpy::Multiply => (first.bound * last.bound, first.is_whole && last.is_whole),
            Numpy::Divide => (quotient, false),
            Numpy::FloorDivide => (quotient + 1.0, true),
            Numpy::Remainder => (last.bound, first.is_whole && last.is_whole),
            Numpy::Power if is_constant => (first.bound.powf(last.bound), first.is_whole && last.is_whole),
            Numpy::Power | Numpy::Second => return Magnitude::ANY,
            Numpy::Floor | Numpy::Ceil | Numpy::Truncate => (first.bound + 1.0, true),
            Numpy::Where => (magnitudes[1].bound.max(last.bound), magnitudes[1].is_whole && last.is_whole),
            _ => (1.0, true),
        };
        Magnitude { bound, is_whole }
    }
}
