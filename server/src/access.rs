//! Keeps other web sites out. A browser sends requests for any page that is open in it, to loopback too.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::Url;

use crate::error::HttpError;

/// A web site, such as `https://example.org`, or `*` for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(HeaderValue);

impl Origin {
    const ANY: Self = Self(HeaderValue::from_static("*"));

    fn of(url: &Url) -> Option<Self> {
        let origin = Some(url.origin()).filter(url::Origin::is_tuple)?;
        origin.ascii_serialization().parse().ok().map(Self)
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Self::ANY);
        }
        let url = Url::parse(text).ok().filter(|url| url.path() == "/" && !text.contains('*'));
        url.as_ref().and_then(Self::of).ok_or("give a scheme and a host, as in https://example.org, or * for any site")
    }
}

struct Access {
    origins: Vec<Origin>,
    is_loopback: bool,
}

/// Opens `routes` to the page that they serve, to programs that are not browsers, and to `origins`.
pub fn restrict(mut routes: Router, origins: Vec<Origin>, is_loopback: bool) -> Router {
    if !origins.is_empty() {
        let listed = || AllowOrigin::list(origins.iter().map(|origin| origin.0.clone()));
        let cors = CorsLayer::new()
            .allow_origin(if origins.contains(&Origin::ANY) { AllowOrigin::any() } else { listed() })
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([header::ETAG])
            .max_age(Duration::from_secs(600));
        routes = routes.layer(cors);
    }
    routes.layer(from_fn_with_state(Arc::new(Access { origins, is_loopback }), guard))
}

async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.objection(&request) {
        Some(reason) => HttpError::new(StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if access.origins.is_empty() {
        headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    }
    response
}

impl Access {
    fn objection(&self, request: &Request) -> Option<&'static str> {
        let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        // HTTP/2 has the host in the URI.
        let host = request.uri().authority().map(Authority::as_str).or(text("host"));
        // Any site can point a name of its own at 127.0.0.1, and would then be of the same origin.
        if self.is_loopback && !host.is_none_or(is_loopback_name) {
            return Some("This server answers only to localhost; see --host");
        }
        // Without CORS a site cannot read a reply, but it could still start work and time it.
        let is_foreign = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => !request.method().is_safe() && origin.split_once("://").map(|url| url.1) != host,
            (None, None) => false,
        };
        let is_link = request.uri().path() == "/" && text("sec-fetch-dest") == Some("document");
        // The request for an <img> has a referrer and no origin.
        let sender = || Origin::of(&text("origin").or(text("referer"))?.parse().ok()?);
        let is_allowed =
            || self.origins.contains(&Origin::ANY) || sender().is_some_and(|it| self.origins.contains(&it));
        (is_foreign && !is_link && !is_allowed())
            .then_some("Other web sites may not use this server; see --allow-origin")
    }
}

fn is_loopback_name(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_loopback)
}

/// The scheme and host by which a request reached this server, for the URLs in a TileJSON.
pub fn own_origin(uri: &Uri, headers: &HeaderMap) -> String {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    format!("{scheme}://{}", uri.authority().map(Authority::as_str).or(text("host")).unwrap_or("localhost"))
}
