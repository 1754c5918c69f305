//! The types of a text table's columns, and their cells as Arrow values.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field};
use quadrat_engine::delimited::decimal;

use super::input::UNNAMED;
use crate::store::manifest::Roles;

const GBIF_WHOLE: &str = "year month day individualcount startdayofyear enddayofyear";
const GBIF_REAL: &str = "coordinateuncertaintyinmeters coordinateprecision elevation elevationaccuracy depth \
    depthaccuracy distancefromcentroidinmeters";
const GBIF_LISTS: &str = "issue mediatype identifiedby recordedby typestatus networkkey";
/// GBIF's other columns are text, but for its keys and these, which are whatever their values are.
const GBIF_OPEN: &str = "gbifid hascoordinate hasgeospatialissues repatriated issequenced";

/// How R, spreadsheets and databases write that there is no number. Among text, such as countries, they are text.
const NO_NUMBER: [&str; 6] = ["NA", "N/A", "#N/A", "NULL", "NaN", "\\N"];

/// What a column's cells have been so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Nothing,
    /// Only words that stand for no number.
    Markers,
    Booleans,
    Wholes,
    /// Such as 1,234, which may be thousands or decimals.
    Ambiguous,
    CommaDecimals,
    PointDecimals,
    Text,
}

/// A column with more cells than this that are no numbers was never meant to hold numbers.
const MAX_STRAYS: usize = 100;

pub struct Evidence {
    rule: Rule,
    numbers: usize,
    /// How many cells made it text, and the first of them.
    strays: (usize, String),
}

enum Rule {
    Infer { seen: Seen, has_decimal_commas: bool },
    Coordinate,
    Weight,
    Whole,
    Real,
    Fixed(DataType),
}

impl Evidence {
    pub fn new(name: &str, roles: &Roles, is_gbif: bool, delimiter: u8) -> Self {
        let is_among = |names: &str| is_gbif && names.split(' ').any(|listed| listed == name);
        let rule = match name {
            _ if name == roles.latitude || name == roles.longitude => Rule::Coordinate,
            _ if Some(name) == roles.weight.as_deref() => Rule::Weight,
            // It may be partial, or an interval.
            "eventdate" => Rule::Fixed(DataType::Utf8),
            _ if is_among(GBIF_WHOLE) => Rule::Whole,
            _ if is_among(GBIF_REAL) => Rule::Real,
            _ if is_among(GBIF_LISTS) => Rule::Fixed(DataType::new_list(DataType::Utf8, true)),
            _ if is_gbif && !name.ends_with("key") && !name.starts_with(UNNAMED) && !is_among(GBIF_OPEN) => {
                Rule::Fixed(DataType::Utf8)
            }
            _ => Rule::Infer { seen: Seen::Nothing, has_decimal_commas: delimiter != b',' },
        };
        Self { rule, numbers: 0, strays: (0, String::new()) }
    }

    /// Whether its cells need looking at.
    pub fn is_open(&self) -> bool {
        !matches!(self.rule, Rule::Fixed(_))
    }

    /// Takes a cell into account, or says what it should have been.
    pub fn weigh(&mut self, cell: &str) -> Result<(), &'static str> {
        let (is_sound, wanted) = match &mut self.rule {
            _ if cell.is_empty() => return Ok(()),
            Rule::Fixed(_) => return Ok(()),
            Rule::Infer { .. } if self.strays.0 > MAX_STRAYS => return Ok(()),
            Rule::Infer { seen, has_decimal_commas } => {
                let own = Seen::of(cell, *has_decimal_commas);
                match own {
                    Seen::Text | Seen::Ambiguous if self.strays.1.is_empty() => self.strays = (1, cell.into()),
                    Seen::Text => self.strays.0 += 1,
                    Seen::Wholes | Seen::CommaDecimals | Seen::PointDecimals => self.numbers += 1,
                    _ => {}
                }
                *seen = seen.and(own);
                return Ok(());
            }
            Rule::Coordinate => (decimal(cell).is_some(), "a number of degrees"),
            Rule::Real => (decimal(cell).is_some(), "a number"),
            Rule::Whole => (whole(cell).is_some(), "a whole number"),
            Rule::Weight => {
                (whole(cell).is_some_and(|weight| weight >= 0), "a whole number from 0 up, without separators")
            }
        };
        if is_sound || is_marker(cell) { Ok(()) } else { Err(wanted) }
    }

    /// The cell that made a column text, if most of its cells are numbers.
    pub fn stray(&self) -> Option<&str> {
        let is_text = matches!(self.rule, Rule::Infer { seen: Seen::Text | Seen::Ambiguous, .. });
        (is_text && (1..=self.numbers.min(MAX_STRAYS)).contains(&self.strays.0)).then_some(&self.strays.1)
    }

    pub fn field(&self, name: &str) -> Field {
        let data_type = match &self.rule {
            Rule::Fixed(data_type) => data_type.clone(),
            Rule::Infer { seen: Seen::Nothing, .. } => DataType::Null,
            Rule::Infer { seen: Seen::Booleans, .. } => DataType::Boolean,
            Rule::Weight | Rule::Whole | Rule::Infer { seen: Seen::Wholes, .. } => DataType::Int64,
            Rule::Coordinate | Rule::Real | Rule::Infer { seen: Seen::CommaDecimals | Seen::PointDecimals, .. } => {
                DataType::Float64
            }
            Rule::Infer { .. } => DataType::Utf8,
        };
        Field::new(name, data_type, true)
    }
}

