//! A query, from its SQL to a stream of rows.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take_record_batch};
use datafusion::arrow::datatypes::{Schema, SchemaRef, UInt32Type};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::catalog::{Environment, Meanings};
use crate::dialect::{Planned, Statement};
use crate::error::refuse;
use crate::rules::per_zone;
use crate::table::{RasterScanExec, Scope};
use crate::zones::{Failure, Failures};
use crate::{Catalog, Error, Progress, RasterTable, Result, Zones, session};

/// How a query runs. No option changes its answer.
#[derive(Clone, Default)]
pub struct Options {
    /// Aggregates pixel rows instead of tallies. It is the slow path that the fast one is tested against.
    pub plain: bool,
    /// Told how far the scan is.
    pub progress: Option<Progress>,
    /// Sorts and aggregates spill to disk beyond this. By default they never do.
    pub memory_bytes: Option<usize>,
}

/// A query that has been judged and planned.
pub struct Query {
    session: SessionState,
    plan: Arc<dyn ExecutionPlan>,
    pub(crate) about: About,
    pub(crate) table: RasterTable,
}

/// What is known of a result beside its rows.
pub(crate) struct About {
    pub sql: String,
    pub schema: SchemaRef,
    pub zones: Zones,
    pub catalog: Arc<Catalog>,
    pub mixed_meanings: HashMap<String, Arc<Meanings>>,
    pub point_columns: Option<[String; 2]>,
    /// The pixels, unless the rows come from elsewhere.
    table: Option<RasterTable>,
}

/// Rows of the result. For a list, they start with each feature's id and kept properties.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    /// For a list, each row's zone.
    pub zones: Option<UInt32Array>,
}

/// A running query. Dropping it stops the work.
pub struct Answer {
    pub(crate) about: Arc<About>,
    pub(crate) rows: BoxStream<'static, Result<Rows>>,
}

impl Query {
    /// Checks SQL against a catalog, opens the tiles under the zones, and plans.
    ///
    /// # Errors
    /// [`Error::Request`] if the SQL or the zones are wrong, and others if a layer is.
    pub async fn plan(sql: &str, catalog: &Arc<Catalog>, zones: Zones, options: Options) -> Result<Self> {
        Self::plan_within(sql, catalog, zones, options, Scope::default()).await
    }

    pub(crate) async fn plan_within(
        sql: &str,
        catalog: &Arc<Catalog>,
        zones: Zones,
        options: Options,
        scope: Scope<'_>,
    ) -> Result<Self> {
        let statement = Statement::parse(sql, catalog)?;
        let session = session::new(&options)?;
        let table = RasterTable::open_within(catalog, &statement.names, &zones, options.progress, scope).await?;
        let Planned { mut plan, mixed_meanings, point_columns } = statement.plan(&table, session.config_options())?;
        let labels = zones.labels().map_or(Vec::new(), |labels| labels.schema().fields().to_vec());
        let names = labels.iter().chain(plan.schema().fields()).map(|field| field.name());
        if let Some(name) = names.duplicates().next() {
            refuse!("Two columns are named {name}; give one an alias");
        }
        if zones.is_list() {
            plan = per_zone(&plan, table.zone_count()).map_err(Error::of_planning)?;
        }
        let plan = session::physical_plan(&session, plan).await.map_err(Error::of_planning)?;
        let fields = plan.schema().fields().iter().skip(usize::from(zones.is_list())).cloned().collect_vec();
        let schema = Arc::new(Schema::new([labels, fields].concat()));
        Ok(Self {
            session,
            plan,
            about: About {
                sql: sql.into(),
                schema,
                zones,
                catalog: Arc::clone(catalog),
                mixed_meanings,
                point_columns,
                table: Some(table.clone()),
            },
            table,
        })
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.about.schema)
    }

    /// The physical plan, as an indented tree.
    pub fn explain(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// The plan's scans. The optimizer leaves none in a query that can have no rows.
    pub(crate) fn scans(&self) -> Vec<Arc<dyn ExecutionPlan>> {
        let (mut scans, mut pending) = (Vec::new(), vec![&self.plan]);
        while let Some(node) = pending.pop() {
            scans.extend(node.downcast_ref::<RasterScanExec>().map(|_| Arc::clone(node)));
            pending.extend(node.children());
        }
        scans
    }

    pub(crate) fn execute_part(&self, part: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        Ok(execute_stream(part, self.session.task_ctx())?)
    }

    /// Starts the query.
    ///
    /// # Errors
    /// If DataFusion cannot start its plan.
    pub fn execute(self) -> Result<Answer> {
        let batches = self.execute_part(Arc::clone(&self.plan))?;
        let about = Arc::new(self.about);
        let labeller = Arc::clone(&about);
        Ok(Answer { about, rows: batches.map(move |batch| labeller.label(batch?)).boxed() })
    }
}

