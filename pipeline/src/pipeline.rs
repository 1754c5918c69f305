//! A workload, from its file to its outputs.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use sha2::{Digest, Sha256};

use crate::columns::Columns;
use crate::expression::type_name;
use crate::mistake::{Checked, Within};
use crate::monitor::counted;
use crate::plan::Plan;
use crate::rows::{computed, first};
use crate::sinks::{Sink, Writers};
use crate::steps::PREVIEW_ROWS;
use crate::workload::{Action, Document, Workload};
use crate::{Monitor, domains, sinks, steps};

/// How a workload runs.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// In place of the domain's `sample_size`.
    pub limit: Option<usize>,
    /// Reuses the results of commands that an earlier run finished.
    pub resume: bool,
    /// Prints what commands and templates would do for their first rows, and runs and writes nothing.
    pub dry_run: bool,
    /// Takes the lines that the user must see however quiet the logs are: those of `std::display`, and notes.
    pub show: fn(&str),
}

/// How a run ended, if no error stopped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The sinks are written.
    Done,
    /// The sinks are written, less the rows that failed.
    SomeRowsFailed,
    /// No sink is written.
    Interrupted,
}

/// A workload that has been checked whole, with its inputs open. No row has been read.
pub struct Pipeline {
    plan: Plan,
    sinks: Vec<Sink>,
    description: String,
}

impl Pipeline {
    /// Reads a workload's file, opens its inputs, and checks each step against the columns that reach it.
    ///
    /// # Errors
    /// [`Error::Request`] with the file, line and step of the first mistake.
    pub async fn compile(path: &Path, options: Options) -> Result<Self> {
        let document = Document::read(path)?;
        let workload = document.workload().map_err(|mistake| document.explain(&mistake))?;
        let mut compiled = Self::build(path, &workload, options, None).await;
        // A band may answer to its file's name, but only a name that is otherwise undefined says that it must.
        if let Some(name) = compiled.as_ref().err().and_then(|mistake| mistake.undefined.clone())
            && let Some(file) = domains::file_answering_to(&workload, &name).await
        {
            compiled = Self::build(path, &workload, options, Some(&name)).await;
            if compiled.is_ok() {
                (options.show)(&format!("note: reading `{name}` as the only band of {file}.\n"));
            }
        }
        let pipeline = compiled.map_err(|mut mistake| {
            if mistake.undefined.is_some() && workload.domain.has_unnamed_bands() {
                mistake.message += " To name the raster's bands, add `bands: [...]` to the domain.";
            }
            document.explain(&mistake)
        })?;
        pipeline.plan.warnings.iter().unique().for_each(|warning| tracing::warn!("{warning}"));
        Ok(pipeline)
    }

    async fn build(path: &Path, workload: &Workload, options: Options, band_name: Option<&str>) -> Checked<Self> {
        let whole_path = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut plan = Plan::new(options, hex::encode(&Sha256::digest(whole_path.as_os_str().as_encoded_bytes())[..4]));
        plan.inputs.push(path.to_string_lossy().into());
        domains::add(&mut plan, &workload.domain, workload.sample_size, band_name).await.within("domain")?;
        let mut description = describe("domain", &plan.columns);
        // A query may hold every row back, so progress is measured on the way into the first.
        let measured = workload.steps.iter().position(|step| matches!(step.action, Action::Sql(_)));
        for (index, step) in workload.steps.iter().enumerate() {
            if measured == Some(index) {
                measure_progress(&mut plan);
            }
            steps::add(&mut plan, step).await.within(index).within("pipeline")?;
            description += &describe(&plan.label, &plan.columns);
        }
        if measured.is_none() {
            measure_progress(&mut plan);
        }
        let sinks = sinks::compile(&mut plan, &workload.sinks).await.within("sink")?;
        for sink in &sinks {
            let _ = writeln!(description, "{sink}");
        }
        Ok(Self { plan, sinks, description })
    }

    /// The columns and types that leave the domain and each step, and those that each sink writes.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// For following the run, and interrupting it.
    pub fn monitor(&self) -> Arc<Monitor> {
        Arc::clone(&self.plan.monitor)
    }

    /// Streams the rows. The sinks take their names only once all of them are complete.
    ///
    /// # Errors
    /// If the run stops midway, which leaves earlier outputs as they were.
    pub async fn run(self) -> Result<Outcome> {
        let (monitor, options) = (self.monitor(), self.plan.options);
        if options.dry_run {
            computed(first(self.plan.start([]), PREVIEW_ROWS)).try_for_each(async |_| Ok(())).await?;
            return Ok(Outcome::Done);
        }
        let wanted = self.sinks.iter().flat_map(Sink::reads).collect_vec();
        let mut writers = Writers::start(self.sinks, &monitor)?;
        if !options.resume {
            steps::forget_journals(&self.plan.workload_key);
        }
        tokio::select! {
            biased;
            () = monitor.stopped() => {}
            result = writers.write(computed(self.plan.start(wanted))) => {
                result.unwrap_or_else(|error| monitor.stop(Some(error)));
            }
        }
        if let skipped @ 1.. = monitor.skipped.load(Relaxed) {
            tracing::warn!("skipped {} with no geometry or coordinates", counted(skipped, "feature"));
        }
        let mut summary = monitor.summary();
        let outcome = if monitor.is_stopped() {
            writers.abandon().await;
            // Whatever was wrong, it was not found before the first row.
            let midway = |error: Error| if let Error::Request(cause) = error { Error::Other(cause) } else { error };
            monitor.take_cause().map(midway).map_or(Ok(Outcome::Interrupted), Err)
        } else {
            summary.extend(writers.commit()?);
            Ok(if monitor.has_failures() { Outcome::SomeRowsFailed } else { Outcome::Done })
        };
        summary.iter().for_each(|line| tracing::info!("{line}"));
        outcome
    }
}

fn measure_progress(plan: &mut Plan) {
    let monitor = Arc::clone(&plan.monitor);
    plan.each_batch(Vec::new(), Vec::new(), move |rows| {
        monitor.done.fetch_max(rows.span.end as u64, Relaxed);
        Ok(())
    });
}

fn describe(label: &str, columns: &Columns) -> String {
    let typed = columns.visible.iter().map(|column| format!("{} {}", column.name, type_name(&column.term.kind)));
    format!("{label}: {}\n", typed.format(", "))
}
