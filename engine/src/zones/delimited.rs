//! CSV with a column of WKT or hex WKB, or with columns of longitude and latitude.

use csv::{ReaderBuilder, StringRecord};
use geo_types::{Geometry, Point};
use itertools::Itertools;
use quadrat_raster::features::{Features, Property, position_of};
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;
use wkt::TryFromWkt;

use crate::error::refuse;
use crate::{Error, Result};

const GEOMETRY_NAMES: [&str; 7] = ["WKT", "geometry", "geom", "the_geom", "wkb", "wkt_geom", "wkb_geometry"];
const POINT_NAMES: [[&str; 2]; 5] =
    [["longitude", "latitude"], ["lon", "lat"], ["lng", "lat"], ["long", "lat"], ["x", "y"]];
/// A title and notes may stand above the header.
const MAX_HEADER_LINE: usize = 20;
/// The WKT parser recurses, and no real geometry nests deeper.
const MAX_WKT_DEPTH: i32 = 16;

#[derive(Clone, Copy)]
enum Place {
    Geometry(usize),
    Point([usize; 2]),
}

impl Place {
    fn in_header(header: &StringRecord) -> Option<Self> {
        let names = header.iter().collect_vec();
        let point = |[x, y]: &[&str; 2]| Some(Self::Point([position_of(x, &names)?, position_of(y, &names)?]));
        GEOMETRY_NAMES
            .iter()
            .find_map(|name| position_of(name, &names))
            .map(Self::Geometry)
            .or_else(|| POINT_NAMES.iter().find_map(point))
    }

    fn zone(self, record: &StringRecord) -> Result<Zone, ZoneError> {
        let cell = |index| record.get(index).filter(|cell| !cell.is_empty()).ok_or(ZoneError::Empty);
        // A coordinate has no thousands, so its comma can only be a decimal one.
        let number = |text: &str| {
            text.replace(',', ".").parse().map_err(|_| ZoneError::Malformed(format!("{text} is not a number")))
        };
        match self {
            Self::Point([x, y]) => Geometry::from(Point::new(number(cell(x)?)?, number(cell(y)?)?)).try_into(),
            Self::Geometry(index) => match split_srid(cell(index)?).1 {
                text if let Ok(bytes) = hex::decode(text.trim_start_matches("\\x")) => Zone::from_wkb(&bytes),
                text if nests_too_deeply(text) => Err(ZoneError::Malformed("its parentheses nest too deeply".into())),
                text => Geometry::try_from_wkt_str(text)
                    .map_err(|error| ZoneError::Malformed(error.to_string()))?
                    .try_into(),
            },
        }
    }
}

/// PostGIS writes `SRID=3857;POLYGON(...)`.
fn split_srid(text: &str) -> (Option<&str>, &str) {
    text.strip_prefix("SRID=")
        .and_then(|rest| rest.split_once(';'))
        .map_or((None, text), |(code, rest)| (Some(code), rest))
}

fn nests_too_deeply(text: &str) -> bool {
    let mut depth = 0;
    text.bytes().any(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth > MAX_WKT_DEPTH
    })
}

/// The features, and the name of the CRS if the geometries carry one.
pub fn read(text: &str, columns: &[String]) -> Result<(Features, Option<String>)> {
    let records = |delimiter| {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        reader.into_records().filter_ok(|record| record.iter().any(|cell| !cell.is_empty()))
    };
    // The header is the first line that names the geometry, and the delimiter is the one under which it does.
    let found = b",;\t|".iter().filter_map(|&delimiter| {
        let mut lines = records(delimiter).take(MAX_HEADER_LINE).flatten().enumerate();
        lines.find_map(|(line, header)| Some((line, delimiter, Place::in_header(&header)?, header)))
    });
    let Some((line, delimiter, place, header)) = found.min_by_key(|(line, ..)| *line) else {
        refuse!("it has no column named WKT or geometry, and no columns named longitude and latitude");
    };
    let rows: Vec<_> =
        records(delimiter).skip(line + 1).try_collect().map_err(|error| Error::Request(error.to_string()))?;
    if let Some(row) = rows.iter().find(|row| row.iter().skip(header.len()).any(|cell| !cell.is_empty())) {
        let line = row.position().map_or(0, csv::Position::line);
        refuse!(
            "line {line} has {} cells, and the header has {}; put quotes around each geometry",
            row.len(),
            header.len()
        );
    }

    let names = header.iter().map(String::from).collect_vec();
    let column = |name: &String| {
        let index = position_of(name, &names)?;
        Some(Property::column(&rows.iter().map(|row| property(row.get(index).unwrap_or_default())).collect_vec()))
    };
    let codes = rows
        .iter()
        .filter_map(|row| if let Place::Geometry(index) = place { split_srid(row.get(index)?).0 } else { None });
    let Ok(code) = codes.dedup().at_most_one() else { refuse!("its geometries have different SRIDs") };
    let zones = rows.par_iter().with_min_len(16).map(|row| place.zone(row)).collect();
    Ok((
        Features { zones, columns: columns.iter().map(column).collect(), names, crs: None },
        code.map(|code| format!("EPSG:{code}")),
    ))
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
