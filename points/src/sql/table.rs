//! An index as a DataFusion table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::Index;

/// DataFusion's own parquet scan, which skips row groups by their statistics.
#[derive(Debug)]
pub struct IndexTable {
    index: Arc<Index>,
    store: ObjectStoreUrl,
}

impl IndexTable {
    /// Tells a runtime of the index's store, under a number that no other table of the query has.
    pub fn new(index: Arc<Index>, number: usize, runtime: &RuntimeEnv) -> Result<Self> {
        let store = ObjectStoreUrl::parse(format!("index://{number}"))?;
        runtime.register_object_store(store.as_ref(), Arc::clone(index.rows.files[0].object.location.object().0));
        Ok(Self { index, store })
    }
}

#[async_trait]
impl TableProvider for IndexTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.index.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files =
            self.index.rows.files.iter().map(|file| PartitionedFile::new_from_meta(file.object.version.clone()));
        let config = FileScanConfigBuilder::new(self.store.clone(), Arc::new(ParquetSource::new(self.schema())))
            .with_file_group(files.collect())
            .with_projection_indices(projection.map(Vec::from))?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
