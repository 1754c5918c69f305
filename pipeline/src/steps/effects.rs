//! What the steps with side effects share: acting on rows in order, and saying in a dry run what they would do.

use std::io::Write;
use std::sync::Arc;

use futures::StreamExt;
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;

use super::arguments::ids;
use crate::expression::Formula;
use crate::mistake::Checked;
use crate::plan::Plan;
use crate::rows::{Rows, Slot, computed, ready};

/// A dry run shows this many rows of each step.
pub const PREVIEW_ROWS: usize = 5;

/// Adds work that does each batch in turn, off the thread that drives the stream.
pub fn in_order(plan: &mut Plan, reads: Vec<Slot>, work: impl Fn(Rows) -> Result<Rows> + Send + Sync + 'static) {
    let work = Arc::new(work);
    let start = move |rows: Result<Rows>| {
        let work = Arc::clone(&work);
        cpu::spawn(move || ready(rows.and_then(&*work)))
    };
    plan.has_effects = true;
    plan.stream(reads, |batches| computed(batches).then(start).boxed());
}

/// Adds what a dry run does in place of a step: `line` is printed for its first rows, from `values`. A value is `None`
/// where it is null or depends on a command. The step would have filled the `unknown` slots.
pub fn preview(
    plan: &mut Plan,
    values: Vec<Formula>,
    unknown: &[Slot],
    line: impl Fn(Vec<Option<String>>) -> String + Send + 'static,
) -> Checked<()> {
    if !plan.is_known(&[]) {
        plan.warnings.push(format!("the rows of {} depend on a command, so a dry run cannot show them", plan.label));
    }
    let if_known = |formula: Formula| plan.is_known(&formula.reads).then_some(formula);
    let (id, values) = (if_known(ids(plan)?), values.into_iter().map(if_known).collect_vec());
    let reads = Formula::all_reads(values.iter().chain([&id]).flatten());
    let (label, mut rows_left) = (plan.label.clone(), PREVIEW_ROWS);
    let mut show = move |rows: Rows| {
        for index in 0..rows.len.min(rows_left) {
            let row = rows.slice(index..index + 1);
            let text = |formula: &Option<Formula>| match formula {
                Some(formula) => formula.cells(&row).map(|cells| cells.get(0).to_text()),
                None => Ok(None),
            };
            let (id, texts) = (text(&id)?.unwrap_or_default(), values.iter().map(text).try_collect()?);
            writeln!(std::io::stdout(), "{label}, id={}: {}", id.escape_debug(), line(texts))?;
            rows_left -= 1;
        }
        Ok(rows)
    };
    plan.stream(reads, |batches| computed(batches).map(move |rows| ready(rows.and_then(&mut show))).boxed());
    plan.has_effects = true;
    plan.end_preview(unknown);
    Ok(())
}
