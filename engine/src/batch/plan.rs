//! Cuts a query into shards, and writes them to the job's folder.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, LargeBinaryBuilder, RecordBatch, StringArray, UInt32Array};
use futures::{StreamExt, TryStreamExt};
use quadrat_raster::cpu;
use quadrat_raster::crs::Projector;
use quadrat_raster::zone::{Zone, ZoneError};

use super::folder::to_parquet;
use super::{FEATURES, FORMAT_VERSION, Folder, JOB, Job, MANIFEST, Shard};
use crate::error::refuse;
use crate::output::write_wkb;
use crate::table::PixelColumn;
use crate::{Query, Result, Zones};

/// A shard of this many blocks takes a Lambda some seconds: long beside its start, and cheap to retry.
pub const DEFAULT_SHARD_BLOCKS: usize = 2000;
const WRITES_AT_ONCE: usize = 16;

/// Fails the points in a list: the contract for lists takes areas alone.
pub fn areas_only(mut zones: Zones) -> Zones {
    zones.fail_where(|_, zone| {
        matches!(zone, Zone::Points(_)).then(|| ZoneError::NotAnArea("Point".into()).to_string())
    });
    zones
}

/// At most how many blocks of its grid a query reads, if it can be cut into shards.
pub fn blocks_to_shard(query: &Query) -> Option<usize> {
    matches!(&query.scans()[..], [scan] if !scan.schema().fields().is_empty()).then(|| query.table.window_count())
}

/// Writes a job of shards of at most `shard_blocks` blocks each, and returns its manifest.
///
/// # Errors
/// If the query reads raster files or scans more than once, or the store fails.
pub async fn plan(query: &Query, folder: &Folder, shard_blocks: usize) -> Result<Vec<Shard>> {
    let (about, table, scans) = (&query.about, &query.table, query.scans().len());
    if about.catalog.has_files() || scans > 1 {
        refuse!("Only a query with one SELECT over an environment's layers can be cut into shards");
    }
    let job = Job {
        format_version: FORMAT_VERSION,
        release: env!("CARGO_PKG_VERSION").into(),
        sql: about.sql.clone(),
        environment: about.catalog.environment.to_json(),
        is_list: about.zones.is_list(),
        layout: table.layout(),
    };
    let job = Bytes::from(serde_json::to_vec(&job).map_err(std::io::Error::from)?);
    let cuts = if scans == 0 { Vec::new() } else { table.shards(shard_blocks.max(1)) };
    let write = |cut: quadrat_raster::scan::Shard| {
        let (table, job) = (table.clone(), job.clone());
        let encoded = cpu::spawn(move || {
            let zones = || cut.zones.iter().map(|&zone| &table.zones()[zone as usize]);
            let positions = Arc::new(UInt32Array::from(cut.zones.clone()));
            let input = with_geometry(PixelColumn::ZONE, positions, zones().map(|zone| Ok(Cow::Borrowed(zone))))?;
            Result::<_>::Ok((Shard::new(&job, cut.bounds, &input, &table.tile_versions(zones(), cut.bounds)), input))
        });
        async {
            let (shard, input) = encoded.await?;
            folder.write(&shard.input(), input).await.map(|()| shard)
        }
    };
    let shards: Vec<_> = futures::stream::iter(cuts).map(write).buffered(WRITES_AT_ONCE).try_collect().await?;

    if let Some(labels) = about.zones.labels() {
        let causes = table
            .failures()
            .map(|failures| (0..labels.num_rows() as u32).map(|zone| failures.get(&zone).cloned()).collect());
        let causes: StringArray = causes.unwrap_or_else(|| StringArray::new_null(labels.num_rows()));
        let named = labels
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .zip(labels.columns().iter().cloned());
        folder
            .write(
                FEATURES,
                to_parquet(&RecordBatch::try_from_iter(named.chain([("#failure", Arc::new(causes) as _)]))?)?,
            )
            .await?;
    }
    folder.write(JOB, job).await?;
    folder.write(MANIFEST, serde_json::to_vec(&shards).map_err(std::io::Error::from)?).await?;
    Ok(shards)
}

/// A list as parquet of ids and WKB in WGS84, which a Lambda can read whatever format the list came in.
///
/// # Errors
/// If the zones are no list, or one cannot be reprojected.
pub fn portable_features(zones: &Zones, projector: &dyn Projector) -> Result<Bytes> {
    let Some(labels) = zones.labels() else { refuse!("A list of features is needed") };
    let to_wgs84 = zones.to_wgs84(projector)?;
    let shapes = zones.shapes.iter().map(|zone| match &to_wgs84 {
        Some(to_wgs84) => Ok(Cow::Owned(to_wgs84.apply(zone)?)),
        None => Ok(Cow::Borrowed(zone)),
    });
    with_geometry(labels.schema_ref().field(0).name(), Arc::clone(labels.column(0)), shapes)
}

fn with_geometry<'a>(
    name: &str,
    column: ArrayRef,
    zones: impl Iterator<Item = Result<Cow<'a, Zone>>>,
) -> Result<Bytes> {
    let (mut shapes, mut encoded) = (LargeBinaryBuilder::new(), Vec::new());
    for zone in zones {
        encoded.clear();
        zone?.to_geometry().map_or(Ok(()), |geometry| write_wkb(&geometry, &mut encoded))?;
        shapes.append_value(&encoded);
    }
    to_parquet(&RecordBatch::try_from_iter([(name, column), ("geometry", Arc::new(shapes.finish()))])?)
}
