//! The syntax of expressions, and of text with holes.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use datafusion::common::ScalarValue;
use itertools::{Either, Itertools};
use quadrat_engine::notation::{Notation, Operator, Parser};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Literal(ScalarValue),
    Name(String),
    Template(Vec<Piece>),
    List(Vec<Node>),
    Prefix(&'static str, Box<Node>),
    Infix(&'static str, Box<[Node; 2]>),
    /// Each argument may have a name.
    Call(String, Vec<(Option<String>, Node)>),
    /// A whole expression, with its text for messages.
    Written(String, Box<Node>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Hole(Node),
}

impl Notation for Node {
    const PREFIX: &[Operator] = &[Operator::prefix("not", 3), Operator::prefix("!", 3), Operator::prefix("-", 7)];
    const INFIX: &[Operator] = &[
        Operator::infix("or", 1),
        Operator::infix("||", 1),
        Operator::infix("and", 2),
        Operator::infix("&&", 2),
        Operator::comparison("==", 4),
        Operator::comparison("!=", 4),
        Operator::comparison("<=", 4),
        Operator::comparison("<", 4),
        Operator::comparison(">=", 4),
        Operator::comparison(">", 4),
        Operator::infix("+", 5),
        Operator::infix("-", 5),
        Operator::infix("*", 6),
        Operator::infix("/", 6),
        Operator::infix("%", 6),
    ];
    const BETWEEN: &str = "a < b and b < c";

    fn atom(parser: &mut Parser<Self>) -> Result<Self, String> {
        match parser.peek() {
            _ if parser.take("(") => parser.expression().and_then(|inner| parser.expect(")").map(|()| inner)),
            _ if parser.take("[") => parser.items("]", Parser::expression).map(Self::List),
            Some('`') => parser.quoted('`').map(|name| Self::Name(name.into())),
            Some(quote @ ('\'' | '"')) => {
                parser.rest = &parser.rest[1..];
                pieces(parser, Quoting::Within(quote)).map(Self::Template)
            }
            Some('0'..='9' | '.') => number(parser.number()),
            _ => match (parser.take("std::"), parser.name()?) {
                (_, name) if parser.take("(") => Ok(Self::Call(name.into(), parser.items(")", argument)?)),
                (true, _) => Err(parser.unexpected()),
                (_, "null") => Ok(Self::Literal(ScalarValue::Null)),
                (_, word @ ("true" | "false")) => Ok(Self::Literal((word == "true").into())),
                (_, name) => Ok(Self::Name(name.into())),
            },
        }
    }

    fn prefix(sign: &'static str, operand: Self) -> Self {
        Self::Prefix(sign, Box::new(operand))
    }

    fn infix(sign: &'static str, operands: [Self; 2]) -> Self {
        Self::Infix(sign, Box::new(operands))
    }
}

fn number(text: &str) -> Result<Node, String> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let whole: i64 = text.parse().map_err(|_| format!("{text} does not fit a 64-bit integer; write {text}.0"))?;
        return Ok(Node::Literal(whole.into()));
    }
    match text.parse::<f64>() {
        Ok(real) if real.is_finite() => Ok(Node::Literal(real.into())),
        _ => Err(format!("{text} is not a number")),
    }
}

fn argument(parser: &mut Parser<Node>) -> Result<(Option<String>, Node), String> {
    let start = parser.rest;
    let name = parser.name().ok().filter(|_| !parser.rest.starts_with("::") && parser.take(":"));
    if name.is_none() {
        parser.rest = start;
    }
    Ok((name.map(String::from), parser.expression()?))
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    /// A whole argument.
    Bare,
    /// A whole argument whose backslashes are left for another reader.
    Raw,
    /// A string in an expression, up to this quote.
    Within(char),
}

/// Reads text and holes, up to the closing quote if there is one.
fn pieces(parser: &mut Parser<Node>, quoting: Quoting) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    loop {
        let mut letters = parser.rest.chars();
        match letters.next() {
            None if matches!(quoting, Quoting::Within(_)) => return Err("a quote is not closed".into()),
            None => break,
            Some(letter) if quoting == Quoting::Within(letter) => {
                parser.rest = letters.as_str();
                break;
            }
            Some('\\') if quoting != Quoting::Raw && letters.as_str().starts_with(['\\', '\'', '"']) => {
                text.extend(letters.next());
            }
            Some('$') if let Some(rest) = letters.as_str().strip_prefix("${") => {
                text += "${";
                letters = rest.chars();
            }
            Some('$') if let Some(rest) = letters.as_str().strip_prefix('{') => {
                let hole = if let Quoting::Within(_) = quoting {
                    parser.rest = rest;
                    parser.expression().and_then(|hole| parser.expect("}").map(|()| hole))?
                } else {
                    // The limits on an expression hold for each hole, and not for a long text.
                    let (hole, after) = braced(rest)?;
                    parser.rest = after;
                    hole
                };
                pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
                pieces.push(Piece::Hole(hole));
                continue;
            }
            Some(letter) => text.push(letter),
        }
        parser.rest = letters.as_str();
    }
    pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    Ok(pieces)
}

