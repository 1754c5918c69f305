//! The parameters of each function, and how a call's arguments are matched to them.

use datafusion::arrow::datatypes::DataType::{self, Int64};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use quadrat_engine::text::suggestion;

use super::{Compiler, Node, Term, kernels, operators};
use crate::mistake::{Checked, mistake};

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

/// A call's arguments, which its function takes in the order of its parameters.
pub struct Arguments<'a> {
    pub compiler: Compiler<'a>,
    /// With what a message calls each.
    rest: std::vec::IntoIter<(String, Option<&'a Node>)>,
}

impl<'a> Arguments<'a> {
    pub fn bind(compiler: Compiler<'a>, function: &str, given: &'a [(Option<String>, Node)]) -> Checked<Self> {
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
    pub fn has_next(&self) -> bool {
        matches!(self.rest.as_slice(), [(_, Some(_)), ..])
    }

    /// The next argument, and what a message calls it.
    pub fn labelled(&mut self) -> Checked<(Term, String)> {
        let (what, node) = self.rest.next().unwrap_or_default();
        Ok((self.compiler.term(node.unwrap_or(&Node::Literal(ScalarValue::Null)))?, what))
    }

    pub fn any(&mut self) -> Checked<Term> {
        Ok(self.labelled()?.0)
    }

    pub fn typed(&mut self, kind: DataType) -> Checked<Term> {
        self.labelled().and_then(|(term, what)| term.into_type(&kind, &what))
    }

    pub fn or(&mut self, kind: DataType, default: ScalarValue) -> Checked<Term> {
        if self.has_next() { self.typed(kind) } else { Ok(Term::literal(default)) }
    }

    pub fn whole(&mut self, least: i64, most: i64) -> Checked<Term> {
        let (term, what) = self.labelled()?;
        // In a branch that may never be taken, a constant out of bounds is no mistake yet.
        if self.compiler.is_in_branch {
            return Ok(kernels::bounded(term.into_type(&Int64, &what)?, least..=most, &what));
        }
        term.into_whole(least..=most, &what)
    }

    /// The next two arguments in one type, and that type.
    pub fn pair(&mut self, what: &str) -> Checked<(Vec<Term>, DataType)> {
        operators::unified(vec![self.any()?, self.any()?], what)
    }
}
