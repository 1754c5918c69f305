//! Runs a query's plan on its shards' parts, and writes the results.

use std::collections::HashSet;
use std::io::BufWriter;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::object_store::ObjectMeta;
use datafusion::parquet::arrow::ParquetRecordBatchStreamBuilder;
use futures::{Stream, StreamExt, TryStreamExt};
use quadrat_raster::zone::Zone;

use super::folder::from_parquet;
use super::shard::{FAILURES_KEY, read_input};
use super::{ANALYSIS_RESULTS, FAILED_GEOMETRIES, FEATURES, Folder, Job, MANIFEST, PARTS, RESULTS, SHARDS, Shard};
use crate::catalog::Environment;
use crate::output::{Analysis, Format, failed_geometries};
use crate::table::Scope;
use crate::zones::{Failure, Failures};
use crate::{Answer, Error, Options, Query, RasterTable, Result, Zones};

const READS_AT_ONCE: usize = 16;

/// How a list ended.
#[derive(Debug)]
pub struct Outcome {
    /// The number of features that have results.
    pub succeeded: usize,
    /// The others.
    pub failures: Vec<Failure>,
}

/// Starts a query on its shards' parts instead of on pixels. In a list, the zones of a shard that has no part fail.
///
/// # Errors
/// If the store fails, or a shard of a single zone has no part.
pub async fn gather(query: Query, folder: &Folder, shards: &[Shard]) -> Result<Answer> {
    let (table, mut files) = (query.table.clone(), folder.list(PARTS).await?);
    let (mut parts, mut missing) = (Vec::new(), Vec::new());
    for shard in shards {
        let [whole, partial, note] = shard.outputs();
        match files.remove_entry(&whole).or_else(|| files.remove_entry(&partial)) {
            Some(part) => parts.push(part),
            None => missing.push((shard, files.contains_key(&note).then_some(note))),
        }
    }
    let zones_of = async |(shard, note): (&Shard, Option<String>)| {
        let cause = match note {
            Some(note) => String::from_utf8_lossy(&folder.read(&note).await?).into_owned(),
            None => "its shard did not finish".into(),
        };
        if !table.is_list() {
            return Err(Error::Other(cause));
        }
        Ok((read_input(folder.read(&shard.input()).await?)?.0, cause))
    };
    let mut lost = futures::stream::iter(missing).map(zones_of).buffered(READS_AT_ONCE);
    while let Some((zones, cause)) = lost.try_next().await? {
        record(&table, zones.values().iter().map(|&zone| (zone, cause.clone())));
    }

    if let Some(scan) = query.scans().pop() {
        let (folder, owner, schema) = (folder.clone(), table.clone(), scan.schema());
        let open = move |(name, file)| read_part(folder.clone(), name, file, owner.clone(), Arc::clone(&schema));
        let batches = futures::stream::iter(parts).map(open).buffered(READS_AT_ONCE).try_flatten();
        table.replay(batches.err_into().boxed());
    }
    query.execute()
}

async fn read_part(
    folder: Folder,
    name: String,
    file: ObjectMeta,
    table: RasterTable,
    schema: SchemaRef,
) -> Result<impl Stream<Item = Result<RecordBatch>>> {
    let builder = ParquetRecordBatchStreamBuilder::new(folder.open_parquet(&name, &file).await?).await?;
    let mut entries = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let failures = entries
        .find(|entry| entry.key == FAILURES_KEY)
        .and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok());
    let failures: Option<Failures> = failures.filter(|_| builder.schema().fields() == schema.fields());
    record(
        &table,
        failures.ok_or_else(|| Error::Other(format!("{} is not a part of this job", folder.address(&name))))?,
    );
    Ok(builder
        .with_batch_size(1 << 13)
        .build()?
        .map(move |batch| Ok(RecordBatch::try_new(Arc::clone(&schema), batch?.columns().to_vec())?)))
}

fn record(table: &RasterTable, causes: impl IntoIterator<Item = (u32, String)>) {
    if let Some(mut failures) = table.failures() {
        causes.into_iter().for_each(|(zone, cause)| _ = failures.entry(zone).or_insert(cause));
    }
}

