//! What the deployment tells a function, through its variables.

use aws_config::SdkConfig;
use quadrat_engine::batch::{DEFAULT_SHARD_BLOCKS, Folder};
use quadrat_engine::catalog::Prefixes;
use quadrat_engine::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Handler {
    Geometry,
    Plan,
    Shard,
    Reduce,
}

pub struct Settings {
    pub handler: Handler,
    pub bucket: String,
    /// Where a request's layers may be.
    pub sources: Prefixes,
    /// Where a list's `uri` and `input_uri` may be.
    pub inputs: Prefixes,
    pub shard_blocks: usize,
    /// The function that a huge zone is fanned out to.
    pub shard_function: Option<String>,
    pub geostore_url: Option<String>,
    pub geostore_secret: Option<String>,
    /// What a query's sorts and aggregates may use before they spill.
    pub memory_bytes: usize,
    aws: OnceCell<SdkConfig>,
}

impl Settings {
    pub fn from_variables() -> Result<Self, String> {
        let text = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let required = |name: &str| text(name).ok_or_else(|| format!("{name} is not set"));
        let number = |name: &str| {
            text(name).map(|value| value.parse::<usize>().map_err(|error| format!("{name}: {error}"))).transpose()
        };
        let prefixes = |name: &str| Prefixes::parse(&text(name).unwrap_or_default());
        Ok(Self {
            handler: serde_json::from_value(required("QUADRAT_HANDLER")?.into())
                .map_err(|error| format!("QUADRAT_HANDLER: {error}"))?,
            bucket: required("QUADRAT_BUCKET")?,
            sources: prefixes("QUADRAT_SOURCE_PREFIXES"),
            inputs: prefixes("QUADRAT_INPUT_PREFIXES"),
            shard_blocks: number("QUADRAT_SHARD_BLOCKS")?.unwrap_or(DEFAULT_SHARD_BLOCKS),
            shard_function: text("QUADRAT_SHARD_FUNCTION"),
            geostore_url: text("QUADRAT_GEOSTORE_URL"),
            geostore_secret: text("QUADRAT_GEOSTORE_SECRET"),
            memory_bytes: (number("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")?.unwrap_or(1024) << 20) / 2,
            aws: OnceCell::new(),
        })
    }

    /// A folder of the results bucket.
    pub fn folder(&self, key: &str) -> Result<Folder> {
        Folder::open(&format!("s3://{}/{key}", self.bucket))
    }

    /// Most requests need none of AWS's clients, so they do not wait for this.
    pub async fn aws(&self) -> &SdkConfig {
        self.aws.get_or_init(aws_config::load_from_env).await
    }
}

/// An AWS client's error in a few words. Its full text holds the whole reply.
pub fn aws_error(
    action: &str,
    error: &(impl aws_sdk_lambda::error::ProvideErrorMetadata + std::fmt::Display),
) -> Error {
    Error::Other(format!("cannot {action}: {}", error.code().map_or(error.to_string(), String::from)))
}
