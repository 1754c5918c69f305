//! What a workload may say. These types read it, and their comments are the descriptions in its JSON Schema.

mod document;
mod domain;
mod lines;
mod schema;
mod sink;
mod step;
mod typed;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::document::Document;
pub use self::domain::*;
pub use self::schema::schema;
pub use self::sink::*;
pub use self::step::*;
pub use self::typed::parse;

/// Arguments by column, in the order that they are written.
pub type Entries = Map<String, Value>;

#[derive(Debug)]
pub struct Workload {
    pub domain: Domain,
    pub sample_size: Option<usize>,
    pub steps: Vec<Step>,
    pub sinks: Vec<(String, Output)>,
}

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub on_error: OnError,
    pub action: Action,
    /// Its type and arguments, as JSON.
    pub definition: String,
}

/// What a row that fails does to the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// The row is dropped, and the run ends with exit code 3.
    #[default]
    Continue,
    /// The row is dropped.
    Skip,
    /// The run stops.
    Abort,
}
