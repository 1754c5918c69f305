//! The tags of a TIFF or BigTIFF image file directory.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;

use super::file::File;
use crate::ReadError;

pub mod tag {
    pub const SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS_PER_SAMPLE: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const SAMPLES_PER_PIXEL: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTE_COUNTS: u16 = 279;
    pub const PLANAR_CONFIGURATION: u16 = 284;
    pub const PREDICTOR: u16 = 317;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTE_COUNTS: u16 = 325;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const PIXEL_SCALE: u16 = 33550;
    pub const TIE_POINTS: u16 = 33922;
    pub const TRANSFORMATION: u16 = 34264;
    pub const GEO_KEYS: u16 = 34735;
    pub const GEO_DOUBLES: u16 = 34736;
    pub const GEO_TEXT: u16 = 34737;
    pub const GDAL_METADATA: u16 = 42112;
    pub const GDAL_NODATA: u16 = 42113;
}

/// Tags whose values are read with the directory even when they lie outside it. Offset tables are read in parts.
const READ_WHOLE: [u16; 11] = [
    tag::BITS_PER_SAMPLE,
    tag::EXTRA_SAMPLES,
    tag::SAMPLE_FORMAT,
    tag::PIXEL_SCALE,
    tag::TIE_POINTS,
    tag::TRANSFORMATION,
    tag::GEO_KEYS,
    tag::GEO_DOUBLES,
    tag::GEO_TEXT,
    tag::GDAL_METADATA,
    tag::GDAL_NODATA,
];
const MAX_TAG_BYTES: u64 = 16 << 20;
/// Enough for an image and its mask at every overview that a grid can have. A chain that runs in a circle ends here.
const MAX_DIRECTORIES: usize = 64;

/// How a file writes numbers.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub big_endian: bool,
    /// Bytes in an offset: 4, or 8 in a BigTIFF.
    offset_bytes: usize,
}

impl Encoding {
    /// Reads the signature, and where the first directory is.
    pub fn detect(start: &[u8]) -> Result<(Self, u64), ReadError> {
        let (big_endian, offset_bytes) = match start {
            [b'I', b'I', 42, 0, ..] => (false, 4),
            [b'I', b'I', 43, 0, ..] => (false, 8),
            [b'M', b'M', 0, 42, ..] => (true, 4),
            [b'M', b'M', 0, 43, ..] => (true, 8),
            _ => return Err(ReadError::Unsupported("it is not a TIFF file".into())),
        };
        let encoding = Self { big_endian, offset_bytes };
        let offset =
            start.get(offset_bytes..2 * offset_bytes).ok_or_else(|| ReadError::damaged("its header is cut short"))?;
        Ok((encoding, encoding.unsigned(offset)))
    }

    fn unsigned(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }
}

/// The values of one tag, wherever they lie in the file.
#[derive(Clone, Debug)]
pub struct Entry {
    pub count: u64,
    value_bytes: u64,
    offset: u64,
    encoding: Encoding,
}

impl Entry {
    fn range(&self, file: &File, values: Range<u64>) -> Result<Range<u64>, ReadError> {
        let bytes = |count: u64| count.saturating_mul(self.value_bytes);
        file.range(self.offset.saturating_add(bytes(values.start)), bytes(values.end - values.start), "a tag's value")
    }

    /// Checks that the entry has this many values, all inside the file.
    pub fn require(&self, file: &File, count: u64) -> Result<(), ReadError> {
        if self.count < count {
            return Err(ReadError::damaged(format!("it locates {} of its {count} blocks", self.count)));
        }
        self.range(file, 0..self.count).map(drop)
    }

    pub async fn unsigned(&self, file: &File, index: u64) -> Result<u64, ReadError> {
        Ok(self.encoding.unsigned(&file.header(self.range(file, index..index + 1)?).await?))
    }
}

