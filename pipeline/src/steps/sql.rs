//! `std::sql`: one SELECT, as a DataFusion plan over the stream.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::{Error, Result, StandardSql, session};
use tempfile::NamedTempFile;

use crate::columns::{Columns, Origin};
use crate::domains::{widen, widened_type};
use crate::expression::type_name;
use crate::lattice::add_synonyms;
use crate::mistake::{Checked, Mistake, mistake};
use crate::monitor::lock;
use crate::plan::Plan;
use crate::rasters::locate;
use crate::rows::{Rows, computed, pending};

const TABLE: &str = "data";

pub async fn add(plan: &mut Plan, text: &str) -> Checked<()> {
    let (sql, before) = (StandardSql::parse(text)?, plan.columns.clone());
    let names = sql.names();
    let is_named = |name: &String| names.contains(name) && !before.visible.iter().any(|column| column.name == *name);
    let inputs =
        before.visible.iter().chain(before.hidden.iter().filter(|column| is_named(&column.name))).collect_vec();
    let hidden = inputs[before.visible.len()..].iter().map(|column| column.name.clone()).collect_vec();
    let schema = Arc::new(Schema::new(Vec::from_iter(
        inputs.iter().map(|column| Field::new(&column.name, column.term.kind.clone(), true)),
    )));
    let feed = Arc::new(Feed { schema: Arc::clone(&schema), source: Arc::new(Mutex::new(Source::Ended)) });

    // Columns may be lists here, as they never are in Raster SQL.
    let session = SessionStateBuilder::new_from_existing(session::new(&quadrat_engine::Options::default())?)
        .with_scalar_functions(all_default_nested_functions())
        .with_expr_planners(vec![Arc::new(NestedFunctionPlanner), Arc::new(FieldAccessPlanner)])
        .build();
    let table = StreamingTable::try_new(Arc::clone(&schema), vec![Arc::clone(&feed) as _]).map_err(Mistake::new)?;
    let logical =
        sql.plan(&session, (TABLE, Arc::new(table)), &hidden).map_err(|error| explain(&error, &names, &before))?;
    let optimized = session.optimize(&logical).map_err(Error::of_planning)?;
    let physical =
        session.query_planner().create_physical_plan(&optimized, &session).await.map_err(Error::of_planning)?;
    let (scans, read) = scans_of(&optimized)?;
    let formula = |(index, column): (usize, &&crate::columns::Column)| {
        read.contains(&index).then(|| plan.formula(&column.term)).transpose()
    };
    let formulas: Vec<_> = inputs.iter().enumerate().map(formula).collect::<Checked<_>>()?;
    let outputs: Arc<[_]> = set_columns(plan, &logical, &before)?.into();

    // The steps before this one act on every row, even those that a LIMIT has no use for.
    let (must_drain, label) = (plan.has_effects && !plan.options.dry_run, plan.label.clone());
    plan.stream(formulas.iter().flatten().flat_map(|formula| formula.reads.clone()).collect(), move |batches| {
        let to_batch = move |rows: Result<Rows>| -> Result<RecordBatch> {
            let rows = rows?;
            let values = formulas.iter().zip(schema.fields()).map(|(formula, field)| match formula {
                Some(formula) => formula.evaluate(&rows),
                None => Ok(new_null_array(field.data_type(), rows.len)),
            });
            let size = RecordBatchOptions::new().with_row_count(Some(rows.len));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), values.collect::<Result<_>>()?, &size)?)
        };
        let (input, rest) = (computed(batches).map(to_batch).fuse().boxed(), Arc::clone(&feed));
        let results = async move {
            *lock(&feed.source) =
                if scans > 1 { Source::Stored(store(input, &feed.schema).await?) } else { Source::Live(input) };
            let in_step = move |error| match Error::from(error) {
                Error::Other(cause) if !cause.starts_with("step `") => Error::Other(format!("{label}: {cause}")),
                error => error,
            };
            Ok::<_, Error>(execute_stream(physical, session.task_ctx())?.map_err(in_step))
        };
        let drained = futures::stream::iter(must_drain.then_some(rest))
            .flat_map(|feed| feed.live())
            .filter(|batch| std::future::ready(batch.is_err()));
        let to_rows = move |batch: Result<RecordBatch>| {
            let outputs = Arc::clone(&outputs);
            pending(move || {
                let batch = batch?;
                let columns =
                    outputs.iter().zip(batch.columns()).map(|((slot, kind), values)| Ok((*slot, widen(values, kind)?)));
                Ok(Rows::new(batch.num_rows(), 0.0..0.0).with(columns.collect::<Result<Vec<_>>>()?))
            })
        };
        futures::stream::once(results).try_flatten().chain(drained).map(to_rows).boxed()
    });
    add_synonyms(plan)?;
    // Rows that still have a point are still cells of the grid.
    match plan.lattice.take().filter(|_| ["lat", "lon"].iter().all(|name| plan.columns.find(name).is_some())) {
        Some(lattice) => locate(plan, lattice.sheet)?.adopt(plan),
        None => Ok(()),
    }
}

