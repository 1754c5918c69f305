//! The scan as a node of DataFusion's physical plan.

use std::fmt;
use std::sync::{Arc, PoisonError};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use quadrat_raster::scan::Window;

use super::reader::{BATCH_ROWS, Reader};
use super::tally::{Counter, Tally};
use super::{PixelColumn, RasterTable};

/// What the workers make of the surviving pixels.
#[derive(Debug)]
pub enum Output {
    Pixels(Vec<PixelColumn>),
    Tallies(Tally),
}

/// Workers run in parallel, but their batches leave as one partition and in order, so no digit depends on timing.
#[derive(Debug)]
pub struct RasterScanExec {
    work: Arc<Work>,
    filters: Vec<Expr>,
    limit: Option<usize>,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
struct Work {
    reader: Reader,
    output: Output,
    schema: SchemaRef,
}

impl RasterScanExec {
    pub fn new(
        table: &RasterTable,
        session: &dyn Session,
        filters: &[Expr],
        output: Output,
        schema: SchemaRef,
        limit: Option<usize>,
    ) -> Result<Self> {
        let reader = match &output {
            Output::Pixels(columns) => Reader::new(table, session, filters, columns.clone(), false)?,
            Output::Tallies(tally) => Reader::new(table, session, filters, tally.columns(), true)?,
        };
        let equivalences = EquivalenceProperties::new(Arc::clone(&schema));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            work: Arc::new(Work { reader, output, schema }),
            filters: filters.to_vec(),
            limit,
            properties: Arc::new(properties),
        })
    }
}

impl Work {
    fn run(&self, windows: &[Window]) -> Result<Vec<RecordBatch>> {
        match &self.output {
            Output::Tallies(tally) => {
                let mut counter = Counter::new(tally);
                windows.iter().try_for_each(|window| self.reader.read(window, |rows| counter.add(rows)))?;
                Ok(Vec::from_iter(counter.finish()?))
            }
            Output::Pixels(columns) => {
                let mut batches = Vec::new();
                for window in windows {
                    self.reader.read(window, |rows| {
                        let arrays = columns.iter().map(|&column| rows.column(column)).try_collect()?;
                        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                        batches.push(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)?);
                        Ok(())
                    })?;
                }
                // A filter may leave few rows in a window, and every later step has a cost for each batch.
                if batches.len() > 1 && batches.iter().map(RecordBatch::num_rows).sum::<usize>() <= BATCH_ROWS {
                    return Ok(vec![concat_batches(&self.schema, &batches)?]);
                }
                Ok(batches)
            }
        }
    }

    fn batches(self: Arc<Self>) -> impl futures::Stream<Item = Result<RecordBatch>> + Send {
        let progress = self.reader.table.0.progress.clone();
        let tasks =
            self.reader.scan().run(move |windows| (windows.last().map(|window| window.progress), self.run(&windows)));
        let report = move |(share, batches): (Option<f64>, Result<Vec<RecordBatch>>)| {
            progress.iter().zip(share).for_each(|(progress, share)| progress(share));
            batches.map(|batches| stream::iter(batches.into_iter().map(Ok)))
        };
        tasks.map(report).try_flatten()
    }
}

impl DisplayAs for RasterScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Work { reader, output, schema } = &*self.work;
        match output {
            Output::Tallies(tally) => write!(formatter, "RasterScanExec: tallies, {}", tally.description)?,
            Output::Pixels(_) => write!(
                formatter,
                "RasterScanExec: pixels, columns=[{}]",
                schema.fields().iter().map(|f| f.name()).join(", ")
            )?,
        }
        write!(formatter, ", zones={}, filters=[{}]", reader.table.zone_count(), self.filters.iter().join(", "))?;
        self.limit.map_or(Ok(()), |limit| write!(formatter, ", limit={limit}"))
    }
}

impl ExecutionPlan for RasterScanExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let work = Arc::clone(&self.work);
        let replay = work.reader.table.0.replay.lock().unwrap_or_else(PoisonError::into_inner).take();
        let batches = replay.unwrap_or_else(|| stream::once(async { work.batches() }).flatten().boxed());
        let stream = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches));
        Ok(Box::pin(LimitStream::new(
            stream,
            0,
            self.limit,
            BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), partition),
        )))
    }
}
