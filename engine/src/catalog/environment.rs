//! Global Forest Watch's data environment: a JSON list of layers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use quadrat_raster::lake::{TILE_ID, TileScheme, TileSet};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::calc::{Calc, Decoding};
use super::meanings::{Meanings, ValueTable};
use super::prefixes::Prefixes;
use super::{Definition, Origin, Storage};
use crate::error::refuse;
use crate::{Error, Result, text};

/// Layer definitions. Callers send every layer that they have, so one is checked only when it is used.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    layers: Vec<Value>,
    /// Of two layers with one name, the first counts.
    positions: HashMap<String, usize>,
    allowed: Option<Prefixes>,
}

/// A layer: tiles at `source_uri`, or `calc` applied to `source_layer`.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Layer")]
struct Fields {
    /// What SQL calls the layer.
    name: String,
    /// A path or URL that holds `{tile_id}`.
    source_uri: Option<String>,
    /// `DEGREES/PIXELS` of one square tile. By default `10/40000`.
    grid: Option<String>,
    /// `nw`, the default, names a tile `10S_060W`, and `nwse` names it `060W_20S_050W_10S`.
    tile_scheme: Option<String>,
    /// The layer whose code is `A` in `calc`.
    source_layer: Option<String>,
    /// An expression of `A` and `area`, in numpy's notation.
    calc: Option<String>,
    /// The code that means no data: a number, `"nan"`, or null for none.
    #[serde(default = "zero")]
    #[schemars(extend("type" = ["number", "string", "null"]))]
    no_data: Value,
    /// What the codes mean.
    raster_table: Option<ValueTable>,
    /// From a code `A` to its value, if there is no table.
    decode_expression: Option<String>,
}

fn zero() -> Value {
    0.into()
}

impl Environment {
    /// Reads a list of layers.
    ///
    /// # Errors
    /// If the document is not a list.
    pub fn new(document: Value) -> Result<Self> {
        let Value::Array(layers) = document else { refuse!("The environment must be a list of layers") };
        let names =
            layers.iter().enumerate().rev().filter_map(|(index, layer)| Some((layer["name"].as_str()?.into(), index)));
        Ok(Self { positions: names.collect(), layers, allowed: None })
    }

    /// Reads a JSON file. A relative `source_uri` in it is relative to the file.
    ///
    /// # Errors
    /// If the file cannot be read or is not a list.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path).map_err(|error| Error::Request(error.to_string()))?;
            Self::new(serde_json::from_str(&text::decode(&bytes)?).map_err(|error| Error::Request(error.to_string()))?)
        };
        let mut environment = read().map_err(|error| Error::Request(format!("{}: {error}", path.display())))?;
        let folder = path.parent().unwrap_or(path);
        for address in environment.layers.iter_mut().filter_map(|layer| layer.get_mut("source_uri")) {
            if let Some(relative) = address.as_str().filter(|address| !address.is_empty() && !address.contains("://")) {
                *address = folder.join(relative).to_string_lossy().into();
            }
        }
        Ok(environment)
    }

    /// Refuses any layer that is used and whose tiles are not under one of these prefixes.
    #[must_use]
    pub fn restricted_to(self, allowed: Option<Prefixes>) -> Self {
        Self { allowed, ..self }
    }

    /// The JSON Schema of an environment's file.
    pub fn schema() -> Value {
        let mut schema = schemars::schema_for!(Vec<Fields>).to_value();
        schema["title"] = "Quadrat environment".into();
        schema
    }

    /// The layers as they were given.
    pub fn to_json(&self) -> Value {
        self.layers.clone().into()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().filter_map(|layer| layer["name"].as_str())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// Checks a layer. `source` gives the layer that a derived one stands on.
    pub(super) fn definition(
        &self,
        name: &str,
        source: impl FnOnce(&str) -> Result<Definition, String>,
    ) -> Result<Option<Definition>, String> {
        let Some(layer) = self.positions.get(name).map(|&index| &self.layers[index]) else { return Ok(None) };
        check_spelling(layer)?;
        let fields: Fields = serde_path_to_error::deserialize(layer).map_err(|error| error.to_string())?;
        let nodata = match &fields.no_data {
            Value::Null => None,
            code => {
                let number = code.as_f64().or_else(|| code.as_str()?.trim().parse().ok());
                Some(number.ok_or_else(|| format!("its no_data, {code}, is not a number, \"nan\" or null"))?)
            }
        };
        let given = |field: &Option<String>| field.clone().filter(|text| !text.trim().is_empty());
        let origin = match (given(&fields.source_uri), given(&fields.source_layer), given(&fields.calc)) {
            (Some(address), ..) if self.allowed.as_ref().is_some_and(|allowed| !allowed.hold(&address)) => {
                return Err("its source_uri is not under a prefix that this deployment allows".into());
            }
            (Some(address), ..) => Origin::Stored(Storage::Tiles(tile_set(address, &fields)?)),
            (None, Some(layer), Some(calc)) => Origin::Derived(Box::new(source(&layer)?), Calc::parse(&calc)?),
            _ => return Err("it needs a source_uri, or a source_layer and a calc".into()),
        };
        let meanings = fields.raster_table.map(|table| Meanings::new(name, table, nodata)).transpose()?.flatten();
        let decoding = match (meanings, given(&fields.decode_expression)) {
            (Some(meanings), _) => Decoding::Table(Arc::new(meanings)),
            (None, Some(expression)) => Decoding::parse(&expression)?,
            (None, None) => Decoding::None,
        };
        Ok(Some(Definition { name: fields.name, origin, nodata, decoding }))
    }
}

/// Unknown fields are ignored, since callers send many. One that is nearly ours would change the answer unseen.
fn check_spelling(value: &Value) -> Result<(), String> {
    const FIELDS: &str = "source_uri grid tile_scheme source_layer calc no_data raster_table decode_expression rows \
                          default_meaning value meaning";
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase())
    }
    let Value::Object(members) = value else {
        return value.as_array().into_iter().flatten().try_for_each(check_spelling);
    };
    members.iter().try_for_each(|(key, member)| match FIELDS.split(' ').find(|field| letters(field).eq(letters(key))) {
        Some(field) if !members.contains_key(field) => Err(format!("its field {key} must be written {field}")),
        Some(_) => check_spelling(member),
        None => Ok(()),
    })
}

fn tile_set(address: String, fields: &Fields) -> Result<TileSet, String> {
    if !address.contains(TILE_ID) {
        return Err(format!("its source_uri does not hold {TILE_ID}"));
    }
    let grid =
        fields.grid.as_deref().map(str::parse).transpose().map_err(|error| format!("{error}"))?.unwrap_or_default();
    let scheme = match fields.tile_scheme.as_deref() {
        None | Some("nw") => TileScheme::Corner,
        Some("nwse") => TileScheme::Bounds,
        Some(other) => return Err(format!("its tile_scheme, {other}, is neither nw nor nwse")),
    };
    Ok(TileSet { address, grid, scheme })
}
