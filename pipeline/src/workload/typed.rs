//! Reads a value as a type, and words serde's complaints for a workload's author.

use itertools::Itertools;
use quadrat_engine::text::suggestion;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::mistake::{Checked, Mistake};

/// A mistake has the path to its cause, and the nearest valid name.
pub fn parse<T: DeserializeOwned>(value: &Value) -> Checked<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        };
        let path = error.path().iter().filter_map(step).collect_vec();
        let last_key = path.iter().rfind(|step| step.parse::<usize>().is_err());
        let message = reworded(&error.inner().to_string(), last_key.map(String::as_str));
        Mistake { path, ..Mistake::new(message) }
    })
}

/// serde's complaints read as: unknown field `a`, expected one of `b`, `c`.
fn reworded(complaint: &str, key: Option<&str>) -> String {
    let quoted = complaint.split('`').skip(1).step_by(2).collect_vec();
    match quoted.split_first() {
        Some((word, choices)) if complaint.starts_with("unknown ") => {
            let noun = key.filter(|_| complaint.starts_with("unknown variant")).unwrap_or("key");
            let without_prefix = word.rsplit(':').next().unwrap_or(word);
            let nearest = suggestion(without_prefix, choices);
            let end = if nearest.is_empty() { "." } else { &nearest };
            format!("unknown {noun} `{word}`{end} The choices are {}.", choices.join(", "))
        }
        Some((word, _)) if complaint.starts_with("missing ") => format!("`{word}` is missing"),
        _ => {
            let plain = complaint.replace("expected usize", "expected a whole number");
            let plain = plain.replace("expected f64", "expected a number");
            key.map_or(plain.clone(), |key| format!("`{key}`: {plain}"))
        }
    }
}
