//! `POST /query`: the Lambda's event for one geometry, over the server's own layers.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::TryStreamExt;
use quadrat_engine::invoke::{self, Status};
use quadrat_engine::output::Format;
use quadrat_engine::{Catalog, Error, Options};
use serde_json::json;

use crate::Limits;
use crate::error::HttpError;
use crate::limits::{Gate, ReplyBuffer};

/// Room for a zone of a million vertices at full precision.
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Most queries take milliseconds, so a burst of them is better queued than refused.
const MAX_WAITING: usize = 64;

struct Queries {
    catalog: Arc<Catalog>,
    limits: Limits,
    gate: Gate,
}

pub fn routes(catalog: &Arc<Catalog>, limits: Limits) -> Router {
    let gate = Gate::new(limits.queries, MAX_WAITING, limits.time);
    Router::new().route("/query", post(query)).with_state(Arc::new(Queries {
        catalog: Arc::clone(catalog),
        limits,
        gate,
    }))
}

async fn query(State(queries): State<Arc<Queries>>, headers: HeaderMap, body: Body) -> Response {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let reply = match text(header::CONTENT_LENGTH).parse() {
        Ok(length) if MAX_REQUEST_BYTES < length => Err(too_large()),
        // The body is read in its turn, so that a request that waits holds no memory.
        _ => {
            queries
                .gate
                .run_detached(Arc::clone(&queries).answer(body, text(header::ACCEPT).starts_with("text/csv")))
                .await
        }
    };
    // The contract's document, with the `error` of every other route beside it.
    reply.unwrap_or_else(|error| {
        let status = if error.status.is_client_error() { Status::Failed } else { Status::Error };
        error.reply_with(json!({"status": status.word(), "message": error.message, "error": error.message}))
    })
}

impl Queries {
    async fn answer(self: Arc<Self>, body: Body, wants_file: bool) -> Result<Response, HttpError> {
        let options = Options { memory_bytes: Some(self.limits.memory_bytes), ..Options::default() };
        let (query, delivery) = invoke::plan_over(&read(body).await?, &self.catalog, options).await?;
        let (answer, mut out) = (query.execute()?.at_most(self.limits.rows), ReplyBuffer::default());
        let (kind, body) = if wants_file {
            Format::Csv.write(answer, &mut out).await?;
            ("text/csv; charset=utf-8", out.0)
        } else if delivery.is_csv {
            delivery.write_data(answer, &mut out).await?;
            ("application/json", delivery.reply(&out.0).document.into())
        } else {
            Format::Json.write(answer, &mut out).await?;
            ("application/json", out.0)
        };
        Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")], body).into_response())
    }
}

async fn read(body: Body) -> Result<Vec<u8>, HttpError> {
    let (mut chunks, mut event) = (body.into_data_stream(), Vec::new());
    let cut_short = |_| Error::Request("The request was cut short".into());
    while let Some(chunk) = chunks.try_next().await.map_err(cut_short)? {
        if event.len() + chunk.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        event.extend_from_slice(&chunk);
    }
    Ok(event)
}

fn too_large() -> HttpError {
    let message = format!("The request is over the limit of {} MiB", MAX_REQUEST_BYTES >> 20);
    HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
