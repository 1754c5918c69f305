//! `GET /layers`, and each layer as TileJSON and as PNG tiles in Web Mercator.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use moka::future::Cache;
use quadrat_engine::catalog::Description;
use quadrat_engine::preview::{Bounds, Preview};
use quadrat_engine::{Catalog, Result, refuse, text};
use quadrat_points::{Grid, MAX_ZOOM, Tile};
use quadrat_raster::cpu;
use serde_json::{Value, json};

use super::legend::{self, Legend};
use crate::error::HttpError;
use crate::limits::{Gate, MAX_WAITING_TILES};
use crate::request::{self, Get, Parameters};
use crate::{Limits, png};

const SIDE_PX: usize = 256;
const EQUATOR_M: f64 = 40_075_016.7;
const CACHE_BYTES: u64 = 64 << 20;
/// A file that is replaced shows on the map after twice this at most: once here, and once in the browser.
const FRESH_SECONDS: u64 = 300;

struct Layers {
    catalog: Arc<Catalog>,
    gate: Gate,
    /// Each is surveyed once, so that its colours stay the same from tile to tile.
    surveyed: Cache<String, Arc<Layer>>,
    /// By their place, ramp and layer, each with its stride.
    tiles: Cache<String, (Bytes, usize)>,
}

struct Layer {
    preview: Preview,
    focus: Bounds,
    legend: Legend,
}

pub fn routes(catalog: &Arc<Catalog>, limits: Limits) -> Router {
    let weigher = |key: &String, (file, _): &(Bytes, _)| (key.len() + file.len()) as u32;
    let tiles = Cache::builder().max_capacity(CACHE_BYTES).weigher(weigher);
    let layers = Layers {
        catalog: Arc::clone(catalog),
        // More than the workers, since a remote tile mostly waits.
        gate: Gate::new(2 * cpu::threads(), MAX_WAITING_TILES, limits.time),
        surveyed: Cache::builder().build(),
        tiles: tiles.time_to_live(Duration::from_secs(FRESH_SECONDS)).build(),
    };
    Router::new()
        .route("/layers", get(list))
        .route("/layers/{file}", get(tile_json))
        .route("/layers/{name}/{z}/{x}/{file}", get(tile))
        .with_state(Arc::new(layers))
}

/// Where the files are is the server's own business, and is left out.
async fn list(State(layers): State<Arc<Layers>>) -> Json<Value> {
    let describe = |Description { name, values, grid, nodata, .. }| match layers.catalog.scale(&name) {
        Ok(Some(scale)) => {
            json!({"name": name, "kind": legend::kind(&scale), "values": values, "grid": grid, "nodata": nodata})
        }
        _ => json!({"name": name, "error": values}),
    };
    Json(layers.catalog.describe().into_iter().map(describe).collect())
}

async fn tile_json(State(layers): State<Arc<Layers>>, request: Get<1>) -> Result<Json<Value>, HttpError> {
    let Get { segments: [file], uri, headers } = request;
    let name = file.strip_suffix(".json").ok_or_else(|| HttpError::not_found(format!("Try /layers/{file}.json")))?;
    let layer = layers.layer(name).await?;
    let legend = restyled(&layer.legend, &uri)?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = uri.path().strip_suffix(".json").unwrap_or_default();
    // Two levels past the layer's own pixels, so that their edges are drawn in the right place.
    let max_zoom = (EQUATOR_M / SIDE_PX as f64 / layer.preview.pixel_side_m).log2().ceil() as u32 + 2;
    let [west, south, east, north] = layer.preview.bounds();
    Ok(Json(json!({
        "tilejson": "3.0.0",
        "name": name,
        "tiles": [format!("{}{path}/{{z}}/{{x}}/{{y}}.png{query}", crate::access::own_origin(&uri, &headers))],
        "minzoom": 0,
        "maxzoom": max_zoom.clamp(6, MAX_ZOOM),
        // TileJSON's bounds may not cross the antimeridian.
        "bounds": if east > 180.0 { [-180.0, south, 180.0, north] } else { [west, south, east, north] },
        "focus": layer.focus,
        "legend": legend.to_json(),
    })))
}

async fn tile(State(layers): State<Arc<Layers>>, request: Get<4>) -> Result<Response, HttpError> {
    let Get { segments: [name, z, x, file], uri, headers } = request;
    let (tile, ()) = request::tile(Grid::Mercator, [&z, &x, &file], &[(".png", ())])?;
    let layer = layers.layer(&name).await?;
    let legend = restyled(&layer.legend, &uri)?;
    let key = format!("{tile:?} {} {} {name}", legend.min, legend.max);
    if request::wants_fresh(&headers) {
        layers.tiles.invalidate(&key).await;
    }
    let drawing = layers.gate.run_detached(async move { draw(&layer.preview, &legend, tile).await });
    let (file, stride) = layers.tiles.try_get_with(key, drawing).await.map_err(Arc::unwrap_or_clone)?;
    let headers = [
        ("content-type", "image/png".into()),
        ("cache-control", format!("max-age={FRESH_SECONDS}")),
        ("quadrat-stride", stride.to_string()),
    ];
    Ok((headers, file).into_response())
}

impl Layers {
    async fn layer(&self, name: &str) -> Result<Arc<Layer>, HttpError> {
        self.surveyed.try_get_with_by_ref(name, self.survey(name)).await.map_err(Arc::unwrap_or_clone)
    }

    async fn survey(&self, name: &str) -> Result<Arc<Layer>, HttpError> {
        let Some(scale) = self.catalog.scale(name)? else {
            let nearest = text::suggestion(name, self.catalog.names());
            return Err(HttpError::not_found(format!("There is no layer {name}{nearest}")));
        };
        let (catalog, name) = (Arc::clone(&self.catalog), name.to_owned());
        let look = async move {
            let preview = Preview::open(&catalog, &name).await?.ok_or_else(|| HttpError::not_found(name))?;
            let survey = preview.survey().await?;
            Ok(Arc::new(Layer { preview, focus: survey.focus, legend: Legend::new(scale, survey.range) }))
        };
        self.gate.run_detached(look).await
    }
}

/// The legend with the `min` and `max` of a query string.
fn restyled(legend: &Legend, uri: &Uri) -> Result<Legend> {
    let mut parameters = Parameters::of(uri);
    let min = parameters.take_float("min")?.unwrap_or(legend.min);
    let max = parameters.take_float("max")?.unwrap_or(legend.max);
    if let Some((name, _)) = parameters.0.first() {
        refuse!("A layer takes min and max, not {name}");
    }
    if min > max {
        refuse!("min, {min}, is above max, {max}");
    }
    Ok(Legend { scale: legend.scale.clone(), min, max })
}

async fn draw(preview: &Preview, legend: &Legend, tile: Tile) -> Result<(Bytes, usize), HttpError> {
    let diagonal = (0..SIDE_PX).map(|px| tile.degrees_at([(px as f64 + 0.5) / SIDE_PX as f64; 2]));
    let (longitudes, latitudes): (Vec<f64>, Vec<f64>) = diagonal.map(<(f64, f64)>::from).unzip();
    let picture = preview.picture(&longitudes, &latitudes).await?;
    let (mut pixels, stride) = (legend.paint(&picture.values), picture.stride);
    if stride > 1 {
        let cell = |at: usize| at / SIDE_PX / stride * SIDE_PX.div_ceil(stride) + at % SIDE_PX / stride;
        pixels = (0..SIDE_PX * SIDE_PX).map(|at| pixels[cell(at)]).collect();
    }
    Ok((png::encode(&pixels, SIDE_PX as u32)?.into(), stride))
}
