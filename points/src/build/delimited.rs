//! Text tables as an input: GBIF's downloads and any CSV, bare, zipped or gzipped.
//!
//! A file is read twice. The first pass finds every malformed line and each column's type, so that no value far down
//! can contradict a guess.

use std::io::{BufReader, Read, Seek};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use quadrat_engine::delimited::{ColumnBuilder, Row, RowError, Rows, Rules, RunningTotal, TextTable};
use quadrat_engine::{Error, Result, refuse};
use zip::ZipArchive;

use super::cell_types::Evidence;
use super::input::{Sink, Survey, UNNAMED, column_names, is_hidden, malformed, roles_among};
use super::{Meter, Options};
use crate::store::Reader;
use crate::store::manifest::Roles;

/// The table of a Darwin Core Archive.
pub const OCCURRENCES: &str = "occurrence.txt";
/// A batch ends early once its rows hold this much text.
const MAX_BATCH_BYTES: usize = 16 << 20;
const ROWS_BETWEEN_REPORTS: usize = 1 << 14;

pub fn survey(reader: Reader, options: &Options, meter: &Meter) -> Result<Survey> {
    with_table(reader, options, |layout, rows| {
        let (names, roles) = (&layout.names, &layout.roles);
        let mut columns = names.iter().map(|name| Evidence::new(name, roles, layout.is_gbif)).collect_vec();
        let open = columns.iter().positions(Evidence::is_open).collect_vec();
        let axes = names.iter().positions(|name| *name == roles.longitude || *name == roles.latitude).collect_vec();
        let (mut total, mut count, mut bytes) = (RunningTotal::default(), 0, 0);
        while let Some(row) = rows.advance().map_err(refusal)? {
            let wrong = |at: usize, wanted: &str| {
                let cell = excerpt(layout.cell(row, at));
                Error::Request(format!("line {}: {} is {cell}, not {wanted}", row.line(), names[at]))
            };
            let mut point = [f64::NAN; 2];
            for (degrees, &at) in point.iter_mut().zip(&axes) {
                *degrees = columns[at].weigh_coordinate(layout.cell(row, at)).map_err(|wanted| wrong(at, wanted))?;
            }
            total.add(row, point)?;
            for &at in &open {
                columns[at].weigh(layout.cell(row, at)).map_err(|wanted| wrong(at, wanted))?;
            }
            count += 1;
            bytes += row.size_bytes();
            if count % ROWS_BETWEEN_REPORTS == 0 {
                meter.tell_read();
            }
        }

        let has_decimal_commas = Evidence::has_decimal_commas(&columns, layout.delimiter);
        let (mut fields, mut strays) = (Vec::new(), Vec::new());
        for (column, name) in columns.iter().zip(names) {
            let data_type = column.data_type(has_decimal_commas);
            // A delimiter at the end of each line makes a column with neither name nor values.
            if !(data_type.is_null() && name.starts_with(UNNAMED)) {
                fields.push(Field::new(name, data_type, true));
            }
            strays.extend(column.stray(has_decimal_commas).map(|cell| (name.clone(), excerpt(cell))));
        }
        Ok(Survey { fields, row_bytes: bytes / count.max(1), sections: 1, strays })
    })
}

fn excerpt(cell: &str) -> String {
    format!("{:?}", String::from_iter(cell.chars().take(80)))
}

pub fn read(reader: Reader, options: &Options, wanted: &Schema, batch_rows: usize, sink: Sink) -> Result<()> {
    with_table(reader, options, |layout, rows| {
        let mut builders = Vec::new();
        for (at, name) in layout.names.iter().enumerate() {
            let Ok(field) = wanted.field_with_name(name) else { continue };
            let data_type = match field.data_type() {
                // Only GBIF writes a list in one cell.
                DataType::List(_) if !layout.is_gbif => &DataType::Utf8,
                other => other,
            };
            builders.push((at, ColumnBuilder::new(data_type)));
        }
        loop {
            let (mut count, mut bytes) = (0, 0);
            while count < batch_rows && bytes < MAX_BATCH_BYTES {
                let Some(row) = rows.advance().map_err(refusal)? else { break };
                builders.iter_mut().for_each(|(at, builder)| builder.push(layout.cell(row, *at)));
                count += 1;
                bytes += row.size_bytes();
            }
            let columns = builders.iter_mut().map(|(at, builder)| (&layout.names[*at], builder.finish(), true));
            if count == 0 || !sink(RecordBatch::try_from_iter_with_nullable(columns)?)? {
                return Ok(());
            }
        }
    })
}

