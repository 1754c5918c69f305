//! Reads a workload's file, and says where in it a mistake is.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use quadrat_engine::{Error, Result, refuse, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Domain, Entries, OnError, Output, Step, Workload, lines, parse};
use crate::expression::excerpt;
use crate::mistake::{Checked, Mistake, Within, mistake};

const MAX_BYTES: u64 = 8 << 20;
const MAX_STEPS: usize = 1000;
const MAX_SINKS: usize = 100;

/// Other spellings of a step's type, and of a domain's argument, each before the usual one.
pub const TYPE_ALIASES: [(&str, &str); 2] = [("upscale", "subdivide"), ("neighbors", "neighbours")];
pub const ARGUMENT_ALIASES: [(&str, &str); 2] = [("file", "input_file"), ("data_environment", "environment")];
pub const TYPE_PREFIXES: [&str; 3] = ["std::", "std:", ""];

/// A workload's file.
pub struct Document {
    shown: String,
    text: String,
    value: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys domain, pipeline and sink")]
struct Parts {
    domain: Entries,
    pipeline: Option<Vec<Value>>,
    sink: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys name, type and args")]
struct Item {
    name: Value,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default = "no_arguments")]
    args: Value,
    on_error: Option<OnError>,
}

fn no_arguments() -> Value {
    json!({})
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let (shown, mut bytes) = (path.display().to_string(), Vec::new());
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        match read {
            Err(error) => refuse!("cannot read {shown}: {error}"),
            Ok(size) if size as u64 > MAX_BYTES => refuse!("{shown} is over the limit of 8 MiB for a workload"),
            Ok(_) => {}
        }
        let text = text::decode(&bytes).map_err(|error| Error::Request(format!("{shown}: {error}")))?.into_owned();
        let value = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            serde_json::from_str(&text).map_err(|error| (error.line() as u64, format!("it is not valid JSON: {error}")))
        } else {
            serde_saphyr::from_str_with_options(&text, lines::yaml_1_2()).map_err(|error| {
                let line = error.location().map_or(1, |at| at.line());
                (line, format!("it is not valid YAML: {}", error.without_snippet()))
            })
        };
        match value {
            Ok(value) => Ok(Self { shown, text, value }),
            Err((line, reason)) => {
                let offending = text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
                refuse!("{shown}:{line}: {reason}\n  {}", excerpt(offending.trim()))
            }
        }
    }

    pub fn workload(&self) -> Checked<Workload> {
        let Parts { domain, pipeline, sink } = parse(&self.value)?;
        let (domain, sample_size) = read_domain(domain).within("domain")?;
        let steps = read_items(pipeline, "steps", MAX_STEPS, read_step).within("pipeline")?;
        let sinks = read_items(sink, "sinks", MAX_SINKS, read_sink).within("sink")?;
        Ok(Workload { domain, sample_size, steps, sinks })
    }

    /// The message for a mistake, with its file, line and step.
    pub fn explain(&self, mistake: &Mistake) -> Error {
        let part = match &mistake.path[..] {
            [list, index, ..] if let Ok(index) = index.parse::<usize>() => {
                let noun = if list == "sink" { "sink" } else { "step" };
                match name_of(&self.value[list][index]["name"]) {
                    Some(name) => format!("{noun} `{name}`: "),
                    None => format!("{noun} {}: ", index + 1),
                }
            }
            [key, ..] if key == "domain" => "domain: ".into(),
            _ => String::new(),
        };
        let line = lines::line_of(&self.text, &mistake.path);
        Error::Request(format!("{}:{line}: {part}{}", self.shown, mistake.message))
    }
}

fn read_step(name: String, Item { kind, mut args, on_error, .. }: Item) -> Checked<Step> {
    let kind = plain_type(&kind);
    match &mut args {
        // To these two steps, null is an expression.
        Value::Null if !["filter", "void"].contains(&kind) => args = no_arguments(),
        Value::Object(arguments) if kind == "cmd" => gather_variables(arguments),
        _ => {}
    }
    let typed = json!({"type": kind, "args": args});
    Ok(Step { name, on_error: on_error.unwrap_or_default(), action: parse(&typed)?, definition: typed.to_string() })
}

fn read_sink(name: String, item: Item) -> Checked<(String, Output)> {
    if item.on_error.is_some() {
        mistake!("on_error" => "`on_error` is for steps; a sink that fails stops the run");
    }
    Ok((name, parse(&json!({"type": plain_type(&item.kind), "args": item.args}))?))
}

fn plain_type(written: &str) -> &str {
    let name = TYPE_PREFIXES.iter().find_map(|prefix| written.strip_prefix(prefix)).unwrap_or(written);
    TYPE_ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

/// The name of a step or sink, if it is a valid one.
fn name_of(name: &Value) -> Option<String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let name = name.as_str().map(String::from).or_else(|| name.as_i64().map(|number| number.to_string()));
    name.filter(|name| !name.is_empty() && name.chars().all(is_allowed))
}

/// A domain's arguments may stand beside its type, or under `args`.
fn read_domain(mut entries: Entries) -> Checked<(Domain, Option<usize>)> {
    let Some(Value::String(kind)) = entries.shift_remove("type") else {
        mistake!("`type` is missing: it is raster, vector, rect, raster_sql or table");
    };
    let nested: Option<Entries> = parse(&entries.shift_remove("args").unwrap_or_default()).within("args")?;
    let mut arguments = Entries::new();
    for (key, value) in entries.into_iter().chain(nested.into_iter().flatten()) {
        let usual = ARGUMENT_ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key.as_str(), |(_, usual)| usual);
        if arguments.insert(usual.into(), value).is_some() {
            mistake!(&key => "`{usual}` is given twice");
        }
    }
    let sample_size = parse(&arguments.shift_remove("sample_size").unwrap_or_default())
        .map_err(|mistake| format!("`sample_size`: {}", mistake.message))
        .within("sample_size")?;
    let domain = parse(&json!({"type": plain_type(&kind), "args": arguments})).map_err(|mut mistake| {
        // The domain's own type does not know the argument that they all take.
        if let [_, key] = &mistake.path[..] {
            mistake.message += text::suggestion(key, ["sample_size"]).trim_start_matches('.');
        }
        mistake
    });
    Ok((domain?, sample_size))
}

/// Moves each `env.KEY` under `env`.
fn gather_variables(arguments: &mut Entries) {
    if arguments.get("env").is_some_and(|variables| !variables.is_object()) {
        return;
    }
    for key in arguments.keys().filter(|key| key.starts_with("env.")).cloned().collect_vec() {
        let value = arguments.shift_remove(&key).unwrap_or_default();
        arguments.entry("env").or_insert_with(no_arguments)[&key["env.".len()..]] = value;
    }
}

fn read_items<T>(
    items: Option<Vec<Value>>,
    noun: &str,
    limit: usize,
    read: impl Fn(String, Item) -> Checked<T>,
) -> Checked<Vec<T>> {
    let (items, mut names) = (items.unwrap_or_default(), HashSet::new());
    if items.len() > limit {
        mistake!("there are {} {noun}, over the limit of {limit}", items.len());
    }
    let mut read_item = |item: &Value| {
        let item: Item = parse(item)?;
        let Some(name) = name_of(&item.name) else {
            mistake!("name" => "a name holds only letters, digits, _ and -, and {} does not", item.name);
        };
        if !names.insert(name.clone()) {
            mistake!("name" => "two {noun} are named `{name}`");
        }
        read(name, item)
    };
    items.iter().enumerate().map(|(index, item)| read_item(item).within(index)).collect()
}
