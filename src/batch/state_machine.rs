//! Runs a list on the deployed state machine, and fetches its results.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use aws_sdk_sfn::Client;
use aws_sdk_sfn::error::ProvideErrorMetadata;
use aws_sdk_sfn::types::ExecutionStatus;
use quadrat_engine::batch::{self, ANALYSIS_RESULTS, FAILED_GEOMETRIES, Folder, RESULTS};
use quadrat_engine::catalog::Environment;
use quadrat_engine::{Error, Result, Zones};
use quadrat_formats::Gdal;
use serde_json::{Value, json};

use super::Arguments;
use crate::{Exit, exit, progress};

/// An account may describe a Map Run about once a second, and others may be asking too.
const POLL_TIME: Duration = Duration::from_secs(2);

pub async fn run(arn: &str, arguments: &Arguments, environment: &Environment, zones: &Zones) -> Result<Exit> {
    let config =
        aws_config::from_env().region(arn.split(':').nth(3).map(|region| aws_config::Region::new(region.to_owned())));
    let (client, out) = (Client::new(&config.load().await), Folder::open(&arguments.out)?);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let name = format!("batch-{}-{:016x}", now.as_secs(), RandomState::new().hash_one(now));
    let bucket = bucket(&client, arn).await?;

    let inputs = Folder::open(&format!("s3://{bucket}/analysis/inputs/{name}"))?;
    inputs.write("features.parquet", batch::portable_features(zones, &Gdal)?).await?;
    let input = json!({
        "query": arguments.sql, "environment": environment.to_json(), "id_field": arguments.id_field,
        "uri": inputs.address("features.parquet"),
    });
    inputs.write("input.json", input.to_string()).await?;
    let start = client.start_execution().state_machine_arn(arn).name(&name);
    let started =
        start.input(json!({"input_uri": inputs.address("input.json")}).to_string()).send().await.map_err(failed)?;
    tracing::info!("started {}", started.execution_arn);

    let output = wait(&client, &started.execution_arn).await?;
    if output["status"] == "error" {
        return Err(Error::Other(output["message"].as_str().unwrap_or_default().into()));
    }
    let job = Folder::open(&format!("s3://{bucket}/{}", batch::job_key(&name)))?;
    let mut failures = Vec::new();
    if output["data"]["failed_geometries_link"].is_null() {
        out.remove(FAILED_GEOMETRIES).await?;
    } else {
        let entries: Vec<Value> =
            serde_json::from_slice(&job.read(FAILED_GEOMETRIES).await?).map_err(std::io::Error::from)?;
        let line =
            |entry: &Value| format!("{}: {}", entry[&arguments.id_field], entry["detail"].as_str().unwrap_or_default());
        failures.extend(entries.iter().map(line));
        if output["data"]["download_link"].is_null() {
            return Err(Error::Request(format!(
                "Every feature failed. The first is {}",
                failures.first().map_or("", String::as_str)
            )));
        }
        out.copy_from(&job, FAILED_GEOMETRIES).await?;
    }
    for file in [ANALYSIS_RESULTS, RESULTS] {
        out.copy_from(&job, file).await?;
    }
    exit::report(&failures)
}

/// The results bucket, which the definition names as the place of its manifests.
async fn bucket(client: &Client, arn: &str) -> Result<String> {
    let machine = client.describe_state_machine().state_machine_arn(arn).send().await.map_err(failed)?;
    let definition: Value = serde_json::from_str(&machine.definition).unwrap_or_default();
    let bucket = definition["States"]["Shards"]["ItemReader"]["Parameters"]["Bucket"].as_str();
    bucket.map(String::from).ok_or_else(|| Error::Request(format!("{arn} is not Quadrat's state machine")))
}

/// Waits for an execution's output, and shows its Map Run's progress meanwhile.
async fn wait(client: &Client, execution: &str) -> Result<Value> {
    let bar = progress::bar();
    loop {
        let state = client.describe_execution().execution_arn(execution).send().await.map_err(failed)?;
        match state.status {
            ExecutionStatus::Running => {}
            ExecutionStatus::Succeeded => {
                return Ok(serde_json::from_str(state.output().unwrap_or_default()).map_err(std::io::Error::from)?);
            }
            other => return Err(Error::Other(format!("{execution} ended as {other}"))),
        }
        if let Some(bar) = &bar
            && let Some(share) = share_done(client, execution).await
        {
            bar(share);
        }
        tokio::time::sleep(POLL_TIME).await;
    }
}

/// A throttled look at the progress is simply skipped.
async fn share_done(client: &Client, execution: &str) -> Option<f64> {
    let runs = client.list_map_runs().execution_arn(execution).send().await.ok()?;
    let counts =
        client.describe_map_run().map_run_arn(&runs.map_runs.first()?.map_run_arn).send().await.ok()?.item_counts?;
    (counts.total > 0).then(|| (counts.succeeded + counts.failed) as f64 / counts.total as f64)
}

fn failed(error: impl ProvideErrorMetadata + std::fmt::Display) -> Error {
    let cause =
        error.code().map_or(error.to_string(), |code| format!("{code}: {}", error.message().unwrap_or_default()));
    Error::Other(format!("Step Functions: {cause}"))
}
