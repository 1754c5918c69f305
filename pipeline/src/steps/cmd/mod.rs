//! `std::cmd`: a program for each row, many at once, with the results in the rows' order.

mod child;
mod invocation;
mod journal;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use quadrat_engine::output::Cells;
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use self::child::Program;
use self::invocation::{Invocation, Role};
pub use self::journal::forget_journals;
use self::journal::{Journal, Key};
use super::{constant, constant_flag, constant_whole, ids, preview};
use crate::expression::Formula;
use crate::mistake::{Checked, Within, mistake};
use crate::monitor::Reporter;
use crate::plan::Plan;
use crate::rows::{Batches, Pending, Rows, Slot, array, computed, failing, pending, ready};
use crate::workload::{Cmd, JsonType, Step, parse};

const MAX_PARALLELISM: i64 = 4096;
/// While one command is slow, this many after it may finish and wait for it.
const LOOKAHEAD: usize = 1 << 13;
/// Results leave in batches of at most this many, so that what they captured fits one array.
const RESULT_ROWS: usize = 64;

struct Runner {
    program: Program,
    parts: Vec<(Role, Formula)>,
    /// The row's columns, of which the first is its id.
    identity: Vec<Formula>,
    outputs: Vec<(Slot, JsonType)>,
    retries: i64,
    retry_delay: Duration,
    turns: Arc<Semaphore>,
    reporter: Reporter,
}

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
    let reads =
        parts.iter().map(|(_, formula)| formula).chain(&identity).flat_map(|formula| formula.reads.clone()).collect();
    let (turns, reporter) = (Arc::new(Semaphore::new(parallelism)), plan.monitor.reporter(&plan.label, step.on_error));
    let runner = Arc::new(Runner { program, parts, identity, outputs, retries, retry_delay, turns, reporter });
    let (name, resumes) = (journal::name(&step.name, &plan.definition, &plan.workload_key), plan.options.resume);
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