/// The expression before a closing brace, and what follows that.
fn braced(text: &str) -> Result<(Node, &str), String> {
    let mut parser = Parser::new(text);
    let node = parser.expression()?;
    let written = text[..text.len() - parser.rest.len()].trim();
    parser.expect("}")?;
    Ok((Node::Written(written.into(), Box::new(node)), parser.rest))
}

/// The start of a text that may be too long for a message.
pub fn excerpt(text: &str) -> String {
    const LETTERS: usize = 200;
    text.char_indices().nth(LETTERS).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn not_understood(text: &str) -> impl Fn(String) -> String {
    move |reason| format!("`{}` is not understood: {reason}", excerpt(text.trim_end()))
}

impl Node {
    /// A step's argument: a value, a list, `$={ expression }`, or text with holes.
    pub fn of_argument(argument: &Value) -> Result<Self, String> {
        Ok(match argument {
            Value::Null => Self::Literal(ScalarValue::Null),
            Value::Bool(truth) => Self::Literal((*truth).into()),
            Value::Number(real) if real.is_f64() => Self::Literal(real.as_f64().into()),
            Value::Number(whole) if let Some(whole) = whole.as_i64() => Self::Literal(whole.into()),
            Value::Number(too_large) => number(&too_large.to_string())?,
            Value::Array(items) => Self::List(items.iter().map(Self::of_argument).try_collect()?),
            Value::String(text) => match Self::typed(text)? {
                Some(node) => node,
                None => Self::Template(pieces(&mut Parser::new(text), Quoting::Bare).map_err(not_understood(text))?),
            },
            Value::Object(_) => {
                return Err(format!("expected a value or an expression, not {}", excerpt(&argument.to_string())));
            }
        })
    }

    /// The expression of a text that is exactly `$={ ... }`, but for the line end that YAML gives a block.
    pub fn typed(text: &str) -> Result<Option<Self>, String> {
        let found = text.strip_prefix("$={").map(braced).transpose().map_err(not_understood(text))?;
        Ok(found.filter(|(_, rest)| rest.trim_matches('\n').is_empty()).map(|(node, _)| node))
    }
}

/// What stands on both sides of a hole's number. No value can hold it, and no quoting or markup reacts to it.
static MARK: LazyLock<String> = LazyLock::new(|| format!("\u{fdd0}{}\u{fdd1}", RandomState::new().hash_one(())));

/// Text whose holes are replaced by marks, so that another reader can take it apart and never see their values.
pub struct Masked {
    pub text: String,
    pub holes: Vec<Node>,
}

impl Masked {
    pub fn new(text: &str, keeps_backslashes: bool) -> Result<Self, String> {
        let quoting = if keeps_backslashes { Quoting::Raw } else { Quoting::Bare };
        let mut masked = Self { text: String::new(), holes: Vec::new() };
        let pieces = match Node::typed(text)? {
            Some(node) => vec![Piece::Hole(node)],
            None => pieces(&mut Parser::new(text), quoting).map_err(not_understood(text))?,
        };
        for piece in pieces {
            match piece {
                Piece::Text(text) => masked.text += &text,
                Piece::Hole(node) => {
                    masked.text += &format!("{mark}{}{mark}", masked.holes.len(), mark = *MARK);
                    masked.holes.push(node);
                }
            }
        }
        Ok(masked)
    }

    /// The plain text, and the holes by their numbers, in what the other reader made.
    pub fn parts<'a, T>(text: &'a str, holes: &'a [T]) -> impl Iterator<Item = Either<&'a str, &'a T>> {
        text.split(MARK.as_str()).enumerate().map(|(index, part)| {
            let hole = (index % 2 == 1).then(|| holes.get(part.parse::<usize>().ok()?)).flatten();
            hole.map_or(Either::Left(part), Either::Right)
        })
    }
}
