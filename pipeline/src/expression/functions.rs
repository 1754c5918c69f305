//! The functions of expressions.

use datafusion::arrow::array::{Float64Array, Int64Array, StringArray};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType::{Boolean, Float64, Int64, List, Null, Utf8};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::when;
use quadrat_engine::output::Cell;

use super::kernels::{self, by_row, kernel, real};
use super::signatures::Arguments;
use super::{Compiler, Node, Term, list_of, operators, type_name};
use crate::mistake::{Checked, Mistake, mistake};

const MAX_DIGITS: i64 = 100;
const MAX_WIDTH: i64 = 10_000;
/// The next Fibonacci number does not fit 64 bits.
const MAX_FIBONACCI: i64 = 92;

pub fn call(compiler: Compiler, name: &str, given: &[(Option<String>, Node)]) -> Checked<Term> {
    let mut next = Arguments::bind(compiler, name, given)?;
    let mut math = |function: fn(f64) -> f64| Ok(real(name, vec![next.typed(Float64)?], move |x, _| function(x)));
    match name {
        "floor" => math(f64::floor),
        "ceil" => math(f64::ceil),
        "sqrt" => math(f64::sqrt),
        "exp" => math(f64::exp),
        "ln" => math(f64::ln),
        "sin" => math(f64::sin),
        "cos" => math(f64::cos),
        "pow" => Ok(real(name, vec![next.typed(Float64)?, next.typed(Float64)?], f64::powf)),
        "round" => Ok(real(name, vec![next.typed(Float64)?, next.or(Int64, 0i64.into())?.widened(&Float64)], round)),
        "sum" => operators::infix("+", next.any()?, next.any()?),
        "abs" => match next.labelled()? {
            (x, _) if x.kind == Int64 => Ok(whole(name, x, |x| fitted(integer(x).abs()))),
            (x, what) => Ok(real(name, vec![x.into_type(&Float64, &what)?], |x, _| x.abs())),
        },
        "dbgfib" => Ok(whole(name, next.whole(0, MAX_FIBONACCI)?, |n| fitted(fibonacci(integer(n))))),
        "if" => {
            let condition = next.typed(Boolean)?.expr;
            next.compiler.is_in_branch = true;
            let (branches, kind) = next.pair("the branches of `if`")?;
            let [then, otherwise] = [0, 1].map(|index| branches[index].expr.clone());
            Ok(Term { expr: when(condition, then).otherwise(otherwise).map_err(Mistake::new)?, kind })
        }
        "coalesce" => {
            let (sides, kind) = next.pair("the arguments of `coalesce`")?;
            Ok(kernel(name, sides, kind, |sides| Ok(zip(&is_not_null(&sides[0])?, &sides[0], &sides[1])?)))
        }
        "min" | "max" => match next.pair(&format!("the arguments of `{name}`"))? {
            (_, kind @ List(_)) => mistake!("`{name}` cannot compare a {}", type_name(&kind)),
            (_, Null) => Ok(Term::literal(ScalarValue::Null)),
            (sides, kind) => Ok(kernels::extreme(sides, kind, name == "min")),
        },
        "int" | "float" => match next.any()? {
            Term { kind: List(_), .. } => mistake!("`{name}` cannot convert a list"),
            x if name == "int" => Ok(whole(name, x, truncated)),
            x => Ok(by_row::<Float64Array, _>(name, vec![x], Float64, |x| {
                Ok(Some(number(x[0])).filter(|x| x.is_finite()))
            })),
        },
        "range" => {
            let bounds = vec![next.typed(Int64)?, next.typed(Int64)?, next.or(Int64, 1i64.into())?];
            if !compiler.is_in_branch && bounds[2].constant() == Some(0i64.into()) {
                mistake!("the step of `range` cannot be 0");
            }
            Ok(kernel(name, bounds, list_of(Int64), kernels::range))
        }
        "h3" => {
            let arguments = [next.typed(Float64)?, next.typed(Float64)?, next.whole(0, 15)?];
            Ok(Term { expr: quadrat_engine::functions::h3(arguments.map(|term| term.expr).into()), kind: Utf8 })
        }
        _ => call_for_text(name, next),
    }
}

