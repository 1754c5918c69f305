//! Batches that wait on disk, in a file that has no name and so cannot be left behind.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use quadrat_engine::{Error, Result};

/// Each batch has its own schema, and any thread may read it.
pub struct Spool {
    file: File,
    /// Where each batch is in the file.
    extents: Vec<Range<u64>>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile().map_err(failed)?, extents: Vec::new() })
    }

    pub fn batch_count(&self) -> usize {
        self.extents.len()
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        let (bytes, start) = (writer.into_inner()?, self.extents.last().map_or(0, |last| last.end));
        self.file.write_all_at(&bytes, start).map_err(failed)?;
        self.extents.push(start..start + bytes.len() as u64);
        Ok(())
    }

    pub fn read(&self, index: usize) -> Result<RecordBatch> {
        let extent = &self.extents[index];
        let mut bytes = vec![0; (extent.end - extent.start) as usize];
        self.file.read_exact_at(&mut bytes, extent.start).map_err(failed)?;
        let batch = StreamReader::try_new(&bytes[..], None)?.next();
        Ok(batch.ok_or_else(|| failed(io::ErrorKind::UnexpectedEof.into()))??)
    }
}

fn failed(error: io::Error) -> Error {
    Error::Other(format!("cannot keep rows in {}: {error}", std::env::temp_dir().display()))
}
