//! The routes of point maps.

mod bins;
mod gbif;
mod mvt;
mod raw;
mod reply;
mod source;
mod sql;
mod style;
mod tile_json;
mod tiles;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use quadrat_engine::{Result, refuse, text};
use quadrat_points::{Cache, Filter, Index, Sql};

use self::reply::Replies;
use self::source::Source;
use crate::Limits;
use crate::error::HttpError;
use crate::limits::Gate;

/// Point indexes, ready to be served.
pub struct Points {
    sources: Vec<Arc<Source>>,
    reply_bytes: u64,
    sql_bytes: usize,
}

impl Points {
    /// Opens indexes by name and address, and decodes as much of them as fits in `memory_bytes`.
    ///
    /// # Errors
    /// If a name is unfit for a URL or is used twice, or an index cannot be opened.
    pub async fn open(named: &[(String, String)], memory_bytes: u64, sql_bytes: usize) -> Result<Self> {
        let reply_bytes = memory_bytes / 8;
        let (cache, mut sources) = (Cache::new(memory_bytes - reply_bytes), Vec::<Arc<Source>>::new());
        for (name, address) in named {
            if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)) {
                refuse!("A name of points has only letters, digits, _ and -, unlike \"{name}\"");
            }
            if sources.iter().any(|source| source.name.eq_ignore_ascii_case(name)) {
                refuse!("Two sets of points are named {name}");
            }
            sources.push(Source::watching(name, Index::open(address, &cache).await?));
        }
        for source in &sources {
            source.index().load().await?;
        }
        Ok(Self { sources, reply_bytes, sql_bytes })
    }

    pub(crate) fn routes(self, limits: Limits) -> Router {
        let Limits { rows, memory_bytes, time, queries } = limits;
        let maps = Maps {
            sources: self.sources,
            sql: Arc::new(Sql::new(quadrat_points::Limits { rows, text_bytes: self.sql_bytes, memory_bytes })),
            replies: Replies::new(self.reply_bytes, time),
            queries: Gate::new(queries, 0, time),
        };
        let names = async |maps: Shared| Json(Vec::from_iter(maps.sources.iter().map(|source| source.name.clone())));
        Router::new()
            .route("/points", get(names))
            .route("/points/{name}", get(tile_json::describe))
            .route("/points/{name}/{z}/{x}/{file}", get(tiles::pixels))
            .route("/points/{name}/h3/{z}/{x}/{file}", get(tiles::cells))
            .route("/v2/map/occurrence/{service}/{z}/{x}/{file}", get(gbif::tile))
            .route("/v2/map/occurrence/{service}/capabilities.json", get(gbif::capabilities))
            .route("/sql", get(sql::select).post(sql::select))
            .with_state(Arc::new(maps))
    }
}

struct Maps {
    sources: Vec<Arc<Source>>,
    sql: Arc<Sql>,
    replies: Replies,
    /// Queries have turns of their own, so they never hold up a tile.
    queries: Gate,
}

type Shared = State<Arc<Maps>>;

impl Maps {
    async fn filter(&self, index: &Arc<Index>, pairs: Vec<(String, String)>) -> Result<Filter> {
        let (index, sql) = (Arc::clone(index), Arc::clone(&self.sql));
        reply::compute(Filter::is_simple(&pairs), move || Filter::new(&index, &pairs, &sql)).await
    }

    fn index(&self, name: &str) -> Result<Arc<Index>, HttpError> {
        self.sources.iter().find(|source| source.name == name).map(|source| source.index()).ok_or_else(|| {
            let nearest = text::suggestion(name, self.sources.iter().map(|source| &source.name));
            HttpError::not_found(format!("There are no points named {name}{nearest}"))
        })
    }
}
