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
use quadrat_engine::delimited::{Header, decimal, line_of};
use quadrat_engine::{Error, Result, refuse};
use quadrat_raster::cpu;

use super::records::{Chunk, Records, check_degrees, chunk_of, id_field};
use crate::mistake::{Checked, Within, mistake};
use crate::rows::{BATCH_ROWS, array};
use crate::workload::Table;

/// The header is looked for in this much of the file.
const START_BYTES: u64 = 1 << 20;
/// What R, pandas, spreadsheets and databases write for a missing number.
const MISSING: [&str; 9] = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"];

/// The forms that a column's cells take, as bits.
type Forms = u8;
const BOOLEAN: Forms = 1;
const WHOLE: Forms = 2;
const DOTTED: Forms = 4;
const WITH_COMMA: Forms = 8;
/// Set beside the last two by a number such as `1.5`, whose mark cannot be one of thousands as that of `1.500` can.
const SURELY_DECIMAL: Forms = 16;
const MISSING_WORD: Forms = 32;
const TEXT: Forms = 64;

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
    let surveys = chunks(&header, &file)?.map(|rows| cpu::spawn(move || survey(&rows?, point, width)));
    let add = async |(count, forms): (usize, Vec<Forms>), (more, others): (usize, Vec<Forms>)| {
        Ok((count + more, forms.iter().zip(others).map(|(a, b)| a | b).collect()))
    };
    let surveys = futures::stream::iter(surveys).buffered(2 * cpu::threads());
    let (count, forms) = surveys.try_fold((0, vec![0; width]), add).await.within("input_file")?;

    let has_decimal_commas = header.delimiter == b';' && point.iter().all(|&index| forms[index] & DOTTED == 0)
        || point.iter().any(|&index| forms[index] & WITH_COMMA != 0);
    let kind = |(index, forms): (usize, &Forms)| {
        if point.contains(&index) { DataType::Float64 } else { kind_of(*forms, has_decimal_commas) }
    };
    let kinds = forms.iter().enumerate().map(kind).collect_vec();
    // Spreadsheets leave columns that have neither a name nor a value.
    let kept = (0..width).filter(|&index| !(header.names[index].is_empty() && forms[index] == 0)).collect_vec();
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
    let mut forms = vec![0; width];
    for row in rows {
        for (forms, cell) in forms.iter_mut().zip(row).filter(|(forms, _)| **forms & TEXT == 0) {
            *forms |= form_of(cell.trim());
        }
        let coordinate = |index| match row.get(index).unwrap_or_default().trim() {
            cell if cell.is_empty() || MISSING.contains(&cell) => Ok(0.0),
            cell if let Some(degrees) = decimal(cell) => Ok(degrees),
            cell => refuse!("the coordinate {cell:?} is not a number"),
        };
        let checked = coordinate(point[0]).and_then(|lat| check_degrees(lat, coordinate(point[1])?));
        checked.map_err(|cause| Error::Request(format!("line {}: {cause}", line_of(row))))?;
    }
    Ok((rows.len(), forms))
}

fn form_of(cell: &str) -> Forms {
    let digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    match digits.as_bytes() {
        _ if cell.is_empty() => 0,
        // A code such as `007`, or an id too long for 64 bits, must keep its digits.
        [b'0', b'0'..=b'9', ..] => TEXT,
        [b'0'..=b'9', ..] if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            cell.parse::<i64>().map_or(TEXT, |_| WHOLE)
        }
        [b'0'..=b'9' | b'.' | b',', ..] if decimal(cell).is_some_and(f64::is_finite) => {
            let parts = digits.split_once(['.', ',']);
            let may_be_thousands =
                parts.is_some_and(|(whole, rest)| rest.len() == 3 && whole.len() <= 3 && whole != "0");
            (if cell.contains(',') { WITH_COMMA } else { DOTTED }) | if may_be_thousands { 0 } else { SURELY_DECIMAL }
        }
        _ if ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(cell)) => BOOLEAN,
        _ if MISSING.contains(&cell) => MISSING_WORD,
        _ => TEXT,
    }
}

/// A column whose mark is not the file's decimal one, and may be one of thousands, stays text.
fn kind_of(forms: Forms, has_decimal_commas: bool) -> DataType {
    let usual_mark = if has_decimal_commas { WITH_COMMA } else { DOTTED };
    match forms & !(MISSING_WORD | SURELY_DECIMAL) {
        0 if forms == 0 => DataType::Null,
        BOOLEAN => DataType::Boolean,
        WHOLE => DataType::Int64,
        marks if marks & !WHOLE == usual_mark => DataType::Float64,
        marks if marks & !WHOLE == DOTTED && forms & SURELY_DECIMAL != 0 => DataType::Float64,
        _ => DataType::Utf8,
    }
}

impl Layout {
    fn column(&self, rows: &[StringRecord], index: usize) -> ArrayRef {
        let cells = rows.iter().map(|row| row.get(index).unwrap_or_default());
        let trimmed = cells.clone().map(str::trim);
        match self.kinds[index] {
            DataType::Null => array(NullArray::new(rows.len())),
            DataType::Boolean => {
                array(BooleanArray::from_iter(trimmed.map(|cell| cell.to_ascii_lowercase().parse::<bool>().ok())))
            }
            DataType::Int64 => array(Int64Array::from_iter(trimmed.map(|cell| cell.parse::<i64>().ok()))),
            DataType::Float64 => array(Float64Array::from_iter(trimmed.map(decimal))),
            _ => {
                let texts = cells.map(|cell| if self.header.is_padded { cell.trim() } else { cell });
                array(StringArray::from_iter(texts.map(|text| (!text.is_empty()).then_some(text))))
            }
        }
    }
}
