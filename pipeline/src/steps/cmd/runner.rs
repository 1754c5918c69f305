//! Runs a step's commands side by side, and passes their rows on in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use quadrat_engine::output::Cells;
use quadrat_engine::{Error, Result};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::child::Program;
use super::invocation::{Invocation, Role};
use super::journal::{self, Journal, Key};
use crate::expression::Formula;
use crate::reporter::Reporter;
use crate::rows::{Batches, Pending, Rows, Slot, array, computed, pending, ready};
use crate::workload::JsonType;

/// While one command is slow, this many after it may finish and wait for it.
const LOOKAHEAD: usize = 1 << 13;
/// Results leave in batches of at most this many, so that what they captured fits one array.
const RESULT_ROWS: usize = 64;

pub struct Runner {
    pub program: Program,
    pub parts: Vec<(Role, Formula)>,
    /// The row's columns, of which the first is its id.
    pub identity: Vec<Formula>,
    pub outputs: Vec<(Slot, JsonType)>,
    pub retries: i64,
    pub retry_delay: Duration,
    /// One for each command that may run at once.
    pub turns: Arc<Semaphore>,
    pub reporter: Reporter,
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
    pub fn run(self: Arc<Self>, journal: Arc<Journal>, batches: Batches) -> Batches {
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

    /// Waits for a row's turn and starts its command. The future that it returns waits for that to end.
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
        let batch = |group: Vec<Finished>| {
            let runner = Arc::clone(self);
            pending(move || runner.rows_of(&group))
        };
        let batches = groups.into_iter().map(|(_, group)| batch(group.collect()));
        batches.chain(errors.into_iter().map(|error| ready(Err(error)))).collect()
    }

    /// The rows that have not failed, with their new columns. `group` has some rows of one batch.
    fn rows_of(&self, group: &[Finished]) -> Result<Rows> {
        let (indices, results): (Vec<_>, Vec<_>) =
            group.iter().filter_map(|finished| Some((finished.row as u32, finished.values.as_ref()?))).unzip();
        let mut rows = group[0].batch.rows.take(indices)?;
        for (index, &(slot, kind)) in self.outputs.iter().enumerate() {
            rows.set(slot, column_of(kind, results.iter().map(|values| values.get(index).unwrap_or(&Value::Null))));
        }
        Ok(rows)
    }
}

pub fn column_of<'a>(kind: JsonType, values: impl Iterator<Item = &'a Value>) -> ArrayRef {
    match kind {
        JsonType::Int => array(Int64Array::from_iter(values.map(Value::as_i64))),
        JsonType::Float => array(Float64Array::from_iter(values.map(Value::as_f64))),
        JsonType::Text => array(StringArray::from_iter(values.map(Value::as_str))),
        JsonType::Bool => array(BooleanArray::from_iter(values.map(Value::as_bool))),
    }
}
