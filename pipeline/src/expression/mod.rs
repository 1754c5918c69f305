//! A workload's expressions, from their text to DataFusion's.
//!
//! [`syntax`] parses them, and the [`Compiler`] checks their types and builds each as a [`Term`]. A [`Formula`] is a
//! term that is ready to evaluate. No optimizer sees them, so `if` guards its branches and a filter guards the steps
//! after it.

mod functions;
mod kernels;
mod operators;
mod signatures;
mod syntax;
mod term;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use itertools::Itertools;

pub use self::kernels::write_plain;
pub use self::operators::common_type;
pub use self::syntax::{Masked, Node, Piece, excerpt};
pub use self::term::{Formula, Term, list_of, type_name};
use crate::columns::Columns;
use crate::mistake::{Checked, mistake};

/// Compiles expressions over the columns that reach a step.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    columns: &'a Columns,
    /// Whether a null in a hole makes the whole text null, and not the word `null`.
    is_strict: bool,
    /// Whether this is a branch of `if`, which may never be evaluated.
    is_in_branch: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(columns: &'a Columns) -> Self {
        Self { columns, is_strict: false, is_in_branch: false }
    }

    /// A command's word or a path: text, which is null if any of its holes is.
    pub fn word(self, node: &Node) -> Checked<Term> {
        let term = Self { is_strict: true, ..self }.term(node)?;
        if matches!(term.kind, DataType::List(_)) {
            mistake!("a list cannot be one word or a path; write out its items");
        }
        Ok(term.into_text())
    }

    /// Any value, as a hole shows it.
    pub fn text(self, node: Node) -> Checked<Term> {
        self.term(&Node::Template(vec![Piece::Hole(node)]))
    }

    pub fn term(self, node: &Node) -> Checked<Term> {
        match node {
            Node::Literal(value) => Ok(Term::literal(value.clone())),
            Node::Name(name) => self.columns.get(name),
            Node::Template(pieces) => {
                let part = |piece: &Piece| match piece {
                    Piece::Text(text) => Ok(Term::literal(text.as_str().into())),
                    Piece::Hole(node) => self.term(node),
                };
                Ok(match &pieces[..] {
                    [] => Term::literal("".into()),
                    [only @ Piece::Text(_)] => part(only)?,
                    _ => kernels::joined(pieces.iter().map(part).try_collect()?, self.is_strict),
                })
            }
            Node::List(items) => operators::list(items.iter().map(|item| self.term(item)).try_collect()?),
            Node::Prefix(sign, operand) => operators::prefix(sign, self.term(operand)?),
            Node::Infix(sign @ ("==" | "!="), sides)
                if let [Node::Literal(ScalarValue::Null), other] | [other, Node::Literal(ScalarValue::Null)] =
                    &**sides =>
            {
                let tested = self.term(other)?.expr;
                let expr = if *sign == "==" { tested.is_null() } else { tested.is_not_null() };
                Ok(Term { expr, kind: DataType::Boolean })
            }
            Node::Infix(sign, sides) => operators::infix(sign, self.term(&sides[0])?, self.term(&sides[1])?),
            Node::Call(name, arguments) => functions::call(self, name, arguments),
            Node::Written(text, inner) => self.term(inner).map_err(|mut mistake| {
                if mistake.undefined.is_none() {
                    mistake.message = format!("in `{}`: {}", excerpt(text), mistake.message);
                }
                mistake
            }),
        }
    }
}
