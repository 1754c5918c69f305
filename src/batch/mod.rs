//! `quadrat batch`.

mod state_machine;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use quadrat_engine::batch::{self, DEFAULT_SHARD_BLOCKS, Folder, Shard};
use quadrat_engine::catalog::Environment;
use quadrat_engine::{Catalog, Options, Query, Result, Zones};
use quadrat_formats::Gdal;

use crate::{Exit, exit, progress, stop};

/// Each shard uses every core. A second hides the first one's waits for the store.
const SHARDS_AT_ONCE: usize = 2;
const REDUCE_MEMORY_BYTES: usize = 2 << 30;

/// Run Raster SQL over a list of features in shards, and resume where an earlier run stopped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat batch --env demo/environment.json --features demo/plots.geojson \
    --id-field plot \\\n    --sql \"SELECT SUM(area__ha) FROM umd_tree_cover_loss__year\" --out results")]
pub struct Arguments {
    /// The query
    #[arg(long, allow_hyphen_values = true)]
    sql: String,
    /// A JSON list of tiled layers
    #[arg(long, value_name = "ENV.json")]
    env: PathBuf,
    /// A vector file of polygons
    #[arg(long, value_name = "FILE")]
    features: String,
    /// The property that names each feature
    #[arg(long, value_name = "NAME")]
    id_field: String,
    #[command(flatten)]
    reading: crate::query::Reading,
    /// A folder or s3:// URL for the results and the work in progress
    #[arg(long, value_name = "DIR_OR_URL")]
    out: String,
    /// Run on this deployed state machine instead of on this machine
    #[arg(long, value_name = "ARN", conflicts_with = "shard_blocks")]
    state_machine: Option<String>,
    /// The most blocks in a shard [default: 2000]
    #[arg(long, value_name = "N")]
    shard_blocks: Option<NonZeroUsize>,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        stop::on_signal(|| Exit::Interrupted.now())?;
        let environment = Environment::read(&self.env)?;
        let file = self.reading.file(&self.features);
        let zones = batch::areas_only(Zones::list_of(&file, Some(&self.id_field), &[]).await?);
        if let Some(arn) = &self.state_machine {
            return state_machine::run(arn, &self, &environment, &zones).await;
        }
        let catalog = Arc::new(Catalog::open(environment, &[], Arc::new(Gdal)).await?);
        let query = Query::plan(&self.sql, &catalog, zones, Options::default()).await?;
        let folder = Folder::open(&self.out)?;
        let shards = batch::plan(&query, &folder, self.shard_blocks.map_or(DEFAULT_SHARD_BLOCKS, usize::from)).await?;
        drop(query);

        let (unfinished, bar) = (Shard::unfinished(&shards, &folder).await?, progress::bar());
        let mut done = shards.len() - unfinished.len();
        let mut runs =
            futures::stream::iter(unfinished).map(|shard| shard.run(&folder, None)).buffer_unordered(SHARDS_AT_ONCE);
        while let Some(run) = runs.next().await {
            // The reduce fails this shard's features, and the next run tries it again.
            run.unwrap_or_else(|error| tracing::warn!("a shard failed: {error}"));
            done += 1;
            bar.iter().for_each(|bar| bar(done as f64 / shards.len() as f64));
        }
        let (_, outcome) = batch::reduce(&folder, REDUCE_MEMORY_BYTES).await?;
        exit::report(&outcome.failures)
    }
}
