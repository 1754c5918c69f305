//! TileJSON 3.0.0, with the total and the columns.

use axum::http::Uri;
use axum::response::Response;
use quadrat_points::{MAX_LATITUDE, MAX_ZOOM};
use serde_json::json;

use super::reply::{JSON, Reply};
use super::tiles::{Settings, Template};
use super::{Shared, mvt};
use crate::access::own_origin;
use crate::error::HttpError;
use crate::request::{Get, Parameters};

pub async fn describe(maps: Shared, request: Get<1>) -> Result<Response, HttpError> {
    let Get { segments: [file], uri, headers } = request;
    let Some(name) = file.strip_suffix(".json").map(String::from) else {
        maps.index(&file)?;
        return Err(HttpError::not_found(format!("The TileJSON of {file} is at /points/{file}.json")));
    };
    let index = maps.index(&name)?;
    let Settings { size_px, template, filters, .. } = Settings::of(&uri)?;
    let (path, fields) = match template {
        Template::Png => ("{z}/{x}/{y}.png", json!({"total": "Number"})),
        Template::Mvt => ("{z}/{x}/{y}.mvt", json!({"total": "Number"})),
        Template::Cells => ("h3/{z}/{x}/{y}.mvt", json!({"h3": "String", "total": "Number"})),
    };
    let origin = own_origin(&uri, &headers);
    let tiles = format!("{origin}/points/{name}/{path}{}", copied_query(&uri));
    let make = async {
        let summary = index.summary(maps.filter(&index, filters).await?).await?;
        let [west, south, east, north] = summary.bounds.unwrap_or([-180.0, -90.0, 180.0, 90.0]);
        let [south, north] = [south, north].map(|latitude| latitude.clamp(-MAX_LATITUDE, MAX_LATITUDE));
        let is_gbifs = index.columns().iter().any(|column| ["gbifid", "datasetkey"].contains(&column.name.as_str()));
        let mut document = json!({
            "tilejson": "3.0.0",
            "name": name,
            "scheme": "xyz",
            "tiles": [tiles],
            "bounds": [west, south, east, north],
            "minzoom": 0,
            "maxzoom": MAX_ZOOM,
            "vector_layers": [{"id": mvt::LAYER, "fields": fields, "minzoom": 0, "maxzoom": MAX_ZOOM}],
            "attribution": if is_gbifs { "GBIF.org" } else { &name },
            "total": summary.total,
            "columns": index.columns(),
        });
        if template == Template::Png {
            document["tileSize"] = size_px.into();
        }
        Ok(Reply::new(JSON, document.to_string().into()))
    };
    maps.replies.answer(&index, format!("{origin}{uri}"), &headers, make).await
}

/// Every parameter but `format`, as the client spelt it. Braces are escaped, since a template gives them a meaning.
fn copied_query(uri: &Uri) -> String {
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).zip(Parameters::of(uri).0);
    let kept: Vec<_> = pairs.filter(|(_, (name, _))| name != "format").map(|(pair, _)| pair).collect();
    if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&").replace('{', "%7B").replace('}', "%7D")) }
}
