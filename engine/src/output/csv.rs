//! CSV, for files and for the Lambda's contract.

use std::io::Write;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use futures::TryStreamExt;

use super::cells::{Cell, Cells};
use super::sheet::{Sheet, Texts};
use super::{TEXT_ROWS, converted};
use crate::query::{About, Rows};
use crate::{Answer, Result};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Text that a spreadsheet would run gets a leading apostrophe.
    ForSpreadsheets,
    ForTheContract,
}

/// Writes CSV with a header even if there are no rows, and every digit.
///
/// # Errors
/// If the rows or the writing fail, which leaves `out` incomplete.
pub async fn write_csv(answer: Answer, delimiter: u8, out: &mut (dyn Write + Send)) -> Result<()> {
    write(answer, Lines { delimiter, ..Lines::USUAL }, out).await
}

/// As the Python service writes it: five decimals, capitalised booleans, and nothing at all if there are no rows.
pub async fn write_contract_csv(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    write(answer, Lines { style: Style::ForTheContract, ..Lines::USUAL }, out).await
}

/// The header line of any table, safe to open in a spreadsheet.
pub fn csv_header(schema: &Schema) -> Vec<u8> {
    Lines::USUAL.header(schema)
}

/// The lines of any batch, safe to open in a spreadsheet.
///
/// # Errors
/// If a column's type has no text.
pub fn csv_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    Ok(Lines::USUAL.of(batch.num_rows(), &Cells::of_plain_batch(batch)?).into_vec())
}

async fn write(answer: Answer, lines: Lines, out: &mut (dyn Write + Send)) -> Result<()> {
    let mut header = lines.header(&answer.about.schema);
    let mut sheets = converted(answer, TEXT_ROWS, move |about: &About, rows: &Rows| {
        Ok(lines.of(rows.batch.num_rows(), &Cells::of_batch(about, &rows.batch)?))
    });
    while let Some(sheet) = sheets.try_next().await? {
        out.write_all(&std::mem::take(&mut header))?;
        sheet.write(out)?;
    }
    Ok(if lines.style == Style::ForSpreadsheets { out.write_all(&header) } else { Ok(()) }?)
}

#[derive(Clone, Copy)]
struct Lines {
    style: Style,
    delimiter: u8,
}

impl Lines {
    const USUAL: Self = Self { style: Style::ForSpreadsheets, delimiter: b',' };

    fn header(self, schema: &Schema) -> Vec<u8> {
        let name = |field: &FieldRef| Cells::Text(StringArray::from(vec![field.name().as_str()]), None);
        self.of(1, &Vec::from_iter(schema.fields().iter().map(name))).into_vec()
    }

    /// A general CSV writer would copy each number and search it for quotes, which costs more than formatting it.
    fn of(self, rows: usize, columns: &[Cells]) -> Sheet {
        if columns.is_empty() {
            return Sheet::repeating(b"\"\"\n", rows);
        }
        let may_be_in_a_number = self.delimiter.is_ascii_alphanumeric() || b"+-.".contains(&self.delimiter);
        let fields = columns.iter().enumerate().map(|(index, cells)| {
            Texts::new(cells, rows, |cell, text| {
                let start = text.len();
                self.write_cell(cell, text);
                if may_be_in_a_number || matches!(cell, Cell::Text(_) | Cell::Nested(_)) {
                    self.quote(start, text);
                }
                // Readers skip an empty line.
                if columns.len() == 1 && text.len() == start {
                    text.extend(b"\"\"");
                }
                text.push(if index + 1 == columns.len() { b'\n' } else { self.delimiter });
            })
        });
        Sheet::new(fields)
    }

    #[inline]
    fn write_cell(self, cell: Cell, out: &mut Vec<u8>) {
        match (self.style, cell) {
            (Style::ForTheContract, Cell::Boolean(truth)) => out.extend(if truth { "True" } else { "False" }.bytes()),
            (Style::ForTheContract, Cell::Real(number)) => drop(write!(out, "{number:.5}")),
            (Style::ForSpreadsheets, Cell::Text(text))
                if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !text.parse().is_ok_and(f64::is_finite) =>
            {
                out.push(b'\'');
                out.extend_from_slice(text.as_bytes());
            }
            _ => cell.write_to(out),
        }
    }

    /// Puts the cell that starts at `start` in quotes, if RFC 4180 asks for them.
    fn quote(self, start: usize, text: &mut Vec<u8>) {
        let is_special = |byte: u8| (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        if text[start..].iter().fold(false, |found, &byte| found | is_special(byte)) {
            for piece in text.split_off(start).split(|&byte| byte == b'"') {
                text.push(b'"');
                text.extend_from_slice(piece);
                text.push(b'"');
            }
        }
    }
}
