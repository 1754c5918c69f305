//! Aligned columns, for a terminal.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::util::pretty::pretty_format_batches;
use futures::TryStreamExt;

use super::cells::Cells;
use super::{TEXT_ROWS, converted};
use crate::error::refuse;
use crate::query::{About, Rows};
use crate::{Answer, Result};

/// A table is laid out in memory, and nobody reads a longer one.
const MAX_ROWS: usize = 100_000;

pub(super) async fn write(answer: Answer, out: &mut (dyn Write + Send)) -> Result<()> {
    let names: Vec<_> = answer.about.schema.fields().iter().map(|field| field.name().clone()).collect();
    let mut batches = converted(answer, TEXT_ROWS, |about: &About, rows: &Rows| {
        let columns = Cells::of_batch(about, &rows.batch)?;
        let text = |cells: &Cells, row| cells.get(row).to_text().unwrap_or_default();
        Ok((0..rows.batch.num_rows())
            .map(|row| columns.iter().map(|cells| text(cells, row)).collect())
            .collect::<Vec<_>>())
    });
    let mut rows = Vec::new();
    while let Some(more) = batches.try_next().await? {
        rows.extend(more);
        if rows.len() > MAX_ROWS {
            refuse!("The result has more than {MAX_ROWS} rows, too many for a table; add LIMIT, --out or --format");
        }
    }
    Ok(writeln!(out, "{}", render_table(&names, &rows)?)?)
}

/// Lays out rows of text. Control characters are shown as escapes, so that a value cannot drive the terminal.
///
/// # Errors
/// If there are no columns.
pub fn render_table<S: AsRef<str>>(names: &[S], rows: &[Vec<String>]) -> Result<String> {
    let shown = |text: &str| -> String {
        text.chars()
            .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
            .collect()
    };
    let column =
        |index: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| shown(&row[index])))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(
        names.iter().enumerate().map(|(index, name)| (shown(name.as_ref()), column(index))),
    )?;
    Ok(pretty_format_batches(&[batch])?.to_string())
}
