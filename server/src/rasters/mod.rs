//! The routes for raster layers: `/query`, and `/layers` with each layer's legend and tiles.

mod layers;
mod legend;
mod query;

use std::sync::Arc;

use axum::Router;
use quadrat_engine::Catalog;

use crate::Limits;

pub fn routes(catalog: &Arc<Catalog>, limits: Limits) -> Router {
    query::routes(catalog, limits).merge(layers::routes(catalog, limits))
}