impl Seen {
    fn of(cell: &str, has_decimal_commas: bool) -> Self {
        let digits = cell.strip_prefix(['-', '−']).unwrap_or(cell).as_bytes();
        match digits {
            // A code such as 007 is no number.
            [b'0', b'0'..=b'9', ..] => Self::Text,
            [b'0'..=b'9', ..] if digits.iter().all(u8::is_ascii_digit) => {
                whole(cell).map_or(Self::Text, |_| Self::Wholes)
            }
            [b'0'..=b'9' | b'.', ..] if decimal(cell).is_some_and(f64::is_finite) => match cell.contains(',') {
                false => Self::PointDecimals,
                true if !has_decimal_commas => Self::Text,
                true if may_have_thousands(cell) => Self::Ambiguous,
                true => Self::CommaDecimals,
            },
            _ if boolean(cell).is_some() => Self::Booleans,
            _ if is_marker(cell) => Self::Markers,
            _ => Self::Text,
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Nothing | Self::Markers, other) | (other, Self::Markers) => other,
            (Self::Wholes, decimals @ (Self::Ambiguous | Self::CommaDecimals | Self::PointDecimals))
            | (decimals @ (Self::Ambiguous | Self::CommaDecimals | Self::PointDecimals), Self::Wholes) => decimals,
            (Self::Ambiguous, Self::CommaDecimals) | (Self::CommaDecimals, Self::Ambiguous) => Self::CommaDecimals,
            _ => Self::Text,
        }
    }
}

fn is_marker(cell: &str) -> bool {
    NO_NUMBER.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

fn may_have_thousands(cell: &str) -> bool {
    let parts = cell.trim_start_matches(['-', '−']).split_once([',', '.']);
    parts.is_some_and(|(head, tail)| head.len() <= 3 && head != "0" && tail.len() == 3)
}

/// Data frames write 3 as 3.0 in a column that has gaps.
fn whole(cell: &str) -> Option<i64> {
    let as_real = || decimal(cell).filter(|real| real.fract() == 0.0 && real.abs() < 1e15 && !may_have_thousands(cell));
    cell.parse().ok().or_else(|| as_real().map(|real| real as i64))
}

fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, truth)| word.eq_ignore_ascii_case(cell).then_some(truth))
}

/// Collects a column whose cells have all been found sound.
pub enum Builder {
    Boolean(BooleanBuilder),
    Whole(Int64Builder),
    Real(Float64Builder),
    List(ListBuilder<StringBuilder>),
    Text(StringBuilder),
}

impl Builder {
    pub fn new(wanted: &DataType, is_gbif: bool) -> Self {
        match wanted {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Self::Whole(Int64Builder::new()),
            DataType::Float64 => Self::Real(Float64Builder::new()),
            DataType::List(_) if is_gbif => Self::List(ListBuilder::new(StringBuilder::new())),
            _ => Self::Text(StringBuilder::new()),
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean(_) => DataType::Boolean,
            Self::Whole(_) => DataType::Int64,
            Self::Real(_) => DataType::Float64,
            Self::List(_) => DataType::new_list(DataType::Utf8, true),
            Self::Text(_) => DataType::Utf8,
        }
    }

    #[inline]
    pub fn push(&mut self, cell: &str) {
        let cell = Some(cell).filter(|cell| !cell.is_empty());
        match self {
            Self::Boolean(values) => values.append_option(cell.and_then(boolean)),
            Self::Whole(values) => values.append_option(cell.and_then(whole)),
            Self::Real(values) => values.append_option(cell.and_then(decimal)),
            Self::List(values) => values.append_option(cell.map(|list| list.split(';').map(|item| Some(item.trim())))),
            Self::Text(values) => values.append_option(cell),
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Whole(values) => Arc::new(values.finish()),
            Self::Real(values) => Arc::new(values.finish()),
            Self::List(values) => Arc::new(values.finish()),
            Self::Text(values) => Arc::new(values.finish()),
        }
    }
}
