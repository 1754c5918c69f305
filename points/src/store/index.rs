//! An open index.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use object_store::ObjectMeta;
use quadrat_engine::{Error, Result, refuse};
use quadrat_raster::store::{Location, without_secrets};
use quadrat_raster::{ReadError, cpu};
use serde::Deserialize;

use super::manifest::{self, CELL, FORMAT, Manifest, OFF_MAP};
use super::object::version_of;
use super::{Cache, Column, File, Piece, Table, unreadable};
use crate::geometry::Bins;
use crate::rows::Basic;
use crate::{Filter, Summary};

/// About what a row's basic columns and coarse bins take in memory.
const BASIC_ROW_BYTES: u64 = 42;
/// Loading ahead starts on no further column to filter by after this long.
const LOAD_TIME: Duration = Duration::from_secs(10);

/// Points sorted by [`build`](crate::build), in a folder or a store.
#[derive(Debug)]
pub struct Index {
    folder: Location,
    version: ObjectMeta,
    cache: Cache,
    build: String,
    columns: Vec<Column>,
    row_count: u64,
    pub(crate) schema: SchemaRef,
    pub(crate) summary: Summary,
    pub(crate) rows: Arc<Table>,
    overviews: Vec<(Bins, Arc<Table>)>,
}

impl Index {
    /// Opens the index at a path or URL, and reads none of its rows.
    ///
    /// # Errors
    /// If there is none, a newer release wrote it, or its files cannot be read.
    pub async fn open(address: &str, cache: &Cache) -> Result<Self> {
        let refused = |cause| match cause {
            ReadError::Missing => {
                Error::Request(format!("{} is not an index; make one with `quadrat index`", without_secrets(address)))
            }
            cause => unreadable(without_secrets(address), cause),
        };
        let folder = Location::parse(address).map_err(refused)?;
        if std::path::Path::new(address).is_file() {
            return Err(refused(ReadError::Missing));
        }
        let version = version_of(&folder.join(manifest::NAME)).await.map_err(refused)?;
        Self::read(folder, version, cache.clone()).await
    }

    /// The index that has since been built in this one's place, if any has.
    ///
    /// # Errors
    /// If that one cannot be opened.
    pub async fn successor(&self) -> Result<Option<Self>> {
        let version = version_of(&self.folder.join(manifest::NAME)).await;
        match version.map_err(|cause| unreadable(&self.folder, cause))? {
            version if version == self.version => Ok(None),
            version => Self::read(self.folder.clone(), version, self.cache.clone()).await.map(Some),
        }
    }

    async fn read(folder: Location, version: ObjectMeta, cache: Cache) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let file = folder.join(manifest::NAME);
        let text = file.read().await.map_err(|cause| unreadable(&file, cause))?;
        let Versioned { format } = serde_json::from_slice(&text).map_err(|cause| unreadable(&file, cause))?;
        if format > FORMAT {
            refuse!("{folder} has index format {format}, and this release reads up to {FORMAT}; upgrade Quadrat");
        }
        let Manifest { build, roles, columns, summary, rows: parts, overviews: stored, .. } =
            serde_json::from_slice(&text).map_err(|cause| unreadable(&file, cause))?;
        let rows = Table::open(&folder, &parts, &roles, &cache).await?;
        let mut overviews = Vec::new();
        for overview in stored {
            overviews.push((overview.bins, Table::open(&folder, &overview.parts, &overview.roles, &cache).await?));
        }
        let table = Arc::clone(&rows);
        let footer = cpu::spawn(move || table.files.first().map(File::footer)).await;
        let footer = footer.ok_or_else(|| unreadable(&file, "it names no file"))??;
        let shown = footer.schema().fields().iter().filter(|field| ![CELL, OFF_MAP].contains(&field.name().as_str()));
        let (schema, row_count) =
            (Arc::new(Schema::new(shown.cloned().collect_vec())), parts.iter().map(|part| part.rows).sum());
        Ok(Self { folder, version, cache, build, columns, row_count, schema, summary, rows, overviews })
    }

    /// Text that differs between any two builds.
    pub fn build(&self) -> &str {
        &self.build
    }

    /// When it was built, as in RFC 3339.
    pub fn built_at(&self) -> String {
        self.version.last_modified.format("%FT%TZ").to_string()
    }

    /// The input's columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Whether it is in an object store.
    pub fn is_remote(&self) -> bool {
        self.folder.is_remote()
    }

    /// Decodes a local index ahead of the first request, as far as the cache has room, the smallest columns first.
    ///
    /// # Errors
    /// If a file cannot be read.
    pub async fn load(&self) -> Result<()> {
        if self.is_remote() || self.row_count * BASIC_ROW_BYTES > self.cache.room() {
            return Ok(());
        }
        for table in self.overviews.iter().map(|(_, table)| table).chain([&self.rows]) {
            let serves = |bins: &Bins| Arc::ptr_eq(table, &self.rows) || Arc::ptr_eq(table, self.overview(*bins));
            let mut pieces = Piece::basics(&Basic::ALL);
            pieces.extend(Bins::usual().filter(serves).map(Piece::Binning));
            table.load(pieces).await?;
        }
        let start = Instant::now();
        for (name, stored_row_bytes) in self.filter_columns()? {
            let bytes = (self.row_count as f64 * (2.0 + 2.0 * stored_row_bytes)) as u64;
            if bytes > self.cache.room() || start.elapsed() > LOAD_TIME {
                break;
            }
            self.rows.load(vec![Piece::Coded(name.into())]).await?;
        }
        // Nothing depends on it, and it fails where a column is named like a setting.
        let _ = self.warm_up().await;
        Ok(())
    }

    /// The columns that repeat their values, as those that people filter by do, with their stored bytes a row.
    fn filter_columns(&self) -> Result<Vec<(&str, f64)>> {
        const MAX_BYTES_A_ROW: f64 = 4.0;
        let footer = self.rows.files[0].footer()?;
        let stored = footer.metadata().row_groups().iter().flat_map(|group| group.columns());
        let bytes = stored.map(|column| (&column.column_path().parts()[0], column.uncompressed_size()));
        let (bytes, rows) = (bytes.into_grouping_map().sum(), footer.metadata().file_metadata().num_rows() as f64);
        let sizes =
            self.columns.iter().filter_map(|column| Some((&*column.name, *bytes.get(&column.name)? as f64 / rows)));
        Ok(sizes.filter(|(_, size)| *size <= MAX_BYTES_A_ROW).sorted_by(|a, b| a.1.total_cmp(&b.1)).collect())
    }

    /// The smallest table that gives the index's totals in these bins.
    pub(crate) fn table_for(&self, bins: Bins, filter: &Filter) -> &Arc<Table> {
        if filter.keeps_all() { self.overview(bins) } else { &self.rows }
    }

    fn overview(&self, bins: Bins) -> &Arc<Table> {
        self.overviews.iter().find(|(own, _)| own.make_up(bins)).map_or(&self.rows, |(_, table)| table)
    }
}
