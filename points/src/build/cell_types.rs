//! Finds the type of each column of a text table, from its role, from GBIF's schema, or from its cells.

use datafusion::arrow::datatypes::DataType;
use quadrat_engine::delimited::{Forms, coordinate, decimal, is_missing, whole};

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

/// What the cells so far say of one column.
pub struct Evidence {
    rule: Rule,
    forms: Forms,
    numbers: usize,
    /// How many cells made it text.
    strays: usize,
    first_stray: Option<String>,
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
        Self { rule, forms: Forms::default(), numbers: 0, strays: 0, first_stray: None }
    }

    /// Whether its cells must go to [`Self::weigh`].
    pub fn is_open(&self) -> bool {
        !matches!(self.rule, Rule::Fixed(_) | Rule::Coordinate)
    }

    /// Takes a cell into account, or says what it should have been.
    pub fn weigh(&mut self, cell: &str) -> Result<(), &'static str> {
        let (is_sound, wanted) = match self.rule {
            _ if cell.is_empty() => return Ok(()),
            Rule::Fixed(_) | Rule::Coordinate => return Ok(()),
            Rule::Infer => {
                self.infer_from(cell);
                return Ok(());
            }
            Rule::Real => (decimal(cell).is_some(), "a number"),
            Rule::Whole => (whole(cell).is_some(), "a whole number"),
            Rule::Weight => {
                (whole(cell).is_some_and(|weight| weight >= 0), "a whole number from 0 up, without separators")
            }
        };
        if is_sound || is_missing(cell) { Ok(()) } else { Err(wanted) }
    }

    /// As [`Self::weigh`], for a coordinate. It gives the degrees, or NaN if there are none.
    pub fn weigh_coordinate(&mut self, cell: &str) -> Result<f64, &'static str> {
        // One coordinate with a mark tells how the file writes decimals.
        if !self.forms.has_mark() {
            self.forms = self.forms | Forms::of(cell);
        }
        coordinate(cell).ok_or("a number of degrees")
    }

    fn infer_from(&mut self, cell: &str) {
        if self.strays > MAX_STRAYS {
            return;
        }
        let form = Forms::of(cell);
        self.forms = self.forms | form;
        if form.is_text() || (form.has_commas() && self.first_stray.is_none()) {
            self.strays += 1;
            self.first_stray.get_or_insert_with(|| cell.into());
        } else {
            self.numbers += usize::from(!is_missing(cell));
        }
    }

    /// Whether the file that has these columns writes decimal commas.
    pub fn has_decimal_commas(columns: &[Self], delimiter: u8) -> bool {
        let coordinates = columns.iter().filter(|column| matches!(column.rule, Rule::Coordinate));
        coordinates.fold(Forms::default(), |forms, column| forms | column.forms).show_decimal_commas(delimiter)
    }

    /// The cell that made a column text, if most of its cells are numbers.
    pub fn stray(&self, has_decimal_commas: bool) -> Option<&str> {
        let is_text = self.data_type(has_decimal_commas) == DataType::Utf8;
        self.first_stray.as_deref().filter(|_| is_text && self.strays <= self.numbers.min(MAX_STRAYS))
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