/// Checks a list's parts against its manifest, and writes its results. It reads no tile, streams the parts, and spills
/// to disk beyond `memory_bytes`. Returns the job's SQL, and how it ended.
///
/// # Errors
/// If the folder holds no job, or the store fails.
pub async fn reduce(folder: &Folder, memory_bytes: usize) -> Result<(String, Outcome)> {
    let ((job, _), manifest, features) =
        futures::try_join!(Job::read(folder), folder.read(MANIFEST), folder.read(FEATURES))?;
    let shards: Vec<Shard> =
        serde_json::from_slice(&manifest).map_err(|error| Error::Other(format!("the manifest is damaged: {error}")))?;
    let mut labels = from_parquet(features)?;
    let causes = labels.remove_column(labels.num_columns() - 1);
    let causes = causes.as_string_opt::<i32>().ok_or_else(|| Error::Other("the file of features is damaged".into()))?;
    let failures = (0..).zip(causes).filter_map(|(zone, cause)| Some((zone, cause?.into()))).collect();
    let zones = Zones::stored_list(vec![Zone::Area(Vec::new()); labels.num_rows()].into(), labels, failures);

    let catalog = Arc::new(Environment::new(job.environment)?.into());
    let options = Options { memory_bytes: Some(memory_bytes), ..Options::default() };
    let query =
        Query::plan_within(&job.sql, &catalog, zones, options, Scope { layout: Some(&job.layout), bounds: None })
            .await?;
    let Answer { about, rows } = gather(query, folder, &shards).await?;

    // Both files are written from one pass.
    let analysis = Arc::new(Mutex::new(Analysis::new(BufWriter::new(tempfile::tempfile()?))));
    let (tee, context) = (Arc::clone(&analysis), Arc::clone(&about));
    let rows = rows.map(move |rows| {
        let rows = rows?;
        tee.lock().unwrap_or_else(PoisonError::into_inner).add(&context, &rows).map(|()| rows)
    });
    let mut results = tempfile::tempfile()?;
    let failures =
        Format::Parquet.write(Answer { about: Arc::clone(&about), rows: rows.boxed() }, &mut results).await?;
    let analysis = {
        let mut analysis = analysis.lock().unwrap_or_else(PoisonError::into_inner);
        let out = analysis.finish(&about)?;
        std::io::Write::flush(out)?;
        out.get_ref().try_clone()?
    };
    if failures.is_empty() {
        folder.remove(FAILED_GEOMETRIES).await?;
    }
    let outcome = write_failures(folder, &about.zones, failures).await?;
    folder.upload(ANALYSIS_RESULTS, analysis).await?;
    folder.upload(RESULTS, results).await?;
    remove_other_jobs(folder, &shards).await?;
    Ok((job.sql, outcome))
}

/// Ends a list whose query cannot run: every feature fails for this one cause.
///
/// # Errors
/// If the store fails.
pub async fn refuse_all(folder: &Folder, zones: &Zones, cause: &Error) -> Result<Outcome> {
    let failures = (0..zones.shapes.len() as u32).map(|zone| (zone, cause.to_string())).collect();
    write_failures(folder, zones, zones.named(&failures)?).await
}

async fn write_failures(folder: &Folder, zones: &Zones, failures: Vec<Failure>) -> Result<Outcome> {
    if let Some(labels) = zones.labels().filter(|_| !failures.is_empty()) {
        folder.write(FAILED_GEOMETRIES, failed_geometries(labels.schema_ref().field(0).name(), &failures)).await?;
    }
    Ok(Outcome { succeeded: zones.shapes.len() - failures.len(), failures })
}

/// Removes the shards and parts that earlier runs in this folder made from other inputs.
async fn remove_other_jobs(folder: &Folder, shards: &[Shard]) -> Result<()> {
    let own: HashSet<_> = shards.iter().flat_map(|shard| shard.outputs().into_iter().chain([shard.input()])).collect();
    let files = folder.list(SHARDS).await?.into_keys().chain(folder.list(PARTS).await?.into_keys());
    let others = futures::stream::iter(files.filter(|name| !own.contains(name) && Shard::is_file(name)));
    others.map(async |name| folder.remove(&name).await).buffer_unordered(READS_AT_ONCE).try_collect().await
}
