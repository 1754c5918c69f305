//! Rows in the order of the curve, over several files.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::cpu;
use quadrat_raster::store::Location;

use super::manifest::{Part, Roles};
use super::object::version_of;
use super::{Cache, Chunk, File, Object, Piece, unreadable};

#[derive(Debug)]
pub struct Table {
    pub files: Vec<File>,
    groups: Vec<RowGroup>,
    cache: Cache,
}

#[derive(Debug)]
struct RowGroup {
    file: usize,
    number_in_file: usize,
    /// The first and last Morton code.
    bounds: [u64; 2],
}

impl Table {
    pub(super) async fn open(folder: &Location, parts: &[Part], roles: &Roles, cache: &Cache) -> Result<Arc<Self>> {
        let open = |location: Location| async move {
            let version = version_of(&location).await.map_err(|cause| unreadable(&location, cause))?;
            Result::<_>::Ok(File::new(Object::open(location, version).await?, roles.clone(), cache.clone()))
        };
        let opening = parts.iter().map(|part| open(folder.join(&part.name))).collect_vec();
        let files = futures::stream::iter(opening).buffered(32).try_collect().await?;
        let mut groups = Vec::new();
        for (file, part) in parts.iter().enumerate() {
            let numbered = part.chunks.iter().enumerate();
            groups.extend(numbered.map(|(number_in_file, &bounds)| RowGroup { file, number_in_file, bounds }));
        }
        Ok(Arc::new(Self { files, groups, cache: cache.clone() }))
    }

    pub fn is_remote(&self) -> bool {
        self.files.first().is_some_and(|file| file.object.location.is_remote())
    }

    /// The numbers of the chunks that may have rows in a run of the curve.
    pub fn chunks_under(&self, run: &RangeInclusive<u64>) -> Range<usize> {
        let start = self.groups.partition_point(|group| group.bounds[1] < *run.start());
        start..self.groups.partition_point(|group| group.bounds[0] <= *run.end())
    }

    pub fn chunk(&self, number: usize) -> Chunk<'_> {
        let group = &self.groups[number];
        Chunk::new(&self.files[group.file], group.number_in_file, group.bounds)
    }

    /// Decodes pieces of every chunk, in tasks that are short enough for tiles to be made in between.
    pub(super) async fn load(self: &Arc<Self>, pieces: Vec<Piece>) -> Result<()> {
        let (numbers, shared) = (0..self.groups.len(), Arc::new((Arc::clone(self), pieces)));
        let start = move |number| {
            let shared = Arc::clone(&shared);
            cpu::spawn(move || shared.0.chunk(number).load(&shared.1))
        };
        futures::stream::iter(numbers).map(start).buffer_unordered(2 * cpu::threads()).try_collect().await
    }
}

impl Drop for Table {
    /// A replaced index must not keep its successor out of the cache.
    fn drop(&mut self) {
        self.cache.forget(&self.files.iter().map(|file| file.id).collect());
    }
}
