//! `std::sample`.

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use geo_types::Coord;
use itertools::Itertools;
use quadrat_engine::{Error, Result};
use serde_json::{Value, json};

use super::arguments::{constant_text, constant_whole};
use super::pixels::PixelReader;
use crate::columns::check_assignable;
use crate::expression::{Formula, Term};
use crate::mistake::{Checked, Within};
use crate::plan::Plan;
use crate::rasters::{Locator, RasterFile, band_values};
use crate::rows::{Rows, array};
use crate::workload::{Entries, Method, Sample, parse};

pub async fn add(plan: &mut Plan, entries: &Entries) -> Checked<()> {
    let mut terms = Vec::new();
    for (name, source) in entries {
        check_assignable(name).within(name)?;
        terms.push(sampled(plan, source).await.within(name)?);
    }
    entries.keys().zip(terms).try_for_each(|(name, term)| plan.columns.assign(name, term))
}

async fn sampled(plan: &mut Plan, source: &Value) -> Checked<Term> {
    let Sample { file, band, method } =
        parse(&if source.is_object() { source.clone() } else { json!({"file": source}) })?;
    let address = constant_text(plan, "file", &file)?;
    let file = RasterFile::open(plan, &address).await.within("file")?;
    let number = constant_whole(plan, "band", band.as_ref(), 1..=file.dataset.bands.len() as i64)?.unwrap_or(1);
    let (band, is_bilinear) = (&file.dataset.bands[number as usize - 1], matches!(method, Some(Method::Bilinear)));

    let stored_type = band.image.layout().data_type.clone();
    let values = band_values(band, Term::slot(0, stored_type.clone()));
    let values = if is_bilinear { values.widened(&DataType::Float64) } else { values };
    let sampler = Sampler {
        locator: Locator::new(plan, &file.sheet)?,
        reader: PixelReader::new(band),
        values: Formula::new(&values, &[stored_type], &plan.label)?,
        failure: format!("{}: cannot read {}", plan.label, file.shown),
    };
    let (slot, term) = plan.slot(values.kind);
    plan.each_batch(sampler.locator.reads(), vec![slot], move |rows| {
        let positions = sampler.locator.positions(rows)?;
        rows.set(slot, if is_bilinear { sampler.bilinear(&positions) } else { sampler.nearest(positions) }?);
        Ok(())
    });
    Ok(term)
}

struct Sampler {
    locator: Locator,
    reader: PixelReader,
    /// From stored values in slot 0.
    values: Formula,
    failure: String,
}

impl Sampler {
    fn nearest(&self, positions: impl IntoIterator<Item = Coord>) -> Result<ArrayRef> {
        let pixels = positions.into_iter().map(|position| self.locator.pixel(position)).collect_vec();
        let stored = self.reader.read(&pixels).map_err(|cause| Error::Other(format!("{}: {cause}", self.failure)))?;
        self.values.evaluate(&Rows::at(&(0..pixels.len())).with([(0, stored)]))
    }

    /// The four pixels whose centres surround the point, weighted by nearness. Those that are outside or have no
    /// data give their weight to the others, but the pixel that holds the point must have a value.
    fn bilinear(&self, positions: &[Coord]) -> Result<ArrayRef> {
        // How far the point is from the centre of its pixel, which is towards the other three.
        let offset = |at: f64| at - at.floor() - 0.5;
        let around = |at: &Coord| {
            let [x, y] = [at.x, at.y].map(|at| [at.floor(), at.floor() + offset(at).signum()]);
            [(x[0], y[0]), (x[1], y[0]), (x[0], y[1]), (x[1], y[1])].map(Coord::from)
        };
        let values = self.nearest(positions.iter().flat_map(around))?;
        let values = values.as_primitive::<Float64Type>().iter().collect_vec();
        let blend = |(at, values): (&Coord, &[Option<f64>])| {
            let (x, y, own) = (offset(at.x).abs(), offset(at.y).abs(), values[0]?);
            let weights = [(1.0 - x) * (1.0 - y), x * (1.0 - y), (1.0 - x) * y, x * y];
            // Differences from the pixel's own value are blended, so that a level surface comes back exactly.
            let (mut sum, mut total_weight) = (0.0, 0.0);
            for (value, weight) in values.iter().zip(weights) {
                if let Some(value) = value {
                    sum += weight * (value - own);
                    total_weight += weight;
                }
            }
            Some(own + sum / total_weight)
        };
        Ok(array(Float64Array::from_iter(positions.iter().zip(values.chunks(4)).map(blend))))
    }
}
