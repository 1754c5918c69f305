//! The chain of stages that a workload compiles to.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use futures::StreamExt;
use quadrat_engine::Result;
use serde_json::Value;
use sha2::Sha256;

use crate::columns::{Columns, Origin, PLACE};
use crate::expression::{Compiler, Formula, Node, Term};
use crate::lattice::Lattice;
use crate::mistake::Checked;
use crate::rows::{Batches, Pending, Rows, Slot, computed, failing, pending, ranges, ready};
use crate::{Monitor, Options};

type Change = Arc<dyn Fn(&mut Rows) -> Result<()> + Send + Sync>;
type Source = Box<dyn FnOnce(&HashSet<Slot>) -> Batches + Send>;

struct Stage {
    reads: Vec<Slot>,
    work: Work,
}

enum Work {
    /// Runs on any worker, on batches in any order. It is left out if it has `writes` and nothing reads them.
    Batch { writes: Vec<Slot>, change: Change },
    /// Sees the batches in order.
    Stream(Box<dyn FnOnce(Batches) -> Batches + Send>),
    /// Makes the batches, and is told which slots are read.
    Source(Source),
}

/// The stages so far, and what is known of the stream that leaves them.
pub struct Plan {
    pub columns: Columns,
    /// Present while rows are cells of a grid.
    pub lattice: Option<Lattice>,
    /// Whether a stage so far does anything beside computing rows.
    pub has_effects: bool,
    /// What messages call the domain, step or sink that is being added.
    pub label: Arc<str>,
    /// The digest of the steps so far, which decides whether a journal still holds.
    pub definition: Sha256,
    /// The files that are read, which no sink may replace.
    pub inputs: Vec<String>,
    /// For the user, once the whole workload is found sound.
    pub warnings: Vec<String>,
    pub options: Options,
    pub monitor: Arc<Monitor>,
    /// Tells this workload's journals from those of others in the folder.
    pub workload_key: String,
    slots: Vec<DataType>,
    stages: Vec<Stage>,
    dry: Dry,
}

/// What a dry run can know.
#[derive(Default)]
struct Dry {
    /// The slots that depend on a command's result.
    unknown: HashSet<Slot>,
    /// Whether the rows themselves do.
    are_rows_unknown: bool,
    /// The stages up to the last that prints.
    useful_stages: usize,
}

impl Plan {
    pub fn new(options: Options, workload_key: String) -> Self {
        Self {
            columns: Columns::default(),
            lattice: None,
            has_effects: false,
            label: "the domain".into(),
            definition: Sha256::default(),
            inputs: Vec::new(),
            warnings: Vec::new(),
            options,
            monitor: Arc::default(),
            workload_key,
            slots: Vec::new(),
            stages: Vec::new(),
            dry: Dry::default(),
        }
    }

    /// A new slot, and the term that reads it.
    pub fn slot(&mut self, kind: DataType) -> (Slot, Term) {
        self.slots.push(kind.clone());
        (self.slots.len() - 1, Term::slot(self.slots.len() - 1, kind))
    }

