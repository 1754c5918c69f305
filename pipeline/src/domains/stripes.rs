//! Reads a raster row by row whatever its tiling, by the same scan as Raster SQL. One row of blocks is held at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, MutableArrayData, make_array};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_raster::crs::Wgs84Only;
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::Rect;
use quadrat_raster::image::Pixels;
use quadrat_raster::scan::{AlignedSource, Alignment, HeadStart, Input, Scan, Window, Windows};
use quadrat_raster::source::Source;
use quadrat_raster::zone::{Membership, Zone};

use super::cell_indices;
use crate::mistake::{Checked, Mistake};
use crate::rasters::RasterFile;
use crate::rows::{BATCH_ROWS, Batches, Pending, Rows, Slot, pending, ranges, ready};

/// A scan of every pixel, which needs no CRS.
pub fn scan(file: &RasterFile, names: &[String]) -> Checked<Scan> {
    let frame = Frame::new(file.dataset.grid.clone(), None, &Wgs84Only).map_err(Mistake::new)?;
    let alignment = Alignment::new(&frame, &frame, &Wgs84Only).map_err(Mistake::new)?;
    let input = |(band, name): (_, &String)| {
        let source = Arc::new(Source::of_band(name, &file.shown, &file.dataset, band));
        Input { source: AlignedSource { source, alignment: alignment.clone() }, is_required: false }
    };
    let inputs = file.dataset.bands.iter().zip(names).map(input).collect_vec();
    Ok(Scan {
        frame: Arc::new(frame),
        windows: Windows::along(&inputs[0].source.source),
        zones: [Zone::Everywhere].into(),
        membership: Membership::Centre,
        inputs,
        summarises: false,
        head_start: HeadStart::default(),
    })
}

/// Runs a scan. `slots` are for each of its inputs, and then the row and the column.
pub fn batches(scan: Scan, slots: Arc<[Slot]>) -> Batches {
    let width = scan.frame.grid.extent.width();
    let batches = move |stripe: Result<Stripe>| match stripe {
        Ok(stripe) => stripe.batches(width, &slots),
        Err(error) => vec![ready(Err(error))],
    };
    stripes(scan).map(batches).flat_map(futures::stream::iter).boxed()
}

/// One row of windows, from left to right, each with the pixels of every band that is read.
struct Stripe {
    windows: Vec<(Rect, Vec<Pixels>)>,
    rows: Range<usize>,
}

fn stripes(scan: Scan) -> impl Stream<Item = Result<Stripe>> {
    let (extent, bands) = (scan.frame.grid.extent, scan.inputs.len());
    let decode = move |window: &Window| Ok((window.rect, (0..bands).map(|band| window.decode(band)).try_collect()?));
    let windows =
        scan.run(move |windows| windows.iter().map(decode).collect::<Vec<Result<_>>>()).flat_map(futures::stream::iter);
    let mut gathered = Vec::new();
    windows.try_filter_map(move |(rect, pixels): (Rect, _)| {
        gathered.push((rect, pixels));
        let rows = rect.top as usize..rect.bottom.min(extent.bottom) as usize;
        let stripe = (rect.right >= extent.right).then(|| Stripe { windows: std::mem::take(&mut gathered), rows });
        std::future::ready(Ok(stripe))
    })
}

impl Stripe {
    fn batches(self, width: usize, slots: &Arc<[Slot]>) -> Vec<Pending> {
        let (start, count, stripe) = (self.rows.start * width, self.rows.len() * width, Arc::new(self));
        let batch = |pixels: Range<usize>| {
            let (stripe, slots, pixels) =
                (Arc::clone(&stripe), Arc::clone(slots), start + pixels.start..start + pixels.end);
            pending(move || {
                let bands: Vec<_> =
                    (0..slots.len() - 2).map(|band| stripe.gather(band, &pixels, width)).try_collect()?;
                Ok(Rows::at(&pixels)
                    .with(slots.iter().copied().zip(bands.into_iter().chain(cell_indices(pixels, width)))))
            })
        };
        ranges(count, BATCH_ROWS).map(batch).collect()
    }

    /// A band's values at these pixels, which are numbered row by row across the whole raster.
    fn gather(&self, band: usize, pixels: &Range<usize>, width: usize) -> Result<ArrayRef> {
        let sources = self.windows.iter().map(|(_, bands)| bands[band].array().to_data()).collect_vec();
        let mut values = MutableArrayData::new(sources.iter().collect(), false, pixels.len());
        let mut next = pixels.start;
        while next < pixels.end {
            let (row, col) = (next / width, next % width);
            let index = self.windows.partition_point(|(rect, _)| rect.right as usize <= col);
            let (rect, bands) = &self.windows[index];
            let count = (width.min(rect.right as usize) - col).min(pixels.end - next);
            let offset = (row - self.rows.start) * rect.width() + col - rect.left as usize;
            match bands[band] {
                Pixels::Varied(_) => values.try_extend(index, offset, offset + count)?,
                Pixels::Constant(_) => (0..count).try_for_each(|_| values.try_extend(index, 0, 1))?,
            }
            next += count;
        }
        Ok(make_array(values.freeze()))
    }
}
