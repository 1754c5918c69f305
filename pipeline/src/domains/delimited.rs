//! A CSV table. It is read once to check it and to type its columns, and again for its rows.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use csv::StringRecord;
use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, NullArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::delimited::{Forms, Header, RunningTotal, boolean, decimal, is_missing, line_of, whole};
use quadrat_engine::{Error, Result, refuse};
use quadrat_raster::cpu;

use super::records::{Chunk, Records, check_degrees, chunk_of, id_field};
use crate::mistake::{Checked, Within, mistake};
use crate::rows::{BATCH_ROWS, array};
use crate::workload::Table;

/// The header is looked for in this much of the file.
const START_BYTES: u64 = 1 << 20;

struct Layout {
    header: Header<[usize; 2]>,
    kinds: Vec<DataType>,
}

pub async fn open(domain: &Table, file: File) -> Checked<Records> {
    let mut start = Vec::new();
    text_of(&file)?.take(START_BYTES).read_to_end(&mut start).map_err(|error| error.to_string())?;
    let start = String::from_utf8_lossy(&start);
    let point_in = |names: &StringRecord| domain.point_fields(&names.iter().collect_vec());
    let Some(header) = Header::find(start.as_bytes(), |names| point_in(names).ok()) else {
        // The first line that could be a header says what is missing.
        return match Header::find(start.as_bytes(), |names| point_in(names).err().filter(|_| names.len() > 1)) {
            Some(header) => Err(header.found),
            None => mistake!("input_file" => "it is neither Parquet nor CSV with a header"),
        };
    };

    let (point, width) = (header.found, header.names.len());
    let mut total = RunningTotal::default();
    let surveys = chunks(&header, &file)?.map(move |rows| {
        let rows =
            rows.and_then(|rows| rows.iter().try_for_each(|row| total.add(row, point, || line_of(row))).map(|()| rows));
        cpu::spawn(move || survey(&rows?, point, width))
    });
    let add = async |(count, forms): (usize, Vec<Forms>), (more, others): (usize, Vec<Forms>)| {
        Ok((count + more, forms.iter().zip(others).map(|(a, b)| *a | b).collect()))
    };
    let surveys = futures::stream::iter(surveys).buffered(2 * cpu::threads());
    let (count, forms) = surveys.try_fold((0, vec![Forms::default(); width]), add).await.within("input_file")?;

    let has_decimal_commas = (forms[point[0]] | forms[point[1]]).show_decimal_commas(header.delimiter);
    let kind = |(index, forms): (usize, &Forms)| {
        if point.contains(&index) { DataType::Float64 } else { forms.data_type(has_decimal_commas) }
    };
    let kinds = forms.iter().enumerate().map(kind).collect_vec();
    // Spreadsheets leave columns that have neither a name nor a value.
    let kept =
        (0..width).filter(|&index| !(header.names[index].is_empty() && forms[index] == Forms::default())).collect_vec();
    let name = |index: usize| {
        Some(&header.names[index]).filter(|name| !name.is_empty()).map_or(format!("column_{}", index + 1), String::from)
    };
    let names = kept.iter().map(|&index| name(index)).collect_vec();
    let (point, id) =
        (domain.point_fields(&names)?, id_field(domain.unit_id_key.as_deref(), &names).within("unit_id_key")?);
    let fields = names.into_iter().zip(kept.iter().map(|&index| kinds[index].clone())).collect();

    let (chunks, shared) = (chunks(&header, &file)?, Arc::new((Layout { header, kinds }, kept)));
    let chunks = chunks.map(move |rows| -> Chunk {
        let shared = Arc::clone(&shared);
        match rows {
            Ok(rows) => (
                rows.len(),
                Box::new(move || Ok(shared.1.iter().map(|&index| shared.0.column(&rows, index)).collect())),
            ),
            Err(error) => chunk_of(Err(error)),
        }
    });
    Ok(Records { fields, point, id, count: Some(count), start: Box::new(|| futures::stream::iter(chunks).boxed()) })
}

/// The file from its start, in UTF-8 if it has a byte-order mark.
fn text_of(file: &File) -> Result<impl Read + Send + use<>> {
    let file = file
        .try_clone()
        .and_then(|mut file| file.rewind().map(|()| file))
        .map_err(|error| Error::Request(error.to_string()))?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

fn chunks(
    header: &Header<[usize; 2]>,
    file: &File,
) -> Result<impl Iterator<Item = Result<Vec<StringRecord>>> + Send + use<>> {
    Ok(header.rows(text_of(file)?).batching(|rows| {
        rows.take(BATCH_ROWS).collect::<Result<Vec<_>>>().map(|rows| (!rows.is_empty()).then_some(rows)).transpose()
    }))
}

/// Checks the coordinates, and finds the forms that each column takes.
fn survey(rows: &[StringRecord], point: [usize; 2], width: usize) -> Result<(usize, Vec<Forms>)> {
    let mut forms = vec![Forms::default(); width];
    for row in rows {
        for (forms, cell) in forms.iter_mut().zip(row).filter(|(forms, _)| !forms.is_text()) {
            *forms = *forms | Forms::of(cell.trim());
        }
        let coordinate = |index| match row.get(index).unwrap_or_default().trim() {
            cell if cell.is_empty() || is_missing(cell) => Ok(0.0),
            cell if let Some(degrees) = decimal(cell) => Ok(degrees),
            cell => refuse!("the coordinate {cell:?} is not a number"),
        };
        let checked = coordinate(point[0]).and_then(|lat| check_degrees(lat, coordinate(point[1])?));
        checked.map_err(|cause| Error::Request(format!("line {}: {cause}", line_of(row))))?;
    }
    Ok((rows.len(), forms))
}

impl Layout {
    fn column(&self, rows: &[StringRecord], index: usize) -> ArrayRef {
        let cells = rows.iter().map(|row| row.get(index).unwrap_or_default());
        let trimmed = cells.clone().map(str::trim);
        match self.kinds[index] {
            DataType::Null => array(NullArray::new(rows.len())),
            DataType::Boolean => array(BooleanArray::from_iter(trimmed.map(boolean))),
            DataType::Int64 => array(Int64Array::from_iter(trimmed.map(whole))),
            DataType::Float64 => array(Float64Array::from_iter(trimmed.map(decimal))),
            _ => {
                let texts = cells.map(|cell| if self.header.is_padded { cell.trim() } else { cell });
                array(StringArray::from_iter(texts.map(|text| (!text.is_empty()).then_some(text))))
            }
        }
    }
}
