//! CSV as spreadsheets save it: with any common delimiter, decimal commas, and a title above the header.

mod forms;
mod totals;

use std::io::Read;

use csv::{ReaderBuilder, StringRecord};
use itertools::Itertools;
use quadrat_raster::features::position_of;

pub use self::forms::{Forms, boolean, is_missing, whole};
pub use self::totals::RunningTotal;
use crate::error::refuse;
use crate::{Error, Result, text};

/// The usual names of the longitude and of the latitude, the surest first.
const AXIS_NAMES: [&[&str]; 2] =
    [&["decimallongitude", "longitude", "lon", "lng", "long", "x"], &["decimallatitude", "latitude", "lat", "y"]];
/// A row that is read after the file's own. A quote that is never closed swallows it, and so gives itself away.
const END: &str = "\n\0";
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
    /// Whether it has spaces around its delimiters.
    pub is_padded: bool,
}

impl<T> Header<T> {
    /// The first row in which `look` finds its columns. The delimiter is the one under which it does.
    pub fn find(start: &[u8], look: impl Fn(&StringRecord) -> Option<T>) -> Option<Self> {
        let under = |&delimiter| {
            let mut rows = records(start, delimiter).take(MAX_HEADER_LINE).flatten().enumerate();
            rows.find_map(|(records_above, written)| {
                let names = StringRecord::from_iter(written.iter().map(str::trim));
                Some(Self { delimiter, found: look(&names)?, is_padded: names != written, names, records_above })
            })
        };
        b",;\t|".iter().filter_map(under).min_by_key(|header| header.records_above)
    }

    /// The rows of the file that are below it and not blank, untrimmed. One with too many cells is an error.
    pub fn rows<R: Read>(&self, file: R) -> impl Iterator<Item = Result<StringRecord>> + use<R, T> {
        let width = self.names.len();
        let rows = records(file.chain(END.as_bytes()), self.delimiter).skip(self.records_above + 1);
        rows.filter_ok(|row| row.as_slice() != &END[1..]).map(move |row| {
            let row = row.map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { pos: Some(at), .. } => text::not_utf8(at.line() as usize),
                _ => Error::Request(error.to_string()),
            })?;
            if row.as_slice().ends_with(END) {
                refuse!("line {} opens a quote that is never closed", line_of(&row));
            }
            if row.len() > width && row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
                let (line, cells) = (line_of(&row), row.len());
                refuse!(
                    "line {line} has {cells} cells, and the header has {width}; put quotes around each geometry, or \
                     other cell that holds the delimiter"
                );
            }
            Ok(row)
        })
    }
}

/// Where a row starts in its file.
pub fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn records<R: Read>(file: R, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(file);
    reader.into_records().filter_ok(|record| record.iter().any(|cell| !cell.trim().is_empty()))
}

/// The positions of the longitude and the latitude, if they have usual names.
pub fn point_columns<S: AsRef<str>>(names: &[S]) -> Option<[usize; 2]> {
    // A unit may follow, as in `Latitude (deg)`.
    let bare = names.iter().map(|name| name.as_ref().split(['(', '[']).next().unwrap_or_default()).collect_vec();
    let [x, y] = AXIS_NAMES.map(|usual| usual.iter().find_map(|name| position_of(name, &bare)));
    Some([x?, y?])
}

/// A number that has no thousands, such as a coordinate, so that its comma can only be a decimal one.
pub fn decimal(text: &str) -> Option<f64> {
    text.parse().or_else(|_| text.replace(',', ".").replace('\u{2212}', "-").parse()).ok()
}
