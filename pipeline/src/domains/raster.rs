//! `std::raster`: a row for each pixel, read by the same scan as Raster SQL.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, MutableArrayData, make_array};
use datafusion::arrow::datatypes::DataType;
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;
use quadrat_engine::Result;
use quadrat_engine::notation::is_in_name;
use quadrat_formats::Gdal;
use quadrat_raster::crs::Wgs84Only;
use quadrat_raster::dataset::Dataset;
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::Rect;
use quadrat_raster::image::Pixels;
use quadrat_raster::scan::{AlignedSource, Alignment, Input, Scan, Window, Windows};
use quadrat_raster::source::Source;
use quadrat_raster::store::without_secrets;
use quadrat_raster::zone::{Membership, Zone};

use crate::columns::{Origin, PLACE, check_assignable};
use crate::expression::Term;
use crate::lattice::Lattice;
use crate::mistake::{Checked, Mistake, Within, mistake};
use crate::plan::Plan;
use crate::rasters::{RasterFile, band_values};
use crate::rows::{BATCH_ROWS, Pending, Rows, Slot, array, pending, ranges, ready};
use crate::steps;
use crate::workload::{Domain, Raster, Workload};

/// The domain's file, if its only band may be called `name`: the file's stem, or a name that ends in `_` and that.
pub async fn file_answering_to(workload: &Workload, name: &str) -> Option<String> {
    let Domain::Raster(Raster { input_file, bands: None, .. }) = &workload.domain else { return None };
    let shown = without_secrets(input_file);
    let before = name.strip_suffix(Path::new(&shown).file_stem()?.to_str()?)?;
    let is_free = !workload.steps.iter().any(|step| steps::defines(&step.action, name));
    let may_answer = is_free && (before.is_empty() || before.ends_with('_')) && !PLACE.contains(&name);
    (may_answer && Dataset::open(input_file, &Gdal).await.ok()?.bands.len() == 1).then_some(shown)
}

pub async fn add(plan: &mut Plan, domain: &Raster, band_name: Option<&str>, limit: Option<usize>) -> Checked<()> {
    let file = RasterFile::open(plan, &domain.input_file).await.within("input_file")?;
    let (bands, names) = (&file.dataset.bands, band_names(domain, &file).within("bands")?);
    if domain.layer_index >= bands.len() {
        mistake!("layer_index" => "`layer_index` counts from 0, and {} has {} bands", file.shown, bands.len());
    }
    let (slots, stored): (Vec<_>, Vec<_>) =
        bands.iter().map(|band| plan.slot(band.image.layout().data_type.clone())).unzip();
    let ((row_slot, row), (col_slot, col)) = (plan.slot(DataType::Int64), plan.slot(DataType::Int64));
    let (scan, width) = (scan(&file, &names)?, file.sheet.width() as usize);
    plan.source(move |live| {
        // A band that nothing reads is never decoded.
        let (slots, inputs): (Vec<_>, Vec<_>) =
            slots.into_iter().zip(scan.inputs).filter(|(slot, _)| live.contains(slot)).unzip();
        let slots: Arc<[Slot]> = [slots, vec![row_slot, col_slot]].concat().into();
        let batches = move |stripe: Result<Stripe>| match stripe {
            Ok(stripe) => stripe.batches(width, &slots),
            Err(error) => vec![ready(Err(error))],
        };
        stripes(Scan { inputs, ..scan }).map(batches).flat_map(futures::stream::iter).boxed()
    });

    let value = plan.compute(band_values(&bands[domain.layer_index], stored[domain.layer_index].clone()))?;
    plan.filter(&Term { expr: value.expr.clone().is_not_null(), kind: DataType::Boolean })?;
    super::count_rows(plan, Some(width * file.sheet.height() as usize), limit);
    for name in PLACE {
        plan.columns.set(name, row.clone(), Origin::Other);
    }
    for (index, (name, stored)) in names.iter().zip(stored).enumerate() {
        let values =
            if index == domain.layer_index { value.clone() } else { plan.compute(band_values(&bands[index], stored))? };
        plan.columns.set(band_name.unwrap_or(name), values.clone(), Origin::Band);
        if band_name.is_some() {
            plan.columns.set_hidden(name, values);
        }
    }
    plan.columns.set_hidden("value", value);
    let id = domain.unit_id_key.as_ref().map(|key| take_id(plan, key)).transpose().within("unit_id_key")?;
    Lattice { sheet: file.sheet, row, col, lag: Some(0) }.place_rows(plan, id)
}

