//! A Pratt parser for the arithmetic that layer definitions hold. Nothing is ever run as code.

/// Longer than any real expression, and short enough to bound the depth of its tree.
const MAX_BYTES: usize = 2000;

/// An operator, and how tightly it binds what is on its left and on its right.
pub struct Operator {
    pub sign: &'static str,
    pub left: u8,
    pub right: u8,
    /// Whether another of its level may follow. Python reads `a < b < c` as two comparisons, which this does not.
    pub chains: bool,
}

/// The operators of a notation. A sign must come before any that it starts with.
pub struct Grammar {
    pub prefix: &'static [Operator],
    pub infix: &'static [Operator],
}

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

struct Parser<'a> {
    grammar: &'a Grammar,
    rest: &'a str,
}

impl Grammar {
    pub fn parse(&self, text: &str) -> Result<Node, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is over {MAX_BYTES} bytes long"));
        }
        let mut parser = Parser { grammar: self, rest: text };
        let node = parser.expression(0)?;
        if parser.rest.trim().is_empty() { Ok(node) } else { Err(parser.unexpected()) }
    }
}

impl Parser<'_> {
    fn expression(&mut self, binding: u8) -> Result<Node, String> {
        let mut node = match self.operator(self.grammar.prefix, 0) {
            Some(operator) => Node::Prefix(operator.sign, Box::new(self.expression(operator.right)?)),
            None => self.atom()?,
        };
        let mut last_level = None;
        while let Some(operator) = self.operator(self.grammar.infix, binding) {
            if last_level.replace(operator.left) == Some(operator.left) && !operator.chains {
                return Err("comparisons cannot be chained; write (a < b) & (b < c)".into());
            }
            node = Node::Infix(operator.sign, Box::new([node, self.expression(operator.right)?]));
        }
        Ok(node)
    }

    fn operator(&mut self, operators: &'static [Operator], binding: u8) -> Option<&'static Operator> {
        let operator = operators.iter().find(|operator| self.rest.trim_start().starts_with(operator.sign))?;
        (operator.left >= binding && self.take(operator.sign)).then_some(operator)
    }

    fn atom(&mut self) -> Result<Node, String> {
        self.rest = self.rest.trim_start();
        let mut node = match self.rest.chars().next() {
            Some('(') => match <[Node; 1]>::try_from(self.arguments(Vec::new())?) {
                Ok([inner]) => inner,
                Err(_) => return Err("parentheses must hold one value".into()),
            },
            Some(quote @ ('\'' | '"')) => {
                let (text, rest) = self.rest[1..].split_once(quote).ok_or("a quote is not closed")?;
                self.rest = rest;
                Node::Text(text.into())
            }
            Some('0'..='9' | '.') => Node::Number(self.number()),
            _ => match self.name()? {
                name if self.rest.trim_start().starts_with('(') => Node::Call(name, self.arguments(Vec::new())?),
                name => Node::Name(name),
            },
        };
        while self.take(".") {
            node = Node::Call(self.name()?, self.arguments(vec![node])?);
        }
        Ok(node)
    }

    fn arguments(&mut self, mut arguments: Vec<Node>) -> Result<Vec<Node>, String> {
        let mut opening = "(";
        while self.take(opening) {
            arguments.push(self.expression(0)?);
            opening = ",";
        }
        if opening == "," && self.take(")") { Ok(arguments) } else { Err(self.unexpected()) }
    }

    fn number(&mut self) -> String {
        let mut last = ' ';
        self.take_while(|next| {
            let previous = std::mem::replace(&mut last, next);
            matches!((previous, next), (_, '0'..='9' | '.' | 'e' | 'E') | ('e' | 'E', '+' | '-'))
        })
    }

    /// A name, less the module `np.` if it has it.
    fn name(&mut self) -> Result<String, String> {
        self.take("np.");
        let name = self.take_while(|next| next.is_ascii_alphanumeric() || next == '_');
        if name.is_empty() { Err(self.unexpected()) } else { Ok(name) }
    }

    fn take_while(&mut self, mut accepts: impl FnMut(char) -> bool) -> String {
        let (taken, rest) = self.rest.split_at(self.rest.find(|next| !accepts(next)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken.into()
    }

    fn take(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn unexpected(&self) -> String {
        self.rest
            .trim_start()
            .chars()
            .next()
            .map_or("it ends too soon".into(), |next| format!("{next} is out of place"))
    }
}
