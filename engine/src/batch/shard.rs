//! Scans one shard, and stores what the scan gives: tallies, or pixel rows where nothing aggregates.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;
use futures::TryStreamExt;
use quadrat_raster::crs::Crs;
use quadrat_raster::grid::Rect;
use quadrat_raster::zone::Zone;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::folder::from_parquet;
use super::{Folder, Job, PARTS, SHARDS};
use crate::catalog::{Environment, Prefixes};
use crate::table::{PixelColumn, Scope};
use crate::zones::Failures;
use crate::{Error, Options, Query, Result, Zones};

/// The key under which a part's footer lists the zones that failed in it.
pub(super) const FAILURES_KEY: &str = "quadrat:failures";

const HASH_BYTES: usize = 16;

/// One item of a job's manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// A hash of the query, the environment, the zones and the versions of the tiles. So a part with this name is
    /// right whenever it was made, and a retry or a rerun is harmless.
    name: String,
    /// Left, top, right and bottom, in pixels.
    bounds: [i32; 4],
}

impl Shard {
    pub(super) fn new(job: &[u8], bounds: Rect, input: &[u8], tile_versions: &BTreeMap<&str, String>) -> Self {
        let mut hash = Sha256::new();
        for ingredient in [job, input, format!("{bounds:?} {tile_versions:?}").as_bytes()] {
            hash.update(ingredient.len().to_le_bytes());
            hash.update(ingredient);
        }
        Self {
            name: hex::encode(&hash.finalize()[..HASH_BYTES]),
            bounds: [bounds.left, bounds.top, bounds.right, bounds.bottom],
        }
    }

    pub(super) fn input(&self) -> String {
        format!("{SHARDS}/{}.parquet", self.name)
    }

    /// Its part when no zone failed, its part when some did, and why it has none. Only the first is ever reused.
    pub(super) fn outputs(&self) -> [String; 3] {
        ["parquet", "partial.parquet", "error.txt"].map(|ending| format!("{PARTS}/{}.{ending}", self.name))
    }

    /// Whether a file is named as some shard's, rather than being one that a user left here.
    pub(super) fn is_file(path: &str) -> bool {
        let name = path.rsplit('/').next().and_then(|file| file.split('.').next());
        name.and_then(|name| hex::decode(name).ok()).is_some_and(|hash| hash.len() == HASH_BYTES)
    }

    /// Those of these shards that have no finished part in the folder.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn unfinished<'a>(shards: &'a [Self], folder: &Folder) -> Result<Vec<&'a Self>> {
        let parts = folder.list(PARTS).await?;
        Ok(shards.iter().filter(|shard| !parts.contains_key(&shard.outputs()[0])).collect())
    }

    /// Scans the shard and writes its part. In a list, a zone on an unreadable tile is recorded and costs no other.
    ///
    /// # Errors
    /// If a tile is no longer the version that was planned, or a store fails.
    pub async fn run(&self, folder: &Folder, allowed: Option<Prefixes>) -> Result<()> {
        let result = self.scan(folder, allowed).await;
        if let Err(error) = &result {
            // The note only helps the reduce to name the cause, so the first error is the one to report.
            let _ = folder.write(&self.outputs()[2], error.to_string()).await;
        }
        result
    }

    async fn scan(&self, folder: &Folder, allowed: Option<Prefixes>) -> Result<()> {
        let input_name = self.input();
        let ((job, job_bytes), input) = futures::try_join!(Job::read(folder), folder.read(&input_name))?;
        let (positions, shapes) = read_input(input.clone())?;
        let zones = match &shapes[..] {
            [zone] if !job.is_list => Zones::one(zone.clone(), Crs::Wgs84),
            _ => Zones::stored_list(
                shapes.into(),
                RecordBatch::try_from_iter([("#position", Arc::new(positions.clone()) as _)])?,
                Failures::new(),
            ),
        };
        let [left, top, right, bottom] = self.bounds;
        let bounds = Rect { left, top, right, bottom };
        let catalog = Arc::new(Environment::new(job.environment)?.restricted_to(allowed).into());
        let scope = Scope { layout: Some(&job.layout), bounds: Some(bounds) };
        let query = Query::plan_within(&job.sql, &catalog, zones, Options::default(), scope).await?;
        let table = &query.table;
        if *self != Self::new(&job_bytes, bounds, &input, &table.tile_versions(table.zones().iter(), bounds)) {
            return Err(Error::Other(
                "a tile changed or became unreadable after the job was planned; run it again".into(),
            ));
        }

        let scan = query.scans().pop().ok_or_else(|| Error::Other("a shard has nothing to scan".into()))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(tempfile::tempfile()?, scan.schema(), Some(properties))?;
        let (zone_column, mut batches) = (scan.schema().index_of(PixelColumn::ZONE).ok(), query.execute_part(scan)?);
        while let Some(batch) = batches.try_next().await? {
            let (schema, mut columns, _) = batch.into_parts();
            if let Some(index) = zone_column {
                columns[index] = take(&positions, &columns[index], None)?;
            }
            writer.write(&RecordBatch::try_new(schema, columns)?)?;
        }
        let renumber = |failures: &Failures| {
            failures.iter().map(|(&zone, cause)| (positions.value(zone as usize), cause.clone())).collect()
        };
        let failures: Failures = table.failures().as_deref().map(renumber).unwrap_or_default();
        writer.append_key_value_metadata(KeyValue::new(FAILURES_KEY.into(), serde_json::json!(failures).to_string()));
        folder.upload(&self.outputs()[usize::from(!failures.is_empty())], writer.into_inner()?).await
    }
}

/// A shard's zones, and the position of each in the job's list.
pub(super) fn read_input(bytes: Bytes) -> Result<(UInt32Array, Vec<Zone>)> {
    let table = from_parquet(bytes)?;
    let columns = match table.columns() {
        [positions, shapes] => positions.as_primitive_opt::<UInt32Type>().zip(shapes.as_binary_opt::<i64>()),
        _ => None,
    };
    let (positions, shapes) = columns.ok_or_else(|| Error::Other("a shard's file of zones is damaged".into()))?;
    let zones = (0..positions.len()).into_par_iter().with_min_len(16).map(|row| Zone::from_wkb(shapes.value(row)));
    Ok((positions.clone(), zones.collect::<Result<_, _>>()?))
}
