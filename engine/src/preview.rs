//! A layer's values at a lattice of places, and the scale that a picture of them needs.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::cast;
use itertools::Itertools;
pub use quadrat_raster::preview::Bounds;
use quadrat_raster::preview::Sampler;
use quadrat_raster::source::Source;

use crate::catalog::{Definition, Kind, Storage};
use crate::table::{PixelColumn, StoredLayer};
use crate::{Catalog, Options, Result, Zones, session};

/// A picture is thinned until it costs no more than inflating this much: about a second on one core.
const PICTURE_BYTES: usize = 256 << 20;
/// A survey has to find the data, not draw it.
const SURVEY_BYTES: usize = PICTURE_BYTES / 8;
const SURVEY_SIDE: usize = 128;
const SURVEY_ROUNDS: usize = 3;

/// What a layer's values are, as far as its definition says.
#[derive(Clone, Debug, PartialEq)]
pub enum Scale {
    /// Any numbers.
    Numbers,
    /// The numbers in a table, such as years, from the least to the greatest.
    Steps(f64, f64),
    /// Days since 1970.
    Dates,
    /// Positions in this list of meanings. One that only nodata has is `None`.
    Classes(Vec<Option<String>>),
}

/// One layer, ready to be drawn.
pub struct Preview {
    definition: Definition,
    sampler: Sampler,
    session: SessionState,
    /// Roughly the side of its pixels.
    pub pixel_side_m: f64,
}

/// A layer's values at a lattice, row by row.
pub struct Picture {
    /// NaN is nodata. Each value stands for a square of `stride` points a side.
    pub values: Vec<f64>,
    /// It is 1 unless reading every point would have been slow.
    pub stride: usize,
}

/// What a quick look at a whole layer finds.
pub struct Survey {
    /// Where its data was seen.
    pub focus: Bounds,
    /// The values that were seen, less outliers, if any were.
    pub range: Option<(f64, f64)>,
}

impl Catalog {
    /// The scale of a layer, if there is one of that name. No file is read.
    ///
    /// # Errors
    /// If the layer is badly defined.
    pub fn scale(&self, name: &str) -> Result<Option<Scale>> {
        Ok(self.definition(name)?.map(|definition| {
            let layer = definition.layer(&DataType::Float64);
            let numbers = layer.meanings.iter().flat_map(|table| &table.ranked).filter_map(|meaning| meaning.number());
            match (&layer.kind, numbers.minmax().into_option()) {
                (Kind::Label(table), _) => Scale::Classes(table.of_data(definition.nodata)),
                (Kind::Date, _) => Scale::Dates,
                (_, Some((least, greatest))) => Scale::Steps(least, greatest),
                _ => Scale::Numbers,
            }
        }))
    }
}

impl Preview {
    /// Finds the files of a layer, if there is one of that name.
    ///
    /// # Errors
    /// If the layer is badly defined or has no CRS, or its folder cannot be listed.
    pub async fn open(catalog: &Catalog, name: &str) -> Result<Option<Self>> {
        let Some(definition) = catalog.definition(name)? else { return Ok(None) };
        let ((stored, storage), projector) = (definition.stored(), &*catalog.projector);
        let frame = StoredLayer::new(stored, storage, &Zones::extent(), projector)?.frame;
        let pixel_side_m = frame.pixel_side_m;
        let sampler = match storage {
            Storage::Tiles(tiles) => Sampler::of_tiles(&stored.name, tiles, frame).await?,
            Storage::Band(file, band) => {
                let source = Source::of_band(&stored.name, &file.shown, &file.dataset, &file.dataset.bands[*band]);
                Sampler::of_file(source, frame, projector)?
            }
        };
        Ok(Some(Self { definition, sampler, session: session::new(&Options::default())?, pixel_side_m }))
    }

    /// Holds all of the layer's files.
    pub fn bounds(&self) -> Bounds {
        self.sampler.bounds
    }

