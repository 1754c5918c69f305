//! Finds out which files exist, as far as a store can tell.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::{Location, Scheme};
use crate::ReadError;

impl Location {
    /// Whether a file is known to be here. A store that refuses to say, as S3 may, is taken to have none.
    pub(crate) async fn exists(&self) -> Result<bool, ReadError> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        if !self.is_remote() {
            return Ok(std::path::Path::new(&self.shown).exists());
        }
        match self.store.head(&self.path).await {
            Ok(_) => Ok(true),
            Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. }) => Ok(false),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// The paths of the first `most` files under this folder, or `None` if the store cannot be listed.
    pub(crate) async fn first_files(&self, most: usize) -> Result<Option<Vec<String>>, ReadError> {
        let files = || self.store.list(Some(&self.path)).take(most).map_ok(|file| String::from(file.location));
        match self.scheme {
            Scheme::Http => Ok(None),
            Scheme::File if !std::path::Path::new(&self.shown).is_dir() => Err(ReadError::Missing),
            Scheme::File => Ok(Some(files().filter_map(async |file| file.ok()).collect().await)),
            Scheme::S3 => match files().try_collect::<Vec<_>>().await.map_err(|error| self.explain(&error))? {
                none if none.is_empty() => Err(ReadError::Missing),
                files => Ok(Some(files)),
            },
        }
    }

    /// The names of the files and folders in this folder, or `None` if the store cannot tell.
    pub(crate) async fn names(&self) -> Result<Option<HashSet<String>>, ReadError> {
        if self.scheme == Scheme::Http {
            return Ok(None);
        }
        let listing = self.store.list_with_delimiter(Some(&self.path)).await.map_err(|error| self.explain(&error))?;
        let paths = listing.objects.iter().map(|object| &object.location).chain(&listing.common_prefixes);
        Ok(Some(paths.filter_map(|path| path.filename().map(String::from)).collect()))
    }
}
