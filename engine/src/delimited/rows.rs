//! Reads a table's rows, and refuses those that would lose or shift cells.

use std::io::{self, Chain, Cursor, Read, Take};

use csv::{ReaderBuilder, StringRecord, Terminator};

use crate::{Error, text};

/// A line that is read after the text's own. A quote that is never closed swallows it, and so gives itself away.
const END: &str = "\0end of file";
const BUFFER_BYTES: usize = 1 << 16;

/// What a reader accepts.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Whether quotes are ordinary characters and no cell is spare, as in GBIF's downloads.
    pub is_verbatim: bool,
    /// Whether a row may leave out its last cells, which are then empty.
    pub allows_short_rows: bool,
    /// Keeps a quote that is never closed from drawing the whole file into memory.
    pub max_row_bytes: u64,
}

impl Default for Rules {
    fn default() -> Self {
        Self { is_verbatim: false, allows_short_rows: true, max_row_bytes: 16 << 20 }
    }
}

/// Why there is no next row.
#[derive(Debug, thiserror::Error)]
pub enum RowError {
    /// The bytes could not be read or unpacked.
    #[error(transparent)]
    Read(io::Error),
    /// The text is no table. The message has the line.
    #[error("{0}")]
    Malformed(String),
}

impl From<RowError> for Error {
    fn from(error: RowError) -> Self {
        Self::Request(error.to_string())
    }
}

/// One row of a table.
#[derive(Clone, Debug, Default)]
pub struct Row {
    record: StringRecord,
    line: u64,
}

impl Row {
    /// A cell, with any spaces around it. It is empty if the row is too short to have it.
    #[inline]
    pub fn cell(&self, index: usize) -> &str {
        // The reader ends a row at the line feed, which leaves any carriage return in the last cell.
        let cell = self.record.get(index).unwrap_or_default();
        cell.strip_suffix('\r').unwrap_or(cell)
    }

    /// The cells that it has.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.record.len()).map(|index| self.cell(index))
    }

    /// The line on which it starts, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The size of all its cells.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.record.as_slice().len()
    }
}

type Bytes = Cursor<Vec<u8>>;
/// The start of the text, the rest of it, and then [`END`]. The limit is set anew for each row.
type Marked<R> = Take<Chain<Chain<Bytes, R>, Bytes>>;

/// The rows that are not blank. As an iterator it copies each, which [`Self::advance`] does not.
pub struct Rows<R> {
    reader: csv::Reader<Marked<R>>,
    row: Row,
    line_end: u8,
    rules: Rules,
    /// That of the header, once it has been passed.
    width: Option<usize>,
}

impl<R: Read> Rows<R> {
    pub(super) fn new(start: Vec<u8>, rest: R, delimiter: u8, line_end: u8, rules: Rules) -> Self {
        let end = [&[line_end], END.as_bytes(), &[line_end]].concat();
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(line_end))
            .quoting(!rules.is_verbatim)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(BUFFER_BYTES)
            .from_reader(Cursor::new(start).chain(rest).chain(Cursor::new(end)).take(0));
        Self { reader, row: Row::default(), line_end, rules, width: None }
    }

    pub(super) fn with_width(self, width: usize) -> Self {
        Self { width: Some(width), ..self }
    }

    /// The next row, if there is one.
    ///
    /// # Errors
    /// If it cannot be read, or breaks the [`Rules`].
    pub fn advance(&mut self) -> Result<Option<&Row>, RowError> {
        while self.read_row()? {
            if !self.row.record.as_slice().trim_start().is_empty() {
                self.check_width()?;
                return Ok(Some(&self.row));
            }
        }
        Ok(None)
    }

    fn read_row(&mut self) -> Result<bool, RowError> {
        self.reader.get_mut().set_limit(self.rules.max_row_bytes);
        let first_line = self.next_line();
        let read = self.reader.read_record(&mut self.row.record);
        if self.reader.get_ref().limit() == 0 {
            let limit_mib = self.rules.max_row_bytes >> 20;
            return Err(RowError::Malformed(format!(
                "line {first_line} is longer than the limit of {limit_mib} MiB, or opens a quote that is never closed"
            )));
        }
        self.row.line = self.line_of_row(first_line);
        let text = self.row.record.as_slice();
        match read.map_err(csv::Error::into_kind) {
            Err(csv::ErrorKind::Io(error)) => Err(RowError::Read(error)),
            Err(_) => Err(RowError::Malformed(text::not_utf8(self.row.line as usize).to_string())),
            Ok(_) if text == END => Ok(false),
            Ok(_) if text.trim_ascii_end().ends_with(END) => {
                // The quote has swallowed the marker's own line end too, which puts the count one out.
                let line = self.row.line + u64::from(self.line_end == b'\n');
                Err(RowError::Malformed(format!("line {line} opens a quote that is never closed")))
            }
            Ok(has_row) => Ok(has_row),
        }
    }

    /// The line of the row that was just read. The reader passes over empty lines without a word, so it is counted
    /// back from the row's last.
    fn line_of_row(&self, reading_began_at: u64) -> u64 {
        let last_line = self.next_line() - 1;
        if last_line == reading_began_at || self.line_end == b'\r' {
            return last_line;
        }
        last_line.saturating_sub(self.row.record.as_slice().matches('\n').count() as u64)
    }

    /// The reader counts line feeds, so in a file that has none its count of rows must serve.
    fn next_line(&self) -> u64 {
        let position = self.reader.position();
        if self.line_end == b'\n' { position.line() } else { position.record() + 1 }
    }

    fn check_width(&self) -> Result<(), RowError> {
        let cells = self.row.record.len();
        let Some(width) = self.width.filter(|width| *width != cells) else { return Ok(()) };
        let is_spare = |cell: &str| !self.rules.is_verbatim && cell.trim().is_empty();
        let (is_accepted, hint) = if cells < width {
            (self.rules.allows_short_rows, "")
        } else {
            (self.row.cells().skip(width).all(is_spare), "; put quotes around any cell that holds the delimiter")
        };
        if is_accepted {
            return Ok(());
        }
        Err(RowError::Malformed(format!("line {} has {cells} cells, and the header has {width}{hint}", self.row.line)))
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Result<Row, RowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(|row| row.cloned()).transpose()
    }
}
