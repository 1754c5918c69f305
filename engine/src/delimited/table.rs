//! Finds a table's delimiter, line ending and header.

use std::io::{self, Read};

use itertools::Itertools;

use super::rows::{RowError, Rows, Rules};

/// The header must be within this many bytes of the start.
const START_BYTES: u64 = 1 << 20;
/// A title and notes may stand above the header.
const MAX_ROWS_ABOVE: usize = 20;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// UTF-8 text that holds a table. Only its start has been read.
pub struct TextTable<R> {
    start: Vec<u8>,
    rest: R,
}

/// The row of a table that names its columns.
#[derive(Debug)]
pub struct Header<T> {
    /// What parts the cells.
    pub delimiter: u8,
    /// The columns' names, trimmed.
    pub names: Vec<String>,
    /// What the caller saw in them.
    pub found: T,
    /// Whether it has spaces around its delimiters.
    pub is_padded: bool,
    /// How many rows that are not blank come before it.
    rows_above: usize,
}

impl<R: Read> TextTable<R> {
    /// Reads the start of a text.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn new(mut text: R) -> io::Result<Self> {
        let mut start = Vec::new();
        text.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        Ok(Self { start, rest: text })
    }

    /// The bytes in which the header is looked for.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The first row in which `look` finds its columns. The delimiter is the one under which it does.
    pub fn header<T>(&self, look: impl Fn(&[String]) -> Option<T>) -> Option<Header<T>> {
        // Bytes that are not UTF-8 are refused with their line when the rows are read.
        let start = String::from_utf8_lossy(&self.start);
        let header_under = |delimiter| {
            let rows = Rows::new(Vec::new(), start.as_bytes(), delimiter, self.line_end(), Rules::default());
            rows.map_while(Result::ok).take(MAX_ROWS_ABOVE).enumerate().find_map(|(rows_above, row)| {
                let names = row.cells().map(|cell| cell.trim().to_owned()).collect_vec();
                let is_padded = !row.cells().eq(&names);
                Some(Header { delimiter, found: look(&names)?, names, is_padded, rows_above })
            })
        };
        DELIMITERS.into_iter().filter_map(header_under).min_by_key(|header| header.rows_above)
    }

    /// The rows below a header.
    ///
    /// # Errors
    /// If the text is malformed above them.
    pub fn rows<T>(self, header: &Header<T>, rules: Rules) -> Result<Rows<R>, RowError> {
        let line_end = self.line_end();
        let mut rows = Rows::new(self.start, self.rest, header.delimiter, line_end, rules);
        for _ in 0..=header.rows_above {
            rows.advance()?;
        }
        Ok(rows.with_width(header.names.len()))
    }

    /// A line feed, unless the first line ends in a bare carriage return, as Excel for Mac writes it.
    fn line_end(&self) -> u8 {
        let mut from_first_end = self.start.iter().skip_while(|byte| !b"\r\n".contains(byte));
        match from_first_end.find(|byte| **byte != b'\r') {
            Some(b'\n') => b'\n',
            _ => b'\r',
        }
    }
}
