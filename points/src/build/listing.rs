//! From the addresses that were given to the files that hold rows.

use futures::TryStreamExt;
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStoreExt};
use quadrat_engine::{Error, Result, refuse};
use quadrat_raster::ReadError;
use quadrat_raster::store::{Location, without_secrets};

use super::delimited;
use super::input::is_hidden;
use super::staging::Stage;
use crate::store::unreadable;

pub async fn files(addresses: &[String], stage: &Stage) -> Result<Vec<(Location, ObjectMeta)>> {
    let mut found = Vec::new();
    for address in addresses {
        found.extend(files_at(address, stage).await?);
    }
    // A local file's path is canonical, but a remote one's does not name its store.
    let identity = |(file, version): &&(Location, ObjectMeta)| {
        (file.is_remote().then(|| file.to_string()), version.location.clone())
    };
    if let Some((twice, _)) = found.iter().duplicates_by(identity).next() {
        refuse!("{twice} is given twice, and its rows would count twice");
    }
    Ok(found)
}

/// The file at an address, or all those under it.
async fn files_at(address: &str, stage: &Stage) -> Result<Vec<(Location, ObjectMeta)>> {
    let refused = |cause| match cause {
        ReadError::Missing | ReadError::Unsupported(_) => {
            Error::Request(format!("{}: {cause}", without_secrets(address)))
        }
        cause => unreadable(without_secrets(address), cause),
    };
    let location = Location::parse(address).map_err(refused)?;
    let (store, path) = location.object();
    if std::fs::metadata(address).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        refuse!("{address} is a pipe or a device, and an input is read more than once; save it to a file");
    }
    match store.head(path).await {
        _ if address.ends_with('/') => {}
        Ok(version) if version.size == 0 => return Ok(Vec::new()),
        Ok(version) => return Ok(vec![(location, version)]),
        Err(object_store::Error::NotFound { .. }) if !address.starts_with("http") || !location.is_remote() => {}
        Err(error) => return Err(refused(location.explain(&error))),
    }
    let listed: Vec<_> =
        store.list(Some(path)).try_collect().await.map_err(|error| refused(location.explain(&error)))?;
    if listed.is_empty() && !std::path::Path::new(address).is_dir() {
        return Err(refused(ReadError::Missing));
    }
    let name_of = |file: &ObjectMeta| {
        file.location.parts().skip(path.parts().count()).map(|part| part.as_ref().to_owned()).join("/")
    };
    let is_archive =
        ["meta.xml", delimited::OCCURRENCES].iter().all(|name| listed.iter().any(|file| name_of(file) == *name));
    let is_data = |file: &ObjectMeta| match name_of(file) {
        name if is_archive => name == delimited::OCCURRENCES,
        name => file.size > 0 && !is_hidden(&name) && !stage.replaces(file),
    };
    let files = listed.into_iter().filter(is_data).sorted_by(|a, b| a.location.cmp(&b.location));
    Ok(files.map(|file| (location.listed(&file), file)).collect())
}