/// An unknown column is worded as it is in an expression.
fn explain(error: &Error, names: &[String], columns: &Columns) -> Mistake {
    let message = error.to_string();
    let unknown = message.split_once("No field named ").and_then(|(_, rest)| {
        let written = rest.split(". ").next()?.split('\n').next()?.trim_end_matches('.').replace('"', "");
        names.iter().find(|name| written == **name || written.ends_with(&format!(".{name}")))
    });
    unknown.filter(|name| columns.find(name).is_none()).map_or(Mistake::new(message), |name| columns.undefined(name))
}

/// How many times a plan reads the stream, and which of its columns.
fn scans_of(plan: &LogicalPlan) -> Result<(usize, HashSet<usize>)> {
    let (mut count, mut read) = (0, HashSet::new());
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            count += 1;
            read.extend(scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((count, read))
}

/// Makes the result's columns the stream's, and returns their slots and types.
fn set_columns(plan: &mut Plan, query: &LogicalPlan, before: &Columns) -> Checked<Vec<(usize, DataType)>> {
    plan.columns = Columns::default();
    let mut outputs = Vec::new();
    for (index, field) in query.schema().fields().iter().enumerate() {
        let (name, mut kind) = (field.name(), widened_type(field.data_type()));
        if plan.columns.visible.iter().any(|column| column.name == *name) {
            mistake!("two columns of the result are named `{name}`; give one an alias");
        }
        if ["lat", "lon"].contains(&name.as_str()) {
            if !kind.is_numeric() {
                mistake!("`{name}` must be a number, not {}", type_name(&kind));
            }
            kind = DataType::Float64;
        }
        let source = source_of(query, index).and_then(|source| before.find(&source));
        let is_bookkeeping = ["id", "lat", "lon", "parent_id", "h3_distance"].contains(&name.as_str());
        let origin = match source {
            _ if is_bookkeeping => Origin::Other,
            Some(source) if source.name == *name => source.origin,
            _ => Origin::Step,
        };
        let (slot, term) = plan.slot(kind.clone());
        if source.zip(before.find("value")).is_some_and(|(source, value)| source.term.expr == value.term.expr) {
            plan.columns.set_hidden("value", term.clone());
        }
        plan.columns.set(name, term, origin);
        outputs.push((slot, kind));
    }
    Ok(outputs)
}

/// The column of the stream that a plan's column is, if it is only passed through.
fn source_of(plan: &LogicalPlan, index: usize) -> Option<String> {
    let through = |expr: &Expr, input: &LogicalPlan| {
        source_of(input, input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?)?)
    };
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan.projected_schema.field(index).name().clone()),
        LogicalPlan::Projection(node) => through(node.expr.get(index)?, &node.input),
        LogicalPlan::Aggregate(node) => through(node.group_expr.get(index)?, &node.input),
        LogicalPlan::SubqueryAlias(node) => source_of(&node.input, index),
        LogicalPlan::Union(node) => node.inputs.iter().map(|input| source_of(input, index)).all_equal_value().ok()?,
        _ => {
            let column = Expr::from(plan.schema().qualified_field(index));
            plan.inputs().into_iter().find_map(|input| through(&column, input))
        }
    }
}

/// The table `data`.
struct Feed {
    schema: SchemaRef,
    source: Arc<Mutex<Source>>,
}

enum Source {
    Live(BoxStream<'static, Result<RecordBatch>>),
    /// A query that reads the stream twice must not run its steps twice.
    Stored(NamedTempFile),
    Ended,
}

async fn store(mut batches: BoxStream<'static, Result<RecordBatch>>, schema: &Schema) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_prefix("quadrat-")?;
    let mut writer = StreamWriter::try_new_buffered(file.as_file(), schema)?;
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    drop(writer);
    Ok(file)
}

impl Feed {
    /// What is left of the stream, which outlives the plan's hold on it.
    fn live(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let source = Arc::clone(&self.source);
        futures::stream::poll_fn(move |context| match &mut *lock(&source) {
            Source::Live(batches) => batches.poll_next_unpin(context),
            _ => None.into(),
        })
        .boxed()
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = match &*lock(&self.source) {
            Source::Stored(file) => {
                match file.reopen().map_err(Into::into).and_then(|file| StreamReader::try_new_buffered(file, None)) {
                    Ok(reader) => futures::stream::iter(reader).err_into().boxed(),
                    Err(error) => futures::stream::iter([Err(Error::from(error))]).boxed(),
                }
            }
            _ => self.live(),
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches.err_into()))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(TABLE)
    }
}
