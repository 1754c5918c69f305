//! Replies that depend only on an index's build and the URL, and so can be tagged and kept.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use quadrat_engine::Result;
use quadrat_points::Index;
use quadrat_raster::cpu;
use sha2::{Digest, Sha256};

use super::raw::RawTile;
use crate::error::HttpError;
use crate::limits::{Gate, MAX_WAITING_TILES};
use crate::request::{lists, wants_fresh};

pub const JSON: &str = "application/json";
pub const PNG: &str = "image/png";
pub const MVT: &str = "application/x-protobuf";

/// What an entry costs beside its body.
const ENTRY_BYTES: usize = 256;

#[derive(Clone)]
pub enum Reply {
    /// A content type and a body. With no bytes, the status is 204.
    Whole(&'static str, Bytes),
    Raw(Arc<RawTile>),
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
    /// Tiles are made a few at a time, which bounds their memory.
    gate: Gate,
}

impl Replies {
    pub fn new(bytes: u64, time: Duration) -> Self {
        let weigh = |_: &u128, reply: &Reply| u32::try_from(reply.memory_bytes() + ENTRY_BYTES).unwrap_or(u32::MAX);
        let cache = moka::future::Cache::builder().weigher(weigh).max_capacity(bytes).build();
        Self { cache, gate: Gate::new(4 * cpu::threads(), MAX_WAITING_TILES, time) }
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
        if lists(headers, header::IF_NONE_MATCH, &tag) {
            return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
        }
        let make = self.gate.run(async { Ok(make.await?) });
        let reply = if wants_fresh(headers) {
            make.await?
        } else {
            let reply = self.cache.try_get_with(key, make).await.map_err(Arc::unwrap_or_clone)?;
            // Left to itself, the cache evicts only after some dozens of entries, and these may be megabytes each.
            self.cache.run_pending_tasks().await;
            reply
        };
        // This matches any reply, but not an error.
        if lists(headers, header::IF_NONE_MATCH, "*") {
            return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
        }
        Ok((caching, reply).into_response())
    }
}
