//! `std::sql`: one SELECT, as a DataFusion plan over the stream.

mod columns;
mod feed;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::{Error, Result, StandardSql, session};

use self::columns::set_columns;
use self::feed::{Feed, RecordBatches};
use crate::columns::Columns;
use crate::expression::Term;
use crate::mistake::{Checked, Mistake};
use crate::plan::Plan;
use crate::rasters::locate;
use crate::rows::{Rows, Slot, computed, pending};
use crate::selection::{Selection, schema_of};
use crate::widening::widen;

const TABLE: &str = "data";

pub async fn add(plan: &mut Plan, text: &str) -> Checked<()> {
    let (sql, before) = (StandardSql::parse(text)?, plan.columns.clone());
    let names = sql.names();
    // The table has the visible columns, and then the hidden ones that the query names.
    let is_visible = |name: &String| before.visible.iter().any(|column| column.name == *name);
    let hidden = before.hidden.iter().filter(|column| names.contains(&column.name) && !is_visible(&column.name));
    let hidden_names = hidden.clone().map(|column| column.name.clone()).collect_vec();
    let mut inputs =
        before.visible.iter().chain(hidden).map(|column| (column.name.clone(), column.term.clone())).collect_vec();

    let (session, schema) = (session_with_lists()?, schema_of(&inputs));
    let feed = Arc::new(Feed::new(Arc::clone(&schema)));
    let table = StreamingTable::try_new(schema, vec![Arc::clone(&feed) as _]).map_err(Mistake::new)?;
    let logical = sql
        .plan(&session, (TABLE, Arc::new(table)), &hidden_names)
        .map_err(|error| explain(&error, &names, &before))?;
    let optimized = session.optimize(&logical).map_err(Error::of_planning)?;
    let physical =
        session.query_planner().create_physical_plan(&optimized, &session).await.map_err(Error::of_planning)?;

    // A column that the query does not read is fed as nulls, so that it need not be computed.
    let scans = Scans::of(&optimized)?;
    for (_, (_, term)) in inputs.iter_mut().enumerate().filter(|(index, _)| !scans.columns.contains(index)) {
        *term = Term::literal(ScalarValue::try_from(&term.kind).map_err(Mistake::new)?);
    }
    let selection = Selection::new(plan, &inputs)?;
    let outputs: Arc<[_]> = set_columns(plan, &logical, &before)?.into();
    let query = Query {
        label: plan.label.clone(),
        session,
        physical,
        feed,
        scans_again: scans.may_repeat,
        must_drain: plan.has_effects && !plan.options.dry_run,
    };
    plan.stream(selection.reads(), move |batches| {
        let input = computed(batches).map(move |rows| selection.batch(&rows?)).boxed();
        let output = move |batch: Result<RecordBatch>| {
            let outputs = Arc::clone(&outputs);
            pending(move || rows_of(&batch?, &outputs))
        };
        query.run(input).map(output).boxed()
    });

    plan.add_synonyms()?;
    // Rows that still have a point are still cells of the grid.
    let has_point = ["lat", "lon"].iter().all(|name| plan.columns.find(name).is_some());
    match plan.lattice.take() {
        Some(lattice) if has_point => locate(plan, lattice.sheet)?.adopt(plan),
        _ => Ok(()),
    }
}

/// Columns may be lists here, as they never are in Raster SQL.
fn session_with_lists() -> Result<SessionState> {
    Ok(SessionStateBuilder::new_from_existing(session::new(&quadrat_engine::Options::default())?)
        .with_scalar_functions(all_default_nested_functions())
        .with_expr_planners(vec![Arc::new(NestedFunctionPlanner), Arc::new(FieldAccessPlanner)])
        .build())
}

/// A query that is ready for its rows.
struct Query {
    label: Arc<str>,
    session: SessionState,
    physical: Arc<dyn ExecutionPlan>,
    feed: Arc<Feed>,
    scans_again: bool,
    /// Whether earlier steps must act on every row, even those that a LIMIT has no use for.
    must_drain: bool,
}

impl Query {
    fn run(self, input: RecordBatches) -> RecordBatches {
        let Self { label, session, physical, feed, scans_again, must_drain } = self;
        let unread = if must_drain { feed.unread() } else { futures::stream::empty().boxed() };
        let later_errors = unread.filter(|batch| std::future::ready(batch.is_err()));
        // An earlier step's error passes through the query, and already names its step.
        let in_step = move |error| match Error::from(error) {
            Error::Other(cause) if !cause.starts_with("step `") => Error::Other(format!("{label}: {cause}")),
            error => error,
        };
        let results = async move {
            if scans_again {
                feed.store(input).await?;
            } else {
                feed.pass_on(input);
            }
            Ok::<_, Error>(execute_stream(physical, session.task_ctx())?.map_err(in_step))
        };
        futures::stream::once(results).try_flatten().chain(later_errors).boxed()
    }
}

/// `outputs` has the slot and type of each of the batch's columns.
fn rows_of(batch: &RecordBatch, outputs: &[(Slot, DataType)]) -> Result<Rows> {
    let mut rows = Rows::new(batch.num_rows(), 0.0..0.0);
    for ((slot, kind), values) in outputs.iter().zip(batch.columns()) {
        rows.set(*slot, widen(values, kind)?);
    }
    Ok(rows)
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

/// How a query reads the stream.
struct Scans {
    /// Whether it may do so more than once.
    may_repeat: bool,
    columns: HashSet<usize>,
}

impl Scans {
    fn of(query: &LogicalPlan) -> Result<Self> {
        let (mut count, mut columns) = (0, HashSet::new());
        query.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                count += 1;
                let all = || (0..scan.source.schema().fields().len()).collect();
                columns.extend(scan.projection.clone().unwrap_or_else(all));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { may_repeat: count > 1, columns })
    }
}
