//! Geometries from Resource Watch's geostore.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use quadrat_engine::{Error, Result, Zones};
use serde_json::{Value, json};

use crate::settings::{Settings, aws_error};

const IDS_PER_REQUEST: usize = 25;
const REQUESTS_AT_ONCE: usize = 4;
const ATTEMPTS: u32 = 4;

/// A feature for each id. One that the geostore does not know fails alone.
pub async fn zones(ids: &[String], id_field: &str, settings: &Settings) -> Result<Zones> {
    let (Some(url), Some(secret)) = (&settings.geostore_url, &settings.geostore_secret) else {
        return Err(Error::Request("This deployment has no geostore, so it takes no geostore_ids".into()));
    };
    let key = api_key(secret, settings).await?;
    // A redirect would carry the key to another host.
    let client =
        reqwest::Client::builder().timeout(Duration::from_secs(30)).redirect(reqwest::redirect::Policy::none());
    let client = client.build().map_err(failed)?;
    let lookups = futures::stream::iter(ids.chunks(IDS_PER_REQUEST)).map(|ids| find(&client, url, &key, ids));
    let found: HashMap<_, _> = lookups.buffered(REQUESTS_AT_ONCE).try_concat().await?.into_iter().collect();

    let feature = |id: &String| json!({"type": "Feature", "properties": {id_field: id}, "geometry": found.get(id)});
    let collection = json!({"type": "FeatureCollection", "features": Vec::from_iter(ids.iter().map(feature))});
    let zones = Zones::list_of_geojson(&collection.to_string(), id_field);
    let mut zones = zones.map_err(|error| Error::Request(format!("geostore_ids: {error}")))?;
    zones.fail_where(|index, _| (!found.contains_key(&ids[index])).then(|| "the geostore has no such id".into()));
    Ok(zones)
}

async fn api_key(secret: &str, settings: &Settings) -> Result<String> {
    let request = aws_sdk_secretsmanager::Client::new(settings.aws().await).get_secret_value().secret_id(secret);
    let reply = request.send().await.map_err(|error| aws_error("read the geostore's key", &error))?;
    let fields: Value = reply.secret_string().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    fields["api-key"]
        .as_str()
        .map(String::from)
        .ok_or_else(|| Error::Other(format!("the secret {secret} has no api-key")))
}

/// The geometry of each of these ids that the geostore knows.
async fn find(client: &reqwest::Client, url: &str, key: &str, ids: &[String]) -> Result<Vec<(String, Value)>> {
    let request = async || {
        let reply = client.post(url).header("x-api-key", key).json(&json!({"geostores": ids})).send().await?;
        reply.error_for_status()?.json::<Value>().await
    };
    let mut attempt = 1;
    let mut reply = loop {
        match request().await {
            Ok(reply) => break reply,
            // This is how none of the ids being known may be reported. They then fail, so nothing passes unseen.
            Err(error) if error.status() == Some(reqwest::StatusCode::NOT_FOUND) => return Ok(Vec::new()),
            Err(error)
                if attempt == ATTEMPTS || error.status().is_some_and(|code| code.is_client_error() && code != 429) =>
            {
                return Err(failed(error));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100 << attempt)).await,
        }
        attempt += 1;
    };
    let entries = reply
        .get_mut("data")
        .and_then(Value::as_array_mut)
        .ok_or_else(|| Error::Other("the geostore's reply has no data".into()))?;
    let geometry = |entry: &mut Value| {
        let id = entry["geostoreId"].as_str()?.to_owned();
        Some((
            id,
            entry
                .pointer_mut("/geostore/data/attributes/geojson/features/0/geometry")
                .map(Value::take)
                .unwrap_or_default(),
        ))
    };
    Ok(entries.iter_mut().filter_map(geometry).collect())
}

fn failed(error: reqwest::Error) -> Error {
    Error::Other(format!("cannot ask the geostore: {}", error.without_url()))
}
