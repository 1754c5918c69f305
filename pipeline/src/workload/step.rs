//! The types of step, and their arguments.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Entries;

/// What a step does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "args", rename_all = "snake_case")]
pub enum Action {
    /// Adds or replaces columns.
    Map(Entries),
    /// Keeps the rows where an expression is true.
    Filter(Value),
    /// Drops a list of columns, or each column whose condition is false.
    Unset(Value),
    /// Checks an expression, and discards it.
    Void(Value),
    /// Prints each row on stderr.
    Display(Display),
    /// Renders a Tera template for each row.
    Template(Template),
    /// Runs a program for each row.
    Cmd(Box<Cmd>),
    /// Reads rasters at each row's point.
    Sample(#[schemars(with = "HashMap<String, SampleSource>")] Entries),
    /// Makes a row for each combination of the items of some lists.
    Explode(Entries),
    /// Cuts each cell of a grid into smaller ones.
    Subdivide(Subdivide),
    /// Makes a row for each cell around a cell of a grid.
    Neighbours(Neighbours),
    /// Makes a row for each descendant of an H3 cell.
    H3Children(H3Children),
    /// Makes a row for each H3 cell within some steps of one.
    H3Ring(H3Ring),
    /// Runs one SELECT over the stream, as the table `data`.
    Sql(String),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Display {
    /// What starts each line. By default the step's name.
    pub label: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// The template itself.
    pub template: Option<String>,
    /// The path of the template.
    pub template_file: Option<Value>,
    /// The file to write for each row.
    pub output_file: Option<Value>,
    /// The column to put the text in.
    pub output: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^env\\.": {}}))]
pub struct Cmd {
    /// The program and its arguments, as text or as a list of words. No shell is started.
    pub cmd: Value,
    /// The folder to run in, which is created if it is missing.
    pub cwd: Option<Value>,
    /// Whether the command sees Quadrat's own environment variables, as it does by default.
    pub inherit_env: Option<Value>,
    /// Environment variables to set.
    #[serde(default)]
    pub env: Entries,
    /// Text to pipe in.
    pub stdin: Option<Value>,
    /// A file to pipe in.
    pub stdin_file: Option<Value>,
    /// The column to capture standard output into.
    pub stdout: Option<String>,
    /// The file to write standard output to.
    pub stdout_file: Option<Value>,
    /// The column to capture standard error into.
    pub stderr: Option<String>,
    /// The file to write standard error to.
    pub stderr_file: Option<Value>,
    /// The column for the exit code, which is -1 for a signal.
    pub exit_code_key: Option<String>,
    /// Whether a non-zero exit code fails the row. By default it does not.
    pub fail_non_zero: Option<Value>,
    /// Columns to take from a JSON object on the last line of output, with their types.
    #[schemars(with = "Option<HashMap<String, JsonType>>")]
    pub stdout_json: Option<Entries>,
    /// Seconds for each attempt.
    pub timeout: Option<Value>,
    /// Further attempts after a failure.
    pub retries: Option<Value>,
    /// Seconds between attempts.
    pub retry_delay: Option<Value>,
    /// The most commands to run at once. By default as many as there are threads.
    pub parallelism: Option<Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JsonType {
    Int,
    Float,
    Text,
    Bool,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "for the schema: serde says nothing useful of an untagged value that is wrong")]
enum SampleSource {
    Path(String),
    Options(Sample),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    /// A path or URL.
    pub file: Value,
    /// Counted from 1.
    pub band: Option<Value>,
    /// By default `nearest`.
    pub method: Option<Method>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Nearest,
    Bilinear,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subdivide {
    /// Children to a side.
    pub factor: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Neighbours {
    /// Cells each way. By default 1.
    pub radius: Option<Value>,
    /// Whether the cell is among its neighbours. By default it is not.
    pub include_self: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct H3Children {
    /// The parent, as hex text.
    pub cell: Value,
    /// That of the descendants, up to 15.
    pub resolution: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct H3Ring {
    /// The middle, as hex text.
    pub cell: Value,
    /// The most steps from it.
    pub k: Value,
}