fn column_of<'a>(kind: JsonType, values: impl Iterator<Item = &'a Value>) -> ArrayRef {
    match kind {
        JsonType::Int => array(Int64Array::from_iter(values.map(Value::as_i64))),
        JsonType::Float => array(Float64Array::from_iter(values.map(Value::as_f64))),
        JsonType::Text => array(StringArray::from_iter(values.map(Value::as_str))),
        JsonType::Bool => array(BooleanArray::from_iter(values.map(Value::as_bool))),
    }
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

/// A batch, with the values that its commands need.
struct Batch {
    rows: Rows,
    parts: Vec<Cells>,
    identity: Vec<Cells>,
}

/// A row whose command has ended, with its new columns' values if it has not failed.
struct Finished {
    batch: Arc<Batch>,
    row: usize,
    values: Option<Vec<Value>>,
}

impl Runner {
    fn run(self: Arc<Self>, journal: Arc<Journal>, batches: Batches) -> Batches {
        let (evaluator, starter) = (Arc::clone(&self), Arc::clone(&self));
        let rows = computed(batches).flat_map(move |rows| match rows.and_then(|rows| evaluator.evaluate(rows)) {
            Ok(batch) => {
                futures::stream::iter((0..batch.rows.len).map(move |row| Ok((Arc::clone(&batch), row)))).boxed()
            }
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        });
        // Each row waits its turn here, so commands start in order. They then run whether or not the stream is polled.
        let started = rows.then(move |row| Arc::clone(&starter).start(Arc::clone(&journal), row));
        started
            .buffered(LOOKAHEAD)
            .ready_chunks(RESULT_ROWS)
            .flat_map(move |ended| futures::stream::iter(self.regroup(ended)))
            .boxed()
    }

    fn evaluate(&self, rows: Rows) -> Result<Arc<Batch>> {
        let parts = self.parts.iter().map(|(_, formula)| formula.cells(&rows)).try_collect()?;
        let identity = self.identity.iter().map(|formula| formula.cells(&rows)).try_collect()?;
        Ok(Arc::new(Batch { rows, parts, identity }))
    }

    async fn start(
        self: Arc<Self>,
        journal: Arc<Journal>,
        row: Result<(Arc<Batch>, usize)>,
    ) -> BoxFuture<'static, Result<Finished>> {
        let (batch, row) = match row {
            Ok(row) => row,
            Err(error) => return std::future::ready(Err(error)).boxed(),
        };
        let [values, identity] = [&batch.parts, &batch.identity]
            .map(|columns| columns.iter().map(|cells| cells.get(row).to_text()).collect_vec());
        let key = journal::key(Sha256::digest(serde_json::json!([identity, values]).to_string()));
        if let Some(values) = journal.take(&key) {
            self.reporter.tally.reused.fetch_add(1, Relaxed);
            return std::future::ready(Ok(Finished { batch, row, values: Some(values) })).boxed();
        }
        let invocation = Invocation::new(self.parts.iter().map(|(role, _)| role), values);
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        let task = tokio::spawn(async move {
            let values = self.finish(invocation, &journal, &key).await;
            let values = values.map_err(|reason| self.reporter.fail(identity[0].as_deref(), &reason)).ok();
            // The turn is held until now, so that no command starts before the last is recorded or has stopped the run.
            drop(turn);
            Finished { batch, row, values }
        });
        task.map(|ended| ended.map_err(|error| Error::Other(error.to_string()))).boxed()
    }

    /// Runs a row's command until it succeeds or has no attempts left.
    async fn finish(
        &self,
        invocation: Result<Invocation, String>,
        journal: &Journal,
        key: &Key,
    ) -> Result<Vec<Value>, String> {
        let (invocation, monitor, mut attempts) = (invocation?, &self.reporter.monitor, 0);
        let (code, values) = loop {
            attempts += 1;
            match self.program.attempt(&invocation, monitor).await {
                Err(reason) if attempts <= self.retries && !monitor.is_stopped() => {
                    tracing::debug!("{}: attempt {attempts} failed: {reason}", self.reporter.label());
                    tokio::time::sleep(self.retry_delay).await;
                }
                Err(reason) if attempts > 1 => return Err(format!("after {attempts} attempts, {reason}")),
                result => break result?,
            }
        };
        self.reporter.tally.non_zero.fetch_add(u64::from(code != 0), Relaxed);
        // An exit code that the workload keeps is a result. Otherwise a command that did not succeed is run again.
        if code == 0 || (code > 0 && self.program.keeps_code) {
            journal.record(key, &values).unwrap_or_else(|error| monitor.stop(Some(error)));
        }
        Ok(values)
    }

    /// Makes batches of the rows that go on.
    fn regroup(self: &Arc<Self>, ended: Vec<Result<Finished>>) -> Vec<Pending> {
        let (ended, errors): (Vec<_>, Vec<_>) = ended.into_iter().partition_result();
        let groups = ended.into_iter().chunk_by(|finished| Arc::as_ptr(&finished.batch));
        let batch = |(_, group): (_, itertools::Group<_, _, _>)| {
            let (group, runner): (Vec<Finished>, _) = (Vec::from_iter(group), Arc::clone(self));
            pending(move || {
                let (rows, values): (Vec<_>, Vec<_>) =
                    group.iter().filter_map(|own| Some((own.row as u32, own.values.as_ref()?))).unzip();
                let column = |(index, &(slot, kind)): (usize, _)| {
                    (slot, column_of(kind, values.iter().map(|values| values.get(index).unwrap_or(&Value::Null))))
                };
                Ok(group[0].batch.rows.take(rows)?.with(runner.outputs.iter().enumerate().map(column)))
            })
        };
        groups.into_iter().map(batch).chain(errors.into_iter().map(|error| ready(Err(error)))).collect()
    }
}
