//! `std::template`.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use itertools::{Either, Itertools};
use quadrat_engine::output::{Cell, Cells, Destination, OutputFile};
use quadrat_engine::{Error, Result, text};
use rayon::prelude::*;
use regex::Regex;
use sha2::Digest;
use tera::{Context, Tera, Value};

use super::arguments::{constant_text, ids, word};
use super::effects::{in_order, preview};
use crate::expression::{Formula, Masked};
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::reporter::Reporter;
use crate::rows::{Rows, Slot, array};
use crate::sinks::create_folder_of;
use crate::workload::{Step, Template};

/// Tera escapes HTML only in a template whose name ends like a page's.
const NAME: &str = "template";
/// Texts are held for this many rows at a time.
const RENDERED_ROWS: usize = 256;

struct Renderer {
    tera: Tera,
    variables: Vec<(String, Formula)>,
    holes: Vec<Formula>,
    path: Option<Formula>,
    ids: Formula,
    output: Option<Slot>,
    reporter: Reporter,
}

pub fn add(plan: &mut Plan, step: &Step, arguments: &Template) -> Checked<()> {
    let (key, Masked { text, holes }) = match (&arguments.template, &arguments.template_file) {
        (Some(text), None) => ("template", Masked::new(text, false).within("template")?),
        (None, Some(path)) => {
            let path = constant_text(plan, "template_file", path)?;
            ("template_file", Masked { text: read(plan, &path).within("template_file")?, holes: Vec::new() })
        }
        _ => mistake!("give exactly one of `template` and `template_file`"),
    };
    if arguments.output.is_none() && arguments.output_file.is_none() {
        mistake!("give `output_file`, `output` (a column), or both");
    }
    let mut tera = Tera::new();
    tera.add_raw_template(NAME, &text)
        .map_err(|error| format!("the template is not valid: {}", explain(&error, &holes)))
        .within(key)?;
    let variables = variables(plan, &tera, &text).within(key)?;
    let holes =
        holes.into_iter().map(|hole| plan.formula(&plan.compiler().text(hole)?)).collect::<Checked<_>>().within(key)?;
    let path = arguments.output_file.as_ref().map(|path| word(plan, path)).transpose().within("output_file")?;
    let (ids, reporter) = (ids(plan)?, plan.monitor.reporter(&plan.label, step.on_error));
    let mut renderer = Renderer { tera, variables, holes, path, ids, output: None, reporter };
    if let Some(name) = &arguments.output {
        let (slot, term) = plan.slot(DataType::Utf8);
        renderer.output = Some(slot);
        plan.columns.assign(name, term).within("output")?;
    }

    if plan.options.dry_run {
        let unknown = Vec::from_iter(renderer.output);
        let Some(path) = renderer.path else {
            plan.end_preview(&unknown);
            return Ok(());
        };
        return preview(plan, vec![path], &unknown, |path| format!("write {}", path[0].as_deref().unwrap_or("?")));
    }
    let formulas = renderer.variables.iter().map(|(_, formula)| formula).chain(&renderer.holes).chain(&renderer.path);
    let reads = Formula::all_reads(formulas.chain([&renderer.ids]));
    plan.cut_batches(RENDERED_ROWS);
    in_order(plan, reads, move |rows| renderer.run(&rows));
    Ok(())
}

fn read(plan: &mut Plan, path: &str) -> Checked<String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    plan.inputs.push(path.into());
    plan.definition.update(&bytes);
    Ok(text::decode(&bytes).map_err(|error| format!("{path}: {error}"))?.into())
}

/// The columns that the template names. Another name is a mistake, unless the template provides for its absence.
fn variables(plan: &Plan, tera: &Tera, text: &str) -> Checked<Vec<(String, Formula)>> {
    let mut found = Vec::new();
    for name in tera.get_template_variables(NAME).map_err(Mistake::new)?.into_iter().sorted() {
        // As in `name | default(...)`, `name is defined`, `name or ...` and `name?.key`.
        let guarded = format!(r"\b{}\s*(\|\s*default|\sis\s+(not\s+)?(un)?defined|\sor\s|\?)", regex::escape(name));
        match plan.columns.get(name) {
            Ok(term) => found.push((name.into(), plan.formula(&term)?)),
            Err(_) if Regex::new(&guarded).is_ok_and(|guarded| guarded.is_match(text)) => {}
            Err(mistake) => return Err(mistake),
        }
    }
    Ok(found)
}

/// Tera's message, which quotes the template, without the marks that stand for holes.
fn explain<T>(error: &tera::Error, holes: &[T]) -> String {
    Masked::parts(error.to_string().trim_start_matches("error: "), holes).map(|part| part.left_or("${...}")).collect()
}

fn value_of(cell: Cell) -> Value {
    match cell {
        Cell::Boolean(truth) => truth.into(),
        Cell::Whole(number) => (number as i64).into(),
        Cell::Real(number) => number.into(),
        Cell::Nested(list) => {
            Value::from_serializable(&serde_json::from_str::<serde_json::Value>(list).unwrap_or_default())
        }
        other => other.to_text().into(),
    }
}

impl Renderer {
    fn run(&self, rows: &Rows) -> Result<Rows> {
        let variables: Vec<_> = self.variables.iter().map(|(_, formula)| formula.cells(rows)).try_collect()?;
        let holes: Vec<_> = self.holes.iter().map(|formula| formula.cells(rows)).try_collect()?;
        let (ids, paths) = (self.ids.cells(rows)?, self.path.as_ref().map(|path| path.cells(rows)).transpose()?);
        let texts: Vec<_> = (0..rows.len).into_par_iter().map(|row| self.render(row, &variables, &holes)).collect();
        let (mut kept, mut outputs) = (Vec::new(), Vec::new());
        // Files are written in order, so that of two rows with one path the later wins.
        for (row, text) in texts.into_iter().enumerate().take_while(|_| !self.reporter.monitor.is_stopped()) {
            let path = paths.as_ref().map(|paths| paths.get(row).to_text().ok_or("a hole in `output_file` is null"));
            match text.and_then(|text| Ok((text, path.transpose()?))) {
                Ok((text, path)) => {
                    path.map_or(Ok(()), |path| self.write(&path, &text))?;
                    kept.push(row as u32);
                    outputs.push(text);
                }
                Err(reason) => self.reporter.fail(ids.get(row).to_text().as_deref(), &reason),
            }
        }
        Ok(rows.take(kept)?.with(self.output.map(|slot| (slot, array(StringArray::from(outputs))))))
    }

    fn render(&self, row: usize, variables: &[Cells], holes: &[Cells]) -> Result<String, String> {
        let mut context = Context::new();
        for ((name, _), cells) in self.variables.iter().zip(variables) {
            context.insert_value(name.clone(), value_of(cells.get(row)));
        }
        let masked = self
            .tera
            .render(NAME, &context)
            .map_err(|error| format!("the template cannot be rendered: {}", explain(&error, holes)))?;
        let part = |part: Either<&str, &Cells>| {
            part.either(String::from, |cells| cells.get(row).to_text().unwrap_or_default())
        };
        Ok(if holes.is_empty() { masked } else { Masked::parts(&masked, holes).map(part).collect() })
    }

    fn write(&self, path: &str, text: &str) -> Result<()> {
        let write = || {
            create_folder_of(path.as_ref())?;
            let mut file = OutputFile::create(Destination::File(path.as_ref()))?;
            file.writer().write_all(text.as_bytes())?;
            file.commit()
        };
        write().map_err(|error| Error::Other(format!("{}: cannot write {path}: {error}", self.reporter.label())))
    }
}
