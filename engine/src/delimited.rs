//! CSV as spreadsheets save it: with any common delimiter, decimal commas, and a title above the header.

use csv::{ReaderBuilder, StringRecord};
use itertools::Itertools;
use quadrat_raster::features::position_of;

const POINT_NAMES: [[&str; 2]; 6] = [
    ["decimallongitude", "decimallatitude"],
    ["longitude", "latitude"],
    ["lon", "lat"],
    ["lng", "lat"],
    ["long", "lat"],
    ["x", "y"],
];
/// A title and notes may stand above the header.
const MAX_HEADER_LINE: usize = 20;

/// The row of a table that names its columns.
#[derive(Debug)]
pub struct Header<T> {
    /// What parts the cells.
    pub delimiter: u8,
    /// The columns' names.
    pub names: StringRecord,
    /// What the caller saw in them.
    pub found: T,
    /// How many rows that are not blank come before it.
    pub records_above: usize,
}

impl<T> Header<T> {
    /// The first row in which `look` finds its columns. The delimiter is the one under which it does.
    pub fn find(start: &[u8], look: impl Fn(&StringRecord) -> Option<T>) -> Option<Self> {
        let under = |&delimiter| {
            let mut rows = records(start, delimiter).take(MAX_HEADER_LINE).flatten().enumerate();
            rows.find_map(|(records_above, names)| Some(Self { delimiter, found: look(&names)?, names, records_above }))
        };
        b",;\t|".iter().filter_map(under).min_by_key(|header| header.records_above)
    }
}

/// The rows that are not blank, with their cells trimmed.
pub(crate) fn records(text: &[u8], delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(text).into_records().filter_ok(|record| record.iter().any(|cell| !cell.is_empty()))
}

/// The positions of the longitude and the latitude, if they have usual names.
pub fn point_columns<S: AsRef<str>>(names: &[S]) -> Option<[usize; 2]> {
    POINT_NAMES.iter().find_map(|[x, y]| Some([position_of(x, names)?, position_of(y, names)?]))
}

/// A number that has no thousands, such as a coordinate, so that its comma can only be a decimal one.
pub fn decimal(text: &str) -> Option<f64> {
    text.parse().or_else(|_| text.replace(',', ".").parse()).ok()
}
