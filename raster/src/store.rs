//! Files, `s3://` and `http(s)://` behind one address type.

use std::collections::HashMap;
use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, GetOptions, GetRange, GetResult, GetResultPayload, ObjectMeta,
    ObjectStore, RetryConfig,
};
use url::{Position, Url};

use crate::{ReadError, traffic};

/// Retries stop after this long, well inside the 55 seconds that the Lambda's caller waits.
const RETRY_TIME: Duration = Duration::from_secs(20);

/// Clients by bucket or host. They hold connections and credentials, so they outlive queries.
static CLIENTS: LazyLock<Mutex<HashMap<String, Arc<dyn ObjectStore>>>> = LazyLock::new(Mutex::default);
const MAX_CLIENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    File,
    S3,
    Http,
}

/// The stored bytes of a block.
#[derive(Clone, Debug)]
pub enum Stored {
    /// They have been fetched.
    Fetched(Bytes),
    /// They are in a local file. The worker that decodes them reads them, so they arrive in its own cache, and a
    /// block that a filter makes needless is never read.
    InFile(Arc<std::fs::File>, Range<u64>),
}

impl Stored {
    /// How many bytes there are.
    pub fn size(&self) -> usize {
        match self {
            Self::Fetched(bytes) => bytes.len(),
            Self::InFile(_, range) => (range.end - range.start) as usize,
        }
    }

    pub(crate) fn read(&self) -> Result<Bytes, ReadError> {
        match self {
            Self::Fetched(bytes) => Ok(bytes.clone()),
            Self::InFile(file, range) => {
                let mut bytes = vec![0; self.size()];
                file.read_exact_at(&mut bytes, range.start).map_err(store_error)?;
                traffic::BYTES.add(bytes.len());
                Ok(bytes.into())
            }
        }
    }
}

/// The address of a file or folder. It displays without credentials or signatures.
#[derive(Clone)]
pub struct Location {
    store: Arc<dyn ObjectStore>,
    path: Path,
    scheme: Scheme,
    shown: String,
    /// Parts of the URL that must stay out of messages.
    secrets: Vec<String>,
}

impl Location {
    /// Reads a path or URL.
    ///
    /// # Errors
    /// [`ReadError::Missing`] if a local file's folder does not exist, and otherwise if the address is malformed.
    pub fn parse(address: &str) -> Result<Self, ReadError> {
        match address.split_once("://") {
            None => Self::local(address),
            Some(("file", path)) => Self::local(path),
            Some(("s3", rest)) => Self::s3(rest),
            Some(("http" | "https", _)) => Self::http(address),
            Some((scheme, _)) => {
                Err(ReadError::Unsupported(format!("{scheme}:// is not supported; use a path, s3:// or https://")))
            }
        }
    }

