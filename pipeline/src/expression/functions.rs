//! The functions of expressions.

use datafusion::arrow::array::{Float64Array, Int64Array, StringArray};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType::{self, Boolean, Float64, Int64, List, Null, Utf8};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::when;
use itertools::Itertools;
use quadrat_engine::output::Cell;
use quadrat_engine::text::suggestion;

use super::kernels::{self, by_row, kernel, real};
use super::{Compiler, Node, Term, list_of, operators, type_name};
use crate::mistake::{Checked, Mistake, mistake};

/// Each function with its parameters. One that ends in `?` may be left out.
const SIGNATURES: [(&str, &[&str]); 31] = [
    ("sum", &["a", "b"]),
    ("greet", &["first_name", "last_name?"]),
    ("dbgfib", &["n"]),
    ("if", &["cond", "then", "else"]),
    ("coalesce", &["a", "b"]),
    ("min", &["a", "b"]),
    ("max", &["a", "b"]),
    ("abs", &["x"]),
    ("floor", &["x"]),
    ("ceil", &["x"]),
    ("sqrt", &["x"]),
    ("exp", &["x"]),
    ("ln", &["x"]),
    ("sin", &["x"]),
    ("cos", &["x"]),
    ("pow", &["x", "y"]),
    ("round", &["x", "digits?"]),
    ("int", &["x"]),
    ("float", &["x"]),
    ("str", &["x"]),
    ("fixed", &["x", "digits"]),
    ("pad", &["x", "width", "fill?"]),
    ("ns", &["x", "places"]),
    ("ew", &["x", "places"]),
    ("trim", &["x"]),
    ("lower", &["x"]),
    ("upper", &["x"]),
    ("split", &["x", "sep"]),
    ("extract", &["x", "pattern"]),
    ("range", &["start", "stop", "step?"]),
    ("h3", &["lat", "lon", "resolution"]),
];

const MAX_DIGITS: i64 = 100;
const MAX_WIDTH: i64 = 10_000;

/// A call's arguments, which its function takes in the order of its parameters.
struct Arguments<'a> {
    compiler: Compiler<'a>,
    /// With what a message calls each.
    rest: std::vec::IntoIter<(String, Option<&'a Node>)>,
}

impl<'a> Arguments<'a> {
    fn bind(compiler: Compiler<'a>, function: &str, given: &'a [(Option<String>, Node)]) -> Checked<Self> {
        let Some((_, parameters)) = SIGNATURES.iter().find(|(name, _)| *name == function) else {
            mistake!("there is no function `{function}`{}", suggestion(function, SIGNATURES.map(|(name, _)| name)));
        };
        let signature = format!("{function}({})", parameters.join(", "));
        let names = parameters.iter().map(|name| name.trim_end_matches('?')).collect_vec();
        let mut nodes = vec![None; names.len()];
        for (position, (name, node)) in given.iter().enumerate() {
            let index = match name {
                None if position >= names.len() => mistake!("{signature} is given {} arguments", given.len()),
                None if position > 0 && given[position - 1].0.is_some() => {
                    mistake!("arguments without names must come first")
                }
                None => position,
                Some(name) => match names.iter().position(|own| own == name) {
                    Some(index) => index,
                    None => mistake!("{signature} has no argument `{name}`{}", suggestion(name, &names)),
                },
            };
            if nodes[index].replace(node).is_some() {
                mistake!("{signature} is given `{}` twice", names[index]);
            }
        }
        if let Some((name, _)) =
            parameters.iter().zip(&nodes).find(|(name, node)| node.is_none() && !name.ends_with('?'))
        {
            mistake!("{signature} needs `{name}`");
        }
        let labels = names.iter().map(|name| format!("`{name}` of `{function}`"));
        Ok(Self { compiler, rest: labels.zip(nodes).collect_vec().into_iter() })
    }

    /// Whether the next argument is given.
    fn has_next(&self) -> bool {
        matches!(self.rest.as_slice(), [(_, Some(_)), ..])
    }

    fn labelled(&mut self) -> Checked<(Term, String)> {
        let (what, node) = self.rest.next().unwrap_or_default();
        Ok((self.compiler.term(node.unwrap_or(&Node::Literal(ScalarValue::Null)))?, what))
    }

    fn any(&mut self) -> Checked<Term> {
        Ok(self.labelled()?.0)
    }

    fn typed(&mut self, kind: DataType) -> Checked<Term> {
        self.labelled().and_then(|(term, what)| term.into_type(&kind, &what))
    }

    fn or(&mut self, kind: DataType, default: ScalarValue) -> Checked<Term> {
        if self.has_next() { self.typed(kind) } else { Ok(Term::literal(default)) }
    }

    fn whole(&mut self, least: i64, most: i64) -> Checked<Term> {
        let (term, what) = self.labelled()?;
        if self.compiler.is_in_branch {
            return Ok(kernels::bounded(term.into_type(&Int64, &what)?, least..=most, &what));
        }
        term.into_whole(least..=most, &what)
    }

    fn pair(&mut self, what: &str) -> Checked<(Vec<Term>, DataType)> {
        operators::unified(vec![self.any()?, self.any()?], what)
    }
}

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
            (x, _) if x.kind == Int64 => Ok(whole(name, x, |x| fitted(number(x).signum() as i128 * integer(x)))),
            (x, what) => Ok(real(name, vec![x.into_type(&Float64, &what)?], |x, _| x.abs())),
        },
        "dbgfib" => {
            Ok(whole(name, next.whole(0, 92)?, |n| fitted((0..integer(n)).fold((0, 1), |(a, b), _| (b, a + b)).0)))
        }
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
        _ => {
            let word = |text: &str| Term::literal(text.into());
            let mut parts = vec![word("Hello "), next.typed(Utf8)?];
            if next.has_next() {
                parts.extend([word(" "), next.typed(Utf8)?]);
            }
            parts.extend([word(", we are on unit "), next.compiler.columns.need("id")?, word(".")]);
            Ok(kernels::joined(parts, true))
        }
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
