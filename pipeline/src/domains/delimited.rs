//! A CSV table. It is read once to check it and to type its columns, and again for its rows.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::delimited::{ColumnBuilder, Forms, Header, Row, Rules, RunningTotal, TextTable, coordinate};
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;

use super::records::{Chunk, Field, Records, check_degrees, id_field};
use crate::mistake::{Checked, Within, mistake};
use crate::rows::BATCH_ROWS;
use crate::workload::Table;

/// A header, with the positions of the latitude and the longitude.
type PointHeader = Header<[usize; 2]>;

pub async fn open(domain: &Table, file: File) -> Checked<Records> {
    let header = find_header(domain, &file)?;
    let (count, forms) = survey(&header, &file).await.within("input_file")?;
    let columns = typed_columns(&header, &forms);

    let fields = columns.iter().map(|column| column.field.clone()).collect_vec();
    let names = fields.iter().map(|field| &field.name).collect_vec();
    let point = domain.point_fields(&names)?;
    let id = id_field(domain.unit_id_key.as_deref(), &names).within("unit_id_key")?;
    let chunks = batches(&header, &file)?.map(move |rows| match rows {
        Ok(rows) => {
            let columns = Arc::clone(&columns);
            Chunk::new(rows.len(), move || Ok(columns.iter().map(|column| column.values(&rows)).collect()))
        }
        Err(error) => Chunk::ready(Err(error)),
    });
    Ok(Records { fields, point, id, count: Some(count), start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}

/// The file from its start. A byte-order mark says if it must be turned into UTF-8.
fn table_in(file: &File) -> Result<TextTable<impl Read + Send + use<>>> {
    let open = || {
        let mut file = file.try_clone()?;
        file.rewind()?;
        TextTable::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
    };
    open().map_err(|error| Error::Request(error.to_string()))
}

fn find_header(domain: &Table, file: &File) -> Checked<PointHeader> {
    let table = table_in(file)?;
    if let Some(header) = table.header(|names| domain.point_fields(names).ok()) {
        return Ok(header);
    }
    // The first line that could be a header says what is missing.
    match table.header(|names| domain.point_fields(names).err().filter(|_| names.len() > 1)) {
        Some(header) => Err(header.found),
        None => mistake!("input_file" => "it is neither Parquet nor CSV with a header"),
    }
}

fn batches(header: &PointHeader, file: &File) -> Result<impl Iterator<Item = Result<Vec<Row>>> + Send + use<>> {
    let rows = table_in(file)?.rows(header, Rules::default())?;
    Ok(rows.batching(|rows| match rows.take(BATCH_ROWS).collect::<Result<Vec<_>, _>>() {
        Ok(batch) if batch.is_empty() => None,
        batch => Some(batch.map_err(Error::from)),
    }))
}

/// Checks every row. Returns their number, and the forms that each column takes.
async fn survey(header: &PointHeader, file: &File) -> Result<(usize, Vec<Forms>)> {
    let (axes, width) = (header.found, header.names.len());
    let start = move |rows: Result<Vec<Row>>| {
        cpu::spawn(move || {
            let rows = rows?;
            let points: Vec<_> = rows.iter().map(|row| point_of(row, axes)).try_collect()?;
            let forms = (0..width).map(|index| forms_of(&rows, index)).collect_vec();
            Ok::<_, Error>((rows, points, forms))
        })
    };
    let mut surveys = futures::stream::iter(batches(header, file)?.map(start)).buffered(2 * cpu::threads());
    let (mut count, mut forms, mut total) = (0, vec![Forms::default(); width], RunningTotal::default());
    while let Some((rows, points, more_forms)) = surveys.try_next().await? {
        count += rows.len();
        forms.iter_mut().zip(more_forms).for_each(|(forms, more)| *forms = *forms | more);
        rows.iter().zip(points).try_for_each(|(row, point)| total.add(row, point))?;
    }
    Ok((count, forms))
}

/// The latitude and the longitude, which are NaN if they are missing.
fn point_of(row: &Row, [lat, lon]: [usize; 2]) -> Result<[f64; 2]> {
    let at_line = |cause: String| Error::Request(format!("line {}: {cause}", row.line()));
    let degrees = |index| {
        let cell = row.cell(index).trim();
        coordinate(cell).ok_or_else(|| at_line(format!("the coordinate {cell:?} is not a number")))
    };
    let (lat, lon) = (degrees(lat)?, degrees(lon)?);
    check_degrees(lat, lon).map_err(|cause| at_line(cause.to_string()))?;
    Ok([lat, lon])
}

fn forms_of(rows: &[Row], index: usize) -> Forms {
    let mut forms = Forms::default();
    for row in rows {
        forms = forms | Forms::of(row.cell(index).trim());
        if forms.is_text() {
            break;
        }
    }
    forms
}

struct Column {
    /// Its place in a row.
    index: usize,
    field: Field,
    is_trimmed: bool,
}

fn typed_columns(header: &PointHeader, forms: &[Forms]) -> Arc<[Column]> {
    let [lat, lon] = header.found;
    let has_decimal_commas = (forms[lat] | forms[lon]).show_decimal_commas(header.delimiter);
    let mut columns = Vec::new();
    for (index, (name, forms)) in header.names.iter().zip(forms).enumerate() {
        // Spreadsheets leave columns that have neither a name nor a value.
        if name.is_empty() && *forms == Forms::default() {
            continue;
        }
        let name = if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() };
        let kind = if header.found.contains(&index) { DataType::Float64 } else { forms.data_type(has_decimal_commas) };
        // Text keeps its spaces, unless the header shows that they only line the columns up.
        let is_trimmed = header.is_padded || kind != DataType::Utf8;
        columns.push(Column { index, field: Field { name, kind }, is_trimmed });
    }
    columns.into()
}

impl Column {
    fn values(&self, rows: &[Row]) -> ArrayRef {
        let mut values = ColumnBuilder::new(&self.field.kind);
        for cell in rows.iter().map(|row| row.cell(self.index)) {
            values.push(if self.is_trimmed { cell.trim() } else { cell });
        }
        values.finish()
    }
}
