//! Quadrat's Lambda functions. They are one binary, and `QUADRAT_HANDLER` says which a function is.

mod geometry;
mod geostore;
mod glibc;
mod list;
mod settings;
mod shard;

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use quadrat_engine::Error;
use quadrat_engine::invoke::{Reply, parse};
use quadrat_raster::traffic;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::settings::{Handler, Settings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Work stops this long before Lambda would kill it, to leave time for a reply that says so.
const REPLY_TIME: Duration = Duration::from_secs(1);

fn main() -> Result<(), lambda_runtime::Error> {
    let settings = Settings::from_variables()?;
    quadrat_engine::runtime::run(None, || lambda_runtime::run(service_fn(|event| handle(event, &settings))))?
}

/// Runs the handler within its deadline, and logs one line.
async fn handle(
    LambdaEvent { payload, context }: LambdaEvent<Box<RawValue>>,
    settings: &Settings,
) -> Result<Box<RawValue>, Diagnostic> {
    let totals = || [&traffic::BLOCKS, &traffic::BYTES, &traffic::REQUESTS].map(traffic::Counter::total);
    let (start, before, event) = (Instant::now(), totals(), payload.get());
    let work = async {
        let done = |output: Value| (output["status"].as_str().unwrap_or("done").to_owned(), output.to_string());
        match settings.handler {
            Handler::Geometry => geometry::answer(event, &context.request_id, settings).await.map(logged),
            Handler::Plan => list::plan(parse(event)?, settings).await.map(done),
            Handler::Shard => shard::run(parse(event)?, settings).await.map(done),
            Handler::Reduce => list::reduce(parse(event)?, settings).await.map(done),
        }
    };
    let time_left = context.deadline().duration_since(SystemTime::now()).unwrap_or_default().saturating_sub(REPLY_TIME);
    let result = match tokio::time::timeout(time_left, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Error::Other("The query met a fault in Quadrat; the log has its place".into())),
        Err(_) => Err(Error::Other(format!("Time ran out after {:.0} seconds", time_left.as_secs_f64()))),
    };

    let message = result.as_ref().err().map(ToString::to_string);
    // The caller of one geometry always gets a document. Step Functions gets an error, which it retries.
    let result = result
        .or_else(|error| if settings.handler == Handler::Geometry { Ok(logged(error.into())) } else { Err(error) });
    let [blocks, bytes, requests] = std::array::from_fn(|index| totals()[index] - before[index]);
    let line = json!({
        "request_id": context.request_id,
        "handler": settings.handler,
        "status": result.as_ref().map_or("error", |(status, _)| status),
        "blocks": blocks,
        "bytes": bytes,
        "requests": requests,
        "ms": start.elapsed().as_micros() as f64 / 1e3,
        "message": message,
    });
    println!("{line}");
    let document = result
        .and_then(|(_, document)| RawValue::from_string(document).map_err(|error| Error::Other(error.to_string())));
    document.map_err(|error| Diagnostic { error_type: "QuadratError".into(), error_message: error.to_string() })
}

fn logged(reply: Reply) -> (String, String) {
    (reply.status.word().into(), reply.document)
}
