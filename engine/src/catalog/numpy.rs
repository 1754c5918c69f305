//! The part of numpy's notation that layer definitions use.

use crate::notation::{Notation, Operator, Parser};

/// Longer than any real expression, and short enough to bound a chain of method calls.
const MAX_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// As written, so that `2` and `2.0` differ.
    Number(String),
    Text(String),
    Name(String),
    Prefix(&'static str, Box<Node>),
    Infix(&'static str, Box<[Node; 2]>),
    /// `x.f(y)` is the call `f(x, y)`.
    Call(String, Vec<Node>),
}

impl Node {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is over {MAX_BYTES} bytes long"));
        }
        let mut parser = Parser::new(text);
        let node = parser.expression()?;
        if parser.peek().is_none() { Ok(node) } else { Err(parser.unexpected()) }
    }
}

/// Python's precedence, under which `&` and `|` bind tighter than comparisons.
impl Notation for Node {
    const PREFIX: &[Operator] = &[Operator::prefix("-", 6), Operator::prefix("+", 6)];
    const INFIX: &[Operator] = &[
        Operator { sign: "**", left: 14, right: 12, chains: true },
        Operator::infix("*", 5),
        Operator::infix("//", 5),
        Operator::infix("/", 5),
        Operator::infix("%", 5),
        Operator::infix("+", 4),
        Operator::infix("-", 4),
        Operator::infix("&", 3),
        Operator::infix("|", 2),
        Operator::comparison("<=", 1),
        Operator::comparison("<", 1),
        Operator::comparison(">=", 1),
        Operator::comparison(">", 1),
        Operator::comparison("==", 1),
        Operator::comparison("!=", 1),
    ];
    const BETWEEN: &str = "(a < b) & (b < c)";

    fn atom(parser: &mut Parser<Self>) -> Result<Self, String> {
        let mut node = match parser.peek() {
            Some('(') => match <[Self; 1]>::try_from(arguments(parser)?) {
                Ok([inner]) => inner,
                Err(_) => return Err("parentheses must hold one value".into()),
            },
            Some(quote @ ('\'' | '"')) => Self::Text(parser.quoted(quote)?.into()),
            Some('0'..='9' | '.') => Self::Number(parser.number().into()),
            _ => match name(parser)? {
                name if parser.peek() == Some('(') => Self::Call(name, arguments(parser)?),
                name => Self::Name(name),
            },
        };
        while parser.take(".") {
            node = Self::Call(name(parser)?, [node].into_iter().chain(arguments(parser)?).collect());
        }
        Ok(node)
    }

    fn prefix(sign: &'static str, operand: Self) -> Self {
        Self::Prefix(sign, Box::new(operand))
    }

    fn infix(sign: &'static str, operands: [Self; 2]) -> Self {
        Self::Infix(sign, Box::new(operands))
    }
}

fn arguments(parser: &mut Parser<Node>) -> Result<Vec<Node>, String> {
    parser.expect("(")?;
    parser.items(")", Parser::expression)
}

/// A name, less the module `np.` if it has it.
fn name(parser: &mut Parser<Node>) -> Result<String, String> {
    parser.take("np.");
    parser.name().map(String::from)
}
