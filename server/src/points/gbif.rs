//! Version 2 of GBIF's map API, over the first source.

use std::sync::Arc;

use axum::http::Uri;
use axum::response::Response;
use quadrat_engine::{Result, refuse};
use quadrat_points::{Grid, Index, Pixels, Tile};
use serde_json::json;

use super::bins::{GRID_PX, Lattice};
use super::reply::{JSON, MVT, PNG, Reply, compute};
use super::style::Style;
use super::{Maps, Shared, mvt};
use crate::error::HttpError;
use crate::request::{self, Get, Parameters};

const MAX_ZOOM: u32 = 16;

/// GBIF's names for filters, and ours.
const FILTERS: [(&str, &str); 9] = [
    ("taxonKey", "taxon"),
    ("datasetKey", "datasetkey"),
    ("publishingCountry", "publishingcountry"),
    ("networkKey", "networkkey"),
    ("country", "countrycode"),
    ("publishingOrg", "publishingorgkey"),
    ("publisher", "publishingorgkey"),
    ("basisOfRecord", "basisofrecord"),
    ("year", "year"),
];

/// Each with the width of its image.
const FORMATS: [(&str, Option<u32>); 6] = [
    (".mvt", None),
    ("@Hx.png", Some(256)),
    ("@1x.png", Some(512)),
    ("@2x.png", Some(1024)),
    ("@3x.png", Some(2048)),
    ("@4x.png", Some(4096)),
];

pub async fn tile(maps: Shared, request: Get<4>) -> Result<Response, HttpError> {
    let Get { segments: [service, z, x, file], uri, headers } = request;
    let ((index, usual_grid), mut parameters) = (open(&maps, &service)?, parameters(&uri));
    let grid = parameters.take_choice("srs", &[("EPSG:3857", Grid::Mercator), ("EPSG:4326", Grid::Geographic)])?;
    if z.parse().is_ok_and(|zoom: u64| zoom > MAX_ZOOM.into()) {
        return Err(HttpError::bad_request(format!("z is from 0 to {MAX_ZOOM}, not {z}")));
    }
    let (tile, side_px) = request::tile(grid.unwrap_or(usual_grid), [&z, &x, &file], &FORMATS)?;
    let style = parameters.take("style")?.and_then(|name| Style::named(&name)).unwrap_or(Style::CLASSIC);
    let lattice = lattice(&mut parameters)?.filter(|_| side_px.is_none() || matches!(style, Style::Bins { .. }));
    let filters = filters(&index, parameters)?;
    let make = async {
        let filter = maps.filter(&index, filters).await?;
        let pixels = index.pixels(tile, GRID_PX, lattice.map_or(0, Lattice::margin_px), filter).await?;
        compute(pixels.is_empty(), move || draw(tile, &pixels, lattice, style, side_px)).await
    };
    maps.replies.answer(&index, uri, &headers, make).await
}

/// A picture of some width, or else a vector tile.
fn draw(tile: Tile, pixels: &Pixels, lattice: Option<Lattice>, style: Style, side_px: Option<u32>) -> Result<Reply> {
    let bins = lattice.map(|lattice| (lattice, lattice.bins(tile, pixels)));
    let canvas = match (bins, side_px) {
        (None, None) => return Ok(Reply::new(MVT, mvt::of_pixels(pixels, GRID_PX))),
        (Some((lattice, bins)), None) => return Ok(Reply::new(MVT, lattice.to_mvt(&bins))),
        (None, Some(side_px)) => (!pixels.is_empty()).then(|| style.paint(pixels, GRID_PX, side_px)),
        (Some((lattice, bins)), Some(side_px)) => (!bins.is_empty()).then(|| lattice.paint(&bins, style, side_px)),
    };
    Ok(Reply::new(PNG, canvas.map_or(Ok(Vec::new()), |canvas| canvas.to_png())?))
}

pub async fn capabilities(maps: Shared, request: Get<1>) -> Result<Response, HttpError> {
    let Get { segments: [service], uri, headers } = request;
    let (index, _) = open(&maps, &service)?;
    let filters = filters(&index, parameters(&uri))?;
    let make = async {
        let summary = index.summary(maps.filter(&index, filters).await?).await?;
        let [_, south, _, north] = summary.bounds.unwrap_or([-180.0, -90.0, 180.0, 90.0]);
        let [west, east] = summary.longitudes().unwrap_or([-180, 180]);
        let document = json!({
            "minLat": south.floor() as i16,
            "maxLat": north.ceil() as i16,
            "minLng": west,
            "maxLng": east,
            "minYear": summary.years.map(|[first, _]| first),
            "maxYear": summary.years.map(|[_, last]| last),
            "total": summary.total,
            "generated": index.built_at(),
        });
        Ok(Reply::new(JSON, document.to_string().into()))
    };
    maps.replies.answer(&index, uri, &headers, make).await
}

/// The index, and the grid that a service has by default.
fn open(maps: &Maps, service: &str) -> Result<(Arc<Index>, Grid), HttpError> {
    let grid = request::choose("The service", service, &[("density", Grid::Mercator), ("adhoc", Grid::Geographic)]);
    let source =
        maps.sources.first().ok_or_else(|| HttpError::not_found("This server has no points; give it --points"))?;
    Ok((source.index(), grid.map_err(|error| HttpError::not_found(error.to_string()))?))
}

/// GIS clients send every parameter that they know, with no value where they have none.
fn parameters(uri: &Uri) -> Parameters {
    let mut parameters = Parameters::of(uri);
    parameters.0.retain(|(_, value)| !value.is_empty());
    parameters
}

fn lattice(parameters: &mut Parameters) -> Result<Option<Lattice>> {
    Ok(match parameters.take_choice("bin", &[("square", false), ("hex", true)])? {
        None => None,
        Some(false) => {
            Some(Lattice::Squares(parameters.take_number("squareSize", 1..=mvt::EXTENT)?.unwrap_or(16).into()))
        }
        Some(true) => Some(Lattice::hexagons(parameters.take_number("hexPerTile", 1..=GRID_PX)?.unwrap_or(51))),
    })
}

/// The known filters, under our names. Any other parameter is ignored, as GBIF ignores it.
fn filters(index: &Index, parameters: Parameters) -> Result<Vec<(String, String)>> {
    let mut filters = Vec::new();
    for (given, value) in parameters.0 {
        let Some((theirs, ours)) = FILTERS.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(&given)) else {
            continue;
        };
        if *ours != "taxon" && !index.columns().iter().any(|column| column.name == *ours) {
            refuse!("{theirs} needs the column {ours}, which this index lacks");
        }
        filters.push((String::from(*ours), value));
    }
    Ok(filters)
}
