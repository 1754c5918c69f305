//! Text tables as an input: GBIF's downloads and any CSV, bare, zipped or gzipped.
//!
//! A file is read twice. The first pass finds every malformed line and each column's type, so that no value far down
//! can contradict a guess.

use std::io::{BufReader, Cursor, Read, Seek};
use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord, Terminator};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use quadrat_engine::delimited::{Header, RunningTotal};
use quadrat_engine::{Error, Result, refuse};
use zip::ZipArchive;

use super::cell_types::{Builder, Evidence};
use super::input::{Sink, Survey, UNNAMED, column_names, is_hidden, malformed, roles_among};
use super::{Meter, Options};
use crate::store::Reader;
use crate::store::manifest::Roles;

/// The table of a Darwin Core Archive.
pub const OCCURRENCES: &str = "occurrence.txt";
/// The header must be within this many bytes of the start.
const START_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: u64 = 16 << 20;
/// Follows the last line. A quote that is never closed swallows it, which the CSV reader would not report.
const END: &str = "\0end of file";

pub fn survey(reader: Reader, options: &Options, meter: &Meter) -> Result<Survey> {
    with_table(reader, options, |mut table| {
        let evidence = table.names.iter().map(|name| Evidence::new(name, &table.roles, table.is_gbif));
        let (mut columns, mut rows, mut bytes) = (evidence.collect_vec(), 0, 0);
        let open = columns.iter().positions(Evidence::is_open).collect_vec();
        let point =
            [&table.roles.longitude, &table.roles.latitude].map(|name| table.names.iter().position(|own| own == name));
        let mut total = RunningTotal::default();
        while table.advance()? {
            if let [Some(x), Some(y)] = point {
                total.add(&table.record, [x, y], || table.line())?;
            }
            for &at in &open {
                let cell = table.cell(at);
                if let Err(wanted) = columns[at].weigh(cell) {
                    refuse!("line {}: {} is {}, not {wanted}", table.line(), table.names[at], excerpt(cell));
                }
            }
            (rows, bytes) = (rows + 1, bytes + table.record.as_slice().len());
            if rows % (1 << 14) == 0 {
                meter.tell_read();
            }
        }
        let has_decimal_commas = Evidence::has_decimal_commas(&columns, table.delimiter);
        let named = || columns.iter().zip(&table.names);
        // A delimiter at the end of each line makes a column with neither name nor values.
        let fields = named().map(|(column, name)| Field::new(name, column.data_type(has_decimal_commas), true));
        let fields = fields.filter(|field| !(field.data_type().is_null() && field.name().starts_with(UNNAMED)));
        let strays =
            named().filter_map(|(column, name)| Some((name.clone(), excerpt(column.stray(has_decimal_commas)?))));
        Ok(Survey { fields: fields.collect(), row_bytes: bytes / rows.max(1), sections: 1, strays: strays.collect() })
    })
}

fn excerpt(cell: &str) -> String {
    format!("{:?}", String::from_iter(cell.chars().take(80)))
}

pub fn read(reader: Reader, options: &Options, wanted: &Schema, batch_rows: usize, sink: Sink) -> Result<()> {
    with_table(reader, options, |mut table| {
        let present =
            table.names.iter().enumerate().filter_map(|(at, name)| Some((at, wanted.field_with_name(name).ok()?)));
        let (mut builders, fields): (Vec<_>, Vec<_>) = present
            .map(|(at, field)| {
                let builder = Builder::new(field.data_type(), table.is_gbif);
                let field = field.clone().with_data_type(builder.data_type());
                ((at, builder), field)
            })
            .unzip();
        let (schema, mut has_more) = (Arc::new(Schema::new(fields)), true);
        while has_more {
            let (mut rows, mut bytes) = (0, 0);
            while rows < batch_rows && bytes < MAX_LINE_BYTES as usize && has_more {
                has_more = table.advance()?;
                if has_more {
                    builders.iter_mut().for_each(|(at, builder)| builder.push(table.cell(*at)));
                    (rows, bytes) = (rows + 1, bytes + table.record.as_slice().len());
                }
            }
            let columns = builders.iter_mut().map(|(_, builder)| builder.finish()).collect();
            has_more &= sink(RecordBatch::try_new(Arc::clone(&schema), columns)?)?;
        }
        Ok(())
    })
}

