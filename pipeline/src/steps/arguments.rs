//! Compiles the kinds of argument that several steps take. `key` is the argument's name, for messages.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use serde_json::Value;

use crate::columns::check_assignable;
use crate::expression::{Formula, Node, Term};
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::workload::Entries;

/// The entries' terms. Each sees the row as it entered the step.
pub fn terms_of<'a>(plan: &Plan, entries: &'a Entries) -> Checked<Vec<(&'a str, Term)>> {
    let term = |(name, value): (&'a String, _)| {
        Ok((name.as_str(), check_assignable(name).and_then(|()| plan.term(value)).within(name)?))
    };
    entries.iter().map(term).collect()
}

/// An argument that is the same for every row, as this type.
pub fn constant(plan: &Plan, key: &str, argument: &Value, kind: &DataType) -> Checked<ScalarValue> {
    match plan.term(argument).and_then(|term| term.into_type(kind, &format!("`{key}`"))).within(key)?.constant() {
        Some(value) if !value.is_null() => Ok(value),
        _ => mistake!(key => "`{key}` must be a value that is the same for every row, and {argument} is not"),
    }
}

pub fn constant_text(plan: &Plan, key: &str, argument: &Value) -> Checked<String> {
    Ok(constant(plan, key, argument, &DataType::Utf8)?.to_string())
}

pub fn constant_flag(plan: &Plan, key: &str, argument: Option<&Value>) -> Checked<Option<bool>> {
    argument.map(|argument| Ok(constant(plan, key, argument, &DataType::Boolean)? == true.into())).transpose()
}

pub fn constant_whole(
    plan: &Plan,
    key: &str,
    argument: Option<&Value>,
    bounds: RangeInclusive<i64>,
) -> Checked<Option<i64>> {
    let Some(argument) = argument else { return Ok(None) };
    let value = constant(plan, key, argument, &DataType::Int64)?;
    Term::literal(value.clone()).into_whole(bounds, &format!("`{key}`")).within(key)?;
    Ok(value.try_into().ok())
}

/// A command's word or a path, which a null makes null.
pub fn word(plan: &Plan, argument: &Value) -> Checked<Formula> {
    plan.formula(&plan.compiler().word(&Node::of_argument(argument)?)?)
}

/// The rows' ids, for messages. A query may have left them out.
pub fn ids(plan: &Plan) -> Checked<Formula> {
    plan.formula(&plan.columns.get("id").unwrap_or_else(|_| Term::literal(ScalarValue::Null)))
}
