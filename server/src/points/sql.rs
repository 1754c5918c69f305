//! `/sql`.

use axum::body::{Body, to_bytes};
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use quadrat_engine::text;
use quadrat_points::Format;

use super::Shared;
use super::reply::JSON;
use crate::error::HttpError;
use crate::request::Parameters;

const FORMATS: [(&str, (Format, &str)); 3] = [
    ("json", (Format::Json, JSON)),
    ("csv", (Format::Csv, "text/csv; charset=utf-8")),
    ("arrow", (Format::Arrow, "application/vnd.apache.arrow.stream")),
];

pub async fn select(maps: Shared, uri: Uri, body: Body) -> Result<Response, HttpError> {
    let (mut parameters, limit) = (Parameters::of(&uri), maps.sql.limits().text_bytes);
    let (format, content_type) = parameters.take_choice("format", &FORMATS)?.unwrap_or(FORMATS[0].1);
    let too_long = |_| HttpError::bad_request(format!("The SQL is over the limit of {}", ByteSize(limit as u64)));
    let body = to_bytes(body, limit).await.map_err(too_long)?;
    let text = match (parameters.take("q")?, body.is_empty()) {
        (Some(text), true) => text,
        (None, false) => text::decode(&body)?.into_owned(),
        _ => return Err(HttpError::bad_request("Give one query: as ?q=, or as the body of a POST")),
    };
    if let Some((name, _)) = parameters.0.first() {
        return Err(HttpError::bad_request(format!("/sql takes q and format, not {name}; filter with WHERE")));
    }
    let tables = maps.sources.iter().map(|source| (source.name.clone(), source.index())).collect();
    let query = maps.sql.clone().select(text, tables, format);
    let result = maps.queries.run_detached(async { Ok(query.await?) }).await?;
    // A query may call now() or random().
    Ok(([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")], result).into_response())
}
