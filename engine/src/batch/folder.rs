//! A job's folder, on this machine or on S3. Every file appears in it whole or not at all.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Cursor, Seek};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::compute::concat_batches;
use datafusion::object_store::buffered::{BufReader, BufWriter};
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use futures::TryStreamExt;
use quadrat_raster::store::{Location, without_secrets};
use tokio::io::AsyncWriteExt;

use crate::error::refuse;
use crate::{Error, Result};

/// A file up to this size is read with one request.
const SMALL_BYTES: u64 = 8 << 20;

/// Where a job's files are.
#[derive(Clone, Debug)]
pub struct Folder(Location);

impl Folder {
    /// A path, which is created if need be, or an `s3://` URL.
    ///
    /// # Errors
    /// If it is neither, or cannot be created.
    pub fn open(address: &str) -> Result<Self> {
        let refused =
            |cause: &dyn fmt::Display| Error::Request(format!("cannot write to {}: {cause}", without_secrets(address)));
        match address.split_once("://") {
            None => std::fs::create_dir_all(address).map_err(|error| refused(&error))?,
            Some(("s3", _)) => {}
            Some(_) => refuse!("{} is neither a path nor an s3:// URL", without_secrets(address)),
        }
        Location::parse(address).map(Self).map_err(|error| refused(&error))
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.0
    }

    /// The address of a file in it.
    pub fn address(&self, name: &str) -> String {
        self.0.join(name).to_string()
    }

    /// Reads a whole file.
    ///
    /// # Errors
    /// If it is missing or the store fails.
    pub async fn read(&self, name: &str) -> Result<Bytes> {
        self.0.join(name).read().await.map_err(|cause| self.error("read", name, cause))
    }

    /// Writes a file.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn write(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let file = self.0.join(name);
        self.writer(name)?
            .put(file.object().1, bytes.into().into())
            .await
            .map(drop)
            .map_err(|error| self.error("write", name, file.explain(&error)))
    }

    /// Writes a file of any size from a temporary one.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn upload(&self, name: &str, mut source: File) -> Result<()> {
        source.rewind()?;
        self.write_from(name, tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::from_std(source))).await
    }

    /// Copies a file from another folder.
    ///
    /// # Errors
    /// If it is missing or a store fails.
    pub async fn copy_from(&self, other: &Self, name: &str) -> Result<()> {
        let file = other.0.join(name);
        let (store, path) = file.object();
        let found = store.head(path).await.map_err(|error| other.error("read", name, file.explain(&error)))?;
        self.write_from(name, BufReader::with_capacity(store.clone(), &found, SMALL_BYTES as usize)).await
    }

    async fn write_from(&self, name: &str, mut source: impl tokio::io::AsyncBufRead + Unpin) -> Result<()> {
        let mut writer = BufWriter::new(self.writer(name)?, self.0.join(name).object().1.clone());
        let written = async {
            tokio::io::copy_buf(&mut source, &mut writer).await?;
            writer.shutdown().await
        };
        written.await.map_err(|error| self.error("write", name, error))
    }

    fn writer(&self, name: &str) -> Result<Arc<dyn ObjectStore>> {
        self.0.writer().map_err(|cause| self.error("write", name, cause))
    }

    /// Removes a file if it is there.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let file = self.0.join(name);
        let (store, path) = file.object();
        match store.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.error("remove", name, file.explain(&error))),
        }
    }

    /// The files in a folder of this one, by their names from here.
    pub(super) async fn list(&self, name: &str) -> Result<HashMap<String, ObjectMeta>> {
        let folder = self.0.join(name);
        let (store, path) = folder.object();
        let named = |file: ObjectMeta| (format!("{name}/{}", file.location.filename().unwrap_or_default()), file);
        store
            .list(Some(path))
            .map_ok(named)
            .try_collect()
            .await
            .map_err(|error| self.error("list", name, folder.explain(&error)))
    }

    pub(super) async fn open_parquet(&self, name: &str, file: &ObjectMeta) -> Result<Box<dyn AsyncFileReader>> {
        if file.size <= SMALL_BYTES {
            return Ok(Box::new(Cursor::new(self.read(name).await?)));
        }
        Ok(Box::new(BufReader::new(self.0.object().0.clone(), file)))
    }

    fn error(&self, action: &str, name: &str, cause: impl fmt::Display) -> Error {
        Error::Other(format!("cannot {action} {}: {cause}", self.address(name)))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A small table as parquet. It is mostly coordinates, which neither repeat nor compress.
pub(super) fn to_parquet(table: &RecordBatch) -> Result<Bytes> {
    let properties =
        WriterProperties::builder().set_dictionary_enabled(false).set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties.build()))?;
    writer.write(table)?;
    Ok(writer.into_inner()?.into())
}

pub(super) fn from_parquet(bytes: Bytes) -> Result<RecordBatch> {
    let reader = ParquetRecordBatchReader::try_new(bytes, 1 << 16)?;
    Ok(concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?)
}
