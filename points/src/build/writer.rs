//! Cuts sorted rows into row groups, encodes those on every core, and appends them to files.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt};
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;

use super::encoder::{self, Digest, Encoder};
use super::staging::{Contents, Stage};
use crate::store::manifest::{CHUNK_ROWS, Part, Roles};

/// A row group of wide rows ends early, at about this size in memory.
const CHUNK_BYTES: usize = 48 << 20;
const MAX_CHUNKS_AT_ONCE: usize = 8;
/// A file's footer describes each column of each row group, and is read whole. This many keep it small.
const FILE_COLUMN_CHUNKS: usize = 6000;

/// Writes a table's files. Even a table without rows has one, for its schema.
pub async fn write(
    rows: SendableRecordBatchStream,
    roles: &Roles,
    stage: &Stage,
    contents: Contents,
    tell: impl Fn(u64),
) -> Result<(Vec<Part>, Digest)> {
    let encoder = Arc::new(Encoder::new(&rows.schema(), roles.clone(), contents)?);
    let mut digest = encoder.digest(&RecordBatch::new_empty(Arc::clone(&encoder.schema)))?;
    let start = |batches: Result<Vec<RecordBatch>>| {
        let encoder = Arc::clone(&encoder);
        cpu::spawn(move || encoder.encode(&batches?))
    };
    let mut chunks =
        in_chunks(rows).map(start).buffered((cpu::threads() + 1).min(MAX_CHUNKS_AT_ONCE)).boxed().peekable();
    let file_chunks = (FILE_COLUMN_CHUNKS / encoder.schema.fields().len()).max(32);
    let (mut parts, mut written) = (Vec::new(), 0);
    while parts.is_empty() || std::pin::Pin::new(&mut chunks).peek().await.is_some() {
        let mut part = Part { name: stage.file_name(contents, parts.len()), rows: 0, chunks: Vec::new() };
        let (mut file, _) = encoder::open(File::create(stage.folder.join(&part.name))?, &encoder.schema, roles)?;
        while part.chunks.len() < file_chunks
            && let Some(chunk) = chunks.try_next().await?
        {
            let mut group = file.next_row_group()?;
            chunk.columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
            group.close()?;
            chunk.digests.into_iter().for_each(|more| digest.add(more));
            part.chunks.push(chunk.keys);
            part.rows += chunk.rows;
            written += chunk.rows;
            tell(written);
        }
        // The previous index is deleted once this one is in place, so this one must be on the disk by then.
        file.into_inner()?.sync_all()?;
        parts.push(part);
    }
    Ok((parts, digest))
}

fn in_chunks(batches: SendableRecordBatchStream) -> impl Stream<Item = Result<Vec<RecordBatch>>> {
    futures::stream::try_unfold((batches.fuse(), None::<RecordBatch>), |(mut batches, mut rest)| async move {
        let (mut chunk, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < CHUNK_ROWS && bytes < CHUNK_BYTES {
            let next = if rest.is_some() { rest.take() } else { batches.try_next().await.map_err(explain)? };
            let Some(batch) = next else { break };
            let length = batch.num_rows().min(CHUNK_ROWS - rows);
            rest = (length < batch.num_rows()).then(|| batch.slice(length, batch.num_rows() - length));
            chunk.extend((length > 0).then(|| batch.slice(0, length)));
            rows += length;
            bytes += batch.get_array_memory_size() / batch.num_rows().max(1) * length;
        }
        Ok((rows > 0).then_some((chunk, (batches, rest))))
    })
}

fn explain(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(_) => error.into(),
        _ => Error::Other(format!("cannot sort the rows: {}", Error::from(error))),
    }
}