    /// The values, on the layer's [`Scale`], at each pair of a latitude and a longitude.
    ///
    /// # Errors
    /// If a file under them cannot be read.
    pub async fn picture(&self, longitudes: &[f64], latitudes: &[f64]) -> Result<Picture> {
        self.picture_within(longitudes, latitudes, PICTURE_BYTES).await
    }

    async fn picture_within(&self, longitudes: &[f64], latitudes: &[f64], budget_bytes: usize) -> Result<Picture> {
        let sample = self.sampler.sample(longitudes, latitudes, budget_bytes).await?;
        let (layer, count) = (self.definition.layer(sample.codes.data_type()), sample.codes.len());
        let pixels = RecordBatch::try_from_iter([
            (self.definition.stored().0.name.clone(), sample.codes),
            (PixelColumn::Area.expr().to_string(), Arc::new(Float64Array::from(sample.areas_ha)) as _),
        ])?;
        let schema = DFSchema::try_from(pixels.schema())?;
        let evaluate = |expr| self.session.create_physical_expr(expr, &schema)?.evaluate(&pixels)?.into_array(count);
        let key = if matches!(layer.kind, Kind::Date) { cast(layer.key, DataType::Int32) } else { layer.key };
        let (keys, has_data) = (compute::cast(&evaluate(key)?, &DataType::Float64)?, evaluate(layer.has_data)?);
        let values = keys.as_primitive::<Float64Type>().iter().zip(has_data.as_boolean());
        let values = values.map(|(key, has_data)| key.filter(|_| has_data == Some(true)).unwrap_or(f64::NAN));
        Ok(Picture { values: values.collect(), stride: sample.stride })
    }

    /// Looks at the whole layer, and then closer at the part that holds data.
    ///
    /// # Errors
    /// If a file cannot be read.
    pub async fn survey(&self) -> Result<Survey> {
        let (mut survey, mut budget_bytes) = (Survey { focus: self.bounds(), range: None }, SURVEY_BYTES);
        for _ in 0..SURVEY_ROUNDS {
            let [west, south, east, north] = survey.focus;
            let along = |from: f64, to: f64, at: f64| from + (to - from) * (at / SURVEY_SIDE as f64).clamp(0.0, 1.0);
            let axis = |from, to| (0..SURVEY_SIDE).map(|index| along(from, to, index as f64 + 0.5)).collect_vec();
            let picture = self.picture_within(&axis(west, east), &axis(north, south), budget_bytes).await?;
            let (stride, side) = (picture.stride as f64, SURVEY_SIDE.div_ceil(picture.stride));
            let seen = picture.values.iter().positions(|value| value.is_finite()).collect_vec();
            let span = |index: &dyn Fn(&usize) -> usize| {
                let (first, last) = seen.iter().map(index).minmax().into_option()?;
                Some(((first as f64 - 0.5) * stride, (last as f64 + 1.5) * stride))
            };
            let Some(((left, right), (top, bottom))) = span(&|at| at % side).zip(span(&|at| at / side)) else {
                if picture.stride == 1 || budget_bytes == PICTURE_BYTES {
                    break;
                }
                budget_bytes = PICTURE_BYTES;
                continue;
            };
            let values = seen.iter().map(|&at| picture.values[at]).sorted_by(f64::total_cmp).collect_vec();
            let (outliers, last) = (values.len() / 100, values.len() - 1);
            let range = Some((values[outliers], values[last - outliers])).filter(|(low, high)| low < high);
            survey = Survey {
                focus: [
                    along(west, east, left),
                    along(north, south, bottom),
                    along(west, east, right),
                    along(north, south, top),
                ],
                range: range.or(Some((values[0], values[last]))),
            };
            if (right - left).min(bottom - top) > 0.8 * SURVEY_SIDE as f64 {
                break;
            }
        }
        Ok(survey)
    }
}
