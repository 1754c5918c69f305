//! CSV, for files and for the Lambda's contract.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use futures::TryStreamExt;

use super::cells::{Cell, Cells};
use super::{TEXT_ROWS, converted};
use crate::query::{About, Rows};
use crate::{Answer, Result};

type Style = fn(Cell, &mut Vec<u8>);

/// With a header even if there are no rows, and every digit.
pub(super) async fn write_csv(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    write(answer, for_spreadsheets, true, out).await
}

/// As the Python service writes it: five decimals, capitalised booleans, and nothing at all if there are no rows.
pub async fn write_contract_csv(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    write(answer, for_the_contract, false, out).await
}

/// The header line of any table, safe to open in a spreadsheet.
///
/// # Errors
/// If the line cannot be written.
pub fn csv_header(schema: &Schema) -> Result<Vec<u8>> {
    lines(1, schema.fields().len(), for_spreadsheets, |_, column| Cell::Text(schema.field(column).name()))
}

/// The lines of any batch, safe to open in a spreadsheet.
///
/// # Errors
/// If a column's type has no text.
pub fn csv_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = Cells::of_plain_batch(batch)?;
    lines(batch.num_rows(), columns.len(), for_spreadsheets, |row, column| columns[column].get(row))
}

/// Text that a spreadsheet would run gets a leading apostrophe.
fn for_spreadsheets(cell: Cell, out: &mut Vec<u8>) {
    if let Cell::Text(text) = cell
        && text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && !text.parse().is_ok_and(f64::is_finite)
    {
        out.push(b'\'');
    }
    cell.write_to(out);
}

fn for_the_contract(cell: Cell, out: &mut Vec<u8>) {
    match cell {
        Cell::Boolean(truth) => out.extend(if truth { "True" } else { "False" }.bytes()),
        Cell::Real(number) => drop(write!(out, "{number:.5}")),
        _ => cell.write_to(out),
    }
}

async fn write(answer: Answer, style: Style, has_header_alone: bool, out: &mut (dyn Write + Send)) -> Result<()> {
    let names = answer.about.schema.fields();
    let mut header = lines(1, names.len(), style, |_, column| Cell::Text(names[column].name()))?;
    let mut texts = converted(answer, TEXT_ROWS, move |about: &About, rows: &Rows| {
        let columns = Cells::of_batch(about, &rows.batch)?;
        lines(rows.batch.num_rows(), columns.len(), style, |row, column| columns[column].get(row))
    });
    while let Some(text) = texts.try_next().await? {
        out.write_all(&std::mem::take(&mut header))?;
        out.write_all(&text)?;
    }
    Ok(if has_header_alone { out.write_all(&header) } else { Ok(()) }?)
}

fn lines<'a>(rows: usize, columns: usize, style: Style, cell: impl Fn(usize, usize) -> Cell<'a>) -> Result<Vec<u8>> {
    let (mut writer, mut field) = (csv::Writer::from_writer(Vec::new()), Vec::new());
    for row in 0..rows {
        for column in 0..columns {
            field.clear();
            style(cell(row, column), &mut field);
            writer.write_field(&field).map_err(std::io::Error::from)?;
        }
        writer.write_record(None::<&[u8]>).map_err(std::io::Error::from)?;
    }
    Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}