#[derive(Debug)]
pub struct Directory {
    pub encoding: Encoding,
    /// Where the next directory is, or 0.
    pub next: u64,
    entries: HashMap<u16, Entry>,
    values: HashMap<u16, Bytes>,
}

impl Directory {
    pub async fn read(file: &File, encoding: Encoding, offset: u64) -> Result<Self, ReadError> {
        let word = encoding.offset_bytes;
        let (count_bytes, entry_bytes) = (if word == 4 { 2 } else { 8 }, 4 + 2 * word);
        let count = encoding.unsigned(&file.header(file.range(offset, count_bytes, "its directory")?).await?);
        if count == 0 || count > u16::MAX.into() {
            return Err(ReadError::damaged(format!("its directory claims {count} tags")));
        }
        let start = offset + count_bytes;
        let table = file.header(file.range(start, count * entry_bytes as u64 + word as u64, "its directory")?).await?;
        let (rows, next) = table.split_at(table.len() - word);

        let (mut entries, mut values) = (HashMap::new(), HashMap::new());
        for (row, row_start) in rows.chunks(entry_bytes).zip((start..).step_by(entry_bytes)) {
            let id = encoding.unsigned(&row[..2]) as u16;
            let value_bytes = match encoding.unsigned(&row[2..4]) {
                1 | 2 | 6 | 7 => 1,
                3 | 8 => 2,
                4 | 9 | 11 | 13 => 4,
                5 | 10 | 12 | 16..=18 => 8,
                _ => continue,
            };
            let (count, payload) = (encoding.unsigned(&row[4..4 + word]), &row[4 + word..]);
            let offset = match payload.get(..count.saturating_mul(value_bytes) as usize) {
                Some(inline) => {
                    values.insert(id, table.slice_ref(inline));
                    row_start + 4 + word as u64
                }
                None => encoding.unsigned(payload),
            };
            entries.insert(id, Entry { count, value_bytes, offset, encoding });
        }

        let outside =
            READ_WHOLE.iter().filter(|id| !values.contains_key(id)).filter_map(|id| Some((*id, entries.get(id)?)));
        let reads = outside.map(|(id, entry)| async move {
            let range = entry.range(file, 0..entry.count)?;
            if range.end - range.start > MAX_TAG_BYTES {
                return Err(ReadError::Unsupported(format!("its tag {id} is over {MAX_TAG_BYTES} bytes")));
            }
            Ok((id, file.header(range).await?))
        });
        let reads: Vec<_> = reads.collect();
        values.extend(try_join_all(reads).await?);
        Ok(Self { encoding, next: encoding.unsigned(next), entries, values })
    }

    /// The directory at `offset`, unless that is 0, and those that follow it.
    pub async fn read_chain(file: &File, encoding: Encoding, mut offset: u64) -> Result<Vec<Self>, ReadError> {
        let mut chain = Vec::new();
        while offset != 0 && chain.len() < MAX_DIRECTORIES {
            let directory = Self::read(file, encoding, offset).await?;
            offset = directory.next;
            chain.push(directory);
        }
        Ok(chain)
    }

    pub fn entry(&self, id: u16) -> Option<&Entry> {
        self.entries.get(&id)
    }

    /// A tag's values as unsigned integers; none if it is absent.
    pub fn integers(&self, id: u16) -> Vec<u64> {
        let Some((bytes, entry)) = self.values.get(&id).zip(self.entry(id)) else { return Vec::new() };
        bytes.chunks(entry.value_bytes as usize).map(|value| self.encoding.unsigned(value)).collect()
    }

    pub fn integer(&self, id: u16) -> Option<u64> {
        self.integers(id).first().copied()
    }

    pub fn doubles(&self, id: u16) -> Vec<f64> {
        self.integers(id).into_iter().map(f64::from_bits).collect()
    }

    pub fn text(&self, id: u16) -> Option<String> {
        Some(String::from_utf8_lossy(self.values.get(&id)?).trim_end_matches('\0').into())
    }
}
