//! CSV with a column of WKT or hex WKB, or with columns of longitude and latitude.

use geo_types::{Geometry, Point};
use itertools::Itertools;
use quadrat_raster::features::{Features, Property, position_of};
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;
use wkt::TryFromWkt;

use crate::Result;
use crate::delimited::{self, Row, Rules, RunningTotal, TextTable};
use crate::error::refuse;

const GEOMETRY_NAMES: [&str; 7] = ["WKT", "geometry", "geom", "the_geom", "wkb", "wkt_geom", "wkb_geometry"];
/// The WKT parser recurses, and no real geometry nests deeper.
const MAX_WKT_DEPTH: i32 = 16;

#[derive(Clone, Copy)]
enum Place {
    Geometry(usize),
    Point([usize; 2]),
}

impl Place {
    fn in_header(names: &[String]) -> Option<Self> {
        GEOMETRY_NAMES
            .iter()
            .find_map(|name| position_of(name, names))
            .map(Self::Geometry)
            .or_else(|| delimited::point_columns(names).map(Self::Point))
    }

    fn holds(self, column: usize) -> bool {
        match self {
            Self::Geometry(own) => own == column,
            Self::Point(own) => own.contains(&column),
        }
    }

    fn zone(self, row: &Row) -> Result<Zone, ZoneError> {
        let cell = |index| Some(row.cell(index).trim()).filter(|cell| !cell.is_empty()).ok_or(ZoneError::Empty);
        let number = |text: &str| {
            delimited::decimal(text).ok_or_else(|| ZoneError::Malformed(format!("{text} is not a number")))
        };
        match self {
            Self::Point([x, y]) => Geometry::from(Point::new(number(cell(x)?)?, number(cell(y)?)?)).try_into(),
            Self::Geometry(index) => match cell(index)? {
                text if let Some(bytes) = hex_bytes(text) => Zone::from_wkb(&bytes),
                text => from_wkt(split_srid(text).1),
            },
        }
    }
}

fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.trim_start_matches("\\x")).ok()
}

/// PostGIS writes `SRID=3857;POLYGON(...)`.
fn split_srid(text: &str) -> (Option<&str>, &str) {
    match text.split_at_checked(5).and_then(|(start, rest)| Some((start, rest.split_once(';')?))) {
        Some((start, (code, rest))) if start.eq_ignore_ascii_case("SRID=") => (Some(code), rest),
        _ => (None, text),
    }
}

/// The SRID that a geometry carries, as text or as WKB. In WKB, a flag in the type says that one follows.
fn srid(text: &str) -> Option<String> {
    match text.get(..20).and_then(hex_bytes).as_deref() {
        Some(&[0, flags, _, _, _, a, b, c, d, ..] | &[1, _, _, _, flags, d, c, b, a, ..]) if flags & 0x20 != 0 => {
            Some(u32::from_be_bytes([a, b, c, d]).to_string())
        }
        _ => split_srid(text).0.map(String::from),
    }
}

fn from_wkt(text: &str) -> Result<Zone, ZoneError> {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        if depth > MAX_WKT_DEPTH {
            return Err(ZoneError::Malformed("its parentheses nest too deeply".into()));
        }
        // The parser would stop here, and drop the rest.
        if byte == b')' && depth == 0 && at + 1 < text.len() {
            return Err(ZoneError::Malformed("text follows its last parenthesis".into()));
        }
    }
    // GDAL and PostGIS write heights without the `Z` that announces them.
    let (kind, rest) = text.split_at(text.find('(').unwrap_or(text.len()));
    let has_heights =
        rest.split(',').next().is_some_and(|first| first.replace(['(', ')'], "").split_whitespace().count() == 3);
    let tag = if has_heights && !kind.trim_end().ends_with(['Z', 'z', 'M', 'm']) { " Z" } else { "" };
    Geometry::try_from_wkt_str(&format!("{kind}{tag}{rest}"))
        .map_err(|error| ZoneError::Malformed(error.to_string()))?
        .try_into()
}

/// The features, and the name of the CRS if the geometries carry one.
pub fn read(text: &str, columns: Option<&[String]>) -> Result<(Features, Option<String>)> {
    let table = TextTable::new(text.as_bytes())?;
    let Some(header) = table.header(Place::in_header) else {
        refuse!("it has no column named WKT or geometry, and no columns named longitude and latitude");
    };
    // The text is in memory already, and one geometry may be most of it.
    let rules = Rules { max_row_bytes: u64::MAX, ..Rules::default() };
    let rows: Vec<Row> = table.rows(&header, rules)?.try_collect()?;
    let (place, names) = (header.found, &header.names);

    let is_placing = |name: &&String| names.iter().positions(|other| other == *name).any(|index| place.holds(index));
    if let Some(name) = names.iter().duplicates().find(is_placing) {
        refuse!("it has two columns named {name}");
    }
    let zones: Vec<_> = rows.par_iter().with_min_len(16).map(|row| place.zone(row)).collect();
    let crs = match place {
        Place::Geometry(index) => crs_of_geometries(&rows, index)?,
        Place::Point(_) => {
            refuse_totals(&rows, &zones)?;
            None
        }
    };

    let others = names.iter().enumerate().filter(|(index, name)| !(place.holds(*index) || name.is_empty()));
    let others = others.map(|(_, name)| name.clone()).collect_vec();
    let column = |name: &String| {
        let index = position_of(name, names)?;
        Some(Property::column(&rows.iter().map(|row| property(row.cell(index).trim())).collect_vec()))
    };
    let columns = columns.unwrap_or(&others).iter().map(column).collect();
    Ok((Features { zones, columns, names: others, crs: None }, crs))
}

fn crs_of_geometries(rows: &[Row], index: usize) -> Result<Option<String>> {
    let codes = rows.iter().filter_map(|row| srid(row.cell(index).trim()));
    let Ok(code) = codes.dedup().at_most_one() else { refuse!("its geometries have different SRIDs") };
    Ok(code.map(|code| format!("EPSG:{code}")))
}

fn refuse_totals(rows: &[Row], points: &[Result<Zone, ZoneError>]) -> Result<()> {
    let mut total = RunningTotal::default();
    for (row, zone) in rows.iter().zip(points) {
        if let Some(point) = zone.as_ref().ok().and_then(|zone| zone.vertices().next()) {
            total.add(row, point.into())?;
        }
    }
    Ok(())
}

/// A cell is a number only if writing the number gives the cell back, so that `007` and `1.10` stay as they are.
fn property(cell: &str) -> Property {
    match (cell.parse::<i64>(), cell.parse::<f64>()) {
        _ if cell.is_empty() => Property::Null,
        (Ok(whole), _) if whole.to_string() == cell => Property::Whole(whole),
        (Err(_), Ok(real)) if real.is_finite() && cell.contains('.') && real.to_string() == cell => {
            Property::Real(real)
        }
        _ => Property::Text(cell.into()),
    }
}
