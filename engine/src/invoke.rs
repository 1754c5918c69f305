//! Global Forest Watch's contract for one geometry: an event in, and a JSend document out.

use std::sync::Arc;

use quadrat_raster::crs::Crs;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::catalog::Environment;
use crate::error::refuse;
use crate::output::{write_contract_csv, write_json_rows};
use crate::zones::geojson;
use crate::{Catalog, Error, Options, Query, Result, Zones, text};

/// How an event ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was answered, perhaps with no rows.
    Success,
    /// The request is wrong.
    Failed,
    /// Anything else went wrong.
    Error,
}

/// The answer to an event.
#[derive(Debug)]
pub struct Reply {
    /// What the document's `status` says.
    pub status: Status,
    /// The JSON document.
    pub document: Vec<u8>,
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let (status, word) =
            if matches!(error, Error::Request(_)) { (Status::Failed, "failed") } else { (Status::Error, "error") };
        Self { status, document: json!({"status": word, "message": error.to_string()}).to_string().into_bytes() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Event<'a> {
    query: Option<Value>,
    sql: Option<Value>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    environment: Option<Value>,
    data_environment: Option<Value>,
    format: Value,
}

/// Answers an event. Every outcome is a document, and a partial result is never a success.
pub async fn invoke(event: &[u8]) -> Reply {
    answer(event).await.map_or_else(Reply::from, |document| Reply { status: Status::Success, document })
}

async fn answer(event: &[u8]) -> Result<Vec<u8>> {
    let text = text::decode(event)?;
    let event: Event =
        serde_json::from_str(&text).map_err(|error| Error::Request(format!("The event is not valid: {error}")))?;
    let Some(Value::String(sql)) = event.query.or(event.sql) else { refuse!("The event needs a query, as text") };
    let Some(environment) = event.environment.or(event.data_environment) else {
        refuse!("The event needs an environment")
    };
    let Some(geometry) = event.geometry else { refuse!("The event needs a geometry") };
    let is_csv = event.format == "csv";
    if !(is_csv || event.format == "json" || event.format.is_null()) {
        refuse!("The format must be \"json\" or \"csv\", not {}", event.format);
    }
    let zone = geojson::area(geometry)?;
    zone.check_degrees()?;

    let catalog = Arc::new(Catalog::from(Environment::new(environment)?));
    let answer = Query::plan(&sql, &catalog, Zones::one(zone, Crs::Wgs84), Options::default()).await?.execute()?;
    let mut document = br#"{"status":"success","data":"#.to_vec();
    if is_csv {
        let mut csv = Vec::new();
        write_contract_csv(answer, &mut csv).await?;
        serde_json::to_writer(&mut document, &String::from_utf8_lossy(&csv)).map_err(std::io::Error::from)?;
    } else {
        write_json_rows(answer, &mut document).await?;
    }
    document.push(b'}');
    Ok(document)
}
