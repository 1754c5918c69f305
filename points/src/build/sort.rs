//! The DataFusion plan that orders rows along the curve, spilling to disk.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;

use super::input::Inputs;
use super::prepare::{KEY, Preparer};

/// What the sorts may hold in all. Batches on their way in and out come on top.
const MEMORY_BYTES: usize = 1000 << 20;
/// More sorts than this would each have too little memory.
const MAX_PARTITIONS: usize = 6;

/// All the inputs' rows in order. With `merges`, identical ones become one.
pub fn sorted(
    inputs: &Arc<Inputs>,
    preparer: &Arc<Preparer>,
    merges: bool,
    spill_folder: &Path,
) -> Result<SendableRecordBatchStream> {
    let files = inputs.files.iter().enumerate();
    let sections =
        files.flat_map(|(file, input)| (0..input.survey.sections).map(move |section| (file, section))).collect_vec();
    let partitions = sections.len().clamp(1, cpu::threads().min(MAX_PARTITIONS));
    let queue = Queue {
        inputs: Arc::clone(inputs),
        preparer: Arc::clone(preparer),
        sections: sections.into(),
        next: Arc::default(),
    };
    let (schema, queue) = (&preparer.schema, Arc::new(queue) as Arc<dyn PartitionStream>);
    let read = StreamingTableExec::try_new(Arc::clone(schema), vec![queue; partitions], None, [], false, None)?;

    let order = LexOrdering::from([PhysicalSortExpr::new_default(col(KEY, schema)?)]);
    let sort = SortExec::new(order.clone(), Arc::new(read)).with_preserve_partitioning(true);
    let mut plan: Arc<dyn ExecutionPlan> = Arc::new(SortPreservingMergeExec::new(order, Arc::new(sort)));
    if let Some(weight) = preparer.roles.weight.as_ref().filter(|_| merges) {
        plan = merged(plan, weight)?;
    }
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(MEMORY_BYTES)))
        .with_temp_file_path(spill_folder)
        .with_max_temp_directory_size(u64::MAX);
    let config = SessionConfig::new().with_batch_size(inputs.batch_rows).with_sort_spill_reservation_bytes(32 << 20);
    Ok(plan
        .execute(0, Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime.build_arc()?)))?)
}

/// The rows are in order of one of the keys, so the aggregate holds only one place's rows at a time.
fn merged(rows: Arc<dyn ExecutionPlan>, weight: &str) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
    let schema = rows.schema();
    let names = || schema.fields().iter().map(|field| field.name().clone());
    let keys =
        names().filter(|name| name != weight).map(|name| col(&name, &schema).map(|key| (key, name))).try_collect()?;
    let sum =
        AggregateExprBuilder::new(sum_udaf(), vec![col(weight, &schema)?]).schema(Arc::clone(&schema)).alias(weight);
    let (keys, sums) = (PhysicalGroupBy::new_single(keys), vec![Arc::new(sum.build()?)]);
    let groups = AggregateExec::try_new(AggregateMode::Single, keys, sums, vec![None], rows, Arc::clone(&schema))?;
    let columns: Vec<_> =
        names().map(|name| col(&name, &groups.schema()).map(|column| (column, name))).try_collect()?;
    Ok(Arc::new(ProjectionExec::try_new(columns, Arc::new(groups))?))
}

/// The sections of all files. Each partition takes the next when it is done with the last.
#[derive(Clone)]
struct Queue {
    inputs: Arc<Inputs>,
    preparer: Arc<Preparer>,
    sections: Arc<[(usize, usize)]>,
    next: Arc<AtomicUsize>,
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} sections", self.sections.len())
    }
}

impl PartitionStream for Queue {
    fn schema(&self) -> &SchemaRef {
        &self.preparer.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(Arc::clone(self.schema()), 4);
        let (Self { inputs, preparer, sections, next }, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            while let Some(&(file, section)) =
                sections.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| !sender.is_closed())
            {
                let send = &mut |batch| Ok(sender.blocking_send(Ok(preparer.prepare(&batch)?)).is_ok());
                inputs.read(&inputs.files[file], section, &preparer.wanted, send)?;
            }
            Ok(())
        });
        stream.build()
    }
}
