//! Files, `s3://` and `http(s)://` behind one address type.

mod clients;
mod listing;
mod secrets;
mod stored;

use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectMeta, ObjectStore};
use url::{Position, Url};

pub use self::clients::customise_s3;
pub(crate) use self::clients::turn;
pub use self::secrets::without_secrets;
pub use self::stored::Stored;
use crate::{ReadError, traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    File,
    S3,
    Http,
}

/// The address of a file or folder. It displays without credentials or signatures.
#[derive(Clone)]
pub struct Location {
    store: Arc<dyn ObjectStore>,
    path: Path,
    scheme: Scheme,
    shown: String,
    /// Whether the URL carries credentials, which may expire or differ between callers.
    pub(crate) is_signed: bool,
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
        let store = clients::local()?;
        Ok(Self { store, path, scheme: Scheme::File, shown: address.into(), is_signed: false })
    }

    fn s3(bucket_and_key: &str) -> Result<Self, ReadError> {
        let (bucket, key) = bucket_and_key.split_once('/').unwrap_or((bucket_and_key, ""));
        let store = clients::s3(bucket, false)?;
        let path = Path::parse(key).map_err(store_error)?;
        Ok(Self { store, path, scheme: Scheme::S3, shown: format!("s3://{bucket_and_key}"), is_signed: false })
    }

    fn http(address: &str) -> Result<Self, ReadError> {
        let url = Url::parse(address).map_err(store_error)?;
        let root = format!("{}/{}", &url[..Position::BeforePath], &url[Position::AfterPath..Position::AfterQuery]);
        let store = clients::http(&root)?;
        Ok(Self {
            store,
            path: Path::from_url_path(url.path()).map_err(store_error)?,
            scheme: Scheme::Http,
            shown: without_secrets(address),
            is_signed: url.query().is_some() || url.authority().contains('@'),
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

    /// A client of the same store that waits for a slow upload.
    ///
    /// # Errors
    /// If it cannot be built.
    pub fn writer(&self) -> Result<Arc<dyn ObjectStore>, ReadError> {
        match self.shown.strip_prefix("s3://").and_then(|rest| rest.split('/').next()) {
            Some(bucket) => clients::s3(bucket, true),
            None => Ok(Arc::clone(&self.store)),
        }
    }

    /// Whether each read costs a round trip.
    pub fn is_remote(&self) -> bool {
        self.scheme != Scheme::File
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
        let _turn = turn().await;
        traffic::REQUESTS.add(1);
        let reply = self.store.get_opts(&self.path, options).await?;
        let (meta, bytes) = (reply.meta.clone(), reply.bytes().await?);
        traffic::BYTES.add(bytes.len());
        Ok((meta, bytes))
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
                let message = without_secrets(&error.to_string());
                // A reply's body follows its status, and may quote the request.
                let status =
                    message.find("status code: ").filter(|_| self.is_signed).map(|at| at + "status code: 000".len());
                let summary = &message[..status.or_else(|| message.find('<')).unwrap_or(message.len())];
                ReadError::Store(summary.trim_end_matches([':', ' ', '\n']).into())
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

/// Text that differs between any two versions of a file.
pub(crate) fn identity(meta: &ObjectMeta) -> String {
    format!("{} {}", meta.size, meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string()))
}

fn store_error(error: impl fmt::Display) -> ReadError {
    ReadError::Store(error.to_string())
}