/// The band that supplies the id is no longer output beside it.
fn take_id(plan: &mut Plan, key: &str) -> Checked<Term> {
    let columns = &mut plan.columns;
    let Some(id) = columns.find(key).filter(|_| !PLACE.contains(&key)).map(|column| column.term.clone()) else {
        return Err(columns.undefined(key));
    };
    columns.hidden.extend(columns.visible.extract_if(.., |column| column.term.expr == id.expr));
    Ok(id)
}

fn band_names(domain: &Raster, file: &RasterFile) -> Checked<Vec<String>> {
    let bands = &file.dataset.bands;
    let Some(names) = &domain.bands else {
        let numbered = (1..=bands.len()).map(|number| format!("band_{number}")).collect_vec();
        let uses = bands.iter().filter_map(|band| band.description.as_ref()).chain(&numbered).counts();
        let is_usable = |name: &&String| {
            let is_identifier = name.chars().all(is_in_name) && name.starts_with(|first: char| !first.is_ascii_digit());
            is_identifier && uses[name] == 1 && !PLACE.contains(&name.as_str())
        };
        let names = bands
            .iter()
            .zip(&numbered)
            .map(|(band, numbered)| band.description.as_ref().filter(is_usable).unwrap_or(numbered));
        return Ok(names.cloned().collect());
    };
    if names.len() != bands.len() {
        mistake!("`bands` has {} names, and {} has {} bands", names.len(), file.shown, bands.len());
    }
    if let Some(name) = names.iter().duplicates().next() {
        mistake!("two bands are named `{name}`");
    }
    names.iter().map(|name| check_assignable(name).map(|()| name.clone())).collect()
}

/// A scan of every pixel, which needs no CRS.
fn scan(file: &RasterFile, names: &[String]) -> Checked<Scan> {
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
    })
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
        std::future::ready(Ok(
            (rect.right >= extent.right).then(|| Stripe { windows: std::mem::take(&mut gathered), rows })
        ))
    })
}

impl Stripe {
    /// `slots` are for each band, and then the row and the column.
    fn batches(self, width: usize, slots: &Arc<[Slot]>) -> Vec<Pending> {
        let (start, count, stripe) = (self.rows.start * width, self.rows.len() * width, Arc::new(self));
        let batch = |pixels: Range<usize>| {
            let (stripe, slots, pixels) =
                (Arc::clone(&stripe), Arc::clone(slots), start + pixels.start..start + pixels.end);
            pending(move || {
                let bands: Vec<_> =
                    (0..slots.len() - 2).map(|band| stripe.gather(band, &pixels, width)).try_collect()?;
                Ok(Rows::at(&pixels).with(slots.iter().copied().zip(bands.into_iter().chain(indices(pixels, width)))))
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

/// The rows and the columns of cells that are numbered row by row.
pub fn indices(cells: Range<usize>, width: usize) -> [ArrayRef; 2] {
    let (mut rows, mut cols) = (Vec::with_capacity(cells.len()), Vec::with_capacity(cells.len()));
    for row in cells.start / width..cells.end.div_ceil(width) {
        let (first, last) = (cells.start.saturating_sub(row * width), width.min(cells.end - row * width));
        rows.resize(rows.len() + last - first, row as i64);
        cols.extend(first as i64..last as i64);
    }
    [rows, cols].map(|indices| array(Int64Array::from(indices)))
}
