//! `std::cmd`: a program for each row, many at once, with the results in the rows' order.

mod child;
mod invocation;
mod journal;
mod runner;

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use quadrat_raster::cpu;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use tokio::sync::Semaphore;

use self::child::Program;
use self::journal::Journal;
pub use self::journal::forget_journals;
use self::runner::{Runner, column_of};
use super::arguments::{constant, constant_flag, constant_whole, ids};
use super::effects::preview;
use crate::expression::Formula;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rows::{Slot, failing};
use crate::workload::{Cmd, JsonType, Step, parse};

const MAX_PARALLELISM: i64 = 4096;

pub fn add(plan: &mut Plan, step: &Step, arguments: &Cmd) -> Checked<()> {
    let parts = invocation::compile(plan, arguments)?;
    let json_keys =
        arguments.stdout_json.iter().flatten().map(|(key, kind)| Ok((key.clone(), parse(kind).within(key)?)));
    let program = Program {
        inherits_env: constant_flag(plan, "inherit_env", arguments.inherit_env.as_ref())?.unwrap_or(true),
        fails_non_zero: constant_flag(plan, "fail_non_zero", arguments.fail_non_zero.as_ref())?.unwrap_or(false),
        timeout: seconds(plan, "timeout", arguments.timeout.as_ref())?,
        keeps_code: arguments.exit_code_key.is_some(),
        keeps_stdout: arguments.stdout.is_some(),
        keeps_stderr: arguments.stderr.is_some(),
        json_keys: json_keys.collect::<Checked<_>>().within("stdout_json")?,
        reads_json: arguments.stdout_json.is_some(),
    };
    if program.timeout.is_some_and(|timeout| timeout.is_zero()) {
        mistake!("timeout" => "`timeout` must be above 0; leave it out for none");
    }
    let retries = constant_whole(plan, "retries", arguments.retries.as_ref(), 0..=1_000_000)?.unwrap_or(0);
    let retry_delay = seconds(plan, "retry_delay", arguments.retry_delay.as_ref())?.unwrap_or_default();
    let parallelism = constant_whole(plan, "parallelism", arguments.parallelism.as_ref(), 1..=MAX_PARALLELISM)?;
    let parallelism = parallelism.map_or(cpu::threads(), |children| children as usize);
    let visible = plan.columns.visible.iter().map(|column| plan.formula(&column.term));
    let identity: Vec<_> = [ids(plan)].into_iter().chain(visible).try_collect()?;
    let outputs = add_columns(plan, arguments, &program)?;

    if plan.options.dry_run {
        let (roles, formulas): (Vec<_>, _) = parts.into_iter().unzip();
        let unknown = outputs.iter().map(|(slot, _)| *slot).collect_vec();
        return preview(plan, formulas, &unknown, move |values| invocation::describe(&roles, values));
    }
    let reads = Formula::all_reads(parts.iter().map(|(_, formula)| formula).chain(&identity));
    let (turns, reporter) = (Arc::new(Semaphore::new(parallelism)), plan.monitor.reporter(&plan.label, step.on_error));
    let runner = Arc::new(Runner { program, parts, identity, outputs, retries, retry_delay, turns, reporter });
    let (name, resumes) = (journal::Name::new(&step.name, &plan.definition, &plan.workload_key), plan.options.resume);
    plan.has_effects = true;
    plan.stream(reads, move |batches| match Journal::open(&name, resumes) {
        Ok(journal) => {
            allow_open_files(parallelism);
            runner.run(Arc::new(journal), batches)
        }
        Err(error) => failing(error),
    });
    Ok(())
}

fn seconds(plan: &Plan, key: &str, argument: Option<&Value>) -> Checked<Option<Duration>> {
    let Some(argument) = argument else { return Ok(None) };
    match f64::try_from(constant(plan, key, argument, &DataType::Float64)?).map(Duration::try_from_secs_f64) {
        Ok(Ok(duration)) => Ok(Some(duration)),
        _ => mistake!(key => "`{key}` must be a number of seconds, not {argument}"),
    }
}

fn add_columns(plan: &mut Plan, arguments: &Cmd, program: &Program) -> Checked<Vec<(Slot, JsonType)>> {
    let captured = [
        ("exit_code_key", &arguments.exit_code_key, JsonType::Int),
        ("stdout", &arguments.stdout, JsonType::Text),
        ("stderr", &arguments.stderr, JsonType::Text),
    ];
    let captured = captured.into_iter().filter_map(|(key, name, kind)| Some((key, name.as_ref()?, kind)));
    let columns =
        captured.chain(program.json_keys.iter().map(|(name, kind)| ("stdout_json", name, *kind))).collect_vec();
    if let Some((key, name, _)) = columns.iter().duplicates_by(|(_, name, _)| name).next() {
        mistake!(key => "the step makes two columns named `{name}`");
    }
    let add = |(key, name, kind): (_, &String, _)| {
        let (slot, term) = plan.slot(column_of(kind, std::iter::empty()).data_type().clone());
        plan.columns.assign(name, term).within(key).map(|()| (slot, kind))
    };
    columns.into_iter().map(add).collect()
}

/// Each child takes up to four descriptors, and the usual limit is 1,024.
fn allow_open_files(children: usize) {
    let mut limit = getrlimit(Resource::Nofile);
    if children > 64 {
        limit.current =
            limit.current.map(|current| (current + 4 * children as u64).min(limit.maximum.unwrap_or(u64::MAX)));
        // If this is refused, a command that cannot start says why.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