    fn local(address: &str) -> Result<Self, ReadError> {
        // The store takes no `..`, and only the file system knows where one leads.
        let resolve = || {
            let path = std::path::absolute(address)?;
            match (path.parent(), path.file_name()) {
                (Some(folder), Some(name)) => Ok(folder.canonicalize()?.join(name)),
                _ => path.canonicalize(),
            }
        };
        let path = resolve().map_err(|error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => ReadError::Missing,
            _ => store_error(error),
        })?;
        let path = Path::from_absolute_path(path).map_err(store_error)?;
        let store = client("", || Ok(LocalFileSystem::new()))?;
        Ok(Self { store, path, scheme: Scheme::File, shown: address.into(), secrets: Vec::new() })
    }

    fn s3(bucket_and_key: &str) -> Result<Self, ReadError> {
        let (bucket, key) = bucket_and_key.split_once('/').unwrap_or((bucket_and_key, ""));
        let store = client(bucket, || {
            AmazonS3Builder::from_env()
                .with_bucket_name(bucket)
                .with_request_payer(true)
                .with_retry(retry_config())
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "600s")
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "10s")
                .build()
        })?;
        let path = Path::parse(key).map_err(store_error)?;
        Ok(Self { store, path, scheme: Scheme::S3, shown: format!("s3://{bucket_and_key}"), secrets: Vec::new() })
    }

    fn http(address: &str) -> Result<Self, ReadError> {
        let url = Url::parse(address).map_err(store_error)?;
        let root = format!("{}/{}", &url[..Position::BeforePath], &url[Position::AfterPath..Position::AfterQuery]);
        let store = client(&root, || {
            let options = ClientOptions::new()
                .with_allow_http(true)
                .with_timeout(Duration::from_secs(600))
                .with_config(ClientConfigKey::ReadTimeout, "10s");
            HttpBuilder::new().with_url(&root).with_client_options(options).with_retry(retry_config()).build()
        })?;
        let secrets =
            [&url[Position::BeforeUsername..Position::BeforeHost], &url[Position::AfterPath..Position::AfterQuery]];
        Ok(Self {
            store,
            path: Path::from_url_path(url.path()).map_err(store_error)?,
            scheme: Scheme::Http,
            shown: without_secrets(address),
            secrets: secrets.into_iter().filter(|secret| secret.len() > 1).map(String::from).collect(),
        })
    }

    /// The file or folder `name` inside this folder.
    pub fn join(&self, name: &str) -> Self {
        let path = self.path.parts().chain(Path::from(name).parts()).collect();
        Self { path, shown: format!("{}/{name}", self.shown.trim_end_matches('/')), ..self.clone() }
    }

    /// A file that a listing of this folder gave. Its name is already as the store spells it.
    pub fn listed(&self, file: &ObjectMeta) -> Self {
        let name = file.location.as_ref().strip_prefix(self.path.as_ref()).unwrap_or_default();
        Self { path: file.location.clone(), ..self.join(name.trim_start_matches('/')) }
    }

    /// The store, and the path in it.
    pub fn object(&self) -> (&Arc<dyn ObjectStore>, &Path) {
        (&self.store, &self.path)
    }

    /// Whether each read costs a round trip.
    pub fn is_remote(&self) -> bool {
        self.scheme != Scheme::File
    }

    /// Whether the URL carries credentials, which may expire or differ between callers.
    pub(crate) fn is_signed(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Reads the whole file.
    ///
    /// # Errors
    /// If it is missing or the store fails.
    pub async fn read(&self) -> Result<Bytes, ReadError> {
        Ok(self.get(GetOptions::default()).await.map_err(|error| self.explain(&error))?.1)
    }

    /// Reads up to `length` bytes from the start, or nothing if the file is still the version `known`.
    pub(crate) async fn read_start(
        &self,
        length: u64,
        known: Option<&ObjectMeta>,
    ) -> Result<Option<(ObjectMeta, Bytes)>, ReadError> {
        let if_none_match = known.and_then(|version| version.e_tag.clone());
        match self
            .get(GetOptions { range: Some(GetRange::Bounded(0..length)), if_none_match, ..Default::default() })
            .await
        {
            Ok(start) => Ok(Some(start)),
            Err(object_store::Error::NotModified { .. }) => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Asks for a range of one version of the file.
    async fn get_range(&self, range: Range<u64>, version: &ObjectMeta) -> Result<GetResult, ReadError> {
        // A weak tag never satisfies If-Match, so the reply's own description is compared too.
        let if_match = version.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        traffic::REQUESTS.add(1);
        match self
            .store
            .get_opts(&self.path, GetOptions { range: Some(range.into()), if_match, ..Default::default() })
            .await
        {
            Ok(reply) if identity(&reply.meta) == identity(version) => Ok(reply),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(ReadError::Replaced),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Reads a range of one version of the file.
    ///
    /// # Errors
    /// If the file has been replaced or the store fails.
    pub async fn read_range(&self, range: Range<u64>, version: &ObjectMeta) -> Result<Bytes, ReadError> {
        let length = range.end - range.start;
        let bytes = self.get_range(range, version).await?.bytes().await.map_err(|error| self.explain(&error))?;
        traffic::BYTES.add(bytes.len());
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(ReadError::Store("the store sent too few bytes".into()))
        }
    }

    /// One version of a file on this machine, open for reading. A remote one gives `None`.
    ///
    /// # Errors
    /// If the file has been replaced or cannot be opened.
    pub async fn open_local(&self, version: &ObjectMeta) -> Result<Option<std::fs::File>, ReadError> {
        if self.is_remote() {
            return Ok(None);
        }
        Ok(match self.get_range(0..1, version).await?.payload {
            GetResultPayload::File(file, _) => Some(file),
            GetResultPayload::Stream(_) => None,
        })
    }

    async fn get(&self, options: GetOptions) -> object_store::Result<(ObjectMeta, Bytes)> {
        traffic::REQUESTS.add(1);
        let reply = self.store.get_opts(&self.path, options).await?;
        let (meta, bytes) = (reply.meta.clone(), reply.bytes().await?);
        traffic::BYTES.add(bytes.len());
        Ok((meta, bytes))
    }

    /// Whether this folder exists, or `None` if the store cannot tell.
    pub(crate) async fn is_folder(&self) -> Result<Option<bool>, ReadError> {
        match self.scheme {
            Scheme::File => Ok(Some(std::path::Path::new(&self.shown).is_dir())),
            Scheme::Http => Ok(None),
            Scheme::S3 => {
                let first = self.store.list(Some(&self.path)).next().await.transpose();
                Ok(Some(first.map_err(|error| self.explain(&error))?.is_some()))
            }
        }
    }

    /// A store's error as ours, without this address's secrets.
    pub fn explain(&self, error: &object_store::Error) -> ReadError {
        match error {
            object_store::Error::NotFound { .. } => ReadError::Missing,
            object_store::Error::Precondition { .. } => ReadError::Replaced,
            // The body of such a reply echoes the key and signature that were refused.
            object_store::Error::PermissionDenied { .. } => ReadError::Store("access is denied (403)".into()),
            object_store::Error::Unauthenticated { .. } => ReadError::Store("credentials are needed (401)".into()),
            _ => {
                let message = error.to_string();
                let summary = message.split('<').next().unwrap_or_default().trim_end_matches([':', ' ', '\n']);
                ReadError::Store(
                    self.secrets.iter().fold(summary.into(), |text: String, secret| text.replace(secret, "")),
                )
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// An address as messages may show it: a URL loses its user, password and query.
pub fn without_secrets(address: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = address.split_once("://") else { return address.into() };
    let rest = rest.split('?').next().unwrap_or_default();
    let host_start = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

/// Text that differs between any two versions of a file.
pub(crate) fn identity(meta: &ObjectMeta) -> String {
    format!("{} {}", meta.size, meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string()))
}

fn client<S: ObjectStore>(
    key: &str,
    build: impl FnOnce() -> object_store::Result<S>,
) -> Result<Arc<dyn ObjectStore>, ReadError> {
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(key) {
        return Ok(Arc::clone(client));
    }
    if clients.len() >= MAX_CLIENTS {
        clients.clear();
    }
    let client: Arc<dyn ObjectStore> = Arc::new(build().map_err(store_error)?);
    clients.insert(key.into(), Arc::clone(&client));
    Ok(client)
}

fn retry_config() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(3), base: 2.0 };
    RetryConfig { backoff, max_retries: 12, retry_timeout: RETRY_TIME }
}

fn store_error(error: impl fmt::Display) -> ReadError {
    ReadError::Store(error.to_string())
}