/// Unwraps the table from its zip or gzip as it is read.
fn with_table<T>(
    mut reader: Reader,
    options: &Options,
    work: impl FnOnce(&Layout, &mut Rows<Text>) -> Result<T>,
) -> Result<T> {
    let mut magic = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut magic).and_then(|_| reader.rewind()).map_err(malformed)?;
    let mut reader = BufReader::with_capacity(1 << 16, reader);
    let open_and_work = |bytes: &mut dyn Read, is_zipped| {
        let (layout, mut rows) = open(bytes, options, is_zipped)?;
        work(&layout, &mut rows)
    };
    match magic[..] {
        [b'P', b'K', 3 | 5, 4 | 6] => {
            let mut archive = ZipArchive::new(reader).map_err(malformed)?;
            let names: Vec<String> = archive.file_names().map_ok(String::from).try_collect().map_err(malformed)?;
            let member = table_among(&names)?;
            let mut bytes = archive.by_name(member).map_err(malformed)?;
            open_and_work(&mut bytes, true).map_err(|error| match error {
                Error::Request(cause) => Error::Request(format!("{member}: {cause}")),
                other => other,
            })
        }
        [0x1f, 0x8b, ..] => open_and_work(&mut flate2::bufread::MultiGzDecoder::new(reader), false),
        _ => open_and_work(&mut reader, false),
    }
}

fn table_among(members: &[String]) -> Result<&str> {
    let files =
        members.iter().map(String::as_str).filter(|name| !name.ends_with('/') && !is_hidden(name)).collect_vec();
    let is_table = |name: &&str| [".csv", ".tsv"].iter().any(|extension| name.to_lowercase().ends_with(extension));
    let occurrences = files.iter().copied().filter(|name| name.rsplit('/').next() == Some(OCCURRENCES)).collect_vec();
    match (&occurrences[..], &files.iter().copied().filter(is_table).collect_vec()[..], &files[..]) {
        ([one], ..) | ([], [one], _) | ([], [], [one]) => Ok(one),
        _ if files.contains(&"[Content_Types].xml") => refuse!("it is a workbook; save its sheet as CSV"),
        _ => refuse!("a zip must hold {OCCURRENCES} or just one CSV file, and this one holds {} files", files.len()),
    }
}

/// A table's bytes as UTF-8.
type Text<'a> = Box<dyn Read + 'a>;

/// What a table's header says.
struct Layout {
    names: Vec<String>,
    roles: Roles,
    delimiter: u8,
    /// Whether its columns are GBIF's, whose types are known.
    is_gbif: bool,
    /// Whether quotes and spaces are ordinary characters, as in GBIF's downloads.
    is_verbatim: bool,
}

impl Layout {
    fn cell<'a>(&self, row: &'a Row, at: usize) -> &'a str {
        if self.is_verbatim { row.cell(at) } else { row.cell(at).trim_ascii() }
    }
}

fn open<'a>(bytes: &'a mut dyn Read, options: &Options, is_zipped: bool) -> Result<(Layout, Rows<Text<'a>>)> {
    let text: Text = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
    let table = TextTable::new(text).map_err(malformed)?;
    let roles_in = |names: &[String]| roles_among(&names.iter().map(|name| name.to_lowercase()).collect_vec(), options);
    let Some(header) = table.header(|names| roles_in(names).ok()) else {
        // The first line that could be a header says what is missing.
        match table.header(|names| roles_in(names).err().filter(|_| names.len() > 1)) {
            Some(header) if !table.start().contains(&0) => return Err(header.found),
            _ => refuse!("it is not parquet, a zip, or a table in UTF-8 text with columns of latitude and longitude"),
        }
    };
    let names = column_names(header.names.iter().map(String::as_str))?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_gbif = has("gbifid") || (is_zipped && header.delimiter == b'\t' && has("decimallatitude"));
    let is_verbatim = is_gbif && header.delimiter == b'\t' && !table.start().starts_with(b"\"");
    // In a download of millions of rows, a short one shows that the file is cut or that a line is broken in two.
    let rules = Rules { is_verbatim, allows_short_rows: false, ..Rules::default() };
    let rows = table.rows(&header, rules).map_err(refusal)?;
    Ok((Layout { names, roles: header.found, delimiter: header.delimiter, is_gbif, is_verbatim }, rows))
}

fn refusal(error: RowError) -> Error {
    match error {
        RowError::Read(cause) => malformed(cause),
        other => other.into(),
    }
}
