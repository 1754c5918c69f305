//! JSON and GeoJSON.

use std::io::{self, Write};
use std::iter::zip;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt};
use geo_types::{Coord, Geometry, Polygon};
use itertools::Itertools;

use super::cells::{Cell, Cells};
use super::geometry::Geometries;
use super::sheet::{Sheet, Texts};
use super::{GEOMETRY_ROWS, TEXT_ROWS, converted};
use crate::query::{About, Rows};
use crate::zones::POSITION;
use crate::{Answer, Result};

/// The contract's word for how a list of this many features ended.
pub fn list_status(features: usize, failures: usize) -> &'static str {
    match failures {
        0 => "success",
        _ if failures < features => "partial_success",
        _ => "failed",
    }
}

/// `{"status": ..., "data": [...]}`, and `failed` if any feature of a list did.
pub(super) async fn write_document(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    let about = Arc::clone(&answer.about);
    let mut items = converted(answer, TEXT_ROWS, objects).peekable();
    std::pin::Pin::new(&mut items).peek().await;
    let failures = about.failures()?;
    let status = list_status(about.zone_count(), failures.len());
    write!(out, "{{\"status\":\"{status}\",\"data\":")?;
    write_list(items, Sheet::write, out).await?;
    if let Some(labels) = about.zones.labels().filter(|_| !failures.is_empty()) {
        let (ids, id_field) = (Cells::new(labels.column(0), None)?, labels.schema_ref().field(0).name());
        let mut text = Vec::new();
        for failure in &failures {
            let position = (POSITION, Cell::Whole(failure.feature.into()));
            let members = [
                (id_field.as_str(), ids.get(failure.feature as usize)),
                position,
                ("detail", Cell::Text(&failure.detail)),
            ];
            let members: Vec<_> =
                members.into_iter().unique_by(|(name, _)| *name).map(|(name, cell)| (key(name), cell)).collect();
            text.push(b',');
            write_object(members.iter().map(|(key, cell)| (&key[..], *cell)), &mut text);
        }
        out.write_all(&[b",\"failed\":[", &text[1..], b"]"].concat())?;
    }
    Ok(out.write_all(b"}\n")?)
}

/// The rows as a list of objects.
pub async fn write_json_rows(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    write_list(converted(answer, TEXT_ROWS, objects), Sheet::write, out).await
}

pub(super) async fn write_geojson(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    let geometries = Geometries::new(&answer.about)?;
    let features = move |about: &About, rows: &Rows| {
        let (columns, keys, mut text) = (Cells::of_batch(about, &rows.batch)?, keys(about), Vec::new());
        geometries.for_each(about, rows, write_geometry, |row, geometry| {
            text.extend(b",\n{\"type\":\"Feature\",\"properties\":");
            write_object(keys.iter().zip(&columns).map(|(key, cells)| (&key[..], cells.get(row))), &mut text);
            text.extend(b",\"geometry\":");
            text.extend(geometry.unwrap_or(b"null"));
            text.push(b'}');
        })?;
        Ok(text)
    };
    out.write_all(b"{\"type\":\"FeatureCollection\",\"features\":")?;
    write_list(converted(answer, GEOMETRY_ROWS, features), |text, out| out.write_all(&text), out).await?;
    Ok(out.write_all(b"}\n")?)
}

/// Writes items that each start with a comma.
async fn write_list<T>(
    mut items: impl Stream<Item = Result<T>> + Unpin,
    write: impl Fn(T, &mut dyn Write) -> io::Result<()>,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    out.write_all(b"[")?;
    if let Some(first) = items.try_next().await? {
        let mut text = Vec::new();
        write(first, &mut text)?;
        out.write_all(&text[1..])?;
    }
    while let Some(item) = items.try_next().await? {
        write(item, out)?;
    }
    Ok(out.write_all(b"]")?)
}

fn objects(about: &About, rows: &Rows) -> Result<Sheet> {
    Ok(objects_of(&Cells::of_batch(about, &rows.batch)?, &keys(about), rows.batch.num_rows()))
}

/// Any batch's rows as JSON objects, each after a comma.
///
/// # Errors
/// If a column's type has no text.
pub fn json_objects(batch: &RecordBatch) -> Result<Vec<u8>> {
    let keys: Vec<_> = batch.schema_ref().fields().iter().map(|field| key(field.name())).collect();
    Ok(objects_of(&Cells::of_plain_batch(batch)?, &keys, batch.num_rows()).into_vec())
}

fn objects_of(columns: &[Cells], keys: &[Vec<u8>], rows: usize) -> Sheet {
    if keys.is_empty() {
        return Sheet::repeating(b",{}", rows);
    }
    let members = zip(keys, columns).enumerate().map(|(index, (key, cells))| {
        let start = [if index == 0 { &b",{"[..] } else { b"," }, key].concat();
        Texts::new(cells, rows, |cell, text| {
            write_member((&start, cell), text);
            text.extend((index + 1 == keys.len()).then_some(b'}'));
        })
    });
    Sheet::new(members)
}

pub(super) fn keys(about: &About) -> Vec<Vec<u8>> {
    about.schema.fields().iter().map(|field| key(field.name())).collect()
}

fn key(name: &str) -> Vec<u8> {
    format!("{}:", serde_json::Value::from(name)).into_bytes()
}

pub(super) fn write_object<'a>(members: impl Iterator<Item = (&'a [u8], Cell<'a>)>, out: &mut Vec<u8>) {
    write_joined(members, *b"{}", out, write_member);
}

#[inline]
pub(super) fn write_member((key, cell): (&[u8], Cell), out: &mut Vec<u8>) {
    out.extend_from_slice(key);
    match cell {
        Cell::Null => out.extend(b"null"),
        Cell::Text(text) => drop(serde_json::to_writer(out, text)),
        Cell::Date(_) => write_joined([cell], *b"\"\"", out, Cell::write_to),
        _ => cell.write_to(out),
    }
}

#[inline]
fn write_joined<T>(
    items: impl IntoIterator<Item = T>,
    [open, close]: [u8; 2],
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

fn write_geometry(geometry: &Geometry, out: &mut Vec<u8>) -> Result<()> {
    fn position(at: &Coord, out: &mut Vec<u8>) {
        write_joined([at.x, at.y].map(Cell::Real), *b"[]", out, Cell::write_to);
    }
    fn polygon(polygon: &Polygon, out: &mut Vec<u8>) {
        let rings = [polygon.exterior()].into_iter().chain(polygon.interiors());
        write_joined(rings, *b"[]", out, |ring, out| write_joined(ring, *b"[]", out, position));
    }
    let start = |kind: &str, out: &mut Vec<u8>| write!(out, "{{\"type\":\"{kind}\",\"coordinates\":");
    match geometry {
        Geometry::Point(point) => start("Point", out).map(|()| position(&point.0, out))?,
        Geometry::MultiPoint(points) => start("MultiPoint", out)
            .map(|()| write_joined(points.iter().map(|point| &point.0), *b"[]", out, position))?,
        Geometry::Polygon(one) => start("Polygon", out).map(|()| polygon(one, out))?,
        Geometry::MultiPolygon(many) => {
            start("MultiPolygon", out).map(|()| write_joined(many, *b"[]", out, polygon))?
        }
        _ => return Ok(out.write_all(b"null")?),
    }
    Ok(out.write_all(b"}")?)
}
