//! `std::raster_sql`: the rows of a Raster SQL query.

use std::sync::Arc;

use futures::StreamExt;
use quadrat_engine::catalog::Environment;
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Catalog, Options, Query, Zones};
use quadrat_formats::Gdal;
use serde_json::Value;

use super::records::{Chunk, Field, Records};
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::workload::RasterSql;

/// Inline JSON may be quoted, or stand in a YAML block.
fn unquoted(value: &Value) -> Value {
    let json = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    json.filter(|json: &Value| json.is_array() || json.is_object()).unwrap_or_else(|| value.clone())
}

pub async fn open(plan: &mut Plan, domain: &RasterSql) -> Checked<Records> {
    let [layers, geometry] = [&domain.environment, &domain.geometry].map(unquoted);
    let environment = match &layers {
        Value::String(path) => Environment::read(path.as_ref()),
        layers => Environment::new(layers.clone()),
    };
    let catalog = Catalog::open(environment.within("environment")?, &[], Arc::new(Gdal)).await?;
    let zones = match &geometry {
        Value::String(address) => {
            Zones::union_of(&VectorFile { address, layer: None, crs: None, formats: Some(&Gdal) }).await
        }
        geojson => Zones::union_of_geojson(&geojson.to_string()),
    };
    plan.inputs.extend([&layers, &geometry].into_iter().filter_map(|path| path.as_str().map(String::from)));
    let query = Query::plan(&domain.sql, &Arc::new(catalog), zones.within("geometry")?, Options::default())
        .await
        .within("sql")?;

    let fields = Field::all_of(&query.schema());
    let position = |wanted: &str| fields.iter().position(|field| field.name == wanted);
    let Some((lat, lon)) = position("latitude").zip(position("longitude")) else {
        mistake!("sql" => "the query must select `latitude` and `longitude`");
    };
    let start = || match query.execute() {
        Ok(answer) => answer.into_batches().map(Chunk::ready).boxed(),
        Err(error) => futures::stream::iter([Chunk::ready(Err(error))]).boxed(),
    };
    Ok(Records { point: [lat, lon], id: position("id"), fields, count: None, start: Box::new(start) })
}
