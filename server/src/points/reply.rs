//! Replies that depend only on an index's build and the URL, and so can be tagged and kept.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use quadrat_engine::Result;
use quadrat_points::Index;
use sha2::{Digest, Sha256};

use crate::error::HttpError;
use crate::limits::Gate;

pub const JSON: &str = "application/json";
pub const PNG: &str = "image/png";
pub const MVT: &str = "application/x-protobuf";

/// What an entry costs beside its body.
const ENTRY_BYTES: usize = 256;

#[derive(Clone)]
pub struct Reply {
    content_type: &'static str,
    /// With none, the status is 204.
    body: Bytes,
}

impl Reply {
    pub fn new(content_type: &'static str, mut body: Vec<u8>) -> Self {
        // The cache weighs a body by its length.
        body.shrink_to_fit();
        Self { content_type, body: body.into() }
    }
}

pub struct Replies {
    cache: moka::future::Cache<u128, Reply>,
    gate: Gate,
}

impl Replies {
    pub fn new(bytes: u64, gate: Gate) -> Self {
        let weigh = |_: &u128, reply: &Reply| u32::try_from(reply.body.len() + ENTRY_BYTES).unwrap_or(u32::MAX);
        Self { cache: moka::future::Cache::builder().weigher(weigh).max_capacity(bytes).build(), gate }
    }

    /// Answers from the client's copy, from the cache, or else by `make`. Equal requests share one making.
    pub async fn answer(
        &self,
        index: &Index,
        url: impl ToString,
        headers: &HeaderMap,
        make: impl Future<Output = Result<Reply>> + Send + 'static,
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
        let make = self.gate.run(async { Ok(make.await?) });
        let reply = if lists(header::CACHE_CONTROL, "no-cache") {
            make.await?
        } else {
            let reply = self.cache.try_get_with(key, make).await.map_err(|error| HttpError::clone(&error))?;
            // Left to itself, the cache evicts only after some dozens of entries, and these may be megabytes each.
            self.cache.run_pending_tasks().await;
            reply
        };
        let status = match &reply.body {
            _ if lists(header::IF_NONE_MATCH, "*") => return Ok((StatusCode::NOT_MODIFIED, caching).into_response()),
            body if body.is_empty() => StatusCode::NO_CONTENT,
            _ => StatusCode::OK,
        };
        Ok((status, caching, [(header::CONTENT_TYPE, reply.content_type)], reply.body).into_response())
    }
}
