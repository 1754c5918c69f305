//! The function that scans one shard, and the way to invoke it.

use std::time::Duration;

use aws_sdk_lambda::Client;
use aws_sdk_lambda::operation::invoke::InvokeError;
use quadrat_engine::batch::Shard;
use quadrat_engine::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::settings::{Settings, aws_error};

#[derive(Serialize, Deserialize)]
pub struct Task {
    /// The job's folder in the results bucket.
    pub job: String,
    pub shard: Shard,
}

pub async fn run(task: Task, settings: &Settings) -> Result<Value> {
    task.shard.run(&settings.folder(&task.job)?, Some(settings.sources.clone())).await?;
    Ok(json!({}))
}

/// Invokes the function and waits. A throttled shard waits its turn, and one that fails gets a second try.
pub async fn invoke(client: &Client, function: &str, task: Task) -> Result<()> {
    let attempt = async || {
        let request = client.invoke().function_name(function).payload(json!(task).to_string().into_bytes().into());
        let reply = loop {
            match request.clone().send().await {
                // A new account runs ten functions at once. The caller's deadline ends the wait.
                Err(error) if error.as_service_error().is_some_and(InvokeError::is_too_many_requests_exception) => {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                reply => break reply.map_err(|error| aws_error("invoke a shard", &error))?,
            }
        };
        let Some(kind) = reply.function_error() else { return Ok(()) };
        let failure: Value =
            reply.payload().and_then(|payload| serde_json::from_slice(payload.as_ref()).ok()).unwrap_or_default();
        Err(Error::Other(failure["errorMessage"].as_str().unwrap_or(kind).into()))
    };
    if attempt().await.is_ok() { Ok(()) } else { attempt().await }
}
