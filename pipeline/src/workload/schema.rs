//! The JSON Schema of a workload: that of its types, with the other spellings that the reader takes.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::document::{ARGUMENT_ALIASES, TYPE_ALIASES, TYPE_PREFIXES};
use super::{Action, Domain, OnError, Output};

/// The JSON Schema of a workload's file, for editors.
pub fn schema() -> Value {
    let name = ("name", json!({"type": ["string", "integer"], "pattern": "^[A-Za-z0-9_-]+$"}));
    let sample_size = json!({"description": "Only the first so many rows.", "type": "integer", "minimum": 0});
    let list = |variants: Vec<Value>, keys: &[(&str, Value)]| {
        let variants = Vec::from_iter(variants.into_iter().map(|variant| item(variant, keys)));
        json!({"type": ["array", "null"], "items": {"oneOf": variants}})
    };
    let domains = Vec::from_iter(variants::<Domain>().into_iter().flat_map(|variant| domain(variant, &sample_size)));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Quadrat workload",
        "type": "object",
        "properties": {
            "domain": {"anyOf": domains},
            "pipeline": list(variants::<Action>(), &[name.clone(), ("on_error", inline::<OnError>())]),
            "sink": list(variants::<Output>(), &[name]),
        },
        "required": ["domain"],
        "additionalProperties": false,
    })
}

fn inline<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .subschema_for::<T>()
        .to_value()
}

/// Each variant of an enum, with every spelling of its type.
fn variants<T: JsonSchema>() -> Vec<Value> {
    let Value::Array(mut variants) = inline::<T>()["oneOf"].take() else { return Vec::new() };
    for variant in &mut variants {
        let usual = variant["properties"]["type"]["const"].as_str().unwrap_or_default().to_owned();
        let aliases = TYPE_ALIASES.iter().filter(|(_, own)| *own == usual).map(|(alias, _)| *alias);
        let names = [usual.as_str()].into_iter().chain(aliases);
        let spellings = Vec::from_iter(names.flat_map(|name| TYPE_PREFIXES.map(|prefix| format!("{prefix}{name}"))));
        variant["properties"]["type"] = json!({"enum": spellings});
        variant["additionalProperties"] = false.into();
    }
    variants
}

fn item(mut variant: Value, keys: &[(&str, Value)]) -> Value {
    let arguments = &variant["properties"]["args"];
    let are_optional = arguments["properties"].is_object() && arguments["required"].is_null();
    variant["required"] = if are_optional { json!(["name", "type"]) } else { json!(["name", "type", "args"]) };
    keys.iter().for_each(|(key, schema)| variant["properties"][key] = schema.clone());
    variant
}

/// A domain with its arguments under `args`, and with them beside its type.
fn domain(mut nested: Value, sample_size: &Value) -> [Value; 2] {
    nested["properties"]["sample_size"] = sample_size.clone();
    let arguments = &mut nested["properties"]["args"];
    arguments["properties"]["sample_size"] = sample_size.clone();
    for (alias, usual) in ARGUMENT_ALIASES {
        if let Some(schema) = arguments["properties"].get(usual).cloned() {
            arguments["properties"][alias] = schema;
            arguments["required"].as_array_mut().into_iter().for_each(|keys| keys.retain(|key| key != usual));
            arguments["oneOf"] = json!([{"required": [usual]}, {"required": [alias]}]);
        }
    }
    let mut flat = arguments.clone();
    flat["properties"]["type"] = nested["properties"]["type"].clone();
    flat["description"] = nested["description"].clone();
    flat["required"].as_array_mut().into_iter().for_each(|keys| keys.push("type".into()));
    [flat, nested]
}
