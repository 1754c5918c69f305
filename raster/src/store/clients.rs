//! The clients of stores: how long they try, and how many requests they make at once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::store_error;
use crate::ReadError;

/// Retries stop after this long, well inside the 55 seconds that the Lambda's caller waits.
const RETRY_TIME: Duration = Duration::from_secs(20);
/// Each request takes a file descriptor, and a Lambda has 1,024.
const REQUESTS_AT_ONCE: usize = 192;
const MAX_CLIENTS: usize = 64;

type Client = Arc<dyn ObjectStore>;

/// Clients by bucket or host. They hold connections and credentials, so they outlive queries.
static CLIENTS: LazyLock<Mutex<HashMap<String, Client>>> = LazyLock::new(Mutex::default);
static TURNS: Semaphore = Semaphore::const_new(REQUESTS_AT_ONCE);
static S3_CUSTOMISER: OnceLock<fn(AmazonS3Builder) -> AmazonS3Builder> = OnceLock::new();

/// Has every client of S3 pass through `customise`, after it has read the `AWS_` variables. Only the first call counts.
pub fn customise_s3(customise: fn(AmazonS3Builder) -> AmazonS3Builder) {
    S3_CUSTOMISER.get_or_init(|| customise);
}

/// Waits until the process has room for another request.
pub async fn turn() -> Option<SemaphorePermit<'static>> {
    TURNS.acquire().await.ok()
}

pub fn local() -> Result<Client, ReadError> {
    cached("", || Ok(LocalFileSystem::new()))
}

pub fn s3(bucket: &str, is_for_writing: bool) -> Result<Client, ReadError> {
    cached(&format!("{bucket} {is_for_writing}"), || {
        let builder =
            AmazonS3Builder::from_env().with_bucket_name(bucket).with_request_payer(true).with_retry(retry_config());
        let set = |builder: AmazonS3Builder, (key, value)| builder.with_config(AmazonS3ConfigKey::Client(key), value);
        let customise = S3_CUSTOMISER.get().copied().unwrap_or(std::convert::identity);
        customise(settings(is_for_writing).into_iter().fold(builder, set)).build()
    })
}

pub fn http(root: &str) -> Result<Client, ReadError> {
    cached(root, || {
        let options = ClientOptions::new().with_allow_http(true);
        let options =
            settings(false).into_iter().fold(options, |options, (key, value)| options.with_config(key, value));
        HttpBuilder::new().with_url(root).with_client_options(options).with_retry(retry_config()).build()
    })
}

fn settings(is_for_writing: bool) -> [(ClientConfigKey, String); 3] {
    [
        (ClientConfigKey::Timeout, "600s".into()),
        // The wait for a reply's first byte includes sending the request's body.
        (ClientConfigKey::ReadTimeout, if is_for_writing { "600s" } else { "10s" }.into()),
        (ClientConfigKey::PoolMaxIdlePerHost, REQUESTS_AT_ONCE.to_string()),
    ]
}

fn cached<S: ObjectStore>(key: &str, build: impl FnOnce() -> object_store::Result<S>) -> Result<Client, ReadError> {
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(key) {
        return Ok(Arc::clone(client));
    }
    if clients.len() >= MAX_CLIENTS {
        clients.clear();
    }
    let client: Client = Arc::new(build().map_err(store_error)?);
    clients.insert(key.into(), Arc::clone(&client));
    Ok(client)
}

fn retry_config() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(3), base: 3.0 };
    // Jitter can keep the waits short, so it is the time that must end the retries and not their number.
    RetryConfig { backoff, max_retries: 400, retry_timeout: RETRY_TIME }
}
