//! HTTP routes for point maps and Raster SQL, and the web page.
//!
//! A [`Site`] says what is served, and a [`Server`] listens and serves it.

mod access;
mod error;
mod limits;
mod page;
mod png;
mod points;
mod rasters;
mod request;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use quadrat_engine::{Catalog, Error, Result};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use access::Origin;
use error::HttpError;
pub use limits::Limits;
pub use points::Points;
pub use url::Url;

/// How long the requests in flight may take once the server is told to stop.
const GRACE: Duration = Duration::from_secs(5);

/// Loopback has no round trip to fill. Through a buffer that stays in the processor's cache, a reply of megabytes takes
/// half as long as through the one that the system would grow.
const LOOPBACK_BUFFER_BYTES: u32 = 128 << 10;

/// What a server offers, and to whom.
pub struct Site {
    /// The raster layers. No request can add to them.
    pub catalog: Arc<Catalog>,
    /// The point indexes.
    pub points: Points,
    /// What a query may take.
    pub limits: Limits,
    /// A MapLibre style for the page, in place of its country outlines.
    pub basemap: Option<Url>,
    /// The other web sites that may read replies.
    pub allowed_origins: Vec<Origin>,
}

impl Site {
    fn routes(self) -> Router {
        Router::new()
            .route("/health", get(async || Json(json!({"status": "ok"}))))
            .merge(self.points.routes(self.limits))
            .merge(page::routes(self.basemap.as_ref()))
            .merge(rasters::routes(&self.catalog, self.limits))
    }
}

/// A bound port.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Takes a port, or any free one if it is 0.
    ///
    /// # Errors
    /// [`Error::Request`] if the port is taken, or the host is not this machine.
    pub async fn bind(host: &str, port: u16) -> Result<Self> {
        let refused = |error| Error::Request(format!("cannot listen on {host} port {port}: {error}"));
        let listener = TcpListener::bind((host, port)).await.map_err(refused)?;
        Ok(Self { address: listener.local_addr().map_err(refused)?, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is ready, and then gives the requests in flight five seconds to end.
    ///
    /// # Errors
    /// If the listener fails.
    pub async fn serve(self, site: Site, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let origins = site.allowed_origins.clone();
        let unknown = async |uri: Uri| HttpError::not_found(format!("There is nothing at {}", uri.path()));
        let routes = site
            .routes()
            .fallback(unknown)
            .method_not_allowed_fallback(async || HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "Wrong HTTP method"))
            .layer(axum::middleware::from_fn(error::catch_panic))
            // Replies are made for each request, so a slower level would cost more time than its bytes save.
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest));
        let routes = access::restrict(routes, origins, self.address.ip().to_canonical().is_loopback());
        let (listener, stop) = (self.listener.tap_io(|stream| _ = tune(stream)), stop.shared());
        let serving = axum::serve(listener, routes).with_graceful_shutdown(stop.clone());
        // As a task, it accepts on a thread that also answers, so a new connection wakes no other.
        let serving = SpawnedTask::spawn(serving.into_future());
        tokio::select! {
            ended = serving => {
                ended.map_err(std::io::Error::from).flatten().map_err(|error| Error::Other(error.to_string()))
            }
            () = stop.then(|()| tokio::time::sleep(GRACE)) => Ok(()),
        }
    }
}

/// Makes a connection quicker. It works as well if this fails.
fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    if stream.peer_addr()?.ip().to_canonical().is_loopback() {
        let socket = TcpSocket::from_std_stream(stream.as_fd().try_clone_to_owned()?.into());
        socket.set_send_buffer_size(LOOPBACK_BUFFER_BYTES)?;
    }
    Ok(())
}
