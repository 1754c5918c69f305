//! CSV with a column of WKT or hex WKB, or with columns of longitude and latitude.

use csv::StringRecord;
use geo_types::{Geometry, Point};
use itertools::Itertools;
use quadrat_raster::features::{Features, Property, position_of};
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;
use wkt::TryFromWkt;

use crate::Result;
use crate::delimited::{self, Header};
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
    fn in_header(header: &StringRecord) -> Option<Self> {
        let names = header.iter().collect_vec();
        GEOMETRY_NAMES
            .iter()
            .find_map(|name| position_of(name, &names))
            .map(Self::Geometry)
            .or_else(|| delimited::point_columns(&names).map(Self::Point))
    }

    fn holds(self, column: usize) -> bool {
        match self {
            Self::Geometry(own) => own == column,
            Self::Point(own) => own.contains(&column),
        }
    }

    fn zone(self, record: &StringRecord) -> Result<Zone, ZoneError> {
        let cell = |index| record.get(index).filter(|cell| !cell.is_empty()).ok_or(ZoneError::Empty);
        let number = |text: &str| {
            delimited::decimal(text).ok_or_else(|| ZoneError::Malformed(format!("{text} is not a number")))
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
pub fn read(text: &str, columns: Option<&[String]>) -> Result<(Features, Option<String>)> {
    let Some(header) = Header::find(text.as_bytes(), Place::in_header) else {
        refuse!("it has no column named WKT or geometry, and no columns named longitude and latitude");
    };
    let mut rows: Vec<_> = header.rows(text.as_bytes()).try_collect()?;
    rows.iter_mut().for_each(StringRecord::trim);

    let (place, names) = (header.found, header.names.iter().collect_vec());
    let others = names.iter().enumerate().filter(|(index, name)| !(place.holds(*index) || name.is_empty()));
    let others = others.map(|(_, name)| name.to_string()).collect_vec();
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
        Features { zones, columns: columns.unwrap_or(&others).iter().map(column).collect(), names: others, crs: None },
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
