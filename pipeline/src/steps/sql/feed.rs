//! The stream as a table that DataFusion can scan.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use quadrat_engine::Result;

use crate::monitor::lock;
use crate::spool::Spool;

pub type RecordBatches = BoxStream<'static, Result<RecordBatch>>;

/// A query is planned over it at once, and it is given its rows when the run starts.
pub struct Feed {
    schema: SchemaRef,
    source: Arc<Mutex<Source>>,
}

enum Source {
    NotStarted,
    Live(RecordBatches),
    Stored(Arc<Spool>),
}

impl Feed {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, source: Arc::new(Mutex::new(Source::NotStarted)) }
    }

    /// Lets one scan read the batches as they come.
    pub fn pass_on(&self, batches: RecordBatches) {
        *lock(&self.source) = Source::Live(batches.fuse().boxed());
    }

    /// Lets any number of scans read the batches, though the steps that make them run only once.
    pub async fn store(&self, mut batches: RecordBatches) -> Result<()> {
        let mut spool = Spool::new()?;
        while let Some(batch) = batches.try_next().await? {
            spool.push(&batch)?;
        }
        *lock(&self.source) = Source::Stored(Arc::new(spool));
        Ok(())
    }

    /// The live batches that no scan has taken.
    pub fn unread(&self) -> RecordBatches {
        let source = Arc::clone(&self.source);
        let batches = futures::stream::poll_fn(move |context| match &mut *lock(&source) {
            Source::Live(batches) => batches.poll_next_unpin(context),
            Source::NotStarted | Source::Stored(_) => Poll::Ready(None),
        });
        batches.boxed()
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = match &*lock(&self.source) {
            Source::Stored(spool) => {
                let spool = Arc::clone(spool);
                futures::stream::iter(0..spool.batch_count()).map(move |index| spool.read(index)).boxed()
            }
            Source::NotStarted | Source::Live(_) => self.unread(),
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches.err_into()))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(super::TABLE)
    }
}
