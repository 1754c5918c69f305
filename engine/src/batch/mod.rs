//! Scaling out: [`plan`] cuts a query into shards, [`Shard::run`] scans one, and [`reduce`] merges them.
//!
//! They meet only in a [`Folder`] of a store, so they may run in one process or in thousands of Lambdas. A shard stores
//! what the scan gives, and the reduce runs the query's own plan on that, so every aggregate stays right when a zone
//! spans several shards.

mod folder;
mod plan;
mod reduce;
mod shard;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::folder::Folder;
pub use self::plan::{DEFAULT_SHARD_BLOCKS, areas_only, blocks_to_shard, plan, portable_features};
pub use self::reduce::{Outcome, gather, reduce, refuse_all};
pub use self::shard::Shard;
use crate::table::Layout;
use crate::{Error, Result};

/// The rows of `quadrat query --features`.
pub const RESULTS: &str = "results.parquet";
/// Each feature's rows, as Global Forest Watch's callers read them.
pub const ANALYSIS_RESULTS: &str = "analysis_results.json";
/// Each feature that failed, and why. It exists only if one did.
pub const FAILED_GEOMETRIES: &str = "failed_geometries.json";
/// The list of [`Shard`]s, which a Distributed Map reads.
pub const MANIFEST: &str = "work/manifest.json";
const JOB: &str = "work/job.json";
const FEATURES: &str = "work/features.parquet";
const SHARDS: &str = "work/shards";
const PARTS: &str = "work/parts";

/// The version of the files under `work/`.
const FORMAT_VERSION: u32 = 1;

/// The folder of an execution's job in a deployment's results bucket.
pub fn job_key(execution: &str) -> String {
    format!("analysis/jobs/{execution}")
}

/// What every part of a job needs to make the same plan.
#[derive(Debug, Serialize, Deserialize)]
struct Job {
    format_version: u32,
    /// Another release may plan the same SQL with other tallies.
    release: String,
    sql: String,
    environment: Value,
    is_list: bool,
    layout: Layout,
}

impl Job {
    /// The job, and the bytes that it was read from.
    async fn read(folder: &Folder) -> Result<(Self, bytes::Bytes)> {
        let bytes = folder.read(JOB).await?;
        let job = serde_json::from_slice::<Self>(&bytes).ok();
        let job = job.filter(|job| job.format_version == FORMAT_VERSION && job.release == env!("CARGO_PKG_VERSION"));
        Ok((
            job.ok_or_else(|| Error::Other(format!("{folder} was planned by another release; run the job again")))?,
            bytes,
        ))
    }
}
