//! Replies that depend only on an index's build and the URL, and so can be tagged and kept.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use quadrat_engine::Result;
use quadrat_points::Index;
use quadrat_raster::cpu;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::raw::RawTile;
use crate::error::HttpError;

pub const JSON: &str = "application/json";
pub const PNG: &str = "image/png";
pub const MVT: &str = "application/x-protobuf";

/// What an entry costs beside its body.
const ENTRY_BYTES: usize = 256;

/// This many tiles may wait their turn. A browser asks for a few dozen at once.
const MAX_WAITING: usize = 1024;

#[derive(Clone)]
pub enum Reply {
    /// A content type and a body. With no bytes, the status is 204.
    Whole(&'static str, Bytes),
    Raw(RawTile),
}

impl Reply {
    pub fn new(content_type: &'static str, mut body: Vec<u8>) -> Self {
        // The cache weighs a body by its length.
        body.shrink_to_fit();
        Self::Whole(content_type, body.into())
    }

    fn memory_bytes(&self) -> usize {
        match self {
            Self::Whole(_, body) => body.len(),
            Self::Raw(tile) => tile.memory_bytes(),
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self {
            Self::Whole(content_type, body) => {
                let status = if body.is_empty() { StatusCode::NO_CONTENT } else { StatusCode::OK };
                (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
            }
            Self::Raw(tile) => {
                let length = [(header::CONTENT_LENGTH, tile.body_bytes())];
                (length, [(header::CONTENT_TYPE, "application/octet-stream")], tile.into_body()).into_response()
            }
        }
    }
}

/// Does `work` on a worker, unless it is so little that waking one would take longer.
pub async fn compute<T: Send + 'static>(is_little: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if is_little { work() } else { cpu::spawn(work).await }
}

pub struct Replies {
    cache: moka::future::Cache<u128, Reply>,
    admitted: Semaphore,
    /// Tiles are made a few at a time, which bounds their memory.
    turns: Semaphore,
    time: Duration,
}

impl Replies {
    pub fn new(bytes: u64, time: Duration) -> Self {
        let weigh = |_: &u128, reply: &Reply| u32::try_from(reply.memory_bytes() + ENTRY_BYTES).unwrap_or(u32::MAX);
        let (cache, turns) =
            (moka::future::Cache::builder().weigher(weigh).max_capacity(bytes).build(), 4 * cpu::threads());
        Self { cache, admitted: Semaphore::new(turns + MAX_WAITING), turns: Semaphore::new(turns), time }
    }

    /// Unlike a query, a tile needs no thread of its own: its work is in short tasks, which stop when it is dropped.
    async fn in_turn(&self, make: impl Future<Output = Result<Reply>>) -> Result<Reply, HttpError> {
        let busy = |_| HttpError::new(StatusCode::TOO_MANY_REQUESTS, "Too many tiles are waiting; try again");
        let _place = self.admitted.try_acquire().map_err(busy)?;
        let made = tokio::time::timeout(self.time, async {
            let _turn = self.turns.acquire().await;
            make.await
        });
        let late = |_| format!("The tile took over the limit of {} seconds", self.time.as_secs_f64());
        Ok(made.await.map_err(late).map_err(|message| HttpError::new(StatusCode::GATEWAY_TIMEOUT, message))??)
    }

    /// Answers from the client's copy, from the cache, or else by `make`. Equal requests share one making.
    pub async fn answer(
        &self,
        index: &Index,
        url: impl ToString,
        headers: &HeaderMap,
        make: impl Future<Output = Result<Reply>>,
    ) -> Result<Response, HttpError> {
        let digest = Sha256::digest([env!("CARGO_PKG_VERSION"), index.build(), &url.to_string()].join("\n"));
        let key = digest.iter().fold(0, |key, &byte| key << 8 | u128::from(byte));
        // The tag is weak because compression changes the bytes.
        let tag = format!("\"{key:032x}\"");
        let caching = [(header::ETAG, format!("W/{tag}")), (header::CACHE_CONTROL, "public, max-age=600".into())];
        let lists = |name: HeaderName, item: &str| {
            let items =
                headers.get_all(name).into_iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
            items.map(|own| own.trim().trim_start_matches("W/")).any(|own| own.eq_ignore_ascii_case(item))
        };
        if lists(header::IF_NONE_MATCH, &tag) {
            return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
        }
        let make = self.in_turn(make);
        let reply = if lists(header::CACHE_CONTROL, "no-cache") {
            make.await?
        } else {
            let reply = self.cache.try_get_with(key, make).await.map_err(|error| HttpError::clone(&error))?;
            // Left to itself, the cache evicts only after some dozens of entries, and these may be megabytes each.
            self.cache.run_pending_tasks().await;
            reply
        };
        Ok(if lists(header::IF_NONE_MATCH, "*") {
            (StatusCode::NOT_MODIFIED, caching).into_response()
        } else {
            (caching, reply).into_response()
        })
    }
}
