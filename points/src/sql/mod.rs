//! SQL over indexes: whole queries, and the conditions that filters are written in.

mod condition;
mod functions;
mod table;

use std::sync::Arc;

use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;
use quadrat_engine::output::{csv_header, csv_lines, json_objects};
use quadrat_engine::{Error, PLANNERS, Result, refuse, sql};
use quadrat_raster::cpu;

use self::table::IndexTable;
use crate::{Index, workers};

/// What one query may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Rows of its result.
    pub rows: usize,
    /// Bytes of its text.
    pub text_bytes: usize,
    /// Bytes of its sorts, joins, groups and result.
    pub memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 1 << 20, text_bytes: sql::MAX_BYTES, memory_bytes: 1 << 30 }
    }
}

/// A way to write a query's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An array of objects.
    Json,
    /// With a header, and safe to open in a spreadsheet.
    Csv,
    /// An Arrow IPC stream.
    Arrow,
}

/// Plans and runs SQL that only reads, and only the indexes that it is given.
#[derive(Debug)]
pub struct Sql {
    /// It has functions, but no tables or files.
    session: SessionState,
    limits: Limits,
}

impl Sql {
    /// A planner whose queries stay within limits.
    pub fn new(limits: Limits) -> Self {
        let mut config = SessionConfig::new().with_target_partitions(cpu::threads());
        config.options_mut().sql_parser.parse_float_as_decimal = false;
        config.options_mut().sql_parser.map_string_types_to_utf8view = false;
        let session = SessionStateBuilder::new()
            .with_config(config)
            .with_scalar_functions(functions::scalars())
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_expr_planners([PLANNERS.clone(), SessionStateDefaults::default_expr_planners()].concat())
            .build();
        Self { session, limits }
    }

    /// Its limits.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub(crate) fn session(&self) -> &SessionState {
        &self.session
    }

    fn check_length(&self, text: &str) -> Result<()> {
        if text.len() > self.limits.text_bytes {
            refuse!("The SQL is {} bytes long, over the limit of {}", text.len(), size(self.limits.text_bytes));
        }
        Ok(())
    }

    /// Runs one SELECT over named indexes, and writes its whole result. Dropping the future stops it.
    ///
    /// # Errors
    /// [`Error::Request`] if the SQL is wrong or passes a limit, and others if a file cannot be read.
    pub async fn select(
        self: Arc<Self>,
        text: String,
        tables: Vec<(String, Arc<Index>)>,
        format: Format,
    ) -> Result<Vec<u8>> {
        self.check_length(&text)?;
        workers::spawn(&workers::QUERIES, async move {
            self.run(&text, tables, format).await.map_err(|error| self.explain(error))
        })
        .await
    }

    async fn run(
        &self,
        text: &str,
        tables: Vec<(String, Arc<Index>)>,
        format: Format,
    ) -> Result<Vec<u8>, DataFusionError> {
        let statement = Statement::Statement(Box::new(sql::parse_select(text)?));
        let session = self.session_over(tables)?;
        let plan = session.statement_to_plan(statement).await.map_err(Error::of_planning)?;
        let reads_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        reads_only.verify_plan(&plan).map_err(|_| Error::Request("The query may only read".into()))?;
        let plan = session.create_physical_plan(&plan).await.map_err(Error::of_planning)?;

        let (schema, mut batches) = (plan.schema(), execute_stream(plan, session.task_ctx())?);
        let memory = MemoryConsumer::new("result").register(&session.runtime_env().memory_pool);
        let mut arrow = (format == Format::Arrow).then(|| StreamWriter::try_new(Vec::new(), &schema)).transpose()?;
        let (mut body, mut rows) = (if format == Format::Csv { csv_header(&schema) } else { Vec::new() }, 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            if rows > self.limits.rows {
                let message = format!("The result has more than the limit of {} rows; add LIMIT", self.limits.rows);
                return Err(Error::Request(message).into());
            }
            match &mut arrow {
                Some(writer) => writer.write(&batch)?,
                None if format == Format::Csv => body.extend(csv_lines(&batch)?),
                None => body.extend(json_objects(&batch)?),
            }
            memory.try_resize(arrow.as_ref().map_or(body.len(), |writer| writer.get_ref().len()))?;
        }
        if format == Format::Json {
            body.splice(..body.len().min(1), *b"[");
            body.push(b']');
        }
        Ok(arrow.map_or(Ok(body), StreamWriter::into_inner)?)
    }

    fn session_over(&self, tables: Vec<(String, Arc<Index>)>) -> Result<SessionState> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(self.limits.memory_bytes)))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
        let builder = SessionStateBuilder::new_from_existing(self.session.clone())
            .with_config(self.session.config().clone())
            .with_catalog_list(Arc::new(datafusion::catalog::MemoryCatalogProviderList::new()));
        let context = SessionContext::new_with_state(builder.with_runtime_env(runtime.build_arc()?).build());
        for (number, (name, index)) in tables.into_iter().enumerate() {
            let table = Arc::new(IndexTable::new(index, number, &context.runtime_env())?);
            // Names without quotes are read in lower case.
            for name in std::collections::BTreeSet::from([name.to_lowercase(), name]) {
                context.register_table(TableReference::bare(name), Arc::clone(&table) as _)?;
            }
        }
        Ok(context.state())
    }

    /// Whatever fails, other than reading a file, is the query's own doing.
    fn explain(&self, error: DataFusionError) -> Error {
        match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => Error::Request(format!(
                "The query needs more memory than the limit of {}",
                size(self.limits.memory_bytes)
            )),
            // A store's own message may hold a signed URL.
            DataFusionError::ObjectStore(_) | DataFusionError::ParquetError(_) | DataFusionError::IoError(_) => {
                Error::Other("cannot read the index's files; if it has just been rebuilt, try again".into())
            }
            _ => Error::of_planning(error),
        }
    }
}

fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