/// Unwraps the table from its zip or gzip as it is read.
fn with_table<T>(mut reader: Reader, options: &Options, work: impl FnOnce(Table) -> Result<T>) -> Result<T> {
    let mut magic = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut magic).and_then(|_| reader.rewind()).map_err(malformed)?;
    let reader = BufReader::with_capacity(1 << 16, reader);
    match magic[..] {
        [b'P', b'K', 3 | 5, 4 | 6] => {
            let mut archive = ZipArchive::new(reader).map_err(malformed)?;
            let names: Vec<String> = archive.file_names().map_ok(String::from).try_collect().map_err(malformed)?;
            let member = table_among(&names)?;
            let read = Table::open(archive.by_name(member).map_err(malformed)?, options, true).and_then(work);
            read.map_err(|error| {
                if let Error::Request(cause) = error { Error::Request(format!("{member}: {cause}")) } else { error }
            })
        }
        [0x1f, 0x8b, ..] => work(Table::open(flate2::bufread::MultiGzDecoder::new(reader), options, false)?),
        _ => work(Table::open(reader, options, false)?),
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

/// The rows below a header.
struct Table<'a> {
    reader: csv::Reader<std::io::Take<Box<dyn Read + 'a>>>,
    record: StringRecord,
    names: Vec<String>,
    roles: Roles,
    delimiter: u8,
    terminator: u8,
    /// Whether its columns are GBIF's, whose types are known.
    is_gbif: bool,
    /// Whether quotes and spaces are ordinary characters, as in GBIF's downloads.
    is_verbatim: bool,
}

impl<'a> Table<'a> {
    fn open(bytes: impl Read + 'a, options: &Options, is_zipped: bool) -> Result<Self> {
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut start = Vec::new();
        text.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(malformed)?;
        let lowered = |row: &StringRecord| row.iter().map(str::to_lowercase).collect_vec();
        let Some(header) = Header::find(&start, |row| roles_among(&lowered(row), options).ok()) else {
            // The likeliest header is the first line, whose names may show what was meant.
            let Some(first) =
                Header::find(&start, |row| (row.len() > 1).then(|| lowered(row))).filter(|_| !start.contains(&0))
            else {
                refuse!("it is not parquet, a zip, or a table in UTF-8 text with columns of latitude and longitude");
            };
            return Err(roles_among(&first.found, options).err().unwrap_or_else(|| Error::Other("no header".into())));
        };
        let names = column_names(&header.names)?;
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        let is_gbif = has("gbifid") || (is_zipped && header.delimiter == b'\t' && has("decimallatitude"));
        let is_verbatim = is_gbif && header.delimiter == b'\t' && !start.starts_with(b"\"");
        let terminator = if start.contains(&b'\n') || !start.contains(&b'\r') { b'\n' } else { b'\r' };
        let end = [&[terminator], END.as_bytes(), &[terminator]].concat();
        let whole: Box<dyn Read> = Box::new(Cursor::new(start).chain(text).chain(Cursor::new(end)));
        let reader = ReaderBuilder::new()
            .delimiter(header.delimiter)
            .terminator(Terminator::Any(terminator))
            .quoting(!is_verbatim)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_reader(whole.take(0));
        let (record, roles, delimiter) = (StringRecord::new(), header.found, header.delimiter);
        let mut table = Self { reader, record, names, roles, delimiter, terminator, is_gbif, is_verbatim };
        for _ in 0..=header.records_above {
            table.next_line()?;
        }
        Ok(table)
    }

    /// Moves to the next row, if there is one.
    fn advance(&mut self) -> Result<bool> {
        if !self.next_line()? {
            return Ok(false);
        }
        let (cells, columns) = (self.record.len(), self.names.len());
        let is_spare = |cell: &str| !self.is_verbatim && cell.trim().is_empty();
        if cells < columns || (cells > columns && !self.record.iter().skip(columns).all(is_spare)) {
            refuse!("line {} has {cells} cells, and the header has {columns}", self.line());
        }
        Ok(true)
    }

    fn next_line(&mut self) -> Result<bool> {
        loop {
            self.reader.get_mut().set_limit(MAX_LINE_BYTES);
            let start = self.reader.position().line();
            let read = self.reader.read_record(&mut self.record);
            if self.reader.get_ref().limit() == 0 {
                refuse!("line {start} is longer than the limit of 16 MiB, or opens a quote that is never closed");
            }
            match read.map_err(csv::Error::into_kind) {
                Err(csv::ErrorKind::Io(error)) => return Err(malformed(error)),
                Err(_) => refuse!("line {} is not UTF-8 text; save the file as UTF-8", self.line()),
                Ok(false) => return Ok(false),
                Ok(true) => {}
            }
            let text = self.record.as_slice();
            if text == END {
                return Ok(false);
            } else if text.trim_ascii_end().ends_with(END) {
                refuse!("line {} opens a quote that is never closed", self.line() + 1);
            } else if !text.trim_start().is_empty() {
                return Ok(true);
            }
        }
    }

    /// The line on which the row starts.
    fn line(&self) -> u64 {
        match self.terminator {
            b'\n' => self.reader.position().line() - 1 - self.record.as_slice().matches('\n').count() as u64,
            _ => self.reader.position().record(),
        }
    }

    fn cell(&self, at: usize) -> &str {
        let cell = &self.record[at];
        if self.is_verbatim { cell.strip_suffix('\r').unwrap_or(cell) } else { cell.trim_ascii() }
    }
}
