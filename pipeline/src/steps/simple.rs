//! The steps that only evaluate expressions: `std::map`, `std::filter` and `std::unset`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::when;
use serde_json::Value;

use super::arguments::terms_of;
use crate::columns::check_assignable;
use crate::expression::Term;
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::workload::Entries;

pub fn map(plan: &mut Plan, entries: &Entries) -> Checked<()> {
    for (name, term) in terms_of(plan, entries)? {
        let values = plan.compute(term).within(name)?;
        plan.columns.assign(name, values)?;
    }
    Ok(())
}

pub fn filter(plan: &mut Plan, argument: &Value) -> Checked<()> {
    plan.filter(&condition_of(plan, argument)?)
}

fn condition_of(plan: &Plan, argument: &Value) -> Checked<Term> {
    match (plan.term(argument)?, argument) {
        (Term { kind: DataType::Utf8, .. }, Value::String(text)) if !text.starts_with("$={") => {
            mistake!("the condition must be bool, and `{text}` is text; write it as \"$={{...}}\"")
        }
        (term, _) => term.into_type(&DataType::Boolean, &format!("the condition {argument}")),
    }
}

pub fn unset(plan: &mut Plan, argument: &Value) -> Checked<()> {
    let entries = match argument {
        Value::Object(entries) => entries.clone(),
        Value::Array(names) if let Some(names) = names.iter().map(Value::as_str).collect::<Option<Vec<_>>>() => {
            names.into_iter().map(|name| (name.into(), false.into())).collect()
        }
        _ => mistake!("`std::unset` takes a list of columns to drop, or {{column: keep}}, where false removes"),
    };
    let check = |name: &str, keep| {
        check_assignable(name)?;
        Ok::<_, Mistake>((plan.columns.get(name)?, condition_of(plan, keep)?))
    };
    let checked: Vec<_> = entries.iter().map(|(name, keep)| check(name, keep).within(name)).collect::<Checked<_>>()?;
    for (name, (values, keep)) in entries.keys().zip(checked) {
        match keep.expr.as_literal() {
            Some(ScalarValue::Boolean(Some(false))) => plan.columns.remove(name),
            Some(_) => {}
            None => {
                let expr = when(keep.expr.is_not_false(), values.expr).end().map_err(Mistake::new)?;
                let kept = plan.compute(Term { expr, kind: values.kind })?;
                plan.columns.update(name, kept);
            }
        }
    }
    Ok(())
}
