//! Sorts values into the tiles of an image, whatever order they come in. Past a budget, they wait on disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use datafusion::arrow::array::{Array, Float64Array};
use quadrat_engine::Result;

use crate::workload::Reduce;

/// GDAL's usual tile, whose cells a `u16` numbers.
pub const SIDE: i64 = 256;
const CELLS: usize = (SIDE * SIDE) as usize;
const MAX_HELD_BYTES: usize = 32 << 20;

/// The rows that fall in one tile, in the order that they came. Each is its cell's number and then its bands' values.
#[derive(Default)]
struct Bucket {
    spilled: Vec<Range<u64>>,
    held: Vec<u8>,
}

pub struct Tiles {
    /// By row and column of tiles.
    buckets: BTreeMap<(i64, i64), Bucket>,
    record_bytes: usize,
    held_bytes: usize,
    /// The output's, which has room for it where `/tmp` may not.
    folder: PathBuf,
    spill: Option<File>,
    spill_bytes: u64,
}

/// A tile that will get no more rows.
pub struct Tile {
    place: (i64, i64),
    records: Vec<u8>,
    record_bytes: usize,
}

impl Tiles {
    pub fn new(bands: usize, output: &Path) -> Self {
        let (record_bytes, folder) = (size_of::<u16>() + bands * size_of::<f64>(), output.with_file_name(""));
        Self { buckets: BTreeMap::new(), record_bytes, held_bytes: 0, folder, spill: None, spill_bytes: 0 }
    }

    /// `cells` has the row and column in the image of each row of `bands`, if it has any.
    pub fn add(&mut self, cells: impl Iterator<Item = Option<(i64, i64)>>, bands: &[&Float64Array]) -> Result<()> {
        let place_of = |(row, col): (i64, i64)| (row / SIDE, col / SIDE);
        let mut cells = cells.enumerate().filter_map(|(index, cell)| Some((index, cell?))).peekable();
        while let Some(place) = cells.peek().map(|(_, cell)| place_of(*cell)) {
            let held = &mut self.buckets.entry(place).or_default().held;
            let before = held.len();
            while let Some((index, (row, col))) = cells.next_if(|(_, cell)| place_of(*cell) == place) {
                held.extend_from_slice(&((row % SIDE * SIDE + col % SIDE) as u16).to_ne_bytes());
                for band in bands {
                    held.extend_from_slice(
                        &if band.is_valid(index) { band.value(index) } else { f64::NAN }.to_ne_bytes(),
                    );
                }
            }
            self.held_bytes += held.len() - before;
        }
        if self.held_bytes > MAX_HELD_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        if self.buckets.values().all(|bucket| bucket.spilled.is_empty()) {
            self.spill_bytes = 0;
        }
        for Bucket { spilled, held } in self.buckets.values_mut().filter(|bucket| !bucket.held.is_empty()) {
            let start = self.spill_bytes;
            self.spill_bytes += held.len() as u64;
            file.write_all_at(&std::mem::take(held), start)?;
            spilled.push(start..self.spill_bytes);
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// Takes out the tiles that lie wholly within these rows of the image.
    pub fn take_rows(&mut self, rows: Range<i64>) -> impl Iterator<Item = Result<Tile>> {
        let (first, end) = ((rows.start + SIDE - 1) / SIDE, rows.end / SIDE);
        let (spill, record_bytes, held_bytes) = (&self.spill, self.record_bytes, &mut self.held_bytes);
        self.buckets.extract_if((first, 0)..(end.max(first), 0), |_, _| true).map(
            move |(place, Bucket { spilled, held })| {
                *held_bytes -= held.len();
                let mut records = Vec::new();
                for (range, file) in spilled.iter().zip(spill.iter().cycle()) {
                    let start = records.len();
                    records.resize(start + (range.end - range.start) as usize, 0);
                    file.read_exact_at(&mut records[start..], range.start)?;
                }
                Ok(Tile {
                    place,
                    records: if records.is_empty() { held } else { [records, held].concat() },
                    record_bytes,
                })
            },
        )
    }
}

impl Tile {
    pub fn across_and_down(&self) -> (usize, usize) {
        (self.place.1 as usize, self.place.0 as usize)
    }

    /// A band's cells, with NaN for no value. With no `reduce`, the error is a row and column that rows share.
    pub fn paint(&self, band: usize, reduce: Option<Reduce>) -> Result<Vec<f64>, (i64, i64)> {
        let (mut values, mut counts) = (vec![f64::NAN; CELLS], vec![0u32; CELLS]);
        for record in self.records.chunks_exact(self.record_bytes) {
            let cell = usize::from(u16::from_ne_bytes([record[0], record[1]]));
            let value = record[2..].as_chunks().0.get(band).map_or(f64::NAN, |bytes| f64::from_ne_bytes(*bytes));
            let (old, count) = (values[cell], counts[cell]);
            values[cell] = match reduce {
                None if count > 0 => {
                    return Err((self.place.0 * SIDE + cell as i64 / SIDE, self.place.1 * SIDE + cell as i64 % SIDE));
                }
                None => value,
                Some(_) if value.is_nan() => continue,
                Some(Reduce::Count) => f64::from(count) + 1.0,
                Some(_) if count == 0 => value,
                Some(Reduce::First) => old,
                Some(Reduce::Last) => value,
                Some(Reduce::Min) => old.min(value),
                Some(Reduce::Max) => old.max(value),
                Some(Reduce::Sum | Reduce::Mean) => old + value,
            };
            counts[cell] += 1;
        }
        if reduce == Some(Reduce::Mean) {
            values.iter_mut().zip(counts).for_each(|(sum, count)| *sum /= f64::from(count));
        }
        Ok(values)
    }
}
