//! The types of a text table's columns, and their cells as Arrow values.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use quadrat_engine::delimited::{Forms, boolean, decimal, is_missing, whole};

use super::input::UNNAMED;
use crate::store::manifest::Roles;

const GBIF_WHOLE: &str = "year month day individualcount startdayofyear enddayofyear";
const GBIF_REAL: &str = "coordinateuncertaintyinmeters coordinateprecision elevation elevationaccuracy depth \
    depthaccuracy distancefromcentroidinmeters";
const GBIF_LISTS: &str = "issue mediatype identifiedby recordedby typestatus networkkey";
/// GBIF's other columns are text, but for its keys and these, which are whatever their values are.
const GBIF_OPEN: &str = "gbifid hascoordinate hasgeospatialissues repatriated issequenced";

/// A column with more cells than this that are no numbers was never meant to hold numbers.
const MAX_STRAYS: usize = 100;

pub struct Evidence {
    rule: Rule,
    forms: Forms,
    numbers: usize,
    /// How many cells made it text, and the first of them.
    strays: (usize, Option<String>),
}

enum Rule {
    Infer,
    Coordinate,
    Weight,
    Whole,
    Real,
    Fixed(DataType),
}

impl Evidence {
    pub fn new(name: &str, roles: &Roles, is_gbif: bool) -> Self {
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
            _ => Rule::Infer,
        };
        Self { rule, forms: Forms::default(), numbers: 0, strays: (0, None) }
    }

    /// Whether its cells need looking at.
    pub fn is_open(&self) -> bool {
        !matches!(self.rule, Rule::Fixed(_))
    }

    /// Takes a cell into account, or says what it should have been.
    pub fn weigh(&mut self, cell: &str) -> Result<(), &'static str> {
        let (is_sound, wanted) = match self.rule {
            _ if cell.is_empty() => return Ok(()),
            Rule::Fixed(_) => return Ok(()),
            Rule::Infer if self.strays.0 > MAX_STRAYS => return Ok(()),
            Rule::Infer => {
                let own = Forms::of(cell);
                self.forms = self.forms | own;
                if own.is_text() || own.has_commas() && self.strays.1.is_none() {
                    self.strays.0 += 1;
                    self.strays.1.get_or_insert_with(|| cell.into());
                } else {
                    self.numbers += usize::from(!is_missing(cell));
                }
                return Ok(());
            }
            Rule::Coordinate => {
                // One coordinate with a mark tells how the file writes decimals.
                if !self.forms.has_mark() {
                    self.forms = self.forms | Forms::of(cell);
                }
                (decimal(cell).is_some(), "a number of degrees")
            }
            Rule::Real => (decimal(cell).is_some(), "a number"),
            Rule::Whole => (whole(cell).is_some(), "a whole number"),
            Rule::Weight => {
                (whole(cell).is_some_and(|weight| weight >= 0), "a whole number from 0 up, without separators")
            }
        };
        if is_sound || is_missing(cell) { Ok(()) } else { Err(wanted) }
    }

    /// Whether the file that has these columns writes decimal commas.
    pub fn has_decimal_commas(columns: &[Self], delimiter: u8) -> bool {
        let coordinates = columns.iter().filter(|column| matches!(column.rule, Rule::Coordinate));
        coordinates.fold(Forms::default(), |forms, column| forms | column.forms).show_decimal_commas(delimiter)
    }

    /// The cell that made a column text, if most of its cells are numbers.
    pub fn stray(&self, has_decimal_commas: bool) -> Option<&str> {
        let is_text = self.data_type(has_decimal_commas) == DataType::Utf8;
        self.strays.1.as_deref().filter(|_| is_text && self.strays.0 <= self.numbers.min(MAX_STRAYS))
    }

    pub fn data_type(&self, has_decimal_commas: bool) -> DataType {
        match &self.rule {
            Rule::Fixed(data_type) => data_type.clone(),
            Rule::Infer => self.forms.data_type(has_decimal_commas),
            Rule::Weight | Rule::Whole => DataType::Int64,
            Rule::Coordinate | Rule::Real => DataType::Float64,
        }
    }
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
