//! The web page, whose source is in `page/`.

use axum::body::Bytes;
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use url::Url;

/// Where the page gets its libraries if they were not here to embed. It checks each against its hash.
const CDN: &str = "https://cdn.jsdelivr.net/npm/";
/// Each library's path and hash, on a line.
const LIBRARIES: &str = include_str!("../page/vendor/files.txt");
/// The libraries' paths and bytes: all of them, or none.
static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
static OWN: [(&str, &[u8]); 4] = [
    ("", include_bytes!("../page/index.html")),
    ("page.css", include_bytes!("../page/page.css")),
    ("page.min.js", include_bytes!("../page/page.min.js")),
    ("icon.svg", include_bytes!("../page/icon.svg")),
];

pub fn routes(basemap: Option<&Url>) -> Router {
    let libraries = if EMBEDDED.is_empty() { CDN } else { "vendor/" };
    let settings = json!({"libraries": libraries, "basemap": basemap.map(Url::as_str)});
    let mut routes = Router::new().route("/page.json", get(async || Json(settings)));
    // A library's path holds its version, so it never changes.
    let own = OWN.iter().map(|(path, bytes)| (format!("/{path}"), bytes, "no-cache"));
    let embedded =
        EMBEDDED.iter().map(|(path, bytes)| (format!("/vendor/{path}"), bytes, "max-age=31536000, immutable"));
    for (path, bytes, freshness) in own.chain(embedded) {
        let headers = [
            (header::CONTENT_TYPE, content_type(&path).to_owned()),
            (header::CACHE_CONTROL, freshness.to_owned()),
            (header::CONTENT_SECURITY_POLICY, policy(basemap.is_some())),
        ];
        routes = routes.route(&path, get(async || (headers, Bytes::from_static(bytes))));
    }
    routes
}

/// The page runs no script but its own and its libraries, and no site may frame it.
fn policy(has_basemap: bool) -> String {
    let libraries = LIBRARIES.lines().filter_map(|line| line.split(' ').next());
    let libraries = Vec::from_iter(libraries.map(|path| format!("{CDN}{path}"))).join(" ");
    // A style names the hosts of its own tiles, fonts and icons.
    let styles = if has_basemap { "*" } else { "" };
    format!(
        "default-src 'self' {libraries}; connect-src 'self' {libraries} {styles}; img-src 'self' data: blob: {styles}; \
         worker-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
