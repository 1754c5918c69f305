//! Where an index is built, and the swap that makes it the current one.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};

use object_store::ObjectMeta;
use quadrat_engine::batch::Folder;
use quadrat_engine::{Error, Result, refuse};
use tempfile::TempDir;

use crate::store::manifest::{self, Manifest};

/// Work happens inside the output folder: that disk has room, which the one for temporary files may not.
const WORK_FOLDER: &str = ".quadrat-building";
const BUILD_DIGITS: usize = 16;

/// A build in progress. Dropping it leaves nothing behind.
pub struct Staging {
    out: Folder,
    work: TempDir,
    /// The output folder, if it is local, and a lock on it.
    local: Option<(PathBuf, File)>,
    build: String,
}

/// What the steps of a build need to know of it.
pub struct Stage {
    pub folder: PathBuf,
    pub build: String,
    out: Folder,
}

/// What a table of an index holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Points,
    Overview(usize),
}

impl Stage {
    /// Builds have no name in common, so the last one stays whole until the manifest is replaced.
    pub fn file_name(&self, contents: Contents, number: usize) -> String {
        match contents {
            Contents::Points => format!("points-{}-{number:05}.parquet", self.build),
            // Other tools must not take these for more rows, whether they skip `_*` or look for `*.parquet`.
            Contents::Overview(overview) => format!("_overview-{}-{overview}-{number}", self.build),
        }
    }

    /// Whether this is a file of the index that is being replaced.
    pub fn replaces(&self, file: &ObjectMeta) -> bool {
        let name = file.location.filename().unwrap_or_default();
        build_of(name).is_some() && *self.out.location().join(name).object().1 == file.location
    }
}

fn build_of(file_name: &str) -> Option<&str> {
    let rest = file_name.strip_prefix("points-").or_else(|| file_name.strip_prefix("_overview-"))?;
    let (build, _) = rest.split_once('-')?;
    (build.len() == BUILD_DIGITS && build.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(build)
}

impl Staging {
    pub fn open(address: &str) -> Result<Self> {
        let out = Folder::open(address)?;
        let build = format!("{:0BUILD_DIGITS$x}", RandomState::new().hash_one(std::time::SystemTime::now()));
        let failed = |error: std::io::Error| Error::Request(format!("cannot write to {out}: {error}"));
        if out.location().is_remote() {
            return Ok(Self { work: tempfile::tempdir().map_err(failed)?, out, local: None, build });
        }
        let lock = File::open(address).map_err(failed)?;
        // Some network file systems have no locks.
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            refuse!("another index is being built in {out}");
        }
        // A run that was killed may have left one.
        let _ = fs::remove_dir_all(Path::new(address).join(WORK_FOLDER));
        let work = tempfile::Builder::new().prefix(WORK_FOLDER).rand_bytes(0).tempdir_in(address).map_err(failed)?;
        Ok(Self { out, work, local: Some((address.into(), lock)), build })
    }

    pub fn stage(&self) -> Stage {
        Stage { folder: self.work.path().into(), build: self.build.clone(), out: self.out.clone() }
    }

    /// Moves the files into place with the manifest last, and then removes those of other builds.
    pub async fn publish(self, manifest: &Manifest) -> Result<()> {
        let mut file = File::create(self.work.path().join(manifest::NAME))?;
        file.write_all(&serde_json::to_vec(manifest).map_err(std::io::Error::from)?)?;
        file.sync_all()?;
        let parts = manifest.rows.iter().chain(manifest.overviews.iter().flat_map(|overview| &overview.parts));
        for name in parts.map(|part| part.name.as_str()).chain([manifest::NAME]) {
            match &self.local {
                Some((folder, _)) => fs::rename(self.work.path().join(name), folder.join(name))?,
                None => self.out.upload(name, File::open(self.work.path().join(name))?).await?,
            }
        }
        let (store, path) = self.out.location().object();
        let listed = store.list_with_delimiter(Some(path)).await;
        let listed =
            listed.map_err(|error| crate::store::unreadable(&self.out, self.out.location().explain(&error)))?;
        for name in listed.objects.iter().filter_map(|file| file.location.filename()) {
            if build_of(name).is_some_and(|build| build != self.build) {
                self.out.remove(name).await?;
            }
        }
        Ok(())
    }
}
