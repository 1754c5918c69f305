//! A Pratt parser for the notations that are not SQL: a layer's `calc`, and a workload's expressions. Each brings its
//! operators and its atoms. Nothing is ever run as code.

use std::marker::PhantomData;

/// These two bound the depth of a tree, which is walked by recursion.
const MAX_OPERATORS: usize = 2000;
const MAX_NESTING: usize = 200;

/// An operator, and how tightly it binds what is on its left and on its right.
#[derive(Debug)]
pub struct Operator {
    /// How it is written. It may be a word.
    pub sign: &'static str,
    /// Its hold on the left operand.
    pub left: u8,
    /// Its hold on the right operand.
    pub right: u8,
    /// Whether another of its level may follow. Python reads `a < b < c` as two comparisons, which this does not.
    pub chains: bool,
}

impl Operator {
    /// One that groups from the left. A higher level binds tighter.
    pub const fn infix(sign: &'static str, level: u8) -> Self {
        Self { sign, left: 2 * level, right: 2 * level + 1, chains: true }
    }

    /// One that another of its level may not follow.
    pub const fn comparison(sign: &'static str, level: u8) -> Self {
        Self { chains: false, ..Self::infix(sign, level) }
    }

    /// One whose operand holds operators of this level and above.
    pub const fn prefix(sign: &'static str, level: u8) -> Self {
        Self { sign, left: 0, right: 2 * level, chains: true }
    }
}

/// The syntax tree of a notation. In each table, a sign must come before any that it starts with.
pub trait Notation: Sized {
    /// The operators that come before their operand.
    const PREFIX: &[Operator];
    /// The operators that stand between their operands.
    const INFIX: &[Operator];
    /// How to write `a < b < c`.
    const BETWEEN: &str;

    /// Reads whatever is not an operator.
    ///
    /// # Errors
    /// With what is wrong with the text.
    fn atom(parser: &mut Parser<Self>) -> Result<Self, String>;

    /// The node of one of [`Self::PREFIX`].
    fn prefix(sign: &'static str, operand: Self) -> Self;

    /// The node of one of [`Self::INFIX`].
    fn infix(sign: &'static str, operands: [Self; 2]) -> Self;
}

/// Reads expressions from the start of a text.
#[derive(Debug)]
pub struct Parser<'a, N> {
    /// What is not yet read.
    pub rest: &'a str,
    operators: usize,
    nesting: usize,
    notation: PhantomData<N>,
}

/// Whether a name may hold this letter.
pub fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl<'a, N: Notation> Parser<'a, N> {
    /// A parser at the start of `text`.
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, operators: 0, nesting: 0, notation: PhantomData }
    }

    /// Reads the longest expression that starts here.
    ///
    /// # Errors
    /// With what is wrong with the text.
    pub fn expression(&mut self) -> Result<N, String> {
        self.operand(0)
    }

    fn operand(&mut self, binding: u8) -> Result<N, String> {
        if self.nesting == MAX_NESTING {
            return Err(format!("it nests past the limit of {MAX_NESTING} levels"));
        }
        self.nesting += 1;
        let mut node = match self.operator(N::PREFIX, 0)? {
            Some(operator) => N::prefix(operator.sign, self.operand(operator.right)?),
            None => N::atom(self)?,
        };
        let mut last_level = None;
        while let Some(operator) = self.operator(N::INFIX, binding)? {
            if last_level.replace(operator.left) == Some(operator.left) && !operator.chains {
                return Err(format!("comparisons cannot be chained; write {}", N::BETWEEN));
            }
            node = N::infix(operator.sign, [node, self.operand(operator.right)?]);
        }
        self.nesting -= 1;
        Ok(node)
    }

    fn operator(&mut self, operators: &'static [Operator], binding: u8) -> Result<Option<&'static Operator>, String> {
        let is_next = |operator: &&Operator| {
            let after = self.rest.trim_start().strip_prefix(operator.sign);
            after.is_some_and(|after| !(operator.sign.ends_with(is_in_name) && after.starts_with(is_in_name)))
        };
        let found = operators.iter().find(is_next).filter(|operator| operator.left >= binding);
        self.operators += usize::from(found.is_some_and(|operator| self.take(operator.sign)));
        if self.operators > MAX_OPERATORS {
            return Err(format!("it has more than the limit of {MAX_OPERATORS} operators"));
        }
        Ok(found)
    }

    /// Reads items with commas between them, up to and including `close`.
    ///
    /// # Errors
    /// With what is wrong with the text.
    pub fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The next letter that is not a space.
    pub fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    /// Reads what looks like a number, as it is written.
    pub fn number(&mut self) -> &'a str {
        let mut last = ' ';
        self.take_while(|next| {
            let previous = std::mem::replace(&mut last, next);
            matches!((previous, next), (_, '0'..='9' | '.' | 'e' | 'E') | ('e' | 'E', '+' | '-'))
        })
    }

    /// Reads a name.
    ///
    /// # Errors
    /// If none is next.
    pub fn name(&mut self) -> Result<&'a str, String> {
        Some(self.take_while(is_in_name)).filter(|name| !name.is_empty()).ok_or_else(|| self.unexpected())
    }

    /// Reads text that has no escapes, and the two quotes around it.
    ///
    /// # Errors
    /// If the second is missing.
    pub fn quoted(&mut self, quote: char) -> Result<&'a str, String> {
        let parts = self.rest.strip_prefix(quote).and_then(|inside| inside.split_once(quote));
        let (text, rest) = parts.ok_or("a quote is not closed")?;
        self.rest = rest;
        Ok(text)
    }

    fn take_while(&mut self, mut accepts: impl FnMut(char) -> bool) -> &'a str {
        let start = self.rest.trim_start();
        let taken;
        (taken, self.rest) = start.split_at(start.find(|next| !accepts(next)).unwrap_or(start.len()));
        taken
    }

    /// Reads `sign` if it is next.
    pub fn take(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    /// Reads `sign`.
    ///
    /// # Errors
    /// If something else is next.
    pub fn expect(&mut self, sign: &str) -> Result<(), String> {
        if self.take(sign) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// The complaint about whatever is next.
    pub fn unexpected(&mut self) -> String {
        self.peek().map_or("it ends too soon".into(), |next| format!("{next} is out of place"))
    }
}
