//! The state machine's first and last functions: they read a list and plan it, and report how it ended.

use std::borrow::Cow;
use std::sync::Arc;

use quadrat_engine::batch::{self, ANALYSIS_RESULTS, FAILED_GEOMETRIES, Folder, MANIFEST, Outcome};
use quadrat_engine::catalog::Environment;
use quadrat_engine::invoke::{self, parse};
use quadrat_engine::output::list_status;
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{Error, Options, Query, Result, Zones, text};
use quadrat_raster::store::{Location, without_secrets};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::geostore;
use crate::settings::Settings;

#[derive(Deserialize)]
pub struct Start<'a> {
    /// The execution's name.
    name: String,
    /// Its input, which may be anything at all.
    #[serde(borrow)]
    input: &'a RawValue,
}

#[derive(Deserialize)]
pub struct End {
    job: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Sources<'a> {
    input_uri: Option<String>,
    id_field: Option<String>,
    #[serde(borrow)]
    feature_collection: Option<&'a RawValue>,
    uri: Option<String>,
    geostore_ids: Option<Vec<String>>,
}

/// Gives the job's folder and manifest, or else the execution's `output` if there is nothing to run.
pub async fn plan(Start { name, input }: Start<'_>, settings: &Settings) -> Result<Value> {
    let finished = |output: Value| json!({"is_finished": true, "status": output["status"], "output": output});
    let (sql, environment, zones) = match read(input.get(), settings).await {
        Ok(request) => request,
        Err(error) => return Ok(finished(json!({"status": "error", "message": error.to_string()}))),
    };
    let job = batch::job_key(&name);
    let (folder, catalog) =
        (settings.folder(&job)?, Arc::new(environment.restricted_to(Some(settings.sources.clone())).into()));
    match Query::plan(&sql, &catalog, zones.clone(), Options::default()).await {
        Ok(query) => {
            batch::plan(&query, &folder, settings.shard_blocks).await?;
            Ok(json!({"is_finished": false, "manifest": format!("{job}/{MANIFEST}"), "job": job}))
        }
        Err(error) => Ok(finished(output(&sql, &folder, &batch::refuse_all(&folder, &zones, &error).await?))),
    }
}

/// Gives the execution's output.
pub async fn reduce(End { job }: End, settings: &Settings) -> Result<Value> {
    let folder = settings.folder(&job)?;
    let (sql, outcome) = batch::reduce(&folder, settings.memory_bytes).await?;
    Ok(output(&sql, &folder, &outcome))
}

fn output(sql: &str, folder: &Folder, outcome: &Outcome) -> Value {
    let (has_results, has_failures) = (outcome.succeeded > 0, !outcome.failures.is_empty());
    let status = list_status(outcome.succeeded + outcome.failures.len(), outcome.failures.len());
    // SQL past the limit has been refused, and must not overflow the state as well.
    json!({"status": status, "query": sql[..sql.floor_char_boundary(64 << 10)], "data": {
        "download_link": has_results.then(|| folder.address(ANALYSIS_RESULTS)),
        "failed_geometries_link": has_failures.then(|| folder.address(FAILED_GEOMETRIES)),
    }})
}

async fn read(input: &str, settings: &Settings) -> Result<(String, Environment, Zones)> {
    let allowed = |address: &str| match settings.inputs.hold(address) {
        true => Ok(()),
        false => Err(Error::Request(format!(
            "{} is not under a prefix that this deployment allows",
            without_secrets(address)
        ))),
    };
    let stored;
    let input = match parse::<Sources>(input)?.input_uri {
        None => Cow::Borrowed(input),
        Some(address) => {
            allowed(&address)?;
            let read = async { Location::parse(&address)?.read().await };
            stored = read.await.map_err(|error| Error::Request(format!("{}: {error}", without_secrets(&address))))?;
            text::decode(&stored)?
        }
    };
    let ((sql, environment), sources) = (invoke::question(&input)?, parse::<Sources>(&input)?);
    let id_field = sources.id_field.as_deref().unwrap_or("fid");
    let zones = match (sources.feature_collection, sources.uri.as_deref(), sources.geostore_ids) {
        (Some(collection), None, None) => Zones::list_of_geojson(collection.get(), id_field)
            .map_err(|error| Error::Request(format!("feature_collection: {error}")))?,
        (None, Some(address), None) => {
            allowed(address)?;
            Zones::list_of(&VectorFile { address, layer: None, crs: None, formats: None }, Some(id_field), &[]).await?
        }
        (None, None, Some(ids)) => geostore::zones(&ids, id_field, settings).await?,
        _ => {
            return Err(Error::Request(
                "The input needs exactly one of feature_collection, uri and geostore_ids".into(),
            ));
        }
    };
    Ok((sql, environment, batch::areas_only(zones)))
}
