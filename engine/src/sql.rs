//! Parses standard SQL within the limits that every entry point shares.

use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Statement, TableFactor, Value, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};
use itertools::Itertools;

use crate::error::refuse;
use crate::{Error, Result};

/// The longest SQL text.
pub const MAX_BYTES: usize = 64 << 10;
const MAX_PARENTHESES: usize = 100;
/// Expressions may nest this deep once chains of AND and OR are balanced.
const MAX_DEPTH: usize = 1000;

/// One query.
///
/// # Errors
/// If the text is anything else, or is past a limit.
pub fn parse_select(sql: &str) -> Result<Statement> {
    select_of(tokenize_select(sql)?)
}

/// One expression.
///
/// # Errors
/// If the text is anything else, or is past a limit.
pub fn parse_expression(sql: &str) -> Result<Expr> {
    let mut parser = parser(tokenize(sql)?);
    let expr = parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).and(Ok(expr)));
    balanced(expr.map_err(syntax_error)?)
}

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_BYTES {
        refuse!("The SQL is {} bytes long, over the limit of 64 KiB", sql.len());
    }
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let tokens = tokens.map_err(|error| Error::Request(format!("Syntax error: {error}")))?;
    let mut depth = 0usize;
    for next in &tokens {
        match next.token {
            Token::LParen if depth == MAX_PARENTHESES => {
                refuse!("The SQL nests parentheses past the limit of {MAX_PARENTHESES}")
            }
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(tokens)
}

pub(crate) fn tokenize_select(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = tokenize(sql)?;
    match tokens.iter().map(|first| &first.token).find(|first| !matches!(first, Token::Whitespace(_) | Token::LParen)) {
        Some(Token::Word(Word { keyword: Keyword::SELECT | Keyword::WITH, .. })) => Ok(tokens),
        _ => refuse!("The query must be one SELECT statement"),
    }
}

pub(crate) fn select_of(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    match <[_; 1]>::try_from(parser(tokens).parse_statements().map_err(syntax_error)?) {
        Ok([query @ Statement::Query(_)]) => balanced(query),
        _ => refuse!("The query must be one SELECT statement"),
    }
}

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&GenericDialect).with_recursion_limit(8 * MAX_PARENTHESES).with_tokens_with_locations(tokens)
}

pub(crate) fn syntax_error(error: ParserError) -> Error {
    Error::Request(match error {
        ParserError::RecursionLimitExceeded => "The SQL is nested too deeply".into(),
        ParserError::ParserError(reason) | ParserError::TokenizerError(reason) => format!("Syntax error: {reason}"),
    })
}

fn balanced<T: VisitMut>(mut tree: T) -> Result<T> {
    tree.visit(&mut Balancer { depth: 0 }).break_value().map_or(Ok(tree), Err)
}

/// Makes expressions as shallow as they can be, and refuses those that are still too deep to plan.
struct Balancer {
    depth: usize,
}

impl VisitorMut for Balancer {
    type Break = Error;

    /// DataFusion would ignore a sample.
    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                ControlFlow::Break(Error::Request("TABLESAMPLE is not supported".into()))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(Error::Request(format!(
                "An expression is more than {MAX_DEPTH} operators deep"
            )));
        }
        while let Expr::Nested(inner) = expr {
            *expr = replace(inner, Expr::value(Value::Null));
        }
        if let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr {
            let op = op.clone();
            rebalance(expr, &op);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// A chain of a thousand ORs parses as a tree a thousand deep.
fn rebalance(chain: &mut Expr, operator: &BinaryOperator) {
    let (mut operands, mut rest) = (Vec::new(), replace(chain, Expr::value(Value::Null)));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == *operator => {
                operands.push(*right);
                rest = *left;
            }
            first => break operands.push(first),
        }
    }
    let join = |left, right| Expr::BinaryOp { left: Box::new(left), op: operator.clone(), right: Box::new(right) };
    *chain = operands.into_iter().rev().tree_reduce(join).unwrap_or(Expr::value(Value::Null));
}
