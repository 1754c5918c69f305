//! The steps. Each checks its arguments against the columns that reach it, and adds its stages to the plan.

mod cmd;
mod display;
mod expand;
mod pixels;
mod sample;
mod sql;
mod template;

use std::io::Write;
use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::when;
use futures::StreamExt;
use quadrat_engine::Result;
use quadrat_engine::output::Cells;
use serde_json::Value;
use sha2::Digest;

pub use self::cmd::forget_journals;
use crate::columns::check_assignable;
use crate::expression::{Formula, Node, Term};
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::rows::{Rows, Slot, computed, ready};
use crate::workload::{Action, Entries, Step};

/// A dry run shows this many rows of each step.
pub const PREVIEW_ROWS: usize = 5;

pub async fn add(plan: &mut Plan, step: &Step) -> Checked<()> {
    plan.label = format!("step `{}`", step.name).into();
    plan.definition.update(&step.definition);
    let added = match &step.action {
        Action::Map(entries) => map(plan, entries),
        Action::Filter(condition) => condition_of(plan, condition).and_then(|condition| plan.filter(&condition)),
        Action::Unset(columns) => unset(plan, columns),
        Action::Void(argument) => plan.term(argument).map(drop),
        Action::Display(arguments) => display::add(plan, step, arguments),
        Action::Template(arguments) => template::add(plan, step, arguments),
        Action::Cmd(arguments) => cmd::add(plan, step, arguments),
        Action::Sample(entries) => sample::add(plan, entries).await,
        Action::Explode(entries) => expand::explode(plan, entries),
        Action::Subdivide(arguments) => expand::subdivide(plan, arguments),
        Action::Neighbours(arguments) => expand::neighbours(plan, arguments),
        Action::H3Children(arguments) => expand::h3_children(plan, step, arguments),
        Action::H3Ring(arguments) => expand::h3_ring(plan, step, arguments),
        Action::Sql(text) => sql::add(plan, text).await,
    };
    added.within("args")
}

/// Whether a step's arguments name this as a column that it sets.
pub fn defines(action: &Action, name: &str) -> bool {
    match action {
        Action::Map(entries) | Action::Sample(entries) | Action::Explode(entries) => entries.contains_key(name),
        Action::Template(template) => template.output.as_deref() == Some(name),
        Action::Cmd(cmd) => {
            [&cmd.exit_code_key, &cmd.stdout, &cmd.stderr].into_iter().flatten().any(|own| own == name)
                || cmd.stdout_json.as_ref().is_some_and(|keys| keys.contains_key(name))
        }
        _ => false,
    }
}

/// The entries' terms. Each sees the row as it entered the step.
fn terms_of<'a>(plan: &Plan, entries: &'a Entries) -> Checked<Vec<(&'a str, Term)>> {
    let term = |(name, value): (&'a String, _)| {
        Ok((name.as_str(), check_assignable(name).and_then(|()| plan.term(value)).within(name)?))
    };
    entries.iter().map(term).collect()
}

fn map(plan: &mut Plan, entries: &Entries) -> Checked<()> {
    for (name, term) in terms_of(plan, entries)? {
        let values = plan.compute(term).within(name)?;
        plan.columns.assign(name, values)?;
    }
    Ok(())
}

fn condition_of(plan: &Plan, argument: &Value) -> Checked<Term> {
    match (plan.term(argument)?, argument) {
        (Term { kind: DataType::Utf8, .. }, Value::String(text)) if !text.starts_with("$={") => {
            mistake!("the condition must be bool, and `{text}` is text; write it as \"$={{...}}\"")
        }
        (term, _) => term.into_type(&DataType::Boolean, &format!("the condition {argument}")),
    }
}

fn unset(plan: &mut Plan, argument: &Value) -> Checked<()> {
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

/// An argument that is the same for every row, as this type.
fn constant(plan: &Plan, key: &str, argument: &Value, kind: &DataType) -> Checked<ScalarValue> {
    match plan.term(argument).and_then(|term| term.into_type(kind, &format!("`{key}`"))).within(key)?.constant() {
        Some(value) if !value.is_null() => Ok(value),
        _ => mistake!(key => "`{key}` must be a value that is the same for every row, and {argument} is not"),
    }
}

fn constant_text(plan: &Plan, key: &str, argument: &Value) -> Checked<String> {
    Ok(constant(plan, key, argument, &DataType::Utf8)?.to_string())
}

fn constant_flag(plan: &Plan, key: &str, argument: Option<&Value>) -> Checked<Option<bool>> {
    argument.map(|argument| Ok(constant(plan, key, argument, &DataType::Boolean)? == true.into())).transpose()
}

fn constant_whole(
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
fn word(plan: &Plan, argument: &Value) -> Checked<Formula> {
    plan.formula(&plan.compiler().word(&Node::of_argument(argument)?)?)
}

/// The rows' ids, for messages. A query may have left them out.
fn ids(plan: &Plan) -> Checked<Formula> {
    plan.formula(&plan.columns.get("id").unwrap_or_else(|_| Term::literal(ScalarValue::Null)))
}

/// Adds what a dry run does in place of a step: `line` is printed for its first rows, from the id and from `values`.
/// A value is `None` where it is null or depends on a command. The step would have filled the `unknown` slots.
fn preview(
    plan: &mut Plan,
    values: Vec<Formula>,
    unknown: &[Slot],
    line: impl Fn(Vec<Option<String>>) -> String + Send + 'static,
) -> Checked<()> {
    if !plan.is_known(&[]) {
        plan.warnings.push(format!("the rows of {} depend on a command, so a dry run cannot show them", plan.label));
    }
    let values = Vec::from_iter(
        [ids(plan)?].into_iter().chain(values).map(|value| plan.is_known(&value.reads).then_some(value)),
    );
    let (label, mut left) = (plan.label.clone(), PREVIEW_ROWS);
    let reads = values.iter().flatten().flat_map(|value| value.reads.clone()).collect();
    let mut show = move |rows: Result<Rows>| {
        let rows = rows?;
        let shown = rows.slice(0..rows.len.min(left));
        let columns: Vec<Option<Cells>> = values
            .iter()
            .map(|value| value.as_ref().map(|value| value.cells(&shown)).transpose())
            .collect::<Result<_>>()?;
        for row in 0..shown.len {
            let mut texts = Vec::from_iter(columns.iter().map(|cells| cells.as_ref()?.get(row).to_text()));
            let id = texts.remove(0).unwrap_or_default();
            writeln!(std::io::stdout(), "{label}, id={}: {}", id.escape_debug(), line(texts))?;
        }
        left -= shown.len;
        Ok(rows)
    };
    plan.stream(reads, |batches| computed(batches).map(move |rows| ready(show(rows))).boxed());
    plan.has_effects = true;
    plan.end_preview(unknown);
    Ok(())
}

/// Adds work that does each batch in turn, off the thread that drives the stream.
fn in_order(plan: &mut Plan, reads: Vec<Slot>, work: impl Fn(Rows) -> Result<Rows> + Send + Sync + 'static) {
    let work = std::sync::Arc::new(work);
    let start = move |rows: Result<Rows>| {
        let work = std::sync::Arc::clone(&work);
        quadrat_raster::cpu::spawn(move || ready(rows.and_then(&*work)))
    };
    plan.has_effects = true;
    plan.stream(reads, |batches| computed(batches).then(start).boxed());
}
