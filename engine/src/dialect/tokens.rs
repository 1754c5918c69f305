//! Repairs Raster SQL's tokens so that a standard parser can read them.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use crate::{Catalog, Result, sql};

/// Words that stay keywords even if a layer has their name.
const GRAMMAR: &str = "all and as asc between by case desc distinct else end false from group having in is join \
    limit not null offset on or order select then true union when where with";
/// Words that the parser reserves for other dialects. Here they are names unless a call or clause follows.
const FREED: &str =
    "analyze cluster distribute exclude explain lateral minus returning sort table top user values view";

pub fn tokenize(sql: &str, catalog: &Catalog) -> Result<Vec<TokenWithSpan>> {
    let raw = sql::tokenize_select(sql)?;
    let (mut tokens, mut rest) = (Vec::new(), &raw[..]);
    while let [first, after @ ..] = rest {
        let (token, extra) = repair(&first.token, after, catalog);
        tokens.push(TokenWithSpan { token, span: first.span });
        rest = &after[extra..];
    }
    Ok(tokens)
}

/// The token to use, and how many of those after it go into it.
fn repair(token: &Token, after: &[TokenWithSpan], catalog: &Catalog) -> (Token, usize) {
    let ahead = |index: usize| after.get(index).map(|next| &next.token);
    let name = |name: &str| Token::make_word(name, Some('"'));
    let word = match (token, ahead(0)) {
        (Token::DoubleEq, next) => return (Token::Eq, usize::from(next == Some(&Token::Eq))),
        (Token::Neq, Some(Token::Eq)) => return (Token::Neq, 1),
        (Token::Word(word @ Word { quote_style: None, .. }), _) => word,
        _ => return (token.clone(), 0),
    };
    if let (Some(Token::Minus), Some(number @ Token::Number(..))) = (ahead(0), ahead(1)) {
        let short = format!("{word}-{number}");
        let long = ahead(2).filter(|next| matches!(next, Token::Word(_))).map(|tail| (format!("{short}{tail}"), 3));
        if let Some((joined, extra)) =
            long.into_iter().chain([(short, 2)]).find(|(joined, _)| catalog.is_defined(joined))
        {
            return (name(&joined), extra);
        }
    }
    let is_among = |words: &str| words.split(' ').any(|listed| listed.eq_ignore_ascii_case(&word.value));
    let next = after.iter().map(|next| &next.token).find(|next| !matches!(next, Token::Whitespace(_)));
    let opens_clause = matches!(next, Some(Token::Number(..) | Token::Word(Word { keyword: Keyword::BY, .. })));
    let is_name = word.keyword != Keyword::NoKeyword
        && next != Some(&Token::LParen)
        && ((catalog.is_defined(&word.value)
            && !is_among(GRAMMAR)
            && !matches!(next, Some(Token::SingleQuotedString(_))))
            || (is_among(FREED) && !opens_clause));
    (if is_name { name(&word.value) } else { token.clone() }, 0)
}