fn call_for_text(name: &str, mut next: Arguments) -> Checked<Term> {
    let text = |arguments, work: fn(&[Cell]) -> String| {
        Ok(by_row::<StringArray, _>(name, arguments, Utf8, move |cells| Ok(Some(work(cells)))))
    };
    match name {
        "str" => Ok(next.any()?.into_text()),
        "trim" => text(vec![next.typed(Utf8)?], |x| letters(x[0]).trim().into()),
        "lower" => text(vec![next.typed(Utf8)?], |x| letters(x[0]).to_lowercase()),
        "upper" => text(vec![next.typed(Utf8)?], |x| letters(x[0]).to_uppercase()),
        "fixed" => text(vec![next.typed(Float64)?, next.whole(0, MAX_DIGITS)?], |x| fixed(number(x[0]), x[1])),
        "ns" => text(vec![next.typed(Float64)?, next.whole(0, MAX_DIGITS)?], |x| bearing(x, ['N', 'S'])),
        "ew" => text(vec![next.typed(Float64)?, next.whole(0, MAX_DIGITS)?], |x| bearing(x, ['E', 'W'])),
        "pad" => text(vec![next.any()?.into_text(), next.whole(0, MAX_WIDTH)?, next.or(Utf8, " ".into())?], |x| {
            let missing = (integer(x[1]) as usize).saturating_sub(letters(x[0]).chars().count());
            letters(x[2]).chars().cycle().take(missing).chain(letters(x[0]).chars()).collect()
        }),
        "split" => Ok(kernel(name, vec![next.typed(Utf8)?, next.typed(Utf8)?], list_of(Utf8), kernels::split)),
        "extract" => {
            let arguments = vec![next.typed(Utf8)?, next.typed(Utf8)?];
            let known = arguments[1]
                .constant()
                .and_then(|pattern| Some(kernels::pattern(pattern.try_as_str()??)))
                .transpose()?;
            Ok(kernel(name, arguments, Utf8, move |arrays| kernels::extract(arrays, known.clone())))
        }
        "greet" => {
            let word = |text: &str| Term::literal(text.into());
            let mut parts = vec![word("Hello "), next.typed(Utf8)?];
            if next.has_next() {
                parts.extend([word(" "), next.typed(Utf8)?]);
            }
            parts.extend([word(", we are on unit "), next.compiler.columns.need("id")?, word(".")]);
            Ok(kernels::joined(parts, true))
        }
        _ => mistake!("there is no function `{name}`"),
    }
}

fn whole(name: &str, argument: Term, work: fn(Cell) -> Result<Option<i64>>) -> Term {
    by_row::<Int64Array, _>(name, vec![argument], Int64, move |cells| work(cells[0]))
}

/// NaN for text that is no number.
fn number(cell: Cell) -> f64 {
    match cell {
        Cell::Real(number) => number,
        Cell::Whole(number) => number as f64,
        Cell::Boolean(truth) => truth.into(),
        _ => letters(cell).trim().parse().unwrap_or(f64::NAN),
    }
}

fn integer(cell: Cell) -> i128 {
    if let Cell::Whole(number) = cell { number } else { 0 }
}

fn letters(cell: Cell<'_>) -> &str {
    if let Cell::Text(text) = cell { text } else { "" }
}

fn fitted(number: i128) -> Result<Option<i64>> {
    number.try_into().map(Some).map_err(|_| exec_datafusion_err!("overflow: {number} does not fit a 64-bit integer"))
}

fn fibonacci(n: i128) -> i128 {
    (0..n).fold((0, 1), |(current, next), _| (next, current + next)).0
}

fn truncated(cell: Cell) -> Result<Option<i64>> {
    match cell {
        Cell::Whole(number) => fitted(number),
        Cell::Text(text) if let Ok(exact) = text.trim().parse() => fitted(exact),
        _ => Some(number(cell)).filter(|number| number.is_finite()).map_or(Ok(None), |number| fitted(number as i128)),
    }
}

/// Halves round away from zero.
fn round(x: f64, digits: f64) -> f64 {
    let scale = 10f64.powf(digits.abs().min(300.0));
    match x * scale {
        _ if digits < 0.0 => (x / scale).round() * scale,
        // It has no digit that far down.
        scaled if scaled.abs() >= 2f64.powi(52) => x,
        scaled => scaled.round() / scale,
    }
}

fn fixed(x: f64, digits: Cell) -> String {
    format!("{x:.*}", integer(digits) as usize)
}

fn bearing(arguments: &[Cell], signs: [char; 2]) -> String {
    let degrees = number(arguments[0]);
    format!("{}{}", fixed(degrees.abs(), arguments[1]).replace('.', "_"), signs[usize::from(degrees < 0.0)])
}