impl About {
    /// A list's rows are sorted by zone, so its scan is over and every failure is known before the first comes.
    fn label(&self, batch: RecordBatch) -> Result<Rows> {
        let Some((labels, failures)) = self.zones.labels().zip(self.failed()) else {
            return Ok(Rows { batch, zones: None });
        };
        let zones_of = |batch: &RecordBatch| batch.column(0).as_primitive::<UInt32Type>().clone();
        let batch = filter_record_batch(
            &batch,
            &BooleanArray::from_unary(&zones_of(&batch), |zone| !failures.contains_key(&zone)),
        )?;
        let zones = zones_of(&batch);
        let columns = [take_record_batch(labels, &zones)?.columns(), &batch.columns()[1..]].concat();
        Ok(Rows { batch: RecordBatch::try_new(Arc::clone(&self.schema), columns)?, zones: Some(zones) })
    }

    pub fn failures(&self) -> Result<Vec<Failure>> {
        self.failed().map_or(Ok(Vec::new()), |failures| self.zones.named(&failures))
    }

    pub fn failed(&self) -> Option<MutexGuard<'_, Failures>> {
        self.table.as_ref()?.failures()
    }

    pub fn zone_count(&self) -> usize {
        self.table.as_ref().map_or(0, RasterTable::zone_count)
    }
}

impl Answer {
    /// Rows from elsewhere, to be written as a query's are. Each batch starts with the columns of `schema`. The
    /// latitude and longitude that `point_columns` name may follow those.
    pub fn of_batches(
        schema: SchemaRef,
        point_columns: Option<[String; 2]>,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Self {
        let about = About {
            sql: String::new(),
            schema,
            zones: Zones::extent(),
            catalog: Arc::new(Environment::default().into()),
            mixed_meanings: HashMap::new(),
            point_columns,
            table: None,
        };
        Self { about: Arc::new(about), rows: batches.map_ok(|batch| Rows { batch, zones: None }).boxed() }
    }

    /// The rows, as they are made.
    pub fn into_batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        self.rows.map_ok(|rows| rows.batch).boxed()
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.about.schema)
    }

    /// Makes the query fail once it has more rows than `limit`.
    #[must_use]
    pub fn at_most(self, limit: usize) -> Self {
        let mut count = 0;
        let check = move |rows: Result<Rows>| {
            count += rows.as_ref().map_or(0, |rows| rows.batch.num_rows());
            if count > limit {
                refuse!("The result is over the limit of {limit} rows; group them, or add a LIMIT");
            }
            rows
        };
        Self { rows: self.rows.map(check).boxed(), ..self }
    }

    /// All the rows, and the features of a list that have none because they failed.
    ///
    /// # Errors
    /// If the query fails as a whole.
    pub async fn collect(self) -> Result<(Vec<RecordBatch>, Vec<Failure>)> {
        Ok((self.rows.map_ok(|rows| rows.batch).try_collect().await?, self.about.failures()?))
    }
}
