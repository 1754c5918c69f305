//! The function that the Data API invokes with one geometry.

use std::io::{Read, Seek};

use futures::{StreamExt, TryStreamExt};
use quadrat_engine::batch;
use quadrat_engine::invoke::{self, Delivery, Reply, Status};
use quadrat_engine::{Answer, Options, Query, Result};
use serde_json::json;

use crate::settings::Settings;
use crate::shard::{self, Task};

/// Lambda returns at most 6 MB.
const MAX_REPLY_BYTES: usize = 6_000_000;
/// One request takes about this much of the account's concurrency at most. A larger zone gets larger shards.
const MAX_SHARDS: usize = 200;

pub async fn answer(event: &str, request_id: &str, settings: &Settings) -> Result<Reply> {
    let options = Options { memory_bytes: Some(settings.memory_bytes), ..Options::default() };
    let (query, delivery) = invoke::plan(event.as_bytes(), Some(settings.sources.clone()), options).await?;
    let key = format!("analysis/answers/{request_id}");
    let answer = match (&settings.shard_function, batch::blocks_to_shard(&query)) {
        (Some(function), Some(blocks)) if blocks > settings.shard_blocks => {
            fan_out(query, blocks, function, &key, settings).await?
        }
        _ => query.execute()?,
    };
    deliver(answer, delivery, &key, settings).await
}

async fn fan_out(query: Query, blocks: usize, function: &str, key: &str, settings: &Settings) -> Result<Answer> {
    let folder = settings.folder(key)?;
    let shards = batch::plan(&query, &folder, settings.shard_blocks.max(blocks.div_ceil(MAX_SHARDS))).await?;
    let client = aws_sdk_lambda::Client::new(settings.aws().await);
    let tasks = shards.iter().map(|shard| Task { job: key.into(), shard: shard.clone() });
    let invocations = futures::stream::iter(tasks).map(|task| shard::invoke(&client, function, task));
    invocations.buffer_unordered(2 * MAX_SHARDS).try_collect::<()>().await?;
    batch::gather(query, &folder, &shards).await
}

/// Data that is too large to return goes to the bucket. Only a caller that asked for a link is told `success`.
async fn deliver(answer: Answer, delivery: Delivery, key: &str, settings: &Settings) -> Result<Reply> {
    let mut data = tempfile::spooled_tempfile(MAX_REPLY_BYTES);
    let rows = delivery.write_data(answer, &mut data).await?;
    let size = data.stream_position()?;
    if !data.is_rolled() {
        let mut bytes = Vec::new();
        data.rewind()?;
        data.read_to_end(&mut bytes)?;
        let reply = delivery.reply(&bytes);
        if reply.document.len() <= MAX_REPLY_BYTES {
            return Ok(reply);
        }
    }
    let (folder, name) = (settings.folder(key)?, if delivery.is_csv { "data.csv" } else { "data.json" });
    folder.upload(name, data.into_file()?).await?;
    let link = folder.address(name);
    let (status, document) = if delivery.allows_link {
        (Status::Success, json!({"status": "success", "data": {"download_link": link, "rows": rows}}))
    } else {
        let message = format!(
            "The answer is {:.1} MB, over the limit of 6 MB. Narrow the query, or download it",
            size as f64 / 1e6
        );
        (Status::Failed, json!({"status": "failed", "message": message, "download_link": link, "rows": rows}))
    };
    Ok(Reply { status, document: document.to_string() })
}
