//! GeoJSON: a geometry, a feature, a collection, or any of those line by line.
//!
//! serde finds each feature's geometry and properties without building them. They are then read on every core, and
//! one that is malformed fails alone.

mod abridged;
mod coordinates;

use std::borrow::Cow;
use std::collections::BTreeMap;

use geo_types::{Geometry, LineString, MultiPolygon, Point};
use itertools::Itertools;
use quadrat_raster::features::{Features, Property, position_of};
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use self::abridged::Abridged;
use self::coordinates::Coordinates;
use crate::error::refuse;
use crate::{Error, Result};

const MAX_NESTED_COLLECTIONS: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a GeoJSON object")]
struct Object<'a> {
    #[serde(rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    features: Option<Vec<Option<Feature<'a>>>>,
    #[serde(alias = "Geometry", alias = "GEOMETRY")]
    geometry: Option<&'a RawValue>,
    properties: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    coordinates: Option<&'a RawValue>,
    geometries: Vec<&'a RawValue>,
    crs: Value,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, expecting = "a GeoJSON feature")]
struct Feature<'a> {
    #[serde(borrow, alias = "Geometry", alias = "GEOMETRY")]
    geometry: Option<&'a RawValue>,
    properties: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    /// Present if this is a bare geometry, where a feature belongs.
    #[serde(alias = "geometries")]
    coordinates: Option<IgnoredAny>,
}

/// The features, and the name of the CRS if the file has one.
pub fn read(text: &str, columns: Option<&[String]>) -> Result<(Features, Option<String>)> {
    // RFC 8142 starts each record with this separator.
    let text = if text.starts_with('\u{1e}') { text.replace('\u{1e}', " ").into() } else { Cow::Borrowed(text) };
    let (mut features, mut bare, mut crs) = (Vec::new(), BTreeMap::new(), None);
    let (document, objects) =
        (&Abridged::new(&text), |text| serde_json::Deserializer::from_str(text).into_iter::<Object>());
    for object in objects(&document.text) {
        let object = object.map_err(|error| {
            // Only the whole text has the right line and column.
            let error = objects(&text).find_map(Result::err).unwrap_or(error);
            Error::Request(format!("it is not valid GeoJSON: {error}"))
        })?;
        crs = crs.or_else(|| crs_name(&object.crs));
        match (object.kind.as_deref().map(str::to_lowercase).as_deref(), &object.features) {
            (Some("featurecollection"), Some(members)) => {
                features.extend(members.iter().map(|member| member.unwrap_or_default()))
            }
            (Some("feature"), _) => features.push(Feature {
                geometry: object.geometry,
                properties: object.properties,
                id: object.id,
                coordinates: None,
            }),
            (None | Some("featurecollection"), _) => refuse!("it is not GeoJSON: an object has no type or no features"),
            _ => {
                bare.insert(features.len(), object.zone(document, 0));
                features.push(Feature::default());
            }
        }
    }

    let names = features.iter().take(if columns.is_some() { 100 } else { usize::MAX });
    let names =
        names.flat_map(|feature| feature.properties().0).map(|(name, _)| name).unique().map(String::from).collect_vec();
    let (is_exact, columns) = (columns.is_none(), columns.unwrap_or(&names));
    let own = features.par_iter().with_min_len(1024).filter_map(Feature::crs).collect::<Vec<_>>();
    let Ok(own) = own.into_iter().dedup().at_most_one() else { refuse!("its geometries name different CRSs") };
    let crs = own.or(crs);
    let read_feature = |feature: &Feature| (feature.zone(document), feature.values(document, columns, is_exact));
    let (mut zones, mut rows): (Vec<_>, Vec<_>) = features.par_iter().with_min_len(4).map(read_feature).unzip();
    bare.into_iter().for_each(|(position, zone)| zones[position] = zone);
    let column = |index: usize| {
        let is_present = rows.iter().any(|row| row[index].is_some());
        is_present.then(|| {
            Property::column(&rows.iter_mut().map(|row| row[index].take().unwrap_or(Property::Null)).collect_vec())
        })
    };
    let columns = (0..columns.len()).map(column).collect();
    Ok((Features { zones, columns, names, crs: None }, crs))
}

/// The geometry of an event, which must be a Polygon or a MultiPolygon.
pub fn area(geometry: &RawValue) -> Result<Zone, ZoneError> {
    let document = Abridged::new(geometry.get());
    let object = Object::parse(&document.text)?;
    match object.kind.as_deref() {
        Some("Polygon" | "MultiPolygon") => object.zone(&document, 0),
        other => Err(ZoneError::NotAnArea(other.unwrap_or("geometry with no type").into())),
    }
}

