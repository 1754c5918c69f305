//! Sorts values into the tiles of an image, whatever order they come in. Past a budget, they wait on disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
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
    bands: usize,
    reduce: Option<Reduce>,
    held_bytes: usize,
    /// The output's, which has room for it where `/tmp` may not.
    folder: PathBuf,
    spill: Option<File>,
    spill_bytes: u64,
}

/// A tile that will get no more rows.
pub struct Tile {
    pub across_and_down: (usize, usize),
    /// Each band's cells, with NaN for no value.
    pub bands: Vec<Vec<f64>>,
}

pub enum PaintError {
    /// Several rows fell in this cell of the image, and there is no `reduce`.
    SharedCell {
        row: i64,
        col: i64,
    },
    Spill(io::Error),
}

impl Tiles {
    pub fn new(bands: usize, reduce: Option<Reduce>, output: &Path) -> Self {
        let folder = output.with_file_name("");
        Self { buckets: BTreeMap::new(), bands, reduce, held_bytes: 0, folder, spill: None, spill_bytes: 0 }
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
                    let value = if band.is_valid(index) { band.value(index) } else { f64::NAN };
                    held.extend_from_slice(&value.to_ne_bytes());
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
        // Once every spilled row has been taken out, the file's space can serve again.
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
    pub fn take_rows(&mut self, rows: Range<i64>) -> impl Iterator<Item = Result<Tile, PaintError>> {
        let (first, end) = ((rows.start + SIDE - 1) / SIDE, rows.end / SIDE);
        let Self { buckets, bands, reduce, held_bytes, spill, .. } = self;
        buckets.extract_if((first, 0)..(end.max(first), 0), |_, _| true).map(move |(place, bucket)| {
            *held_bytes -= bucket.held.len();
            let mut canvas = Canvas::new(place, *bands, *reduce);
            // One spill at a time, because a coarse grid's tile may have all the rows of the domain.
            if let Some(file) = spill {
                for extent in bucket.spilled {
                    let mut records = vec![0; (extent.end - extent.start) as usize];
                    file.read_exact_at(&mut records, extent.start).map_err(PaintError::Spill)?;
                    canvas.paint(&records)?;
                }
            }
            canvas.paint(&bucket.held)?;
            Ok(canvas.into_tile())
        })
    }
}

/// A tile whose rows are being reduced.
struct Canvas {
    /// Its row and column among the tiles.
    place: (i64, i64),
    reduce: Option<Reduce>,
    /// For each band, each cell's value so far and the number of rows in it.
    bands: Vec<(Vec<f64>, Vec<u64>)>,
}

impl Canvas {
    fn new(place: (i64, i64), bands: usize, reduce: Option<Reduce>) -> Self {
        Self { place, reduce, bands: vec![(vec![f64::NAN; CELLS], vec![0; CELLS]); bands] }
    }

    fn paint(&mut self, records: &[u8]) -> Result<(), PaintError> {
        let record_bytes = size_of::<u16>() + self.bands.len() * size_of::<f64>();
        for (band, (values, counts)) in self.bands.iter_mut().enumerate() {
            for record in records.chunks_exact(record_bytes) {
                let cell = usize::from(u16::from_ne_bytes([record[0], record[1]]));
                let value = f64::from_ne_bytes(record[2..].as_chunks().0[band]);
                let (old, count) = (values[cell], counts[cell]);
                values[cell] = match self.reduce {
                    None if count > 0 => {
                        let (row, col) = (cell as i64 / SIDE, cell as i64 % SIDE);
                        return Err(PaintError::SharedCell {
                            row: self.place.0 * SIDE + row,
                            col: self.place.1 * SIDE + col,
                        });
                    }
                    None => value,
                    Some(_) if value.is_nan() => continue,
                    Some(Reduce::Count) => count as f64 + 1.0,
                    Some(_) if count == 0 => value,
                    Some(Reduce::First) => old,
                    Some(Reduce::Last) => value,
                    Some(Reduce::Min) => old.min(value),
                    Some(Reduce::Max) => old.max(value),
                    Some(Reduce::Sum | Reduce::Mean) => old + value,
                };
                counts[cell] += 1;
            }
        }
        Ok(())
    }

    fn into_tile(self) -> Tile {
        let finish = |(mut values, counts): (Vec<f64>, Vec<u64>)| {
            if self.reduce == Some(Reduce::Mean) {
                values.iter_mut().zip(counts).for_each(|(sum, count)| *sum /= count as f64);
            }
            values
        };
        let across_and_down = (self.place.1 as usize, self.place.0 as usize);
        Tile { across_and_down, bands: self.bands.into_iter().map(finish).collect() }
    }
}
