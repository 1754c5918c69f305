//! Global Forest Watch's contract for one geometry: an event in, and a JSend document out.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt};
use quadrat_raster::crs::Crs;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::catalog::{Environment, Prefixes};
use crate::error::refuse;
use crate::output::{write_contract_csv, write_json_rows};
use crate::zones::geojson;
use crate::{Answer, Catalog, Error, Options, Query, Result, Zones, text};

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

impl Status {
    /// The contract's word for it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failed => "failed",
            Self::Error => "error",
        }
    }
}

/// The answer to an event.
#[derive(Debug)]
pub struct Reply {
    /// What the document's `status` says.
    pub status: Status,
    /// The JSON document.
    pub document: String,
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let status = if matches!(error, Error::Request(_)) { Status::Failed } else { Status::Error };
        Self { status, document: json!({"status": status.word(), "message": error.to_string()}).to_string() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Event<'a> {
    query: Option<Value>,
    sql: Option<Value>,
    environment: Option<Value>,
    data_environment: Option<Value>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    format: Value,
    allow_link: Value,
}

/// Reads an event of any kind.
///
/// # Errors
/// If it is not JSON of the expected shape.
pub fn parse<'a, T: Deserialize<'a>>(event: &'a str) -> Result<T> {
    serde_json::from_str(event).map_err(|error| Error::Request(format!("The event is not valid: {error}")))
}

impl Event<'_> {
    fn sql(&mut self) -> Result<String> {
        match self.query.take().or(self.sql.take()) {
            Some(Value::String(sql)) => Ok(sql),
            _ => refuse!("The event needs a query, as text"),
        }
    }

    fn question(&mut self) -> Result<(String, Environment)> {
        let sql = self.sql()?;
        let Some(layers) = self.environment.take().or(self.data_environment.take()) else {
            refuse!("The event needs an environment")
        };
        Ok((sql, Environment::new(layers)?))
    }

    async fn plan(self, sql: &str, catalog: &Arc<Catalog>, options: Options) -> Result<(Query, Delivery)> {
        let Some(geometry) = self.geometry else { refuse!("The event needs a geometry") };
        let delivery = Delivery { is_csv: self.format == "csv", allows_link: self.allow_link == true };
        if !(delivery.is_csv || self.format == "json" || self.format.is_null()) {
            refuse!("The format must be \"json\" or \"csv\", not {}", self.format);
        }
        let zone = geojson::area(geometry)?;
        zone.check_degrees()?;
        Ok((Query::plan(sql, catalog, Zones::one(zone, Crs::Wgs84), options).await?, delivery))
    }
}

/// The SQL and the environment of an event of either kind.
///
/// # Errors
/// If it lacks either.
pub fn question(event: &str) -> Result<(String, Environment)> {
    parse::<Event>(event)?.question()
}

/// How a caller wants its answer.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// As CSV rather than JSON.
    pub is_csv: bool,
    /// Whether a link may stand in for data that is too large to return.
    pub allows_link: bool,
}

/// Judges and plans an event for one geometry. With `allowed`, its layers must be under those prefixes.
///
/// # Errors
/// As [`Query::plan`], and if the event is malformed.
pub async fn plan(event: &[u8], allowed: Option<Prefixes>, options: Options) -> Result<(Query, Delivery)> {
    let text = text::decode(event)?;
    let mut event: Event = parse(&text)?;
    let (sql, environment) = event.question()?;
    event.plan(&sql, &Arc::new(environment.restricted_to(allowed).into()), options).await
}

/// As [`plan`], for an event that must take its layers from `catalog`.
///
/// # Errors
/// As [`plan`], and if the event has an environment.
pub async fn plan_over(event: &[u8], catalog: &Arc<Catalog>, options: Options) -> Result<(Query, Delivery)> {
    let text = text::decode(event)?;
    let mut event: Event = parse(&text)?;
    if event.environment.is_some() || event.data_environment.is_some() {
        refuse!("The event may not bring an environment: only the server's own layers can be read");
    }
    let sql = event.sql()?;
    event.plan(&sql, catalog, options).await
}

impl Delivery {
    /// Writes the `data` of an answer, as JSON or as plain CSV, and returns the number of rows.
    ///
    /// # Errors
    /// If the query or the writing fails.
    pub async fn write_data(self, Answer { about, rows }: Answer, out: &mut (dyn Write + Send)) -> Result<usize> {
        let count = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&count);
        let rows = rows.inspect_ok(move |rows| _ = counter.fetch_add(rows.batch.num_rows(), Ordering::Relaxed));
        let answer = Answer { about, rows: rows.boxed() };
        if self.is_csv { write_contract_csv(answer, out).await } else { write_json_rows(answer, out).await }?;
        Ok(count.load(Ordering::Relaxed))
    }

    /// The reply that carries what [`Self::write_data`] wrote.
    pub fn reply(self, data: &[u8]) -> Reply {
        let text = String::from_utf8_lossy(data);
        let data = if self.is_csv { Value::from(text).to_string().into() } else { text };
        Reply { status: Status::Success, document: format!(r#"{{"status":"success","data":{data}}}"#) }
    }
}

/// Answers an event in this process. Every outcome is a document, and a partial result is never a success.
pub async fn invoke(event: &[u8]) -> Reply {
    let answer = async {
        let ((query, delivery), mut data) = (plan(event, None, Options::default()).await?, Vec::new());
        delivery.write_data(query.execute()?, &mut data).await?;
        Result::<_>::Ok(delivery.reply(&data))
    };
    answer.await.unwrap_or_else(Reply::from)
}