fn zone(geometry: &RawValue, document: &Abridged, depth: usize) -> Result<Zone, ZoneError> {
    Object::parse(geometry.get())?.zone(document, depth)
}

/// The `crs` member of GeoJSON's first edition, which GDAL and QGIS still write.
fn crs_name(crs: &Value) -> Option<String> {
    let properties = &crs["properties"];
    properties["name"]
        .as_str()
        .map(String::from)
        .or_else(|| properties["code"].as_u64().map(|code| format!("EPSG:{code}")))
}

impl<'a> Object<'a> {
    fn parse(geometry: &'a str) -> Result<Self, ZoneError> {
        serde_json::from_str(geometry).map_err(|_| ZoneError::Malformed("it is not a GeoJSON geometry".into()))
    }

    fn zone(&self, document: &Abridged, depth: usize) -> Result<Zone, ZoneError> {
        let kind = self.kind.as_deref().unwrap_or("geometry with no type");
        if kind.eq_ignore_ascii_case("geometrycollection") && depth < MAX_NESTED_COLLECTIONS {
            return Zone::union(self.geometries.iter().map(|member| zone(member, document, depth + 1)));
        }
        let coordinates = self.coordinates.map_or("[]", |coordinates| document.restore(coordinates));
        let geometry = |reader: &mut Coordinates| {
            Ok(match kind.to_lowercase().as_str() {
                "polygon" => Geometry::from(reader.polygon()?),
                "multipolygon" => MultiPolygon(reader.list(Coordinates::polygon)?).into(),
                "point" if coordinates == "[]" => return Err(ZoneError::Empty),
                "point" => Point(reader.position()?).into(),
                "linestring" => LineString(reader.line()?).into(),
                "multilinestring" => Geometry::MultiLineString(reader.list(Coordinates::line)?.into_iter().collect()),
                "multipoint" => Geometry::MultiPoint(reader.line()?.into()),
                _ => return Err(ZoneError::NotAnArea(kind.into())),
            })
        };
        Coordinates::read(coordinates, geometry)?.try_into()
    }
}

impl<'a> Feature<'a> {
    fn zone(&self, document: &Abridged) -> Result<Zone, ZoneError> {
        match (self.geometry, self.coordinates) {
            (Some(geometry), _) => zone(geometry, document, 0),
            (None, Some(_)) => {
                Err(ZoneError::Malformed("it stands among the features, but is not in a Feature".into()))
            }
            (None, None) => Err(ZoneError::Empty),
        }
    }

    /// PostGIS names the CRS in each geometry.
    fn crs(&self) -> Option<String> {
        crs_name(
            &Object::parse(self.geometry.map(RawValue::get).filter(|geometry| geometry.contains("\"crs\""))?).ok()?.crs,
        )
    }

    fn properties(&self) -> Members<'a> {
        self.properties.and_then(|properties| serde_json::from_str(properties.get()).ok()).unwrap_or_default()
    }

    /// The feature's own `id` stands in for a property of that name.
    fn values(&self, document: &Abridged, columns: &[String], is_exact: bool) -> Vec<Option<Property>> {
        if columns.is_empty() {
            return Vec::new();
        }
        let (names, values): (Vec<_>, Vec<_>) = self.properties().0.into_iter().rev().unzip();
        let value = |column: &String| {
            let index = position_of(column, &names).filter(|&index| !is_exact || names[index] == *column);
            index.map(|index| values[index]).or(self.id.filter(|_| column == "id" && !is_exact))
        };
        columns.iter().map(|column| value(column).map(|value| property(document.restore(value)))).collect()
    }
}

/// The members of an object, in the order of its text.
#[derive(Default)]
struct Members<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).try_collect().map(Self)
    }
}

fn property(written: &str) -> Property {
    match serde_json::from_str(written) {
        Ok(Value::Null) => Property::Null,
        Ok(Value::Bool(truth)) => Property::Boolean(truth),
        Ok(Value::String(text)) => Property::Text(text),
        Ok(Value::Number(number)) if let Some(whole) = number.as_i64() => Property::Whole(whole),
        // An integer too long for 64 bits is an id, whose digits a double would change.
        Ok(Value::Number(number)) if written.contains(['.', 'e', 'E']) => {
            number.as_f64().map_or(Property::Null, Property::Real)
        }
        _ => Property::Text(written.into()),
    }
}