    pub fn compiler(&self) -> Compiler<'_> {
        Compiler::new(&self.columns)
    }

    /// Compiles a step's argument.
    pub fn term(&self, argument: &Value) -> Checked<Term> {
        self.compiler().term(&Node::of_argument(argument)?)
    }

    pub fn formula(&self, term: &Term) -> Checked<Formula> {
        Ok(Formula::new(term, &self.slots, &self.label)?)
    }

    /// Evaluates a term here, and returns one that reads the result.
    pub fn compute(&mut self, term: Term) -> Checked<Term> {
        let term = term.folded();
        if term.is_plain() {
            return Ok(term);
        }
        let (formula, (slot, result)) = (self.formula(&term)?, self.slot(term.kind.clone()));
        // An overflow stops the run whichever columns the sinks take.
        let writes = if term.can_fail() { Vec::new() } else { vec![slot] };
        if !self.is_known(&formula.reads) {
            self.dry.unknown.insert(slot);
        }
        self.each_batch(formula.reads.clone(), writes, move |rows| {
            formula.evaluate(rows).map(|values| rows.set(slot, values))
        });
        Ok(result)
    }

    /// Sets `id`, `lat` and `lon`.
    pub fn set_place(&mut self, terms: [Term; 3]) -> Checked<()> {
        for (name, term) in PLACE.into_iter().zip(terms) {
            self.columns.set(name, term, Origin::Other);
        }
        self.add_synonyms()
    }

    /// Sets the hidden columns that stand for `id`, `lat` and `lon`.
    pub fn add_synonyms(&mut self) -> Checked<()> {
        for (synonym, name) in [("site_id", "id"), ("latitude", "lat"), ("longitude", "lon"), ("lng", "lon")] {
            if let Ok(term) = self.columns.get(name) {
                let term = if name == "id" { self.compute(term.into_text())? } else { term };
                self.columns.set_hidden(synonym, term);
            }
        }
        Ok(())
    }

    /// Keeps the rows where a boolean term is true.
    pub fn filter(&mut self, condition: &Term) -> Checked<()> {
        let formula = self.formula(condition)?;
        self.each_batch(formula.reads.clone(), Vec::new(), move |rows| {
            *rows = rows.filter(formula.evaluate(rows)?.as_boolean())?;
            Ok(())
        });
        Ok(())
    }

    /// Adds work on each batch. If it has `writes`, it must do nothing but fill those.
    pub fn each_batch(
        &mut self,
        reads: Vec<Slot>,
        writes: Vec<Slot>,
        change: impl Fn(&mut Rows) -> Result<()> + Send + Sync + 'static,
    ) {
        if self.is_known(&reads) {
            self.stages.push(Stage { reads, work: Work::Batch { writes, change: Arc::new(change) } });
        } else {
            self.dry.unknown.extend(writes);
        }
    }

    /// Adds work on the stream. `start` is called when the run starts.
    pub fn stream(&mut self, reads: Vec<Slot>, start: impl FnOnce(Batches) -> Batches + Send + 'static) {
        if self.is_known(&reads) {
            self.stages.push(Stage { reads, work: Work::Stream(Box::new(start)) });
        } else {
            self.dry.are_rows_unknown = true;
        }
    }

    /// Adds the first stage. It need fill only the slots that `start` is given.
    pub fn source(&mut self, start: impl FnOnce(&HashSet<Slot>) -> Batches + Send + 'static) {
        self.stages.push(Stage { reads: Vec::new(), work: Work::Source(Box::new(start)) });
    }

    /// Makes batches smaller, for a step whose rows may be large.
    pub fn cut_batches(&mut self, most_rows: usize) {
        let cut = move |rows: Result<Rows>| match rows {
            Ok(rows) => {
                futures::stream::iter(ranges(rows.len, most_rows).map(move |part| ready(Ok(rows.slice(part))))).boxed()
            }
            Err(error) => failing(error),
        };
        self.stream(Vec::new(), move |batches| computed(batches).flat_map(cut).boxed());
    }

    /// Whether these slots can be filled, which in a dry run is without running anything.
    pub fn is_known(&self, slots: &[Slot]) -> bool {
        !(self.dry.are_rows_unknown || slots.iter().any(|slot| self.dry.unknown.contains(slot)))
    }

    /// Notes that a dry run has just printed what a step would do, which leaves these slots empty.
    pub fn end_preview(&mut self, unknown: &[Slot]) {
        self.dry.unknown.extend(unknown);
        self.dry.useful_stages = self.stages.len();
    }

    /// Starts the stages that `wanted` or a side effect depends on.
    pub fn start(mut self, wanted: impl IntoIterator<Item = Slot>) -> Batches {
        if self.options.dry_run {
            self.stages.truncate(self.dry.useful_stages);
        }
        let mut batches = futures::stream::empty().boxed();
        // Consecutive changes share one closure, so that a long pipeline does not nest deeply.
        let mut changes = Vec::new();
        for (work, live) in needed_work(self.stages, wanted.into_iter().collect()) {
            match work {
                Work::Batch { change, .. } => changes.push((change, live)),
                Work::Source(start) => batches = start(&live),
                Work::Stream(start) => {
                    batches = start(changed(batches, std::mem::take(&mut changes)));
                    // What only that stage read can go now.
                    changes.push((Arc::new(|_: &mut Rows| Ok(())), live));
                }
            }
        }
        changed(batches, changes)
    }
}

/// The work that has an effect or fills a slot that is read, each with the slots that are read after it.
fn needed_work(stages: Vec<Stage>, mut live: HashSet<Slot>) -> Vec<(Work, HashSet<Slot>)> {
    let mut needed = Vec::new();
    for Stage { reads, work } in stages.into_iter().rev() {
        let is_needed = match &work {
            Work::Batch { writes, .. } => writes.is_empty() || writes.iter().any(|slot| live.contains(slot)),
            Work::Stream(_) | Work::Source(_) => true,
        };
        if is_needed {
            needed.push((work, live.clone()));
            live.extend(reads);
        }
    }
    needed.reverse();
    needed
}

/// Adds changes to each batch's work. After each, only the slots beside it are kept.
fn changed(batches: Batches, changes: Vec<(Change, HashSet<Slot>)>) -> Batches {
    let changes = Arc::new(changes);
    let add = move |batch: Pending| {
        let changes = Arc::clone(&changes);
        pending(move || {
            let mut rows = batch()?;
            for (change, live) in changes.iter() {
                change(&mut rows)?;
                rows.retain(live);
            }
            Ok(rows)
        })
    };
    batches.map(add).boxed()
}
