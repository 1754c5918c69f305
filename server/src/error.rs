//! The reply to a request that failed.

use std::panic::AssertUnwindSafe;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use quadrat_engine::Error;
use serde_json::{Value, json};

/// A status, and the message that is sent as `{"error": message}`.
#[derive(Clone, Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The reply, with a body of another shape.
    pub fn reply_with(&self, body: Value) -> Response {
        if self.status.is_server_error() {
            tracing::warn!("{}", self.message);
        }
        let mut response = (self.status, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let is_callers = match &error {
            Error::Output(error) => error.kind() == std::io::ErrorKind::FileTooLarge,
            error => matches!(error, Error::Request(_)),
        };
        Self::new(
            if is_callers { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR },
            error.to_string(),
        )
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.reply_with(json!({"error": self.message}))
    }
}

/// Turns a bug in one request into a 500, in place of a dropped connection.
pub async fn catch_panic(request: Request, next: Next) -> Response {
    let broken = |_| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "Quadrat has a bug; its log says where");
    AssertUnwindSafe(next.run(request)).catch_unwind().await.map_err(broken).into_response()
}
